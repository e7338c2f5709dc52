"""The gain or the noise level at which a model loses its stability."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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
_SAMPLES, _HALVINGS, _MOST_BISECTIONS = 256, 4, 24
Test = Callable[[Study], bool]


@dataclass(frozen=True, repr=False, eq=False)
class Boundary(Result):
    """Where stability is lost. A proof covers its own level; those between are not proved.

    Attributes
    ----------
    over : str
    proved : float or None
        The greatest level that was proved stable, before the first that was not.
    estimated : Estimate
        The verdict is "stable" up to `.low`, and "unstable" from `.high`. An end that was not
        found is infinite, and the value is then NaN.
    proved_unstable : float or None
        The least level that was proved unstable, if the search met one.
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
        found, last = self.estimated, self.levels[-1]
        if math.isfinite(found.value):
            estimate = f"{found.value:.4g}; stable at {found.low:.4g}, unstable at {found.high:.4g}"
        elif found.low > -math.inf:
            estimate = f"not found: stable at {found.low:.4g}, never unstable up to {last:.4g}"
        else:
            estimate = f"not found: not stable even at {self.levels[0]:.4g}"
        proved, disproved = (
            "no level" if level is None else f"{level:.4g}"
            for level in (self.proved, self.proved_unstable)
        )
        return (
            f"Stability boundary over {self.over}, {len(self.levels)} studies, seed {self.seed}\n"
            f"  proved     stable at {proved}, unstable at {disproved}\n"
            f"  estimated  {estimate}"
        )


def _is_stable(found: Study) -> bool:
    return found.verdict == "stable"


def _is_proved(found: Study) -> bool:
    return found.certificate.holds


def _may_be_stable(found: Study) -> bool:
    return found.verdict != "unstable"


class _Search:
    def __init__(self, study_at: Callable[[float], Study], rtol: float) -> None:
        self._study_at, self._rtol, self.studies = study_at, rtol, dict[float, Study]()

    def at(self, level: float) -> Study:
        if level not in self.studies:
            self.studies[level] = self._study_at(level)
        return self.studies[level]

    def bracket(self, low: float, high: float) -> None:
        level = start = 1.0 if low <= 1 <= high else (low + high) / 2
        while _may_be_stable(self.at(level)) and level < high:
            level = min(2 * level, high)
        for level in [*start / 2.0 ** np.arange(_HALVINGS + 1), low]:
            if _is_proved(self.at(max(float(level), low))):
                break

    def edge(self, holds: Test) -> tuple[float, float]:
        """The levels on either side of the first at which the test fails."""
        above = min(
            (level for level, found in self.studies.items() if not holds(found)), default=math.inf
        )
        return max((level for level in self.studies if level < above), default=-math.inf), above

    def narrow(self, holds: Test) -> None:
        for _ in range(_MOST_BISECTIONS):
            below, above = self.edge(holds)
            if not self._rtol * above < above - below < math.inf:
                return
            self.at((below + above) / 2)

    def estimate(self) -> Estimate:
        low, high = self.edge(_is_stable)[0], self.edge(_may_be_stable)[1]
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
    for test in (_is_stable, _may_be_stable, _is_proved):
        search.narrow(test)
    tried, proved = sorted(search.studies.items()), search.edge(_is_proved)[0]
    return Boundary(
        over=str(over),
        proved=proved if proved >= 0 else None,
        estimated=search.estimate(),
        proved_unstable=next(
            (level for level, study in tried if study.certificate.unbounded), None
        ),
        levels=np.array([level for level, _ in tried]),
        seed=seed,
        _outcomes=tuple(
            (level, s.verdict, s.basis, *vars(s.far_field).values()) for level, s in tried
        ),
    )
