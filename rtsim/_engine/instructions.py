"""Lower a graph to instructions over numbered values, each of which is written once.

Operands are lists of values, so a gather costs nothing. csrc/ops defines each operation's layout.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from .._graph import nodes
from .._graph.activations import KERNELS, KINKED, TABLE, ActivationLike, by_name_if_known
from .._graph.pieces import tabulate
from .._validation import Floats, Integers, require_memory
from .polynomials import Terms, to_terms

# The model's own, and the copies that are alive while a tape is written.
_BYTES_PER_WEIGHT = 48
_SMOOTH = {KERNELS[name] for name in TABLE.keys() - KINKED - {"identity", "zero", "one"}}


class Operation(IntEnum):
    """rt_operation in csrc/rtsim.h."""

    AFFINE = 0
    ACTIVATE = 1
    TABLE = 2
    ADD = 3
    SUBTRACT = 4
    MULTIPLY = 5
    MULTIPLY_ADD = 6
    CHAIN = 7
    SELECT = 8
    POLYNOMIAL = 9
    SCALE = 10
    SERIES_PRODUCT = 11
    SERIES_QUADRATIC = 12
    SERIES_COMPOSE = 13
    ACROSS_AFFINE = 14
    ACROSS_GATHER = 15


@dataclass(eq=False)
class Instruction:
    operation: Operation
    reads: Integers
    parameter: int = 0
    values: Floats = field(default_factory=lambda: np.empty(0))  # AFFINE: [bias | weight]
    # POLYNOMIAL: its factors are places in `reads`, which end with a zero and the letter.
    terms: Terms | None = None
    # ACROSS_AFFINE and ACROSS_GATHER: the lane of each row read.
    lanes: Integers | None = None
    writes: Integers = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def is_smooth_activation(self) -> bool:
        """Whether it is analytic and not linear, and so has a transition to leap over."""
        if self.operation == Operation.ACTIVATE:
            return self.parameter in _SMOOTH
        return self.operation == Operation.TABLE


class Program:
    """Instructions in order. The values of the state and the input are numbered first."""

    result: Integers

    def __init__(self, states: int, inputs: int) -> None:
        self.count = 0
        self.constants: list[tuple[Integers, Floats]] = []
        self.instructions: dict[Instruction, None] = {}
        self.state, self.input = self.new(states), self.new(inputs)

    def new(self, size: int) -> Integers:
        self.count += size
        return np.arange(self.count - size, self.count)

    def constant(self, values: Floats) -> Integers:
        self.constants.append((self.new(len(values)), values))
        return self.constants[-1][0]

    def emit(self, instruction: Instruction, size: int) -> Integers:
        instruction.writes = self.new(size)
        self.instructions[instruction] = None
        return instruction.writes

    def copy(self, values: Integers) -> Integers:
        return self.emit(Instruction(Operation.ACTIVATE, values, KERNELS["identity"]), len(values))

    def copy_results(self, which: NDArray[np.bool_]) -> None:
        """Give some of the results values of their own."""
        if which.any():
            self.result = self.result.copy()
            self.result[which] = self.copy(self.result[which])

    @property
    def pinned(self) -> Integers:
        """The values that no instruction writes, in the order of their rows."""
        return np.concatenate([self.state, self.input, *(own for own, _ in self.constants)])


class Code(Program):
    """A graph's instructions."""

    def __init__(self, graph: nodes.Graph) -> None:
        super().__init__(graph.state.size, graph.input.size)
        weights = graph.weight_count
        require_memory(
            _BYTES_PER_WEIGHT * weights, f"Packing {weights:,} weights", "shrink the model"
        )
        self._uses = Counter(source for node in graph.nodes for source in node.sources)
        self._producers: dict[nodes.Node, Instruction] = {}
        self.result = graph.interpret(self._lower, self.state, self.input)

    def _multiply(self, a: Integers, b: Integers) -> Integers:
        return self.emit(Instruction(Operation.MULTIPLY, np.concatenate([a, b])), len(a))

    def _fusable(self, node: nodes.Node, operation: Operation) -> bool:
        """Whether `node` is a plain `operation` that only its one consumer needs."""
        producer = self._producers.get(node)
        if producer is None or self._uses[node] > 1:
            return False
        return producer.operation == operation and not producer.parameter

    def _withdraw(self, node: nodes.Node) -> Instruction:
        del self.instructions[self._producers[node]]
        return self._producers[node]

    def _lower(self, node: nodes.Node, sources: list[Integers]) -> Integers:
        match node:
            case nodes.Constant():
                return self.constant(node.values)
            case nodes.Affine(sources=(nodes.Constant(values=values),)):
                return self.constant(node.weight @ values + node.bias)
            case nodes.Gather():
                return np.concatenate(sources)[node.indices]
            case nodes.Activate() if by_name_if_known(node.activation) == "identity":
                return sources[0]
        self._producers[node] = self._instruction(node, sources)
        return self.emit(self._producers[node], node.size)

    def _instruction(self, node: nodes.Node, sources: list[Integers]) -> Instruction:
        match node:
            case nodes.Affine():
                block = np.concatenate([node.bias[:, None], node.weight], axis=1)
                return Instruction(Operation.AFFINE, sources[0], values=block)
            case nodes.Activate():
                return self._activation(node, sources[0])
            case nodes.Sum(sign=1):
                return self._sum(node, sources)
            case nodes.Sum():
                return Instruction(Operation.SUBTRACT, np.concatenate(sources))
            case nodes.Product():
                return Instruction(Operation.MULTIPLY, np.concatenate(sources))
            case nodes.Chain():
                slope = np.array(node.slope)
                return Instruction(Operation.CHAIN, np.concatenate(sources), len(slope), slope)
            case nodes.Select():
                reads = np.concatenate([*sources[1:], sources[0]])
                return Instruction(Operation.SELECT, reads, len(sources) - 1)
            case nodes.Polynomial():
                return self._polynomial(to_terms(node, sources[1], self._multiply), sources[0])
        raise NotImplementedError(node)

    def _polynomial(self, terms: Terms, letter: Integers) -> Instruction:
        paired = terms.second >= 0
        used = np.union1d(terms.first, terms.second[paired])
        first, second = np.searchsorted(used, [terms.first, terms.second])
        own = replace(terms, first=first, second=np.where(paired, second, -1))
        reads = np.concatenate([used, self.constant(np.zeros(1)), letter])
        return Instruction(Operation.POLYNOMIAL, reads, terms.letters, terms=own)

    def _activation(self, node: nodes.Activate, argument: Integers) -> Instruction:
        activation = by_name_if_known(node.activation)
        if activation == "relu" and self._fusable(node.sources[0], Operation.AFFINE):
            affine = self._withdraw(node.sources[0])
            return Instruction(Operation.AFFINE, affine.reads, KERNELS["relu"], affine.values)
        return self._plain_activation(activation, argument)

    def _plain_activation(self, activation: ActivationLike, argument: Integers) -> Instruction:
        if isinstance(activation, str):
            return Instruction(Operation.ACTIVATE, argument, KERNELS[activation])
        return Instruction(Operation.TABLE, argument, *tabulate(activation))

    def _sum(self, node: nodes.Sum, sources: list[Integers]) -> Instruction:
        if all(self._fusable(source, Operation.AFFINE) for source in node.sources):
            a, b = map(self._withdraw, node.sources)
            block = np.concatenate([a.values, b.values[:, 1:]], axis=1)
            block[:, 0] += b.values[:, 0]
            return Instruction(Operation.AFFINE, np.concatenate([a.reads, b.reads]), values=block)
        for product, other in zip(node.sources, reversed(sources), strict=True):
            if self._fusable(product, Operation.MULTIPLY):
                reads = np.concatenate([self._withdraw(product).reads, other])
                return Instruction(Operation.MULTIPLY_ADD, reads)
        return Instruction(Operation.ADD, np.concatenate(sources))
