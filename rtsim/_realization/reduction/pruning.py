"""Remove states from a neural ODE, whose field has no cells to merge."""

from typing import Any

import numpy as np

from ..._engine.tape import evaluate
from ..._graph import nodes
from ..._graph.graph import Algebra, Graph
from ..._models.formula import Formula
from ..._models.function import Function
from ..._models.mlp import MLP
from ..._models.neural_ode import NeuralODE
from ..._validation import Floats, Integers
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
    subtract = multiply = add


def _reads(graph: Graph) -> Any:
    """Which results have a path from each state and, in the last column, from the input."""
    unit = np.eye((n := graph.state.size) + 1, dtype=bool)
    return graph.interpret(_Paths(n + 1), state=unit[:n], input=unit[[n] * graph.input.size])


def _composed(function: Function, lift: Floats, shift: Floats, rows: Integers | slice) -> Function:
    """Some rows of ``function(lift @ z + shift, u)``."""
    if isinstance(function, MLP):
        weights, biases = list(function.weights), list(function.biases)
        on_state, on_input = np.hsplit(weights[0], [len(lift)])
        weights[0], biases[0] = np.hstack([on_state @ lift, on_input]), biases[0] + on_state @ shift
        weights[-1], biases[-1] = weights[-1][rows], biases[-1][rows]
        return function.replace(weights=weights, biases=biases)
    graph, z = function._graph, nodes.argument(lift.shape[1])
    return Formula.of(
        Graph([z, graph.input], value=graph(state=nodes.affine(z, lift, shift))[rows])
    )


def substituted(net: NeuralODE, kept: Integers, lift: Floats, shift: Floats) -> NeuralODE:
    """The ODE of the states z = x[kept], where x is taken to be ``lift @ z + shift``."""
    emission = _composed(net.emission or MLP([np.eye(net.dim)]), lift, shift, slice(None))
    field = _composed(net.field, lift, shift, kept)
    return net.replace(field=field, emission=emission, x0=net.x0[kept])


class Pruning:
    """States that never move go, and those without a path to the output."""

    def __init__(self, net: NeuralODE) -> None:
        self._net, reads = net, _reads(net._field)
        rates = evaluate(net._field, net.x0, np.zeros(net._inputs))
        moves = reads.any(axis=1) | (rates != 0)
        seen = moves if net._readout is None else moves & _reads(net._readout)[:, :-1].any(axis=0)
        while ((wider := seen | (moves & reads[seen, :-1].any(axis=0))) != seen).any():
            seen = wider
        self._kept = np.flatnonzero(seen) if seen.any() else np.array([moves.argmin()])
        self.dim = len(self._kept)
        causes = ("dead", "it never moves"), ("unobserved", "it has no path to the output")
        gone = np.setdiff1d(range(net.dim), self._kept)
        self.removed = tuple(Removal(int(i), *causes[int(moves[i])]) for i in gone)

    def build(self) -> tuple[NeuralODE, Floats]:
        state_map, held = np.eye(self._net.dim)[self._kept], self._net.x0.copy()
        held[self._kept] = 0
        return substituted(self._net, self._kept, state_map.T, held), state_map
