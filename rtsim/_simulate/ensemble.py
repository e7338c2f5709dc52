"""What `sample` returns."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import plot
from .._results import Estimate, Result, brief, counted
from .._validation import Floats, Integers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Z_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, repr=False, eq=False)
class Ensemble(Result):
    """Statistics of a DMM's paths. Row 0 is the start, and row k follows k steps.

    Attributes
    ----------
    t : ndarray, shape (steps + 1,)
    mean, var, y_mean, y_var : ndarray, shape (steps + 1, ·)
        Of the state and of the output, over the members alive; variances divide by count - 1.
    second_moment, second_moment_low, second_moment_high : ndarray, shape (steps + 1,)
        E‖x‖², and its 95% interval by the central limit theorem.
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

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the outputs' mean, within the outermost quantiles or two standard deviations."""
        if len(self.levels) > 1:
            low, high = self.y_quantiles[[self.levels.argmin(), self.levels.argmax()]]
            band = f"{100 * self.levels.min():g}% to {100 * self.levels.max():g}%"
        else:
            spread, band = 2 * np.sqrt(self.y_var), "± 2 standard deviations"
            low, high = self.y_mean - spread, self.y_mean + spread
        return plot.fan(self.t, self.y_mean, (low, high), labels=("mean", band), ax=ax)

    def __repr__(self) -> str:
        return (
            f"Ensemble: {counted(self.samples, 'sample')} over {counted(len(self.t) - 1, 'step')}, "
            f"{self.diverged:,} diverged, seed {self.seed}\n"
            f"  final output  mean {brief(self.y_mean[-1])}, variance {brief(self.y_var[-1])}\n"
            f"  final E|x|^2  {self._final_second_moment!r}"
        )
