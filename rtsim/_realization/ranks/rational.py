"""The rational subspace that stands behind its images modulo many primes."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..._validation import Integers
from .budget import Budget
from .spans import Span

_SPARE_BITS = 20
# A try at reconstruction is costly, so the modulus grows by this factor in length between two.
_GROWTH = 1.2


class Echelon(NamedTuple):
    """`rows` of flint.fmpq, whose columns at `pivots` are the identity."""

    rows: Any
    pivots: Integers


def as_fraction(residue: int, modulus: int) -> Fraction | None:
    """The small fraction with this residue, by Wang's algorithm. A random one rarely has any."""
    bound = math.isqrt(modulus >> _SPARE_BITS)
    (earlier, numerator), (before, denominator) = (modulus, residue), (0, 1)
    while numerator > bound:
        quotient = earlier // numerator
        earlier, numerator = numerator, earlier - quotient * numerator
        before, denominator = denominator, before - quotient * denominator
    return Fraction(numerator, denominator) if abs(denominator) <= bound else None


def _reconstructed(images: Any, modulus: int, fresh: Span, budget: Budget) -> Any:
    """Rows with these residues, if they also have those of a `fresh` prime."""
    from flint import fmpq

    rows, common, prime = np.full(images.shape, fmpq(0), object), 1, fresh.field.prime
    for place in zip(*np.nonzero((images != 0) | (fresh.basis != 0)), strict=True):
        budget.check()
        # The entries share a denominator, and once that is known they are found at once.
        entry = as_fraction(images[place] * common % modulus, modulus)
        if (
            entry is None
            or fresh.field.of_fraction(entry) != int(fresh.basis[place]) * common % prime
        ):
            return None
        common *= entry.denominator
        rows[place] = fmpq(entry.numerator, common)
    return rows


def rational_span(draw: Callable[[], Span], budget: Budget) -> Echelon:
    """`draw` finds one subspace modulo a new prime each time."""
    images, modulus, pivots, tried_bits = np.empty(0, object), 1, None, 0
    while True:
        span = draw()
        prime, basis = span.field.prime, span.basis.astype(object)
        if span.rank == span.size:
            return Echelon(_reconstructed(basis, prime, span, budget), span.pivots)
        if pivots is None or not np.array_equal(pivots, span.pivots):
            images, modulus, pivots = basis, prime, span.pivots
        elif modulus % prime:
            if modulus.bit_length() > _GROWTH * tried_bits:
                tried_bits = modulus.bit_length()
                if (rows := _reconstructed(images, modulus, span, budget)) is not None:
                    return Echelon(rows, pivots)
            images = images + modulus * ((basis - images % prime) * pow(modulus, -1, prime) % prime)
            modulus *= prime
