"""Remove states from a model whose equations have no cells to merge."""

from typing import Any

import numpy as np

from ..._engine.tape import evaluate
from ..._graph import nodes
from ..._graph.graph import Algebra, Graph
from ..._models.base import Continuous, Discrete
from ..._validation import Floats, Mask
from .equations import Equations
from .folding import folded
from .reduction import Removal


class _Paths(Algebra[Any]):
    """For each entry, whether each of some sources has a path to it."""

    def __init__(self, sources: int) -> None:
        self._sources = sources

    def constant(self, node: nodes.Node) -> Any:
        return np.zeros((node.size, self._sources), bool)

    def affine(self, node: nodes.Affine, x: Any) -> Any:
        return (node.weight != 0) @ x.astype(float) > 0

    def function(self, node: Any, *operands: Any) -> Any:
        return np.any(operands, axis=0) & (node.function.P != (0,))

    add: Any = function
    subtract = add

    def multiply(self, node: Any, a: Any, b: Any) -> Any:
        factor = node.sources[0]
        return b & (factor.values != 0)[:, None] if isinstance(factor, nodes.Constant) else a | b


def _reads(graph: Graph) -> Any:
    """Which results have a path from each state and, in the last column, from all else."""
    unit = np.eye((n := graph.state.size) + 1, dtype=bool)
    others = {name: unit[[n] * node.size] for name, node in graph.arguments.items()}
    return graph.interpret(_Paths(n + 1), **others | {"state": unit[:n]})


def _closure(states: Mask, leads: Any) -> Mask:
    """With every state j for which ``leads[i, j]`` from one that is in."""
    while ((wider := states | leads[states].any(axis=0)) != states).any():
        states = wider
    return states


class Pruning:
    """States that never move go, and those without a path to the output."""

    def __init__(self, model: Continuous | Discrete) -> None:
        self._model, self._whole = model, Equations.of(model)
        change = self._whole.motion
        if isinstance(model, Discrete):
            change = folded(change.giving(value=change.result - change.state))
        _, *others = (np.zeros(node.size) for node in change.arguments.values())
        reads, starts_moving = _reads(change), evaluate(change, model.x0, *others) != 0
        moves = _closure(reads[:, -1] | starts_moving, reads[:, :-1].T)
        shown = _reads(self._whole.readout)[:, :-1].any(axis=0)
        seen = _closure(moves & shown, reads[:, :-1] & moves)
        self._kept = np.flatnonzero(seen) if seen.any() else np.array([moves.argmin()])
        self.dim, self._is_idle = len(self._kept), not seen.any()
        self._state_map = np.eye(model.dim)[self._kept] * seen
        causes = ("dead", "it never moves"), ("unobserved", "it has no path to the output")
        gone = np.setdiff1d(range(model.dim), self._kept)
        self.removed = tuple(Removal(int(i), *causes[int(moves[i])]) for i in gone)

    def equations(self) -> Equations:
        held = self._model.x0.copy()
        if self._is_idle:
            return self._whole.projected(self._state_map.T, held, self._state_map, np.zeros(1))
        held[self._kept] = 0
        return self._whole.restricted(self._kept, self._state_map.T, held)

    def build(self) -> tuple[Any, Floats]:
        return self.equations().as_model(self._model), self._state_map
