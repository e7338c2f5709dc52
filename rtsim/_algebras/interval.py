"""Bounds, possibly infinite, on every value in a graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise, product
from math import inf
from typing import Any

import numpy as np

from .._engine.tape import apply
from .._graph import nodes
from .._graph.functions import Bounds, Function, Pair
from .._graph.graph import Algebra
from .._validation import Floats
from .balls import EPSILON, TINY, bound_product
from .precision import fixed_precision


def _lowered(x: Floats, error: Any = 0) -> Floats:
    """Below the exact result. Zero stays zero, so that signs are not lost."""
    x = x - error
    return np.where(x < np.inf, x - 2 * EPSILON * np.abs(x), -np.inf)


@dataclass(frozen=True, eq=False)
class Range:
    low: Floats
    high: Floats

    @staticmethod
    def between(low: Any, high: Any, size: int) -> "Range":
        return Range(np.full(size, low, float), np.full(size, high, float))

    @property
    def size(self) -> Floats:
        return np.maximum(-self.low, self.high)

    def __getitem__(self, index: Any) -> "Range":
        return Range(self.low[index], self.high[index])

    def __neg__(self) -> "Range":
        return Range(-self.high, -self.low)

    def __add__(self, other: "Range") -> "Range":
        return Range(_lowered(self.low + other.low), -_lowered(-self.high - other.high))

    def __sub__(self, other: "Range") -> "Range":
        return self + -other

    def __or__(self, other: "Range") -> "Range":
        return Range(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def __and__(self, other: "Range") -> "Range":
        return Range(np.maximum(self.low, other.low), np.minimum(self.high, other.high))

    def __mul__(self, other: "Range") -> "Range":
        a, b = np.array([self.low, self.high])[:, None], np.array([other.low, other.high])
        nonzero = (a != 0) & (b != 0)
        corners, underflow = np.where(nonzero, a * b, 0), TINY * nonzero
        low, high = (
            _lowered(np.minimum(side, 1 / TINY), underflow).min(axis=(0, 1))
            for side in (corners, -corners)
        )
        return Range(low, -high)

    def _least_of(self, weight: Floats) -> Floats:
        signed = np.hstack([np.maximum(weight, 0), np.maximum(-weight, 0)])
        ends = np.concatenate([self.low, -self.high])
        endless, finite = ends == -np.inf, np.where(ends == -np.inf, 0, ends)
        error = (len(ends) + 1) * EPSILON * bound_product(signed, np.abs(finite))
        return np.where((signed != 0) @ endless, -np.inf, _lowered(signed @ finite, error))

    def mapped(self, weight: Floats, bias: Floats) -> "Range":
        return Range(self._least_of(weight), -self._least_of(-weight)) + Range(bias, bias)


@fixed_precision()
def outward(ball: Any) -> Pair:
    """Floats on either side of one of python-flint's balls."""
    if not ball.is_finite():
        return -inf, inf
    if ball.is_exact() and ball == float(ball):
        return float(ball), float(ball)
    return np.nextafter(float(ball.lower()), -inf), np.nextafter(float(ball.upper()), inf)


def bounds_of(function: Function) -> Bounds:
    """A user's activation has those of a solution of σ' = P(σ), which never crosses a root of P."""
    return _bounds_from_slope(function) if function.bounds is None else function.bounds


@fixed_precision()
def _bounds_from_slope(function: Function) -> Bounds:
    from flint import arb, arb_poly, fmpq, fmpq_poly

    start = function.at_zero or 0
    if len(function.P) == 1:
        slopes = function.P[0], function.P[0]
        values = (-inf, inf) if slopes[0] else (start, start)
        return Bounds(values, slopes, slopes, (start, start))
    exact = fmpq_poly([fmpq(*c.as_integer_ratio()) for c in function.P])
    isolated: Any = exact.complex_roots()
    roots = [outward(root.real) for root, _ in isolated if root.imag == 0]
    low = max((root[0] for root in roots if root[1] <= start), default=-inf)
    high = min((root[1] for root in roots if root[0] >= start), default=inf)
    if high - low == inf:
        return Bounds((low, high))
    knots, slope = list(map(arb, np.linspace(low, high, 1025))), arb_poly(list(function.P))
    pieces = np.array([outward(slope(a.union(b))) for a, b in pairwise(knots)])
    return Bounds((low, high), (pieces.min(), pieces.max()), (0, 0), (low, high))


@fixed_precision()
def _at_corner(function: Function, corner: Sequence[Floats]) -> Range:
    """By ball arithmetic. A limit at infinity is the kernel's value, which is good to 8 ulps."""
    from flint import arb

    assert function.ball is not None
    value = apply(function.name, *corner)
    found = Range(*(side * _lowered(side * value, 16 * EPSILON * abs(value)) for side in (1, -1)))
    found.low[value == inf], found.high[value == -inf] = 1 / TINY, -1 / TINY
    for i in np.flatnonzero(np.isfinite(corner).all(axis=0)):
        if (ball := function.ball(*(arb(end[i]) for end in corner))).is_finite():
            found.low[i], found.high[i] = outward(ball)
    return found


class Intervals(Algebra[Range]):
    description = "interval arithmetic"

    def constant(self, node: nodes.Constant) -> Range:
        return Range(node.values, node.values)

    def affine(self, node: nodes.Affine, x: Range) -> Range:
        return x.mapped(node.weight, node.bias)

    def joined(self, parts: Sequence[Range]) -> Range:
        return Range(*np.hstack([[part.low, part.high] for part in parts]))

    def multiply(self, node: nodes.Node, a: Range, b: Range) -> Range:
        found, is_square = a * b, node.sources[0] is node.sources[1]
        return Range(np.maximum(found.low, 0), found.high) if is_square else found

    @np.errstate(all="ignore")
    def function(self, node: nodes.Map, *operands: Range) -> Range:
        if node.name in ("identity", "where"):
            return operands[-1] | operands[len(operands) // 2]
        function, (least, most) = node.function, bounds_of(node.function).values
        found = Range.between(least, most, node.size)
        if function.ceiling is not None:
            found = Range(found.low, function.ceiling(*operands))
        if function.ball is not None:
            corners = product(*((operand.low, operand.high) for operand in operands))
            found = reduce(Range.__or__, (_at_corner(function, corner) for corner in corners))
        inside = function.domain is None or function.domain(*operands)
        return Range(
            *np.where(inside, np.clip([found.low, found.high], least, most), [[-inf], [inf]])
        )

    def softmax(self, node: nodes.Node, x: Range) -> Range:
        return Range.between(0, 1, node.size)

    def polynomial(self, node: nodes.Node, *operands: Range) -> Range:
        """No proof would gain from more."""
        return Range.between(-inf, inf, node.size)

    select = polynomial_slope = polynomial


INTERVALS = Intervals()
