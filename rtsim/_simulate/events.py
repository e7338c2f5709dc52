"""What an integrator looks for within each step: stop conditions, kinks and jumps."""

from collections.abc import Callable
from typing import NamedTuple

from .._engine import _kernels
from .._graph import nodes
from .._graph.branches import branching, locked
from .._graph.graph import Graph, once_per_graph
from .._validation import Floats
from .schedule import Stops

_FEW_KINKS = 256


class Events(NamedTuple):
    """As in rt_events of csrc/rtsim.h."""

    tape: _kernels.Tape
    levels: Floats | None
    kinks: int
    has_jumps: bool


class Watched(NamedTuple):
    field: Graph
    events: Graph
    kinks: int
    has_jumps: bool


@once_per_graph
def _count_kinks(field: Graph) -> int:
    return sum(node.size for node in branching(field))


def has_dense_kinks(field: Graph, tolerance: float) -> bool:
    """Among very many kinks each is slight, and error control is far cheaper than a step for each.

    Its steps grow in number as the tolerance to the power of -2/5.
    """
    return bool(_count_kinks(field) > max(_FEW_KINKS, 8 * (50 * tolerance) ** -0.4))


@once_per_graph
def _watching_kinks(field: Graph) -> Watched:
    graph, boundaries, has_jumps = locked(field)
    events = graph.giving(events=nodes.concatenate(*boundaries))
    return Watched(graph, events, events.result.size, has_jumps)


def _watching_stops(field: Graph, scores: Graph, locks_field: bool) -> Watched:
    """The field's kinks come first, so the two graphs number them alike."""
    results = {"velocity": field.result} if locks_field else {}
    graph, boundaries, has_jumps = locked(
        field.giving(**results, scores=scores(state=field.state, input=field.input))
    )
    events = graph.giving(events=nodes.concatenate(graph.results["scores"], *boundaries))
    kinks = sum(boundary.size for boundary in boundaries)
    return Watched(_watching_kinks(field).field if locks_field else field, events, kinks, has_jumps)


def watched_events(field: Graph, stops: Stops | None, tolerance: float) -> Watched | None:
    has_kinks = bool(field.kinks and _count_kinks(field))
    locks_field = has_kinks and not has_dense_kinks(field, tolerance)
    if stops is not None:
        return _watching_stops(field, stops.scores, locks_field)
    return _watching_kinks(field) if locks_field else None


def events_of(
    field: Graph, stops: Stops | None, tolerance: float, lower: Callable[[Graph], _kernels.Tape]
) -> tuple[Graph, Events | None]:
    """The field to step with, and its events if it has any."""
    if (watched := watched_events(field, stops, tolerance)) is None:
        return field, None
    levels = None if stops is None else stops.levels
    return watched.field, Events(lower(watched.events), levels, watched.kinks, watched.has_jumps)
