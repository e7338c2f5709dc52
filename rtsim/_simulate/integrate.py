"""Integrate a problem whose times and input are already checked, and in the model's units."""

from typing import Any, NamedTuple

import numpy as np

from .._engine import _kernels
from .._engine.tape import tape_of
from .._errors import warn
from .._models.base import Continuous
from .._models.embedding import Embedding
from .._results import counted
from .._validation import SMALL_BYTES, Floats, as_array, require_memory
from .arguments import SwitchedInput
from .implicit import SOLVERS, Implicit
from .methods import METHODS, choose_stepping, kind_for
from .problem import STOPPED, Control, Paths, Problem
from .schedule import Stops, common_batch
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
_DEFAULT_STEPS = 1_000_000
# Many tasks even out the threads' loads, but lanes idle at the end of each.
_TASKS_PER_THREAD, _FEWEST_TILES = 8, 16


class Options(NamedTuple):
    """As in `simulate`."""

    rtol: float
    atol: float
    method: str = "auto"
    max_steps: int | None = None
    relift: bool = False
    threads: int | None = None


def _posed(
    model: Continuous, times: Floats, drive: SwitchedInput, starts: Any, stops: Stops | None
) -> tuple[Problem, Paths]:
    """The starts are copied and lifted only once the results are known to fit."""
    rows, count = times if times.ndim == 2 else times[None], times.shape[-1]
    batches = {
        "x0": len(starts) if starts.ndim == 2 else 1,
        "u": max(len(drive.switches), len(drive.values)),
        "t": len(rows),
        "stop": 1 if stops is None else len(stops.levels),
    }
    members = common_batch(batches)
    size = 8 * members * (count * (model.dim + model._outputs) + model.dim + 12)
    if size >= SMALL_BYTES:
        job = f"{counted(members, 'member')} at {counted(count, 'time')}"
        require_memory(size, job, "ask for fewer times, or run the batch in parts")
    starts = as_array(starts, "x0").reshape(-1, starts.shape[-1])
    if isinstance(model, Embedding) and starts.shape[1] < model.dim:
        starts = model.lift(starts)
    problem = Problem(rows, starts, drive.switches, drive.values)
    return problem, Paths.empty(members, count, model.dim)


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


def _advance(
    model: Continuous,
    problem: Problem,
    paths: Paths,
    options: Options,
    stops: Stops | None,
    stop_x: Floats | None,
) -> tuple[str, list[str]]:
    """Fill in the paths. It returns the method that was used, and what is known of stiffness."""
    (rtol, atol, method, max_steps, relift, threads), (members, count, _) = options, paths.x.shape
    max_steps = max_steps or _DEFAULT_STEPS + 10 * problem.switches.shape[1]
    control = Control(1 / (model._units.time or 1), rtol, atol, max_steps)
    if method in SOLVERS:
        size = 128 * model.dim**2
        require_memory(size, f"The Jacobian of {model.dim:,} states", "use an explicit method")
        Implicit(model, method, stops, control, problem, paths).run(stop_x)
        return method, []
    stepping = choose_stepping(model, method, rtol, atol, members, count, relift, stops is not None)
    ending: Any = stops and (tape_of(stops.scores, kind_for(members)), stops.levels, stop_x)
    integrator = _kernels.Integrator(*stepping, *control, *problem, *paths, *ending or ())
    _run(integrator, members, stepping.field.target.lanes, threads)
    busiest = paths.counts.item(1) if members == 1 else paths.steps.max()
    is_suspect = busiest >= min(SUSPECT_STEPS, max_steps)
    stiffness = stiffness_of(model, stepping, control, problem, paths) if is_suspect else []
    return METHODS[stepping.method], stiffness


def _describe_failures(paths: Paths, failed: Any) -> str:
    counts = np.bincount(paths.status, minlength=len(_STATUSES))
    causes = [
        f"{count:,} {cause}"
        for count, cause in zip(counts, _STATUSES.values(), strict=True)
        if count and cause
    ]
    return (
        f"{failed.sum():,} of {counted(len(failed), 'member')} failed, the first at "
        f"t = {paths.reached[failed].min():.10g}, and NaN stands for what was not reached: "
        f"{'; '.join(causes)}."
    )


def _describe_drift(drift: float) -> str:
    return (
        f"The embedding's state has a drift of {drift:.2g} from the lift of its own projection, "
        "so the result is spoilt; a saturated activation does that. Pass relift=True."
    )


def integrate(
    model: Continuous,
    times: Floats,
    drive: SwitchedInput,
    starts: Any,
    options: Options,
    stops: Stops | None = None,
    padding: Any = None,
) -> Solution:
    """`padding` marks the times that only fill a member's row."""
    problem, paths = _posed(model, times, drive, starts, stops)
    x, members = paths.x, len(paths.x)
    stop_x = None if stops is None else np.full((members, model.dim), np.nan)
    method, troubles = _advance(model, problem, paths, options, stops, stop_x)

    status = paths.status
    failed = status if stops is None else status * (status != STOPPED)
    if not (ok := not np.count_nonzero(failed)):
        troubles.insert(0, _describe_failures(paths, failed > 0))
    drift = float(paths.drift.max()) if isinstance(model, Embedding) else None
    allowed = min(1e-2, 1000 * (options.rtol + options.atol))
    if drift is not None and not options.relift and not drift <= allowed:
        troubles.append(_describe_drift(drift))
    if troubles:
        warn(" ".join(troubles))

    if stop_x is not None:
        stop_x[status == 0] = x[status == 0, -1]
    if padding is not None:
        times, x[padding] = np.where(padding, np.nan, times), np.nan
    if members > 1 or starts.ndim == 2 or drive.batched or times.ndim == 2:
        # No wider a type of string than is needed.
        names = np.array(_STATUS_NAMES[: 1 if ok and stops is None else status.max() + 1])
        outcome: tuple[Any, Any, Any] = (names[status], paths.reached, paths.steps)
    else:
        x, stop_x = x[0], None if stop_x is None else stop_x[0]
        outcome = _STATUS_NAMES[status.item()], paths.reals.item(0), paths.counts.item(1)
    return Solution(times, x, model._output_of(x), *outcome, ok, method, drift, stop_x)
