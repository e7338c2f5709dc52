"""Arrays of symbols, whose arithmetic builds a graph.

Each value of each node has a number, and a symbolic array holds such numbers. So reshaping, slicing
and joining are NumPy's, and cost nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ..._errors import InputError
from ..._graph import nodes
from ..._graph.nodes import Graph, Node
from ..._validation import Floats, Integers
from .forms import LinearCombinations

# Symbols, or an array or a number that is known.
Value: TypeAlias = Any


@dataclass(frozen=True, eq=False)
class Opaque(Node):
    """What cannot be imported. It does no harm unless the result depends on it."""

    cause: str
    # For a comparison, what is positive where it holds.
    margin: "Symbols | None" = field(default=None, repr=False)


class Unsupported(InputError):
    """Says why an operation, or this use of it, cannot be imported."""


def _distinct(rows: np.ndarray) -> tuple[Integers, Integers]:
    """The first of each set of equal rows, in order, and the set of each row."""
    _, firsts, sets = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return np.sort(firsts), np.argsort(np.argsort(firsts))[sets.ravel()]


class Trace:
    def __init__(self, states: int, inputs: int) -> None:
        self._nodes: list[Node] = []
        self._firsts, self._numbers = [0], dict[Node, Integers]()
        self._by_numbers: dict[bytes, Node] = {}
        self.forms = LinearCombinations()
        self.state, self.input = nodes.argument(states), nodes.argument(inputs)

    def numbers(self, node: Node) -> Integers:
        if node not in self._numbers:
            self._numbers[node] = self._firsts[-1] + np.arange(node.size)
            self._by_numbers[self._numbers[node].tobytes()] = node
            self._nodes.append(node)
            self._firsts.append(self._firsts[-1] + node.size)
        return self._numbers[node]

    def symbols(self, value: Value | Node) -> "Symbols":
        if isinstance(value, Symbols):
            return value
        if isinstance(value, Node):
            return Symbols(self, self.numbers(value))
        known = np.asarray(value, np.float64)
        distinct, places = np.unique(known, return_inverse=True)
        return Symbols(self, self.numbers(nodes.constant(distinct))[places].reshape(known.shape))

    def opaque(self, shape: Any, cause: str) -> "Symbols":
        return Symbols(self, self.numbers(Opaque(int(np.prod(shape)), (), cause)).reshape(shape))

    def time(self) -> "Symbols":
        cause = "it depends on the time t. Add a state whose derivative is 1, and read that."
        return self.opaque((), cause)

    def comparison(self, margin: "Symbols", cause: str) -> "Symbols":
        return self.each(lambda own: Opaque(own.size, (), cause, self.symbols(own)), margin)

    def node(self, numbers: Integers) -> Node:
        """The same numbers always give the same node, so that patterns can be matched."""
        numbers = np.ravel(numbers)
        if (key := numbers.tobytes()) not in self._by_numbers:
            self._by_numbers[key] = self._gathered(numbers)
        return self._by_numbers[key]

    def _gathered(self, numbers: Integers) -> Node:
        owner = np.searchsorted(self._firsts, numbers, "right") - 1
        places, used = numbers - np.array(self._firsts)[owner], np.unique(owner)
        sources = [self._nodes[i] for i in used]
        # Only what is taken of a constant stays: the rest may be memory that was never written.
        for at, (i, source) in enumerate(zip(used, sources, strict=True)):
            if isinstance(source, nodes.Constant):
                sources[at] = nodes.constant(source.values[places[owner == i]])
                places[owner == i] = np.arange(sources[at].size)
        indices = (
            np.cumsum([0, *(own.size for own in sources)])[np.searchsorted(used, owner)] + places
        )
        known = [source.values for source in sources if isinstance(source, nodes.Constant)]
        if len(known) == len(sources):
            return nodes.constant(np.concatenate([np.empty(0), *known])[indices])
        if len(sources) == 1 and isinstance(layer := sources[0], nodes.Affine):
            return nodes.affine(layer.sources[0], layer.weight[indices], layer.bias[indices])
        return nodes.gather(sources, indices)

    def each(self, rule: Callable[..., Node], *operands: Value) -> "Symbols":
        """Apply a rule on nodes entry by entry. What broadcasting repeats is computed once."""
        arrays = np.broadcast_arrays(*(self.symbols(own).numbers for own in operands))
        if not arrays[0].size:
            return Symbols(self, arrays[0])
        firsts, sets = _distinct(np.column_stack([own.ravel() for own in arrays]))
        result = rule(*(self.node(own.ravel()[firsts]) for own in arrays))
        return Symbols(self, self.numbers(result)[sets].reshape(arrays[0].shape))

    def graph(self, *results: "Symbols") -> Graph:
        """Several results are concatenated, and stay the sources of the whole."""
        parts = [self.node(result.numbers) for result in results]
        graph = Graph(self.state, self.input, nodes.concatenate(*parts) if parts[1:] else parts[0])
        for node in graph.nodes:
            if isinstance(node, Opaque):
                raise InputError(node.cause)
            arrays = [value for value in vars(node).values() if isinstance(value, np.ndarray)]
            if not all(np.isfinite(array).all() for array in arrays):
                raise InputError("its weights must be finite, but it has NaN or infinite ones.")
        return graph


def _factor_pairs(node: Node) -> list[tuple[Node, ...]]:
    return [node.sources, node.sources[::-1]] if isinstance(node, nodes.Product) else []


def _difference(node: Node) -> tuple[Node, ...]:
    return node.sources if isinstance(node, nodes.Sum) and node.sign < 0 else ()


def _complement(node: Node) -> Node | None:
    """g, of 1 - g."""
    match _difference(node):
        case nodes.Constant(values=ones), gate if (ones == 1).all():
            return gate
    return None


def _blend_in(a: Node, b: Node, sign: int) -> tuple[Node, Node, Node] | None:
    """The many ways to write a gate's blend become one, which the proofs know."""
    for first, second in [(a, b), (b, a)][: 1 + (sign > 0)]:
        for gate, other in _factor_pairs(second):
            ends, rest = _difference(other)[::sign], _complement(gate)
            if ends and ends[1] is first:
                return (ends[0], first, rest) if rest else (first, ends[0], gate)
            for own_gate, own in _factor_pairs(first) if sign > 0 else ():
                if own_gate is rest:
                    return other, own, own_gate
    return None


def _sum(sign: int, a: Node, b: Node) -> Node:
    match a, b:
        case nodes.Constant(), nodes.Constant():
            return nodes.constant(a.values + sign * b.values)
        case _, nodes.Constant() if not b.values.any():
            return a
        case nodes.Affine(), nodes.Constant():
            return nodes.affine(a.sources[0], a.weight, a.bias + sign * b.values)
        case nodes.Product(sources=(nodes.Constant(values=factors), negated)), nodes.Constant() if (
            factors == -1
        ).all():
            return nodes.subtract(nodes.constant(sign * b.values), negated)
        case nodes.Constant(), _ if sign > 0:
            return _sum(sign, b, a)
    blended = _blend_in(a, b, sign)
    return nodes.blend(*blended) if blended else nodes.Sum(a.size, (a, b), sign)


def _scaled(factors: Floats, x: Node) -> Node:
    if (factors == 1).all():
        return x
    match x:
        case nodes.Constant():
            return nodes.constant(factors * x.values)
        case nodes.Affine():
            return nodes.affine(x.sources[0], factors[:, None] * x.weight, factors * x.bias)
    return nodes.multiply(nodes.constant(factors), x)


def _product(forms: LinearCombinations, a: Node, b: Node) -> Node:
    for one, other in ((a, b), (b, a)):
        if isinstance(one, nodes.Constant):
            return _scaled(one.values, other)
    # ONNX spells SiLU, and often GELU, as a product of a gate and its own argument.
    for one, other in ((a, b), (b, a)):
        if gated := forms(one).as_scaled("sigmoid", "normal_cdf"):
            gate, factors = gated
            if (ratio := forms(other).ratio_to(forms(gate.sources[0]))) is not None:
                name = "silu" if gate.activation == "sigmoid" else "gelu"
                return _scaled(factors * ratio, nodes.activate(gate.sources[0], name))
    return nodes.multiply(a, b)


class Symbols:
    # NumPy then leaves arithmetic with its arrays to the methods below.
    __array_ufunc__ = None

    def __init__(self, trace: Trace, numbers: Integers) -> None:
        self.trace, self.numbers = trace, np.asarray(numbers)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.numbers.shape

    @property
    def node(self) -> Node:
        return self.trace.node(self.numbers)

    def moved(self, rearrange: Callable[..., Any], *arguments: Any) -> "Symbols":
        return Symbols(self.trace, rearrange(self.numbers, *arguments))

    def activated(self, name: str) -> "Symbols":
        return self.trace.each(lambda x: nodes.activate(x, name), self)

    def __add__(self, other: Value) -> "Symbols":
        return self.trace.each(lambda a, b: _sum(1, a, b), self, other)

    def __sub__(self, other: Value) -> "Symbols":
        return self.trace.each(lambda a, b: _sum(-1, a, b), self, other)

    def __rsub__(self, other: Value) -> "Symbols":
        return self.trace.symbols(other) - self

    def __mul__(self, other: Value) -> "Symbols":
        return self.trace.each(lambda a, b: _product(self.trace.forms, a, b), self, other)

    def __neg__(self) -> "Symbols":
        return self * -1

    __radd__, __rmul__ = __add__, __mul__

    def mapped(self, weight: Floats) -> "Symbols":
        """``self @ weight.T``, for a known matrix."""
        rows = self.numbers.reshape(int(np.prod(self.shape[:-1])), -1)
        if not rows.size or not weight.size:
            return self.trace.symbols(np.zeros((*self.shape[:-1], len(weight))))
        firsts, sets = _distinct(rows)
        layers = [
            nodes.affine(self.trace.node(row), np.array(weight, float)) for row in rows[firsts]
        ]
        found = np.array([self.trace.numbers(layer) for layer in layers])
        return Symbols(self.trace, found[sets].reshape(*self.shape[:-1], len(weight)))
