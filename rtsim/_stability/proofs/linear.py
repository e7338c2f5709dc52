"""The exact test for a linear skeleton, f = A x and s = G x.

Its rate is the spectral radius of ``L(P) = AᵀPA + Gᵀ diag(P) G``, and ``r P - L(P) = Q`` with any
Q ≻ 0 gives a Lyapunov function. That is positive if r is above the rate, and otherwise is not.
For a flow, ``L(P) = P + AᵀP + PA``.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import scipy

from ..._validation import Floats
from .drift import Verified
from .quadratic import Lifted, Quadratic
from .skeleton import Obstacle, Skeleton

MOST_STATES = 1024
_MOST_DENSE_STATES = 24
_MOST_ITERATIONS = 200
# Shares of the way from the rate to 1. The first is for the rate, the rest for the moment bound.
_SHARES = (1e-7, 1e-3, 0.1, 0.5)
_RESCALINGS, _MOST_RESCALED = 12, 128


def balancing(A: Floats) -> Floats:
    """Powers of two d, for which ``A d / dᵀ`` has rows and columns of like sizes."""
    return np.asarray(scipy.linalg.matrix_balance(A, permute=False, separate=True)[1][0])


class _Operator:
    """It works in balanced coordinates, ``x = scales ⊙ ξ``, since states' units may differ."""

    def __init__(self, A: Floats, G: Floats, is_flow: bool) -> None:
        self.scales = balancing(np.abs(A) + np.abs(G))
        self.A, self.G = (matrix * self.scales / self.scales[:, None] for matrix in (A, G))
        self.n, self._is_flow = len(A), is_flow

    def _apply(self, flat: Floats) -> Floats:
        P = flat.reshape(*flat.shape[:-1], self.n, self.n)
        noise = self.G.T @ (np.diagonal(P, axis1=-2, axis2=-1)[..., None] * self.G)
        return (self.A.T @ P @ self.A + noise).reshape(flat.shape)

    def _shifted(self, shift: float) -> "scipy.sparse.linalg.LinearOperator[np.float64]":
        return scipy.sparse.linalg.LinearOperator(
            (self.n**2,) * 2, lambda flat: self._apply(flat) - shift * flat, dtype=np.float64
        )

    def radius(self) -> float:
        if self._is_flow:
            return max(1 + 2 * float(np.linalg.eigvals(self.A).real.max()), 0)
        if not self.G.any():
            return float(np.abs(np.linalg.eigvals(self.A)).max() ** 2)
        if self.n <= _MOST_DENSE_STATES:
            return float(np.abs(np.linalg.eigvals(self._apply(np.eye(self.n**2)))).max())
        start = np.eye(self.n).ravel()
        try:
            found, _ = scipy.sparse.linalg.eigs(
                self._shifted(0), 1, which="LR", v0=start, maxiter=_MOST_ITERATIONS, tol=1e-10
            )
        except scipy.sparse.linalg.ArpackError:
            raise Obstacle("the search for its spectral radius did not converge") from None
        return float(found[0].real)

    def solve(self, rate: float, Q: Floats) -> Floats:
        """The P with ``rate P - L(P) = Q``."""
        P: Any
        if self._is_flow:
            shifted = self.A.T + (1 - rate) / 2 * np.eye(self.n)
            P = _lyapunov(shifted, -Q)
        elif not self.G.any():
            P = _stein(self.A / np.sqrt(rate), Q / rate)
        elif self.n <= _MOST_DENSE_STATES:
            unit = np.eye(self.n**2)
            P = np.linalg.solve(rate * unit - self._apply(unit).T, Q.ravel())
        else:
            P, _ = scipy.sparse.linalg.gmres(self._shifted(rate), -Q.ravel(), restart=99, maxiter=5)
        P = P.reshape(self.n, self.n)
        return np.asarray((P + P.T) / 2)


def _lyapunov(A: Floats, Q: Floats) -> Floats:
    """The P with ``AP + PAᵀ = Q``. SciPy's own solver warns of what the proof checks anyway."""
    return np.asarray(scipy.linalg.solve_sylvester(A, A.T, Q), float)


def _stein(A: Floats, Q: Floats) -> Floats:
    """The P with ``P - AᵀPA = Q``."""
    P, power = Q, A
    # Summing the series by doubling keeps the tiny entries of a badly scaled P accurate.
    for _ in range(48):
        P, power = P + power.T @ P @ power, power @ power
        if not np.isfinite(power).all():
            break
        if np.abs(power).max() < 1e-100:
            return P
    # The Cayley transform turns it into a continuous equation.
    inverse = np.linalg.inv(A.T + np.eye(len(A)))
    return _lyapunov(np.eye(len(A)) - 2 * inverse, -2 * inverse @ Q @ inverse.T)


def _at_rate(skeleton: Skeleton, operator: _Operator, rate: float) -> list[Verified]:
    """Each Q has the scale of the last P, since a strongly non-normal A needs that."""
    weights = np.ones(operator.n)
    with suppress(np.linalg.LinAlgError, ValueError):
        for _ in range(_RESCALINGS if operator.n <= _MOST_RESCALED else 1):
            P = operator.solve(rate, np.diag(weights))
            V = Quadratic(rate, P / operator.scales / operator.scales[:, None], np.empty(0))
            if (envelope := V.verify(skeleton)) is not None:
                return [(V, envelope)]
            weights = np.abs(np.diag(P)) / np.abs(np.diag(P)).min()
    return []


def linear_test(skeleton: Skeleton) -> list[Verified]:
    if skeleton.neurons:
        raise Obstacle
    if skeleton.dim > MOST_STATES:
        raise Obstacle(f"skipped as too large: the most states it takes is {MOST_STATES:,}")
    lifted = Lifted(skeleton)
    operator = _Operator(lifted.mean.mid, lifted.scale.mid, skeleton.is_flow)
    radius = operator.radius()
    shares = _SHARES if radius < 1 else (0.37,)
    found = [V for s in shares for V in _at_rate(skeleton, operator, radius + s * (1 - radius))]
    if not found:
        raise Obstacle(f"its rate is about {radius:.9g}, and rounding leaves the proof undecided")
    return found
