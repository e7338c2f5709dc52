"""The function ``V = xᵀPx + Σ c_j ψ_j(a_j · x)``, and its expectation under Gaussian noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._algebras.balls import Ball
from ..._validation import Floats
from .profiles import Profile


class Family(NamedTuple):
    profile: Profile
    ridges: Floats
    weights: Floats

    @property
    def squares(self) -> Ball:
        """``Σ c_j a_j a_jᵀ``."""
        return Ball.of(self.ridges.T) @ (Ball.of(self.weights[:, None]) * Ball.of(self.ridges))


@dataclass(frozen=True, eq=False)
class Ridges:
    P: Floats
    families: tuple[Family, ...]

    @cached_property
    def majorant(self) -> Floats:
        """The matrix of V, were all its numbers positive and all its profiles squares."""
        parts = (Family(kind, abs(a), abs(c)).squares.size for kind, a, c in self.families)
        return np.asarray(sum(parts, np.abs(self.P)))

    @property
    def is_homogeneous(self) -> bool:
        """Whether a correction that the slack of every bound covers makes V(c x) = c² V(x)."""
        scale = np.sqrt(np.diag(self.majorant))
        left = [part.squares.size for part in self.families if part.profile != Profile.RECTIFIED]
        return all((squares <= 2.0**-42 * scale * scale[:, None]).all() for squares in left)

    @property
    def total_weight(self) -> float:
        return float(sum(np.abs(family.weights).sum() for family in self.families))

    def quadratic(self, f: Floats, s: Floats) -> Floats:
        return np.asarray(((f @ self.P) * f).sum(axis=1) + np.square(s) @ np.diag(self.P))

    def expected(self, f: Floats, s: Floats) -> Floats:
        """``E V(f + s ⊙ ε)``."""
        parts = (profile.expected(a, f, s) @ c for profile, a, c in self.families)
        return np.asarray(sum(parts, self.quadratic(f, s)))

    def margins(self, samples: Floats, rate: float = 1) -> Floats:
        """``rate V(x) - E V(x⁺)`` for rows of ``concat(f, s, x)``."""
        parts = (np.hsplit(part, 3) for part in np.array_split(samples, len(samples) // 1024 + 1))
        return np.hstack(
            [rate * self.expected(x, 0 * s) - self.expected(f, s) for f, s, x in parts]
        )
