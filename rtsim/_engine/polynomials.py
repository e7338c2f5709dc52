"""Write each term of a sparse polynomial as a coefficient times at most two shared subproducts."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._graph import nodes
from .._graph.monomials import degrees_of, distinct_rows
from .._validation import Integers
from .weights import Slots

Multiply = Callable[[Integers, Integers], Integers]


def _halves(factors: Integers, x: Integers, multiply: Multiply) -> Integers:
    """For each monomial, two values whose product it is; a variable alone is given twice.

    Monomials are halved again and again, and equal parts of one degree are computed once.
    """
    degrees = degrees_of(factors, len(x))
    pairs = np.zeros((len(factors), 2), np.int64)
    # By degree: the parts that are needed, and the array and place that await their values.
    wanted: dict[int, list[tuple[Integers, Integers, Integers | slice]]] = defaultdict(list)

    def want_halves(parts: Integers, answers: Integers, places: Integers | slice) -> None:
        middle = parts.shape[1] // 2
        for side, half in enumerate([parts[:, : middle or 1], parts[:, middle:]]):
            wanted[half.shape[1]].append((half, answers[:, side], places))

    for degree in np.unique(degrees[degrees > 0]):
        want_halves(factors[degrees == degree, :degree], pairs, np.flatnonzero(degrees == degree))

    levels = []
    while wanted:
        requests = wanted.pop(max(wanted))
        distinct, place = distinct_rows(np.vstack([request[0] for request in requests]))
        operands = np.empty((len(distinct), 2), np.int64)
        if distinct.shape[1] > 1:
            want_halves(distinct, operands, slice(None))
        levels.append((requests, distinct, place, operands))

    for requests, distinct, place, operands in reversed(levels):
        values = multiply(*operands.T) if distinct.shape[1] > 1 else x[distinct[:, 0]]
        ends = np.cumsum([len(request[0]) for request in requests])
        for (_, answers, places), taken in zip(requests, np.split(place, ends[:-1]), strict=True):
            answers[places] = values[taken]
    return pairs


@dataclass(frozen=True)
class Terms:
    """Polynomials in values. Row ``letter * size + i`` is equation i under that letter."""

    size: int
    constants: Integers  # a slot for each row
    rows: Integers
    coefficients: Integers  # slots
    first: Integers
    second: Integers  # -1 in a term with one factor

    @property
    def letters(self) -> int:
        return len(self.constants) // self.size

    @staticmethod
    def linear(
        size: int, rows: Integers, coefficients: Integers, values: Integers, letters: int = 1
    ) -> "Terms":
        constants = np.zeros(letters * size, np.int64)
        return Terms(size, constants, rows, coefficients, values, np.full(len(rows), -1))

    def only(self, kept: NDArray[np.bool_]) -> "Terms":
        parts = (self.rows, self.coefficients, self.first, self.second)
        return Terms(self.size, self.constants, *(part[kept] for part in parts))


def to_terms(node: nodes.Polynomial, x: Integers, multiply: Multiply, slots: Slots) -> Terms:
    counts = np.concatenate([np.diff(matrix.indptr) for matrix in node.coefficients])
    count, rows = len(counts), np.repeat(np.arange(len(counts)), counts)
    data = np.concatenate([slots.of(matrix.data) for matrix in node.coefficients])
    columns = np.concatenate([matrix.indices for matrix in node.coefficients])
    used, monomial = np.unique(columns, return_inverse=True)
    factors = node.factors[used]
    degree = degrees_of(factors, len(x))[monomial]
    fixed = rows[degree == 0]
    constants = slots.derived(count, lambda c: np.bincount(fixed, c, count), data[degree == 0])
    varying = degree > 0
    first, second = _halves(factors, x, multiply)[monomial[varying]].T
    second = np.where(degree[varying] > 1, second, -1)
    return Terms(node.size, constants, rows[varying], data[varying], first, second)


class Products(NamedTuple):
    """Product i, ``forms[i] * factors[i]``, is in ``equations[i]``; `sums` give the forms."""

    equations: Integers
    forms: Integers
    factors: Integers
    sums: Terms


def without_products(
    terms: Terms, multiply: Multiply, evaluate: Callable[[Terms], Integers], slots: Slots
) -> tuple[Terms, Products | None]:
    """The same as linear terms, in as few products as either of two ways needs.

    Products are shared between equations, or else factored within each: a c + b c = (a + b) c.
    Factored ones are returned too.
    """
    paired = terms.second >= 0
    if not paired.any():
        return terms, None
    a, b, rows = terms.first[paired], terms.second[paired], terms.rows[paired]
    letter, equation = np.divmod(rows, terms.size)
    pairs, pair = distinct_rows(np.column_stack([a, b]))

    uses = distinct_rows(np.column_stack([np.tile(equation, 2), np.concatenate([a, b])]))[1]
    uses_a, uses_b = np.split(np.bincount(uses)[uses], 2)
    common, other = np.where(uses_a >= uses_b, [a, b], [b, a])
    groups, group = distinct_rows(np.column_stack([equation, common]))

    coefficients, factored = terms.coefficients[paired], None
    # Under a single letter, factored products join the update of the states.
    if len(pairs) < len(groups) + (terms.letters > 1):
        products = multiply(*pairs.T)[pair]
    else:
        count = len(groups)
        sums = Terms.linear(count, letter * count + group, coefficients, other, terms.letters)
        factored = Products(groups[:, 0], evaluate(sums), groups[:, 1], sums)
        rows, group = distinct_rows(np.column_stack([rows, group]))[0].T
        products = multiply(factored.forms, factored.factors)[group]
        coefficients = slots.of(np.ones(len(rows)))
    single = terms.only(~paired)
    whole = Terms.linear(
        terms.size,
        np.append(single.rows, rows),
        np.append(single.coefficients, coefficients),
        np.append(single.first, products),
    )
    return replace(whole, constants=terms.constants), factored
