"""Search for a `Dissipation` by gradients, at a few matrix factorisations a step.

The first phase lowers the largest eigenvalue of the inequality's matrix until it is negative. The
second lowers the bound itself, behind a logarithmic barrier. Nothing here is trusted.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from ..._validation import Floats
from .descent import descend
from .dissipation import Dissipation
from .relaxation import Relaxation
from .skeleton import Obstacle

_STEPS, _MOST_ROUNDS = 40, 30
# The cubes of the matrices' sides, summed over the steps of a phase.
_MOST_WORK = 2.5e10
# The barrier's weight times its order, which is about the relative loss in the bound.
_FIRST_LOSS, _LAST_LOSS = 0.8, 0.07
# Once a round gains less than this, the barrier is lowered.
_CENTRED = 0.1
_NOTHING = 1e-60
# Up to this side, a search costs little, and products of signs are always worth trying.
_SMALL_SIDE = 40
# Once boundedness is proved, a larger inequality gets only so many rounds to become feasible.
_SPARE_ROUNDS = 2


class _Point(NamedTuple):
    P: Floats
    multipliers: Floats  # of the facts, and then of any pairs of signs
    decay: float


_Objective = Callable[[_Point], tuple[float, _Point]]


class _Inequality:
    """The matrix M of ``E V(x⁺) - V + decay V + facts``, which is linear in P and the multipliers.

    ξ and each factor of a fact are scaled to a size of about 1.
    """

    def __init__(self, model: Relaxation, with_signs: bool) -> None:
        self.model, self.n, self.side = model, model.dim, len(model.sizes)
        self._change, self._scale = (part.mid * model.sizes for part in (model.change, model.scale))
        self._is_noisy = self._scale.any()
        factors = [part.mid * model.sizes for part in (model.first, model.second, model.signs)]
        first, second, signs = (np.linalg.norm(rows, axis=1) + 1e-100 for rows in factors)
        self._first, self._second = factors[0] / first[:, None], factors[1] / second[:, None]
        # A first factor is, as a rule, one neuron less a constant.
        self._sparse: Any = self._first
        self._transposed: Any = self._first.T
        if self.side > _SMALL_SIDE and np.count_nonzero(self._first) <= self._first.size / 20:
            self._sparse = scipy.sparse.csr_array(self._first)
            self._transposed = self._sparse.T.tocsr()
        self._offsets = model.offsets / (first * second)
        self._signs = (factors[2] / signs[:, None])[: len(signs) * with_signs]
        self._pairs = np.triu_indices(len(self._signs), 1)
        self._pair_places = self._pairs[0] * len(self._signs) + self._pairs[1]
        self._lengths = np.r_[first * second, signs[self._pairs[0]] * signs[self._pairs[1]]]
        self.facts, self.count = len(first), len(self._lengths)
        self.rounds = int(np.clip(_MOST_WORK / (_STEPS * self.side**3), 3, _MOST_ROUNDS))
        self.floor = np.diag(np.r_[0, np.ones(self.n)])
        # How large M is for P = I.
        self.speed = float(np.linalg.norm(self._change[:, 1:]) / np.sqrt(self.n)) + 1e-100

    def _on_pairs(self, multipliers: Floats) -> Floats:
        weights = np.zeros(len(self._signs) ** 2)
        weights[self._pair_places] = multipliers[self.facts :]
        return weights.reshape(len(self._signs), -1)

    def __call__(self, point: _Point) -> Floats:
        (P, multipliers, decay), k = point, self.n + 1
        M = self._transposed @ (multipliers[: self.facts, None] * self._second)
        M[0, 0] += multipliers[: self.facts] @ self._offsets
        M[:k] += 2 * (pulled := P[:, 1:] @ self._change)
        M[:k, :k] += decay * P
        if not self.model.is_flow:
            M += self._change.T @ pulled[1:]
        if self.model.has_variance:
            M[0] += P.diagonal()[1:] @ self._scale
        elif self._is_noisy:
            M += self._scale.T @ (P.diagonal()[1:, None] * self._scale)
        if len(self._signs):
            M += self._signs.T @ self._on_pairs(multipliers) @ self._signs
        return np.asarray((M + M.T) / 2)

    def adjoint(self, W: Floats, point: _Point) -> _Point:
        """The gradient of ``⟨W, M⟩``."""
        k, moved = self.n + 1, self._change @ W
        by_P = point.decay * W[:k, :k]
        by_P[1:] += 2 * moved[:, :k]
        if not self.model.is_flow:
            by_P[1:, 1:] += moved @ self._change.T
        if self.model.has_variance:
            by_P.flat[k + 1 :: k + 1] += self._scale @ W[0]
        elif self._is_noisy:
            by_P.flat[k + 1 :: k + 1] += np.vecdot(self._scale @ W, self._scale)
        by_facts = np.vecdot(self._sparse @ W, self._second) + W[0, 0] * self._offsets
        by_pairs = (self._signs @ W @ self._signs.T).take(self._pair_places)
        by_rate = float(np.vdot(W[:k, :k], point.P))
        return _Point((by_P + by_P.T) / 2, np.concatenate([by_facts, by_pairs]), by_rate)

    def chart(self, point: _Point, W: Floats, of_floor: Floats, weight: float) -> "_Chart":
        """Coordinates in which ``weight tr(W dM W dM)``, a barrier's curvature, is about 1."""
        k = self.n + 1
        moves = np.vstack([np.zeros(self.side), self._change]) + point.decay / 2 * np.eye(
            k, self.side
        )
        if not np.isfinite(motion := moves @ W @ moves.T).all():
            raise np.linalg.LinAlgError
        speeds, axes = scipy.linalg.eigh(motion, W[:k, :k])
        near_floor = ((of_floor @ axes) * axes).sum(axis=0)
        of_P = 2 * (speeds + speeds[:, None]) + np.outer(near_floor, near_floor)

        def lengths(rows: Floats) -> Floats:
            # W is nearly singular, so rounding can make these negative.
            return np.asarray(np.abs(((rows @ W) * rows).sum(axis=1)))

        of_pairs = np.prod(lengths(self._signs)[np.array(self._pairs)], axis=0) * len(self._signs)
        products = np.r_[lengths(self._first) * lengths(self._second), of_pairs]
        of_roots = 4 * point.multipliers * products + 2 * np.sqrt(products)
        of_decay = 1 / weight + np.sum((turned := point.decay * W[:k, :k] @ point.P) * turned.T)
        strides = (weight * np.abs(np.r_[of_P.ravel(), of_roots, of_decay])) ** -0.5
        return _Chart(point, axes, strides)

    def claim(self, point: _Point, supply: float) -> Dissipation:
        multipliers = point.multipliers / self._lengths
        pairs = self._on_pairs(multipliers) if len(self._signs) else None
        P = (point.P + point.P.T) / 2
        return Dissipation(1 - point.decay, supply, P, multipliers[: self.facts], pairs)


class _Chart(NamedTuple):
    """Coordinates about a point: P along some axes, the multipliers' roots, the decay's log."""

    centre: _Point
    axes: Floats
    strides: Floats

    def _moved(self, at: Floats) -> tuple[_Point, Floats]:
        (P, multipliers, decay), step = self.centre, self.strides * at
        change = self.axes @ step[: P.size].reshape(P.shape) @ self.axes.T
        roots = np.sqrt(multipliers) + step[P.size : -1]
        return _Point(P + (change + change.T) / 2, roots * roots, decay * np.exp(step[-1])), roots

    def descend(self, objective: _Objective, enough: float = -np.inf) -> _Point:
        def in_chart(at: Floats) -> tuple[float, Floats]:
            point, roots = self._moved(at)
            try:
                value, by = objective(point)
            except np.linalg.LinAlgError:
                return np.inf, at
            by_square, by_roots = self.axes.T @ by.P @ self.axes, 2 * by.multipliers * roots
            parts = by_square.ravel(), by_roots, [by.decay * point.decay]
            return value, self.strides * np.concatenate(parts)

        return self._moved(descend(in_chart, 0 * self.strides, _STEPS, enough))[0]


def _spectrum(inequality: _Inequality, point: _Point) -> tuple[Floats, Floats, Floats]:
    """The eigenvalues of M and of -P without the constant, over P's trace; and their vectors."""
    parts = inequality(point)[1:, 1:], -inequality.speed * point.P[1:, 1:]
    (of_M, in_M), (of_P, in_P) = map(np.linalg.eigh, parts)
    if not (trace := point.P[1:, 1:].trace()) > 0:
        raise np.linalg.LinAlgError
    return np.r_[of_M, of_P] / trace, in_M, in_P


def _soft_maximum(inequality: _Inequality, softness: float, point: _Point) -> tuple[float, _Point]:
    values, *vectors = _spectrum(inequality, point)
    total = np.logaddexp.reduce(values / softness)
    weights, scale = np.exp(values / softness - total), softness * point.P[1:, 1:].trace()
    W, on_P = (
        np.pad((axes * shares) @ axes.T / scale, (1, 0))
        for axes, shares in zip(vectors, np.split(weights, [inequality.side - 1]), strict=True)
    )
    by = inequality.adjoint(W, point)
    by.P[:] -= inequality.speed * on_P + weights @ values / scale * inequality.floor
    return float(total), by


def _feasible(inequality: _Inequality, most_rounds: int) -> _Point:
    """A point at which M is negative, but for its first row and column."""
    n, facts = inequality.n, inequality.facts
    multipliers = np.full(inequality.count, inequality.speed)
    multipliers[facts:] *= 0.01 / inequality.side
    point = _Point(np.eye(n + 1), multipliers, 0)
    tops = [_spectrum(inequality, point)[0].max()]
    for _ in range(min(inequality.rounds, most_rounds)):
        if tops[-1] < 0 or (len(tops) > 4 and tops[-1] > 0.8 * tops[-4]):
            break
        sizes, axes = np.linalg.eigh(point.P)
        roots = np.sqrt(point.multipliers)
        typical = roots[:facts].sum() / max(facts, 1)
        strides = np.r_[
            np.ones(axes.size), roots[:facts] + typical / 10, typical + 0 * roots[facts:], 0
        ]
        chart = _Chart(point, axes * np.sqrt(np.abs(sizes) + sizes.mean() / 100), strides)
        point = chart.descend(partial(_soft_maximum, inequality, tops[-1] / 5), enough=0)
        tops.append(_spectrum(inequality, point)[0].max())
    if not tops[-1] < 0:
        # Along these, the relaxed model comes nearest to growing.
        worst = _spectrum(inequality, point)[1][:n, -8:].T
        raise Obstacle("no quadratic function was found", np.vstack([worst, -worst]))
    sizes = np.linalg.eigvalsh(point.P[1:, 1:])
    P = scipy.linalg.block_diag(sizes[0], point.P[1:, 1:])
    decay = min(-tops[-1] * sizes.sum() / sizes[-1], 1) / 2
    return _Point(2 / sizes[0] * P, 2 / sizes[0] * point.multipliers, decay)


def _inverse(matrix: Floats) -> tuple[Floats, float]:
    """And the log determinant, of a matrix that must be positive definite."""
    root, failed = scipy.linalg.lapack.dpotrf(matrix, lower=True)
    if failed or not math.isfinite(volume := 2 * np.log(root.diagonal()).sum()):
        raise np.linalg.LinAlgError
    factor = scipy.linalg.lapack.dtrtri(root, lower=True)[0]
    return factor.T @ factor, volume


class _Barrier:
    """``log(supply / decay)`` at a point, less `weight` times the slacks' log determinants."""

    def __init__(self, inequality: _Inequality, weight: float, point: _Point) -> None:
        M = inequality(point)
        inverse, volume = _inverse(-M[1:, 1:] if point.decay < 1 else M[:1, :1] * 0)
        self.of_floor, spare = _inverse(point.P - inequality.floor)
        # This ξ needs the most supply.
        worst = np.concatenate([[1.0], inverse @ M[1:, 0]])
        self.supply = max(M[0] @ worst, _NOTHING)
        self.value = np.log(self.supply / point.decay) - weight * (volume + spare)
        self.W = worst[:, None] * (worst / self.supply)
        self.W[1:, 1:] += weight * inverse


def _sharpened(inequality: _Inequality, point: _Point) -> Dissipation:
    def objective(point: _Point) -> tuple[float, _Point]:
        barrier = _Barrier(inequality, weight, point)
        by_P, by_multipliers, by_decay = inequality.adjoint(barrier.W, point)
        by_P -= weight * barrier.of_floor
        return barrier.value, _Point(by_P, by_multipliers, by_decay - 1 / point.decay)

    loss = _FIRST_LOSS
    for _ in range(inequality.rounds):
        weight = loss / (inequality.side + inequality.n)
        after = before = _Barrier(inequality, weight, point)
        try:
            chart = inequality.chart(point, before.W / weight, before.of_floor, weight)
            after = _Barrier(inequality, weight, moved := chart.descend(objective))
        except np.linalg.LinAlgError:
            # Rounding allows no further step, but the point reached is still a proof.
            break
        point = moved
        if before.value - after.value < _CENTRED:
            loss /= 2
        if loss < _LAST_LOSS or after.supply < _NOTHING**0.5:
            break
    return inequality.claim(point, (1 + 1e-4) * after.supply)


def least_bounds(model: Relaxation, is_needed: bool) -> Iterator[Dissipation]:
    """Claims to try in turn. Products of different kinks' signs give lower bounds.

    But they have many multipliers, so a large inequality takes them only as a last resort.
    """
    is_small, has_signs = len(model.sizes) <= _SMALL_SIDE, len(model.signs.mid) > 1
    rounds, failures = _MOST_ROUNDS if is_needed or is_small else _SPARE_ROUNDS, []
    choices = (True, False) if is_small else (False, True)[: 1 + is_needed]
    for with_signs in choices if has_signs else [False]:
        inequality = _Inequality(model, with_signs)
        try:
            yield _sharpened(inequality, _feasible(inequality, rounds))
        except Obstacle as obstacle:
            failures.append(obstacle)
            # Without these products it would fare no better.
            if with_signs:
                break
    raise (
        failures[-1] if failures else Obstacle("what it found did not pass in interval arithmetic")
    )
