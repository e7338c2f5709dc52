"""Things that a path may do."""

from typing import Any

import numpy as np

from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._results import brief, counted
from .._validation import ArrayLike, Floats, Immutable, as_array, as_choice, refuse_shape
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

    def _score(self, model: Dynamical) -> tuple[Graph, Any]:
        """A function of the state, and the value above which the event happens."""
        x = nodes.argument(model.dim)
        value: nodes.Node = x
        if self.of == "output":
            if (readout := model._readout) is not None:
                value = readout(state=x)
            if (units := model._units.y) is not None:
                value = nodes.affine(value, np.diag(units[1]), units[0])
        if self.weights is None:
            # In units of the level, whose square might overflow.
            unit = float(np.max(self.level, initial=1))
            relative, level = 1 / unit * value, self.level / unit
            score, level = nodes.dot(relative, relative), level * abs(level)
        elif len(self.weights) == value.size:
            score, level = nodes.affine(value, self.weights[None]), self.level
        else:
            raise InputError(
                f"event has {counted(len(self.weights), 'weight')}, but the model has "
                f"{counted(value.size, self.of)}."
            )
        return Graph([x], score=score), level

    def __repr__(self) -> str:
        weights = "" if self.weights is None else f", weights={brief(self.weights)}"
        level = brief(self.level) if np.ndim(self.level) else f"{self.level:g}"
        return f"Exceeds({level}{weights}, of={self.of!r})"
