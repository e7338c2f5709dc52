"""Follow many starts and inputs, keep those that grow most, and tell a rate from a transient."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._graph import nodes
from ..._graph.graph import Graph
from ..._results import Estimate
from ..._validation import Floats
from ..cloning import BLOCK
from ..intervals import UNKNOWN, around, exactly, late_averages
from .chain import Chain
from .inputs import Schedules

_FIRST_STEPS, _LEAST_STEPS, _PATIENT_STEPS, _MOST_STEPS = 8, 256, 4096, 2**20
_MOST_WORK, _MOST_SAMPLES = 2e11, 2048
_BRIEF_STEPS, _BRIEF_WORK, _NARROW = 1024, 1e8, 1e-5
# In log ‖x‖². After such a fall, a growing mode would show even if it had begun at 1e-8 of ‖x‖.
_CLEAR_FALL = 40
# The share of the least radius at which a path counts as having reached zero.
_VANISHED = 1e-100


def _clear_rise(dim: int) -> float:
    """More than log ‖x‖² of a stable linear map can gain in the second half of any run.

    Its paths are exponential polynomials of n terms, which Turán's lemma bounds by their first
    halves; the worst, a Chebyshev polynomial, gains 3.53 (n - 1).
    """
    return 4 * dim + 8


def settled_trend(logs: Callable[[int], Floats], steps: int, dim: int, cost: int) -> int:
    """1 if some path grows, -1 if all shrink, and 0 if the work allowed cannot tell.

    `logs` gives evenly spaced values of each path's log ‖x‖², from its start to a step.
    """
    while True:
        quarters = [part.max(axis=1) for part in np.array_split(logs(steps), 4, axis=1)]
        early, late = np.maximum(*quarters[:2]), np.maximum(*quarters[2:])
        rise, fall = np.nanmax(late - early), np.nanmin(np.maximum(early, late) - quarters[3])
        if not rise < _clear_rise(dim) or fall >= _CLEAR_FALL:
            return int(np.nan_to_num(np.sign(rise if fall < _CLEAR_FALL else -1)))
        progress = max(rise / _clear_rise(dim), fall / _CLEAR_FALL, 1e-300)
        needed = steps / progress if steps >= _PATIENT_STEPS else 2 * steps
        if max(needed, 2 * steps) > min(_MOST_STEPS, _MOST_WORK / cost):
            return 0
        steps *= 2


def _rescaling(chain: Chain, least: float, most: float) -> Graph:
    """Its state is (x, what was taken off log ‖x‖² to keep x between the radii)."""
    step, state = chain.step, nodes.argument(chain.dim + 1)
    moved = step(state=state[:-1])
    unit = 1 / least * moved
    radius = nodes.dot(unit, unit).map("sqrt").map("maximum", _VANISHED)
    factor = radius.map("maximum", 1).map("minimum", most / least) / radius
    taken = state[-1] - 2 * factor.map("log")
    following = nodes.concatenate(nodes.spread(factor, chain.dim) * moved, taken)
    return Graph([state, step.input, step.arguments["noise"]], next=following)


class Standing(NamedTuple):
    """The members that are left, the fastest first."""

    x: Floats
    schedules: Schedules
    step: int
    growth: Estimate
    trend: int
    met_nan: bool


class Race:
    def __init__(
        self,
        chain: Chain,
        radii: tuple[float, float],
        x: Floats,
        schedules: Schedules,
        rng: np.random.Generator,
        first_step: int = 0,
    ) -> None:
        self._chain, self._least, self._rng = chain, radii[0], rng
        self._graph = _rescaling(chain, *radii)
        self._state, self._schedules = np.hstack([x, np.zeros((len(x), 1))]), schedules
        self._first_step, self._steps, self._stride = first_step, 0, 1
        self._logs, self._met_nan = self._log_sizes(self._state[None]), False

    def _log_sizes(self, states: Floats) -> Floats:
        squares = np.square(states[..., :-1] / self._least).sum(axis=2)
        logs: Floats = (states[..., -1] + np.log(np.maximum(squares, 1))).T
        return logs

    def _logs_until(self, step: int) -> Floats:
        """A long run's are thinned."""
        while step > _MOST_SAMPLES * self._stride:
            self._logs, self._stride = self._logs[:, ::2], 2 * self._stride
        parts = [self._logs]
        while self._steps < step:
            steps = min(step - self._steps, self._chain.steps_per_run(len(self._state)))
            u = self._schedules.rows(self._first_step + self._steps, steps)
            paths = self._chain.paths(self._state, u, steps, self._rng, self._graph)
            parts.append(
                self._log_sizes(paths[-self._steps % self._stride or self._stride :: self._stride])
            )
            self._state, self._steps = paths[-1], self._steps + steps
        self._logs = np.hstack(parts)
        self._met_nan |= bool(np.isnan(self._logs[:, -1]).any())
        return self._logs

    def _keep(self, members: np.ndarray) -> None:
        self._state, self._logs = self._state[members], self._logs[members]
        self._schedules = self._schedules.of(members)

    def _thin(self) -> None:
        """Halve the field. A member stays for its recent growth, or for its growth in all."""
        logs = self._logs
        gains = (logs[:, -1] - logs[:, logs.shape[1] // 2], logs[:, -1] - logs[:, 0])
        recent, whole = (np.argsort(np.argsort(-gain, kind="stable")) for gain in gains)
        order = np.argsort(np.minimum(recent, 3 * whole), kind="stable")
        self._keep(order[: max(len(order) // 2, BLOCK)])

    def run(self, settle: bool = True) -> Standing:
        steps = _FIRST_STEPS
        while len(self._state) > BLOCK:
            self._logs_until(steps := steps + max(_FIRST_STEPS, steps // 2))
            self._thin()
        dim, trend = self._chain.dim, 0
        self._logs_until(steps := 2 ** int(np.ceil(np.log2(max(2 * steps, _LEAST_STEPS, 4 * dim)))))
        if settle and not np.isnan(self._logs[:, -1]).all():
            trend = settled_trend(self._logs_until, steps, dim, BLOCK * self._chain.cost)
        if not self._chain.is_noisy:
            self._outlast_transient()
        self._keep(np.argsort(self._logs[:, self._logs.shape[1] // 2] - self._logs[:, -1]))
        step, x = self._first_step + self._steps, self._state[:, :-1]
        return Standing(x, self._schedules, step, self._growth(), trend, self._met_nan)

    def _outlast_transient(self) -> None:
        """Where a few more steps cost little, they narrow the interval many times over."""
        while self._steps < _BRIEF_STEPS and self._steps * BLOCK * self._chain.cost < _BRIEF_WORK:
            if not (growth := self._growth()).high - growth.low > _NARROW:
                return
            self._logs_until(2 * self._steps)

    def _growth(self) -> Estimate:
        """The fastest member's, per step, with room for what may be left of a transient."""
        late, early = late_averages(
            np.diff(self._logs[~np.isnan(self._logs[:, -1])]) / self._stride
        )
        if not len(late):
            return UNKNOWN
        if late.max() < np.log(_VANISHED):
            return exactly(-np.inf)
        return around(late.max(), 1.5 * abs(late.max() - early.max()) + 1e-7)
