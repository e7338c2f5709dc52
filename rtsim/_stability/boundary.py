"""The gain or the noise level at which a model loses its stability."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import InputError, quietly
from .._models.base import Dynamical
from .._models.variations import with_gain, with_noise
from .._results import Estimate, Result
from .._validation import Floats, as_choice, as_number, as_seed, describe
from ..plot._maps import growth_rates
from .study import study
from .study_result import Study

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_VARIATIONS = {"gain": with_gain, "noise": with_noise}
_SAMPLES, _HALVINGS, _MOST_BISECTIONS = 256, 4, 72
# An edge at the level 0 is located to this share of the greatest level.
_LEAST_SHARE = 2.0**-24


@dataclass(frozen=True, repr=False, eq=False)
class Boundary(Result):
    """Where stability is lost. A proof covers its own level; those between are not proved.

    Attributes
    ----------
    over : str
    proved : float or None
        The greatest level that was proved stable, up to `estimated.low`.
    estimated : Estimate
        The verdict is "stable" at `.low` and "unstable" at `.high`, and those between are
        inconclusive. An end that was not found is infinite, and the value is then NaN.
    proved_unstable : float or None
        The least level above those that was proved unstable, if the search met one.
    levels : ndarray
        Those that were tried; `to_pandas` gives their verdicts.
    """

    over: str
    proved: float | None
    estimated: Estimate
    proved_unstable: float | None
    levels: Floats
    seed: int
    _outcomes: tuple[tuple[Any, ...], ...]

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each level that was tried."""
        import pandas as pd

        names = [self.over, "verdict", "basis", "far_field", "far_field_low", "far_field_high"]
        return pd.DataFrame(self._outcomes, columns=names)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the growth far out at each level, in its verdict's colour."""
        return growth_rates(self.to_pandas(), self.over, ax=ax)

    def __repr__(self) -> str:
        found, first, last = self.estimated, self.levels[0], self.levels[-1]
        if math.isfinite(found.value):
            estimate = f"{found.value:.4g}; stable at {found.low:.4g}, unstable at {found.high:.4g}"
        elif found.low > -math.inf:
            estimate = f"not found: stable at {found.low:.4g}, never unstable up to {last:.4g}"
        elif found.high == first:
            estimate = f"not found: unstable even at {first:.4g}"
        elif found.high < math.inf:
            estimate = f"not found: unstable at {found.high:.4g}, and inconclusive below"
        else:
            estimate = f"not found: inconclusive from {first:.4g} to {last:.4g}"
        proved, disproved = (
            "no level" if level is None else f"{level:.4g}"
            for level in (self.proved, self.proved_unstable)
        )
        return (
            f"Stability boundary over {self.over}, {len(self.levels)} studies, seed {self.seed}\n"
            f"  proved     stable at {proved}, unstable at {disproved}\n"
            f"  estimated  {estimate}"
        )


class _Search:
    def __init__(self, study_at: Callable[[float], Study], rtol: float) -> None:
        self._study_at, self._rtol, self.studies = study_at, rtol, dict[float, Study]()

    def at(self, level: float) -> Study:
        if level not in self.studies:
            self.studies[level] = self._study_at(level)
        return self.studies[level]

    def _levels(self, verdict: str) -> list[float]:
        return [level for level, found in self.studies.items() if found.verdict == verdict]

    def unstable(self) -> float:
        """The first unstable level above a stable one. Without gain, a residual map drifts."""
        start = min(self._levels("stable"), default=-math.inf)
        return min((level for level in self._levels("unstable") if level > start), default=math.inf)

    def stable(self) -> float:
        """The last stable level before that, whatever was inconclusive on the way."""
        end = self.unstable()
        return max((level for level in self._levels("stable") if level < end), default=-math.inf)

    def proved(self) -> float:
        end = self.stable()
        levels = (level for level, found in self.studies.items() if found._proof.holds)
        return max((level for level in levels if level <= end), default=-math.inf)

    def bracket(self, low: float, high: float) -> None:
        level = start = 1.0 if low <= 1 <= high else (low + high) / 2
        while self.at(level).verdict != "unstable" and level < high:
            level = min(2 * level, high)
        for level in [*start / 2.0 ** np.arange(_HALVINGS + 1), low]:
            if self.at(max(float(level), low))._proof.holds:
                break

    def narrow(self) -> None:
        """Bisect between each edge and the level that was tried next to it."""
        for _ in range(_MOST_BISECTIONS):
            stable, unstable, proved = self.stable(), self.unstable(), self.proved()
            wide = [
                (below + above) / 2
                for below, above in pairwise(sorted(self.studies))
                if (below in (stable, proved) or above == unstable)
                and above - below > self._rtol * above
                and above > _LEAST_SHARE * max(self.studies)
            ]
            if not wide:
                return
            self.at(wide[-1])

    def estimate(self) -> Estimate:
        low, high = self.stable(), self.unstable()
        if high - low == math.inf:
            return Estimate(math.nan, low, high)
        before, after = (self.studies[level].far_field.value for level in (low, high))
        share = before / (before - after) if -math.inf < before < 0 < after < math.inf else 0.5
        return Estimate(low + share * (high - low), low, high)


def stability_boundary(
    model: Dynamical | Callable[[float], Dynamical],
    over: str = "gain",
    u: Any = None,
    *,
    low: float = 0.0,
    high: float = 64.0,
    rtol: float = 0.01,
    seed: int | None = None,
    threads: int | None = None,
) -> Boundary:
    """Find by bisection the level at which E‖x‖² stops being bounded, by proof and by estimate.

    Parameters
    ----------
    model : any model with a state, or a function from a level to one
        It should be stable at low levels, and unstable at high ones.
    over : {"gain", "noise"}
        "gain" multiplies the weights that read the state, and "noise" the standard deviation, so
        the model itself has the level 1. With a function, this only names the level.
    u, seed, threads
        As in `study`.
    low, high : float
        The levels to search between.
    rtol : float
        How closely each edge is located.
    """
    if isinstance(model, Dynamical):
        model = partial(_VARIATIONS[as_choice(over, "over", _VARIATIONS)], model)
    if not callable(build := model):
        raise InputError(
            f"model must be a model with a state or a function, got {describe(model)}."
        )
    low, high, seed = (
        as_number(low, "low", zero_allowed=True),
        as_number(high, "high"),
        as_seed(seed),
    )
    if low >= high:
        raise InputError(f"low must be below high, got {low!r} and {high!r}.")

    def study_at(level: float) -> Study:
        with quietly():
            return study(build(level), u, samples=_SAMPLES, seed=seed, threads=threads)

    search = _Search(study_at, as_number(rtol, "rtol"))
    search.bracket(low, high)
    search.narrow()
    tried, proved = sorted(search.studies.items()), search.proved()
    stable = search.stable()
    return Boundary(
        over=str(over),
        proved=proved if proved >= 0 else None,
        estimated=search.estimate(),
        proved_unstable=next(
            (level for level, study in tried if study._proof.unbounded and level > stable),
            None,
        ),
        levels=np.array([level for level, _ in tried]),
        seed=seed,
        _outcomes=tuple(
            (level, s.verdict, s.basis, *vars(s.far_field).values()) for level, s in tried
        ),
    )
