"""How well a model's free run matches measured outputs."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import plot
from .._engine.threads import thread_count
from .._errors import InputError, warn
from .._models.base import Continuous, Discrete, Dynamical
from .._models.distributions import Box, Gaussian
from .._models.embedding import Embedding
from .._models.signal import Signal
from .._results import Result, brief, counted
from .._validation import (
    ArrayLike,
    Floats,
    as_array,
    as_level,
    as_seed,
    describe,
    read_array,
    refuse_shape,
)
from .arguments import input_rows, random_start, stepped_input
from .chains import Chains
from .simulate import simulate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BAND_MEMBERS = 4096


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
        For a DMM, the share of the measurements between `low` and `high`.
    low, high : ndarray of shape (rows, p), or None
        The central band that holds the share `level` of the model's own paths, which were
        drawn with `seed`. It includes no measurement noise.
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
        return f"Fit over {counted(len(self.t), 'row')}: RMSE {brief(self.rmse)}{band}"


def _as_measured(y: Any, outputs: int) -> Floats:
    given = y.values if isinstance(y, Signal) else as_array(y, "y")
    measured = given[:, None] if given.ndim == 1 else given
    if measured.shape[1:] != (outputs,) or not len(measured):
        refuse_shape("y", f"(rows, {outputs})", given.shape)
    return measured


def _require_one_record(u: Any, x0: Any) -> None:
    if isinstance(u, Box) or (isinstance(u, Signal) and (u.t.ndim > 1 or u.values.ndim > 2)):
        raise InputError(f"u must be the one input that y was measured under, got {u!r}.")
    if x0 is not None and not isinstance(x0, Gaussian) and read_array(x0, "x0").ndim > 1:
        refuse_shape("x0", "(n,), one start", read_array(x0, "x0").shape)


def _rmse(y: Floats, measured: Floats) -> Floats:
    # hypot cannot overflow where the squares would.
    return np.asarray(np.hypot.reduce(np.abs(y - measured), axis=0) / np.sqrt(len(y)))


def _fit_continuous(model: Continuous, u: Any, y: Any, measured: Floats, x0: Any) -> Fit:
    clock = y if isinstance(y, Signal) and y._timed else u
    if not isinstance(clock, Signal):
        raise InputError("A continuous model needs times: pass u or y as an rt.Signal.")
    if clock.t.shape != (len(measured),):
        raise InputError(f"y has {counted(len(measured), 'row')}, but u has {len(clock.t):,}.")
    run = simulate(model, clock.t, u, x0, relift=isinstance(model, Embedding))
    return Fit(_rmse(run.y, measured), run.t, run.y, measured)


def _fit_discrete(
    model: Discrete, u: Any, measured: Floats, x0: Any, level: float, seed: int
) -> Fit:
    rows, listed = len(measured), input_rows(model, u)
    if listed not in (None, rows - 1, rows):
        raise InputError(f"y has {counted(rows, 'row')}, but u has {listed:,}.")
    drive = stepped_input(model, u, rows if listed is None else listed)
    start, start_std = random_start(model, x0)

    states = np.empty((1, rows, model.dim))
    chains = Chains(model, drive, start, start_std, seed, "float64", thread_count(None))
    replace(chains, start_std=None, noisy=False).fill(states)
    levels = np.array([1 - level, 1 + level]) / 2
    bands, alive = chains.quantiles(rows - 1, BAND_MEMBERS, levels)
    y = model._output_of(states[0])
    low, high = model._units.users_output(bands[..., -model._outputs :])

    causes = []
    if (lost := np.isnan(states[0, :, 0])).any():
        causes.append(f"The noise-free run diverged at row {lost.argmax()}, so the RMSE is NaN.")
    if alive < BAND_MEMBERS:
        causes.append(
            f"{BAND_MEMBERS - alive:,} of the band's {BAND_MEMBERS:,} members diverged or met a "
            "negative variance; it covers only those alive."
        )
    if causes:
        warn(" ".join(causes))
    coverage = ((low <= measured) & (measured <= high)).mean(axis=0)
    t = drive.start_time + drive.step_length * np.arange(rows)
    return Fit(_rmse(y, measured), t, y, measured, coverage, level, low, high, seed)


def compare(
    model: Dynamical,
    u: ArrayLike | Signal | None,
    y: ArrayLike | Signal,
    *,
    x0: ArrayLike | Gaussian | None = None,
    level: float = 0.9,
    seed: int | None = None,
) -> Fit:
    """Run a model freely under a measured input, and set its output against the measured one.

    Parameters
    ----------
    model : any model with a state
    u : Signal, array_like or None
        As in `sample` or `simulate`, with a row for each row of `y`.
    y : array_like of shape (rows, p), or Signal
        Row k pairs with state k, so row 0 with the start. A continuous model is read at the
        times of `y` if it has any, and else at those of `u`.
    x0 : array_like of shape (n,), optional
        The model's own by default. A DMM also takes a Gaussian.
    level : float
        The share of a DMM's paths that its band holds.
    seed : int, optional
    """
    if not isinstance(model, Continuous | Discrete):
        raise InputError(f"model must be a model with a state, got {describe(model)}.")
    _require_one_record(u, x0)
    measured, level, seed = _as_measured(y, model._outputs), as_level(level), as_seed(seed)
    if isinstance(model, Continuous):
        return _fit_continuous(model, u, y, measured, x0)
    if isinstance(u, Signal) and isinstance(y, Signal) and u._timed and y._timed:
        shared = min(len(u.t), len(y.t))
        slack = np.diff(y.t).min(initial=np.inf) / 100
        if np.abs(u.t[:shared] - y.t[:shared]).max() > slack:
            raise InputError("u and y must have the same times, since their rows pair up.")
    return _fit_discrete(model, u, measured, x0, level, seed)
