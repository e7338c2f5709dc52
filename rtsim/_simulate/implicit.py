"""SciPy's stiff solvers, on the compiled field and its Jacobian, one member at a time."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from .._engine.tape import evaluate
from .._graph.autodiff import directional
from .._graph.graph import Graph
from .._models.base import Continuous
from .._models.embedding import Embedding
from .._validation import Floats
from .problem import MAX_STEPS, NON_FINITE, OK, STEP_UNDERFLOW, STOPPED, Control, Paths, Problem
from .schedule import Stops
from .threads import progress

SOLVERS = {"radau": "Radau", "lsoda": "LSODA"}
_LOOKS = np.linspace(0, 1, 17)
# SciPy raises a smaller one to this, with a warning.
_SMALLEST_RTOL = 100 * np.finfo(float).eps


class _Member:
    """Its clock starts again at each switch, so that a late start costs no resolution."""

    def __init__(self, job: "Implicit", number: int) -> None:
        self.job, self.rows = job, job.paths.x[number]
        self.times, self.state, self.switches, self.values = (
            array[0] for array in job.problem.of_member(number)
        )
        self.levels: Any = job.stops and job.stops.levels[number % len(job.stops.levels)]
        self.origin, self.elapsed, self.written, self.steps = self.times[0], 0.0, 0, 0
        self.drift = 0.0

    def _write(self, states_at: Any) -> None:
        due = self.times[self.written :] - self.origin
        if count := int(due.searchsorted(self.elapsed, "right")):
            self.rows[self.written : self.written + count] = states_at(due[:count]).T
            self.written += count

    def _excess(self, x: Floats) -> Any:
        assert self.job.stops is not None
        return (evaluate(self.job.stops.scores, x) - self.levels).max(axis=-1)

    def _stops_within(self, dense: Any, begin: float) -> bool:
        looks = begin + _LOOKS * (self.elapsed - begin)
        if not (is_past := self._excess(dense(looks).T) > 0).any():
            return False
        self.elapsed = looks[first := int(is_past.argmax())]
        if first:
            low = looks[first - 1]
            self.elapsed = scipy.optimize.brentq(
                lambda t: self._excess(dense(t)), low, self.elapsed, xtol=1e-300, disp=False
            )
        self.state = dense(self.elapsed)
        return True

    def _take_step(self, solver: Any) -> int:
        begin, self.steps = self.elapsed, self.steps + 1
        try:
            solver.step()
        except ValueError:  # Its linear algebra refuses what is not finite.
            return NON_FINITE
        if not np.isfinite(solver.y).all():
            return NON_FINITE
        if solver.status == "failed" or solver.t == begin:
            return STEP_UNDERFLOW
        self.elapsed, self.state, dense = solver.t, solver.y, solver.dense_output()
        has_stopped = self.levels is not None and self._stops_within(dense, begin)
        self._write(dense)
        if isinstance(model := self.job.model, Embedding):
            self.drift = max(self.drift, model._drift_at(self.state))
        return STOPPED if has_stopped else OK

    def _cross(self, u: Floats, length: float) -> int:
        if not np.isfinite(evaluate(self.job.model._field, self.state, u)).all():
            return NON_FINITE
        solver, status = self.job.solver(self.state, u, length), OK
        while status == OK and self.elapsed < length:
            status = (
                self._take_step(solver) if self.steps < self.job.control.max_steps else MAX_STEPS
            )
        return status

    def run(self) -> int:
        self._write(lambda _: self.state)
        segment, end = int(self.switches.searchsorted(self.origin, "right")) - 1, self.times[-1]
        while self.written < len(self.times):
            u, segment = self.values[segment], segment + 1
            while segment < len(self.values) and np.array_equal(self.values[segment], u):
                segment += 1
            until = min(self.switches[segment], end) if segment < len(self.switches) else end
            if (status := self._cross(u, until - self.origin)) != OK:
                return status
            self.origin, self.elapsed = until, 0.0
        return OK


@dataclass(frozen=True)
class Implicit:
    """It fills the same arrays as the compiled integrators do."""

    model: Continuous
    method: str
    stops: Stops | None
    control: Control
    problem: Problem
    paths: Paths

    @cached_property
    def _derivative(self) -> Graph:
        return directional(self.model._field)

    def solver(self, start: Floats, u: Floats, length: float) -> Any:
        field, unit, (rate, rtol, atol, _) = self.model._field, np.eye(len(start)), self.control
        return getattr(scipy.integrate, SOLVERS[self.method])(
            lambda _, x: rate * evaluate(field, x, u),
            0.0,
            start.copy(),
            length,
            rtol=max(rtol, _SMALLEST_RTOL),
            atol=max(atol, 1e-100),
            jac=lambda _, x: rate * evaluate(self._derivative, x, u, unit).T,
        )

    def run(self, stop_x: Floats | None) -> None:
        self.paths.x[:], report = np.nan, progress.get()
        for number in range(len(self.paths.x)):
            # A failure is reported by its status.
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                status = (member := _Member(self, number)).run()
            self.paths.reals[:, number] = member.origin + member.elapsed, member.drift
            self.paths.counts[:, number] = status, member.steps
            if stop_x is not None and status == STOPPED:
                stop_x[number] = member.state
            if report is not None:
                report((number + 1) / len(self.paths.x))
