"""Where the starts in a box end, by a census of the model without its noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import plot
from ..._errors import InputError
from ..._models.base import Dynamical
from ..._models.distributions import Box
from ..._models.units import as_box
from ..._results import Estimate, Result, brief, counted
from ..._simulate.arguments import require_dynamical
from ..._simulate.threads import progress_to, thread_count
from ..._validation import ArrayLike, Floats, Integers, as_count, as_number, as_seed, require_memory
from ..equilibria import require_few_states
from ..intervals import share
from ..steady_input import held_input
from .census import ESCAPED, RESTING, UNDECIDED, UNDEFINED, Census
from .census_motion import motion_of
from .census_orbits import Orbit
from .census_rest import SAME, clusters

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# The default starts take about this many row operations for each step of them all.
_WORK_PER_STEP, _FEWEST_STARTS, _MOST_STARTS = 2e8, 2000, 20_000
_MOST_POINTS, _MOST_LISTED = 2048, 10


@dataclass(frozen=True, repr=False, eq=False)
class Attractor(Result):
    """Where some of the starts end.

    Attributes
    ----------
    kind : {"equilibrium", "cycle", "other", "escape"}
        "other" keeps moving and never repeats, as chaos does. All escapes count as one entry.
    share : Estimate
        Of the region's volume.
    points : ndarray, shape (k, n)
        The equilibrium, one turn of a cycle in order, or a sample of the set. For an escape, some
        of the starts that escape.
    output_range : (ndarray, ndarray), each of shape (p,)
        The least and the greatest output there. For an escape it is infinite.
    period : float or None
        A cycle's least period, in the user's time.
    isolated : bool
        False for a continuum of equilibria, or of orbits as in a conservative system. Of such
        orbits, `points` and `period` describe one, and `output_range` covers all that were seen.
    """

    kind: str
    share: Estimate
    points: Floats
    output_range: tuple[Floats, Floats]
    period: float | None = None
    isolated: bool = True

    def _described(self) -> str:
        low, high = map(brief, self.output_range)
        outputs = f"output {low}" if low == high else f"output from {low} to {high}"
        match self.kind, self.isolated:
            case "escape", _:
                return "escape"
            case "equilibrium", True:
                return f"equilibrium at {brief(self.points[0])}, {outputs}"
            case "equilibrium", False:
                return f"a continuum of equilibria, {outputs}"
            case "cycle", True:
                return f"cycle of period {self.period:.6g}, {outputs}"
            case "cycle", False:
                return f"a continuum of cycles, one of period {self.period:.6g}, {outputs}"
        return f"{'other' if self.isolated else 'a continuum of other'} motion, {outputs}"

    def __repr__(self) -> str:
        return f"Attractor: {self._described()}; share {self.share!r}"


@dataclass(frozen=True, repr=False, eq=False)
class Attractors(Result, Sequence[Attractor]):
    """A sequence of `Attractor`, the largest share first. It is an estimate, and no proof.

    Attributes
    ----------
    undecided : Estimate
        The share of starts whose end is not known.
    undefined : Estimate
        The part of that which met a value that is not defined, such as the root of a negative.
    region : Box
    u : ndarray, shape (m,)
    starts : ndarray, shape (count, n)
    labels : ndarray of int, shape (count,)
        The index of each start's attractor, or -1 if it is undecided. `to_dict` leaves out these
        two.
    seed : int
    """

    attractors: tuple[Attractor, ...]
    undecided: Estimate
    undefined: Estimate
    region: Box
    u: Floats
    starts: Floats
    labels: Integers
    seed: int
    _model: Dynamical

    def __len__(self) -> int:
        return len(self.attractors)

    def __getitem__(self, index: Any) -> Any:
        return self.attractors[index]

    def __iter__(self) -> Iterator[Attractor]:
        return iter(self.attractors)

    @property
    def model(self) -> Dynamical:
        return self._model

    def _public(self) -> dict[str, Any]:
        found = super()._public() | {"count": len(self.starts)}
        found["region"] = {"low": self.region.low, "high": self.region.high}
        return {name: value for name, value in found.items() if name not in ("starts", "labels")}

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each attractor."""
        import pandas as pd

        def row(found: Attractor) -> dict[str, Any]:
            estimate, (low, high) = found.share, found.output_range
            shares = {"share": estimate.value, "share_low": estimate.low}
            return (
                {"kind": found.kind, **shares, "share_high": estimate.high, "period": found.period}
                | {f"y_low_{i}": value for i, value in enumerate(low)}
                | {f"y_high_{i}": value for i, value in enumerate(high)}
            )

        return pd.DataFrame(map(row, self))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the attractors among the starts."""
        return plot.attractors(self, ax)

    def __repr__(self) -> str:
        def line(part: Estimate, text: str) -> str:
            digits = 3 if 0 < min(part.value, 1 - part.value) < 1e-3 else 1
            value, low, high = (f"{v:.{digits}%}" for v in (part.value, part.low, part.high))
            return f"  {value:>6} ({low} to {high})  {text}"

        held = f", u = {brief(self.u)}" if len(self.u) else ""
        lines = [
            f"Attractors: {len(self)} found, an estimate from {counted(len(self.starts), 'start')} "
            f"in {self.region!r}{held}",
            *(line(found.share, found._described()) for found in self[:_MOST_LISTED]),
        ]
        if rest := self[_MOST_LISTED:]:
            lines.append(f"  {sum(a.share.value for a in rest):6.1%} at {len(rest):,} more")
        if undefined := self.undefined.value:
            lines.append(line(self.undefined, "undecided: the model became undefined on the way"))
        if slow := round((self.undecided.value - undefined) * len(self.starts)):
            lines.append(line(share(slow, len(self.starts)), "undecided: raise effort to go on"))
        missed = share(0, len(self.starts)).high
        lines.append(f"  The intervals are 95%. A share below {100 * missed:.2g}% may be missed.")
        return "\n".join(lines)


def _groups(census: Census, starts: Floats) -> Iterator[tuple[Integers, Attractor]]:
    """Each attractor that has members, after those."""
    motion, labels = census.motion, census.labels
    model = motion.model

    def entry(kind: str, members: Integers, seen: Floats, **more: Any) -> Any:
        y = model._output_of(seen, motion.u)
        fields: Any = {"points": seen[:_MOST_POINTS], "output_range": (y.min(0), y.max(0))} | more
        return members, Attractor(kind, share(len(members), len(starts)), **fields)

    for label in np.unique(labels[labels >= 0]):
        end, members = census.ends[label], np.flatnonzero(labels == label)
        if not isinstance(end, Orbit):
            yield entry("equilibrium", members, end.root.x[None] + 0.0)
            continue
        seen = end.points if end.isolated else np.vstack([end.points, census.last[members]])
        period = end.period and float(end.period * (model._units.time or 1))
        points = end.points[: None if period else _MOST_POINTS]
        more = {"points": points, "period": period, "isolated": end.isolated}
        yield entry("cycle" if period else "other", members, seen, **more)
    resting = np.flatnonzero(labels == RESTING)
    for part in clusters(motion, census.last[resting]):
        x = census.last[resting[part]]
        isolated = bool(motion.size(np.ptp(x, axis=0)) <= SAME)
        yield entry("equilibrium", resting[part], x[:1] if isolated else x, isolated=isolated)
    if len(escaped := np.flatnonzero(labels == ESCAPED)):
        unbounded = np.full(model._outputs, -np.inf), np.full(model._outputs, np.inf)
        yield entry("escape", escaped, starts[escaped[:_MOST_POINTS]], output_range=unbounded)


def _as_region(region: Any, dim: int) -> Box:
    box = as_box(region, "region", dim)
    if max(-box.low.min(), box.high.max()) > 1e100:
        raise InputError(f"region must lie within ±1e100, got {box!r}.")
    return box


def attractors(
    model: Dynamical,
    region: Box,
    u: ArrayLike | None = None,
    *,
    starts: int | None = None,
    seed: int | None = None,
    effort: float = 1.0,
    threads: int | None = None,
) -> Attractors:
    """Estimate where the starts in a box end, for the model without its noise.

    Parameters
    ----------
    model : any model with a state
    region : Box
        The starts are uniform in it. Their paths may leave it.
    u : array_like, shape (m,), optional
        It is held constant.
    starts : int, optional
        How many. By default 20,000, and down to 2,000 for a large model.
    seed : int, optional
        By default one is drawn.
    effort : float
        A factor on the steps that may be taken before a start is left undecided.
    threads : int, optional
        All available cores by default. The result does not depend on it.
    """
    require_dynamical(model)
    model._require_time_invariance("it need have no attractors")
    require_few_states(model)
    region, held = _as_region(region, model.dim), held_input(model, u)
    seed, effort = as_seed(seed), as_number(effort, "effort")
    motion = motion_of(model, model._graph_input(held), region, thread_count(threads))
    if starts is None:
        starts = int(
            np.clip(round(_WORK_PER_STEP / motion.step_cost, -3), _FEWEST_STARTS, _MOST_STARTS)
        )
    count = as_count(starts, "starts", 1)
    require_memory(32 * count * (model.dim + 2), counted(count, "start"), "lower starts")
    x = np.random.default_rng(seed).uniform(region.low, region.high, (count, model.dim))
    with np.errstate(all="ignore"), progress_to(None):
        census = Census(motion, x, effort)
        groups = sorted(_groups(census, x), key=lambda group: -len(group[0]))
    labels = np.full(count, UNDECIDED)
    for index, (members, _) in enumerate(groups):
        labels[members] = index
    open_ends = (share(int(mask.sum()), count) for mask in (labels < 0, census.labels == UNDEFINED))
    found = tuple(attractor for _, attractor in groups)
    return Attractors(found, next(open_ends), next(open_ends), region, held, x, labels, seed, model)
