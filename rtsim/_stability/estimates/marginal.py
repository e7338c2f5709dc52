"""A far field whose rate is exactly 1, as a residual network's is: the drift beside it decides.

Far out that drift has a bounded speed, and depends on the direction of x alone. So if all paths
from one large radius come in to a quarter of it, they do so from any.
"""

import numpy as np

from ..._engine.tape import evaluate
from ..._results import Estimate
from ..._validation import Floats
from ..cloning import BLOCK
from ..proofs.fit import unit_rows
from .chain import Chain
from .finding import Finding, Lead
from .inputs import Inputs, Schedules

_RADII = 2.0 ** np.arange(-10, 31)
_MEMBERS, _GREEDY_CHOICES = 8 * BLOCK, 16
# More steps of an ODE would let the Runge-Kutta method's own damping pass for a return.
_MOST_STEPS, _MOST_WORK = 2**18, 3e10
_LEG, _JUMPS, _COPIES = 256, 12, 8


class Drift:
    def __init__(
        self, chain: Chain, inputs: Inputs, directions: Floats, rng: np.random.Generator
    ) -> None:
        self._chain, self._inputs, self._rng = chain, inputs, rng
        self._directions = directions[:_MEMBERS]
        self._u = rng.permutation(inputs.drawn(_MEMBERS, rng))
        self._steps_left, self._work_left = _MOST_STEPS, _MOST_WORK

    def _schedules(self) -> Schedules:
        """Every fourth member switches, in a cycle that a leg holds a whole number of times."""
        rng, switches = self._rng, (np.arange(_MEMBERS) % 4 == 1) & self._inputs.vary
        values = np.stack([self._u, *(rng.permutation(self._u) for _ in range(3))], axis=1)
        periods = np.where(switches, rng.choice([2, 2, 4], _MEMBERS), 1)
        return Schedules(values, periods, rng.choice([1, 1, 4, 16, _LEG // 4], _MEMBERS))

    def _may_resonate(self, radius: float) -> bool:
        """Whether paths far out keep turning, so that an input could pump them."""
        if not self._inputs.vary:
            return False
        x = self._leg(
            radius * self._directions[-BLOCK:], Schedules.held(self._u[:BLOCK]), 16 * _LEG
        )[0]
        mean = evaluate(self._chain.transition, x, self._u[:BLOCK])[:, : x.shape[1]]
        return not np.abs(mean - x).max() < 1e-6 * radius

    def _saturation(self, scale: float) -> tuple[float, float]:
        """The radius from which the drift depends on the direction alone, and its size there."""
        x = scale * _RADII[:, None, None] * self._directions[-BLOCK:]
        mean, std = np.split(evaluate(self._chain.transition, x, self._u[:BLOCK]), 2, axis=2)
        # What scales with x cancels.
        drifts = 2 * mean[:-1] - mean[1:]
        speed = np.linalg.norm(drifts[-1], axis=1).mean()
        rounding = 1e-14 * np.abs(mean[-1]).max()
        gaps = np.quantile(np.linalg.norm(drifts - drifts[-1], axis=2), 0.75, axis=1)
        unsettled = np.flatnonzero(~(gaps <= 0.1 * speed + rounding))
        stride = speed + np.linalg.norm(std[0], axis=1).max()
        return max(scale * _RADII[unsettled.max(initial=-1) + 1], 16 * stride), speed * (
            speed > rounding
        )

    def _leg(self, x: Floats, u: Schedules, steps: int) -> tuple[Floats, Floats]:
        """The states after it, and the largest entry of each on the way."""
        largest, each = np.zeros(len(x)), self._chain.steps_per_run(len(x))
        for first in range(0, steps, each):
            length = min(each, steps - first)
            paths = self._chain.paths(x, u.rows(first, length), length, self._rng)
            x, largest = (
                paths[-1],
                np.maximum(largest, np.square(paths[::8]).sum(axis=2).max(axis=0)),
            )
        return x, np.sqrt(largest)

    def _steady_start(self, x: Floats, u: Schedules, steps: int) -> Lead | None:
        """One from which the speed outward is kept, while the path is extrapolated ever farther."""
        x = anchors = self._leg(x, u, steps)[0]
        members, speeds = np.arange(len(x)), np.empty(0)
        for _ in range(_JUMPS):
            middle = self._leg(x, u.of(members), steps)[0]
            end = self._leg(middle, u.of(members), steps)[0]
            moved = ((end - x) * unit_rows(end - anchors[members])).sum(axis=1)
            speeds = speeds if speeds.size else moved
            is_straight = np.linalg.norm(end - 2 * middle + x, axis=1) < moved / 4
            is_rounding = moved < 1e-12 * np.linalg.norm(end, axis=1)
            keeps = is_straight & (moved > speeds[members] / 2) & ~is_rounding
            if not (members := members[keeps]).size:
                return None
            x = end[keeps] + 3 * (end[keeps] - anchors[members])
        # From very far out, a path that comes in keeps its speed too.
        is_leaving = ((x - anchors[members]) * x).sum(axis=1) > 0
        if not (members := members[is_leaving]).size:
            return None
        outward = ((x[is_leaving] - anchors[members]) * anchors[members]).sum(axis=1)
        outward /= np.linalg.norm(anchors[members], axis=1)
        # A held input is the plainer witness.
        leader = members[np.lexsort([outward, u.periods[members] == 1])[-1]]
        start = self._nearest_start(
            anchors[leader], u.of(np.full(BLOCK, leader)), speeds[leader] / (2 * steps)
        )
        return Lead(start, u.cycle(leader), self._chain.dt or 1)

    def _nearest_start(self, anchor: Floats, u: Schedules, speed: float) -> Floats:
        """On the way to the anchor, since from there the drift is slow beside ‖x‖."""
        shares = 0.5 ** np.arange(BLOCK // _COPIES)
        steps = int(
            min(
                2 * np.linalg.norm(anchor) / speed,
                _MOST_STEPS / 4,
                _MOST_WORK / (BLOCK * self._chain.cost),
            )
        )
        starts = np.repeat(shares, _COPIES)[:, None] * anchor
        gains = ((self._leg(starts, u, steps)[0] - starts) @ anchor).reshape(-1, _COPIES)
        follows = np.logical_and.accumulate((gains > 0.8 * gains[0].mean()).all(axis=1))
        # One step back from the edge of what still drifts away.
        start: Floats = shares[max(follows.sum() - 2, 0)] * anchor
        return start

    def _pushing(self, x: Floats) -> Floats:
        """Of some inputs, the one that takes each x farthest out."""
        choices = self._inputs.drawn(_GREEDY_CHOICES, self._rng)
        mean = evaluate(self._chain.transition, x, choices[:, None])[..., : x.shape[1]]
        pushing: Floats = choices[np.square(mean).sum(axis=2).argmax(axis=0)]
        return pushing

    def _follow(self, radius: float, most_steps: float) -> Lead | bool:
        """A path that leaves for good; or else whether all came in."""
        x, u = radius * self._directions, self._schedules()
        is_greedy = (np.arange(len(x)) % 4 == 3) & self._inputs.vary
        steps, next_check = 0, _LEG
        while steps < most_steps and self._steps_left > 0 and self._work_left > 0:
            leg = _LEG * max(1, steps // (16 * _LEG))
            if is_greedy.any():
                u.values[is_greedy, 0] = self._pushing(x[is_greedy])
            before = np.linalg.norm(x, axis=1)
            x, largest = self._leg(x, u, leg)
            steps, self._steps_left = steps + leg, self._steps_left - leg
            self._work_left -= leg * max(len(x), BLOCK) * self._chain.cost
            if steps >= next_check:
                next_check, outward = 4 * steps, np.linalg.norm(x, axis=1) - before
                fastest = np.argsort(-outward)[: min(BLOCK, np.count_nonzero(outward > 0))]
                if fastest.size and (lead := self._steady_start(x[fastest], u.of(fastest), leg)):
                    return lead
            is_out = ~(largest < radius / 4)
            x, u, is_greedy = x[is_out], u.of(np.flatnonzero(is_out)), is_greedy[is_out]
            if not len(x):
                return True
        return False

    def _after_return(self, undecided: Finding, radius: float) -> Finding:
        if self._may_resonate(1e9 * radius):
            reason = "Far out the model turns at a rate of 1, and an input may resonate with it."
            return undecided._replace(reason=reason)
        reason = "The rate far out is 1, and every distant path that was tried drifts back."
        return undecided._replace(verdict="stable", reason=reason, is_exact=True)

    def finding(self, undecided: Finding, scale: float, can_return: bool) -> Finding:
        """`scale` is that of the model's biases and paths."""
        saturation, speed = self._saturation(scale)
        is_in_reach = 4 * saturation < speed * _MOST_STEPS / 4
        near = max(saturation, scale)
        for radius in (4 * near, 64 * near) if is_in_reach else (4 * near, 4 * scale):
            outcome = self._follow(radius, 512 * radius / speed if is_in_reach else 4 * _LEG)
            if isinstance(outcome, Lead):
                reason = "The rate far out is 1, and a path drifts away at a steady speed."
                return undecided._replace(verdict="unstable", reason=reason, lead=outcome)
            if outcome and is_in_reach:
                return self._after_return(undecided, radius) if can_return else undecided
        return undecided


def is_marginal(growth: Estimate) -> bool:
    """Whether a log growth per step cannot be told from 0."""
    return growth.low <= 0 <= growth.high and abs(growth.value) < 1e-3
