"""Monomials as rows of exponents, and as sorted rows of their variables ("factors")."""

import numpy as np
import scipy

from .._validation import Integers, require_memory


def to_factors(exponents: "scipy.sparse.csr_array[np.int64]") -> Integers:
    """Each monomial's variables in order, padded with the number of variables."""
    count, variables = exponents.shape
    degrees = np.asarray(exponents.sum(axis=1), dtype=np.int64)
    width = int(degrees.max(initial=0))
    require_memory(32 * count * width, "The monomials' factors", "use fewer, or lower degrees")
    factors = np.full((count, width), variables)
    factors[np.arange(width) < degrees[:, None]] = np.repeat(exponents.indices, exponents.data)
    return factors


def to_exponents(factors: Integers, variables: int) -> "scipy.sparse.csr_array[np.int64]":
    monomials, places = np.nonzero(factors < variables)
    entries = (np.ones(len(monomials), np.int64), (monomials, factors[monomials, places]))
    return scipy.sparse.csr_array(entries, shape=(len(factors), variables))


def degrees_of(factors: Integers, variables: int) -> Integers:
    return np.asarray(np.count_nonzero(factors < variables, axis=1), dtype=np.int64)


def distinct_rows(rows: Integers) -> tuple[Integers, Integers]:
    """The distinct rows in lexicographic order, and each given row's place among them."""
    # Folding columns into one integer key is far quicker than np.unique(axis=0).
    base = int(rows.max(initial=0)) + 1
    keys, bound = np.zeros(len(rows), np.int64), 1
    for column in rows.T:
        if bound * base >= 2**63:
            distinct, keys = np.unique(keys, return_inverse=True)
            bound = len(distinct)
        keys, bound = keys * base + column, bound * base
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    return rows[first], places


def padded(factors: Integers, width: int, variables: int) -> Integers:
    return np.pad(factors, ((0, 0), (0, width - factors.shape[1])), constant_values=variables)
