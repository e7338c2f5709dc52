"""An explicit Runge-Kutta step as a graph, which a `Recursion` then runs and differentiates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._graph import nodes
from ..._graph.autodiff import Tangent, jvp, tangent, total
from ..._graph.graph import Graph, fill_in, in_order
from ..._graph.nodes import Node


class _Tableau(NamedTuple):
    # The weights of each stage after the first. The last row gives the new state.
    rows: list[list[float]]
    # The error's weights may go on to the slope at the new state. It falls as h^error_order.
    error: Sequence[float] = ()
    error_order: int = 0
    # An h |λ| within which a damped mode decays, with a margin for the estimate of λ.
    stable_step: float = 0


# From Hairer, Nørsett and Wanner, "Solving Ordinary Differential Equations I", and Bogacki and
# Shampine, "A 3(2) pair of Runge-Kutta formulas".
_TABLEAUS = {
    "euler": _Tableau([[1]]),
    "midpoint": _Tableau([[1 / 2], [0, 1]]),
    "heun2": _Tableau([[1], [1 / 2, 1 / 2]]),
    "heun3": _Tableau([[1 / 3], [0, 2 / 3], [1 / 4, 0, 3 / 4]]),
    "rk4": _Tableau([[1 / 2], [0, 1 / 2], [0, 0, 1], [1 / 6, 1 / 3, 1 / 3, 1 / 6]]),
    "rk4_3/8": _Tableau([[1 / 3], [-1 / 3, 1], [1, -1, 1], [1 / 8, 3 / 8, 3 / 8, 1 / 8]]),
    "adaptive_heun": _Tableau([[1], [1 / 2, 1 / 2]], [1 / 2, -1 / 2], 2, 1.8),
    "bosh3": _Tableau(
        [[1 / 2], [0, 3 / 4], [2 / 9, 1 / 3, 4 / 9]], [-5 / 72, 1 / 12, 1 / 9, -1 / 8], 3, 2.2
    ),
    "dopri5": _Tableau(
        [
            [1 / 5],
            [3 / 40, 9 / 40],
            [44 / 45, -56 / 15, 32 / 9],
            [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
            [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
            [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
        ],
        [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40],
        5,
        2.6,
    ),
}
FIXED_METHODS = tuple(name for name, tableau in _TABLEAUS.items() if not tableau.error)
ADAPTIVE_METHODS = tuple(name for name, tableau in _TABLEAUS.items() if tableau.error)
# Keeps a scale, and the logarithm's argument, above zero in either type.
_TINY = 1e-30
# A tolerance that a tangent can meet in either type.
_FINEST = 1e-10


@dataclass(frozen=True, eq=False)
class _Growth(Node):
    """The factor by which a step could grow, from the sources (error, scale)."""

    error_order: int
    tolerance: float
    rule = "growth"

    @cached_property
    def decomposed(self) -> Node:
        error = self.sources[0] / self.sources[1]
        mean_square = nodes.dot(error, error) * (1 / error.size) + _TINY
        return (mean_square.map("floored_log") * (-0.5 / self.error_order)).map("exp")


def _combined(base: Node | None, weights: Sequence[float], changes: list[Node]) -> Node:
    terms = [k if a == 1 else a * k for a, k in zip(weights, changes, strict=True) if a]
    found = total([base, *terms])
    assert found is not None
    return found


def runge_kutta_step(
    field: Graph, method: str, *, ramps: bool = False, rtol: float = 1e-6, atol: float = 1e-9
) -> Graph:
    """Its input is the field's, with `ramps` then the slopes of that, and then the row's length.

    An adaptive method also reads and gives what rt_recursion_job in csrc/rtsim.h describes. Its
    steps stay stable. In a stiff field the error alone would allow some that are not: the control
    keeps the path near its course, but the gradient grows without bound.
    """
    tableau, k, n = _TABLEAUS[method], field.input.size, field.state.size
    channels = k * (1 + ramps) + 1
    x, w = nodes.argument(n), nodes.argument(channels + 2 * bool(tableau.error), "input")
    u, length = w[:k], w[channels - 1]
    h = length * w[channels + 1] if tableau.error else length
    rise = None
    if ramps and k:
        slopes = w[k : 2 * k]
        if tableau.error:
            u = nodes.spread(length * w[channels], k) * slopes + u
        rise = nodes.spread(h, k) * slopes
    h = nodes.spread(h, n)

    def change(at: Node, share: float) -> Node:
        return h * field(state=at, input=share * rise + u if rise and share else u)

    changes = [change(x, 0)]
    for weights in tableau.rows[:-1]:
        changes.append(change(_combined(x, weights, changes), math.fsum(weights)))
    # The small terms are summed first, so that the state is rounded only once.
    following = x + _combined(None, tableau.rows[-1], changes)
    if not tableau.error:
        return Graph([x, w], next=following)
    if len(tableau.error) > len(changes):
        changes.append(change(following, 1))
    scale = rtol * x.map("abs").map("maximum", following.map("abs")) + max(atol, _TINY)
    sources = _combined(None, tableau.error, changes), scale
    growth = _Growth(1, sources, tableau.error_order, rtol + atol)
    stable = tableau.stable_step * _inverse_spectral_radius(changes[0], x)
    return Graph([x, w], next=following, growth=_limited(growth, stable))


def _direction(size: int) -> Node:
    """One that no model is likely to single out."""
    return nodes.constant(np.cos(np.arange(size) ** 2))


def _rough_tangent(node: Node, rates: list[Tangent]) -> Tangent:
    """A slope that is read off the value costs little, and errs only where it is tiny."""
    if isinstance(node, nodes.Map) and node.name in ("tanh", "sigmoid") and rates[0]:
        return nodes.polynomial_slope(node.function.P, node, rates[0])
    return tangent(node, rates)


def _inverse_spectral_radius(change: Node, x: Node) -> Node:
    """Of the Jacobian, by power iteration. Over two steps an oscillation's components even out."""
    direction = nodes.argument(x.size, "direction")
    rates: dict[Node, Tangent] = {x: direction}
    rate = fill_in(rates, in_order([change]), _rough_tangent)[change] or x.like(0)
    product, powers = Graph([direction], product=rate), [_direction(x.size)]
    for _ in range(4):
        powers.append(product(direction=powers[-1]))
    ratio = nodes.dot(powers[2], powers[2]) / nodes.dot(powers[4], powers[4])
    return ratio.map("sqrt").map("sqrt")


def _limited(growth: Node, limit: Node) -> Node:
    """A limit of zero or NaN, as from an infinite slope, is none."""
    return (limit.map("greater", 0) * growth.map("greater", limit)).map("where", limit, growth)


def watching_tangent(step: Graph) -> Graph:
    """An adaptive step that, where the state is at rest, controls the error of a small change.

    The state itself then has no error, so its steps would grow until the gradient had no digit.
    """
    (growth,), x = (node for node in step.nodes if isinstance(node, _Growth)), step.state
    error = growth.sources[0]
    sources = jvp(error, {x: _direction(x.size)}), x.like(max(growth.tolerance, _FINEST))
    limit = nodes.dot(error, error).map("equal", 0) * replace(growth, sources=sources)
    return step.giving(next=step.results["next"], growth=_limited(step.results["growth"], limit))
