"""Points of a skeleton, drawn in a basis that suits it. They guide a search, and prove nothing."""

import numpy as np

from ..._validation import Floats
from .enclosure import sides_of, values_at
from .fit import Fit, unit_rows
from .ridges import Ridges
from .skeleton import Skeleton

_SAMPLES_PER_TERM = 12
_MOST_BASES = 4
_CLIMBERS, _CHILDREN, _SUSPECTS = 96, 4, 48
_STRIDES = 0.25 * 0.5 ** np.arange(7)
# Samples take gates to be free in a wider zone than the proof does, which leaves the proof room.
_WIDENING = 16


class Sampling:
    def __init__(self, skeleton: Skeleton, basis: Floats, rate: float = 1) -> None:
        """The samples' x is shortened, so that V(x) - E V(x⁺) is the margin at this rate."""
        self.skeleton, self.n, self.rng = skeleton, skeleton.dim, np.random.default_rng(0)
        self.basis, self._rate = basis, rate

    @staticmethod
    def rounded(skeleton: Skeleton, ridges: int) -> "Sampling":
        """Trial fits with so many ridges choose the basis."""
        sampling = Sampling(skeleton, np.eye(skeleton.dim))
        for _ in range(_MOST_BASES):
            if not sampling._round_basis(sampling.first_fit(ridges).solve()):
                break
        return sampling

    def draw(self, count: int) -> Floats:
        points = self.rng.standard_normal((count, sides_of(self.skeleton)))
        return np.hstack([unit_rows(points[:, : self.n]), np.sign(points[:, self.n :])])

    def at(self, points: Floats) -> Floats:
        if self.skeleton.has_unit:
            # The free values have their sizes on the cube.
            points = points.copy()
            points[:, : self.n] /= np.abs(points[:, : self.n]).max(axis=1, keepdims=True)
            points[:, self.n - 1] = np.abs(points[:, self.n - 1])
        samples = values_at(self.skeleton, self.basis, points, _WIDENING)
        samples[:, -self.n :] *= np.sqrt(self._rate)
        return samples

    def _samples_for(self, ridges: int) -> Floats:
        return self.at(self.draw(_SAMPLES_PER_TERM * (ridges + self.n**2)))

    def first_fit(self, ridges: int) -> Fit:
        samples = self._samples_for(ridges)
        return Fit(self.basis, self.rng.standard_normal((ridges, self.n)), samples)

    def fit_with(self, ridges: Floats) -> Fit:
        return Fit(self.basis, ridges, self._samples_for(len(ridges)))

    def _round_basis(self, V: Ridges) -> bool:
        """Change the basis so that V's even part is round; false if it is so already."""
        even = V.P + V.families[0].squares.mid / 2
        sizes, axes = np.linalg.eigh(self.basis.T @ even @ self.basis)
        sizes = np.maximum(np.abs(sizes) / np.abs(sizes).max(), 1e-4)
        if not sizes.min() < 0.3:
            return False
        inverse = (axes * np.sqrt(sizes)).T @ np.linalg.inv(self.basis)
        self.basis = np.triu(np.linalg.inv(np.linalg.qr(inverse, mode="r")))
        return True

    def hunt(self, V: Ridges, suspects: Floats) -> tuple[Floats, Floats]:
        """Points near the suspects, or anywhere, at which V's margin is least; and the margins."""
        fresh = self.draw(16 * _CLIMBERS)
        best = V.margins(self.at(fresh)).reshape(-1, _CLIMBERS).argmin(axis=0)
        points = np.vstack([fresh[best * _CLIMBERS + np.arange(_CLIMBERS)], suspects])
        for stride in _STRIDES:
            family = np.tile(points, (1 + _CHILDREN, 1))
            moved, gates = np.hsplit(family[len(points) :], [self.n])
            moved += stride * self.rng.standard_normal(moved.shape) / np.sqrt(self.n)
            gates[self.rng.random(gates.shape) < 0.25] *= -1
            margins = V.margins(self.at(family)).reshape(-1, len(points))
            points = family[margins.argmin(axis=0) * len(points) + np.arange(len(points))]
        return points, margins.min(axis=0)


class Critic:
    """Adds to a fit the points at which its function is weak, and hunts near those next time."""

    def __init__(self, sampling: Sampling, fit: Fit) -> None:
        self._sampling, self._fit, self._suspects = sampling, fit, sampling.draw(0)

    def finds_fault(self, V: Ridges, least: float) -> bool:
        """Whether V's margin is somewhere far below `least`, its least on the fit's samples."""
        points, margins = self._sampling.hunt(V, self._suspects)
        self._suspects = points[np.argsort(margins)[:_SUSPECTS]]
        self._fit.add(self._sampling.at(points[margins < 3 * least]))
        return bool(margins.min() < 0.4 * least)

    def learn_from(self, unsettled: Floats) -> None:
        """From the centres of the boxes that a proof left, the worst first."""
        self._suspects = unsettled[:_SUSPECTS]
        self._fit.add(self._sampling.at(unsettled[: 100 * _SUSPECTS : 10]))
