"""Remove states from a neural ODE, whose field has no cells to merge."""

import numpy as np

from ..._engine.tape import evaluate
from ..._graph import nodes
from ..._graph.nodes import Graph, Node
from ..._models.formula import Formula
from ..._models.function import Function
from ..._models.mlp import MLP
from ..._models.neural_ode import NeuralODE
from ..._validation import Floats, Integers
from .reduction import Removal


def _reads(graph: Graph) -> np.ndarray:
    """Which results have a path from each state and, in the last column, from the input."""
    n = graph.state.size

    def rule(node: Node, sources: list[np.ndarray]) -> np.ndarray:
        match node:
            case nodes.Constant() | nodes.Activate(activation="zero" | "one"):
                return np.zeros((node.size, n + 1))
            case nodes.Affine():
                return np.asarray(np.sign((node.weight != 0) @ sources[0]))
            case nodes.Gather():
                return np.vstack(sources)[node.indices]
        return np.asarray(np.max(sources, axis=0))

    own = np.eye(n + 1)
    return graph.interpret(rule, own[:n], own[[n] * graph.input.size]) > 0


def _composed(function: Function, lift: Floats, shift: Floats, rows: Integers | slice) -> Function:
    """Some rows of ``function(lift @ z + shift, u)``."""
    if isinstance(function, MLP):
        weights, biases = list(function.weights), list(function.biases)
        on_state, on_input = np.hsplit(weights[0], [len(lift)])
        weights[0], biases[0] = np.hstack([on_state @ lift, on_input]), biases[0] + on_state @ shift
        weights[-1], biases[-1] = weights[-1][rows], biases[-1][rows]
        return function.replace(weights=weights, biases=biases)
    graph, z = function._graph, nodes.argument(lift.shape[1])
    whole = graph.interpret(nodes.with_sources, nodes.affine(z, lift, shift), graph.input)
    return Formula.of(Graph(z, graph.input, nodes.gather([whole], np.arange(whole.size)[rows])))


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
