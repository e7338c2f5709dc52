"""Enclose a skeleton over many boxes at once, by affine arithmetic."""

import numpy as np

from ..._algebras.affine import AffineEnclosure
from ..._algebras.balls import EPSILON, round_up
from ..._graph import nodes
from ..._graph.graph import Algebra
from ..._validation import Floats
from .skeleton import Blend, Skeleton, kink_slopes


class Enclosure(Algebra[AffineEnclosure]):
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
        self.form = AffineEnclosure.joined([skeleton.graph.interpret(self, state=x), x])

    description, joined = "affine arithmetic", staticmethod(AffineEnclosure.joined)

    def constant(self, node: nodes.Constant) -> AffineEnclosure:
        values = np.tile(node.values, (1, len(self.needed), 1))
        return AffineEnclosure(values, np.zeros(values.shape[1:]))

    def affine(self, node: nodes.Affine, x: AffineEnclosure) -> AffineEnclosure:
        return x.mapped(node.weight)

    def function(self, node: nodes.Map, z: AffineEnclosure) -> AffineEnclosure:
        return z.kinked(kink_slopes(node)[0])

    multiply = None  # type: ignore[assignment]

    def blend(self, node: Blend, *operands: AffineEnclosure) -> AffineEnclosure:
        a, b, z = operands
        return a + self._gated(node, b - a, z)

    def _gated(self, node: Blend, value: AffineEnclosure, z: AffineEnclosure) -> AffineEnclosure:
        gates = slice(self._taken, self._taken + node.size)
        self._taken = gates.stop
        zone = node.zone * self._reach * self._widening
        side = np.sign(z.terms[0]) * (np.abs(z.terms[0]) > round_up(z.spread + zone))
        centre, half = self._centre[:, gates], self._half[:, gates]
        self.needed &= ((side == 0) | (side * centre + half >= 1)).all(axis=1)
        middle, width = (node.high + node.low) / 2, (node.high - node.low) / 2
        gate, swing = middle + width * np.where(side, side, centre), width * half * (side == 0)

        terms = gate * value.with_symbols(1 if self._is_point else 1 + gates.stop)
        if not self._is_point:
            terms[1 + gates.start :] += np.eye(node.size)[:, None] * (swing * value.terms[0])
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
