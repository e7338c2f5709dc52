"""What an integrator looks for within each step: stop conditions, kinks and jumps."""

from collections.abc import Callable
from typing import NamedTuple

from .._engine import _kernels
from .._graph import nodes
from .._graph.branches import Locked, branching, locked
from .._graph.graph import Graph, once_per_graph
from .._graph.sliding import sliding
from .._validation import Floats
from .problem import Control
from .schedule import Stops

_FEW_KINKS = 256


class Events(NamedTuple):
    """As in rt_events of csrc/rtsim.h."""

    tape: _kernels.Tape
    levels: Floats | None
    kinks: int
    has_jumps: bool
    gives_up: bool


class Watched(NamedTuple):
    field: Graph
    events: Graph
    kinks: int
    has_jumps: bool
    gives_up: bool = False


@once_per_graph
def _count_kinks(field: Graph) -> int:
    return sum(node.size for node in branching(field))


def has_dense_kinks(field: Graph, tolerance: float) -> bool:
    """Among very many kinks each is slight, and error control is far cheaper than a step for each.

    Its steps grow in number as the tolerance to the power of -2/5.
    """
    return bool(_count_kinks(field) > max(_FEW_KINKS, 8 * (50 * tolerance) ** -0.4))


def _watching(found: Locked, gives_up: bool) -> Watched:
    events = found.graph.giving(events=nodes.concatenate(*found.boundaries))
    return Watched(found.graph, events, events.result.size, found.has_jumps, gives_up)


@once_per_graph
def _watching_kinks(field: Graph) -> Watched:
    return _watching(found := locked(field), found.has_jumps)


@once_per_graph
def _latest_sliding(_: Graph) -> dict[tuple[float, float], Watched]:
    return {}


def _watching_slides(field: Graph, rtol: float, atol: float) -> Watched:
    if (found := (known := _latest_sliding(field)).get((rtol, atol))) is None:
        known.clear()
        found = known[rtol, atol] = _watching(sliding(locked(field), rtol, atol), False)
    return found


def _watching_stops(field: Graph, scores: Graph, of_field: Watched | None) -> Watched:
    """The field's kinks come first, so the two graphs number them alike."""
    own = locked(field.giving(scores=scores(state=field.state, input=field.input)))
    first = 0 if of_field is None else of_field.kinks
    kinks = first + sum(boundary.size for boundary in own.boundaries)
    thresholds = nodes.argument(kinks, "input", "thresholds")
    both = own.graph.giving(both=nodes.concatenate(own.graph.result, *own.boundaries))
    found, count = both(thresholds=thresholds[first:]), scores.result.size
    between = [] if of_field is None else [of_field.events(thresholds=thresholds[:first])]
    events = Graph(
        [field.state, field.input, thresholds],
        events=nodes.concatenate(found[:count], *between, found[count:]),
    )
    watched = of_field or Watched(field, events, 0, False)
    return watched._replace(events=events, kinks=kinks, has_jumps=watched.has_jumps | own.has_jumps)


def _locks(field: Graph, tolerance: float) -> bool:
    return bool(field.kinks and _count_kinks(field)) and not has_dense_kinks(field, tolerance)


def may_slide(field: Graph, control: Control) -> bool:
    """If so, a member gives up once it chatters, unless the control says that it `slides`."""
    return _locks(field, control.tolerance) and _watching_kinks(field).has_jumps


def watched_events(field: Graph, stops: Stops | None, control: Control) -> Watched | None:
    if control.slides:
        watched: Watched | None = _watching_slides(field, control.rtol, control.atol)
    else:
        watched = _watching_kinks(field) if _locks(field, control.tolerance) else None
    return watched if stops is None else _watching_stops(field, stops.scores, watched)


def events_of(
    field: Graph, stops: Stops | None, control: Control, lower: Callable[[Graph], _kernels.Tape]
) -> tuple[Graph, Events | None]:
    """The field to step with, and its events if it has any."""
    if (watched := watched_events(field, stops, control)) is None:
        return field, None
    levels = None if stops is None else stops.levels
    return watched.field, Events(lower(watched.events), levels, *watched[2:])
