"""Bounds, possibly infinite, on every value in a graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._graph import nodes
from .._validation import Floats
from .balls import EPSILON, TINY, bound_product
from .facts import facts_of, outward


def _lowered(x: Floats, error: Any = 0) -> Floats:
    """Below the exact result. Zero stays zero, so that signs are not lost."""
    x = x - error
    return np.where(x < np.inf, x - 2 * EPSILON * np.abs(x), -np.inf)


@dataclass(frozen=True, eq=False)
class Range:
    low: Floats
    high: Floats

    @staticmethod
    def between(low: Any, high: Any, size: int) -> "Range":
        return Range(np.full(size, low, float), np.full(size, high, float))

    @property
    def size(self) -> Floats:
        return np.maximum(-self.low, self.high)

    def __getitem__(self, index: Any) -> "Range":
        return Range(self.low[index], self.high[index])

    def __neg__(self) -> "Range":
        return Range(-self.high, -self.low)

    def __add__(self, other: "Range") -> "Range":
        return Range(_lowered(self.low + other.low), -_lowered(-self.high - other.high))

    def __mul__(self, other: "Range") -> "Range":
        a, b = np.array([self.low, self.high])[:, None], np.array([other.low, other.high])
        nonzero = (a != 0) & (b != 0)
        corners, underflow = np.where(nonzero, a * b, 0), TINY * nonzero
        low, high = (
            _lowered(np.minimum(side, 1 / TINY), underflow).min(axis=(0, 1))
            for side in (corners, -corners)
        )
        return Range(low, -high)

    def _least_of(self, weight: Floats) -> Floats:
        signed = np.hstack([np.maximum(weight, 0), np.maximum(-weight, 0)])
        ends = np.concatenate([self.low, -self.high])
        endless, finite = ends == -np.inf, np.where(ends == -np.inf, 0, ends)
        error = bound_product((len(ends) + 1) * EPSILON * signed, np.abs(finite))
        return np.where((signed != 0) @ endless, -np.inf, _lowered(signed @ finite, error))

    def mapped(self, weight: Floats, bias: Floats) -> "Range":
        return Range(self._least_of(weight), -self._least_of(-weight)) + Range(bias, bias)


def _image(activation: Any, argument: Range) -> Range:
    from flint import arb

    facts = facts_of(activation)
    image = Range.between(*facts.values, len(argument.low))
    if facts.rising is None:
        # Such an activation is at most |z|, or else its own bounds are all that is known.
        is_dominated = activation in ("silu", "gelu", "abs")
        reach = argument.size if activation == "abs" else np.maximum(argument.high, 0)
        return Range(image.low, reach) if is_dominated else image
    for side, (ends, found) in enumerate([(argument.low, image.low), (argument.high, image.high)]):
        for i in np.flatnonzero(np.isfinite(ends)):
            found[i] = np.clip(outward(facts.rising(arb(ends[i])))[side], *facts.values)
    return image


def linear_range(node: nodes.Node, sources: list[Range]) -> Range | None:
    """The range of a node that is affine in its sources."""
    match node:
        case nodes.Constant():
            return Range(node.values, node.values)
        case nodes.Affine():
            return sources[0].mapped(node.weight, node.bias)
        case nodes.Sum():
            return sources[0] + (sources[1] if node.sign > 0 else -sources[1])
        case nodes.Gather():
            low, high = np.hstack([[source.low, source.high] for source in sources])
            return Range(low, high)[node.indices]
        case nodes.Activate(activation="identity"):
            return sources[0]
    return None


def ranges_of(graph: nodes.Graph, state: Range, inputs: Range) -> dict[nodes.Node, Range]:
    def rule(node: nodes.Node, sources: list[Range]) -> Range:
        match node:
            case nodes.Activate() if node.activation != "identity":
                return _image(node.activation, sources[0])
            case nodes.Product(sources=(a, b)) if a is b:
                square = sources[0] * sources[0]
                return Range(np.maximum(square.low, 0), square.high)
            case nodes.Product():
                return sources[0] * sources[1]
        return linear_range(node, sources) or Range.between(-np.inf, np.inf, node.size)

    return graph.values(rule, state, inputs)
