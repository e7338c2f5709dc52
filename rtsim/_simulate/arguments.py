"""Read the verbs' starts and inputs. Every array that leaves here has a batch axis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError
from .._models.base import Continuous, Discrete, Dynamical
from .._models.distributions import Box, Gaussian
from .._models.general import SDE
from .._models.signal import Signal
from .._models.units import as_box
from .._results import counted
from .._validation import (
    Floats,
    as_array,
    as_vector,
    describe,
    read_array,
    refuse_shape,
    require_memory,
)
from .schedule import direction_of

DEFAULT_STEPS = 200
# How far a logger's clock may stray from one row to the next, as a share of a step.
JITTER = 0.3


def _refuse_sde(model: Any) -> None:
    if isinstance(model, SDE):
        raise InputError("An SDE needs a step: rt.discretize(sde, dt) is a DMM, for every verb.")


def require_dynamical(model: Any) -> None:
    _refuse_sde(model)
    if not isinstance(model, Dynamical):
        raise InputError(f"model must be a model with a state, got {describe(model)}.")


def require_continuous(model: Any) -> Continuous:
    if not isinstance(model, Continuous):
        _refuse_sde(model)
        hint = "; rt.sample runs a DMM" if isinstance(model, Discrete) else ""
        raise InputError(f"model must be a continuous-time model, got {describe(model)}{hint}.")
    return model


def require_discrete(model: Any, name: str) -> Discrete:
    if not isinstance(model, Discrete):
        _refuse_sde(model)
        hint = (
            "; rt.simulate runs it, and rt.discretize makes a DMM of it"
            if isinstance(model, Continuous)
            else ""
        )
        raise InputError(f"{name} must be a DMM or a GatedDMM, got {describe(model)}{hint}.")
    return model


def view_starts(x0: Any, *sizes: int, name: str = "x0") -> Any:
    """Starts of shape ``(n,)`` or ``(batch, n)``, with n among `sizes`; not yet copied."""
    if isinstance(x0, Gaussian):
        raise InputError(f"{name} must be an array here; only sample and study take a Gaussian.")
    starts = read_array(x0, name)
    starts = starts if starts.ndim else starts[None]
    if starts.ndim > 2 or starts.shape[-1] not in sizes or not starts.size:
        refuse_shape(name, " or ".join(f"({n},) or (batch, {n})" for n in sizes), starts.shape)
    return starts


def steps_per_row(model: Dynamical, u: Any) -> int:
    """More than 1 if a signal's spacing is about a multiple of a DMM's step."""
    step = model._units.time if isinstance(model, Discrete) else None
    if step is None or not isinstance(u, Signal) or not u._timed or u.t.shape[-1] < 2:
        return 1
    spacing = step_length(u, None)
    parts = round(min(spacing / step, 2.0**53))
    # Among many steps, a jittering clock's slack would let any spacing pass.
    if parts < 2 or abs(spacing / step - parts) > JITTER:
        return 1
    step_length(u, parts * step)
    return parts


def checked_presence(model: Dynamical, u: Any) -> Any:
    """The input, or the model's only letter. A DMM's signal gets a row for each step."""
    if u is None and model._letters is not None and len(model._letters) == 1:
        return model._letters[0]
    model._require_input(u)
    if isinstance(u, Signal):
        u._require_no_gaps()
    if isinstance(u, Signal) and u.values.shape[-1] != model._inputs:
        raise InputError(
            f"u has {counted(u.values.shape[-1], 'channel')}, but the model has "
            f"{counted(model._inputs, 'input')}."
        )
    parts = steps_per_row(model, u)
    return u._subdivided(parts) if parts > 1 else u


def box_corners(model: Dynamical, u: Box) -> Floats:
    """The low and the high corner, in the user's units."""
    if not model._inputs:
        raise InputError("u must be None: the model has no input.")
    if model._letters is not None:
        raise InputError("u cannot be a Box: the model takes only the letters of its alphabet.")
    box = as_box(u, "u", model._inputs)
    return np.array([box.low, box.high])


def _with_batch_axis(array: Floats, ndim: int) -> Floats:
    return array if array.ndim == ndim else array[None]


class SwitchedInput(NamedTuple):
    switches: Floats  # (batch, segments)
    values: Floats  # (batch, segments, ·), as the model's field reads them
    batched: bool
    slopes: Floats | None = None  # of the values, until the next switch

    @staticmethod
    def held(value: Floats, start: float) -> "SwitchedInput":
        return SwitchedInput(np.array([[start]], float), value[None, None], False)

    def first(self, members: int) -> "SwitchedInput":
        slopes = None if self.slopes is None else self.slopes[:members]
        return SwitchedInput(self.switches[:members], self.values[:members], self.batched, slopes)

    def read_by(self, model: Continuous) -> "SwitchedInput":
        """With the model's own time as a last channel, if it reads that."""
        if not model._reads_time:
            return self
        rate, batch = 1 / (model._units.time or 1), max(len(self.switches), len(self.values))
        values, slopes = np.zeros((2, batch, self.values.shape[1], self.values.shape[2] + 1))
        values[..., :-1], slopes[..., :-1] = self.values, 0 if self.slopes is None else self.slopes
        values[..., -1], slopes[..., -1] = rate * np.nan_to_num(self.switches, posinf=0), rate
        return self._replace(values=values, slopes=slopes)


def _of_each_member(model: Continuous, signals: Sequence[Any], starts: Floats) -> SwitchedInput:
    """Signals of different lengths; a shorter one is padded with switches that never come."""
    if len(starts) not in (1, len(signals)):
        raise InputError(f"t has a batch of {len(starts)}, but u lists {len(signals)} signals.")
    starts = np.broadcast_to(starts, len(signals))
    parts = [switched_input(model, u, t[None]) for u, t in zip(signals, starts, strict=True)]
    if any(part.batched for part in parts):
        raise InputError("u must list a single Signal for each member, and no batch.")
    longest = max(part.switches.shape[1] for part in parts)
    switches = np.full((len(parts), longest), np.inf)
    values = np.empty((len(parts), longest, parts[0].values.shape[2]))
    slopes = np.zeros_like(values)
    for member, part in enumerate(parts):
        rows = part.switches.shape[1]
        switches[member, :rows] = part.switches[0]
        values[member, :rows], values[member, rows:] = part.values[0], part.values[0, -1]
        if part.slopes is not None:
            slopes[member, :rows], slopes[member, rows:] = part.slopes[0], part.slopes[0, -1]
    return SwitchedInput(switches, values, True, slopes if slopes.any() else None)


def _begun_in_time(switches: Floats, starts: Floats, t: Floats) -> Floats:
    """A signal may start a rounding late, in single precision too: 3 × 0.1 is above 0.3."""
    span = float(np.ptp(t))
    rounding = np.minimum(2.0**-23 * np.maximum(np.abs(starts), span), 1e-5 * span)
    if (late := switches[:, 0] > starts + np.maximum(rounding, 4 * np.spacing(abs(starts)))).any():
        start, first = (row[late.argmax() % len(row)] for row in (starts, switches[:, 0]))
        place = 0 if direction_of(t) > 0 else -1
        raise InputError(f"u must start by t[{place}] = {start}, but it starts at {first}.")
    begun = switches.copy()
    begun[:, 0] = np.minimum(begun[:, 0], starts.min())
    return begun


def switched_input(model: Continuous, u: Any, t: Floats) -> SwitchedInput:
    """The input of a continuous model, over the times `t`, which may have a row for each member."""
    earliest = 0 if direction_of(t) > 0 else -1
    starts = t[earliest:][:1] if t.ndim == 1 else t[:, earliest]
    if isinstance(u, list | tuple) and any(isinstance(part, Signal) for part in u):
        return _of_each_member(model, u, starts)
    u = checked_presence(model, u)
    if isinstance(u, Signal):
        if not u._timed:
            raise InputError(
                "u has no times, and a continuous model needs them: give the table's time "
                "column or its step (time= or dt=; --time or --dt on the command line)."
            )
        switches, values = _with_batch_axis(u.t, 2), _with_batch_axis(u.values, 3)
        if 1 < len(starts) != len(switches) > 1:
            raise InputError(f"t has a batch of {len(starts)}, but u has one of {len(switches)}.")
        is_early = len(starts) == len(switches) == 1 and switches.item(0) <= starts.item(0)
        if not is_early and np.count_nonzero(switches[:, 0] > starts):
            switches = _begun_in_time(switches, starts, t)
        batched = u.t.ndim == 2 or u.values.ndim == 3
    else:
        constant = np.atleast_1d(as_array([] if u is None else u, "u"))
        if constant.shape != (model._inputs,):
            refuse_shape("u", f"({model._inputs},), or be an rt.Signal", constant.shape)
        first = starts if len(starts) == 1 else starts.min(keepdims=True)
        switches, values, batched = np.array([first]), constant[None, None], False
    model._units.warn_if_untrained(values)
    slopes = model._slopes_of(u)
    slopes = None if slopes is None else _with_batch_axis(slopes, 3)
    return SwitchedInput(switches, model._graph_input(values), batched, slopes).read_by(model)


@dataclass(frozen=True)
class SteppedInput:
    values: Floats  # (batch, rows, m), in the model's own units
    width: Floats | None  # of a uniform draw, added to the values at every step
    start_time: float
    step_length: float

    @property
    def corners(self) -> Floats:
        """The least and the greatest value of each channel."""
        low, high = self.values.min(axis=(0, 1)), self.values.max(axis=(0, 1))
        return np.array([low, high if self.width is None else high + self.width])

    def repeated(self, steps: int) -> "SteppedInput":
        """One input for all members: the batch's rows in turn, over and over."""
        batch, rows, m = self.values.shape
        length = 1 if batch * rows == 1 else steps
        return replace(self, values=np.resize(self.values, (1, length, m)))


def step_length(signal: Signal, expected: float | None) -> float:
    """A clock may jitter and wander, but it may not skip a row or change its rate."""
    t = _with_batch_axis(signal.t, 2)
    gaps = t.shape[1] - 1
    if not gaps or not signal._timed:
        return expected or 1.0
    step, rows, spacings = float(t[0, -1] - t[0, 0]) / gaps, np.arange(gaps + 1), np.diff(t)
    jitter, strays = np.abs(spacings / step - 1).max(), np.abs((t - t[:, :1]) / step - rows)
    if jitter > JITTER or (strays > JITTER / 2 + 0.01 * np.minimum(rows, gaps - rows)).any():
        raise InputError(
            f"u must be evenly spaced, since each row is one step, but its spacing runs from "
            f"{spacings.min():g} to {spacings.max():g}."
        )
    slack = 0.005 + min(2 * jitter, 0.02 + JITTER / 2 / gaps)
    if expected is not None and abs(step - expected) > slack * expected:
        raise InputError(
            f"u has the spacing {step:g}, but the model's time is {expected:g} a step, "
            "and that is no multiple of it."
        )
    return expected or step


def input_rows(model: Discrete, u: Any) -> int | None:
    """How many steps `u` lists; None if it serves any number."""
    if isinstance(u, Signal):
        return int(u.t.shape[-1]) * steps_per_row(model, u)
    if u is None or isinstance(u, Box):
        return None
    array = read_array(u, "u")
    is_series = array.ndim == 2 or (array.ndim == 1 and model._inputs == 1 and len(array) > 1)
    return len(array) if is_series else None


def steps_or_default(steps: int | None, model: Discrete, u: Any) -> int:
    return (input_rows(model, u) or DEFAULT_STEPS) if steps is None else steps


def _with_time(model: Discrete, drive: SteppedInput, steps: int) -> SteppedInput:
    """The last channel counts the steps since the time zero."""
    if not model._reads_time:
        return drive
    batch, given, m = drive.values.shape
    rows = max(given, steps + 1)
    require_memory(8 * batch * rows * (m + 1), f"The times of {steps:,} steps", "lower steps")
    values = np.empty((batch, rows, m + 1))
    values[:, :given, :m], values[:, given:, :m] = drive.values, drive.values[:, -1:]
    values[..., m] = drive.start_time / drive.step_length + np.arange(rows)
    width = None if drive.width is None else np.append(drive.width, 0)
    return replace(drive, values=values, width=width)


def stepped_input(model: Discrete, u: Any, steps: int, whole: bool = False) -> SteppedInput:
    """The input of a discrete model. A box stands for uniform draws from it.

    Unless it is wanted `whole`, a signal is cut to the steps.
    """
    u, units, m = checked_presence(model, u), model._units, model._inputs
    step = units.time or 1.0
    if isinstance(u, Box):
        corners = box_corners(model, u)
        units.warn_if_untrained(corners)
        low, high = units.own_input(corners)
        return _with_time(model, SteppedInput(low[None, None], high - low, 0.0, step), steps)
    if isinstance(u, Signal):
        read = max(steps + model._has_feedthrough, 1)
        values = _with_batch_axis(u.values, 3)[:, : None if whole else read]
        start_time, step = float(u.t.flat[0]), step_length(u, units.time)
    else:
        array, rows = as_array([] if u is None else u, "u"), input_rows(model, u)
        if (
            rows not in (None, steps, steps + model._has_feedthrough)
            or array.ndim > 2
            or array.size != (rows or 1) * m
        ):
            refuse_shape("u", f"({m},) or ({steps}, {m}), or be an rt.Signal", array.shape)
        values, start_time = array.reshape(1, rows or 1, m), 0.0
    units.warn_if_untrained(values)
    own = np.ascontiguousarray(model._graph_input(values))
    return _with_time(model, SteppedInput(own, None, start_time, step), steps)


def whole_input(model: Discrete, u: Any) -> SteppedInput:
    """Every row that `u` lists."""
    return stepped_input(model, u, input_rows(model, u) or 1)


def random_start(model: Dynamical, x0: Any) -> tuple[Floats, Floats | None]:
    """The starts ``(batch, n)``, and the standard deviation of the noise added to them."""
    if isinstance(x0, Gaussian):
        mean, std = (
            as_vector(part.item() if part.size == 1 else part, "x0", model.dim)
            for part in (x0.mean, x0.std)
        )
        return mean[None], std
    starts = model.x0 if x0 is None else as_array(view_starts(x0, model.dim), "x0")
    return _with_batch_axis(starts, 2), None
