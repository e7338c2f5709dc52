"""A model's own scales of time and of length, from samples. They guide, and prove nothing."""

import numpy as np

from .._engine.tape import evaluate
from .._graph.autodiff import directional
from .._graph.graph import Graph
from .._validation import Floats

_POWER_STEPS = 24


def fastest_rate(field: Graph, x: Floats, inputs: Floats) -> float:
    """About the largest spectral radius of the Jacobians at the states x, under some inputs.

    Half of the vectors pass from one Jacobian to the next, as they do when inputs switch.
    """
    tangent, rng = directional(field), np.random.default_rng(0)
    x, u = np.tile(x, (2, 1)), inputs[rng.integers(len(inputs), size=2 * len(x))]
    v, logs = rng.standard_normal(x.shape), np.zeros(len(x))
    for step in range(_POWER_STEPS):
        order = np.r_[: len(x) // 2, len(x) // 2 + rng.permutation(len(x) // 2)]
        v = evaluate(tangent, x[order], u[order], v)
        v /= (sizes := np.abs(v).max(axis=1))[:, None]
        logs += np.log(sizes) * (step >= _POWER_STEPS // 3)
    rates = np.exp(logs / (_POWER_STEPS - _POWER_STEPS // 3))
    return float(rates[np.isfinite(rates)].max(initial=0))
