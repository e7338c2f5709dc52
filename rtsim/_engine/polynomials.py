"""Write each term of a sparse polynomial as a coefficient times at most two shared subproducts."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
from scipy import sparse

from .._graph import nodes
from .._graph.monomials import degrees_of, distinct_rows
from .._validation import Floats, Integers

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
        for (_, answers, places), own in zip(requests, np.split(place, ends[:-1]), strict=True):
            answers[places] = values[own]
    return pairs


def lower_polynomial(
    node: nodes.Polynomial, x: Integers, multiply: Multiply
) -> tuple[Integers, Floats, Integers]:
    """The rows read, the values and the bounds that csrc/ops/polynomial.h describes."""
    terms = sparse.vstack(node.coefficients, format="coo")
    equations = terms.shape[0]
    used, monomial = np.unique(terms.col, return_inverse=True)
    factors = node.factors[used]
    degree = degrees_of(factors, len(x))[monomial]
    constants = np.bincount(terms.row[degree == 0], terms.data[degree == 0], equations)

    varying = np.flatnonzero(degree)
    group = 2 * terms.row[varying].astype(np.int64) + (degree[varying] > 1)
    order = varying[np.argsort(group, kind="stable")]
    bounds = np.concatenate([[0], np.cumsum(np.bincount(group, minlength=2 * equations))])
    pairs = _halves(factors, x, multiply)[monomial[order]]
    return pairs.ravel(), np.concatenate([constants, terms.data[order]]), bounds
