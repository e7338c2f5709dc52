"""Interval arithmetic on arrays, as midpoints and radii.

Rounding is bounded as in Rump, "Fast and parallel interval arithmetic": a sum of k products errs
by at most k ε times the sum of their sizes, in any order of summation. NaN proves nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._validation import Floats

EPSILON = 2.0**-52
# Far above whatever underflow loses, yet its square is no subnormal, which would be slow.
TINY = 2.0**-400


def round_up(size: Any, terms: int = 0) -> Any:
    """A bound on a non-negative formula that was computed with up to 2¹⁶ roundings in a row.

    A formula with a sum whose length the model decides must give that length as `terms`.
    """
    return size * (1 + (2**16 + terms) * EPSILON) + TINY


def bound_product(weight: Floats, sizes: Floats) -> Floats:
    """A bound on ``|weight| @ sizes``. It is exactly zero where every term is."""
    bound = round_up(np.abs(weight) @ sizes, len(sizes))
    return np.where((weight != 0) @ (sizes != 0), bound, 0)


@dataclass(frozen=True, eq=False)
class Ball:
    mid: Floats
    rad: Floats

    @staticmethod
    def of(exact: Any) -> "Ball":
        return Ball(np.asarray(exact, float), np.zeros(np.shape(exact)))

    @staticmethod
    def stack(parts: Sequence["Ball"]) -> "Ball":
        return Ball(np.concatenate([p.mid for p in parts]), np.concatenate([p.rad for p in parts]))

    @property
    def size(self) -> Floats:
        """A bound on the absolute value."""
        bound: Floats = round_up(np.abs(self.mid) + self.rad)
        return bound

    @property
    def T(self) -> "Ball":
        return Ball(self.mid.T, self.rad.T)

    def __getitem__(self, index: Any) -> "Ball":
        return Ball(self.mid[index], self.rad[index])

    def __neg__(self) -> "Ball":
        return Ball(-self.mid, self.rad)

    def __add__(self, other: "Ball") -> "Ball":
        mid = self.mid + other.mid
        return Ball(mid, round_up(self.rad + other.rad + EPSILON * np.abs(mid)))

    def __sub__(self, other: "Ball") -> "Ball":
        return self + -other

    def _times(self, other: "Ball", product: np.ufunc, terms: int) -> "Ball":
        size = np.abs(other.mid)
        # The second bound takes over where the first underflows.
        rounded = other.rad + np.maximum((terms + 1) * EPSILON * size, np.minimum(size, 2.0**-1000))
        rad = product(np.abs(self.mid), rounded) + product(self.rad, other.size)
        return Ball(product(self.mid, other.mid), round_up(rad, terms))

    def __mul__(self, other: "Ball") -> "Ball":
        return self._times(other, np.multiply, 1)

    def __matmul__(self, other: "Ball") -> "Ball":
        return self._times(other, np.matmul, len(other.mid))

    def is_negative(self) -> bool:
        return bool((self.mid < -self.rad).all())


def _congruence(matrix: Ball) -> tuple[Floats, float]:
    """An X, and a g for which ``X matrix Xᵀ ⪰ g I`` by Gershgorin's theorem."""
    scale = np.abs(np.diag(matrix.mid)) ** -0.5
    try:
        factor = np.linalg.cholesky((matrix.mid + matrix.mid.T) / 2 * scale * scale[:, None])
        change = Ball.of(np.linalg.inv(factor) * scale)
    except np.linalg.LinAlgError:
        return matrix.mid, 0.0
    distance = (change @ matrix @ change.T - Ball.of(np.eye(len(scale)))).size
    widest = round_up((distance + distance.T).sum(axis=1).max() / 2, len(scale))
    return change.mid, float(1 - widest - EPSILON)


def is_positive_definite(matrix: Ball) -> bool:
    return _congruence(matrix)[1] > 0


def spectral_norm(matrix: Floats) -> float:
    """An upper bound on the largest singular value."""
    if not matrix.any():
        return 0.0
    if not np.isfinite(matrix).all():
        return np.inf
    wide = Ball.of(matrix if len(matrix) <= matrix.shape[1] else matrix.T)
    square = round_up(np.linalg.norm(matrix, 2) ** 2 * (1 + 64 * EPSILON * matrix.size))
    verified = is_positive_definite(Ball.of(square * np.eye(len(wide.mid))) - wide @ wide.T)
    bound = square if verified else round_up(np.square(matrix).sum(), matrix.size)
    return float(round_up(np.sqrt(bound)))


def least_eigenvalue(matrix: Ball) -> float:
    """A positive lower bound, or 0 if the matrix cannot be shown to be positive definite."""
    change, margin = _congruence(matrix)
    return float(1 / round_up(np.square(spectral_norm(change)) / margin)) if margin > 0 else 0.0
