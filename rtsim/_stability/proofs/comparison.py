"""Comparison systems: each state's root mean square stays below a monotone map of all of them.

With ``|f| <= F |x| + a`` and ``|s| <= S |x| + b``, that map is ``T(m) = hypot(F m + a, S m + b)``.
It is subhomogeneous, so one m > 0 with T(m) < m bounds every path in the end. That is a contraction
in a weighted ∞-norm, and one exists exactly if one in a weighted 1-norm does. For a flow, F keeps
the sign of its diagonal, and T(m) - m bounds the velocity.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..._algebras.balls import EPSILON, Ball, round_up
from ..._graph import nodes
from ..._graph.graph import Algebra
from ..._validation import Floats
from .drift import Lyapunov
from .skeleton import Blend, Obstacle, Skeleton, kink_slopes

_MOST_ENTRIES = 2**22
_NEWTON_STEPS = 12
# Shares of the way from the spectral radius to 1.
_SHARES = (1e-4, 0.1, 0.5, 0.9, 0.999)


def _hull(a: Ball, b: Ball) -> Ball:
    low, high = np.minimum(a.mid - a.rad, b.mid - b.rad), np.maximum(a.mid + a.rad, b.mid + b.rad)
    return Ball((low + high) / 2, round_up((high - low) / 2 + 4 * EPSILON * np.maximum(-low, high)))


class _Secants(Algebra[Ball]):
    """An interval matrix J for each node of a skeleton, whose value is J x."""

    description, joined = "comparison systems", staticmethod(Ball.stack)
    multiply = None  # type: ignore[assignment]

    def __init__(self, dim: int) -> None:
        self._dim = dim

    def constant(self, node: nodes.Constant) -> Ball:
        return Ball.of(np.outer(node.values, np.zeros(self._dim)))

    def affine(self, node: nodes.Affine, x: Ball) -> Ball:
        return Ball.of(node.weight) @ x

    def function(self, node: nodes.Map, z: Ball) -> Ball:
        return _hull(*(Ball.of(slope) * z for slope in kink_slopes(node)))

    def blend(self, node: Blend, a: Ball, b: Ball, z: Ball) -> Ball:
        ends = (Ball.of(end[:, None]) for end in (node.low, node.high))
        return _hull(*((Ball.of(1) - gate) * a + gate * b for gate in ends))


class _Majorant:
    def __init__(self, skeleton: Skeleton) -> None:
        n, self._skeleton = skeleton.dim, skeleton
        if n * max(node.size for node in skeleton.graph.nodes) > _MOST_ENTRIES:
            raise Obstacle
        secants = skeleton.graph.interpret(_Secants(n), state=Ball.of(np.eye(n)))
        self.F, self.S = np.vsplit(secants.size, 2)
        if skeleton.is_flow:
            diagonal = Ball(np.diag(secants.mid), np.diag(secants.rad)) + Ball.of(1)
            np.fill_diagonal(self.F, round_up(np.maximum(diagonal.mid, 0) + diagonal.rad))

    def parts(self, m: Floats, with_gaps: bool) -> tuple[Floats, Floats]:
        skeleton = self._skeleton
        noise = np.sqrt(skeleton.noise_gap + skeleton.noise_slope * m.sum())
        return self.F @ m + with_gaps * skeleton.mean_gap, self.S @ m + with_gaps * noise

    def shrinks(self, m: Floats, factor: float, with_gaps: bool) -> bool:
        return bool(((m > 0) & (round_up(np.hypot(*self.parts(m, with_gaps))) < factor * m)).all())

    def solve(self, factor: float, with_gaps: bool) -> Floats | None:
        """An m with ``T(m) < factor m``, by Newton's method in the scale of the last iterate."""
        m, aim = np.ones(len(self.F)), factor - 1e-6 * (1 - factor) - 1e-10
        with suppress(np.linalg.LinAlgError):
            for step in range(_NEWTON_STEPS):
                mean, noise = self.parts(m, with_gaps)
                size = np.hypot(mean, noise)
                slopes = (mean[:, None] * self.F + noise[:, None] * self.S) / size[:, None]
                push = np.maximum(size - slopes @ m, 0) + (1e-30 if with_gaps else (1 - aim) / 9)
                scaled = aim * np.eye(len(m)) - slopes * m / m[:, None]
                change = np.abs(np.linalg.solve(scaled, push / m))
                m = m * change + 1e-30
                if step and np.abs(change - 1).max() < 1e-9:
                    break
        return m if self.shrinks(m, factor, with_gaps) else None


@dataclass(frozen=True, eq=False)
class Comparison(Lyapunov):
    """T without its gaps shrinks the `weights` by `factor`, and T itself shrinks the `limits`."""

    factor: float
    weights: Floats
    limits: Floats

    @property
    def bound(self) -> float:
        return float(round_up(self.limits @ self.limits))

    def bound_on(self, skeleton: Skeleton) -> float:
        majorant = _Majorant(skeleton)
        holds = (
            _rate_of(self.factor, skeleton) <= self.rate
            and majorant.shrinks(self.weights, self.factor, with_gaps=False)
            and majorant.shrinks(self.limits, 1, with_gaps=True)
        )
        return self.bound if holds else np.inf


def _rate_of(factor: float, skeleton: Skeleton) -> float:
    """That of the square."""
    return max(2 * factor - 1, 0) + EPSILON if skeleton.is_flow else factor * factor + EPSILON


def comparison_system(skeleton: Skeleton) -> Comparison:
    majorant = _Majorant(skeleton)
    radius = float(np.abs(np.linalg.eigvals(majorant.F)).max())
    if not radius < 1:
        raise Obstacle(f"the weights' absolute values give the rate {radius**2:.3g}, not below 1")
    if (limits := majorant.solve(1 - 1e-6 * (1 - radius), with_gaps=True)) is not None:
        for factor in (radius + share * (1 - radius) for share in _SHARES):
            if (weights := majorant.solve(factor, with_gaps=False)) is not None:
                return Comparison(_rate_of(factor, skeleton), factor, weights, limits)
    raise Obstacle("no weights were found in which it contracts")
