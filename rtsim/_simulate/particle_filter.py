"""Track a DMM's state through measurements, and estimate their likelihood."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .. import plot
from .._errors import InputError, warn
from .._models.base import Discrete
from .._models.distributions import Gaussian
from .._models.signal import Signal
from .._results import Estimate, Result, brief, counted
from .._validation import ArrayLike, Floats, as_count, as_seed, as_vector, require_memory
from .arguments import random_start, require_discrete
from .compare import as_measured, require_one_record
from .pairing import is_timed, paired_steps, times_on_clock_of
from .sampling_job import SamplingJob
from .threads import progress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST_PARTICLES, _MOST_PARTICLES = 16, 2**28
# With fewer effective particles than this, the weights no longer show their own error.
_COLLAPSED = 5
# Two-sided 95%, widened a little since the variance is itself estimated.
_DEVIATIONS = 2.1


@dataclass(frozen=True, repr=False, eq=False)
class Filtered(Result):
    """A DMM's state at each row of a record, given the measurements up to that row.

    Attributes
    ----------
    log_likelihood : Estimate
        Of all measurements, in the user's units. Its exponential is unbiased.
    t : ndarray, shape (rows,)
    mean, var : ndarray, shape (rows, n)
    y, y_var : ndarray, shape (rows, p)
        The same of the output, without the sensor's noise.
    measured : ndarray, shape (rows, p)
    effective_particles : ndarray, shape (rows,)
        One over the sum of the squared weights, before any resampling.
    collapsed : bool
        Whether that fell below 5 anywhere. The interval then reaches up to the greatest
        likelihood that the sensor's noise allows.
    """

    log_likelihood: Estimate
    t: Floats
    mean: Floats
    var: Floats
    y: Floats
    y_var: Floats
    measured: Floats
    effective_particles: Floats
    collapsed: bool
    particles: int
    seed: int

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the filtered output, two standard deviations about it, and the measurements."""
        reach = 2 * np.sqrt(self.y_var)
        band, labels = (self.y - reach, self.y + reach), ("filtered", "two standard deviations")
        return plot.fan(self.t, self.y, band, measured=self.measured, labels=labels, ax=ax)

    def __repr__(self) -> str:
        found, fewest = self.log_likelihood, self.effective_particles.min()
        return (
            f"Log-likelihood {found.value:.2f} (95% interval {found.low:.2f} to {found.high:.2f}) "
            f"over {counted(len(self.t), 'row')}; at least {fewest:,.0f} of {self.particles:,} "
            f"particles were effective{', so they collapsed' * self.collapsed}"
        )


def _log_likelihood(value: float, variance: float, ceiling: float, collapsed: bool) -> Estimate:
    """An unbiased likelihood has a logarithm that is too low, by half its variance.

    By Markov's inequality it is 40 times too high in at most one run of 40, whatever happened.
    """
    lowest, reach = value - math.log(40), _DEVIATIONS * math.sqrt(variance)
    if collapsed:
        return Estimate(value, lowest, max(ceiling, value))
    centre = value + variance / 2
    return Estimate(value, min(max(centre - reach, lowest), value), centre + reach)


def _warn_of_losses(effective: Floats, lost: int, t: Floats) -> None:
    causes = []
    if (is_collapsed := effective < _COLLAPSED).any():
        causes.append(
            f"The particles collapsed in {counted(int(is_collapsed.sum()), 'row')}, first at "
            f"t = {t[is_collapsed.argmax()]:g}: as few as {effective.min():.1f} were effective. "
            "The likelihood may be far too low, and the variances too small. Use more particles, "
            "a larger measurement_noise or a Gaussian x0, or look for an outlier there."
        )
    if lost:
        causes.append(
            f"{counted(lost, 'particle')} diverged or met a negative variance, and got no weight."
        )
    if causes:
        warn(" ".join(causes))


def particle_filter(
    model: Discrete,
    u: ArrayLike | Signal | None,
    y: ArrayLike | Signal,
    *,
    measurement_noise: ArrayLike,
    particles: int = 4096,
    x0: ArrayLike | Gaussian | None = None,
    seed: int | None = None,
) -> Filtered:
    """Filter a record through a DMM whose outputs are measured with Gaussian noise.

    Parameters
    ----------
    model : any discrete model
    u, y
        As in `compare`: row k of `y` pairs with state k, and NaN is a missing measurement.
    measurement_noise : float or array_like of shape (p,)
        The sensor's standard deviation, in the units of `y`.
    particles : int
    x0 : array_like of shape (n,) or Gaussian, optional
        The model's own start by default, which is then taken as certain.
    seed : int, optional
    """
    model, seed = require_discrete(model, "model"), as_seed(seed)
    if isinstance(x0, str):
        raise InputError(f"x0 must be a start or an rt.Gaussian, got {x0!r}.")
    require_one_record(u, x0)
    measured, (n, p) = as_measured(y, model._outputs), (model.dim, model._outputs)
    particles = as_count(particles, "particles", _FEWEST_PARTICLES, _MOST_PARTICLES)
    if (noise := as_vector(measurement_noise, "measurement_noise", p)).min() <= 0:
        raise InputError(f"measurement_noise must be positive, got {brief(noise)}.")
    t = times_on_clock_of(u, y) if is_timed(y) else None
    t, steps, drive = paired_steps(model, u, t, len(measured))
    rows = int(steps[-1]) + 1
    t = drive.start_time + drive.step_length * steps if t is None else t

    job = SamplingJob(model, drive, *random_start(model, x0), seed, "float64", 1)
    what = f"A filter of {particles:,} particles"
    require_memory(8 * particles * (job.columns + n + 9), what, "lower particles")
    centre, scale = model._units.y or (0, np.ones(p))
    targets = np.full((rows, p), np.nan)
    targets[steps] = (measured - centre) / scale
    reports, moments = np.zeros((rows, 4)), np.empty((rows, 2 * job.columns))
    job.sampler(rows - 1, model._readout).filter(
        particles,
        progress.get(),
        measured=targets,
        precisions=scale / noise,
        reports=reports,
        moments=moments,
    )
    log_weights, variances, effective, lost = reports.T
    if not effective.all():
        raise InputError(
            f"No particle is left at step {effective.argmin():,}: they diverged, met a negative "
            "variance, or missed the measurement by more than a float can hold."
        )
    _warn_of_losses(effective := effective[steps], int(lost.sum()), t)
    collapsed = bool(effective.min() < _COLLAPSED)
    ceiling = -float((~np.isnan(measured)).sum(axis=0) @ np.log(math.sqrt(2 * math.pi) * noise))
    value, variance = ceiling + math.fsum(log_weights), max(math.fsum(variances), 0)
    mean, var = np.split(moments[steps], 2, axis=1)
    return Filtered(
        _log_likelihood(value, variance, ceiling, collapsed),
        t,
        mean[:, :n],
        var[:, :n],
        centre + scale * mean[:, -p:],
        scale**2 * var[:, -p:],
        measured,
        effective,
        collapsed,
        particles,
        seed,
    )
