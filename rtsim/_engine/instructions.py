"""Lower a graph to instructions over numbered values, each of which is written once.

Operands are lists of values, so a gather costs nothing. csrc/ops defines each operation's layout.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._graph import nodes
from .._graph.functions import FUNCTIONS, KERNELS
from .._graph.graph import Algebra, Graph
from .._graph.nodes import Node
from .._graph.pieces import tabulate
from .._validation import Floats, Integers
from .polynomials import Terms, to_terms
from .weights import Slots

_SMOOTH = {
    KERNELS[name]
    for name, row in FUNCTIONS.items()
    if row.arity == 1 and len(row.P) != 1 and not (row.is_kinked or row.is_singular or row.domain)
}


class Operation(IntEnum):
    """rt_operation in csrc/rtsim.h."""

    AFFINE = 0
    MAP = 1
    TABLE = 2
    ADD = 3
    SUBTRACT = 4
    MULTIPLY = 5
    MULTIPLY_ADD = 6
    SLOPE = 7
    SELECT = 8
    POLYNOMIAL = 9
    TWO_LAYERS = 10
    OUTER = 11
    ACCUMULATE = 12
    SCALE = 13
    SERIES_PRODUCT = 14
    SERIES_QUADRATIC = 15
    SERIES_COMPOSE = 16
    SERIES_UPDATE = 17
    ACROSS_AFFINE = 18
    ACROSS_GATHER = 19
    ACROSS_OUTER = 20


@dataclass(eq=False)
class Instruction:
    operation: Operation
    reads: Integers
    parameter: int = 0
    # The slots of its numbers. AFFINE: [bias | weight].
    values: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    # TABLE: its pieces, which stay float64 in any tape.
    pieces: Floats | None = None
    # POLYNOMIAL: its factors are places in `reads`, which end with a zero and the letter.
    terms: Terms | None = None
    # From SERIES_UPDATE on: the lane of each row read.
    lanes: Integers | None = None
    # SERIES_UPDATE: the indices that follow the rows read.
    counts: Sequence[int] = ()
    writes: Integers = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def is_smooth_activation(self) -> bool:
        """Whether it is analytic and not linear, and so has a transition to leap over."""
        if self.operation == Operation.MAP:
            return self.parameter in _SMOOTH
        return self.operation == Operation.TABLE

    @property
    def is_periodic(self) -> bool:
        return self.operation == Operation.MAP and self.parameter in (
            KERNELS["sin"],
            KERNELS["cos"],
        )


class Program:
    """Instructions in order. The values of the state and the input are numbered first."""

    result: Integers

    def __init__(self, states: int, inputs: int, slots: Slots) -> None:
        self.count, self.slots = 0, slots
        self.constants: list[tuple[Integers, Integers]] = []
        self.instructions: dict[Instruction, None] = {}
        self.state, self.input = self.new(states), self.new(inputs)

    def new(self, size: int) -> Integers:
        self.count += size
        return np.arange(self.count - size, self.count)

    def pin(self, slots: Integers) -> Integers:
        """Values that hold these numbers throughout."""
        self.constants.append((self.new(len(slots)), slots))
        return self.constants[-1][0]

    def emit(self, instruction: Instruction, size: int) -> Integers:
        instruction.writes = self.new(size)
        self.instructions[instruction] = None
        return instruction.writes

    def copy(self, values: Integers) -> Integers:
        return self.emit(Instruction(Operation.MAP, values, KERNELS["identity"]), len(values))

    def copy_results(self, which: NDArray[np.bool_]) -> None:
        """Give some of the results values of their own."""
        if which.any():
            self.result = self.result.copy()
            self.result[which] = self.copy(self.result[which])

    @property
    def pinned(self) -> Integers:
        """The values that no instruction writes, in the order of their rows."""
        return np.concatenate([self.state, self.input, *(values for values, _ in self.constants)])


def _without_overflow(node: Node, sources: list[Node]) -> Node:
    node = nodes.with_sources(node, sources)
    return node.without_overflow if isinstance(node, nodes.Softmax) else node


class Code(Program, Algebra[Integers]):
    """A graph's instructions. Its first argument is the state, and all others are the input."""

    description = "the kernels"

    def __init__(self, graph: Graph, slots: Slots) -> None:
        graph, sizes = (
            graph.rewritten(_without_overflow),
            [a.size for a in graph.arguments.values()],
        )
        super().__init__(sizes[0], sum(sizes[1:]), slots)
        self.arguments = given = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        self._uses = Counter(source for node in graph.nodes for source in node.sources)
        self._producers: dict[Node, Instruction] = {}
        self.values = graph.values(self, **dict(zip(graph.arguments, given, strict=True)))
        self.result = self.values[graph.result]

    def _produce(
        self, node: Node, operation: Operation, reads: Sequence[Integers], *rest: Any
    ) -> Integers:
        self._producers[node] = Instruction(operation, np.concatenate(reads), *rest)
        return self.emit(self._producers[node], node.size)

    def _product(self, a: Integers, b: Integers) -> Integers:
        return self.emit(Instruction(Operation.MULTIPLY, np.concatenate([a, b])), len(a))

    def _filled(self, value: float, size: int) -> Integers:
        return np.repeat(self.pin(self.slots.of(np.array([value], float))), size)

    def _fusable(self, node: Node, operation: Operation) -> bool:
        """Whether `node` is a plain `operation` that only its one consumer needs."""
        producer = self._producers.get(node)
        if producer is None or self._uses[node] != 1:
            return False
        return producer.operation == operation and not producer.parameter

    def _withdraw(self, node: Node) -> Instruction:
        del self.instructions[self._producers[node]]
        return self._producers[node]

    def constant(self, node: nodes.Constant) -> Integers:
        return self.pin(self.slots.of(node.values))

    def affine(self, node: nodes.Affine, x: Integers) -> Integers:
        weight, bias = self.slots.of(node.weight), self.slots.of(node.bias)
        if isinstance(source := node.sources[0], nodes.Constant):
            known = weight, self.slots.of(source.values), bias
            return self.pin(self.slots.derived(node.size, lambda W, x, b: W @ x + b, *known))
        return self._produce(node, Operation.AFFINE, [x], 0, np.column_stack([bias, weight]))

    def add(self, node: Node, a: Integers, b: Integers) -> Integers:
        if all(self._fusable(source, Operation.AFFINE) for source in node.sources):
            one, other = map(self._withdraw, node.sources)
            biases = one.values[:, 0].copy(), other.values[:, 0].copy()
            bias = self.slots.derived(node.size, np.add, *biases)
            block = np.column_stack([bias, one.values[:, 1:], other.values[:, 1:]])
            return self._produce(node, Operation.AFFINE, [one.reads, other.reads], 0, block)
        for product, rest in zip(node.sources, (b, a), strict=True):
            if self._fusable(product, Operation.MULTIPLY):
                reads = self._withdraw(product).reads, rest
                return self._produce(node, Operation.MULTIPLY_ADD, reads)
        return self._produce(node, Operation.ADD, [a, b])

    def subtract(self, node: Node, a: Integers, b: Integers) -> Integers:
        return self._produce(node, Operation.SUBTRACT, [a, b])

    def multiply(self, node: Node, a: Integers, b: Integers) -> Integers:
        return self._produce(node, Operation.MULTIPLY, [a, b])

    def function(self, node: nodes.Map, *operands: Integers) -> Integers:
        if node.name == "identity":
            return operands[0]
        if node.name == "relu" and self._fusable(node.sources[0], Operation.AFFINE):
            layer = self._withdraw(node.sources[0])
            return self._produce(
                node, Operation.AFFINE, [layer.reads], KERNELS["relu"], layer.values
            )
        if node.function.custom is None:
            return self._produce(node, Operation.MAP, operands, KERNELS[node.name])
        count, pieces = tabulate(node.function.custom)
        return self._produce(node, Operation.TABLE, operands, count, np.empty(0, np.int64), pieces)

    def polynomial_slope(self, node: nodes.PolynomialSlope, *operands: Integers) -> Integers:
        P = self.slots.of(np.array(node.P, float))
        rate = operands[1] if operands[1:] else self._filled(1, node.size)
        return self._produce(node, Operation.SLOPE, [operands[0], rate], len(P), P)

    def select(self, node: Node, letter: Integers, *options: Integers) -> Integers:
        return self._produce(node, Operation.SELECT, [*options, letter], len(options))

    def polynomial(self, node: nodes.Polynomial, letter: Integers, x: Integers) -> Integers:
        return self._of_terms(to_terms(node, x, self._product, self.slots), letter)

    def _of_terms(self, terms: Terms, letter: Integers) -> Integers:
        paired = terms.second >= 0
        used = np.union1d(terms.first, terms.second[paired])
        first, second = np.searchsorted(used, [terms.first, terms.second])
        placed = replace(terms, first=first, second=np.where(paired, second, -1))
        reads = np.concatenate([used, self.pin(np.zeros(1, np.int64)), letter])
        step = Instruction(Operation.POLYNOMIAL, reads, terms.letters, terms=placed)
        return self.emit(step, terms.size)
