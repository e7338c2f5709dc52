"""Run a crowd of starts for ever longer spans, and take out those whose end is known."""

from dataclasses import dataclass

import numpy as np

from ..._validation import Floats, Integers, Mask
from .census_escape import FAR, drifts_away, steady_drift
from .census_motion import Motion
from .census_orbits import Follower, Orbit
from .census_rest import JACOBIAN_ENTRIES, STILL, RestPoint, Rests, are_pinned, near_singular_rest

# The ends that are no one attractor. Any other is an index into `Census.ends`.
UNDECIDED, UNDEFINED, ESCAPED, RESTING = -1, -2, -3, -4
# The times of a span that are looked at. They are uneven, so that no period divides them.
_SHARES = np.array([0, 5, 12, 16, 25, 31, 34, 42, 47]) / 47
# The first starts find the attractors, so that the others stop as soon as they reach one.
_SCOUTS, _BATCH_VALUES = 512, 2**19
# The row operations that a start may take on average, and the limits on that in steps.
_WORK_PER_START, _MAP_STEPS, _FLOW_STEPS = 3e7, (2**13, 2**16), (2**11, 2**12)
# Fewer members than this cost as much as this many, because of the lanes and of Python.
_FEWEST_CHARGED = 32
# Friction takes more of a path's speed than this in a span, or else it is too weak to be seen.
_NO_SLOWING = 0.003
_FEWEST_ALLOWED, _LONGEST = 600, 1e30
_MOST_ROUNDS, _MOST_ORBITS, _MOST_CLOUDS = 64, 256, 12


@dataclass
class _Crowd:
    """The members that are still undecided, and what the last spans showed of them."""

    members: Integers
    paths: Floats
    spans: Floats
    next_spans: Floats
    steps: Floats
    # For each of the last three spans, the latest last: the extent, that over the span's length,
    # and the farthest distance from the region's centre.
    extents: Floats
    speeds: Floats
    radii: Floats

    def drop(self, gone: Mask) -> None:
        if gone.any():
            for name, values in vars(self).items():
                setattr(self, name, values[~gone])

    def __len__(self) -> int:
        return len(self.members)

    @property
    def most_steps(self) -> int:
        """What a member may take in its next span."""
        return int(max(6 * np.median(self.steps) if len(self) else 0, _FEWEST_ALLOWED))


def _slowing(crowd: _Crowd) -> Floats:
    """The share of its speed that each lost in the last two spans."""
    return np.asarray(1 - crowd.speeds[:, 1:] / crowd.speeds[:, :-1])


def _have_shrunk(crowd: _Crowd) -> Mask:
    return np.asarray((crowd.extents[:, 1:] < 0.95 * crowd.extents[:, :-1]).all(axis=1))


def _charge(steps: Floats) -> float:
    return float(max(steps.mean(), 16) * max(len(steps), _FEWEST_CHARGED))


class Census:
    def __init__(self, motion: Motion, starts: Floats, effort: float) -> None:
        self.motion, self._rests = motion, Rests(motion)
        self.ends: list[RestPoint | Orbit] = []
        self.labels, self.last = np.full(len(starts), UNDECIDED), starts.copy()
        limits = _MAP_STEPS if motion.is_map else _FLOW_STEPS
        steps = effort * float(np.clip(_WORK_PER_START / motion.step_cost, *limits))
        self._first_span, self._rng = motion.first_span(starts), np.random.default_rng(0)
        batch = max(_BATCH_VALUES // starts.shape[1], _SCOUTS)
        scouts, *others = np.split(np.arange(len(starts)), range(_SCOUTS, len(starts), batch))
        self._follow(scouts, steps * np.clip(len(starts) / 8, max(len(scouts), 256), 4 * _SCOUTS))
        for members in others:
            self._follow(members, steps * max(len(members), 256))

    def _settle(self, crowd: _Crowd, done: Mask, label: int) -> None:
        self.labels[crowd.members[done]] = label
        self.last[crowd.members[done]] = crowd.paths[done, -1]
        crowd.drop(done)

    def _settle_where(self, crowd: _Crowd, places: Integers, label: int) -> None:
        self._settle(crowd, np.isin(np.arange(len(crowd)), places), label)

    def _follow(self, members: Integers, budget: float) -> None:
        """The budget counts the steps of all members together."""
        history = np.full((3, len(members), 3), np.nan)
        spans, steps = np.full(len(members), float(self._first_span)), np.zeros(len(members))
        crowd = _Crowd(members, self.last[members, None], spans, spans, steps, *history)
        for _ in range(_MOST_ROUNDS):
            budget -= self._advance(crowd)
            self._capture(crowd, 0)
            self._find_rests(crowd)
            is_leaving = crowd.radii[:, -1] > np.maximum(8, 1.2 * crowd.radii[:, -2])
            keeps_pace = (_slowing(crowd) < _NO_SLOWING).all(axis=1)
            self._find_drifts(crowd, np.flatnonzero(is_leaving & keeps_pace), 1 / 32, 8)
            self._find_orbits(crowd)
            if not len(crowd) or budget < _charge(crowd.steps):
                break
        self._judge_by_trend(crowd)

    def _lengthen(self, crowd: _Crowd, is_cheap: Mask, gave_up: Mask) -> None:
        """Each member has its own span, since a stiff crawl may end on a quick cycle."""
        factors = np.where(gave_up, 1 / 32, np.where(is_cheap, 8, 2))
        crowd.next_spans = np.minimum(crowd.spans * factors, _LONGEST * self._first_span)

    def _advance(self, crowd: _Crowd) -> float:
        """Run the next span, and take out the members that fail or go far. It gives the cost."""
        motion, starts = self.motion, crowd.paths[:, -1]
        stretch = motion.run_at_most(starts, crowd.next_spans, _SHARES, crowd.most_steps)
        is_cheap = stretch.steps <= np.maximum(1.3 * crowd.steps, 12)
        crowd.paths, crowd.spans, crowd.steps = stretch.x, stretch.spans, stretch.steps
        self._lengthen(crowd, is_cheap, stretch.gave_up)
        low, high = np.fmin.reduce(stretch.x, axis=1), np.fmax.reduce(stretch.x, axis=1)
        radii = motion.size(np.maximum(high - motion.centre, motion.centre - low))
        crowd.extents = np.column_stack([crowd.extents[:, 1:], motion.size(high - low)])
        crowd.speeds = np.column_stack([crowd.speeds[:, 1:], crowd.extents[:, -1] / crowd.spans])
        crowd.radii = np.column_stack([crowd.radii[:, 1:], radii])
        is_far = np.maximum(high, -low).max(axis=1) > FAR * motion.largest_length
        # An oscillation that quickens as it grows would take for ever to get that far.
        is_far |= stretch.gave_up & self._keep_growing(crowd)
        has_failed = ~np.isfinite(stretch.x[:, -1]).all(axis=1)
        labels = np.where(is_far, ESCAPED, np.where(stretch.gave_up, UNDECIDED, UNDEFINED))
        if len(unclear := np.flatnonzero(has_failed & (labels == UNDEFINED))):
            if any(node.function.is_singular for node in motion.graph.maps):
                failed = starts[unclear], crowd.spans[unclear]
                unclear = unclear[motion.blows_up(*failed, crowd.most_steps)]
            labels[unclear] = ESCAPED
        gone = is_far | has_failed
        self.labels[crowd.members[gone]] = labels[gone]
        crowd.drop(gone)
        return _charge(stretch.steps)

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

    def _find_rests(self, crowd: _Crowd) -> None:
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
            x, extents, spans = crowd.paths[still, -1], crowd.extents[still, -1], crowd.spans[still]
            is_resting = rests.lie_among_others(x) | are_pinned(self.motion, x, extents, spans)
            fading = np.flatnonzero(_have_shrunk(crowd)[still] & ~is_resting)
            fading = fading[: JACOBIAN_ENTRIES // x.shape[1] ** 2]
            is_resting[fading] = near_singular_rest(self.motion, x[fading])
            self._settle_where(crowd, still[is_resting], RESTING)

    def _find_drifts(self, crowd: _Crowd, places: Integers, share: float, ratio: float) -> None:
        """Each look ahead lasts for this `share` of the last span."""
        paths, spans = crowd.paths[places], crowd.spans[places]
        velocities = steady_drift(paths, _SHARES) / spans[:, None]
        ahead = velocities, share * spans, crowd.most_steps, ratio
        self._settle_where(crowd, places[drifts_away(self.motion, paths[:, -1], *ahead)], ESCAPED)

    def _find_orbits(self, crowd: _Crowd) -> None:
        orbits = [end for end in self.ends if isinstance(end, Orbit)]
        while len(steady := np.flatnonzero(self._are_steady(crowd, 2))):
            clouds = sum(orbit.period is None for orbit in orbits)
            if len(orbits) >= _MOST_ORBITS or clouds >= _MOST_CLOUDS:
                return
            leader = self._some(steady, 1)
            span, steps = crowd.spans[leader[0]], max(crowd.steps[leader[0]], 1)
            follower = Follower(self.motion, 8 * span, span / steps)
            if (orbit := follower.orbit_from(crowd.paths[leader[0], -1])) is None:
                return
            label = self._label_of(orbit)
            self._settle_where(crowd, leader, label)
            self._capture(crowd, label)
            if len(orbits) == len(orbits := [end for end in self.ends if isinstance(end, Orbit)]):
                return

    def _label_of(self, orbit: Orbit) -> int:
        """A new one, unless the orbit is known. Two samples of one set are joined."""
        for label, known in enumerate(self.ends):
            if isinstance(known, Orbit) and orbit.is_same_as(known):
                self.ends[label] = known.joined_with(orbit)
                return label
        self.ends.append(orbit)
        return len(self.ends) - 1

    def _keep_growing(self, crowd: _Crowd) -> Mask:
        motion, radii = self.motion, crowd.radii
        is_far = radii[:, -1] > 10 * motion.largest_length / motion.unit.max()
        has_grown = (radii[:, 1:] > 1.3 * radii[:, :-1]) & (_slowing(crowd) < _NO_SLOWING)
        return np.asarray(is_far & has_grown.all(axis=1))

    def _judge_by_trend(self, crowd: _Crowd) -> None:
        """The time is spent. Without a linear term, a path approaches or leaves too slowly."""
        motion = self.motion
        for label, end in enumerate(self.ends):
            if isinstance(end, RestPoint) and end.funnel is None and end.attracts is not False:
                distances = motion.size(crowd.paths - end.root.x)
                is_nearer = distances[:, -4:].max(axis=1) < 0.97 * distances[:, :4].max(axis=1)
                self._settle(
                    crowd, _have_shrunk(crowd) & is_nearer & (distances[:, -1] < 0.05), label
                )
        self._settle(crowd, _have_shrunk(crowd) & (crowd.extents[:, -1] < STILL), RESTING)
        # Under friction each longer span takes a larger share of the speed; not so in a power law.
        earlier, later = _slowing(crowd).T
        goes_on = (later < _NO_SLOWING) | (later < 1.05 * earlier)
        self._find_drifts(crowd, np.flatnonzero(goes_on), 1 / 256, 1.5)
        self._settle(crowd, self._keep_growing(crowd), ESCAPED)
