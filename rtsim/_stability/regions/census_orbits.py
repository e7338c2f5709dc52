"""Follow one path that keeps moving, and name the set that it ends on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from ..._validation import Floats, Mask
from .census_cycles import SPACING, cycle_of_map, period_of_flow, points_of_cycle
from .census_motion import FINE, Motion

_FEWEST_SAMPLES, _MOST_SAMPLES, _MOST_VALUES = 256, 2**18, 2**22
_CLOUD_POINTS, _FOLLOWERS, _GLIMPSES = 8192, 16, 96
# So many swings must be seen before a path is said not to repeat.
_FEWEST_SWINGS, _FEWEST_CHAOTIC_SWINGS = 12, 48


@dataclass(frozen=True, eq=False)
class Orbit:
    """A cycle, or a cloud of points on another set. Distances are in units of `scale`."""

    points: Floats
    scale: Floats
    # A path is on the set once it stays this near to the points.
    reach: float
    period: float | None = None
    # If not, paths beside it keep their distance, as in a conservative system.
    isolated: bool = True

    @cached_property
    def _scaled(self) -> Floats:
        return np.asarray((self.points - self.points[0]) / self.scale)

    @cached_property
    def _tree(self) -> Any:
        return scipy.spatial.KDTree(self._scaled)

    def distance(self, x: Floats, most: float = np.inf) -> Floats:
        """It may be infinite where it is above `most`."""
        z = np.clip(np.nan_to_num((x - self.points[0]) / self.scale, nan=1e9), -1e9, 1e9)
        if len(self.points) > 16 and (x.shape[-1] <= 8 or self.period is not None):
            return np.asarray(self._tree.query(z, distance_upper_bound=most)[0])
        rows, lengths = z.reshape(-1, z.shape[-1]), np.vecdot(self._scaled, self._scaled)
        parts = np.array_split(rows, 1 + len(rows) * len(lengths) // 2**20)
        nearest = np.hstack([(lengths - 2 * part @ self._scaled.T).argmin(1) for part in parts])
        return np.asarray(np.linalg.norm(z - self._scaled[nearest].reshape(z.shape), axis=-1))

    def holds(self, paths: Floats) -> Mask:
        near = np.arange(len(paths))
        for row in range(1, 5 if self.period else 3):
            near = near[self.distance(paths[near, -row], 2 * self.reach) <= self.reach]
        return np.isin(np.arange(len(paths)), near)

    def _share_on(self, other: "Orbit") -> float:
        distances = other.distance(self.points[:: len(self.points) // 64 + 1])
        return float(np.mean(distances <= other.reach))

    def is_same_as(self, other: "Orbit") -> bool:
        """Orbits that are not isolated all count as one family."""
        if not (self.isolated and other.isolated):
            return self.isolated == other.isolated
        if self.period is None and other.period is None:
            return max(self._share_on(other), other._share_on(self)) > 0.5
        return None not in (self.period, other.period) and self._share_on(other) > 0.9

    def joined_with(self, other: "Orbit") -> "Orbit":
        if self.period is not None or not self.isolated or len(self.points) > 4 * _CLOUD_POINTS:
            return self
        return replace(self, points=np.vstack([self.points, other.points]))


def _late_and_early(values: Floats) -> tuple[Floats, Floats]:
    """Means of the halves. Smooth weights make them converge fast unless the path is chaotic."""
    age = (np.arange(half := len(values) // 2) + 0.5) / half
    weights = np.exp(-1 / (age * (1 - age)))
    return weights @ values[-half:] / weights.sum(), weights @ values[:half] / weights.sum()


def _change(path: Floats, scale: Floats) -> float:
    """How far the path's mean and variance move from its first half to its second."""
    z = (path - path.mean(axis=0)) / scale
    late, early = _late_and_early(np.hstack([z, z**2]))
    return float(np.abs(late - early).max())


class Follower:
    """One long look at a path. `pace` is the time that a step of the crowd covers."""

    def __init__(self, motion: Motion, span: float, pace: float) -> None:
        self._motion, self._rng = motion, np.random.default_rng(0)
        most = min(_MOST_SAMPLES if motion.is_map else 2**14, _MOST_VALUES // motion.model.dim)
        spacing = 1 if motion.is_map else pace / 2
        count = int(np.clip(span / spacing, _FEWEST_SAMPLES, most))
        self._times, self._most_steps = spacing * np.arange(count + 1.0), 16 * count
        self._wait_steps = int(max(self._most_steps, 32 * span / pace))
        self._wait = np.array([0, max(span, self._times[-1])])

    def _paths(self, x: Floats) -> Floats:
        """Samples of each path, at times that no period divides."""
        shares = np.r_[0, np.sort(self._rng.uniform(size=_GLIMPSES))]
        return self._motion.run(x, shares * self._times[-1], self._most_steps)[:, 1:]

    def _nudged(self, x: Floats, scale: Floats, distance: float) -> Floats:
        offsets = self._rng.standard_normal((_FOLLOWERS // 2, len(x)))
        offsets *= distance * scale / np.linalg.norm(offsets, axis=1, keepdims=True)
        return x + np.vstack([offsets, -offsets])

    def _with_neighbours(self, orbit: Orbit) -> Orbit | None:
        """None if the paths beside it leave, and not `isolated` if they keep their distance."""
        offset = min(16 * orbit.reach, 0.1)
        distances = orbit.distance(self._paths(self._nudged(orbit.points[-1], orbit.scale, offset)))
        early, late = (half.mean(axis=1) for half in np.split(distances, 2, axis=1))
        returns = (late <= orbit.reach) | (late < early / 2)
        stays_beside = ~returns & (late < 8 * offset) & (np.abs(np.log(late / early)) < 0.2)
        if stays_beside.mean() > (0.5 if returns.mean() > 0.2 else 0.2):
            return replace(orbit, isolated=False)
        # A wide offset may merely have left a narrow basin.
        return orbit if returns.any() or offset > 1e-2 else None

    def _cycle(self, path: Floats, scale: Floats) -> Orbit | None:
        motion, steps = self._motion, self._most_steps
        if motion.is_map:
            points = cycle_of_map(path, scale)
            return None if points is None else Orbit(points, scale, 1e-4, len(points))
        if (found := period_of_flow(motion, path, self._times[1], scale, steps)) is None:
            return None
        period, x = found
        points = points_of_cycle(motion, x, period, scale, steps)
        return Orbit(points, scale, SPACING * np.sqrt(len(x) / 2), period)

    def _cloud(self, paths: Floats, scale: Floats) -> Orbit:
        """Points that are held out show how near to the others a path on the set comes."""
        points = self._rng.permutation(paths.reshape(-1, paths.shape[-1]))
        held = len(points) // 16
        cloud = Orbit(points[held : held + _CLOUD_POINTS], scale, 0)
        reach = 1.5 * np.quantile(cloud.distance(points[: min(held, 256)]), 0.99)
        return replace(cloud, reach=max(float(reach), 1e-3))

    def _chaos(self, path: Floats, scale: Floats) -> Orbit | None:
        """If paths from nearly one point part, and yet all keep roaming the same set."""
        motion, x = self._motion, self._nudged(path[-1], scale, 1e-6)
        x = motion.run(x, self._wait, self._wait_steps)[:, -1]
        if not np.ptp(x / scale, axis=0).max() > 1e-2:
            return None
        count = min(len(self._times) - 1, _CLOUD_POINTS // _FOLLOWERS)
        times = self._times[:: (len(self._times) - 1) // count if not motion.is_map else 1]
        paths = motion.run(x, times[: 4 * count + 1], self._most_steps)
        sizes = np.ptp(paths[:, -len(paths[0]) // 4 :] / scale, axis=1).max(axis=1)
        if not (np.abs(paths - path[-1]) <= 2 * scale).all() or sizes.min() < 0.3 * sizes.max():
            return None
        # Transient chaos ends on a cycle, which repeats where chaos does not.
        if motion.is_map and any(cycle_of_map(own, scale) is not None for own in paths):
            return None
        return self._cloud(paths, scale)

    def orbit_from(self, x: Floats) -> Orbit | None:
        motion = self._motion
        x = motion.run(x[None], self._wait, self._wait_steps, FINE)[:, -1]
        if not np.isfinite(x).all():
            return None
        path = motion.run(x, self._times, self._most_steps, FINE)[0]
        extents, size = np.ptp(path, axis=0), float(motion.size(np.ptp(path, axis=0)))
        # What is left of a path that has settled is the integrator's error.
        if (
            not np.isfinite(size)
            or not (extents > 1e-9 * np.abs(path).max(axis=0) + 1e-13 * motion.unit).any()
        ):
            return None
        scale = np.maximum(extents, 0.05 * size * motion.unit)
        if (cycle := self._cycle(path, scale)) is not None:
            return self._with_neighbours(cycle) if len(cycle.points) > 1 else None
        is_above = path > path.mean(axis=0)
        swings = (
            (is_above[1:] & ~is_above[:-1]).sum(axis=0)[extents >= size * motion.unit / 2].min()
        )
        if swings < _FEWEST_SWINGS or (change := _change(path, scale)) > 0.2:
            return None
        if swings >= _FEWEST_CHAOTIC_SWINGS and (chaos := self._chaos(path, scale)) is not None:
            return chaos
        if change > 1e-6 or self._nears_a_cycle(path, scale):
            return None
        # Near a resonance the path creeps, and may not yet have been all the way round.
        early = self._cloud(path[: len(path) // 2], scale)
        if early.distance(path[-64:]).max() > 2 * early.reach:
            return None
        return self._with_neighbours(self._cloud(path, scale))

    def _nears_a_cycle(self, path: Floats, scale: Floats) -> bool:
        """Whether it almost closes, or keeps to a few spots, and so may yet repeat."""
        if self._motion.is_map:
            return len(np.unique(np.round(path[len(path) // 2 :] / scale * 300), axis=0)) < 64
        loosely = self._times[1], scale, self._most_steps, 1e-4
        return period_of_flow(self._motion, path, *loosely) is not None
