"""Give a recursion's arrays to the kernels, in tasks for threads."""

import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._engine import _kernels
from ..._engine.adjoint import Layout
from ..._engine.tape import aligned_bytes
from ..._validation import Floats
from ..threads import Poll, run_tasks, thread_count
from .tapes import Tapes

# rt_row_report.
_REPORT = np.dtype([("first_span", "f8"), ("last_begin", "f8"), ("steps", "i4"), ("status", "i4")])
# Row operations that hide what Python adds to a task, and what starting threads adds to a call.
_WORK_PER_TASK, _WORK_FOR_THREADS = 500_000, 2_000_000
# A path of few rows is likely to take more steps than that.
_LEAST_ADAPTIVE_STEPS = 16
# Fresh pages from the system would cost a tenth of a gradient's time.
_spare: deque[NDArray[np.uint8]] = deque(maxlen=1)


class Crossings(NamedTuple):
    """How adaptive steps crossed each member's rows, and the state before each row's last step."""

    reports: NDArray[Any]
    last_states: NDArray[Any]

    @staticmethod
    def like(following: NDArray[Any]) -> "Crossings":
        shape = following.shape
        return Crossings(np.zeros(shape[:2], _REPORT), np.zeros(shape, following.dtype))

    def as_members(self) -> "Crossings":
        """In float64, with each row as a member."""
        last_states = self.last_states.reshape(-1, 1, self.last_states.shape[2])
        return Crossings(self.reports.reshape(-1, 1), last_states.astype(float))


def _borrowed(size: int) -> NDArray[np.uint8]:
    """Memory that goes to the next job once this one has let go of it."""
    try:
        memory = _spare.pop()
    except IndexError:
        memory = np.empty(0, np.uint8)
    memory = memory if len(memory) >= size else aligned_bytes(size)
    weakref.finalize(lent := memory[:size], _spare.append, memory)
    return lent


def _as_records(array: Any, dtype: str) -> NDArray[Any]:
    """The kernels take any strides but the last."""
    array = np.asarray(array, dtype)
    is_packed = array.shape[-1] < 2 or array.strides[-1] == array.itemsize
    return array if is_packed and array.flags.aligned else np.array(array, order="C")


@dataclass(frozen=True)
class Job:
    """The `states` are those before each step. They and the input are (members, steps, ·)."""

    tapes: Tapes
    layout: Layout
    theta: Floats
    live: list[Floats]
    step: _kernels.Tape
    states: NDArray[Any]
    w: NDArray[Any]
    kept: NDArray[np.uint8] | None
    crossings: Crossings | None = None
    threads: int | None = 1
    max_steps: int = 1

    @staticmethod
    def of(
        tapes: Tapes,
        theta: Any,
        states: Any,
        w: Any,
        dtype: str,
        keeps: bool = False,
        **settings: Any,
    ) -> "Job":
        theta, (members, _, n) = np.array(theta, float), states.shape
        if (theta.shape, n, w.shape[2]) != ((tapes.live.size,), tapes.dim, tapes.channels):
            raise ValueError("The arrays do not fit the step.")
        if len(w) not in (1, members):
            raise ValueError("The input does not fit the members.")
        layout, live = tapes.layout(members, dtype), tapes.live.live_values(theta)
        arrays = _as_records(states, dtype), _as_records(w, dtype)
        size = keeps and tapes.kept_bytes(layout, members, w.shape[1])
        step, kept = tapes.step(layout, live, size > 0), _borrowed(size) if size else None
        return Job(tapes, layout, theta, live, step, *arrays, kept, **settings)

    def _kernel(self) -> _kernels.Recursion:
        arrays = self.states, self.w, self.crossings, self.kept
        return _kernels.Recursion(self.step, self.layout.across, *arrays, self.max_steps)

    def _run(self, task: Any, cost: int) -> Any:
        """Threads have no say in the tasks, so they change no bit."""
        lanes, steps = 1 if self.layout.across else self.layout.target.lanes, self.w.shape[1]
        work = cost * (max(steps, _LEAST_ADAPTIVE_STEPS) if self.crossings and steps else steps)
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

        tasks = self._run(task, adjoint.cost)
        sums = next(tasks, np.zeros(len(slots)))
        for more in tasks:
            with np.errstate(all="ignore"):
                sums += more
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
