"""Run equations over records, with or without gradients."""

import time
from dataclasses import dataclass

import numpy as np

from ..._engine.tape import evaluate, tape_of
from ..._graph.graph import Graph
from ..._graph.noise import with_noise_in_input
from ..._models.derived import DerivedODE
from ..._simulate.gradients.recursion import Recursion
from ..._simulate.gradients.runge_kutta import runge_kutta_step
from ..._simulate.integrate import Options, integrate
from ..._validation import Floats
from .equations import Equations
from .records import Records

# Units of a tape's cost that a slow processor gets through in a second.
_WORK_PER_SECOND, _STEP_OVERHEAD, _CALL_OVERHEAD = 6e9, 300, 4e6
STAGES = 6
# Beyond so many steps for each row, an explicit method is too slow to give gradients.
MOST_STEPS_PER_ROW = 40


@dataclass
class Effort:
    """What is left of a budget. It counts work, so a seed fixes the result on a fast machine."""

    work: float
    end: float

    @staticmethod
    def of(seconds: float) -> "Effort":
        return Effort(_WORK_PER_SECOND * seconds, time.monotonic() + seconds)

    def spend(self, equations: Equations, evaluations: float) -> None:
        graphs = equations.motion, equations.readout
        cost = _STEP_OVERHEAD + sum(tape_of(graph, "float64").cost for graph in graphs)
        self.work -= _CALL_OVERHEAD + evaluations * cost

    @property
    def is_spent(self) -> bool:
        return self.work <= 0 or time.monotonic() > self.end


def step_of(motion: Graph, is_discrete: bool, records: Records, is_rough: bool = False) -> Graph:
    """From the state and one of `rows_of` to the next state."""
    graph = with_noise_in_input(motion)
    if is_discrete:
        return graph
    method, rtol = ("bosh3", 1e-3) if is_rough else ("dopri5", 1e-6)
    return runge_kutta_step(graph, method, ramps=_has_ramps(records), rtol=rtol, atol=rtol / 10)


def _has_ramps(records: Records) -> bool:
    return records.drive is not None and records.drive.slopes is not None


def rows_of(records: Records) -> Floats:
    """The input and the noise; for a continuous model, then any slopes and the row's length."""
    parts = [records.u[:, :-1], records.noise]
    if records.drive is not None:
        if _has_ramps(records):
            # Only the time moves within a row, and it comes last in the input.
            parts += [np.zeros_like(part) for part in parts]
            parts[2][..., -1] = 1
        parts.append(np.full((len(records.u), records.steps, 1), records.length))
    return np.concatenate(parts, axis=2)


def states_of(
    equations: Equations, records: Records, effort: Effort, starts: Floats | None = None
) -> Floats:
    """``(batch, steps + 1, n)``, not finite where a path fails. A stiff model runs too."""
    count, motion = len(records.u), equations.motion
    starts = np.tile(equations.x0, (count, 1)) if starts is None else starts
    if records.drive is None:
        effort.spend(equations, count * records.steps)
        recursion = Recursion(step_of(motion, True, records), [])
        return recursion.run(np.empty(0), starts, rows_of(records)).x
    field = with_noise_in_input(motion)
    times = records.length * np.arange(records.steps + 1.0)
    options = Options(rtol=1e-7, atol=1e-9, max_steps=1000 + 400 * records.steps)
    run = integrate(DerivedODE(field, None), times, records.drive, starts, options)
    effort.spend(equations, STAGES * np.sum(run.steps))
    return run.x


def outputs_of(equations: Equations, records: Records, states: Floats) -> Floats:
    """In the model's own units, and NaN where a path failed."""
    y = evaluate(equations.readout, states, records.u)
    return np.where(np.isfinite(states).all(axis=-1, keepdims=True), y, np.nan)
