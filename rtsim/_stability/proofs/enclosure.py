"""Enclose a skeleton over many boxes at once, by affine arithmetic."""

from dataclasses import dataclass

import numpy as np

from ..._algebras.balls import EPSILON, round_up
from ..._graph import nodes
from ..._validation import Floats
from .skeleton import KINK_SLOPES, Blend, Skeleton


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

    def plus(self, other: "AffineEnclosure", sign: int = 1) -> "AffineEnclosure":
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
    def joined(parts: list["AffineEnclosure"]) -> "AffineEnclosure":
        rows = max(len(part.terms) for part in parts)
        terms = np.concatenate([part.with_symbols(rows) for part in parts], axis=2)
        return AffineEnclosure(terms, np.hstack([part.radius for part in parts]))


class Enclosure:
    """``concat(f, s, x)`` over boxes, given by their centres and half widths, or at points.

    A box's first coordinates are ξ, with x = basis ξ. Each of the others places one blend's γ
    between its limits, at -1 and 1. `needed` is false for a box that holds no point of the
    skeleton, because a gate is at a limit that the box leaves out. `widening` multiplies the
    zones in which gates are free.
    """

    def __init__(
        self,
        skeleton: Skeleton,
        basis: Floats,
        centre: Floats,
        half: Floats | None,
        widening: float = 1,
    ) -> None:
        n, count = skeleton.dim, len(centre)
        self._is_point, half = half is None, 0 * centre if half is None else half
        self._centre, self._half, self._taken, self._widening = centre, half, n, widening
        self.needed = np.ones(count, bool)
        terms = np.concatenate([centre[None, :, :n], np.eye(n)[:, None] * half[:, :n]])
        x = AffineEnclosure(terms[:1] if self._is_point else terms, np.zeros((count, n))).mapped(
            basis
        )
        self._reach = x.size.max(axis=1, keepdims=True)
        self.form = AffineEnclosure.joined([skeleton.graph.interpret(self._rule, x, x), x])

    def _rule(self, node: nodes.Node, sources: list[AffineEnclosure]) -> AffineEnclosure:
        match node:
            case nodes.Affine():
                return sources[0].mapped(node.weight)
            case nodes.Sum():
                return sources[0].plus(sources[1], node.sign)
            case nodes.Gather():
                whole = AffineEnclosure.joined(sources)
                return AffineEnclosure(
                    whole.terms[..., node.indices], whole.radius[:, node.indices]
                )
            case nodes.Activate(activation=str(kink)):
                return sources[0].kinked(KINK_SLOPES[kink][0])
            case Blend():
                a, b, z = sources
                return a.plus(self._gated(node, b.plus(a, -1), z))
        nothing = np.zeros((len(self.needed), node.size))
        return AffineEnclosure(nothing[None], nothing)

    def _gated(self, node: Blend, value: AffineEnclosure, z: AffineEnclosure) -> AffineEnclosure:
        own = slice(self._taken, self._taken + node.size)
        self._taken = own.stop
        zone = node.zone * self._reach * self._widening
        side = np.sign(z.terms[0]) * (np.abs(z.terms[0]) > round_up(z.spread + zone))
        centre, half = self._centre[:, own], self._half[:, own]
        self.needed &= ((side == 0) | (side * centre + half >= 1)).all(axis=1)
        middle, width = (node.high + node.low) / 2, (node.high - node.low) / 2
        gate, swing = middle + width * np.where(side, side, centre), width * half * (side == 0)

        terms = gate * value.with_symbols(1 if self._is_point else 1 + own.stop)
        if not self._is_point:
            terms[1 + own.start :] += np.eye(node.size)[:, None] * (swing * value.terms[0])
        rounding = 16 * EPSILON * np.maximum(-node.low, node.high) * value.size
        return AffineEnclosure(
            terms, round_up(np.abs(gate) * value.radius + swing * value.spread + rounding)
        )


def sides_of(skeleton: Skeleton) -> int:
    """How many coordinates a box has."""
    return skeleton.dim + sum(node.size for node in skeleton.blends)


def values_at(skeleton: Skeleton, basis: Floats, points: Floats, widening: float = 1) -> Floats:
    """``concat(f, s, x)`` for each point, scaled so that ξ has length 1."""
    parts = np.array_split(points, len(points) // 1024 + 1)
    forms = [Enclosure(skeleton, basis, part, None, widening).form for part in parts]
    lengths = np.linalg.norm(points[:, : skeleton.dim], axis=1, keepdims=True)
    return np.asarray(np.vstack([form.terms[0] for form in forms]) / lengths)
