"""V = xᵀPx, proved by one matrix inequality over ξ = (x, every neuron's output)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._algebras.balls import Ball, is_positive_definite
from ..._graph import nodes
from ..._graph.graph import Algebra
from ..._validation import Floats, Integers
from .drift import Envelope, Lyapunov
from .skeleton import Blend, Skeleton, kink_slopes


class Lifted(Algebra[Ball]):
    """A skeleton as linear functions of ξ, and what is known of their products.

    Each neuron has two `sides`. For a blend, their product is at least zero. For a kink, each is
    at least zero, and their product is zero.
    """

    def __init__(self, skeleton: Skeleton) -> None:
        n, graph = skeleton.dim, skeleton.graph
        self.size, self.is_flow = skeleton.side, skeleton.is_flow
        self._unit, self._taken = Ball.of(np.eye(self.size)), n
        self._first: list[Ball] = [self._unit[:0]]
        self._second: list[Ball] = [self._unit[:0]]
        self._is_kink: list[bool] = []
        self.state = self._unit[:n]
        result = graph.interpret(self, state=self.state)
        self.mean, self.scale = result[:n], result[n:]
        self.sides = Ball.stack(self._first + self._second)

    def _neurons(self, z: Ball, low: Floats | float, high: Floats | float, is_kink: bool) -> Ball:
        count = len(z.mid)
        y = self._unit[self._taken : self._taken + count]
        self._taken += count
        low_side, high_side = (y - Ball.of(np.reshape(s, (-1, 1))) * z for s in (low, high))
        self._first.append(low_side)
        self._second.append(high_side if is_kink else -high_side)
        self._is_kink += [is_kink] * count
        return y

    description, joined = "the matrix inequalities", staticmethod(Ball.stack)
    multiply = None  # type: ignore[assignment]

    def constant(self, node: nodes.Constant) -> Ball:
        """A skeleton's constants are zero."""
        return Ball.of(np.outer(node.values, np.zeros(self.size)))

    def affine(self, node: nodes.Affine, x: Ball) -> Ball:
        return Ball.of(node.weight) @ x

    def function(self, node: nodes.Map, z: Ball) -> Ball:
        return self._neurons(z, *kink_slopes(node), is_kink=True)

    def blend(self, node: Blend, a: Ball, b: Ball, z: Ball) -> Ball:
        return a + self._neurons(b - a, node.low, node.high, is_kink=False)

    @cached_property
    def pairs(self) -> tuple[Integers, Integers, Integers]:
        """Sides whose product is at least zero; and the places of those whose product is zero."""
        count, is_kink = len(self._is_kink), np.tile(np.array(self._is_kink, bool), 2)
        same_neuron = np.eye(2 * count, k=count, dtype=bool)
        first, second = np.nonzero(np.triu(np.outer(is_kink, is_kink), 1) | same_neuron)
        return first, second, np.flatnonzero((second == first + count) & is_kink[first])

    def excess(self, P: Floats, multipliers: Floats, rate: float) -> Ball:
        """The form ``E V(x⁺) - rate V(x) + Σ multiplier · side · side``, or a flow's."""
        weights = np.zeros((len(self.sides.mid),) * 2)
        weights[self.pairs[:2]] = multipliers
        if self.is_flow:
            half = self.state.T @ Ball.of(P) @ self.mean
            following, factor = half + half.T, Ball.of(rate) - Ball.of(1)
        else:
            noise = self.scale.T @ (Ball.of(np.diag(P)[:, None]) * self.scale)
            following, factor = self.mean.T @ Ball.of(P) @ self.mean + noise, Ball.of(rate)
        return (
            following
            - self.state.T @ (factor * Ball.of(P)) @ self.state
            + self.sides.T @ (Ball.of(weights + weights.T) * Ball.of(0.5)) @ self.sides
        )


@dataclass(frozen=True, eq=False)
class Quadratic(Lyapunov):
    P: Floats
    multipliers: Floats

    def verify(self, skeleton: Skeleton) -> Envelope | None:
        lifted = Lifted(skeleton)
        holds = (
            np.array_equal(self.P, self.P.T)
            and (np.delete(self.multipliers, lifted.pairs[2]) >= 0).all()
            and is_positive_definite(-lifted.excess(self.P, self.multipliers, self.rate))
        )
        return Envelope(Ball.of(self.P), 1) if holds else None

    def is_negative_somewhere(self) -> bool:
        x = Ball.of(np.linalg.eigh(self.P)[1][:, 0])
        return (x @ Ball.of(self.P) @ x).is_negative()
