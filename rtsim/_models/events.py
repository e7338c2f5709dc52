"""Things that a path may do."""

from typing import Any

import numpy as np

from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._results import brief, counted
from .._validation import ArrayLike, Floats, Immutable, as_array, as_choice, describe, refuse_shape
from .base import Dynamical


class Exceeds(Immutable):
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
    of: str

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

    def _watched(self, model: Dynamical, x: nodes.Node) -> nodes.Node:
        """The state or the output, or with weights their sum."""
        value = x
        if self.of == "output":
            if (readout := model._readout) is not None:
                value = readout(state=x)
            if (units := model._units.y) is not None:
                value = nodes.affine(value, np.diag(units[1]), units[0])
        if self.weights is None:
            return value
        if len(self.weights) != value.size:
            raise InputError(
                f"event has {counted(len(self.weights), 'weight')}, but the model has "
                f"{counted(value.size, self.of)}."
            )
        return nodes.affine(value, self.weights[None])

    def _score(self, model: Dynamical) -> tuple[Graph, Any]:
        """A function of the state, and the value above which the event happens."""
        value = self._watched(model, x := nodes.argument(model.dim))
        if self.weights is not None:
            return Graph([x], score=value), self.level
        # In units of the level, whose square might overflow.
        unit = float(np.max(self.level, initial=1))
        relative, level = 1 / unit * value, self.level / unit
        return Graph([x], score=nodes.dot(relative, relative)), level * abs(level)

    def _margins(self, model: Dynamical, x: nodes.Node) -> nodes.Node:
        """Distances past the level, of which one is positive where the event happens."""
        value, level = self._watched(model, x), float(self.level)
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


def as_events(value: Any, name: str, *, batched: bool = False) -> list[Exceeds]:
    """A list means any of its events. Only `batched` ones may have a level for each member."""
    events = list(value) if isinstance(value, list | tuple) else [value]
    if not events or not all(isinstance(event, Exceeds) for event in events):
        raise InputError(f"{name} must be an rt.Exceeds, or a list of them; got {describe(value)}.")
    for event in events:
        if np.ndim(event.level) and not batched:
            raise InputError(f"{name} must be an rt.Exceeds with one level, got {event!r}.")
    return events


def margins(events: list[Exceeds], model: Dynamical) -> Graph:
    """From the state to numbers, of which one is positive where any of the events happens."""
    x = nodes.argument(model.dim)
    return Graph([x], margins=nodes.concatenate(*(event._margins(model, x) for event in events)))
