"""Run ``x[k + 1] = step(x[k], w[k])``, and differentiate the path that was computed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._engine import _kernels
from ..._graph.graph import Graph
from ..._graph.nodes import Argument
from ..._validation import Floats, require_memory
from ..problem import MAX_STEPS, STEP_UNDERFLOW
from .job import Crossings, Job
from .tapes import Tapes


class Gradients(NamedTuple):
    parameters: Floats
    start: NDArray[Any]
    input: NDArray[Any] | None


class Run:
    """The path `x`, shaped (members, steps + 1, n)."""

    def __init__(self, job: Job) -> None:
        self._job, self.x = job, job.states

    @property
    def steps(self) -> NDArray[np.int32]:
        """The accepted steps of each member in each row."""
        if self._job.crossings is None:
            return np.ones((len(self.x), self.x.shape[1] - 1), np.int32)
        return self._job.crossings.reports["steps"]

    @property
    def fault(self) -> str | None:
        """What went wrong first, if any state is not finite."""
        if (is_finite := np.isfinite(self.x)).all():
            return None
        row, member = np.argwhere(~is_finite.all(axis=2).T)[0]
        path = f"path of member {member}" if len(self.x) > 1 else "path"
        if not row:
            return f"The {path} starts at a state that is not finite."
        crossings = self._job.crossings
        status = crossings.reports[member, row - 1]["status"] if crossings else 0
        if not np.isfinite(self._job.w[member % len(self._job.w), row - 1]).all():
            return f"The {path} reads an input that is not finite, in row {row - 1}."
        if status == MAX_STEPS:
            return (
                f"The {path} needs more than {self._job.max_steps:,} steps to cross row {row - 1}: "
                "the field is stiff there, or it chatters along a jump."
            )
        if status == STEP_UNDERFLOW:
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
        by_state, by_parameters = Job.of(
            job.tapes,
            job.theta,
            self.x[:, :-1].reshape(steps, 1, n),
            w.reshape(steps, 1, w.shape[2]),
            "float64",
            crossings=job.crossings and job.crossings.as_members(),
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
        crossings = Crossings.like(x[:, 1:]) if self._tapes.is_adaptive else None
        settings: Any = {"crossings": crossings, "threads": threads}
        settings["max_steps"] = min(max_steps, 2**30)
        job = Job.of(self._tapes, theta, x, w, dtype, for_gradient, **settings)
        job.forward(x[:, 1:])
        if crossings and _rests(x, w[..., -1]):
            (job := Job.of(self._tapes.for_rest, theta, x, w, dtype, **settings)).forward(x[:, 1:])
        return Run(job)


class Pointwise:
    """A function of the state and the input, such as a read-out, on rows of both."""

    def __init__(self, graph: Graph, parameters: Sequence[Argument]) -> None:
        self._tapes = Tapes(graph, parameters)

    def _job(self, theta: Floats, x: Floats, w: Floats) -> Job:
        w = w[:, None, : self._tapes.channels]
        return Job.of(self._tapes, theta, x[:, None], w, "float64")

    def values(self, theta: Floats, x: Floats, w: Floats) -> Floats:
        self._job(theta, x, w).forward(found := np.empty((len(x), 1, self._tapes.results)))
        return found[:, 0]

    def pull_back(self, theta: Floats, x: Floats, w: Floats, cotangent: Floats) -> Gradients:
        by_slot, by_state, _ = (job := self._job(theta, x, w)).backward(cotangent[:, None])
        return Gradients(self._tapes.live.gradient(job.theta, by_slot), by_state, None)

    def jacobians(self, theta: Floats, x: Floats, w: Floats) -> tuple[Floats, Floats]:
        """By the state and by the parameters, each shaped (rows, results, ·)."""
        return self._job(theta, x, w).jacobians()
