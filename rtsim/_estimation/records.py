"""Lay measured records out on the steps of a recursion."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._errors import InputError
from .._models.base import Continuous, Discrete, Dynamical
from .._models.signal import Signal
from .._simulate.arguments import switched_input
from .._simulate.compare import as_measured, require_one_record, times_of_flow
from .._simulate.pairing import is_timed, paired_steps, times_on_clock_of
from .._validation import Floats, Integers, Mask, read_array

# A switch this close to a measurement, as a share of the shortest gap, needs no step of its own.
_SAME_TIME = 1e-9


@dataclass(frozen=True, eq=False)
class Record:
    """`u` and `y` are as the user gave them. The arrays have a row for each state of the run."""

    u: Any
    y: Any
    # As the graphs read it.
    inputs: Floats
    # In the model's units, and NaN where nothing was measured.
    measured: Floats
    # The states that the rows of y pair with.
    rows: Integers
    # Of a continuous model, for each step: the inputs' slopes, if they move, and the length.
    slopes: Floats | None = None
    lengths: Floats | None = None

    @property
    def steps(self) -> int:
        return len(self.inputs) - 1

    @property
    def is_measured(self) -> Mask:
        return ~np.isnan(self.measured)

    def between(self, first: int, last: int) -> "Record":
        """From one state to another."""
        return replace(
            self,
            inputs=self.inputs[first : last + 1],
            measured=self.measured[first : last + 1],
            rows=self.rows[slice(*self.rows.searchsorted([first, last + 1]))] - first,
            slopes=None if self.slopes is None else self.slopes[first:last],
            lengths=None if self.lengths is None else self.lengths[first:last],
        )


def _members(signal: Signal) -> list[Signal] | None:
    if signal.t.ndim == 1 and signal.values.ndim == 2:
        return None
    (batch,) = np.broadcast_shapes(signal.t.shape[:-1], signal.values.shape[:-2])
    t = np.broadcast_to(signal.t, (batch, signal.t.shape[-1]))
    values = np.broadcast_to(signal.values, (batch, *signal.values.shape[-2:]))
    return [Signal(*pair, signal.hold, gaps=True) for pair in zip(t, values, strict=True)]


def _listed(value: Any, name: str, channels: int) -> list[Any] | None:
    """Its records, or None if it is a single one."""
    if value is None or isinstance(value, Signal):
        return None if value is None else _members(value)
    if not isinstance(value, list | tuple):
        is_batch = hasattr(value, "ndim") and value.ndim == 3 and len(value)
        return list(value) if is_batch else None
    if not value or any(isinstance(item, Signal) for item in value):
        return list(value) or None
    first = np.ma.filled(value[0], 0) if np.ma.isMaskedArray(value[0]) else value[0]
    shape = () if first is None else read_array(first, f"{name}[0]").shape
    is_series = len(shape) == 2 or (len(shape) == 1 and channels == 1 < shape[0])
    return list(value) if is_series or first is None else None


def _pairs(model: Dynamical, u: Any, y: Any) -> list[tuple[Any, Any]]:
    """One input may serve all the records."""
    outputs, inputs = _listed(y, "y", model._outputs) or [y], _listed(u, "u", model._inputs) or [u]
    if len(outputs) > 1 and isinstance(u, list | tuple) and len(u) == len(outputs):
        # A constant input for each record.
        inputs = list(u) if all(np.ndim(item) == 1 for item in u) else inputs
    if len(inputs) not in (1, len(outputs)):
        raise InputError(f"u holds {len(inputs)} records, but y holds {len(outputs)}.")
    return [(inputs[i % len(inputs)], own) for i, own in enumerate(outputs)]


def _stepped(model: Discrete, u: Any, t: Floats | None, count: int) -> dict[str, Any]:
    _, rows, drive = paired_steps(model, u, t, count)
    (values,) = drive.values
    return {"inputs": values[np.arange(rows[-1] + 1).clip(max=len(values) - 1)], "rows": rows}


def _flowing(model: Continuous, u: Any, t: Floats | None, count: int) -> dict[str, Any]:
    """A step ends at each measurement, and at each switch of the input."""
    t = times_of_flow(u, t, count)
    ends = np.r_[u.t[0], t] if is_timed(u) and u.t[0] < t[0] else t
    drive = switched_input(model, u, ends)
    (switches,), (values,) = drive.switches, drive.values
    slopes = np.zeros_like(values) if drive.slopes is None else drive.slopes[0]

    # An output that reads the input must see the same side of a switch as in `compare`.
    slack = 0 if model._has_feedthrough else _SAME_TIME * np.diff(ends).min(initial=1)
    inner = switches[(switches > ends[0]) & (switches < ends[-1])]
    after = ends.searchsorted(inner)
    grid = np.union1d(ends, inner[np.minimum(ends[after] - inner, inner - ends[after - 1]) > slack])
    segments, unit = switches.searchsorted(grid + slack, "right") - 1, model._units.time or 1
    return {
        "inputs": values[segments] + slopes[segments] * (grid - switches[segments])[:, None],
        "rows": grid.searchsorted(t),
        "slopes": None if drive.slopes is None else unit * slopes[segments[:-1]],
        "lengths": np.diff(grid) / unit,
    }


def _record(model: Dynamical, u: Any, y: Any) -> Record:
    require_one_record(u, None)
    given = as_measured(y, model._outputs, every_output=False)
    t = times_on_clock_of(u, y) if is_timed(y) else None
    lay_out: Any = _stepped if isinstance(model, Discrete) else _flowing
    layout = lay_out(model, u, t, len(given))
    if len(layout["inputs"]) < 2:
        raise InputError("y must have at least two rows, got one.")
    mean, std = model._units.y or (0, 1)
    measured = np.full((len(layout["inputs"]), model._outputs), np.nan)
    measured[layout["rows"]] = (given - mean) / std
    return Record(u, y, measured=measured, **layout)


def as_records(model: Dynamical, u: Any, y: Any) -> list[Record]:
    records, pairs = [], _pairs(model, u, y)
    for index, pair in enumerate(pairs):
        try:
            records.append(_record(model, *pair))
            if not records[-1].is_measured.any():
                raise InputError("y has no measurement: all are NaN.")
        except InputError as error:
            if len(pairs) == 1:
                raise
            raise InputError(f"In record {index}: {error}") from error
    if not (counts := measurement_counts(records)).all():
        raise InputError(f"y has no measurement of output {counts.argmin()}: all are NaN.")
    return records


def measurement_counts(records: list[Record]) -> Integers:
    """Of each output."""
    return np.asarray(sum(record.is_measured.sum(axis=0) for record in records))


def output_spreads(records: list[Record]) -> Floats:
    """Each output's standard deviation; its size if it never changes, or else 1."""
    measured = np.concatenate([record.measured for record in records])
    sizes = np.nanmax(np.abs(measured), axis=0)
    sizes[sizes == 0] = 1
    shares = np.nanstd(measured / sizes, axis=0)
    return np.asarray(sizes * np.where(shares > 1e-12, shares, 1))
