"""Arrays of symbols, whose arithmetic builds a graph.

Each value of each node has a number, and a symbolic array holds such numbers. So reshaping, slicing
and joining are NumPy's, and cost nothing.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np

from ..._engine.tape import apply
from ..._errors import InputError
from ..._graph import nodes
from ..._graph.entries import pruned
from ..._graph.graph import Graph, fill_in, in_order
from ..._graph.nodes import Node
from ..._validation import Integers
from .simplify import Simplifier

# Symbols, or an array or a number that is known.
Value: TypeAlias = Any
_HIDDEN = {
    "time": "it depends on the time t, which only the field of an ODE or an SDE may read.",
    "noise": "it draws random numbers, which only the step of a DMM may; an SDE has kind='sde'.",
}


@dataclass(frozen=True, eq=False)
class Opaque(Node):
    """What cannot be imported. It does no harm unless the result depends on it."""

    cause: str
    rule = "opaque"


class Unsupported(InputError):
    """Says why an operation, or this use of it, cannot be imported."""


def _distinct(rows: np.ndarray) -> tuple[Integers, Integers]:
    """The first of each set of equal rows, in order, and the set of each row."""
    if (rows[1:] > rows[:-1]).all(axis=0).any():
        return np.arange(len(rows)), np.arange(len(rows))
    _, firsts, sets = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return np.sort(firsts), np.argsort(np.argsort(firsts))[sets.ravel()]


class Trace:
    def __init__(self, states: int, inputs: int) -> None:
        self._nodes: list[Node] = []
        self._firsts, self._numbers = [0], dict[Node, Integers]()
        self._by_numbers: dict[bytes, Node] = {}
        self._simplifier, self._reads = Simplifier(), dict[Node, frozenset[nodes.Argument]]()
        self.state, self.input = nodes.argument(states), nodes.argument(inputs, "input")
        self.time, self.draws = nodes.argument(1, "time"), list[Node]()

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

    def draw(self, shape: Any) -> "Symbols":
        """Standard normal deviates."""
        self.draws.append(nodes.argument(int(np.prod(shape)), "noise", f"draw {len(self.draws)}"))
        return self.symbols(self.draws[-1]).reshape(shape)

    @property
    def noises(self) -> int:
        return sum(draw.size for draw in self.draws)

    def arguments_of(self, symbols: "Symbols") -> frozenset[nodes.Argument]:
        """Those that the symbols may depend on. Whatever is opaque may depend on the state."""

        def rule(node: Node, sources: list[frozenset[Any]]) -> frozenset[Any]:
            itself = (
                [self.state] if isinstance(node, Opaque) else [node] * (node.rule == "argument")
            )
            return frozenset(itself).union(*sources)

        owners = np.bincount(np.searchsorted(self._firsts, symbols.numbers.ravel(), "right") - 1)
        used = [self._nodes[i] for i in np.flatnonzero(owners)]
        fill_in(self._reads, in_order(used, self._reads), rule)
        return frozenset().union(*map(self._reads.__getitem__, used))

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
            np.cumsum([0, *(source.size for source in sources)])[np.searchsorted(used, owner)]
            + places
        )
        known = [source.values for source in sources if isinstance(source, nodes.Constant)]
        if len(known) == len(sources):
            return nodes.constant(np.concatenate([np.empty(0), *known])[indices])
        return self._simplifier(nodes.gather(sources, indices), sources)

    def each(self, function: str, *operands: Value) -> "Symbols":
        """Apply a function of the table. What broadcasting repeats is computed once."""
        arrays = np.broadcast_arrays(*(self.symbols(operand).numbers for operand in operands))
        if not arrays[0].size:
            return Symbols(self, arrays[0])
        firsts, sets = _distinct(np.column_stack([array.ravel() for array in arrays]))
        result = self._simplifier.mapped(function, *(self.node(a.ravel()[firsts]) for a in arrays))
        return Symbols(self, self.numbers(result)[sets].reshape(arrays[0].shape))

    def graph(self, *results: "Symbols", hidden: Collection[str] = ()) -> Graph:
        """Several results are concatenated, and stay the sources of the whole.

        If `hidden` allows them, the "time", where it is read, and the "noise" follow the input.
        """
        parts = [self.node(result.numbers) for result in results]
        value = nodes.concatenate(*parts) if parts[1:] else parts[0]
        graph = pruned(Graph([self.state, self.input], value=value))
        for node in graph.nodes:
            if isinstance(node, Opaque):
                raise InputError(node.cause)
            if getattr(node, "role", None) in _HIDDEN.keys() - set(hidden):
                raise InputError(_HIDDEN[cast(nodes.Argument, node).role])
            if not _has_usable_numbers(node):
                raise InputError("its weights must be finite, but it has NaN or infinite ones.")
        is_random = not set(self.draws).isdisjoint(graph.nodes)
        tail = [self.input, *[self.time] * (self.time in graph.nodes), *self.draws * is_random]
        if len(tail) == 1:
            return graph
        ends = np.cumsum([0, *(node.size for node in tail)])
        u = nodes.argument(int(ends[-1]), "input")
        known = {node: u[ends[i] : ends[i + 1]] for i, node in enumerate(tail)}
        value = fill_in(known, graph.nodes, nodes.with_sources)[graph.result]
        return Graph([self.state, u], value=value)


def _has_usable_numbers(node: Node) -> bool:
    """A constant may be infinite, as a mask is, but no factor may."""
    match node:
        case nodes.Affine():
            return bool(np.isfinite(node.weight).all() and np.isfinite(node.bias).all())
        case nodes.Map(name="multiply", sources=(nodes.Constant(values=factors), _)):
            return bool(np.isfinite(factors).all())
    return not (isinstance(node, nodes.Constant) and np.isnan(node.values).any())


def call(function: str, *operands: Value) -> Value:
    """A function of the table, on symbols or on known numbers."""
    for operand in operands:
        if isinstance(operand, Symbols):
            return operand.trace.each(function, *operands)
    return apply(function, *operands)


class Symbols:
    # NumPy then leaves arithmetic with its arrays to the methods below.
    __array_ufunc__ = None

    def __init__(self, trace: Trace, numbers: Integers) -> None:
        self.trace, self.numbers = trace, np.asarray(numbers)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.numbers.shape

    @property
    def ndim(self) -> int:
        return self.numbers.ndim

    @property
    def T(self) -> "Symbols":
        return self.moved(np.transpose)

    @property
    def is_fixed(self) -> bool:
        """Whether it depends on parameters at most."""
        return all(node.role == "parameter" for node in self.trace.arguments_of(self))

    def moved(self, rearrange: Callable[..., Any], *arguments: Any) -> "Symbols":
        return Symbols(self.trace, rearrange(self.numbers, *arguments))

    def reshape(self, shape: Any) -> "Symbols":
        return self.moved(np.reshape, shape)

    def map(self, function: str, *others: Value) -> "Symbols":
        return self.trace.each(function, self, *others)

    def __getitem__(self, index: Any) -> "Symbols":
        return Symbols(self.trace, self.numbers[index])

    def __add__(self, other: Value) -> "Symbols":
        return self.map("add", other)

    def __sub__(self, other: Value) -> "Symbols":
        return self.map("subtract", other)

    def __rsub__(self, other: Value) -> "Symbols":
        return self.trace.each("subtract", other, self)

    def __mul__(self, other: Value) -> "Symbols":
        return self.map("multiply", other)

    def __neg__(self) -> "Symbols":
        return self * -1

    __radd__, __rmul__ = __add__, __mul__

    def by_rows(self, rule: Callable[[Node], Node]) -> "Symbols":
        """Apply a rule on nodes along the last axis. Equal rows are computed once."""
        rows = self.numbers.reshape(-1, self.shape[-1])
        firsts, sets = _distinct(rows) if len(rows) > 1 else ([0], [0])
        found = np.array([self.trace.numbers(rule(self.trace.node(row))) for row in rows[firsts]])
        return Symbols(self.trace, found[sets].reshape(*self.shape[:-1], -1))

    def mapped(self, weight: Value) -> "Symbols":
        """``self @ weight.T``, for a matrix that does not depend on the state."""
        if 0 in (*self.shape, *weight.shape):
            return self.trace.symbols(np.zeros((*self.shape[:-1], weight.shape[0])))
        if isinstance(weight, Symbols):
            return self.by_rows(partial(nodes.matvec, self.trace.node(weight.numbers)))
        return self.by_rows(lambda row: nodes.affine(row, np.array(weight, float)))
