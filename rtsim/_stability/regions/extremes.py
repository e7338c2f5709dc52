"""Search for the least and the greatest outputs that inputs in a box attain, without noise.

Held and bang-bang inputs are tried first. Climbers then raise one output at the last time, by the
signs of its slopes. The span doubles for as long as the outputs gain by it or remember its start.
What is found is attained, so it limits the true range from inside.
"""

import itertools
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from ..._errors import quietly
from ..._models.base import Dynamical
from ..._models.distributions import Box
from ..._models.signal import Signal
from ..._simulate.arguments import (
    box_corners,
    checked_presence,
    require_dynamical,
)
from ..._simulate.threads import progress_to
from ..._validation import ArrayLike, Floats, Integers, as_number, as_seed, as_vector
from .extremes_runs import FlowRuns, MapRuns, Runs, runs_of

# At an effort of 1: the nanoseconds of work by `Runs.cost`, and the numbers in a batch of paths.
_WORK, _MOST_NUMBERS = 4e9, 2**22
# The work that Python adds to a run.
_CALL = 1e6
_CLIMBERS, _CLIMBS, _PROBES, _PATIENCE = 16, 40, 64, 4
_MOST_DOUBLINGS, _REFINEMENT = 40, 4
# A gain below this share of the range is none, and nor is a memory below the second.
_TOLERANCE, _FORGOTTEN = 1e-6, 1e-4
# A range that has grown so much since the first span belongs to a runaway.
_RUNAWAY = 1e30


class Extremes(NamedTuple):
    """Each output's `low` and `high`, and the inputs that attain the lows and then the highs."""

    low: Floats
    high: Floats
    witnesses: tuple[Signal, ...]


def _heights_of(y: Floats) -> Floats:
    heights = np.concatenate([-y, y], axis=2)
    heights[np.isnan(heights)] = -np.inf
    return heights


class _Search:
    """A goal is an output with a sign, the lows first; its height is their product."""

    def __init__(self, runs: Runs, box: Floats, seed: int, effort: float) -> None:
        self._runs, self._box, self._rng = runs, box, np.random.default_rng(seed)
        self._effort, self._work_left = effort, effort * _WORK
        self._is_free = bool((box[0] < box[1]).any())
        self._tolerance = _TOLERANCE / min(effort, 1) ** 2
        outputs = runs.model._outputs
        self._heights = np.full(2 * outputs, -np.inf)
        self._numbers_per_row = runs.model.dim + box.shape[1] + 2 * outputs
        # Each goal's best times and inputs, which end where it is attained.
        self._best = [(runs.step * np.arange(2.0), box[[0, 0]])] * (2 * outputs)

    def _try(self, times: Floats, u: Floats) -> tuple[Floats, Floats]:
        """The rows and the heights. Any path may set any goal's record, at any time."""
        rows, y = self._runs.run(times, u)
        self._work_left -= self._cost(len(u), len(times)) + _CALL
        heights = _heights_of(y)
        by_goal = heights.reshape(-1, heights.shape[2]).T
        for goal, place in enumerate(by_goal.argmax(axis=1)):
            if by_goal[goal, place] > self._heights[goal]:
                member, last = divmod(int(place), len(times))
                self._heights[goal], kept = by_goal[goal, place], max(last + 1, 2)
                self._best[goal] = times[:kept], u[member, :kept].copy()
        return rows, heights

    def _cost(self, members: int, rows: int) -> float:
        # Fewer members than a tile has lanes take nearly as long as a full one.
        return (self._runs.cost + 20 * len(self._heights)) * rows * max(members, 8)

    def _weights(self, goals: Integers) -> Floats:
        """On the outputs, for each of these goals."""
        is_high, output = np.divmod(goals[:, None], outputs := len(self._heights) // 2)
        return np.asarray((2.0 * is_high - 1) * (output == np.arange(outputs)))

    def _margins(self) -> Floats:
        """For each goal, the gain that counts."""
        width = np.add(*np.split(self._heights, 2))
        return np.asarray(self._tolerance * np.tile(width, 2))

    def _held(self, count: int, rows: int) -> Floats:
        """The corners first, and then levels inside."""
        low, high = self._box
        sides = np.array(list(itertools.islice(itertools.product((0, 1), repeat=len(low)), count)))
        if 2 ** len(low) > count // 2 + 1:
            sides = self._rng.integers(2, size=(count // 2 + 1, len(low)))
            sides[:2] = np.arange(len(sides[:2]))[:, None]
        inside = np.linspace(0, 1, count - len(sides) + 2)[1:-1, None] + np.zeros(len(low))
        shares = np.vstack([sides, self._rng.permuted(inside, axis=0)])[:, None]
        levels: Floats = np.clip(low * (1 - shares) + high * shares, low, high)
        return np.repeat(levels, rows, axis=1)

    def _bang_bang(self, count: int, rows: int) -> Floats:
        """Each switches at random, at a rate of its own."""
        rates = (1 / rows) ** self._rng.uniform(0.15, 1, (count, 1, 1))
        flips = self._rng.random((count, rows, self._box.shape[1])) < rates
        flips[:, 0] = self._rng.random(flips[:, 0].shape) < 0.5
        low, high = self._box
        return np.asarray(np.where(np.logical_xor.accumulate(flips, axis=1), high, low))

    def _ending_as_best(self, goal: int, times: Floats) -> Floats:
        """The goal's best input, moved to end at the last time, with its first value before."""
        own, u = self._best[goal]
        middles = np.append((times[1:] + times[:-1]) / 2 - times[-1] + own[-1], own[-1])
        return np.asarray(u[np.maximum(own.searchsorted(middles, "right") - 1, 0)])

    def _climb(self, times: Floats, u: Floats, goals: Integers, stride: Floats) -> float:
        """Each entry's stride halves when its slope turns, so it can settle inside the box.

        Returns the most that a climber's height remembers of its start.
        """
        low, high = self._box
        stride, last_sign = stride * np.ones_like(u), np.zeros_like(u)
        records, idle, memory = np.full(len(u), -np.inf), np.zeros(len(u)), 0.0
        for _ in range(max(round(_CLIMBS * self._effort**0.4), 2)):
            rows, heights = self._try(times, u)
            heights = heights[np.arange(len(u)), -1, goals]
            idle = np.where(heights > records + self._margins()[goals], 0, idle + 1)
            records = np.fmax(records, heights)
            slopes, memories = self._runs.slopes(times, rows, self._weights(goals))
            memory = np.fmax.reduce(memories, initial=0)
            sign = (slopes > 0).astype(float) - (slopes < 0)
            stride = np.minimum(stride * np.where(sign * last_sign < 0, 0.5, 1.2), 1)
            moved = np.clip(u + stride * sign * (high - low), low, high)
            goes_on = (idle < _PATIENCE) & (moved != u).any(axis=(1, 2))
            if not goes_on.any() or self._work_left < 0:
                break
            u, last_sign, stride = moved[goes_on], sign[goes_on], stride[goes_on]
            goals, records, idle = goals[goes_on], records[goes_on], idle[goes_on]
        return memory

    def _affordable(self, rows: int, runs: int) -> int:
        """The members that so many runs may have, with a third of the work that is left."""
        by_work = self._work_left / 3 / runs / (self._cost(8, rows) / 8)
        return int(min(by_work, _MOST_NUMBERS / rows / self._numbers_per_row))

    def _stage(self, times: Floats) -> tuple[Floats, float]:
        """Search one span. Returns some rows of its paths, and what `_climb` does."""
        count, goals = len(times), np.arange(len(self._heights))
        if not self._is_free:
            rows = self._try(times, self._held(2, count)[:1])[0]
            return rows, self._runs.slopes(times, rows, np.ones((1, len(goals) // 2)))[1][0]
        probes = int(np.clip(self._affordable(count, 4), 8, max(_PROBES * self._effort**0.4, 8)))
        u = np.vstack([self._held(probes // 2, count), self._bang_bang(probes // 2, count)])
        rows, heights = self._try(times, u)
        if (most := max(self._affordable(count, 3), 8)) < len(goals):
            goals = goals.reshape(2, -1)[:, : most // 2].ravel()
        each = self._affordable(count, _CLIMBS // 2) // len(goals)
        each = int(np.clip(each, 1, max(_CLIMBERS * self._effort**0.4, 2)))
        starts = [np.array([self._ending_as_best(goal, times) for goal in goals.tolist()])]
        starts += [u[heights[:, -1, goals].argmax(axis=0)]]
        starts += [self._bang_bang(len(goals), count) for _ in range(each - 2)]
        # Long strides find the shape of an input, and short ones keep it.
        strides = np.repeat(np.resize([0.25, 1, 1, 0.1], each), len(goals))[:, None, None]
        return rows, self._climb(times, np.vstack(starts[:each]), np.tile(goals, each), strides)

    def _polish(self, goal: int, parts: int) -> None:
        """Climb once more from a goal's best, with each interval cut into `parts`."""
        times, u = self._best[goal]
        if parts > 1:
            # One interval more, since the peak may lie just after the last time.
            times = np.append(times, 2 * times[-1] - times[-2])
            times = np.interp(np.arange(parts * len(u) + 1) / parts, np.arange(len(times)), times)
            u = np.vstack([np.repeat(u, parts, axis=0), u[-1:]])
            kept = max(self._try(times, u[None])[1][0, :, goal].argmax() + 1, 2)
            times, u = times[:kept], u[:kept]
        if self._is_free:
            strides = np.array([1, 0.2, 0.02])[:, None, None]
            self._climb(times, np.tile(u, (3, 1, 1)), np.full(3, goal), strides)

    def _hold_on(self, tried: int) -> None:
        """A map's slow mode may outlast any climb, so the best inputs' ends are held for long."""
        levels = np.unique([u[-2] for _, u in self._best], axis=0)[:8, None]
        by_work = self._effort * _WORK / self._cost(1, 1)
        rows = int(min(by_work, _MOST_NUMBERS / len(levels) / self._numbers_per_row))
        if rows > tried and isinstance(self._runs, MapRuns):
            times = self._runs.step * np.arange(rows, dtype=float)
            self._try(times, np.repeat(levels, rows, axis=1))

    def run(self) -> None:
        runs, n, times = self._runs, self._runs.model.dim, np.zeros(1)
        rows = runs.first_rows(self._box)
        first_width = None
        for _ in range(_MOST_DOUBLINGS):
            flat = rows.reshape(-1, rows.shape[-1])
            earlier = runs.earlier_times(times[-1], flat[:, :n], flat[:, n:])
            times = np.append(earlier[:-1], earlier[-1] + times)
            least = len(self._heights) if self._is_free else 1
            if first_width is not None and self._affordable(len(times), 3) < max(least, 8):
                self._hold_on(len(times))
                break
            before = self._heights.copy()
            rows, memory = self._stage(times)
            has_gained = (self._heights > before + self._margins()).any()
            first_width = first_width or self._margins().max()
            is_lost = not np.isfinite(rows[:, -1]).all(axis=1).any()
            if is_lost or self._margins().max() > _RUNAWAY * first_width:
                break
            if not has_gained and not memory > _FORGOTTEN / min(self._effort, 1):
                break
        self._work_left = max(self._work_left, 0) + self._effort * _WORK / 3
        for goal in np.flatnonzero(np.isfinite(self._heights)).tolist():
            parts = _REFINEMENT if isinstance(runs, FlowRuns) else 1
            if self._affordable(parts * len(self._best[goal][0]), 1) >= 8:
                self._polish(goal, parts)

    def extremes(self) -> Extremes:
        """Each witness is run as a user would run it, and cut where it attains its extreme."""
        found, best, by_times = self._heights.copy(), list(self._best), defaultdict(list)
        for goal, (times, _) in enumerate(best):
            by_times[times.tobytes()].append(goal)
        for goals in by_times.values():
            times, u = best[goals[0]][0], np.array([best[goal][1] for goal in goals])
            heights = _heights_of(self._runs.run(times, u, is_final=True)[1])
            for member, goal in enumerate(goals):
                last = int(heights[member, :, goal].argmax())
                found[goal], kept = heights[member, last, goal], max(last + 1, 2)
                best[goal] = times[:kept], u[member, :kept]
        low, high = np.split(np.where(np.isfinite(found), found, np.nan), 2)
        return Extremes(0.0 - low, high, tuple(Signal(*witness) for witness in best))


def search_extremes(
    model: Dynamical,
    u: Box | ArrayLike | None,
    x0: ArrayLike | None = None,
    *,
    seed: int = 0,
    effort: float = 1.0,
) -> Extremes:
    """The extremes of each output from `x0`, under inputs in the box `u` that switch freely.

    All is in the user's units, and time starts at 0. `u` may also be held, or be None for a model
    without inputs. An `effort` of 1 takes a few seconds at most. The extremes of a model that runs
    away are those of the span that was searched.
    """
    require_dynamical(model)
    given: Any = checked_presence(model, u)
    if isinstance(given, Box):
        box = box_corners(model, given)
    else:
        box = np.tile(as_vector([] if given is None else given, "u", model._inputs), (2, 1))
    start = model.x0 if x0 is None else as_vector(x0, "x0", model.dim)
    with quietly(), progress_to(None), np.errstate(all="ignore"):
        search = _Search(runs_of(model, start), box, as_seed(seed), as_number(effort, "effort"))
        search.run()
        return search.extremes()
