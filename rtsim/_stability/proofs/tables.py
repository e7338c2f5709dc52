"""Two special functions and their slopes, within 10⁻¹³, from values that ball arithmetic gives.

They are Φ(z) - 1/2 and E log|z + ε|. Both slopes obey ``g' = c - z g``: the normal density with
c = 0, and Dawson's integral with c = 1. csrc/enclosures/profiles.h reads the tables.
"""

import functools

import numpy as np
from numpy.polynomial.polynomial import polyint, polyval

from ..._algebras.precision import fixed_precision
from ..._engine._enclosures import KNOTS, LAST_KNOT
from ..._validation import Floats
from .skeleton import Obstacle

_COARSE, _TERMS = 16, 16


@fixed_precision()
def _slopes(knots: Floats, c: int) -> Floats:
    from flint import arb

    balls, pi = list(map(arb, knots)), arb.pi()
    factors = [(z / arb(2).sqrt()).erfi() * pi if c else arb(1) for z in balls]
    g = [k * (-z * z / 2).exp() / (2 * pi).sqrt() for z, k in zip(balls, factors, strict=True)]
    if not all(ball.rad() < 2.0**-56 for ball in g):
        raise Obstacle("another thread lowered python-flint's precision")
    return np.array(list(map(float, g)))


def _table(c: int) -> Floats:
    """By Taylor's formula from a few coarse knots."""
    knots = np.arange(_COARSE * LAST_KNOT + 1) / _COARSE
    g = _slopes(knots, c)
    series = [g, c - knots * g]
    for k in range(2, _TERMS):
        series.append(-(knots * series[-1] + series[-2]) / k)
    steps = np.arange(KNOTS // _COARSE + 1) / KNOTS
    rises, slopes = polyval(steps, polyint(series)), polyval(steps, series)
    at_zero = -(np.euler_gamma + np.log(2)) / 2 if c else 0.0
    starts = at_zero + np.cumsum(rises[:, -1]) - rises[:, -1]
    return np.column_stack([(starts[:, None] + rises[:, :-1]).ravel(), slopes[:, :-1].ravel()])


@functools.cache
def tables() -> Floats:
    """For each profile, its function and that function's slope at each knot from zero up."""
    return np.stack([_table(0), _table(1)])
