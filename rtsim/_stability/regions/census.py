"""Run a crowd of starts for ever longer spans, and take out those whose end is known."""

from dataclasses import dataclass

import numpy as np

from ..._validation import Floats, Integers
from .census_escape import FAR, drifts_away
from .census_motion import Mask, Motion
from .census_orbits import Follower, Orbit
from .census_rest import STILL, RestPoint, Rests, are_pinned

# The ends that are no one attractor. Any other is an index into `Census.ends`.
UNDECIDED, UNDEFINED, ESCAPED, RESTING = -1, -2, -3, -4
# The times of a span that are looked at. They are uneven, so that no period divides them.
_SHARES = np.array([0, 5, 12, 16, 25, 31, 34, 42, 47]) / 47
# The first starts find the attractors, so that the others stop as soon as they reach one.
_SCOUTS, _BATCH_VALUES = 512, 2**19
# The row operations that a start may take on average, and the limits on that in steps.
_WORK_PER_START, _MAP_STEPS, _FLOW_STEPS = 3e7, (2**11, 2**16), (2**9, 2**12)
# Fewer members than this cost as much as this many, because of the lanes and of Python.
_FEWEST_CHARGED = 32
_MOST_ROUNDS, _MOST_ORBITS, _MOST_CLOUDS = 60, 256, 12


@dataclass
class _Crowd:
    """The members that are still undecided, and what the last spans showed of them."""

    members: Integers
    paths: Floats
    # For each of the last three spans, the latest last: the extent, and the farthest distance.
    extents: Floats
    radii: Floats

    def drop(self, gone: Mask) -> None:
        if gone.any():
            for name, values in vars(self).items():
                setattr(self, name, values[~gone])

    def __len__(self) -> int:
        return len(self.members)


class Census:
    def __init__(self, motion: Motion, starts: Floats, effort: float) -> None:
        self.motion, self._rests = motion, Rests(motion)
        self.ends: list[RestPoint | Orbit] = []
        self.labels, self.last = np.full(len(starts), UNDECIDED), starts.copy()
        limits = _MAP_STEPS if motion.is_map else _FLOW_STEPS
        self._steps_per_start = effort * float(np.clip(_WORK_PER_START / motion.step_cost, *limits))
        self._first_span, self._rng = motion.first_span(starts), np.random.default_rng(0)
        batch = max(_BATCH_VALUES // starts.shape[1], _SCOUTS)
        for members in np.split(np.arange(len(starts)), range(_SCOUTS, len(starts), batch)):
            self._follow(members)

    def _settle(self, crowd: _Crowd, done: Mask, label: int) -> None:
        self.labels[crowd.members[done]] = label
        self.last[crowd.members[done]] = crowd.paths[done, -1]
        crowd.drop(done)

    def _settle_where(self, crowd: _Crowd, places: Integers, label: int) -> None:
        self._settle(crowd, np.isin(np.arange(len(crowd)), places), label)

    def _follow(self, members: Integers) -> None:
        motion, span = self.motion, self._first_span
        history = np.full((2, len(members), 3), np.nan)
        crowd = _Crowd(members, self.last[members, None], *history)
        left = self._steps_per_start * max(len(members), 8 * _FEWEST_CHARGED)
        for round_number in range(_MOST_ROUNDS):
            charged = max(len(crowd), _FEWEST_CHARGED)
            times = np.round(span * _SHARES) if motion.is_map else span * _SHARES
            most_steps = int(max(4 * left / charged, self._steps_per_start))
            steps = self._advance(crowd, times, most_steps)
            left -= steps * charged
            self._capture(crowd, 0)
            self._find_rests(crowd, span)
            is_outside = (crowd.radii[:, -1] > 2) & (crowd.radii[:, -1] > 1.2 * crowd.radii[:, -2])
            self._find_drifts(crowd, np.flatnonzero(is_outside), times, most_steps, 4)
            self._find_orbits(crowd, span, steps)
            if not len(crowd):
                return
            is_last = round_number == _MOST_ROUNDS - 1 or span > 1e280
            if is_last or left < steps * max(len(crowd), _FEWEST_CHARGED):
                return self._judge_by_trend(crowd, times, most_steps)
            span *= 2 if steps > 16 else 4

    def _advance(self, crowd: _Crowd, times: Floats, most_steps: int) -> float:
        """It takes out the members that fail or go far, and gives the others' mean steps."""
        motion, starts = self.motion, crowd.paths[:, -1]
        stretch = motion.run(starts, times, most_steps)
        crowd.paths = paths = stretch.x
        low, high = np.fmin.reduce(paths, axis=1), np.fmax.reduce(paths, axis=1)
        radii = motion.size(np.maximum(high - motion.centre, motion.centre - low))
        crowd.extents = np.column_stack([crowd.extents[:, 1:], motion.size(high - low)])
        crowd.radii = np.column_stack([crowd.radii[:, 1:], radii])
        is_far = np.maximum(high, -low).max(axis=1) > FAR * motion.largest_length
        has_failed = ~np.isfinite(paths[:, -1]).all(axis=1)
        labels = np.where(is_far, ESCAPED, np.where(stretch.gave_up, UNDECIDED, UNDEFINED))
        labels[stretch.gave_up & self._keep_growing(crowd)] = ESCAPED
        if len(unclear := np.flatnonzero(has_failed & (labels == UNDEFINED))):
            can_be_undefined = any(
                node.function.is_singular for node in motion.model._system.bound_equations.maps
            )
            if can_be_undefined:
                unclear = unclear[motion.blows_up(starts[unclear], times[-1], most_steps)]
            labels[unclear] = ESCAPED
        gone = is_far | has_failed
        self.labels[crowd.members[gone]] = labels[gone]
        crowd.drop(gone)
        return max(float(stretch.steps[~gone].mean()), 1) if len(crowd) else 1

    def _capture(self, crowd: _Crowd, first: int) -> None:
        """By the attractors from the `first` on."""
        for label, end in enumerate(self.ends[first:], first):
            if not len(crowd):
                return
            if isinstance(end, RestPoint):
                self._settle(crowd, end.holds(self.motion, crowd.paths), label)
            else:
                held = end.holds(crowd.paths) if end.isolated else self._are_steady(crowd, 3)
                self._settle(crowd, held, label)

    def _are_steady(self, crowd: _Crowd, spans: int) -> Mask:
        """Whether each has kept moving, by about as much in each of the last spans."""
        extents = crowd.extents[:, -spans:]
        return np.asarray(extents.max(axis=1) < 1.6 * extents.min(axis=1))

    def _some(self, places: Integers, count: int) -> Integers:
        return self._rng.choice(places, min(count, len(places)), replace=False)

    def _find_rests(self, crowd: _Crowd, span: float) -> None:
        rests, count = self._rests, int(np.clip(2**14 // self.motion.model.dim**2, 2, 8))
        while len(crowd):
            known, first, before = len(rests.points), len(self.ends), len(crowd)
            still = self._some(np.flatnonzero(crowd.extents[:, -1] < STILL), 4 * count)
            chosen = np.r_[still, self._some(np.arange(len(crowd)), count)]
            if not rests.search(crowd.paths[chosen, -1]):
                break
            self.ends += rests.points[known:]
            self._capture(crowd, first)
            if len(crowd) == before:
                break
        if len(still := np.flatnonzero(crowd.extents[:, -1] < STILL)):
            x, extents = crowd.paths[still, -1], crowd.extents[still, -1]
            is_resting = rests.lie_among_others(x) | are_pinned(self.motion, x, extents, span)
            self._settle_where(crowd, still[is_resting], RESTING)

    def _find_drifts(
        self, crowd: _Crowd, places: Integers, times: Floats, most_steps: int, ratio: float
    ) -> None:
        if len(places):
            is_gone = drifts_away(self.motion, crowd.paths[places], times, most_steps, ratio)
            self._settle_where(crowd, places[is_gone], ESCAPED)

    def _find_orbits(self, crowd: _Crowd, span: float, steps: float) -> None:
        orbits = [end for end in self.ends if isinstance(end, Orbit)]
        while len(steady := np.flatnonzero(self._are_steady(crowd, 2))):
            clouds = sum(orbit.period is None for orbit in orbits)
            if len(orbits) >= _MOST_ORBITS or clouds >= _MOST_CLOUDS:
                return
            leader = self._some(steady, 1)
            follower = Follower(self.motion, 8 * span, span / steps)
            if (orbit := follower.orbit_from(crowd.paths[leader[0], -1])) is None:
                return
            same = [
                known
                for known in orbits
                if (orbit.is_part_of(known) if orbit.isolated else not known.isolated)
            ]
            if same:
                return self._settle_where(crowd, leader, self.ends.index(same[0]))
            orbits.append(orbit)
            self.ends.append(orbit)
            self._settle_where(crowd, leader, len(self.ends) - 1)
            self._capture(crowd, len(self.ends) - 1)

    def _keep_growing(self, crowd: _Crowd) -> Mask:
        motion, radii = self.motion, crowd.radii
        is_far = radii[:, -1] > 10 * motion.largest_length / motion.unit.max()
        return np.asarray(is_far & (radii[:, 1:] > 1.3 * radii[:, :-1]).all(axis=1))

    def _judge_by_trend(self, crowd: _Crowd, times: Floats, most_steps: int) -> None:
        """The time is spent. Without a linear term, a path approaches or leaves too slowly."""
        motion = self.motion
        for label, end in enumerate(self.ends):
            if isinstance(end, RestPoint) and end.funnel is None and end.attracts is not False:
                distances = motion.size(crowd.paths - end.root.x)
                has_slowed = (crowd.extents[:, 1:] < 0.95 * crowd.extents[:, :-1]).all(axis=1)
                is_nearer = distances[:, -4:].max(axis=1) < 0.97 * distances[:, :4].max(axis=1)
                self._settle(crowd, has_slowed & is_nearer & (distances[:, -1] < 0.05), label)
        self._settle(crowd, self._keep_growing(crowd), ESCAPED)
        self._find_drifts(crowd, np.arange(len(crowd)), times / 16, most_steps, 1.5)
