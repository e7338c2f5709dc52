"""The two tapes of the Taylor method: a field's value, and its coefficient of any later order.

An activation v = σ(a) obeys v' = w a'. Its slope w = σ'(a) is computed like any other value, as
a polynomial in v where σ' = P(σ), so every order costs a few Cauchy products. csrc/ops/series.h
describes how the series lie in memory.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .._graph import nodes
from .._graph.activations import ActivationLike, by_name_if_known, slope_polynomial
from .._graph.nodes import Graph
from .._validation import Integers, require_memory
from . import _kernels
from .instructions import Code, Instruction, Operation, Program
from .polynomials import Terms, without_products
from .tape import assign_rows, once_per_graph, pinned_rows, write_tape

MOST_ORDER = 32
# An odd length spreads the series over the cache's sets.
_SERIES_ROWS = MOST_ORDER + 1


class _FirstOrder(Code):
    """A field's instructions, with each slope and each product of two series spelt out."""

    def __init__(self, graph: Graph) -> None:
        # For each activation, its slope, and a series that begins with its argument.
        self.companions: dict[Instruction, tuple[Integers, Integers]] = {}
        super().__init__(graph)
        # The integrator writes over the state while it still needs the result.
        self.copy_results(self.result < len(self.state))

    def is_fixed(self, values: Integers) -> NDArray[np.bool_]:
        """Which values are inputs or constants."""
        return np.isin(values, self.pinned[len(self.state) :])

    def _lower(self, node: nodes.Node, sources: list[Integers]) -> Integers:
        match node:
            case nodes.Activate():
                return self._activate(by_name_if_known(node.activation), sources[0])
            case nodes.Product():
                return self._multiply(*sources)
            case nodes.Chain():
                return self._multiply(self._horner(node.slope, sources[0]), sources[1])
        return super()._lower(node, sources)

    def _polynomial(self, terms: Terms, letter: Integers) -> Instruction:
        def evaluate(linear: Terms) -> Integers:
            return self.emit(Code._polynomial(self, linear, letter), linear.size)

        return super()._polynomial(without_products(terms, self._multiply, evaluate), letter)

    def _filled(self, value: float, size: int) -> Integers:
        return np.repeat(self.constant(np.array([value], float)), size)

    def _as_series(self, values: Integers) -> Integers:
        return self.copy(values) if self.is_fixed(values).any() else values

    def _multiply(self, a: Integers, b: Integers) -> Integers:
        for factor, other in ((a, b), (b, a)):
            if self.is_fixed(factor).all():
                return self.emit(
                    Instruction(Operation.SCALE, np.concatenate([factor, other])), len(a)
                )
        return super()._multiply(self._as_series(a), self._as_series(b))

    def _horner(self, P: tuple[float, ...], v: Integers) -> Integers:
        """P(v); a CHAIN with the rate 1 stands for a quadratic."""
        if len(P) <= 3:
            reads = np.concatenate([self._as_series(v), self._filled(1, len(v))])
            return self.emit(
                Instruction(Operation.CHAIN, reads, 3, np.array([*P, 0, 0][:3], float)), len(v)
            )
        reads = np.concatenate(
            [self._multiply(self._horner(P[1:], v), v), self._filled(P[0], len(v))]
        )
        return self.emit(Instruction(Operation.ADD, reads), len(v))

    def _activate(self, activation: ActivationLike, a: Integers) -> Integers:
        if activation == "identity":
            return a
        if activation in ("zero", "one"):
            return self._filled(activation == "one", len(a))
        if activation in ("silu", "gelu"):
            return self._multiply(
                a, self._activate("sigmoid" if activation == "silu" else "normal_cdf", a)
            )
        instruction = self._plain_activation(activation, a)
        v = self.emit(instruction, len(a))
        if activation == "softplus":
            slope = self._activate("sigmoid", a)
        elif activation == "log":
            slope = self._activate("exp", self._multiply(self._filled(-1, len(v)), v))
        elif activation == "normal_cdf":
            slope = self._activate("exp", self._horner((-math.log(2 * math.pi) / 2, 0, -0.5), a))
        else:
            slope = self._horner(slope_polynomial(activation), v)
        self.companions[instruction] = slope, self.copy(a)
        return v


class _LaterOrders(Program):
    """The same values as in `first`, each standing for its coefficient of the current order."""

    def __init__(self, first: _FirstOrder) -> None:
        super().__init__(len(first.state), len(first.input))
        self.count, self._first = first.count, first
        self._zero = self.new(1)
        self.series = [self.state, self._zero]
        self.convolutions: list[Instruction] = []
        guards = [kept for _, kept in first.companions.values()]
        for step in first.instructions:
            # The copy that begins a guard's series has no later orders of its own.
            if not any(step.writes is kept for kept in guards):
                self.instructions[self._translate(step)] = None
        self.result = np.concatenate([self._moving(first.result), self.state, *guards])

    def _moving(self, values: Integers) -> Integers:
        return np.where(self._first.is_fixed(values), self._zero, values)

    def _convolution(
        self, step: Instruction, operation: Operation, *series: Integers
    ) -> Instruction:
        self.series += series
        self.convolutions.append(replace(step, operation=operation, reads=np.concatenate(series)))
        return self.convolutions[-1]

    def _translate(self, step: Instruction) -> Instruction:
        size, reads = len(step.writes), self._moving(step.reads)
        if step in self._first.companions:
            composed = self._convolution(
                step, Operation.SERIES_COMPOSE, *self._first.companions[step]
            )
            composed.reads, composed.values = np.concatenate([reads, composed.reads]), np.empty(0)
            return composed
        match step.operation:
            case Operation.MULTIPLY:
                return self._convolution(step, Operation.SERIES_PRODUCT, reads)
            case Operation.CHAIN:
                return self._convolution(step, Operation.SERIES_QUADRATIC, reads[:size])
            case Operation.AFFINE:
                varying = reads != self._zero
                block = np.column_stack([np.zeros(size), step.values[:, 1:][:, varying]])
                return replace(step, reads=reads[varying], values=block)
            case Operation.SCALE:
                reads[:size] = step.reads[:size]
            case Operation.SELECT | Operation.POLYNOMIAL:
                reads[-1] = step.reads[-1]
        terms = step.terms and replace(step.terms, constants=np.zeros_like(step.terms.constants))
        return replace(step, reads=reads, terms=terms)


@once_per_graph
def taylor_tapes(graph: Graph, target: _kernels.Target) -> tuple[_kernels.Tape, _kernels.Tape]:
    """The tapes of order 0 and of the later orders, which share their rows.

    The graph's activations must be analytic.
    """
    first = _FirstOrder(graph)
    later = _LaterOrders(first)
    first.count = later.count
    pinned = pinned_rows(first)
    series = np.unique(np.concatenate(later.series))
    fixed_rows = pinned.copy()
    fixed_rows[series] = len(first.pinned) + _SERIES_ROWS * np.arange(len(series))
    count = len(first.pinned) + _SERIES_ROWS * len(series)
    require_memory(8 * target.lanes * count, "The Taylor series", "use method='vern8'")
    for step in later.convolutions:
        step.parameter, count = count, count + len(step.writes)

    first_rows, first_count = assign_rows(first, np.where(pinned < 0, fixed_rows, pinned), count)
    later_rows, later_count = assign_rows(later, fixed_rows, count)
    rows = max(first_count, later_count + MOST_ORDER)
    series_tape = write_tape(later, later_rows, rows, target, MOST_ORDER)
    return write_tape(first, first_rows, rows, target), series_tape
