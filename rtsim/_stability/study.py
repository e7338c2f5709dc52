"""A Monte Carlo study of a deep Markov model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._models.base import Discrete
from .._models.distributions import Box, Gaussian
from .._models.signal import Signal
from .._results import Estimate, Result, brief, counted
from .._simulate.arguments import require_discrete, steps_or_default
from .._simulate.ensemble import Ensemble
from .._simulate.sample import sample
from .._validation import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DEFAULT_SAMPLES = 10_000
_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


@dataclass(frozen=True, repr=False, eq=False)
class Study(Result):
    """What sampling shows of a DMM.

    Attributes
    ----------
    verdict : str
        On whether E‖x‖² stays bounded. It is "inconclusive": rare paths can carry all the
        growth, so plain sampling shows neither stability nor its absence.
    basis : str
        "estimate".
    second_moment : Estimate
        E‖x‖² at the last step, over the members alive.
    diverged_share : Estimate
        The probability that a path overflows, with its Clopper-Pearson interval.
    ensemble : Ensemble
        The statistics at every step, with the 5%, 25%, 50%, 75% and 95% quantiles.
    """

    verdict: str
    basis: str
    second_moment: Estimate
    diverged_share: Estimate
    ensemble: Ensemble

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the outputs' mean within their 5% to 95% band."""
        return self.ensemble.plot(ax)

    def __repr__(self) -> str:
        runs = self.ensemble
        return (
            f"Study: {self.verdict} (sampling shows neither stability nor its absence)\n"
            f"  sampled         {counted(runs.samples, 'path')} over "
            f"{counted(len(runs.t) - 1, 'step')}, seed {runs.seed}\n"
            f"  final output    mean {brief(runs.y_mean[-1])}, variance {brief(runs.y_var[-1])}\n"
            f"  final E|x|^2    {self.second_moment!r}\n"
            f"  share diverged  {self.diverged_share!r}"
        )


def _share(hits: int, trials: int) -> Estimate:
    from scipy.special import betaincinv

    low = float(betaincinv(hits, trials - hits + 1, 0.025)) if hits else 0.0
    high = float(betaincinv(hits + 1, trials - hits, 0.975)) if hits < trials else 1.0
    return Estimate(hits / trials, low, high)


def study(
    model: Discrete,
    u: ArrayLike | Signal | Box | None = None,
    x0: ArrayLike | Gaussian | None = None,
    *,
    steps: int | None = None,
    samples: int = DEFAULT_SAMPLES,
    seed: int | None = None,
    threads: int | None = None,
) -> Study:
    """Sample a DMM, and report its moments, its quantiles and the share that diverged.

    Parameters
    ----------
    model : DMM or GatedDMM
    u, x0, samples, seed, threads
        As in `sample`.
    steps : int, optional
        By default the rows of `u`, or 200 if it has none.
    """
    model = require_discrete(model, "model")
    steps = steps_or_default(steps, model, u)
    runs = sample(model, steps, samples, u, x0, seed=seed, quantiles=_LEVELS, threads=threads)
    diverged = _share(runs.diverged, runs.samples)
    return Study("inconclusive", "estimate", runs._final_second_moment, diverged, runs)
