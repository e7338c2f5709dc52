"""What a study covers, and where the model goes without its noise under inputs that are held."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError, quietly
from .._models.base import Dynamical
from .._models.distributions import Box
from .._results import brief, counted
from .._simulate.arguments import box_corners
from .._simulate.ensemble import Ensemble
from .._simulate.threads import progress_to
from .._validation import Floats
from .equilibria import MOST_STATES
from .estimates.inputs import Inputs
from .regions.attractors import Attractor, Attractors, attractors

STARTS, _MOST_LISTED = 64, 3
# An output this small, as a share of its range over the starts, is the rounding of a 0.
_NEGLIGIBLE = 1e-12


def span(low: Floats, high: Floats) -> str:
    first, last = brief(low), brief(high)
    return first if first == last else f"{first} to {last}"


@dataclass(frozen=True)
class Scope:
    """The model, the inputs and the start of a study, in the user's units."""

    model: Dynamical
    # The inputs to hold: the box's lowest corner, middle and highest corner, or some letters.
    levels: Floats
    has_letters: bool
    # The input, if it was given as a box.
    box: Box | None
    # The start of the searches, and those of the sampled paths in words.
    x0: Floats
    starts: str
    threads: int

    @staticmethod
    def of(
        model: Dynamical, u: Any, inputs: Inputs, start: tuple[Floats, Floats | None], threads: int
    ) -> "Scope":
        """`start` is as `random_start` gives it."""
        box, (x0, std) = None, start
        starts = "x0" if len(x0) == 1 else f"x0 and {counted(len(x0) - 1, 'other start')}"
        starts = starts if std is None else "random starts around x0"
        if not model._inputs:
            levels = np.empty((1, 0))
        elif (letters := inputs.users_letters) is not None:
            levels = letters[np.unique([0, len(letters) // 2, len(letters) - 1])]
        else:
            ends = model._units.users_input(inputs.corners[:, : model._inputs])
            if isinstance(u, Box):
                box = Box(*(ends := box_corners(model, u)))
            levels = np.unique([ends[0], ends.mean(axis=0), ends[1]], axis=0)
        return Scope(model, levels, inputs.letters is not None, box, x0[0], starts, threads)

    def inputs(self) -> str:
        """Those that the verdict covers, as the end of a sentence."""
        if not self.model._inputs:
            return ""
        if len(self.levels) == 1:
            return f", with u held at {brief(self.levels[0])}"
        if self.has_letters:
            return ", for any switching among the input's letters"
        return f", for any u from {span(self.levels[0], self.levels[-1])}"


def _fate(found: Sequence[Attractor], zero: Floats) -> str:
    """Of starts that go to these attractors, all of one kind."""
    kind = found[0].kind
    if kind == "escape":
        return "runs away"
    ranges = np.array([attractor.output_range for attractor in found])
    ranges = np.where(np.abs(ranges) < zero, 0, ranges)
    y = span(ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0))
    if kind == "equilibrium":
        is_one = len(found) == 1 and found[0].isolated
        return f"settles at {'one of many points, with ' * (not is_one)}y = {y}"
    if kind == "cycle":
        periods = np.array([attractor.period for attractor in found], float)
        return f"cycles over y = {y}, with a period of {span(periods.min(), periods.max())}"
    return f"keeps moving over y = {y}, without repeating"


def _fates(census: Attractors, zero: Floats) -> dict[str, int]:
    """How many starts meet each fate."""
    groups = [[attractor] for attractor in census]
    if len(groups) > _MOST_LISTED:
        kinds = dict.fromkeys(attractor.kind for attractor in census)
        groups = [[attractor for attractor in census if attractor.kind == k] for k in kinds]
    shares = [(_fate(group, zero), sum(one.share.value for one in group)) for group in groups]
    undefined = census.undefined.value
    shares += [("becomes undefined", undefined), ("undecided", census.undecided.value - undefined)]
    # Attractors that the output does not tell apart have one fate.
    counts: Counter[str] = Counter()
    for fate, share in shares:
        counts[fate] += round(share * len(census.starts))
    return +counts


class Settling(NamedTuple):
    """A census of the starts for each of a scope's levels, and the same in words."""

    censuses: tuple[Attractors, ...]
    lines: tuple[str, ...]


def _region(x0: Floats, runs: Ensemble) -> Box:
    """One unit more, on each side, than the start and the paths that do not run away."""
    seen = x0[None]
    if not runs._is_growing and not runs.diverged:
        seen = np.vstack([seen, runs.quantiles[..., -len(x0) :].reshape(-1, len(x0))])
    low, high = np.fmin.reduce(seen), np.fmax.reduce(seen)
    margin = np.maximum(1, 1e-3 * np.maximum(-low, high))
    return Box(np.floor(10 * (low - margin)) / 10, np.ceil(10 * (high + margin)) / 10)


def _settling(scope: Scope, region: Box, seed: int) -> Settling:
    model, censuses, lines = scope.model, [], []
    corners = np.array([region.low, region.high])
    sizes = np.ptp(model._output_of(corners, model._graph_input(scope.levels[:1])), axis=0)
    zero = _NEGLIGIBLE * sizes.clip(max=1)
    for level in scope.levels:
        u = level if model._inputs else None
        count = partial(attractors, model, u=u, seed=seed, threads=scope.threads)
        censuses.append(count(region, starts=STARTS))
        fates = _fates(censuses[-1], zero)
        text = next(iter(fates))
        if len(fates) > 1:
            (own,) = _fates(count(Box(scope.x0, scope.x0), starts=1), zero)
            parts = {fate: [counted(starts, "start")] for fate, starts in fates.items()}
            parts.setdefault(own, []).insert(0, "x0")
            text = "; ".join(f"{fate} ({' and '.join(who)})" for fate, who in parts.items())
        lines.append(f"u held at {brief(level)}: " * bool(model._inputs) + text)
    covered = f"estimated without noise, from {STARTS} starts in {span(*corners)}"
    return Settling(tuple(censuses), (*lines, f"({covered})"))


def settling_of(scope: Scope, runs: Ensemble) -> Settling:
    if scope.model._reads_time or scope.model.dim > MOST_STATES:
        why = "reads the time" if scope.model._reads_time else "is too large"
        return Settling((), (f"not sought: the model {why}",))
    with quietly(), progress_to(None), np.errstate(all="ignore"):
        try:
            return _settling(scope, _region(scope.x0, runs), runs.seed)
        except InputError as refusal:
            return Settling((), (f"not sought: {refusal}",))
