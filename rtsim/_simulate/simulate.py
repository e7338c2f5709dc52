"""Integrate a continuous model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._engine import _kernels
from .._engine.tape import tape_of
from .._errors import InputError, warn
from .._models.base import Continuous
from .._models.embedding import Embedding
from .._models.events import Exceeds
from .._models.signal import Signal
from .._results import counted
from .._validation import (
    SMALL_BYTES,
    ArrayLike,
    Floats,
    Integers,
    as_array,
    as_choice,
    as_count,
    as_number,
    describe,
    require_memory,
)
from .arguments import require_continuous, switched_input, view_starts
from .implicit import SOLVERS, STOPPED, Implicit
from .methods import METHODS, choose_stepping, kind_for
from .schedule import as_stops, as_times, common_batch
from .solution import Solution
from .stiffness import SUSPECT_STEPS, stiffness_of
from .threads import progress, run_tasks, thread_count

# rt_status in csrc/rtsim.h, with what each means to a user.
_STATUSES = {
    "ok": "",
    "max_steps": "reached the step limit (raise max_steps)",
    "step_underflow": "needed a vanishing step (the solution probably blows up)",
    "non_finite": "met a value that is not finite",
    "stopped": "",
}
_STATUS_NAMES = tuple(_STATUSES)
CHOICES = ("auto", *METHODS, *SOLVERS)
_DEFAULT_STEPS = 1_000_000
_SMALLEST_RTOL, _SMALLEST_ATOL = 1e-14, 1e-200
# Many tasks even out the threads' loads, but lanes idle at the end of each.
_TASKS_PER_THREAD, _FEWEST_TILES = 8, 16


def _as_tolerances(rtol: float, atol: float) -> tuple[float, float]:
    rtol = as_number(rtol, "rtol", zero_allowed=True)
    atol = as_number(atol, "atol", zero_allowed=True)
    if rtol == atol == 0:
        raise InputError("rtol and atol cannot both be zero.")
    return max(rtol, _SMALLEST_RTOL), max(atol, _SMALLEST_ATOL)


def _run(integrator: _kernels.Integrator, members: int, lanes: int, threads: int | None) -> None:
    tiles = -(-members // lanes)
    threads = 1 if tiles == 1 and threads is None else thread_count(threads)
    if min(tiles, threads) == 1:
        integrator.run(0, members, progress.get())
        return
    tasks = threads * min(max(tiles // (threads * _FEWEST_TILES), 1), _TASKS_PER_THREAD)
    per_task = -(-tiles // tasks)
    for _ in run_tasks(integrator.run, members, per_task * lanes, threads):
        pass


def _describe_failures(status: Integers, failed: Any, stop_time: Floats) -> str:
    counts = np.bincount(status, minlength=len(_STATUSES))
    causes = [
        f"{count:,} {cause}"
        for count, cause in zip(counts, _STATUSES.values(), strict=True)
        if count and cause
    ]
    return (
        f"{failed.sum():,} of {counted(len(status), 'member')} failed, the first at "
        f"t = {stop_time[failed].min():.10g}, and NaN stands for what was not reached: "
        f"{'; '.join(causes)}."
    )


def _describe_drift(drift: float) -> str:
    return (
        f"The embedding's state has a drift of {drift:.2g} from the lift of its own projection, "
        "so the result is spoilt; a saturated activation does that. Pass relift=True."
    )


def simulate(
    model: Continuous,
    t: ArrayLike,
    u: ArrayLike | Signal | None = None,
    x0: ArrayLike | None = None,
    *,
    rtol: float = 1e-8,
    atol: float = 1e-10,
    method: str = "auto",
    max_steps: int | None = None,
    relift: bool = False,
    threads: int | None = None,
    stop: Exceeds | Sequence[Exceeds] | None = None,
) -> Solution:
    """Integrate a continuous-time network or a polynomial system.

    Parameters
    ----------
    model : ODERNN, ODELSTM, GRUODE, LEM, NeuralODE or PolynomialSystem
    t : array_like
        The times to report, the start first. ``[start, end]`` stores nothing in between.
        It may have a row for each member, and the rows may differ in length.
    u : array_like of shape (m,), Signal, or a list with a Signal for each member, optional
    x0 : array_like, shape (n,) or (batch, n), optional
        The model's own by default. An embedding takes its network's start, or a lifted one.
    rtol, atol : float
        Each step keeps each state's estimated error within ``atol + rtol * |x|``.
    method : {"auto", "dopri5", "vern8", "taylor", "radau", "lsoda"}
        "auto" takes the quickest of the next three that is safe for the model and the tolerance.
        The last two are for stiff models; a warning says when one is.
    max_steps : int, optional
        The steps that a member may try; by default a million, and ten for each switch.
    relift : bool
        Lift an embedding's state again at every step, which cures drift.
    threads : int, optional
        All available cores by default. The result does not depend on it.
    stop : Exceeds, or a list of them, optional
        A member ends at the first time that one of these holds, with the status "stopped".
    """
    model = require_continuous(model)
    embedding = model if isinstance(model, Embedding) else None
    (times, padding), (rtol, atol) = as_times(t), _as_tolerances(rtol, atol)
    count, stops = times.shape[-1], None if stop is None else as_stops(stop, model)
    method = as_choice(method, "method", CHOICES)
    if relift is not False and not isinstance(relift, bool | np.bool_):
        raise InputError(f"relift must be True or False, got {describe(relift)}.")
    if relift and embedding is None:
        raise InputError(f"relift applies only to what rt.embed returns, got {model!r}.")
    if relift and method in SOLVERS:
        raise InputError(f"method={method!r} cannot relift; simulate the embedding's .network.")
    drive = switched_input(model, u, times)
    if max_steps is None:
        max_steps = _DEFAULT_STEPS + 10 * drive.switches.shape[1]

    sizes = [model.dim] if embedding is None else [embedding.network.dim, model.dim]
    given: Any = model.x0 if x0 is None else view_starts(x0, *sizes)
    rows = times if times.ndim == 2 else times[None]
    batches = {
        "x0": len(given) if given.ndim == 2 else 1,
        "u": max(len(drive.switches), len(drive.values)),
        "t": len(rows),
        "stop": 1 if stops is None else len(stops.levels),
    }
    members = common_batch(batches)
    size = 8 * members * (count * (model.dim + model._outputs) + model.dim + 12)
    if size >= SMALL_BYTES:
        job = f"{counted(members, 'member')} at {counted(count, 'time')}"
        require_memory(size, job, "ask for fewer times, or run the batch in parts")
    starts = as_array(given, "x0").reshape(-1, given.shape[-1])
    if embedding is not None and starts.shape[1] < model.dim:
        starts = embedding.lift(starts)

    x = np.empty((members, count, model.dim))
    reals, counts = np.empty((2, members)), np.empty((2, members), np.int64)
    rate, max_steps = 1 / (model._units.time or 1), as_count(max_steps, "max_steps", 1)
    arrays: Any = (rows, starts, drive.switches, drive.values, x, reals, counts)
    stop_x = None if stops is None else np.full((members, model.dim), np.nan)
    settings = rate, rtol, atol, max_steps
    if method in SOLVERS:
        size = 128 * model.dim**2
        require_memory(size, f"The Jacobian of {model.dim:,} states", "use an explicit method")
        Implicit(model, method, stops, *settings, *arrays).run(stop_x)
    else:
        stepping = choose_stepping(
            model, method, rtol, atol, members, count, bool(relift), stops is not None
        )
        if stops is not None:
            arrays += (tape_of(stops.scores, kind_for(members)), stops.levels, stop_x)
        integrator = _kernels.Integrator(*stepping, *settings, *arrays)
        _run(integrator, members, stepping.field.target.lanes, threads)
        method = METHODS[stepping.method]

    stop_time, status, steps = reals[0], counts[0], counts[1]
    failed = status if stops is None else status * (status != STOPPED)
    ok, drift = not np.count_nonzero(failed), None if embedding is None else float(reals[1].max())
    problems = [] if ok else [_describe_failures(status, failed > 0, stop_time)]
    busiest = 0 if members == 1 else int(steps.argmax())
    if steps.item(busiest) >= min(SUSPECT_STEPS, max_steps) and method not in SOLVERS:
        problems += stiffness_of(model, stepping, settings, arrays, busiest)
    if stop_x is not None:
        stop_x[status == 0] = x[status == 0, -1]
    if padding is not None:
        times = np.where(padding, np.nan, times)
        x[padding] = np.nan
    if drift is not None and not relift and not drift <= min(1e-2, 1000 * (rtol + atol)):
        problems.append(_describe_drift(drift))
    if problems:
        warn(" ".join(problems))
    if members > 1 or given.ndim == 2 or drive.batched or times.ndim == 2:
        names = np.array(_STATUS_NAMES[: status.max() + 1])
        outcome: tuple[Any, Any, Any] = (names[status], stop_time, steps)
    else:
        x, outcome = x[0], (_STATUS_NAMES[status.item()], stop_time.item(), steps.item())
        stop_x = None if stop_x is None else stop_x[0]
    return Solution(times, x, model._output_of(x), *outcome, ok, method, drift, stop_x)
