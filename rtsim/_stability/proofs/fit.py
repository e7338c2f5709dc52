"""Fit a piecewise-quadratic V to samples, so that V - E V(x⁺) is positive at each.

That difference is linear in V's coefficients, so this is a linear classification. Its loss is that
of Marron, Todd and Ahn, "Distance-weighted discrimination": like the number of boxes that a proof
needs, it grows as a power of V's curvature over the margin.
"""

import numpy as np

from ..._algebras.balls import TINY
from ..._validation import Floats, Mask
from .profiles import Profile
from .ridges import Family, Ridges

_PENALTIES = 10.0 ** np.arange(1, -8.5, -1)
_MOST_NEWTON_STEPS = 30
_HARD_SAMPLES = 600
# An even ridge costs a proof more boxes, so it is penalised more.
_EVEN_SCALE = 0.4


def _loss(margin: Floats) -> tuple[float, Floats, Floats]:
    """Σ 1 / margin², continued by a parabola below 1; and each term's first two derivatives."""
    inverse, short = 1 / np.maximum(margin, 1), np.maximum(1 - margin, 0)
    square = inverse * inverse
    value = (square + short * (2 + 3 * short)).sum()
    return value, -2 * square * inverse - 6 * short, 6 * square * square


def _minimise(features: Floats, penalty: Floats, w: Floats) -> Floats:
    def objective(w: Floats) -> float:
        return float(_loss(features @ w)[0] + penalty @ (w * w) / 2)

    for _ in range(_MOST_NEWTON_STEPS):
        _, slope, bend = _loss(features @ w)
        gradient, now = slope @ features + penalty * w, objective(w)
        weighty = bend > 1e-6 * bend.mean()
        root = features[weighty] * np.sqrt(bend[weighty, None])
        hessian = root.T @ root
        step = np.linalg.solve(hessian + np.diag(penalty + 1e-14 * np.diag(hessian)), -gradient)
        if not -gradient @ step > 0.01 * now:
            break
        while objective(w + step) > now + gradient @ step / 4 and np.abs(step).max() > 1e-12:
            step /= 2
        w = w + step
    return w


def unit_rows(rows: Floats) -> Floats:
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + TINY))


class Fit:
    """V's terms are products of two coordinates of ``ξ = basis⁻¹ x``, and ridges.

    An even ridge comes with multiples of a few fixed ones, which cancel its square.
    """

    def __init__(self, basis: Floats, ridges: Floats, samples: Floats) -> None:
        """`ridges` act on ξ, and each sample is ``concat(f, s, x)``."""
        self._inverse, self._pairs = np.linalg.inv(basis), np.triu_indices(len(basis))
        self._products, unit = len(self._pairs[0]), np.eye(len(basis))
        first, second = (unit[side] for side in np.triu_indices(len(basis), 1))
        self._anchors = unit_rows(np.vstack([unit, first + second, first - second]))
        self.ridges, self._is_even, self.level = unit_rows(ridges), np.zeros(len(ridges), bool), 0
        self._w = np.zeros(self._products + len(ridges))
        self._samples, self._decrease = samples[:0], np.empty((0, len(self._w)))
        self.add(samples)

    def _anchoring(self, ridges: Floats) -> Floats:
        """For each ridge, a column of weights for the anchors that cancel its square."""
        anchors, of_ridges = (
            a[:, self._pairs[0]] * a[:, self._pairs[1]] for a in (self._anchors, ridges)
        )
        return np.asarray(-np.linalg.pinv(anchors.T) @ of_ridges.T)

    def _ridge_decrease(self, ridges: Floats, is_even: Mask, samples: Floats) -> Floats:
        f, s, x = np.hsplit(samples, 3)

        def decrease(profile: Profile, ridges: Floats) -> Floats:
            directions = ridges @ self._inverse
            return profile.expected(directions, x) - profile.expected(directions, f, s)

        found = np.empty((len(samples), len(ridges)))
        found[:, ~is_even] = decrease(Profile.RECTIFIED, ridges[~is_even])
        if is_even.any():
            anchors = decrease(Profile.LOGARITHMIC, self._anchors) @ self._anchoring(
                ridges[is_even]
            )
            found[:, is_even] = _EVEN_SCALE * (
                decrease(Profile.LOGARITHMIC, ridges[is_even]) + anchors
            )
        return found

    def add(self, samples: Floats) -> None:
        (f, s, x), (a, b) = np.hsplit(samples, 3), (self._inverse[side].T for side in self._pairs)
        products = (x @ a) * (x @ b) - (f @ a) * (f @ b) - np.square(s) @ (a * b)
        added = np.hstack([products, self._ridge_decrease(self.ridges, self._is_even, samples)])
        self._samples = np.vstack([self._samples, samples])
        self._decrease = np.vstack([self._decrease, added])

    @property
    def margins(self) -> Floats:
        return self._decrease @ self._w

    @property
    def states(self) -> Floats:
        return self._samples[:, -len(self._inverse) :]

    @property
    def hardest(self) -> Floats:
        return self.states[np.argsort(self.margins)[:_HARD_SAMPLES]]

    @property
    def _penalty(self) -> Floats:
        return np.repeat(
            _PENALTIES[self.level] * np.array([0.1, 1]), [self._products, len(self.ridges)]
        )

    def solve(self) -> Ridges:
        """Lighten the penalty on the coefficients until every sample has a margin of 1."""
        self._w = _minimise(self._decrease, self._penalty, self._w)
        while not self.margins.min() > 1 and self.level < len(_PENALTIES) - 1:
            self.level += 1
            self._w = _minimise(self._decrease, self._penalty, self._w)
        upper = np.zeros_like(self._inverse)
        upper[self._pairs], weights = np.split(self._w, [self._products])
        P = self._inverse.T @ upper @ self._inverse
        even = self._is_even
        families = [Family(Profile.RECTIFIED, self.ridges[~even] @ self._inverse, weights[~even])]
        if even.any():
            ridges, scaled = (
                np.vstack([self.ridges[even], self._anchors]),
                _EVEN_SCALE * weights[even],
            )
            anchored = np.r_[scaled, self._anchoring(self.ridges[even]) @ scaled]
            families.append(Family(Profile.LOGARITHMIC, ridges @ self._inverse, anchored))
        return Ridges((P + P.T) / 2, tuple(families))

    def _candidates(self, hard: Floats, pull: Floats, rng: np.random.Generator) -> Floats:
        """Ridges at random, through hard samples, and beside those in use."""
        count, n = self.ridges.shape
        f, _, x = np.hsplit(hard[rng.choice(len(hard), count, p=pull / pull.sum())], 3)
        points = unit_rows(np.vstack([f, x]) @ self._inverse.T)
        through = rng.standard_normal((2 * count, n))
        through -= points * (through * points).sum(axis=1, keepdims=True)
        beside = self.ridges + 0.07 * rng.standard_normal((count, n))
        return unit_rows(np.vstack([rng.standard_normal((count, n)), through, beside]))

    def _append(self, ridges: Floats, is_even: Mask) -> None:
        fresh = self._ridge_decrease(ridges, is_even, self._samples)
        self.ridges, self._is_even = np.vstack([self.ridges, ridges]), np.r_[self._is_even, is_even]
        self._decrease, self._w = np.hstack([self._decrease, fresh]), np.r_[self._w, 0 * is_even]

    def widen(self, total: int, rng: np.random.Generator) -> None:
        """Start again with random ridges added, until there are so many and half are even."""
        ridges = unit_rows(rng.standard_normal((total - len(self.ridges), len(self._inverse))))
        self._append(ridges, np.arange(len(ridges)) < total // 2)
        self._w, self.level = np.zeros_like(self._w), 0

    def renew(self, added: int, dropped: int, rng: np.random.Generator) -> None:
        """Add the ridges that promise most, and drop those that serve least."""
        _, slope, bend = _loss(self.margins)
        hard = np.argsort(slope)[:_HARD_SAMPLES]
        ridges = self._candidates(self._samples[hard], -slope[hard], rng)
        none_even, root = np.zeros(len(ridges), bool), np.sqrt(bend[hard, None])
        offered = self._ridge_decrease(ridges, none_even, self._samples[hard])
        old, new = self._decrease[hard] * root, offered * root
        inverse, cross = np.linalg.inv(old.T @ old + np.diag(self._penalty)), old.T @ new
        # The Hessian in the candidates' weights, once the old weights have adapted.
        hessian = new.T @ new - cross.T @ inverse @ cross
        chosen = _greedy(slope[hard] @ offered, hessian, _PENALTIES[self.level], added)
        kept = np.argsort((self._w**2 / np.diag(inverse))[self._products :])[dropped:]
        columns = np.r_[: self._products, self._products + kept]
        self.ridges, self._is_even = self.ridges[kept], self._is_even[kept]
        self._decrease, self._w = self._decrease[:, columns], self._w[columns]
        self._append(ridges[chosen], none_even[chosen])
        self.level = max(self.level - 1, 0)


def _greedy(gradient: Floats, hessian: Floats, penalty: float, count: int) -> list[int]:
    """The variables that lower a quadratic most, taken one by one, by pivoted Cholesky."""
    chosen, factor = [], np.zeros((count, len(gradient)))
    hessian = hessian + penalty * np.eye(len(gradient))
    for step in range(count):
        diagonal = np.maximum(np.diag(hessian) - np.square(factor).sum(axis=0), penalty)
        best = int(np.argmax(gradient**2 / diagonal))
        factor[step] = (hessian[best] - factor[:, best] @ factor) / np.sqrt(diagonal[best])
        gradient = gradient - factor[step] * gradient[best] / np.sqrt(diagonal[best])
        chosen.append(best)
    return chosen
