"""How well a model's free run matches measured outputs."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from .. import plot
from .._errors import InputError, quietly, warn
from .._models.base import Continuous, Discrete, Dynamical
from .._models.distributions import Box, Gaussian
from .._models.embedding import Embedding
from .._models.signal import Signal
from .._results import Result, brief, counted
from .._validation import (
    ArrayLike,
    Floats,
    as_count,
    as_level,
    as_measurements,
    as_seed,
    as_vector,
    describe,
    read_array,
    refuse_shape,
)
from .arguments import (
    random_start,
    require_continuous,
    require_dynamical,
    switched_input,
)
from .integrate import Options, integrate
from .pairing import is_timed, paired_steps, times_on_clock_of
from .sampling_job import SamplingJob
from .schedule import as_times
from .simulate import ATOL, RTOL, starts_of
from .solution import Solution
from .start_fit import default_rows, fit_start
from .threads import thread_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BAND_MEMBERS, LEVEL = 4096, 0.9


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Result):
    """A model's free run beside measurements.

    Attributes
    ----------
    rmse : ndarray, shape (p,)
        Of the noise-free run, for each output.
    t : ndarray, shape (rows,)
    y, measured : ndarray, shape (rows, p)
    coverage : ndarray of shape (p,), or None
        The share of the measurements between `low` and `high`.
    low, high : ndarray of shape (rows, p), or None
        The central band that holds the share `level` of the model's own paths, drawn with `seed`,
        plus any measurement noise. An ODE, or a map without noise, has a band only with such noise.
    x0 : ndarray of shape (n,), or None
        With ``x0="fit"``, the start that was fitted to the first `fit_rows` rows.
    """

    rmse: Floats
    t: Floats
    y: Floats
    measured: Floats
    coverage: Floats | None = None
    level: float | None = None
    low: Floats | None = None
    high: Floats | None = None
    seed: int | None = None
    x0: Floats | None = None
    fit_rows: int | None = None

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the run, its band and the measurements."""
        band = None if self.low is None or self.high is None else (self.low, self.high)
        labels = (f"model, RMSE {brief(self.rmse)}", self._band_label)
        return plot.fan(self.t, self.y, band, measured=self.measured, labels=labels, ax=ax)

    @property
    def _band_label(self) -> str:
        if self.level is None:
            return ""
        return f"{100 * self.level:g}% band, coverage {brief(self.coverage)}"

    def __repr__(self) -> str:
        band = f"; {self._band_label}" if self._band_label else ""
        start = f"; x0 fitted to the first {self.fit_rows:,}" if self.fit_rows else ""
        return f"Fit over {counted(len(self.t), 'row')}: RMSE {brief(self.rmse)}{band}{start}"


def as_measured(y: Any, outputs: int, every_output: bool = True) -> Floats:
    given = y.values if isinstance(y, Signal) else as_measurements(y, "y")
    measured = given[:, None] if given.ndim == 1 else given
    if measured.shape[1:] != (outputs,) or not len(measured):
        refuse_shape("y", f"(rows, {outputs})", given.shape)
    if every_output and (is_empty := np.isnan(measured).all(axis=0)).any():
        raise InputError(f"y has no measurement of output {is_empty.argmax()}: all are NaN.")
    return measured


def as_measurement_noise(value: ArrayLike | None, outputs: int) -> Floats | None:
    noise = None if value is None else as_vector(value, "measurement_noise", outputs)
    if noise is not None and noise.min() < 0:
        raise InputError(f"measurement_noise must not be negative, got {brief(noise)}.")
    return noise


def require_one_record(u: Any, x0: Any) -> None:
    if isinstance(u, Box) or (isinstance(u, Signal) and (u.t.ndim > 1 or u.values.ndim > 2)):
        raise InputError(f"u must be the one input that y was measured under, got {u!r}.")
    if isinstance(x0, str) and x0 != "fit":
        raise InputError(f"x0 must be a start or 'fit', got {describe(x0)}.")
    if x0 is not None and not isinstance(x0, Gaussian | str) and read_array(x0, "x0").ndim > 1:
        refuse_shape("x0", "(n,), one start", read_array(x0, "x0").shape)


def times_of_flow(u: Any, t: Floats | None, rows: int) -> Floats:
    """When a continuous model was measured; `t` are the times of y, if it has any."""
    if t is None and not isinstance(u, Signal):
        raise InputError("A continuous model needs times: pass u or y as an rt.Signal.")
    if (times := u.t if t is None else t).shape != (rows,):
        raise InputError(f"y has {counted(rows, 'row')}, but u has {len(u.t):,}.")
    return np.asarray(times)


def rmse_of(y: Floats, measured: Floats) -> Floats:
    is_gap = np.isnan(measured)
    # hypot cannot overflow where the squares would.
    total = np.hypot.reduce(np.where(is_gap, 0, np.abs(y - measured)), axis=0)
    return np.asarray(total / np.sqrt((~is_gap).sum(axis=0)))


def _with_band(fit: Fit, level: float, low: Floats, high: Floats) -> Fit:
    inside = (low <= fit.measured) & (fit.measured <= high)
    coverage = inside.sum(axis=0) / (~np.isnan(fit.measured)).sum(axis=0)
    return replace(fit, coverage=coverage, level=level, low=low, high=high)


class _Flow:
    """A continuous model under the record's input."""

    def __init__(self, model: Continuous, u: Any, t: Any, rows: int, x0: Any) -> None:
        t = times_of_flow(u, t, rows)
        # The model's own start is that of the whole record, however late it is first measured.
        self._unmeasured = int(x0 is None and is_timed(u) and u.t[0] < t[0])
        self._model, self._t = model, as_times(np.r_[u.t[0], t] if self._unmeasured else t)[0]
        self.plain = model.network if isinstance(model, Embedding) else model
        self._drive = self._plain_drive = switched_input(model, u, self._t)
        if isinstance(model, Embedding):
            letters = model.alphabet[self._drive.values[..., 0].astype(int)]
            self._plain_drive = self._drive._replace(values=self.plain._graph_input(letters))

    def _run(self, starts: Floats, rows: int) -> Solution:
        options = Options(1e-10, 1e-12, max_steps=10**4 + 100 * rows)
        return integrate(self.plain, self._t[:rows], self._plain_drive, starts, options)

    def paths(self, starts: Floats, rows: int) -> Floats:
        return self._run(starts, rows).x

    def outputs(self, starts: Floats, rows: int) -> Floats:
        return self._run(starts, rows).y

    def free_run(self, start: Floats, measured: Floats) -> Fit:
        return self.fit(start, measured, LEVEL, None)

    def fit(self, x0: Any, measured: Floats, level: float, noise: Floats | None) -> Fit:
        options = Options(RTOL, ATOL, relift=isinstance(self._model, Embedding) or None)
        run = integrate(self._model, self._t, self._drive, starts_of(self._model, x0), options)
        t, y = run.t[self._unmeasured :], run.y[self._unmeasured :]
        fit = Fit(rmse_of(y, measured), t, y, measured)
        if noise is None:
            return fit
        reach = scipy.special.ndtri((1 + level) / 2) * noise
        return _with_band(fit, level, y - reach, y + reach)


class _Steps:
    """A discrete model under the record's input."""

    def __init__(
        self, model: Discrete, u: Any, t: Floats | None, rows: int, x0: Any, seed: int
    ) -> None:
        self._t, steps, drive = paired_steps(model, u, t, rows)
        if isinstance(x0, str) and steps[0]:
            # A start can be fitted only where the measurements begin.
            later = drive.values[:, min(steps[0], drive.values.shape[1] - 1) :]
            drive, steps = replace(drive, values=np.ascontiguousarray(later)), steps - steps[0]
        self._job = SamplingJob(model, drive, model.x0, None, seed, "float64", thread_count(None))
        self.plain, self._steps = model, steps

    def paths(self, starts: Floats, rows: int) -> Floats:
        states = np.empty((len(starts), self._steps[rows - 1] + 1, self.plain.dim))
        replace(self._job, start=np.ascontiguousarray(starts), noisy=False).fill(states)
        return states[:, self._steps[:rows]]

    def outputs(self, starts: Floats, rows: int) -> Floats:
        return self._output_of(self.paths(starts, rows))

    def _output_of(self, states: Floats) -> Floats:
        (u,) = self._job.drive.values
        return self.plain._output_of(
            states, u[self._steps[: states.shape[-2]].clip(max=len(u) - 1)]
        )

    def _beside(self, states: Floats, measured: Floats) -> Fit:
        y, drive = self._output_of(states), self._job.drive
        t = drive.start_time + drive.step_length * self._steps if self._t is None else self._t
        return Fit(rmse_of(y, measured), t, y, measured)

    def free_run(self, start: Floats, measured: Floats) -> Fit:
        return self._beside(self.paths(start[None], len(measured))[0], measured)

    def fit(self, x0: Any, measured: Floats, level: float, noise: Floats | None) -> Fit:
        model, rows = self.plain, len(measured)
        start, start_std = random_start(model, x0)
        job = replace(self._job, start=start, start_std=start_std)
        (states,), levels = self.paths(start, rows), np.array([1 - level, 1 + level]) / 2
        if noise is not None and model._units.y is not None:
            noise = noise / model._units.y[1]
        bands, alive = job.quantiles(int(self._steps[-1]), BAND_MEMBERS, levels, noise)

        causes = []
        if (lost := np.isnan(states[:, 0])).any():
            causes.append(
                f"The noise-free run diverged at row {lost.argmax()}, so the RMSE is NaN."
            )
        if alive < BAND_MEMBERS:
            causes.append(
                f"{BAND_MEMBERS - alive:,} of the band's {BAND_MEMBERS:,} members diverged or met "
                "a negative variance; it covers only those alive."
            )
        if causes:
            warn(" ".join(causes))
        fit = replace(self._beside(states, measured), seed=job.seed)
        low, high = model._units.users_output(bands[:, self._steps, -model._outputs :])
        # Without noise all paths are one, and the band would be a line.
        is_line = np.array_equal(low, high, equal_nan=True)
        return fit if is_line else _with_band(fit, level, low, high)


def _fitted_start(run: _Flow | _Steps, measured: Floats, rows: int) -> Floats:
    model = run.plain
    with quietly():
        (visited,) = run.paths(model.x0[None], len(measured))
    return fit_start(lambda starts: run.outputs(starts, rows), measured[:rows], model.x0, visited)


def _run_of(model: Dynamical, u: Any, y: Any, rows: int, x0: Any, seed: int) -> _Flow | _Steps:
    t = times_on_clock_of(u, y) if is_timed(y) else None
    if isinstance(model, Discrete):
        return _Steps(model, u, t, rows, x0, seed)
    return _Flow(require_continuous(model), u, t, rows, x0)


def free_run(
    model: Dynamical, u: Any, y: Any, start: Floats, noise: Floats | None = None, seed: int = 0
) -> Fit:
    """As `compare` of a model with this `start`. An output may be wholly missing.

    It has a band only if the sensors' `noise` is given.
    """
    measured = as_measured(y, model._outputs, every_output=False)
    run = _run_of(model, u, y, len(measured), None, seed)
    return (
        run.free_run(start, measured) if noise is None else run.fit(start, measured, LEVEL, noise)
    )


def compare(
    model: Dynamical,
    u: ArrayLike | Signal | None,
    y: ArrayLike | Signal,
    *,
    x0: ArrayLike | Gaussian | str | None = None,
    level: float = LEVEL,
    seed: int | None = None,
    fit_rows: int | None = None,
    measurement_noise: ArrayLike | None = None,
) -> Fit:
    """Run a model freely under a measured input, and set its output against the measured one.

    Parameters
    ----------
    model : any model with a state
    u : Signal, array_like or None
        As in `sample` or `simulate`.
    y : array_like of shape (rows, p), or Signal
        NaN is a missing measurement. The model is read at the times of `y` if it has any. If
        not, row k pairs with row k of `u` and with state k, so row 0 with the start.
    x0 : array_like of shape (n,) or "fit", optional
        The model's own by default; "fit" estimates it from the first rows of `y`. A DMM also
        takes a Gaussian.
    level : float
        The share of the paths that the band holds.
    seed : int, optional
    fit_rows : int, optional
        How many rows "fit" reads: by default 20, or enough for five values for each state.
    measurement_noise : float or array_like of shape (p,), optional
        The sensor's standard deviation, in the units of `y`, which widens the band.
    """
    require_dynamical(model)
    require_one_record(u, x0)
    measured, level, seed = as_measured(y, model._outputs), as_level(level), as_seed(seed)
    rows, noise = len(measured), as_measurement_noise(measurement_noise, model._outputs)
    run = _run_of(model, u, y, rows, x0, seed)
    if not isinstance(x0, str):
        if fit_rows is not None:
            raise InputError("fit_rows has no use without x0='fit'.")
        return run.fit(x0, measured, level, noise)
    filled = np.flatnonzero(~np.isnan(measured).all(axis=1))
    usual = int(filled[: default_rows(run.plain.dim, model._outputs)][-1]) + 1
    fit_rows = (
        usual if fit_rows is None else as_count(fit_rows, "fit_rows", int(filled[0]) + 1, rows)
    )
    start = _fitted_start(run, measured, fit_rows)
    return replace(run.fit(start, measured, level, noise), x0=start, fit_rows=fit_rows)
