"""Integrate a problem whose times and input are already checked, and in the model's units."""

from typing import Any, NamedTuple

import numpy as np

from .._errors import warn
from .._models.base import Continuous
from .._models.embedding import Embedding, Lifted
from .._results import counted
from .._validation import SMALL_BYTES, Floats, as_array, require_memory
from .advance import SWITCHING
from .arguments import SwitchedInput
from .clock import advance_in_time, inputs_at
from .devices import evaluate_on
from .problem import MANY_STEPS, MAX_STEPS, OK, STOPPED, Control, Paths, Problem
from .relifting import advance_by_network
from .schedule import Stops, common_batch, direction_of
from .solution import Solution

# rt_status in csrc/rtsim.h, with what each means to a user.
_STATUSES = {
    "ok": "",
    "max_steps": "reached the step limit (raise max_steps)",
    "step_underflow": "needed a vanishing step (the solution probably blows up)",
    "non_finite": "met a value that is not finite",
    "stopped": "",
}
_STATUS_NAMES = tuple(_STATUSES)
# No wider a type of string than the highest status needs.
_NAME_ARRAYS: Any = [np.array(_STATUS_NAMES[: last + 1]) for last in range(len(_STATUSES))]
_DEFAULT_STEPS = 1_000_000
_ROUNDING = 1e-13


class Options(NamedTuple):
    """As in `simulate`."""

    rtol: float
    atol: float
    method: str = "auto"
    max_steps: int | None = None
    relift: bool | None = None
    threads: int | None = None
    device: str = "cpu"

    @property
    def may_switch(self) -> bool:
        return self.method in SWITCHING and self.device == "cpu"


def _posed(
    model: Continuous,
    times: Floats,
    drive: SwitchedInput,
    starts: Any,
    stops: Stops | None,
    constants: Floats | None,
    device: str,
) -> tuple[Problem, int]:
    """The problem and its members. The starts are copied only once the results are known to fit."""
    rows, count = times if times.ndim == 2 else times[None], times.shape[-1]
    batches = (
        len(starts) if starts.ndim == 2 else 1,
        max(len(drive.switches), len(drive.values)),
        len(rows),
        1 if stops is None else len(stops.levels),
        1 if constants is None else len(constants),
    )
    if (members := max(batches)) > 1:
        common_batch(dict(zip(("x0", "u", "t", "stop", "parameters"), batches, strict=True)))
    size = 8 * members * (count * (model.dim + model._outputs) + model.dim + 16)
    if size >= SMALL_BYTES:
        job = f"{counted(members, 'member')} at {counted(count, 'time')}"
        require_memory(size, job, "ask for fewer times, or run the batch in parts")
    # A GPU checks the starts piece by piece, since a copy of them all would outlast its work.
    is_checked_later = device != "cpu" and starts.ndim == 2 and not isinstance(model, Lifted)
    starts = np.asarray(starts, float) if is_checked_later else as_array(starts, "x0")
    given = rows, starts if starts.ndim == 2 else starts[None], drive.switches, drive.values
    return Problem(*given, constants, drive.slopes, direction_of(times)), members


def _solve(
    model: Continuous, problem: Problem, members: int, options: Options, stops: Stops | None
) -> tuple[Paths, str]:
    """The paths, and the method that was used."""
    rtol, atol, method, max_steps, relift, threads, device = options
    max_steps = max_steps or _DEFAULT_STEPS + 10 * problem.switches.shape[1]
    how = Control(1 / (model._units.time or 1), rtol, atol, max_steps), method, threads, stops
    by_network = None
    if isinstance(model, Lifted) and relift is not False:
        starts, distances = model._network_starts(problem.starts)
        is_lift = (distances <= max(rtol + atol, _ROUNDING)) | bool(relift)
        if is_lift.any():
            by_network = advance_by_network(model, starts, problem, *how, members, device)
            if is_lift.all():
                return by_network

    if isinstance(model, Embedding) and problem.starts.shape[1] < model.dim:
        problem = problem._replace(starts=model.lift(problem.starts))
    paths = Paths.empty(members, problem.times.shape[1], model.dim, stops is not None, device)
    watched = model._lifting.relift if isinstance(model, Embedding) else None
    method = advance_in_time(device, model._field, problem, paths, *how, watched)
    if by_network is not None:
        paths.put(is_lift, by_network[0].of_members(is_lift))
    return paths, method


def _describe_stiffness(reports: Any) -> list[str]:
    is_held_back = (reports["status"] == MAX_STEPS) | (reports["steps"] >= MANY_STEPS)
    if not is_held_back.any():
        return []
    rates, steps = reports["decay_rate"] * is_held_back, reports["stiff_step"]
    if not rates.any():
        return []
    return [
        f"The model is stiff: a mode that decays within {1 / rates.max():.2g} held the steps to "
        f"about {steps[rates.argmax()]:.2g}. rt.simulate is spared that with method='radau' or "
        "'auto', on the CPU."
    ]


def _describe_failures(reports: Any) -> list[str]:
    if not (failed := (reports["status"] != OK) & (reports["status"] != STOPPED)).any():
        return []
    counts = np.bincount(reports["status"], minlength=len(_STATUSES))
    causes = [
        f"{count:,} {cause}"
        for count, cause in zip(counts, _STATUSES.values(), strict=True)
        if count and cause
    ]
    return [
        f"{failed.sum():,} of {counted(len(failed), 'member')} failed, the first at "
        f"t = {reports['reached'][failed].min():.10g}, and NaN stands for what was not reached: "
        f"{'; '.join(causes)}."
    ]


def _warn_of_troubles(reports: Any, drift: float | None, options: Options) -> None:
    troubles = _describe_failures(reports)
    if not options.may_switch:
        troubles += _describe_stiffness(reports)
    if drift is not None and not drift <= min(1e-2, 1000 * (options.rtol + options.atol)):
        troubles.append(
            f"The embedding's state has a drift of {drift:.2g} from the lift of its own "
            "projection, so the result is spoilt; a saturated activation does that. relift=True "
            "prevents it."
        )
    if troubles:
        warn(" ".join(troubles))


def _outputs(model: Continuous, problem: Problem, x: Floats, options: Options) -> Floats:
    if (readout := model._readout) is None:
        return model._units.users_output(x)
    if not model._has_feedthrough:
        return model._units.users_output(evaluate_on(options.device, readout, x, options.threads))
    u = inputs_at(problem, problem.times)
    both = np.concatenate([x, np.broadcast_to(u, (*x.shape[:2], u.shape[2]))], axis=2)
    y = evaluate_on(options.device, readout, both, options.threads)
    y[np.isnan(x[..., 0])] = np.nan
    return model._units.users_output(y)


def integrate(
    model: Continuous,
    times: Floats,
    drive: SwitchedInput,
    starts: Any,
    options: Options,
    stops: Stops | None = None,
    padding: Any = None,
    constants: Floats | None = None,
) -> Solution:
    """`padding` marks times that only fill a member's row, and `by_member` gives `constants`."""
    problem, members = _posed(model, times, drive, starts, stops, constants, options.device)
    (x, reports, stop_x), method = _solve(model, problem, members, options, stops)
    status = reports["status"]
    ok = not np.count_nonzero(status if stops is None else status * (status != STOPPED))
    drift = float(reports["drift"].max()) if isinstance(model, Embedding) else None
    if not ok or drift is not None or not options.may_switch:
        _warn_of_troubles(reports, drift, options)

    if stop_x is not None:
        stop_x[status == 0] = x[status == 0, -1]
    if padding is not None:
        times, x[padding] = np.where(padding, np.nan, times), np.nan
    y = _outputs(model, problem, x, options)
    if members > 1 or starts.ndim == 2 or drive.batched or times.ndim == 2 or constants is not None:
        names = _NAME_ARRAYS[OK if ok and stops is None else status.max()].take(status)
        reached, steps = (np.ascontiguousarray(reports[name]) for name in ("reached", "steps"))
    else:
        x, y, stop_x = x[0], y[0], None if stop_x is None else stop_x[0]
        reached, steps = reports["reached"].item(), reports["steps"].item()
        names = _STATUS_NAMES[status.item()]
    return Solution(times, x, y, names, reached, steps, ok, method, drift, stop_x)
