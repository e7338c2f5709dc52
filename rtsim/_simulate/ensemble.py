"""What `sample` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import plot
from .._results import Estimate, Result, brief, counted
from .._validation import Floats, Integers, as_array
from .moment_interval import moment_interval
from .sampling_job import quantiles_of
from .solution import Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Ensemble(Result):
    """Statistics of a model's paths. Row 0 is the start, and row k follows k steps.

    Attributes
    ----------
    t : ndarray, shape (steps + 1,)
    mean, var, y_mean, y_var : ndarray, shape (steps + 1, ·)
        Of the state and of the output, over the members alive; variances divide by count - 1.
    second_moment, second_moment_low, second_moment_high : ndarray, shape (steps + 1,)
        E‖x‖², and its 95% interval. That has no upper end where a few members carry the moment, or
        where some have diverged.
    levels : ndarray
        The probabilities that `quantiles` stand for.
    quantiles, y_quantiles : ndarray, shape (len(levels), steps + 1, ·)
        From the first `quantile_members` members.
    paths : ndarray, shape (keep, steps + 1, n)
        NaN once a member has diverged.
    count : ndarray, shape (steps + 1,)
        The members alive: those whose state and output have stayed finite.
    samples, diverged, seed : int
    """

    t: Floats
    mean: Floats
    var: Floats
    y_mean: Floats
    y_var: Floats
    second_moment: Floats
    second_moment_low: Floats
    second_moment_high: Floats
    levels: Floats
    quantiles: Floats
    y_quantiles: Floats
    quantile_members: int
    paths: NDArray[np.floating[Any]]
    count: Integers
    samples: int
    diverged: int
    seed: int

    @property
    def _final_second_moment(self) -> Estimate:
        series = (self.second_moment, self.second_moment_low, self.second_moment_high)
        return Estimate(*(float(values[-1]) for values in series))

    @property
    @np.errstate(over="ignore", invalid="ignore")
    def _is_growing(self) -> bool:
        """Whether E‖x‖² ends well above all that it reached in the first half."""
        # The interval's own upper end may be infinite.
        earlier = (2 * self.second_moment - self.second_moment_low)[: (len(self.t) + 1) // 2]
        return bool(self.second_moment_low[-1] > 1.5 * earlier.max())

    def plot(self, ax: "Axes | None" = None, *, measured: Any = None) -> "Axes":
        """Draw the outputs' mean within their quantiles, or within two standard deviations.

        Row k of `measured`, an array or a Signal, is drawn at step k.
        """
        order, spread = np.argsort(self.levels), 2 * np.sqrt(self.y_var)
        bands = {
            f"{100 * self.levels[i]:g}% to {100 * self.levels[j]:g}%": (
                self.y_quantiles[i],
                self.y_quantiles[j],
            )
            for i, j in zip(order[: len(order) // 2], order[::-1], strict=False)
        } or {"± 2 standard deviations": (self.y_mean - spread, self.y_mean + spread)}
        if measured is not None:
            rows = as_array(getattr(measured, "_rows", measured), "measured", finite=False)
            is_short = rows.ndim and len(rows) == len(self.t) - 1
            measured = np.concatenate([rows, np.nan * rows[:1]]) if is_short else rows
        return plot.fan(
            self.t, self.y_mean, measured=measured, labels=("mean", ""), inner=bands, ax=ax
        )

    def __repr__(self) -> str:
        return (
            f"Ensemble: {counted(self.samples, 'sample')} over {counted(len(self.t) - 1, 'step')}, "
            f"{self.diverged:,} diverged, seed {self.seed}\n"
            f"  final output  mean {brief(self.y_mean[-1])}, variance {brief(self.y_var[-1])}\n"
            f"  final E|x|^2  {self._final_second_moment!r}"
        )


def ensemble_of(run: Solution, levels: Sequence[float], seed: int) -> Ensemble:
    """The statistics of a batch of trajectories."""
    squares = np.square(run.x).sum(axis=2)
    count, members = np.count_nonzero(~np.isnan(squares), axis=0), len(squares)

    def moments(values: Floats) -> tuple[Floats, Floats]:
        alive = count.reshape(-1, *[1] * (values.ndim - 2))
        mean = np.nansum(values, axis=0) / alive
        return mean, np.nansum((values - mean) ** 2, axis=0) / np.where(
            alive > 1, alive - 1, np.nan
        )

    second_moment, spread = moments(squares)
    bands = [quantiles_of(np.moveaxis(v, 0, 2), np.array(levels)) for v in (run.x, run.y)]
    return Ensemble(
        run.t,
        *moments(run.x),
        *moments(run.y),
        second_moment,
        *moment_interval(second_moment, spread, np.fmax.reduce(squares), count, members),
        levels=np.array(levels),
        quantiles=bands[0],
        y_quantiles=bands[1],
        quantile_members=members,
        paths=run.x[:0].copy(),
        count=count,
        samples=members,
        diverged=members - int(count[-1]),
        seed=seed,
    )
