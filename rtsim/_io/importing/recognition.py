"""Find the package's own kinds of model in a traced graph."""

from typing import Any

import numpy as np

from ..._graph import nodes
from ..._graph.activations import ActivationLike
from ..._graph.graph import Graph
from ..._graph.nodes import Node
from ..._models.mlp import MLP
from ..._validation import Floats
from .linear_combinations import LinearCombination, LinearCombinations


def _activation_of(node: Node | None) -> ActivationLike | None:
    is_activation = isinstance(node, nodes.Map) and node.function.is_activation
    return node.function.activation if is_activation and isinstance(node, nodes.Map) else None


class Recogniser:
    """Each method returns a constructor's arguments, or None if the graph has another shape."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._linear = graph, LinearCombinations()

    def mlp(self, node: Node, *roots: Node) -> MLP | None:
        """The node as an MLP that reads the `roots` side by side; by default x and u."""
        roots = roots or (self._graph.state, self._graph.input)
        layers: list[tuple[Floats, Floats, ActivationLike]] = []
        while True:
            activation: ActivationLike = "identity"
            if node not in roots and (found := _activation_of(node)):
                activation, node = found, node.sources[0]
            form = self._linear(node)
            if form.weights.keys() <= set(roots):
                layers.append((np.hstack(list(map(form.on, roots))), form.bias, activation))
                break
            base, *others = form.weights
            is_stuck = base is node and activation == "identity"
            if others or is_stuck or isinstance(base, nodes.Argument):
                return None
            layers.append((form.on(base), form.bias, activation))
            node = base
        weights, biases, (*hidden, output) = zip(*reversed(layers), strict=True)
        return MLP(
            weights, biases, hidden if len(set(hidden)) > 1 else (*hidden, "relu")[0], output
        )

    def plain_dmm(self) -> dict[str, Any] | None:
        mean, scale = map(self.mlp, self._graph.result.sources)
        return {"mean": mean, "scale": scale} if mean and scale else None

    def gated_dmm(self) -> dict[str, Any] | None:
        mean, scale = self._graph.result.sources
        if (blended := nodes.as_blend(mean)) is None:
            return None
        parts = dict(zip(("linear", "proposal", "gate"), map(self.mlp, blended), strict=True))
        for node in self._graph.nodes:
            is_rectified = node.name == "relu" and node.sources[0] is blended[1]
            if is_rectified and all(parts.values()) and (found := self.mlp(scale, node)):
                return parts | {"scale": found}
        return None

    def _layer(self, node: Node, reads: Node) -> tuple[Floats, Floats, Floats, Any] | None:
        """U, W, b and σ, of ``σ(U reads + W u + b)``."""
        if (activation := _activation_of(node)) is None:
            return None
        form, u = self._linear(node.sources[0]), self._graph.input
        if not form.weights.keys() <= {reads, u}:
            return None
        return form.on(reads), form.on(u), form.bias, activation

    def _terms(self, form: LinearCombination) -> list[Node] | None:
        """What a form adds, whole, to a linear function of the state."""
        used = [
            b for b, weight in form.weights.items() if b is not self._graph.state and weight.any()
        ]
        is_plain = all(np.array_equal(form.on(base), np.eye(len(form.bias))) for base in used)
        return used if is_plain and not form.bias.any() else None

    def rnn(self) -> dict[str, Any] | None:
        x, form = self._graph.state, self._linear(self._graph.result)
        if form.weights.keys() <= {x, self._graph.input}:
            linear = {"A": form.on(x), "B": form.on(self._graph.input), "bias": form.bias}
            return linear | {"activation": "identity"}
        terms, leak = self._terms(form) or [], -np.diag(form.on(x))
        layer = self._layer(terms[0], x) if len(terms) == 1 else None
        if layer is None or (form.on(x) + np.diag(leak)).any():
            return None
        found = dict(zip(("A", "B", "bias", "activation"), layer, strict=True))
        return found | {"leak": leak if leak.any() else None}

    def _is_half(self, node: Node, which: int) -> bool:
        form, x = self._linear(node), self._graph.state
        wanted = np.split(np.eye(x.size), 2)[which]
        return (
            list(form.weights) == [x] and not form.bias.any() and np.array_equal(form.on(x), wanted)
        )

    def _beside_half(self, product: Node, which: int) -> Node | None:
        """The other factor, where one is half of the state."""
        pairs = (product.sources, product.sources[::-1]) if product.name == "multiply" else ()
        return next((other for one, other in pairs if self._is_half(one, which)), None)

    def lstm(self) -> dict[str, Any] | None:
        state, form = self._graph.state, self._linear(self._graph.result)
        if state.size % 2:
            return None
        x_rate, z_rate = map(form.rows, np.arange(state.size).reshape(2, -1))
        U0, across = np.hsplit(x_rate.on(state), 2)
        terms, rates = self._terms(x_rate) or [], self._terms(z_rate) or []
        if (len(terms), len(rates)) != (2, 1) or across.any() or z_rate.on(state).any():
            return None
        kept, admitted = sorted(terms, key=lambda term: self._beside_half(term, 0) is None)
        forget = self._beside_half(kept, 0)
        if forget is None or admitted.name != "multiply":
            return None
        candidate, admit = sorted(admitted.sources, key=lambda g: g.name == "sigmoid")
        for h in self._graph.nodes:
            squashed = self._beside_half(h, 1)
            if (
                squashed
                and (squash := _activation_of(squashed))
                and self._is_half(squashed.sources[0], 0)
            ):
                gates = [self._layer(gate, h) for gate in (candidate, forget, admit, rates[0])]
                if all(gates):
                    U, W, b, activations = zip(*filter(None, gates), strict=True)
                    parts = {"U0": U0, "U": np.array(U), "W": np.array(W), "b": np.array(b)}
                    return parts | {"activations": (*activations, squash)}
        return None
