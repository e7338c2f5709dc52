"""Lower a graph to instructions over numbered values, each of which is written once.

Operands are lists of values, so a gather costs nothing. csrc/ops defines each operation's layout.
"""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from .._graph import nodes
from .._graph.activations import KERNELS, by_name_if_known
from .._graph.pieces import tabulate
from .._validation import Floats, Integers
from .polynomials import lower_polynomial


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


@dataclass(eq=False)
class Instruction:
    operation: Operation
    reads: Integers
    parameter: int = 0
    values: Floats = field(default_factory=lambda: np.empty(0))  # AFFINE: [bias | weight]
    extra: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    writes: Integers = field(init=False)


class Code:
    """A graph's instructions. The values of the state and the input are numbered first."""

    def __init__(self, graph: nodes.Graph) -> None:
        self.count = 0
        self.constants: list[tuple[Integers, Floats]] = []
        self._emitted: dict[Instruction, None] = {}
        self._uses = Counter(source for node in graph.nodes for source in node.sources)
        self._producers: dict[nodes.Node, Instruction] = {}
        state, input = self._new(graph.state.size), self._new(graph.input.size)
        self.result = graph.interpret(self._lower, state, input)
        self.instructions = list(self._emitted)

    def _new(self, size: int) -> Integers:
        self.count += size
        return np.arange(self.count - size, self.count)

    def _emit(self, instruction: Instruction, size: int) -> Integers:
        instruction.writes = self._new(size)
        self._emitted[instruction] = None
        return instruction.writes

    def _multiply(self, a: Integers, b: Integers) -> Integers:
        return self._emit(Instruction(Operation.MULTIPLY, np.concatenate([a, b])), len(a))

    def _fusable(self, node: nodes.Node, operation: Operation) -> bool:
        """Whether `node` is a plain `operation` that only its one consumer needs."""
        producer = self._producers.get(node)
        if producer is None or self._uses[node] > 1:
            return False
        return producer.operation == operation and not producer.parameter

    def _withdraw(self, node: nodes.Node) -> Instruction:
        del self._emitted[self._producers[node]]
        return self._producers[node]

    def _lower(self, node: nodes.Node, sources: list[Integers]) -> Integers:
        match node:
            case nodes.Constant():
                self.constants.append((self._new(node.size), node.values))
                return self.constants[-1][0]
            case nodes.Gather():
                return np.concatenate(sources)[node.indices]
            case nodes.Activate() if by_name_if_known(node.activation) == "identity":
                return sources[0]
        self._producers[node] = self._instruction(node, sources)
        return self._emit(self._producers[node], node.size)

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
                pairs, values, bounds = lower_polynomial(node, sources[1], self._multiply)
                reads = np.concatenate([pairs, sources[0]])
                letters = len(node.coefficients)
                return Instruction(Operation.POLYNOMIAL, reads, letters, values, bounds)
        raise NotImplementedError(node)

    def _activation(self, node: nodes.Activate, argument: Integers) -> Instruction:
        activation = by_name_if_known(node.activation)
        if not isinstance(activation, str):
            return Instruction(Operation.TABLE, argument, *tabulate(activation))
        if activation == "relu" and self._fusable(node.sources[0], Operation.AFFINE):
            affine = self._withdraw(node.sources[0])
            return Instruction(Operation.AFFINE, affine.reads, KERNELS["relu"], affine.values)
        return Instruction(Operation.ACTIVATE, argument, KERNELS[activation])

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
