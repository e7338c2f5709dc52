"""Narrow a map's proved ranges, by lines through its nonlinearities that differ by step and target.

Each target is written in the states and inputs of earlier and earlier steps. Early times end at the
start, and later ones in the states' known ranges. Any slopes give a sound bound.
"""

from typing import NamedTuple

import numpy as np

from ..._algebras.balls import EPSILON, Ball, round_up
from ..._algebras.interval import INTERVALS, Range
from ..._validation import Floats
from ..proofs.skeleton import Obstacle
from .impulse import as_ball, chord_slopes, targets_of
from .system import Plant

_KNOTS, _FEW_KNOTS = 256, 24
_LAGS, _ROUNDS, _ITERATIONS, _LEAST_ITERATIONS = 24, 5, 50, 6
# In samples of a nonlinearity. It takes about five seconds.
_WORK = 5e8


class _Lag(NamedTuple):
    """For each direction: the multipliers of w, the worst samples, and the weights of x and u."""

    multipliers: Floats
    worst: np.ndarray
    weights: Floats


class _Substitution:
    """The directions are the targets' negatives, and then the targets."""

    def __init__(self, plant: Plant, x0: Floats, known: Range, knots: int) -> None:
        lure, self.x0, self.n = plant.observed_lure, x0, plant.dim
        self.lure, count = lure, len(lure.owner)
        self.z, self.w, self.pad = lure.samples(known[:count], knots)
        self.states, self.inputs = as_ball(known[count : count + self.n]), as_ball(plant.inputs)
        sizes = np.r_[self.states.size, self.inputs.size, 1, np.abs(self.w).max(axis=0) + self.pad]
        self.rounding = (len(sizes) + count + 8) * EPSILON
        self.rows = Ball.stack([-(targets := targets_of(lure)), targets])
        self.motion, self.sizes = lure.results[: self.n], sizes
        # For each row, a bound on what its radius and the rounding of a product with it can hide.
        self.hidden = [
            (rows.rad + 2 * self.rounding * np.abs(rows.mid)) @ sizes
            for rows in (self.rows, lure.operands, self.motion)
        ]

    def backwards(self, slopes: Floats) -> tuple[Floats, list[_Lag]]:
        """A bound for each time before the last lag, and one for all later times."""
        lure, n, first = self.lure, self.n, self.lure.first_w
        g, total, bounds, lags = self.rows.mid, self.hidden[0], [], []
        for s in slopes:
            multipliers = g[:, first:]
            for _ in range(lure.depth - 1):
                multipliers = (
                    g[:, first:] + (s * multipliers[:, lure.owner]) @ lure.operands.mid[:, first:]
                )
            of_operands = s * multipliers[:, lure.owner]
            g = g + of_operands @ lure.operands.mid
            gains = multipliers[:, None] * self.w - lure.summed(of_operands[:, None] * self.z)
            worst = gains.argmax(axis=1)
            gain = (
                np.take_along_axis(gains, worst[:, None], 1)[:, 0] + np.abs(multipliers) * self.pad
            )
            x, u = g[:, :n], g[:, n : first - 1]
            doubt = (
                np.abs(g[:, first:] - multipliers) @ self.sizes[first:]
                + np.abs(of_operands) @ self.hidden[1]
            )
            doubt += (
                2
                * self.rounding
                * (np.abs(g) @ self.sizes + np.abs(total) + np.abs(gain).sum(axis=1))
            )
            total = total + g[:, first - 1] + u @ self.inputs.mid + np.abs(u) @ self.inputs.rad
            total += gain.sum(axis=1) + round_up(doubt)
            bounds.append(total + x @ self.x0)
            lags.append(_Lag(multipliers, worst, g[:, : first - 1]))
            late = total + x @ self.states.mid + np.abs(x) @ self.states.rad
            g, total = x @ self.motion.mid, total + np.abs(x) @ self.hidden[2]
        return np.array([*bounds, late]), lags

    def gradient(self, slopes: Floats, horizons: np.ndarray, lags: list[_Lag]) -> Floats:
        """Along the path of the relaxed model that attains each bound."""
        lure, n, first, found = self.lure, self.n, self.lure.first_w, np.zeros_like(slopes)
        v = np.zeros_like(self.rows.mid)
        v[:, :n] = self.states.mid + np.sign(lags[-1].weights[:, :n]) * self.states.rad
        v[:, first - 1] = 1
        for lag in reversed(range(len(lags))):
            multipliers, worst, weights = lags[lag]
            v[horizons == lag, :n] = self.x0
            v[:, n : first - 1] = self.inputs.mid + np.sign(weights[:, n:]) * self.inputs.rad
            z, w = (
                np.take_along_axis(self.z, worst[:, lure.owner], 0),
                np.take_along_axis(self.w, worst, 0),
            )
            for _ in range(lure.depth):
                offsets = v @ lure.operands.mid.T - z
                v[:, first:] = w + lure.summed(slopes[lag] * offsets)
            found[lag] = multipliers[:, lure.owner] * offsets * (horizons >= lag)[:, None]
            v[:, :n] = v @ self.motion.mid.T
        return found


def _with_operands(plant: Plant, known: Range) -> Range:
    """The ranges of all targets. Those of the states and the outputs may be all that is known."""
    if len(known.low) > plant.dim + plant.model._outputs or not plant.observed_lure.count:
        return known
    return INTERVALS.joined([plant.observed_lure.of_operands.over(known[: plant.dim]), known])


@np.errstate(all="ignore")
def narrowed(plant: Plant, x0: Floats, known: Range, slopes: Floats) -> Range:
    known = _with_operands(plant, known)
    bounds, _ = _Substitution(plant, x0, known, _KNOTS).backwards(slopes)
    below, above = np.split(bounds.max(axis=0), 2)
    return Range(np.fmax(known.low, -below), np.fmin(known.high, above))


@np.errstate(all="ignore")
def narrowing_slopes(plant: Plant, x0: Floats, known: Range) -> tuple[Floats, ...]:
    """Those of each round, by Adam's method. There are none where that would take too long."""
    try:
        lure, known = plant.observed_lure, _with_operands(plant, known)
    except Obstacle:
        return ()
    rounds, directions = list[Floats](), 2 * len(known.low)
    cost = _LAGS * (directions * len(lure.owner) * (_FEW_KNOTS + 8) + 2e4)
    iterations = min(_ITERATIONS, int(_WORK / _ROUNDS / cost) - _KNOTS // _FEW_KNOTS)
    if not lure.count or iterations < _LEAST_ITERATIONS:
        return ()
    slopes = np.empty(0)
    for _ in range(_ROUNDS):
        problem = _Substitution(plant, x0, known, _FEW_KNOTS)
        if not rounds:
            chords = chord_slopes(lure, problem.z, problem.w)
            slopes = np.tile(chords, (_LAGS, directions, 1))
        steepest = np.abs(np.diff(problem.w, axis=0)[:, lure.owner] / np.diff(problem.z, axis=0))
        scale = np.nan_to_num(steepest, posinf=0).max(axis=0)
        scale = np.where(lure.is_factor, np.ptp(problem.z, axis=0)[lure.partner], scale)
        best, least = slopes.copy(), np.full(directions, np.inf)
        mean = square = np.zeros_like(slopes)
        for iteration in range(1, iterations + 1):
            bounds, lags = problem.backwards(slopes)
            is_better = bounds.max(axis=0) < least
            best[:, is_better], least = slopes[:, is_better], np.fmin(least, bounds.max(axis=0))
            gradient = np.nan_to_num(problem.gradient(slopes, bounds.argmax(axis=0), lags))
            mean, square = 0.6 * mean + 0.4 * gradient, 0.9 * square + 0.1 * gradient**2
            rate = 0.08 * (1.02 - iteration / iterations) * scale
            slopes = slopes - rate * mean / np.sqrt(square / (1 - 0.9**iteration) + 1e-300)
        rounds.append(slopes := best)
        before, known = known, narrowed(plant, x0, known, best)
        if ((known.high - known.low) >= 0.995 * (before.high - before.low)).all():
            break
    return tuple(rounds)
