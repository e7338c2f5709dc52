"""A model's own scales of time and of length, from samples. They guide, and prove nothing."""

from typing import NamedTuple

import numpy as np

from .._engine.tape import evaluate
from .._graph import nodes
from .._graph.autodiff import directional
from .._graph.graph import Graph
from .._validation import Floats

_POWER_STEPS = 24
# Any steeper growth is taken for an exponential's, which has no leading power.
_STEEPEST_POWER = 6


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


def largest_constant(graph: Graph, inputs: Floats) -> float:
    """Among the biases, the constants, the inputs and 1."""
    biases = [node.bias for node in graph.nodes if isinstance(node, nodes.Affine)]
    constants = [node.values for node in graph.nodes if isinstance(node, nodes.Constant)]
    sizes = np.abs(np.hstack([1, inputs.ravel(), *biases, *constants]))
    return float(min(sizes[sizes < np.inf].max(), 1e80))


class Leading(NamedTuple):
    """The powers of ‖x‖ by which a graph's results grow in the end, however small their factors."""

    highest_power: float
    # The ‖x‖ from which they rule; and that from which a slightly lower power has no say either.
    radius: float
    settled_radius: float


def leading_terms(graph: Graph, directions: Floats, inputs: Floats) -> Leading:
    radii = 2.0 ** np.arange(500)
    sizes = np.fmax.reduce(
        np.abs(evaluate(graph, radii[:, None, None] * directions, inputs)), axis=1
    )
    powers = np.diff(np.log2(np.maximum.accumulate(sizes)), axis=0)
    is_known = np.isfinite(powers)
    powers = np.minimum(powers, _STEEPEST_POWER)
    last = np.take_along_axis(powers, len(powers) - 1 - is_known[::-1].argmax(axis=0)[None], 0)
    gaps = np.where(is_known, np.abs(powers - last), 0).max(axis=1)
    ends = (radii[np.flatnonzero(gaps > most).max(initial=-1) + 1] for most in (0.4, 1e-4))
    return Leading(float(np.fmax.reduce(last, None, initial=0)), *map(float, ends))
