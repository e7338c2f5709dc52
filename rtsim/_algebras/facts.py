"""What the proofs need to know of each activation. Irrational bounds are rounded outward."""

from collections.abc import Callable
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple

import numpy as np

from .._graph.activations import (
    SELU_ALPHA,
    SELU_SCALE,
    Activation,
    ActivationLike,
    by_name_if_known,
)

Pair = tuple[float, float]


class Facts(NamedTuple):
    values: Pair
    slopes: Pair
    # The slopes at minus and plus infinity, which define σ∞; None if σ outgrows every line.
    far_slopes: Pair | None
    # Holds σ - σ∞.
    gap: Pair
    # σ on one of python-flint's balls, if it never decreases.
    rising: Callable[[Any], Any] | None = None


def _elu(z: Any, alpha: float = 1) -> Any:
    return z if z > 0 else z.expm1() * alpha


def _bounded(values: Pair, slopes: Pair, rising: Callable[[Any], Any] | None = None) -> Facts:
    return Facts(values, slopes, (0, 0), values, rising)


def _like_relu(least: float, slopes: Pair, gap: Pair, rising: Any = None) -> Facts:
    return Facts((least, inf), slopes, (0, 1), gap, rising)


_FACTS = {
    "identity": Facts((-inf, inf), (1, 1), (1, 1), (0, 0), lambda z: z),
    "zero": _bounded((0, 0), (0, 0)),
    "one": _bounded((1, 1), (0, 0)),
    "tanh": _bounded((-1, 1), (0, 1), lambda z: z.tanh()),
    "sigmoid": _bounded((0, 1), (0, 0.25), lambda z: ((z / 2).tanh() + 1) / 2),
    "softplus": _like_relu(0, (0, 1), (0, 0.6932), lambda z: z.max(0) + (-abs(z)).exp().log1p()),
    "relu": _like_relu(0, (0, 1), (0, 0), lambda z: z.max(0)),
    "leaky_relu": Facts((-inf, inf), (0.01, 1), (0.01, 1), (0, 0), lambda z: z.max(z * 0.01)),
    "elu": _like_relu(-1, (0, 1), (-1, 0), _elu),
    "selu": Facts(
        (-1.7581, inf),
        (0, 1.7581),
        (0, SELU_SCALE),
        (-1.7581, 0),
        lambda z: _elu(z, SELU_ALPHA) * SELU_SCALE,
    ),
    "silu": _like_relu(-0.2785, (-0.0999, 1.0999), (-0.2785, 0)),
    "gelu": _like_relu(-0.17, (-0.129, 1.129), (-0.17, 0)),
    "exp": Facts((0, inf), (0, inf), None, (-inf, inf), lambda z: z.exp()),
    "abs": Facts((0, inf), (-1, 1), (-1, 1), (0, 0)),
    "normal_cdf": _bounded((0, 1), (0, 0.399)),
    "log": Facts((-inf, inf), (0, inf), None, (-inf, inf), lambda z: z.log()),
}


def outward(ball: Any) -> Pair:
    """Floats on either side of one of python-flint's balls."""
    if not ball.is_finite():
        return -inf, inf
    if ball.is_exact() and ball == float(ball):
        return float(ball), float(ball)
    return np.nextafter(float(ball.lower()), -inf), np.nextafter(float(ball.upper()), inf)


def _facts_of_custom(activation: Activation) -> Facts:
    """A solution of σ' = P(σ) never crosses a root of P."""
    from flint import arb, arb_poly, fmpq, fmpq_poly

    start = activation.value_at_zero
    if len(activation.P) == 1:
        slopes = activation.P * 2
        values = (-inf, inf) if slopes[0] else (start, start)
        return Facts(values, slopes, slopes, (start, start))
    exact = fmpq_poly([fmpq(*c.as_integer_ratio()) for c in activation.P])
    isolated: Any = exact.complex_roots()
    roots = [outward(root.real) for root, _ in isolated if root.imag == 0]
    low = max((root[0] for root in roots if root[1] <= start), default=-inf)
    high = min((root[1] for root in roots if root[0] >= start), default=inf)
    if high - low == inf:
        return Facts((low, high), (-inf, inf), None, (-inf, inf))
    knots, slope = list(map(arb, np.linspace(low, high, 1025))), arb_poly(list(activation.P))
    pieces = np.array([outward(slope(a.union(b))) for a, b in pairwise(knots)])
    return _bounded((low, high), (pieces.min(), pieces.max()))


def facts_of(activation: ActivationLike) -> Facts:
    known = by_name_if_known(activation)
    return _FACTS[known] if isinstance(known, str) else _facts_of_custom(known)
