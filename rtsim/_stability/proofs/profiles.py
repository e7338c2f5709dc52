"""Gaussian expectations of the profiles ψ that a Lyapunov function's ridges have.

Each array has a row for each pair (f, s) and a column for each ridge a, and concerns
``y = a · (f + s ⊙ ε) = mean + std e``. docs/proofs.md derives the remainders.
"""

import numpy as np

from ..._algebras.balls import TINY
from ..._validation import Floats
from .tables import LAST_KNOT, logarithmic_functions, normal_functions


class Profile:
    value: Floats  # E ψ
    slope: Floats  # E ψ' / 2
    bend: Floats  # E ψ'' / 2

    def __init__(self, ridges: Floats, f: Floats, s: Floats) -> None:
        self.mean, self.noisy = f @ ridges.T, bool(s.any())
        self.variance: Floats | float = 0
        if self.noisy:
            self.variance = np.square(s) @ np.square(ridges).T
            self.std = np.sqrt(self.variance) + TINY
            self.z = self.mean / self.std
        self._take_expectations()

    def _take_expectations(self) -> None:
        raise NotImplementedError

    def tilts(self) -> tuple[Floats, Floats]:
        """``E[ψ'' e] / 2`` and ``E[ψ'' (e² - 1)] / 2``, where there is noise."""
        raise NotImplementedError

    def remainder(self, move: Floats, reach: Floats, widest: Floats | None) -> Floats:
        """What Taylor's formula of second order leaves out, over `reach` squared.

        The mean changes by at most `move`, and y by at most `reach` in root mean square. The
        variance stays below `widest`, which is None where it stays zero.
        """
        raise NotImplementedError

    @property
    def size(self) -> Floats:
        return np.sqrt(np.square(self.mean) + self.variance) + TINY


class Rectified(Profile):
    """``ψ(y) = relu(y)²``, which is a square plus an odd function."""

    def _take_expectations(self) -> None:
        if self.noisy:
            self.bend, self._density = normal_functions(self.z)
            self.slope = self.mean * self.bend + self.std * self._density
        else:
            self.bend, self.slope = np.where(self.mean > 0, 1.0, 0.0), np.maximum(self.mean, 0)
        self.value = self.mean * self.slope + self.variance * self.bend

    def tilts(self) -> tuple[Floats, Floats]:
        return self._density, -np.clip(self.z, -LAST_KNOT, LAST_KNOT) * self._density

    def remainder(self, move: Floats, reach: Floats, widest: Floats | None) -> Floats:
        clear = np.abs(self.mean) - move
        if widest is None:
            return np.square(np.minimum(clear, 0) / reach)
        tail = widest / np.maximum(np.square(np.maximum(clear, 0)) / 4.2, widest)
        return tail * reach / np.maximum((self.size - reach) / 0.68, reach)


class Logarithmic(Profile):
    """``ψ(y) = y² (log|y| - 3/2)``, which is even.

    A sum of them scales as a square only if their ridges' weighted squares cancel.
    """

    def _take_expectations(self) -> None:
        if self.noisy:
            log, self._first, self._second = logarithmic_functions(self.z)
            self.bend = log + np.log(self.std)
            self.slope = self.mean * (self.bend - 1) + self.std * self._first
        else:
            self.bend = np.log(self.size)
            self.slope = self.mean * (self.bend - 1)
        self.value = self.mean * (self.slope - self.mean / 2) + self.variance * (self.bend - 0.5)

    def tilts(self) -> tuple[Floats, Floats]:
        return self._first, self._second

    def remainder(self, move: Floats, reach: Floats, widest: Floats | None) -> Floats:
        size, (cubic, constant) = self.size, (0.34, 1.01) if widest is None else (1.3, 4.5)
        by_third_order = cubic * reach / np.maximum(size - reach, TINY)
        return np.minimum(by_third_order, np.log1p(reach / size) + constant)
