"""Find the equilibria that paths approach, and decide early which paths end at them."""

from dataclasses import dataclass

import numpy as np
import scipy

from ..._validation import Floats, Integers, Mask
from ..equilibria import attracts_at
from ..roots import Root, classified, newton, pseudo_inverses, regular_radii
from .census_motion import Motion

# In widths of the region: a path that moves less is still, and points that are nearer are one.
STILL, SAME = 1e-7, 1e-5
_QUICK_STEPS, _DIRECTIONS = 10, 48
_LEVELS = 2.0 ** np.arange(-44, 32, 0.5)
_MOST_ROOTS = 4096
# The most that are held at once.
JACOBIAN_ENTRIES = 2**21


class Funnel:
    """An ellipsoid round a stable equilibrium, in which samples move as its linearisation does.

    It spares a slow pole its long approach. It rests on samples, and so proves nothing.
    """

    def __init__(self, motion: Motion, root: Root) -> None:
        self._motion, self._x, unit = motion, root.x, motion.unit
        self._slopes = motion.residual.jacobians(root.x[None])[0]
        slopes, identity = self._slopes * unit / unit[:, None], np.eye(len(unit))
        if motion.is_map:
            # Cayley's transform, without adding 1 to a small slope.
            slopes = np.linalg.solve(slopes + 2 * identity, slopes)
        gram = scipy.linalg.solve_continuous_lyapunov(slopes.T / np.abs(slopes).max(), -identity)
        weights, axes = np.linalg.eigh(gram)
        weights = np.sqrt(np.maximum(weights / weights[-1], 1e-16))
        self._whitening, widening = axes * weights / unit[:, None], (axes / weights).T * unit
        rounding = float(np.linalg.norm(root.radius @ np.abs(self._whitening)))
        self.radius = self._widest(widening, rounding)

    def _level(self, x: Floats) -> Floats:
        return np.asarray(np.linalg.norm((x - self._x) @ self._whitening, axis=-1))

    def _descends(self, x: Floats) -> Mask:
        """Whether the level falls at least half as fast as in the linearisation."""
        offsets = x - self._x
        steps = np.stack([self._motion.residual(x), offsets @ self._slopes.T]) @ self._whitening
        true, linear = np.vecdot(steps, 2 * offsets @ self._whitening + self._motion.is_map * steps)
        return np.asarray((true <= linear / 2) & (linear < 0))

    def _widest(self, widening: Floats, rounding: float) -> float:
        n = len(self._x)
        directions = np.random.default_rng(0).standard_normal((_DIRECTIONS // 2, n))
        directions = np.vstack([directions, np.eye(n)[:4], np.eye(n)[-4:]])[: 1 if n == 1 else None]
        offsets = directions / np.linalg.norm(directions, axis=1, keepdims=True) @ widening
        levels = _LEVELS[1e3 * rounding < _LEVELS]
        x = self._x + levels[:, None, None] * np.vstack([offsets, -offsets])
        passed = np.logical_and.accumulate(self._descends(x).all(axis=1))
        return float(levels[passed].max(initial=0)) / 2

    def holds(self, paths: Floats) -> Mask:
        last = self._level(paths[:, -1])
        inside = np.flatnonzero((last <= self.radius) & ~(is_held := last <= self.radius / 100))
        if len(inside):
            x = paths[inside, -1]
            has_fallen = (np.diff(self._level(paths[inside, -4:])) < 0).all(axis=1)
            on_the_way = np.stack([x, (x + self._x) / 2])
            is_held[inside] = has_fallen & self._descends(on_the_way).all(axis=0)
        return is_held


@dataclass(frozen=True, eq=False)
class RestPoint:
    root: Root
    attracts: bool | None
    funnel: Funnel | None

    def holds(self, motion: Motion, paths: Floats) -> Mask:
        if self.funnel is not None:
            return self.funnel.holds(paths)
        # Only a region without volume can lie on a saddle's stable manifold.
        if self.attracts is False and not motion.is_flat:
            return np.zeros(len(paths), bool)
        reach = 1e-12 if self.attracts is False else SAME / 10
        return np.asarray(motion.size(paths[:, -4:] - self.root.x).max(axis=1) <= reach)


class Rests:
    """The equilibria that are known so far."""

    def __init__(self, motion: Motion) -> None:
        self._motion, self._has_continuum = motion, False
        self.points: list[RestPoint] = []

    def _is_new(self, x: Floats, margin: Floats) -> Mask:
        if not self.points:
            return np.ones(len(x), bool)
        known = np.array([point.root.x for point in self.points])
        radii = np.array([point.root.radius for point in self.points])
        gaps = np.abs(x[:, None] - known) - 8 * radii - margin[:, None]
        return np.asarray((gaps > 0).any(axis=2).all(axis=1))

    def _promising(self, x: Floats) -> Floats:
        """Where a few plain Newton steps come to rest, away from the known equilibria."""
        motion, start = self._motion, x
        for _ in range(_QUICK_STEPS):
            inverses = pseudo_inverses(motion.residual.jacobians(x))[0]
            x = x - (step := (inverses @ motion.residual(x)[..., None])[..., 0])
            left, gone = motion.size(step) - 1e-12 * motion.size(x), motion.size(x - start)
            is_resting = left <= 1e-2 * gone + 1e-14
            if not (left > 1e-10 * gone).any():
                break
        margin = motion.unit * (8 * motion.size(step) + 1e-13 * gone)[:, None]
        return x[is_resting & self._is_new(x, margin)]

    def search(self, x: Floats) -> bool:
        """Whether Newton's method finds a new one from these states."""
        motion, count = self._motion, len(self.points)
        if count >= _MOST_ROOTS or not len(x := self._promising(x)):
            return False
        roots = newton(motion.residual, x)
        if self._has_continuum and np.isnan(regular_radii(motion.residual, roots)).all():
            return False
        for root in classified(motion.residual, roots, 1e3 * motion.largest_length):
            self._has_continuum |= not root.isolated
            if root.isolated and self._is_new(root.x[None], 8 * root.radius[None])[0]:
                attracts = attracts_at(motion.model, motion.residual, root)
                funnel = Funnel(motion, root) if attracts else None
                usable = funnel if funnel and funnel.radius else None
                self.points.append(RestPoint(root, attracts, usable))
        return len(self.points) > count

    def lie_among_others(self, x: Floats) -> Mask:
        """For states that are still: whether they are on a continuum of equilibria."""
        if not self._has_continuum:
            return np.zeros(len(x), bool)
        residual, found = self._motion.residual, []
        for part in np.array_split(x, min(len(x), 1 + x.size * x.shape[1] // JACOBIAN_ENTRIES)):
            is_near = self._motion.size((roots := newton(residual, part)) - part) <= SAME
            found.append(is_near & np.isnan(regular_radii(residual, roots)[:, 0]))
        return np.concatenate(found)


def near_singular_rest(motion: Motion, x: Floats) -> Mask:
    """Whether one short Newton step cancels the residual, though the Jacobian is singular.

    On a continuum of multiple roots, as in chemical kinetics, further steps would stray along it.
    """
    (value, error), slopes = motion.residual.with_error(x), motion.residual.jacobians(x)
    is_regular, slopes = pseudo_inverses(slopes)[1], slopes * motion.unit
    rows = np.maximum(np.abs(slopes).max(axis=2, keepdims=True), 1e-290)
    step = np.linalg.pinv(slopes / rows, 1e-12) @ (value[..., None] / rows)
    cancels = np.abs(value - (slopes @ step)[..., 0]) <= 1e-2 * np.abs(value) + 8 * error
    return np.asarray(~is_regular & cancels.all(axis=1) & (np.abs(step).max(axis=(1, 2)) < SAME))


def are_pinned(motion: Motion, x: Floats, extents: Floats, spans: Floats) -> Mask:
    """Whether a flow keeps still where its field is not zero: a jump pushes from both sides."""
    if motion.is_map or not motion.graph.kinks:
        return np.zeros(len(x), bool)
    nudge = 1e-8 * motion.unit * np.random.default_rng(0).standard_normal(x.shape[1])
    above, below, farther = (motion.residual(x + side * nudge) for side in (1, -1, 100))
    jumps = motion.size(above - below)
    is_jump = jumps > 10 * motion.size(farther - above)
    return np.asarray(is_jump & (extents < STILL * jumps * spans) & (jumps * spans > 1e-3))


def clusters(motion: Motion, x: Floats) -> list[Integers]:
    """The indices of resting states, cut wherever a wide gap parts two crowds."""
    found, pending = [], [np.arange(len(x))] if len(x) else []
    while pending:
        members = pending.pop()
        ordered = np.sort(x[members] / motion.unit, axis=0)
        gaps = np.diff(ordered, axis=0)[4:-4]
        least = max(SAME, np.ptp(ordered, axis=0).max() * max(0.05, 40 / len(members)))
        if not gaps.size or gaps.max() <= least:
            found.append(members)
            continue
        row, axis = np.unravel_index(gaps.argmax(), gaps.shape)
        is_below = x[members, axis] / motion.unit[axis] <= ordered[row + 4, axis]
        pending += [members[is_below], members[~is_below]]
    return found
