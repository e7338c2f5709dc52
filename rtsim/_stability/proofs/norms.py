"""V = ‖x‖², with a rate from the products of the layers' norms and slopes."""

from dataclasses import dataclass

import numpy as np

from ..._algebras.balls import Ball, spectral_norm
from ..._graph import nodes
from .drift import Envelope, Lyapunov, Verified, verified
from .skeleton import KINK_SLOPES, Blend, Obstacle, Skeleton, round_up_nonzero


def _gain(node: nodes.Node, sources: list[float]) -> float:
    """A bound on ‖node‖₂ / ‖x‖₂."""
    match node:
        case nodes.Affine():
            gain = spectral_norm(node.weight) * sources[0]
        case nodes.Gather():
            gain = np.sqrt(np.bincount(node.indices).max()) * np.hypot.reduce(sources)
        case Blend():
            a, b, _ = sources
            gain = a * np.abs(1 - np.r_[node.low, node.high]).max()
            gain += b * np.maximum(-node.low, node.high).max()
            if node.low.min() >= 0 and node.high.max() <= 1:
                gain = min(gain, np.hypot(a, b))
        case nodes.Constant(values=values) if not values.any():
            gain = 0
        case nodes.Map(name=name) if name in ("add", "subtract", *KINK_SLOPES):
            gain = sum(sources)
        case _:
            raise Obstacle(f"{node.name} has no place in a skeleton")
    return float(round_up_nonzero(np.array(gain)))


def _rate(skeleton: Skeleton) -> float:
    return float(round_up_nonzero(np.square(skeleton.graph.interpret(_gain, state=1.0))))


@dataclass(frozen=True, eq=False)
class Euclidean(Lyapunov):
    def verify(self, skeleton: Skeleton) -> Envelope | None:
        holds = _rate(skeleton) <= self.rate
        return Envelope(Ball.of(np.eye(skeleton.dim)), 1) if holds else None


def norm_products(skeleton: Skeleton) -> list[Verified]:
    # The room lets another machine's rounding confirm the rate.
    rate = _rate(skeleton) * (1 + 1e-9)
    if not rate < 1:
        raise Obstacle(f"they give the rate {rate:.3g}, which is not below 1")
    return verified(Euclidean(rate), skeleton)


def bounded_networks(skeleton: Skeleton) -> list[Verified]:
    if skeleton.growth.any():
        raise Obstacle
    return verified(Euclidean(0.0), skeleton)
