"""Run ``x[k + 1] = step(x[k], w[k])``, and differentiate the path that was computed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._engine import _kernels
from ..._engine.adjoint import Layout
from ..._engine.tape import aligned_bytes
from ..._graph.graph import Graph
from ..._graph.nodes import Argument
from ..._validation import Floats, require_memory
from ..threads import Poll, run_tasks, thread_count
from .tapes import Tapes

# rt_row_report, and its statuses.
_REPORT = np.dtype([("first_span", np.float64), ("steps", np.int32), ("status", np.int32)])
_MAX_STEPS, _STEP_UNDERFLOW = 1, 2
# Row operations that hide what Python adds to a task, and what starting threads adds to a call.
_WORK_PER_TASK, _WORK_FOR_THREADS = 500_000, 2_000_000


class Gradients(NamedTuple):
    parameters: Floats
    start: NDArray[Any]
    input: NDArray[Any] | None


def _as_records(array: Any, dtype: str) -> NDArray[Any]:
    """The kernels take any strides but the last."""
    array = np.asarray(array, dtype)
    is_packed = array.shape[-1] < 2 or array.strides[-1] == array.itemsize
    return array if is_packed and array.flags.aligned else np.array(array, order="C")


@dataclass(frozen=True)
class _Job:
    """The `states` are those before each step. They and the input are (members, steps, ·)."""

    tapes: Tapes
    layout: Layout
    theta: Floats
    live: list[Floats]
    step: _kernels.Tape
    states: NDArray[Any]
    w: NDArray[Any]
    kept: NDArray[np.uint8] | None
    reports: NDArray[Any] | None
    threads: int | None
    max_steps: int

    @staticmethod
    def of(tapes: Tapes, theta: Any, states: Any, w: Any, dtype: str, keeps: bool = False, **settings: Any) -> "_Job":
        theta, (members, _, n) = np.array(theta, float), states.shape
        if (theta.shape, n, w.shape[2]) != ((tapes.live.size,), tapes.dim, tapes.channels) or (
            len(w) not in (1, members)
        ):
            raise ValueError("The arrays do not fit the step.")
        layout, live = tapes.layout(members, dtype), tapes.live.live_values(theta)
        arrays = _as_records(states, dtype), _as_records(w, dtype)
        size = keeps and tapes.kept_bytes(layout, members, w.shape[1])
        step, kept = tapes.step(layout, live, size > 0), aligned_bytes(size) if size else None
        return _Job(tapes, layout, theta, live, step, *arrays, kept, **settings)

    def _kernel(self) -> _kernels.Recursion:
        arrays = self.states, self.w, self.reports, self.kept
        return _kernels.Recursion(self.step, self.layout.across, *arrays, self.max_steps)

    def _run(self, task: Any, cost: int) -> Any:
        """Threads have no say in the tasks, so they change no bit."""
        lanes, work = 1 if self.layout.across else self.layout.target.lanes, cost * self.w.shape[1]
        members = len(self.states) if work else 0
        threads = thread_count(self.threads) if work * members > _WORK_FOR_THREADS * lanes else 1
        return run_tasks(task, members, lanes * -(-_WORK_PER_TASK // (work or 1)), threads)

    def forward(self, following: NDArray[Any]) -> None:
        (kernel := self._kernel()).write_to(following)
        for _ in self._run(kernel.forward, self.step.cost):
            pass

    def backward(
        self, cotangents: Any, channels: int = 0, by_member: bool = False
    ) -> tuple[Floats, NDArray[Any], NDArray[Any]]:
        """The gradients by the live slots, by the starts, and by each row."""
        (members, _, n), steps, dtype = self.states.shape, self.w.shape[1], self.layout.target.dtype
        if cotangents.shape != (members, steps, self.tapes.results):
            raise ValueError("The cotangent does not fit the path.")
        keeps = self.kept is not None
        adjoint, slots = self.tapes.adjoint(self.layout, self.live, keeps, channels, by_member)
        live = self.tapes.live.slots.live
        by_start = np.zeros((members, 1, n), dtype)
        by_row = np.empty((members, steps, channels + live * by_member), dtype)
        kernel = self._kernel()
        kernel.pull_back_to(adjoint, _as_records(cotangents, dtype), by_start, by_row)

        def task(first: int, count: int, poll: Poll) -> Floats:
            kernel.backward(first, count, poll, sums := np.empty(len(slots)))
            return sums

        with np.errstate(all="ignore"):
            sums = sum(self._run(task, adjoint.cost), np.zeros(len(slots)))
        by_slot = np.asarray(np.bincount(slots, sums, 1 + live), float)
        return by_slot[1:], by_start[:, 0], by_row

    def jacobians(self) -> tuple[Floats, Floats]:
        """Of each member's one step: by the state, and by the parameters."""
        (members, _, n), results = self.states.shape, self.tapes.results
        by_state = np.empty((members, results, n))
        by_parameters = np.empty((members, results, len(self.theta)))
        for i, unit in enumerate(np.eye(results)):
            cotangents = np.broadcast_to(unit, (members, 1, results))
            _, by_state[:, i], by_slot = self.backward(cotangents, by_member=True)
            by_parameters[:, i] = self.tapes.live.gradients(self.theta, by_slot[:, 0])
        return by_state, by_parameters


class Run:
    """The path `x`, shaped (members, steps + 1, n). It is all that a gradient needs to be kept."""

    def __init__(self, job: _Job) -> None:
        self._job, self.x = job, job.states

    @property
    def steps(self) -> NDArray[np.int32]:
        """The accepted steps of each member in each row."""
        if self._job.reports is None:
            return np.ones((len(self.x), self.x.shape[1] - 1), np.int32)
        return self._job.reports["steps"]

    @property
    def fault(self) -> str | None:
        """What went wrong first, if any state is not finite."""
        if (is_finite := np.isfinite(self.x)).all():
            return None
        row, member = np.argwhere(~is_finite.all(axis=2).T)[0]
        path, reports = f"path of member {member}" if len(self.x) > 1 else "path", self._job.reports
        if not row:
            return f"The {path} starts at a state that is not finite."
        status = 0 if reports is None else reports[member, row - 1]["status"]
        if not np.isfinite(self._job.w[member % len(self._job.w), row - 1]).all():
            return f"The {path} reads an input that is not finite, in row {row - 1}."
        if status == _MAX_STEPS:
            return (
                f"The {path} needs more than {self._job.max_steps:,} steps to cross row {row - 1}: "
                "the field is stiff there, or it chatters along a jump."
            )
        if status == _STEP_UNDERFLOW:
            return (
                f"The {path} diverges in row {row - 1}, or leaves the field's domain: no step is "
                "small enough to meet the tolerance."
            )
        return f"The {path} diverges: its state is not finite after row {row - 1}."

    def pull_back(self, cotangent: NDArray[Any], *, by_input: bool = False) -> Gradients:
        """The gradients of ``sum(cotangent * x)``. The sizes of adaptive steps are held."""
        job = self._job
        by_slot, by_start, by_row = job.backward(cotangent[:, 1:], job.w.shape[2] * by_input)
        with np.errstate(all="ignore"):
            by_start += cotangent[:, 0]
            by_parameters = job.tapes.live.gradient(job.theta, by_slot)
        return Gradients(by_parameters, by_start, by_row if by_input else None)

    def sensitivities(self) -> Floats:
        """Each state by the parameters, and then by its member's start.

        The steps' own derivatives do not wait for each other, so they fill the lanes.
        """
        job, (members, rows, n) = self._job, self.x.shape
        count, steps = len(job.theta), members * (rows - 1)
        what = f"The sensitivities of {members * rows:,} states to {count:,} parameters"
        require_memory(24 * members * rows * n * (count + n), what, "free fewer parameters")
        w = np.broadcast_to(job.w, (members, *job.w.shape[1:]))
        by_state, by_parameters = _Job.of(
            job.tapes,
            job.theta,
            self.x[:, :-1].reshape(steps, 1, n),
            w.reshape(steps, 1, w.shape[2]),
            "float64",
            reports=None if job.reports is None else job.reports.reshape(steps, 1),
            threads=job.threads,
            max_steps=job.max_steps,
        ).jacobians()
        found = np.zeros((members, rows, n, count + n))
        found[:, 0, :, count:] = np.eye(n)
        found[:, 1:, :, :count] = by_parameters.reshape(members, rows - 1, n, count)
        _kernels.chain_rule(by_state.reshape(members, rows - 1, n, n), found)
        return found


def _rests(x: NDArray[Any], lengths: NDArray[Any]) -> bool:
    """Whether a state stays exactly where it is while time passes."""
    members, rows = np.nonzero((x[:, 1:, 0] == x[:, :-1, 0]) & (lengths != 0))
    return len(rows) > 0 and bool((x[members, rows] == x[members, rows + 1]).all(axis=1).any())


class Recursion:
    """A step of the state and the input, which also reads `parameters`.

    Their values come flat and side by side, as `theta`. New values cost no new lowering.
    """

    def __init__(self, step: Graph, parameters: Sequence[Argument]) -> None:
        self._tapes = Tapes(step, parameters)

    def run(
        self,
        theta: NDArray[Any],
        x0: NDArray[Any],
        w: NDArray[Any],
        *,
        dtype: str = "float64",
        threads: int | None = None,
        max_steps: int = 100_000,
        for_gradient: bool = False,
    ) -> Run:
        """From the starts (members, n), under the rows (members or 1, steps, channels).

        Any run can be pulled back, but one that is `for_gradient` sooner.
        """
        (members, n), steps = x0.shape, w.shape[1]
        what = f"A path of {steps:,} steps for {members:,} members"
        require_memory(np.dtype(dtype).itemsize * members * steps * n, what, "lower the batch")
        x = np.empty((members, steps + 1, n), dtype)
        x[:, 0] = x0
        reports = np.zeros((members, steps), _REPORT) if self._tapes.is_adaptive else None
        settings = {"reports": reports, "threads": threads, "max_steps": min(max_steps, 2**31 - 1)}
        job = _Job.of(self._tapes, theta, x, w, dtype, for_gradient, **settings)
        job.forward(x[:, 1:])
        if reports is not None and _rests(x, w[..., -1]):
            (job := _Job.of(self._tapes.for_rest, theta, x, w, dtype, **settings)).forward(x[:, 1:])
        return Run(job)


class Pointwise:
    """A function of the state and the input, such as a read-out, on rows of both."""

    def __init__(self, graph: Graph, parameters: Sequence[Argument]) -> None:
        self._tapes = Tapes(graph, parameters)

    def _job(self, theta: Floats, x: Floats, w: Floats) -> _Job:
        w = w[:, None, : self._tapes.channels]
        settings = {"reports": None, "threads": 1, "max_steps": 1}
        return _Job.of(self._tapes, theta, x[:, None], w, "float64", **settings)

    def values(self, theta: Floats, x: Floats, w: Floats) -> Floats:
        self._job(theta, x, w).forward(found := np.empty((len(x), 1, self._tapes.results)))
        return found[:, 0]

    def pull_back(self, theta: Floats, x: Floats, w: Floats, cotangent: Floats) -> Gradients:
        by_slot, by_state, _ = (job := self._job(theta, x, w)).backward(cotangent[:, None])
        return Gradients(self._tapes.live.gradient(job.theta, by_slot), by_state, None)

    def jacobians(self, theta: Floats, x: Floats, w: Floats) -> tuple[Floats, Floats]:
        """By the state and by the parameters, each shaped (rows, results, ·)."""
        return self._job(theta, x, w).jacobians()
