"""Follow a curve of equilibria while the input moves along a line, round folds and kinks.

A point is the state and then the position on that line, from 0 to 1. The method is continuation
by arc length, with Gauss-Newton corrections (Allgower and Georg, 1990, chapter 3).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._validation import Floats
from .residual import Residual

_CORRECTIONS, _CONVERGED, _SINGULAR = 12, 1e-11, 1e-12
# A step may turn by about 10°, unless it is already this share of the longest, as at a kink.
_STRAIGHT, _SHORT, _SHORTEST = 0.985, 1 / 64, 1e-6
# A branch ends this many spreads away from the known equilibria, or at its second fold out there.
_FARTHEST, _FAR_FOLDS = 20, 2
_MOST_LENGTH = 100


class Point(NamedTuple):
    z: Floats
    is_fold: bool = False


class Tracer:
    """The input runs from `first` to `last`. The `known` points give the states their scales."""

    def __init__(
        self, residual: Residual, first: Floats, last: Floats, known: Floats, step: float
    ) -> None:
        self._free, self._first, self._last = residual.with_free_input(), first, last
        self._has_kinks = residual.has_kinks
        self._step, self._low, self._high = step, known.min(axis=0), known.max(axis=0)
        spreads = (self._high - self._low)[:-1]
        sizes = np.abs(known[:, :-1]).max(axis=0)
        widest = spreads.max() if (spreads > 1e-9 * sizes).any() else sizes.max() or 1
        is_spread = spreads > np.maximum(1e-9 * sizes, 1e-14 * widest)
        self.spreads = np.append(np.where(is_spread, spreads, widest), 1)

    def input_at(self, position: float) -> Floats:
        between = self._first + position * (self._last - self._first)
        return self._last if position == 1 else between

    def _linearised(self, z: Floats) -> tuple[Floats, Floats, bool]:
        """The Jacobian and the residual, scaled, and whether the residual is only rounding."""
        point, n = np.r_[z[:-1], self.input_at(z[-1])], len(z) - 1
        (value, error), slopes = self._free.with_error(point), self._free.jacobians(point[None])[0]
        slopes = np.column_stack([slopes[:, :n], slopes[:, n:] @ (self._last - self._first)])
        slopes *= self.spreads
        rows = np.where((rows := np.abs(slopes).max(axis=1)) > 0, rows, 1)
        return slopes / rows[:, None], value / rows, bool((np.abs(value) <= error).all())

    def corrected(self, z: Floats, holds_input: bool = False) -> Floats | None:
        """The nearest point of the curve, if Newton's method finds it."""
        z, free, was_small = z.copy(), len(z) - holds_input, False
        for _ in range(_CORRECTIONS):
            slopes, value, is_root = self._linearised(z)
            if is_root or (was_small and np.abs(value).max() <= _CONVERGED):
                return z
            if not np.isfinite(value).all() or not np.isfinite(slopes).all():
                return None
            step = np.linalg.lstsq(slopes[:, :free], value, _SINGULAR)[0]
            z[:free] -= step * self.spreads[:free]
            was_small = np.abs(step).max() <= _CONVERGED
        return None

    def tangent(self, z: Floats, heading: Floats) -> Floats:
        """The unit tangent that is nearest to `heading`, in units of the spreads."""
        _, singular, axes = np.linalg.svd(np.nan_to_num(self._linearised(z)[0]))
        flat = axes[np.append(singular <= _SINGULAR, True)]
        found = flat.T @ (flat @ heading)
        length = np.linalg.norm(found)
        return np.asarray(found / length if length > 1e-9 else flat[-1])

    def distance(self, a: Floats, b: Floats) -> float:
        return float(np.linalg.norm((a - b) / self.spreads))

    def _stepped(self, z: Floats, heading: Floats, length: float) -> Floats | None:
        """The next point, which is at an end of the line if the step would pass that."""
        guess = z + length * heading * self.spreads
        reached = self.corrected(guess) if 0 <= guess[-1] <= 1 else guess
        if reached is not None and not 0 <= reached[-1] <= 1:
            end = float(reached[-1] > 1)
            guess = z + (reached - z) * (end - z[-1]) / (reached[-1] - z[-1])
            reached = self.corrected(np.append(guess[:-1], end), holds_input=True)
        is_near = reached is not None and self.distance(reached, guess) <= length / 2
        return reached if is_near else None

    def _orientation(self, z: Floats, heading: Floats) -> float:
        """It keeps its sign along a curve, except where another one crosses."""
        slopes = np.nan_to_num(self._linearised(z)[0])
        return float(np.linalg.slogdet(np.vstack([slopes, heading]))[0])

    def _past_obstacle(
        self, z: Floats, heading: Floats, orientation: float
    ) -> tuple[Floats, Floats] | None:
        """At a kink the curve may turn by any angle. Through a crossing it goes straight on."""
        ways = [heading]
        if self._has_kinks:
            beyond = z + 8 * _SHORTEST * self._step * heading * self.spreads
            way = self.tangent(beyond, heading)
            way *= self._orientation(beyond, way) * orientation or 1
            ways = [way, heading] if way @ heading > 1e-9 - 1 else ways
        for way in ways:
            reached = self._stepped(z, way, _SHORT * self._step)
            if reached is not None and (turned := self.tangent(reached, way)) @ way > 0.9:
                return reached, turned
        return None

    def _fold(self, z: Floats, heading: Floats, length: float) -> Floats:
        """Where the input turns back, which it does within `length`."""
        way = np.sign(heading[-1])
        while (length := length / 2) > 1e-2 * _SHORTEST * self._step:
            if (reached := self._stepped(z, heading, length)) is not None:
                turned = self.tangent(reached, heading)
                if turned[-1] * way > 0 and turned @ heading > 0.9:
                    z, heading = reached, turned
        return z

    def _outside(self, z: Floats) -> float:
        beyond = np.maximum(z - self._high, self._low - z) / self.spreads
        return max(float(beyond[:-1].max()), 0)

    def _steps(self, z: Floats, heading: Floats) -> Iterator[Point]:
        length, way, orientation = self._step, np.sign(heading[-1]), self._orientation(z, heading)
        listed = z
        while not (z[-1] == 0 and heading[-1] < 0) and not (z[-1] == 1 and heading[-1] > 0):
            reached = self._stepped(z, heading, length)
            turned = heading if reached is None else self.tangent(reached, heading)
            is_sharp = turned @ heading < (_STRAIGHT if length > _SHORT * self._step else 0.7)
            # A step that lands on the other leg of a hairpin shows only in its orientation.
            if reached is None or is_sharp or self._orientation(reached, turned) * orientation < 0:
                if (length := length / 2) >= _SHORTEST * self._step:
                    continue
                if (past := self._past_obstacle(z, heading, orientation)) is None:
                    yield from [Point(z)] * (z is not listed)
                    return
                (reached, turned), length = past, _SHORT * self._step
                orientation = self._orientation(reached, turned)
            if abs(turned[-1]) > 1e-9:
                if turned[-1] * way < 0:
                    yield Point(self._fold(z, heading, length), True)
                way = np.sign(turned[-1])
            if reached[-1] in (0, 1) or self.distance(reached, listed) > _SHORT * self._step / 2:
                yield Point(listed := reached)
            z, heading = reached, turned
            length = min(2 * length, self._step * (1 + 4 * self._outside(z)))

    def _half(self, start: Floats, heading: Floats) -> tuple[list[Point], bool]:
        """The points after `start`, and whether they close a loop."""
        points, far_folds = [Point(start)], 0
        for point in self._steps(start, heading):
            chord = np.array([points[-1].z, point.z])
            is_same_way = np.diff(chord, axis=0)[0] / self.spreads @ heading > 0
            if len(points) > 8 and is_same_way and self.passes(chord, start):
                return [*points[1:], Point(start)], True
            if point.is_fold and self.distance(*chord) < _SHORTEST:
                points[-1] = Point(points[-1].z, True)
            else:
                points.append(point)
            far_folds += point.is_fold and self._outside(point.z) > 0.5
            is_long = len(points) > _MOST_LENGTH / self._step
            if is_long or far_folds >= _FAR_FOLDS or self._outside(point.z) > _FARTHEST:
                break
        return points[1:], False

    def branch(self, start: Floats) -> list[Point]:
        """In order, from the end with the lower input."""
        heading = self.tangent(start, np.eye(len(start))[-1])
        onward, is_closed = self._half(start, heading)
        backward = [] if is_closed else self._half(start, -heading)[0]
        points = [*backward[::-1], Point(start), *onward]
        return points if points[0].z[-1] <= points[-1].z[-1] else points[::-1]

    def passes(self, curve: Floats, z: Floats) -> bool:
        """Whether the chords of a traced curve pass through z, up to their own error."""
        offsets, chords = (z - curve[:-1]) / self.spreads, np.diff(curve, axis=0) / self.spreads
        lengths = np.linalg.norm(chords, axis=1)
        shares = np.clip(np.nan_to_num(np.vecdot(offsets, chords) / lengths**2), 0, 1)
        gaps = np.linalg.norm(offsets - shares[:, None] * chords, axis=1)
        return bool((gaps <= np.maximum(0.05 * lengths, _SHORT * self._step)).any())
