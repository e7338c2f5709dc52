"""Bounds from impulse responses, with each nonlinearity a line and a bounded residual.

Ranges of the operands and the states are assumed. If the responses to the input and the residuals
keep strictly within them, no path can be the first to leave.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._algebras.balls import EPSILON, Ball, round_up
from ..._algebras.interval import Range
from ..._algebras.zonotopes import boxes
from ..._validation import Floats
from ..proofs.skeleton import Obstacle
from .lure import Lure
from .system import Plant

_KNOTS, _BLOCK, _FADED = 512, 256, 1e-9
# In products. The first is for one bound, and the second for the whole search.
_MOST_WORK, _SEARCH_WORK = 4e8, 4e9
# A flow's step, times the norm of its matrix.
_STEP, _TERMS = 0.125, 14


def as_ball(ranges: Range) -> Ball:
    middle = ranges.low / 2 + ranges.high / 2
    return Ball(middle, round_up(np.maximum(ranges.high - middle, middle - ranges.low)))


def targets_of(lure: Lure) -> Ball:
    """The operands, the states and the outputs, as rows."""
    states = Ball.of(np.eye(lure.states, lure.results.mid.shape[1]))
    return Ball.stack([lure.operands, states, lure.results[lure.states :]])


def chord_slopes(lure: Lure, z: Floats, w: Floats) -> Floats:
    slopes = np.nan_to_num((w[-1] - w[0])[lure.owner] / (z[-1] - z[0]), posinf=0, neginf=0)
    middles = (z.min(axis=0) + z.max(axis=0)) / 2
    return np.asarray(np.where(lure.is_factor, middles[lure.partner], slopes))


def _exponential(A: Floats) -> Ball:
    """For a norm of at most 1/4."""
    total = term = Ball.of(np.eye(len(A)))
    for order in range(1, _TERMS):
        term = term @ Ball.of(A) * Ball(np.array(1 / order), np.array(EPSILON))
        total += term
    return Ball(total.mid, total.rad + 2 * 0.25**_TERMS / math.factorial(_TERMS))


class _Linear(NamedTuple):
    """The next y, or its rate, is ``A y + c + B v``, for |v| <= 1. It starts at 0, and |y| <= 1."""

    A: Floats
    B: Floats
    c: Floats
    is_flow: bool

    def extremes(self, rows: Floats) -> tuple[Floats, float]:
        """The greatest values of ``-rows y`` and of ``rows y`` at any time, and the work done."""
        A, B, c, is_flow = self
        n, h = len(A), 2.0 ** np.floor(np.log2(_STEP / (np.abs(A).sum(axis=1).max() + 1e-300)))
        poles, cost = np.linalg.eigvals(A), len(rows) * n * (3 * n + B.shape[1] + 20)
        decay = h * poles.real.max() if is_flow else np.log(max(np.abs(poles).max(), 0.5))
        if not decay < 0 or (needed := np.log(_FADED) / decay * cost) > _MOST_WORK:
            raise Obstacle("its linear part is not stable, or dies out too slowly")
        h /= 4 if 100 * needed < _MOST_WORK else 1
        step = _exponential(h * A) if is_flow else Ball.of(A)
        block, leap = rows[None], step.mid
        while len(block) < _BLOCK and np.abs(block[-1]).max() > _FADED * np.abs(rows).max():
            block, leap = np.concatenate([block, block @ leap]), leap @ leap
        drives = np.abs(B).max(axis=0).sum() + np.abs(c).max()
        rounding = (step.rad + (n + 2) * EPSILON * np.abs(step.mid)).sum(axis=1)
        total, most, slack, work = np.zeros((2, len(rows))), 0.0, 0.0, 0.0
        while True:
            following = block @ leap
            r = np.concatenate([block, following[:1]])
            rises = np.abs(r @ B).sum(axis=2)[:, None] + np.array([[-1], [1]]) * (r @ c)[:, None]
            # What each row lacks of the exact image of the row before, times the largest y.
            defects = (np.abs(block @ step.mid - r[1:]).sum(axis=2) + np.abs(block) @ rounding).sum(
                0
            )
            sizes = np.abs(r).sum(axis=(0, 2)) * drives * (h if is_flow else 1)
            slack += defects + (n + B.shape[1] + 4 * _BLOCK) * EPSILON * sizes
            within, gains = 0.0, rises[:-1]
            if is_flow:
                # The trapezoid's error, and how far the integral may peak within a step.
                bends = np.abs(block @ (A @ A)).sum(axis=(0, 2)) * np.exp(2 * _STEP) * h**2 / 8
                slack += (h * drives) * (bends + defects)
                gains = h * (rises[:-1] + rises[1:]) / 2
                peaks = h / 4 * np.maximum(np.minimum(rises[:-1], -rises[1:]), 0)
                within = np.maximum(-gains, 0) + peaks
            totals = total + np.cumsum(gains, axis=0)
            total, most = totals[-1], np.maximum(most, (totals + within).max(axis=0))
            slack += 2 * EPSILON * len(block) * np.abs(totals).max(axis=(0, 1))
            block, tail, work = following, np.abs(r[-1]).sum(axis=1), work + cost * len(block)
            if (tail <= _FADED * np.abs(rows).sum(axis=1)).all() or work > 2 * _MOST_WORK:
                return round_up(most + slack + tail), work


def _implied(plant: Plant, x0: Floats, assumed: Range) -> tuple[Range, float]:
    """The ranges of all targets that follow from those of the operands and the states."""
    lure, n = plant.observed_lure, plant.dim
    count, first = len(lure.owner), lure.first_w
    z, w, pad = lure.samples(assumed[:count], _KNOTS)
    slopes = chord_slopes(lure, z, w)
    gaps = w - lure.summed(slopes * z)
    pad = pad + 8 * EPSILON * (np.abs(w) + lure.summed(np.abs(slopes * z))).max(axis=0)
    ranges = Range(
        np.r_[plant.inputs.low, 1, gaps.min(axis=0) - pad],
        np.r_[plant.inputs.high, 1, gaps.max(axis=0) + pad],
    )
    if not np.isfinite([ranges.low, ranges.high]).all():
        raise Obstacle("a function has no finite value on the ranges")

    # The same variables, with the residuals in place of w.
    unit = Ball.of(np.eye(first + lure.count))
    lines = np.zeros(unit.mid.shape[:1] + slopes.shape)
    lines[first + lure.owner, np.arange(count)] = slopes
    closed, feedback = unit, Ball.of(lines) @ lure.operands
    for _ in range(lure.depth):
        closed = unit + feedback @ closed
    motion, targets = lure.results[:n] @ closed, targets_of(lure) @ closed
    states = assumed[count : count + n]
    reach = round_up(np.maximum(states.high - x0, x0 - states.low))
    scale, others = 2.0 ** np.ceil(np.log2(reach)), as_ball(ranges)
    at_start, sizes = Ball.of(np.r_[x0, others.mid]), np.r_[scale, others.rad]

    drift = motion @ at_start - Ball.of(x0 * (not plant.is_flow))
    doubt = round_up(drift.rad + motion.rad @ sizes)
    B = np.hstack([round_up(others.rad) * motion.mid[:, n:], np.diag(doubt)])
    doubt = 4 * EPSILON * np.abs(B).sum(axis=1)
    B[:, -n:] += np.diag(doubt)
    A, B, c = (part / scale[:, None] for part in (motion.mid[:, :n] * scale, B, drift.mid[:, None]))
    (below, above), work = _Linear(A, B, c[:, 0], plant.is_flow).extremes(
        targets.mid[:, :n] * scale
    )
    start = targets @ at_start
    direct = start.rad + targets.rad @ sizes + np.abs(targets.mid[:, n:]) @ others.rad
    low, high = (round_up(side + direct + EPSILON * np.abs(start.mid)) for side in (below, above))
    return Range(start.mid - low, start.mid + high), work + 3e6


class Impulse(NamedTuple):
    assumed: Range

    @np.errstate(all="ignore")
    def proved(self, plant: Plant, x0: Floats) -> Range | None:
        """The ranges of the operands, the states and the outputs."""
        found, _ = _implied(plant, x0, self.assumed)
        return found if _is_within(found, self.assumed) else None


def _is_within(found: Range, assumed: Range) -> bool:
    inner = found[: len(assumed.low)]
    return bool(((assumed.low < inner.low) & (inner.high < assumed.high)).all())


def _widened(ranges: Range, share: float) -> Range:
    margin = share * (ranges.high - ranges.low) + 1e-9 * ranges.size + 1e-12 * ranges.size.max()
    return Range(ranges.low - margin - 1e-100, ranges.high + margin + 1e-100)


@np.errstate(all="ignore")
def impulse_bounds(plant: Plant, x0: Floats, reached: Floats) -> Impulse:
    """The ranges grow from those of some `reached` states until they close, and then narrow."""
    lure, values = plant.observed_lure, reached
    if lure.count:
        values = np.hstack(
            [lure.of_operands.images(boxes(Range(reached, reached)))[..., 1], values]
        )
    assumed, best, work = _widened(Range(values.min(axis=0), values.max(axis=0)), 0.01), None, 0.0
    margin, count = 0.02, values.shape[1]
    while (
        work < _SEARCH_WORK and margin > 1e-5 and assumed.size.max() < 1e6 * (1 + abs(values).max())
    ):
        try:
            found, cost = _implied(plant, x0, assumed)
        except Obstacle:
            if best is None:
                raise
            break
        work += cost * (1 if best is None else 4) + 3e7
        if _is_within(found, assumed):
            is_settled = (
                (assumed.high - assumed.low) < (1 + 3 * margin) * (found.high - found.low)[:count]
            ).all()
            best, margin = assumed, margin / (3 if is_settled else 1)
        elif best is not None:
            found = found[:count] | assumed
        assumed = _widened(found[:count], margin)
    if best is None:
        raise Obstacle("the ranges of its nonlinearities keep growing")
    return Impulse(best)
