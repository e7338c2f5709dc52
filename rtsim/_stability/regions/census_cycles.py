"""Recognise a cycle in a long path, and find its least period."""

from collections.abc import Callable

import numpy as np

from ..._validation import Floats
from .census_motion import FINE, Motion

# As shares of the orbit's size: how well a cycle must close, and how well a part of it must close
# to count instead. A path that alternates round a cycle closes better after two turns than one.
CLOSES, _ALSO_CLOSES = 1e-7, 1e-3
# The widest gap between the points of a flow's cycle, as such a share.
SPACING = 4e-3
_MOST_RETURNS, _MOST_POINTS, _PARTS = 32, 20_000, 16


def _least_period(gaps: Floats, closes: float = CLOSES) -> int | None:
    """From the distances to the start after 1, 2, ... turns."""
    if not (closing := np.flatnonzero(gaps <= closes)).size:
        return None
    turns = int(closing[0]) + 1
    return next(k for k in range(1, turns + 1) if not turns % k and gaps[k - 1] <= _ALSO_CLOSES)


def cycle_of_map(path: Floats, scale: Floats) -> Floats | None:
    """Its points in order. A near return of a chaotic path does not repeat, and so is no cycle."""
    gaps = np.abs((path[-2 : len(path) // 2 - 2 : -1] - path[-1]) / scale).max(axis=1)
    if (period := _least_period(gaps)) is None:
        return None
    half = path[len(path) // 2 :]
    repeats = np.abs((half - path[len(path) // 2 - period : -period]) / scale).max()
    return path[-period:] if repeats <= _ALSO_CLOSES else None


def _crossings(
    motion: Motion, x: Floats, span: float, height: Callable[[Floats], Floats], most_steps: int
) -> tuple[Floats, Floats]:
    """When and where the height of each path from x turns positive, which it does within `span`."""
    elapsed, members = np.zeros(len(x)), np.arange(len(x))
    for _ in range(12):
        times = np.arange(_PARTS + 2, dtype=float) * (span := span / _PARTS)
        heights = height(paths := motion.run(x, times, most_steps, FINE))
        row = (heights[:, 1:] > 0).argmax(axis=1)
        x, after, elapsed = paths[members, row], paths[members, row + 1], elapsed + times[row]
        below, above = heights[members, row], heights[members, row + 1]
        if not (above - below > 1e-4).any():
            break
    share = below / (below - above)
    return elapsed + share * span, x + share[:, None] * (after - x)


def period_of_flow(
    motion: Motion,
    path: Floats,
    spacing: float,
    scale: Floats,
    most_steps: int,
    closes: float = CLOSES,
) -> tuple[float, Floats] | None:
    """By the returns to a plane across the path; also a point on the cycle."""
    # A typical speed keeps the plane away from both a sudden jump and a near standstill.
    moves = np.linalg.norm(np.diff(path[: len(path) // 8 + 2], axis=0) / scale, axis=1)
    first = int(np.argsort(moves)[len(moves) // 2])
    origin, normal = path[first], motion.residual(path[first]) / scale
    if (moves[first] < 0.1) and moves[first] > 0:
        # Along a stiff or a sliding path, the chord is a better guide than the field.
        normal = (path[first + 1] - origin) / scale
    normal = normal / np.linalg.norm(normal) / scale

    def height(x: Floats) -> Floats:
        return np.asarray((x - origin) @ normal)

    heights = height(path)
    rows = first + 1 + np.flatnonzero((heights[first + 1 : -1] <= 0) & (heights[first + 2 :] > 0))
    if len(rows := rows[:_MOST_RETURNS]) < 2:
        return None
    delays, returns = _crossings(motion, path[rows], spacing, height, most_steps)
    gaps = np.abs((returns - origin) / scale).max(axis=1)
    if (turns := _least_period(gaps, closes)) is None:
        return None
    return float((rows[turns - 1] - first) * spacing + delays[turns - 1]), returns[turns - 1]


def points_of_cycle(
    motion: Motion, x: Floats, period: float, scale: Floats, most_steps: int
) -> Floats:
    """One turn in order, with more points wherever it moves fast."""
    times = np.linspace(0, period, 1025)
    for _ in range(16):
        points = motion.run(x[None], times, most_steps, FINE)[0]
        gaps = np.linalg.norm(np.diff(points, axis=0) / scale, axis=1) / np.sqrt(len(x) / 2)
        parts = np.clip(np.ceil(np.nan_to_num(gaps) / SPACING), 1, _PARTS).astype(int)
        if parts.max() == 1 or parts.sum() > _MOST_POINTS:
            break
        times = np.interp(np.arange(parts.sum() + 1), np.r_[0, parts.cumsum()], times)
    return np.asarray(points[:-1])
