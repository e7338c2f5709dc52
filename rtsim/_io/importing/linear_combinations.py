"""See through a graph's linear steps, to compare values and to find layers."""

from typing import NamedTuple

import numpy as np

from ..._graph import nodes
from ..._graph.nodes import Node
from ..._validation import Floats

# Exporters round constants such as √2 to float32.
_TOLERANCE = 1e-6


class LinearCombination(NamedTuple):
    """``bias + Σ weight @ base``. It never spans two layers, one after the other."""

    weights: dict[Node, Floats]
    bias: Floats
    has_layer: bool = False

    def rows(self, indices: np.ndarray) -> "LinearCombination":
        taken = {base: weight[indices] for base, weight in self.weights.items()}
        return LinearCombination(taken, self.bias[indices], self.has_layer)

    def times(self, factors: Floats) -> "LinearCombination":
        scaled = {base: factors[:, None] * weight for base, weight in self.weights.items()}
        return LinearCombination(scaled, factors * self.bias, self.has_layer)

    def plus(self, other: "LinearCombination", sign: int = 1) -> "LinearCombination":
        bases = self.weights | other.weights
        summed = {base: self.on(base) + sign * other.on(base) for base in bases}
        return LinearCombination(
            summed, self.bias + sign * other.bias, self.has_layer or other.has_layer
        )

    def on(self, base: Node) -> Floats:
        return self.weights[base] if base in self.weights else np.zeros((len(self.bias), base.size))

    def ratio_to(self, other: "LinearCombination") -> Floats | None:
        """The factors k with ``self = k ⊙ other``, if there are any."""
        bases = self.weights | other.weights
        a, b = (np.column_stack([*map(side.on, bases), side.bias]) for side in (self, other))
        row, largest = np.arange(len(b)), np.abs(b).argmax(axis=1)
        factors = a[row, largest] / np.where(b.any(axis=1), b[row, largest], 1)
        gaps = np.abs(a - factors[:, None] * b)
        return (
            factors if (gaps <= _TOLERANCE * np.abs(a).max(axis=1, keepdims=True)).all() else None
        )

    def as_scaled(self, *activations: str) -> tuple[Node, Floats] | None:
        """An activation and the factors by which this is it, entry by entry."""
        if len(self.weights) != 1 or self.bias.any():
            return None
        ((base, weight),) = self.weights.items()
        if base.name not in activations:
            return None
        is_diagonal = len(weight) == base.size and np.array_equal(weight, np.diag(np.diag(weight)))
        return (base, np.diag(weight)) if is_diagonal else None


def _is_linear(node: Node) -> bool:
    is_scaling = node.name == "multiply" and isinstance(node.sources[0], nodes.Constant)
    return is_scaling or node.name in ("constant", "affine", "add", "subtract", "gather")


class LinearCombinations:
    def __init__(self) -> None:
        self._known: dict[Node, LinearCombination] = {}

    def __call__(self, node: Node) -> LinearCombination:
        pending = [node]
        while pending:
            sources = pending[-1].sources if _is_linear(pending[-1]) else ()
            if missing := [s for s in sources if _is_linear(s) and s not in self._known]:
                pending += missing
            elif (ready := pending.pop()) not in self._known and _is_linear(ready):
                self._known[ready] = self._of(ready)
        return self._known.get(node) or LinearCombination(
            {node: np.eye(node.size)}, np.zeros(node.size)
        )

    def _of(self, node: Node) -> LinearCombination:
        match node:
            case nodes.Constant():
                return LinearCombination({}, node.values)
            case nodes.Affine(sources=(source,)):
                if not _is_linear(source) or (inner := self(source)).has_layer:
                    return LinearCombination({source: node.weight}, node.bias, True)
                weights = {base: node.weight @ weight for base, weight in inner.weights.items()}
                return LinearCombination(weights, node.weight @ inner.bias + node.bias, True)
            case nodes.Map(name="add" | "subtract", sources=(a, b)):
                return self(a).plus(self(b), 1 if node.name == "add" else -1)
            case nodes.Map(name="multiply", sources=(nodes.Constant(values=factors), source)):
                return self(source).times(factors)
            case nodes.Gather():
                parts = list(map(self, node.sources))
                bases = dict.fromkeys(base for part in parts for base in part.weights)
                weights = {base: np.vstack([part.on(base) for part in parts]) for base in bases}
                bias = np.concatenate([part.bias for part in parts])
                return LinearCombination(weights, bias, any(p.has_layer for p in parts)).rows(
                    node.indices
                )
        raise NotImplementedError(node)
