"""The two tapes of the Taylor method: a field's value, and its coefficient of any later order.

A function v = σ(a) obeys v' = w a', and its slope w is computed like any other value, so every
order costs a few Cauchy products. csrc/ops/series.h describes how the series lie in memory.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._graph import nodes
from .._graph.graph import Graph
from .._graph.jets import analytic_form, slopes_of, with_slopes
from .._validation import Integers, require_memory
from . import _kernels
from .instructions import Code, Instruction, Operation, Program
from .polynomials import Products, Terms, without_products
from .tape import Template, assign_rows, once_per_structure, pinned_rows, write_tape
from .update import update_instruction
from .weights import Slots

MOST_ORDER = 31
# An odd length spreads the series over the cache's sets.
_SERIES_ROWS = MOST_ORDER + 2

_NONE = np.empty(0, np.int64)
_NO_PRODUCTS = Products(_NONE, _NONE, _NONE, Terms.linear(0, _NONE, _NONE, _NONE))


class _Equations(NamedTuple):
    """What the update of the states needs in order to compute some values itself."""

    values: Integers
    linear: Terms
    products: Products
    replaced: list[Instruction]


class _FirstOrder(Code):
    """A field's instructions, with each slope and each product of two series spelt out."""

    def __init__(self, graph: Graph, slots: Slots) -> None:
        graph = analytic_form(graph)
        self.equations: _Equations | None = None  # of the latest polynomial
        self._slopes = slopes_of(graph, graph.depending_on(graph.state))
        self._kept: dict[nodes.Node, dict[int, Integers]] = {}
        super().__init__(with_slopes(graph, self._slopes), slots)
        self.result = self.values[graph.result]
        # For each function and each operand that moves: the operand, the slope by it, and a series
        # that begins with the operand.
        self.companions = {
            self._producers[node]: [
                (self.values[node.sources[i]], self._as_series(self.values[w]), kept[i])
                for i, w in self._slopes[node].items()
            ]
            for node, kept in self._kept.items()
        }
        # The integrator writes over the state while it still needs the result.
        self.copy_results(self.result < len(self.state))

    def is_fixed(self, values: Integers) -> NDArray[np.bool_]:
        """Which values are inputs or constants."""
        return np.isin(values, self.pinned[len(self.state) :])

    def _as_series(self, values: Integers) -> Integers:
        return self.copy(values) if self.is_fixed(values).any() else values

    def _product(self, a: Integers, b: Integers) -> Integers:
        for factor, other in ((a, b), (b, a)):
            if self.is_fixed(factor).all():
                reads = np.concatenate([factor, other])
                return self.emit(Instruction(Operation.SCALE, reads), len(a))
        return super()._product(self._as_series(a), self._as_series(b))

    def _horner(self, P: tuple[float, ...], v: Integers) -> Integers:
        """P(v); a SLOPE with the rate 1 stands for a quadratic."""
        if len(P) <= 3:
            reads = np.concatenate([self._as_series(v), self._filled(1, len(v))])
            quadratic = self.slots.of(np.array([*P, 0, 0][:3], float))
            return self.emit(Instruction(Operation.SLOPE, reads, 3, quadratic), len(v))
        parts = self._product(self._horner(P[1:], v), v), self._filled(P[0], len(v))
        return self.emit(Instruction(Operation.ADD, np.concatenate(parts)), len(v))

    def _of_terms(self, terms: Terms, letter: Integers) -> Integers:
        linear = partial(super()._of_terms, letter=letter)
        earlier = len(self.instructions)
        summed, products = without_products(terms, self._product, linear, self.slots)
        values = linear(summed)
        if terms.letters == 1:
            steps = list(self.instructions)[earlier if products else -1 :]
            rest = terms.only(terms.second < 0) if products else summed
            self.equations = _Equations(values, rest, products or _NO_PRODUCTS, steps)
        return values

    def multiply(self, node: nodes.Node, a: Integers, b: Integers) -> Integers:
        return self._product(a, b)

    def polynomial_slope(self, node: nodes.PolynomialSlope, *operands: Integers) -> Integers:
        if len(node.P) == 1 and len(operands) == 1:
            return self._filled(node.P[0], node.size)
        slope = self._horner(node.P, operands[0])
        return self._product(slope, operands[1]) if operands[1:] else slope

    def function(self, node: nodes.Map, *operands: Integers) -> Integers:
        if node.function.P == (0,):
            return self._filled(node.function.at_zero or 0, node.size)
        values = super().function(node, *operands)
        if node in self._producers:
            self._kept[node] = {i: self.copy(operands[i]) for i in self._slopes[node]}
        return values


class _LaterOrders(Program):
    """The same values as in `first`, each standing for its coefficient of the current order."""

    def __init__(self, first: _FirstOrder, width: int) -> None:
        super().__init__(len(first.state), len(first.input), first.slots)
        self.count, self._first = first.count, first
        self._zero = self.new(1)
        self.series = [self.state, self._zero]
        self.convolutions: list[Instruction] = []
        guards = [kept for terms in first.companions.values() for *_, kept in terms]
        _, linear, products, replaced = self._equations()
        for step in first.instructions:
            # The copy that begins a guard's series has no later orders of its own.
            if step not in replaced and not any(step.writes is kept for kept in guards):
                self.instructions[self._translate(step)] = None
        update = update_instruction(self.state, linear, products, self._zero, width)
        self.instructions[update] = None
        self.convolutions.append(update)
        self.series += [products.forms, products.factors]
        self.result = np.concatenate([self.state, *guards])

    def _equations(self) -> _Equations:
        """The field's own, if it is one polynomial of moving values; else just its results."""
        first, found, n = self._first, self._first.equations, len(self.state)
        if found is not None and found.values is first.result:
            read = found.linear.first, found.products.factors, found.products.sums.first
            if not first.is_fixed(np.concatenate(read)).any():
                return found
        ones, rates = self.slots.of(np.ones(n)), self._moving(first.result)
        return _Equations(rates, Terms.linear(n, np.arange(n), ones, rates), _NO_PRODUCTS, [])

    def _moving(self, values: Integers) -> Integers:
        return np.where(self._first.is_fixed(values), self._zero, values)

    def _convolution(
        self, step: Instruction, operation: Operation, *series: Integers
    ) -> Instruction:
        self.series += series
        self.convolutions.append(replace(step, operation=operation, reads=np.concatenate(series)))
        return self.convolutions[-1]

    def _composed(self, step: Instruction) -> Instruction:
        """The sum over a function's operands that move, which may be none."""
        terms = []
        for operand, *series in self._first.companions[step]:
            terms.append(self._convolution(step, Operation.SERIES_COMPOSE, *series))
            terms[-1].reads = np.concatenate([self._moving(operand), terms[-1].reads])
            terms[-1].pieces = None
        if len(terms) == 1:
            return terms[0]
        size = len(step.writes)
        parts = [self.emit(term, size) for term in terms] or [np.repeat(self._zero, 2 * size)]
        return Instruction(Operation.ADD, np.concatenate(parts), writes=step.writes)

    def _translate(self, step: Instruction) -> Instruction:
        size, reads = len(step.writes), self._moving(step.reads)
        if step in self._first.companions:
            return self._composed(step)
        match step.operation:
            case Operation.MULTIPLY:
                return self._convolution(step, Operation.SERIES_PRODUCT, reads)
            case Operation.SLOPE:
                return self._convolution(step, Operation.SERIES_QUADRATIC, reads[:size])
            case Operation.AFFINE:
                varying = reads != self._zero
                block = np.column_stack([np.zeros(size, np.int64), step.values[:, 1:][:, varying]])
                return replace(step, reads=reads[varying], values=block)
            case Operation.SCALE:
                reads[:size] = step.reads[:size]
            case Operation.SELECT | Operation.POLYNOMIAL:
                reads[-1] = step.reads[-1]
        terms = step.terms and replace(step.terms, constants=np.zeros_like(step.terms.constants))
        return replace(step, reads=reads, terms=terms)


@once_per_structure
def taylor_tapes(graph: Graph, slots: Slots, target: _kernels.Target) -> list[Template]:
    """The tapes of order 0 and of the later orders, which share their rows.

    The graph must be analytic.
    """
    first = _FirstOrder(graph, slots)
    later = _LaterOrders(first, target.group)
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
    rows = max(first_count, later_count + _SERIES_ROWS)
    series_tape = write_tape(later, later_rows, rows, target, _SERIES_ROWS)
    return [write_tape(first, first_rows, rows, target), series_tape]
