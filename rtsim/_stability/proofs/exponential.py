"""The structural rule: a scale that grows exponentially, and feeds itself, makes E‖x₃‖² infinite.

It needs a direction θ in which some components' scales grow exponentially, and a direction φ among
those components in which any scale does. Without φ, as under stochastic volatility, the model may
be bounded.
"""

import numpy as np
from numpy.typing import NDArray

from ..._validation import Floats
from .boxed_model import BoxedModel
from .enclosure import program_of, sides_of
from .far_field import FarField
from .skeleton import Obstacle, Part, Skeleton, assemble

_DIRECTIONS = 64


def _surely_positive(exponent: Skeleton, directions: Floats) -> NDArray[np.bool_]:
    """Which components of the exponent's far field are above zero, whatever the gates do."""
    n, gates = exponent.dim, np.ones((len(directions), sides_of(exponent) - exponent.dim))
    centre, half = np.hstack([directions, 0 * gates]), np.hstack([0 * directions, gates])
    form = program_of(exponent).enclose(np.eye(n), centre, half if gates.size else None)
    return np.asarray(form.centre > form.spread)[:, :n]


def scale_explodes(boxed: BoxedModel) -> bool:
    (mean, scale), n = boxed.mean_and_scale, boxed.dim
    if scale.name != "exp":
        return False
    far = boxed.derived(FarField)
    try:
        far.of(mean)
        parts = far.of(scale.sources[0])[0], Part.zero(n)
        exponent = assemble(boxed.graph.state, parts, (np.zeros(n), np.zeros(n)), False)
    except Obstacle:
        return False
    axes = np.vstack([np.eye(n), -np.eye(n)])
    first = np.vstack([axes, np.random.default_rng(0).standard_normal((_DIRECTIONS, n))])
    loud = _surely_positive(exponent, first)
    second = np.vstack([first * loud, -first * loud, axes[np.tile(loud.any(axis=0), 2)]])
    return bool(_surely_positive(exponent, second).any())
