"""Set the times of measurements against those of an input, and against a model's steps."""

from typing import Any

import numpy as np

from .._errors import InputError
from .._models.base import Discrete
from .._models.signal import Signal
from .._results import counted
from .._validation import Floats, Integers, require_memory
from .arguments import (
    JITTER,
    SteppedInput,
    checked_presence,
    input_rows,
    step_length,
    stepped_input,
    steps_per_row,
)


def is_timed(signal: Any) -> bool:
    return isinstance(signal, Signal) and signal._timed


def times_on_clock_of(u: Any, y: Signal) -> Floats:
    """Each table's timestamps count from its own first one."""
    if y.t.ndim > 1:
        raise InputError(f"y must be one record, got {y!r}.")
    ours, theirs = y._origin, getattr(u, "_origin", None)
    if ours is None or theirs is None:
        return y.t
    if ours.clock != theirs.clock:
        raise InputError(
            "The timestamps of u and y cannot be set against each other. Give both a date in one "
            "form, and a time zone or none; or, if they start together, pass "
            "rt.Signal(y.t, y.values)."
        )
    return y.t + float(ours.seconds - theirs.seconds)


def _refuse_between(t: Floats, is_off: Any, step: float) -> None:
    if is_off.any():
        raise InputError(
            f"y is measured at t = {t[is_off.argmax()]:g}, which is no step of its own: the model "
            f"steps by {step:g}. Pass y.values if its rows are the steps, whatever their times."
        )


def _steps_of_input(model: Discrete, u: Signal, t: Floats) -> Floats:
    step = step_length(u, model._units.time)
    grid = np.append(u.t, u.t[-1] + step)
    if t[0] < grid[0] - JITTER * step or t[-1] > grid[-1] + JITTER * step:
        raise InputError(
            f"y runs from t = {t[0]:g} to {t[-1]:g}, but u serves only {grid[0]:g} to {grid[-1]:g}."
        )
    places = np.interp(t, grid, np.arange(len(grid)))
    steps = np.rint(places)
    _refuse_between(t, (abs(places - steps) > JITTER) | (np.diff(steps, prepend=-1) < 1), step)
    return np.asarray(steps)


def _steps_of_own(model: Discrete, t: Floats) -> Floats:
    gaps = np.diff(t)
    if not len(gaps):
        return np.zeros(1)
    shortest = float(gaps[gaps < 1.7 * gaps.min()].mean())
    step = model._units.time or shortest
    counts = np.rint(gaps / step)
    if model._units.time is None and counts.max() > 1 and abs(shortest - 1) > 0.05:
        raise InputError(
            "y is not evenly spaced, so the length of a step is needed: give the model's "
            "with_units(time=...)."
        )
    steps = np.append(0, np.cumsum(counts))
    drift = abs((t - t[0]) / step - steps) > JITTER + 0.02 * steps
    is_off = np.append(False, (abs(gaps / step - counts) > JITTER) | (counts < 1))
    _refuse_between(t, is_off | drift, step)
    return steps


def _measured_steps(model: Discrete, u: Any, t: Floats | None, rows: int) -> Integers:
    """The state that each of the `rows` measurements pairs with; `t` are their times, if any."""
    if t is None:
        steps = np.arange(rows, dtype=float)
    else:
        steps = _steps_of_input(model, u, t) if is_timed(u) else _steps_of_own(model, t)
    what = f"A run of {steps[-1]:,.0f} steps, as the times of y ask,"
    require_memory(int(min(steps[-1], 1e18)) * 40 * model.dim, what, "check their unit")
    listed, last = input_rows(model, u), int(steps[-1])
    if (t is None or not is_timed(u)) and listed not in (None, last, last + 1):
        spans = f" over {counted(last, 'step')}" * (last >= rows)
        raise InputError(f"y has {counted(rows, 'row')}{spans}, but u has {listed:,}.")
    return steps.astype(np.int64)


def paired_steps(
    model: Discrete, u: Any, t: Floats | None, rows: int
) -> tuple[Floats | None, Integers, SteppedInput]:
    """The measurements' times, if they have any, their states, and the input up to the last."""
    if t is None and steps_per_row(model, u) > 1 and rows == len(u.t):
        t = u.t
    u = checked_presence(model, u)
    steps = _measured_steps(model, u, t, rows)
    return t, steps, stepped_input(model, u, input_rows(model, u) or int(steps[-1]) + 1)
