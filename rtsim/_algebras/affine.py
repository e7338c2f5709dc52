"""Affine arithmetic over many boxes at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._validation import Floats, Integers
from .balls import EPSILON, round_up


@dataclass(frozen=True)
class AffineEnclosure:
    """The values within `radius` of ``terms[0] + Σ e_k terms[k]``, for some e in [-1, 1]ᵏ.

    `terms` has the shape (1 + symbols, boxes, size). All forms of a box share its e.
    """

    terms: Floats
    radius: Floats

    @property
    def spread(self) -> Floats:
        """A bound on the distance from the centre."""
        bound: Floats = round_up(np.abs(self.terms[1:]).sum(axis=0) + self.radius)
        return bound

    @property
    def size(self) -> Floats:
        bound: Floats = round_up(np.abs(self.terms).sum(axis=0) + self.radius)
        return bound

    def with_symbols(self, rows: int) -> Floats:
        missing = rows - len(self.terms)
        return np.pad(self.terms, ((0, missing), (0, 0), (0, 0))) if missing else self.terms

    def mapped(self, weight: Floats) -> "AffineEnclosure":
        rounded = self.radius + (weight.shape[1] + 1) * EPSILON * self.size
        return AffineEnclosure(self.terms @ weight.T, round_up(rounded @ np.abs(weight).T))

    def __getitem__(self, index: Integers) -> "AffineEnclosure":
        return AffineEnclosure(self.terms[..., index], self.radius[:, index])

    def __sub__(self, other: "AffineEnclosure") -> "AffineEnclosure":
        return self.__add__(other, -1)

    def __add__(self, other: "AffineEnclosure", sign: int = 1) -> "AffineEnclosure":
        rows = max(len(self.terms), len(other.terms))
        terms = self.with_symbols(rows) + sign * other.with_symbols(rows)
        return AffineEnclosure(
            terms, round_up(self.radius + other.radius + EPSILON * np.abs(terms).sum(axis=0))
        )

    def kinked(self, left: float) -> "AffineEnclosure":
        """``max(left z, z)``, which lies between its chord and the parallel through zero."""
        centre, spread = self.terms[0], self.spread
        high, low = np.maximum(centre + spread, 0), np.maximum(spread - centre, 0)
        share = high / (high + low)
        slope, half_gap = left + (1 - left) * share, (1 - left) / 2 * share * low
        terms = self.terms * slope
        terms[0] += half_gap
        rounding = 32 * EPSILON * (high + low)
        return AffineEnclosure(terms, round_up(np.abs(slope) * self.radius + half_gap + rounding))

    @staticmethod
    def joined(parts: Sequence["AffineEnclosure"]) -> "AffineEnclosure":
        rows = max(len(part.terms) for part in parts)
        terms = np.concatenate([part.with_symbols(rows) for part in parts], axis=2)
        return AffineEnclosure(terms, np.hstack([part.radius for part in parts]))
