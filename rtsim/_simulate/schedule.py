"""When each member of a continuous model is reported, and when it stops."""

from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._models.base import Continuous
from .._models.events import arguments_of_events, as_events
from .._validation import ArrayLike, Floats, as_array, as_shaped, refuse_shape

_LONGEST_SPAN = 1e300


def _padded(rows: Any) -> tuple[Floats, Any]:
    """A shorter row repeats its last time."""
    given = [as_shaped(row, f"t[{member}]", "times") for member, row in enumerate(rows)]
    lengths = np.array([len(row) for row in given])
    if not lengths.all():
        raise InputError(f"t[{lengths.argmin()}] must hold at least the start.")
    times = np.array([np.pad(row, (0, lengths.max() - len(row)), "edge") for row in given])
    padding = np.arange(lengths.max()) >= lengths[:, None]
    return times, padding if padding.any() else None


def as_times(t: ArrayLike) -> tuple[Floats, Any]:
    """The times, and a mask of those that only pad a member's row, if any do."""
    is_listed = isinstance(t, list | tuple) and len(t) > 0 and np.iterable(t[0])
    times, padding = _padded(t) if is_listed else (as_array(t, "t"), None)
    if times.ndim not in (1, 2) or not times.size:
        refuse_shape(
            "t", "(times,) or (batch, times), with the start first, such as [0, 10]", times.shape
        )
    if times.ndim == 2 and times.shape[1] == 1 < len(times):
        refuse_shape("t", "(times,), not a column", times.shape)
    # The usual [start, end] needs no array operations.
    if times.shape == (2,) and 0 <= times.item(1) - times.item(0) <= _LONGEST_SPAN:
        return times, padding
    falls = times[..., 1:] < times[..., :-1]
    if np.count_nonzero(falls) and (rises := times[..., 1:] > times[..., :-1]).any():
        *member, at = max(np.argwhere(turns)[0].tolist() for turns in (falls, rises))
        before, after = times[*member, at : at + 2]
        place = f"index {at + 1}" + (f" of member {member[0]}" if member else "")
        raise InputError(
            f"t must not decrease and increase by turns, got {after} after {before} at {place}."
        )
    ends = (
        (times.item(0), times.item(-1))
        if times.ndim == 1
        else (times.min().item(), times.max().item())
    )
    if abs(ends[1] - ends[0]) > _LONGEST_SPAN:
        raise InputError(f"t must span less than 1e300, got {ends[0]} to {ends[1]}.")
    return times, padding


def direction_of(times: Floats) -> int:
    """1, or -1 if they decrease."""
    if times.ndim == 1:
        return -1 if times.item(-1) < times.item(0) else 1
    return -1 if (times[:, -1] < times[:, 0]).any() else 1


def common_batch(batches: dict[str, int]) -> int:
    """Batches pair one to one, or broadcast from one."""
    members = max(batches.values())
    if members > 1 and set(batches.values()) - {1, members}:
        first, *others = (name for name, size in batches.items() if size > 1)
        other = next(name for name in others if batches[name] != batches[first])
        raise InputError(
            f"{first} has a batch of {batches[first]}, but {other} has one of {batches[other]}."
        )
    return members


class Stops(NamedTuple):
    scores: Graph
    levels: Floats  # (batch, conditions)


def as_stops(stop: Any, model: Continuous) -> Stops:
    events = as_events(stop, "stop", batched=True)
    x, u = arguments_of_events(model)
    scores, levels = zip(*(event._scores(model, x, u) for event in events), strict=True)
    common_batch({f"stop[{i}]": np.size(level) for i, level in enumerate(levels)})
    table = np.column_stack(np.broadcast_arrays(*levels))
    return Stops(
        Graph([x, u], scores=nodes.concatenate(*scores)).without_unread_input(),
        np.repeat(table, [score.size for score in scores], axis=1),
    )
