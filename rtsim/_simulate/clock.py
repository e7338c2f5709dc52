"""Integrate backwards, or under an input that moves between its switches.

Both become a problem that every method already takes. Backwards, time is mirrored. An input that
moves, as the time itself does, is ``a + b τ``, where a and b are held and the clock τ is a further
state. So a kink in time is located like any other.
"""

from functools import partial
from typing import Any

import numpy as np

from .._graph import nodes
from .._graph.graph import Graph, once_per_graph
from .._validation import Floats
from .devices import advance_on
from .problem import Control, Paths, Problem
from .schedule import Stops


@once_per_graph
def _rewritten(_: Graph) -> dict[tuple[Any, ...], Graph]:
    return {}


def _with_clock(graph: Graph, moving: tuple[int, ...], channels: int, sign: int | None) -> Graph:
    """The slopes follow the first `channels` of the input. A field has the `sign` of time."""
    size, count = graph.input.size, len(moving)
    state, u = nodes.argument(graph.state.size + bool(count)), nodes.argument(size + count, "input")
    given: dict[str, nodes.Node] = {"state": state, "input": u}
    if count and size:
        moved = u[list(moving)] + u[channels : channels + count] * nodes.spread(state[-1], count)
        places = np.r_[:channels, channels + count : u.size]
        places[list(moving)] = u.size + np.arange(count)
        given["input"] = nodes.gather([u, moved], places)
    result = graph(**given | {"state": state[:-1] if count else state})
    if sign is None:
        return Graph([state, u], scores=result).without_unread_input()
    result = result if sign > 0 else -result
    clock = [nodes.constant(np.ones(1))] * bool(count)
    return Graph([state, u], velocity=nodes.concatenate(result, *clock) if clock else result)


def _mirrored(problem: Problem, values: Floats) -> Problem:
    """Segment k then begins where it ended, and the last one comes first."""
    ends = problem.switches[:, :0:-1]
    switches = np.hstack([np.full((len(ends), 1), -np.inf), -ends])
    return problem._replace(times=-problem.times, switches=switches, values=values[:, ::-1].copy())


def advance_in_time(
    device: str,
    field: Graph,
    problem: Problem,
    paths: Paths,
    control: Control,
    method: str,
    threads: int | None,
    stops: Stops | None,
    relift: Graph | None = None,
) -> str:
    """As `advance`, for any direction and any slopes."""
    advance, slopes, sign = partial(advance_on, device), problem.slopes, problem.direction
    if slopes is None and sign > 0:
        return advance(field, problem, paths, control, method, threads, stops, relift)
    moving = () if slopes is None else tuple(np.flatnonzero(slopes.any(axis=(0, 1))).tolist())
    values, (members, times, n) = problem.values, paths.x.shape
    known, channels, inner = _rewritten(field), values.shape[2], paths
    if (key := (moving, channels, sign)) not in known:
        known[key] = _with_clock(field, *key)
    if slopes is not None and moving:
        origin = problem.times.item(0)
        since = np.nan_to_num(problem.switches - origin, posinf=0)[..., None]
        held = np.broadcast_arrays(values - slopes * since, sign / control.rate * slopes)
        values = np.concatenate([held[0], held[1][..., moving]], axis=2)
        rows = max(len(problem.starts), len(problem.times))
        clocks = np.broadcast_to(sign * control.rate * (problem.times[:, :1] - origin), (rows, 1))
        starts = np.hstack([np.broadcast_to(problem.starts, (rows, n)), clocks])
        problem = problem._replace(starts=starts, values=values)
        inner = Paths.empty(members, times, n + 1, stops is not None, device)
        inner = inner._replace(reports=paths.reports)
        if stops is not None:
            stops = stops._replace(scores=_with_clock(stops.scores, moving, channels, None))

    problem = problem if sign > 0 else _mirrored(problem, values)
    method = advance(known[key], problem, inner, control, method, threads, stops, relift)
    paths.reports["reached"] *= sign
    if inner is not paths:
        paths.x[...] = inner.x[..., :n]
        if paths.stop_x is not None and inner.stop_x is not None:
            paths.stop_x[...] = inner.stop_x[:, :n]
    return method


def inputs_at(problem: Problem, t: Floats) -> Floats:
    """As the graphs read them, at times ``(batch, k)``. At a switch, the later value holds."""
    switches, members = problem.switches, max(len(t), len(problem.switches), len(problem.values))
    t, member = np.broadcast_to(t, (members, t.shape[1])), np.arange(members)[:, None]
    if len(switches) == 1:
        rows = switches[0].searchsorted(t, "right") - 1
    else:
        rows = np.array(
            [own.searchsorted(at, "right") - 1 for own, at in zip(switches, t, strict=True)]
        )
    u = problem.values[member % len(problem.values), rows]
    if (slopes := problem.slopes) is not None:
        since = t - switches[member % len(switches), rows]
        u = u + slopes[member % len(slopes), rows] * since[..., None]
    if problem.constants is None:
        return np.asarray(u)
    shape = max(members, len(problem.constants)), t.shape[1]
    parts = u, problem.constants[:, None]
    return np.concatenate([np.broadcast_to(p, (*shape, p.shape[2])) for p in parts], axis=2)
