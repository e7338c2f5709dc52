"""A user's activation as Taylor polynomials, found by marching σ' = P(σ) away from zero.

Marching uses 60 digits, because near a root of P float64 would cancel to nothing.
"""

import decimal
import functools
import math
from decimal import Decimal

import numpy as np

from .._errors import InputError
from .._validation import Floats
from .activations import Activation

TERMS = 21  # RT_PIECE_TERMS in csrc/rtsim.h
MAX_PIECES = 20_000
_TOLERANCE = Decimal("1e-18")
_FARTHEST = 1e100


def _series(slope: list[Decimal], value: Decimal) -> list[Decimal]:
    """Taylor coefficients of σ about a point where it has `value`."""
    series = [value]
    powers: list[list[Decimal]] = [[] for _ in slope[1:]]
    for order in range(TERMS + 1):
        for index, power in enumerate(powers):
            power.append(
                sum(map(Decimal.__mul__, powers[index - 1], reversed(series)), Decimal(0))
                if index
                else series[order]
            )
        rate = slope[0] if order == 0 else Decimal(0)
        rate += sum(c * power[order] for c, power in zip(slope[1:], powers, strict=True))
        series.append(rate / (order + 1))
    return series


def _reach(series: list[Decimal]) -> float:
    """The step over which the dropped terms stay negligible beside the change in σ."""
    # Several orders are looked at, since symmetry makes most of them vanish at some points.
    orders = [k for k in range(TERMS - 4, TERMS + 2) if series[k]] or [
        k for k in range(2, TERMS) if series[k]
    ]
    ratios = [(_TOLERANCE * abs(series[1] / series[k])).ln() / (k - 1) for k in orders]
    return math.exp(min([*map(float, ratios), math.log(_FARTHEST)]))


def _constant_piece(value: float) -> list[float]:
    return [0.0, 0.0, value] + [0.0] * (TERMS - 1)


def _march(activation: Activation, direction: int) -> tuple[list[float], list[list[float]]]:
    """The knots from 0 outwards, and the piece that begins at each; the last is a constant."""
    slope = [Decimal(c) for c in activation.P]
    knot, value = 0.0, Decimal(activation.value_at_zero)
    knots, pieces = [knot], []
    while len(knots) < MAX_PIECES:
        series = _series(slope, value)
        following = knot + direction * _reach(series)
        step = Decimal(following) - Decimal(knot)
        scaled = [term * step**k for k, term in enumerate(series)] if step else []
        if not series[1] or (knot and abs(value) < Decimal("1e-310") and value * scaled[1] < 0):
            last = float(value)
        elif not step or not all(math.isfinite(term) for term in scaled):
            last = math.copysign(math.inf, value) if len(slope) <= 2 else math.nan
        elif abs(knot) > _FARTHEST:
            last = float(value) if abs(value) < 1e3 else math.nan
        elif knot and _has_settled(series, direction):
            last = float(value)
        else:
            pieces.append([knot, 1 / float(step), *map(float, scaled[:TERMS])])
            knot, value = following, sum(scaled, Decimal(0))
            knots.append(knot)
            continue
        return knots, [*pieces, _constant_piece(last)]
    raise InputError(f"{activation!r} needs more than {MAX_PIECES:,} pieces to evaluate.")


def _has_settled(series: list[Decimal], direction: int) -> bool:
    """Whether σ is slowing down and has less than a rounding error left to travel."""
    value, rate, bend = series[:3]
    return direction * rate * bend < 0 and rate * rate < _TOLERANCE * abs(value * bend) / 100


@functools.lru_cache(maxsize=64)
def tabulate(activation: Activation) -> tuple[int, Floats]:
    """The number of pieces, and the table that csrc/ops/map.h reads."""
    with decimal.localcontext(decimal.Context(prec=60)):
        left_knots, left_pieces = _march(activation, -1)
        right_knots, right_pieces = _march(activation, 1)
    left_ends = [-math.inf, *left_knots[:0:-1], *right_knots]
    return len(left_ends), np.concatenate([left_ends, *left_pieces[::-1], *right_pieces])
