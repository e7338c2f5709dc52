"""Two special functions and their slopes, within 10⁻¹¹, from values that ball arithmetic gives.

Both slopes obey ``g' = c - z g``: the normal density with c = 0, and Dawson's integral with c = 1.
"""

import functools

import numpy as np
from numpy.polynomial.polynomial import polyint, polyval

from ..._validation import Floats

_COARSE, _FINE, LAST_KNOT = 16, 2048, 16
_TERMS = 16
# The coefficients of E 1/(1 + ε/z) in powers of 1/z².
_ASYMPTOTIC = np.array([1.0, 1, 3, 15, 105, 945])


@functools.cache
def _table(c: int) -> tuple[Floats, Floats]:
    """A function and its slope g at the fine knots from zero up, by Taylor's formula."""
    from flint import arb

    knots = np.arange(_COARSE * LAST_KNOT + 1) / _COARSE
    balls, pi = list(map(arb, knots)), arb.pi()
    factors = [(z / arb(2).sqrt()).erfi() * pi if c else arb(1) for z in balls]
    g = [
        float(k * (-z * z / 2).exp() / (2 * pi).sqrt()) for z, k in zip(balls, factors, strict=True)
    ]
    series = [np.array(g), c - knots * g]
    for k in range(2, _TERMS):
        series.append(-(knots * series[-1] + series[-2]) / k)
    steps = np.arange(_FINE // _COARSE + 1) / _FINE
    rises, slopes = polyval(steps, polyint(series)), polyval(steps, series)
    at_zero = -(np.euler_gamma + np.log(2)) / 2 if c else 0.0
    starts = at_zero + np.cumsum(rises[:, -1]) - rises[:, -1]
    return np.asarray(starts[:, None] + rises[:, :-1], float).ravel(), slopes[:, :-1].ravel()


def _looked_up(size: Floats, c: int) -> tuple[Floats, Floats]:
    number = np.rint(size * _FINE)
    places, knot = number.astype(np.intp), number / _FINE
    value, g = (table.take(places, mode="clip") for table in _table(c))
    step, rise = size - knot, c - knot * g
    return value + step * (g + step / 2 * rise), g + step * (rise - step / 2 * (g + knot * rise))


def normal_functions(z: Floats) -> tuple[Floats, Floats]:
    """Φ(z) and its slope."""
    share, density = _looked_up(np.minimum(np.abs(z), LAST_KNOT), 0)
    return np.copysign(share, z) + 0.5, density


def logarithmic_functions(z: Floats) -> tuple[Floats, Floats, Floats]:
    """``E log|z + ε|``, and its first two derivatives."""
    size = np.abs(z)
    value, slope = _looked_up(np.minimum(size, LAST_KNOT), 1)
    bend = 1 - size * slope
    far = size > LAST_KNOT
    inverse = 1 / size[far]
    square, orders = inverse * inverse, np.arange(1, len(_ASYMPTOTIC))
    value[far] = -np.log(inverse) - square * polyval(square, _ASYMPTOTIC[1:] / (2 * orders))
    bend[far] = -square * polyval(square, _ASYMPTOTIC[1:])
    slope[far] = (1 - bend[far]) * inverse
    return value, np.copysign(slope, z), bend
