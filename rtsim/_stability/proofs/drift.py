"""What every Lyapunov function offers, and the bound on E‖x‖² that follows from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._algebras.balls import Ball, least_eigenvalue, round_up
from .skeleton import Obstacle, Skeleton


class Envelope(NamedTuple):
    """With M the `metric`: ``V(x) >= floor ‖x‖²_M``, and ``|∇V(y) · e| <= 2 ‖y‖_M ‖e‖_M``."""

    metric: Ball
    floor: float
    # Whether the Hessian is at most 2 M too.
    is_smooth: bool = True


@dataclass(frozen=True, eq=False)
class Lyapunov:
    """A function V with ``V(c x) = c² V(x)``, and the claim ``E V(f + s ⊙ ε) <= rate V(x)``.

    For a flow the claim is ``dV/dt <= (rate - 1) V``.
    """

    rate: float

    def verify(self, skeleton: Skeleton) -> Envelope | None:
        """V's envelope, if the claim is proved."""
        raise NotImplementedError

    def bound_on(self, skeleton: Skeleton) -> float:
        """On lim sup E‖x‖²; infinite unless the claim is proved."""
        envelope = self.verify(skeleton)
        return np.inf if envelope is None else moment_bound(skeleton, self.rate, envelope)

    def is_negative_somewhere(self) -> bool:
        return False


Verified = tuple[Lyapunov, Envelope]


def verified(function: Lyapunov, skeleton: Skeleton) -> list[Verified]:
    if (envelope := function.verify(skeleton)) is None:
        raise Obstacle("what it found did not pass in interval arithmetic")
    return [(function, envelope)]


def moment_bound(skeleton: Skeleton, rate: float, envelope: Envelope) -> float:
    """A bound on lim sup E‖x‖²; infinite if none follows.

    The model obeys ``E V(x⁺) <= rate V + a √V + b``, and the bound is that map's fixed point.
    """
    least = envelope.floor * least_eigenvalue(envelope.metric)
    if not (0 <= rate < 1 and least > 0):
        return np.inf
    metric = envelope.metric.size
    by_mean = skeleton.mean_gap @ metric @ skeleton.mean_gap
    if skeleton.is_flow:
        return float(round_up(4 * by_mean / (1 - rate) ** 2 / least))
    b = by_mean + np.diag(metric) @ skeleton.noise_gap
    by_slope = np.diag(metric) @ skeleton.noise_slope / np.sqrt(least)
    if envelope.is_smooth:
        # Noise that does not grow has no mean, so it adds nothing to first order.
        a = 2 * np.sqrt((b if skeleton.noise_grows else by_mean) * rate / envelope.floor) + by_slope
    else:
        if by_slope:
            # by_slope √V is at most share V plus a constant, and the rate pays for that share.
            share = envelope.floor * ((1 - rate) / 8) ** 2
            rate, b = rate + (1 - rate) / 2, 2 * b + by_slope**2 / (2 * share)
        a = 2 * np.sqrt(b / envelope.floor)
    root = (a + np.sqrt(a * a + 4 * (1 - rate) * b)) / (2 * (1 - rate))
    return float(round_up(root * root / least))
