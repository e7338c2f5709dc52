"""Bound a piecewise-quadratic V and its expectation over boxes, by Taylor's formula."""

from typing import NamedTuple

import numpy as np

from ..._algebras.affine import shaped
from ..._algebras.balls import EPSILON
from ..._engine import _enclosures, targets
from ..._validation import Floats
from .ridges import Ridges
from .tables import tables

# As a share of V in absolute values, this covers the tables' error, and the correction that makes
# V scale exactly.
_SLACK = 2.0**-28
# And this covers each rounding in a row, since no logarithm of a float is above 2¹⁰.
_SLACK_PER_TERM = 2.0**12 * EPSILON


class Bounds(NamedTuple):
    value: Floats  # V at the centre
    excess: Floats  # E V(x⁺) - rate V at the centre
    least_value: Floats
    most_excess: Floats
    effects: Floats  # (boxes, symbols): roughly, what splitting each side would gain


def bounds(V: Ridges, forms: Floats, rate: float, is_noisy: bool = True) -> Bounds:
    """From the affine forms of ``concat(f, s, x)``, for a rate of at least 0."""
    profiles = np.concatenate([np.full(len(c), kind, np.int64) for kind, _, c in V.families])
    ridges = np.vstack([family.ridges for family in V.families])
    weights = np.concatenate([family.weights for family in V.families])
    count, n, symbols = len(profiles), len(V.P), max(forms.shape[2] - 2, 0)
    slack = _SLACK + _SLACK_PER_TERM * (count + 8 * n + 2 * symbols)
    found = np.empty((len(forms), 4 + symbols))
    _enclosures.bound(
        targets.isa,
        profiles,
        shaped(ridges, count, n),
        tables(),
        shaped(weights, count),
        shaped(V.P, n, n),
        shaped(slack * V.majorant, n, n),
        rate,
        is_noisy,
        shaped(forms, len(forms), 3 * n, 2 + symbols),
        found,
    )
    return Bounds(found[:, 0], found[:, 1], found[:, 2], found[:, 3], found[:, 4:])
