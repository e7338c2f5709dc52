"""Lay out the last instruction of a Taylor tape, as csrc/ops/update.h reads it."""

from itertools import pairwise

import numpy as np

from .._validation import Integers
from .instructions import Instruction, Operation
from .polynomials import Products, Terms


def _by_row(rows: Integers, count: int) -> list[Integers]:
    """For each row, the places that name it; a last, empty list serves row -1."""
    return np.split(np.argsort(rows, kind="stable"), np.cumsum(np.bincount(rows, minlength=count)))


def _side_by_side(lists: list[Integers]) -> Integers:
    """As columns, padded with -1."""
    table = np.full((max(map(len, lists)), len(lists)), -1)
    for column, entries in enumerate(lists):
        table[: len(entries), column] = entries
    return table


def update_instruction(
    states: Integers, linear: Terms, products: Products, zero: Integers, width: int
) -> Instruction:
    """`zero` is a series of zeros, and `width` the number of equations in a group."""
    # Place -1 is the padding.
    forms, factors, summed, terms = (
        np.append(values, zero)
        for values in (products.forms, products.factors, products.sums.first, linear.first)
    )
    weights, coefficients = (np.append(t.coefficients, 0) for t in (products.sums, linear))
    products_of = _by_row(products.equations, len(states))
    terms_of, summands_of = (
        _by_row(linear.rows, len(states)),
        _by_row(products.sums.rows, len(forms) - 1),
    )

    reads, values, counts = [], [], []
    whole = len(states) // width * width
    for first, end in pairwise([*range(0, whole, width), *range(whole, len(states) + 1)]):
        seats, places = _side_by_side(products_of[first:end]), _side_by_side(terms_of[first:end])
        counts += [len(seats), len(places)]
        for seated in seats:
            summands = _side_by_side([summands_of[product] for product in seated])
            counts.append(len(summands))
            reads += [forms[seated], factors[seated], summed[summands].ravel()]
            values.append(weights[summands].ravel())
        reads.append(terms[places].ravel())
        values.append(coefficients[places].ravel())
    return Instruction(
        Operation.SERIES_UPDATE,
        np.concatenate(reads),
        values=np.concatenate(values),
        lanes=np.zeros(1, np.int64),
        counts=counts,
        writes=states,
    )
