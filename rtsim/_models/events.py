"""Things that a path may do."""

from typing import Any

import numpy as np

from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._results import brief, counted
from .._validation import ArrayLike, Floats, Immutable, as_array, as_choice, describe, refuse_shape
from .base import Dynamical
from .distributions import Box


class Event(Immutable):
    """It watches the state, or the output in the user's units."""

    of: str

    def _watched(self, model: Dynamical, x: nodes.Node, u: nodes.Node) -> nodes.Node:
        if self.of == "state":
            return x
        value = x if model._readout is None else model._readout(state=x, input=u)
        if (units := model._units.y) is None:
            return value
        return nodes.affine(value, np.diag(units[1]), units[0])

    def _scores(self, model: Dynamical, x: nodes.Node, u: nodes.Node) -> tuple[nodes.Node, Any]:
        """Smooth functions, and the value above which any of them means the event."""
        return self._margins(model, x, u), 0.0

    def _margins(self, model: Dynamical, x: nodes.Node, u: nodes.Node) -> nodes.Node:
        """Distances past the level, of which one is positive where the event happens."""
        raise NotImplementedError


class Exceeds(Event):
    """The event that ``weights · x``, or without weights ‖x‖₂, is above `level` at some step.

    Parameters
    ----------
    level : float
        As a stop condition of `simulate`, also a level for each member.
    weights : array_like, optional
        For a fall below a level, negate both.
    of : {"state", "output"}
        "output" reads y, in the user's units, in place of x.
    """

    level: Any
    weights: Floats | None

    def __init__(
        self, level: ArrayLike, weights: ArrayLike | None = None, *, of: str = "state"
    ) -> None:
        vector = None if weights is None else np.atleast_1d(as_array(weights, "weights"))
        if vector is not None and (vector.ndim > 1 or not vector.size):
            refuse_shape("weights", "(n,)", vector.shape)
        of = as_choice(of, "of", ("state", "output"))
        levels = as_array(level, "level")
        if levels.ndim > 1 or not levels.size:
            refuse_shape("level", "(), or (batch,)", levels.shape)
        self._set(level=levels if levels.ndim else float(levels), weights=vector, of=of)

    def _watched(self, model: Dynamical, x: nodes.Node, u: nodes.Node) -> nodes.Node:
        """With weights, the sum."""
        value = super()._watched(model, x, u)
        if self.weights is None:
            return value
        if len(self.weights) != value.size:
            raise InputError(
                f"event has {counted(len(self.weights), 'weight')}, but the model has "
                f"{counted(value.size, self.of)}."
            )
        return nodes.affine(value, self.weights[None])

    def _scores(self, model: Dynamical, x: nodes.Node, u: nodes.Node) -> tuple[nodes.Node, Any]:
        value = self._watched(model, x, u)
        if self.weights is not None:
            return value, self.level
        # In units of the level, whose square might overflow.
        unit = float(np.max(self.level, initial=1))
        relative, level = 1 / unit * value, self.level / unit
        return nodes.dot(relative, relative), level * abs(level)

    def _margins(self, model: Dynamical, x: nodes.Node, u: nodes.Node) -> nodes.Node:
        value, level = self._watched(model, x, u), float(self.level)
        if self.weights is not None:
            return value - level
        if value.size == 1:
            return nodes.affine(value, np.array([[1.0], [-1.0]]), np.full(2, -level))
        unit = abs(level) or 1
        relative = 1 / unit * value
        return nodes.dot(relative, relative).map("sqrt") - level / unit

    def __repr__(self) -> str:
        weights = "" if self.weights is None else f", weights={brief(self.weights)}"
        level = brief(self.level) if np.ndim(self.level) else f"{self.level:g}"
        return f"Exceeds({level}{weights}, of={self.of!r})"


class Leaves(Event):
    """The event that an entry of the state is outside a box at some step.

    Parameters
    ----------
    box : Box
        An end may be infinite. A number stands for all entries.
    of : {"state", "output"}
        "output" reads y, in the user's units, in place of x.
    """

    box: Box

    def __init__(self, box: Box, *, of: str = "state") -> None:
        if not isinstance(box, Box) or np.isinf([box.low, box.high]).all():
            found = repr(box) if isinstance(box, Box) else describe(box)
            raise InputError(f"box must be an rt.Box with some finite end, got {found}.")
        self._set(box=box, of=as_choice(of, "of", ("state", "output")))

    def _margins(self, model: Dynamical, x: nodes.Node, u: nodes.Node) -> nodes.Node:
        value = self._watched(model, x, u)
        if self.box.low.size not in (1, value.size):
            raise InputError(
                f"event has a box of {counted(self.box.low.size, 'channel')}, but the model has "
                f"{counted(value.size, self.of)}."
            )
        low, high = (np.broadcast_to(end, value.size) for end in (self.box.low, self.box.high))
        (above,), (below,) = np.nonzero(high < np.inf), np.nonzero(low > -np.inf)
        signs = np.repeat([1.0, -1.0], [len(above), len(below)])
        past: nodes.Node = value[np.r_[above, below]] - np.r_[high[above], low[below]]
        return past * signs

    def __repr__(self) -> str:
        return f"Leaves({self.box!r}, of={self.of!r})"


def as_events(value: Any, name: str, *, batched: bool = False) -> list[Event]:
    """A list means any of its events. Only `batched` ones may have a level for each member."""
    events = list(value) if isinstance(value, list | tuple) else [value]
    if not events or not all(isinstance(event, Event) for event in events):
        raise InputError(
            f"{name} must be an rt.Exceeds or an rt.Leaves, or a list of them; got "
            f"{describe(value)}."
        )
    for event in events:
        if isinstance(event, Exceeds) and np.ndim(event.level) and not batched:
            raise InputError(f"{name} must be an rt.Exceeds with one level, got {event!r}.")
    return events


def arguments_of_events(model: Dynamical) -> tuple[nodes.Argument, nodes.Argument]:
    inputs = 0 if model._readout is None else model._readout.input.size
    return nodes.argument(model.dim), nodes.argument(inputs, "input")


def margins(events: list[Event], model: Dynamical) -> Graph:
    """A read-out of numbers, of which one is positive where any of the events happens."""
    x, u = arguments_of_events(model)
    found = nodes.concatenate(*(event._margins(model, x, u) for event in events))
    return Graph([x, u], margins=found).without_unread_input()
