"""The operations. Each node is a vector, computed from its `sources`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import scipy

from .._validation import Floats, Integers
from .activations import KINKED, ActivationLike

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Node:
    size: int
    sources: tuple["Node", ...] = field(repr=False)


@dataclass(frozen=True, eq=False)
class Input(Node):
    """An argument of the graph."""


@dataclass(frozen=True, eq=False)
class Constant(Node):
    values: Floats


@dataclass(frozen=True, eq=False)
class Affine(Node):
    """``weight @ x + bias``."""

    weight: Floats
    bias: Floats


@dataclass(frozen=True, eq=False)
class Activate(Node):
    activation: ActivationLike


@dataclass(frozen=True, eq=False)
class Sum(Node):
    """``a + sign * b``."""

    sign: int


@dataclass(frozen=True, eq=False)
class Product(Node):
    """``a * b``."""


@dataclass(frozen=True, eq=False)
class Chain(Node):
    """``P(value) * rate``: the derivative of an activation, with `slope` holding P."""

    slope: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Gather(Node):
    """``concat(sources)[indices]``."""

    indices: Integers


@dataclass(frozen=True, eq=False)
class Select(Node):
    """``options[letter]``, from the sources ``(letter, *options)``."""


@dataclass(frozen=True, eq=False)
class Polynomial(Node):
    """``coefficients[letter] @ monomials(x)``, from the sources ``(letter, x)``.

    Each row of `factors` lists a monomial's variables in order, padded with ``x.size``.
    """

    coefficients: tuple["scipy.sparse.csr_array[np.float64]", ...]
    factors: Integers


def argument(size: int) -> Node:
    return Input(size, ())


def constant(values: Floats) -> Node:
    return Constant(len(values), (), values)


def affine(x: Node, weight: Floats, bias: Floats | None = None) -> Node:
    bias = np.zeros(len(weight)) if bias is None else bias
    return Affine(len(weight), (x,), weight, bias) if x.size else constant(bias)


def activate(x: Node, activation: ActivationLike) -> Node:
    return Activate(x.size, (x,), activation)


def add(a: Node, b: Node) -> Node:
    return Sum(a.size, (a, b), 1)


def subtract(a: Node, b: Node) -> Node:
    return Sum(a.size, (a, b), -1)


def multiply(a: Node, b: Node) -> Node:
    return Product(a.size, (a, b))


def scale(factor: float, x: Node) -> Node:
    return multiply(constant(np.full(x.size, factor)), x)


def dot(a: Node, b: Node) -> Node:
    return affine(multiply(a, b), np.ones((1, a.size)))


def blend(a: Node, b: Node, gate: Node) -> Node:
    """``(1 - gate) a + gate b``; the form a + gate (b - a) would lose b beside a large a."""
    rest = subtract(constant(np.ones(gate.size)), gate)
    return add(multiply(rest, a), multiply(gate, b))


def as_blend(node: Node) -> tuple[Node, Node, Node] | None:
    """The arguments from which `blend` makes this node, if there are any."""
    match node:
        case Sum(sign=1, sources=(Product(sources=(rest, a)), Product(sources=(gate, b)))):
            match rest:
                case Sum(sign=-1, sources=(Constant(values=ones), same)) if same is gate:
                    return (a, b, gate) if (ones == 1).all() else None
    return None


def chain(value: Node, rate: Node, slope: tuple[float, ...]) -> Node:
    return Chain(value.size, (value, rate), slope)


def gather(sources: Sequence[Node], indices: Integers) -> Node:
    return Gather(len(indices), tuple(sources), indices)


def concatenate(*sources: Node) -> Node:
    return gather(sources, np.arange(sum(source.size for source in sources)))


def split(sources: Sequence[Node], count: int) -> list[Node]:
    """Equal parts of the sources' concatenation."""
    places = np.arange(sum(source.size for source in sources))
    return [gather(sources, part) for part in places.reshape(count, -1)]


def halves(node: Node) -> Sequence[Node]:
    """The two nodes of which this is the concatenation, or else new ones."""
    is_pair = isinstance(node, Gather) and [2 * s.size for s in node.sources] == [node.size] * 2
    if is_pair and isinstance(node, Gather) and (node.indices == np.arange(node.size)).all():
        return node.sources
    return split([node], 2)


def select(letter: Node, options: Sequence[Node]) -> Node:
    return options[0] if len(options) == 1 else Select(options[0].size, (letter, *options))


def with_sources(node: Node, sources: Sequence[Node]) -> Node:
    return replace(node, sources=tuple(sources))


@dataclass(frozen=True, eq=False)
class Graph:
    """The function from a `state` and an `input` to a `result`."""

    state: Node
    input: Node
    result: Node

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Every node that the result needs, each after its sources."""
        ordered: dict[Node, None] = {}
        pending = [(self.result, False)]
        while pending:
            node, ready = pending.pop()
            if ready:
                ordered[node] = None
            elif node not in ordered:
                pending.append((node, True))
                pending.extend((source, False) for source in reversed(node.sources))
        return tuple(ordered)

    @cached_property
    def kinks(self) -> frozenset[str]:
        """The activations in it that are not analytic."""
        return KINKED.intersection(n.activation for n in self.nodes if isinstance(n, Activate))

    @property
    def weight_count(self) -> int:
        return sum(node.weight.size for node in self.nodes if isinstance(node, Affine))

    def depending_on(self, *arguments: Node) -> set[Node]:
        """The arguments, and every node that reads one of them."""
        found = set(arguments)
        for node in self.nodes:
            if found.intersection(node.sources):
                found.add(node)
        return found

    def values(self, rule: Callable[[Node, list[T]], T], state: T, input: T) -> dict[Node, T]:
        """Every node's value, which ``rule(node, values of its sources)`` gives."""
        values = {self.state: state, self.input: input}
        for node in self.nodes:
            if node not in values:
                values[node] = rule(node, [values[source] for source in node.sources])
        return values

    def interpret(self, rule: Callable[[Node, list[T]], T], state: T, input: T) -> T:
        return self.values(rule, state, input)[self.result]
