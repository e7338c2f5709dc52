"""Inputs that are piecewise constant, or piecewise linear."""

from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._errors import InputError
from .._results import counted
from .._validation import (
    ArrayLike,
    Floats,
    Immutable,
    as_array,
    as_choice,
    as_count,
    as_measurements,
    frozen,
    read_array,
    refuse_shape,
    require_memory,
)
from .alphabets import as_alphabet, fit_alphabet, nearest_letters

HOLDS = ("constant", "linear")


class Origin(NamedTuple):
    """The time that a signal counts from. Those of one `clock` can be compared."""

    clock: str
    seconds: Fraction


class Signal(Immutable):
    """An input that equals ``values[k]`` from ``t[k]`` until ``t[k + 1]``; the last value holds.

    Parameters
    ----------
    t : array_like, shape (rows,) or (batch, rows)
        Increasing times.
    values : array_like, shape (rows, m) or (batch, rows, m)
        A vector is one channel.
    hold : {"constant", "linear"}
        "linear" goes in a straight line from each value to the next.
    gaps : bool
        Whether NaN stands for a missing value. Only measurements may have gaps.
    """

    t: Floats
    values: Floats
    hold = "constant"
    # False if `t` only numbers the rows of a table.
    _timed = True
    _origin: Origin | None = None
    _has_gaps = False

    def __init__(
        self, t: ArrayLike, values: ArrayLike, hold: str = "constant", *, gaps: bool = False
    ) -> None:
        self._set(hold=as_choice(hold, "hold", HOLDS))
        t = as_array(t, "t")
        given = as_measurements(values, "values") if gaps else as_array(values, "values")
        if t.ndim not in (1, 2) or not t.size:
            refuse_shape("t", "(rows,) or (batch, rows), with at least one row", t.shape)
        rows = t.shape[-1]
        values = given[:, None] if given.ndim == 1 else given
        if values.ndim not in (2, 3) or values.shape[-2] != rows or not all(values.shape[:-1]):
            refuse_shape("values", f"({rows}, m) or (batch, {rows}, m), to match t", given.shape)
        if len({*t.shape[:-1], *values.shape[:-2]} - {1}) > 1:
            raise InputError(f"t has a batch of {len(t)}, but values has one of {len(values)}.")
        if (stalls := np.argwhere(t[..., 1:] <= t[..., :-1])).size:
            *member, row = stalls[0]
            before, after = t[*member, row : row + 2].tolist()
            raise InputError(f"t must increase, got {after} after {before} at index {row + 1}.")
        self._set(t=t, values=values, _has_gaps=gaps and bool(np.isnan(values).any()))

    def _require_no_gaps(self) -> None:
        if self._has_gaps:
            raise InputError("An input cannot have gaps, but this signal holds NaN; fill them in.")

    @cached_property
    def alphabet(self) -> Floats:
        """The letters given to `quantize`, or else the distinct values; shape (K, m)."""
        self._require_no_gaps()
        return frozen(np.unique(self._rows, axis=0))

    @property
    def _rows(self) -> Floats:
        return self.values.reshape(np.prod(self.values.shape[:-1]), -1)

    @cached_property
    def _slopes(self) -> Floats:
        """From each row to the next, and zero after the last."""
        with np.errstate(over="ignore"):
            slopes = np.diff(self.values, axis=-2) / np.diff(self.t)[..., None]
        if not np.isfinite(slopes).all():
            raise InputError("u is too steep for hold='linear': a slope overflows.")
        last = np.zeros((*slopes.shape[:-2], 1, slopes.shape[-1]))
        return np.concatenate([slopes, last], axis=-2)

    def _subdivided(self, parts: int) -> "Signal":
        """With so many rows for each, the last included. It has at least two."""
        size = (
            16 * parts * (self.t.size + max(self.values.size, self.t.size * self.values.shape[-1]))
        )
        require_memory(size, f"u with a row for each of {parts:,} steps", "check its unit of time")
        gaps = np.diff(self.t)
        offsets = np.append(gaps, gaps[..., -1:], -1)[..., None] * (np.arange(parts) / parts)
        slopes = self._slopes if self.hold == "linear" else np.zeros_like(self.values)
        values = self.values[..., None, :] + slopes[..., None, :] * offsets[..., None]
        t = (self.t[..., None] + offsets).reshape(*self.t.shape[:-1], -1)
        signal = Signal(t, values.reshape(*values.shape[:-3], t.shape[-1], values.shape[-1]))
        signal._set(_origin=self._origin)
        return signal

    def quantize(self, levels: int | ArrayLike) -> "Signal":
        """Replace each value by the nearest letter of a finite alphabet, and hold it constant.

        Parameters
        ----------
        levels : int or array_like, shape (K, m)
            The letters, or how many to fit to the values by Lloyd's algorithm.
        """
        self._require_no_gaps()
        if read_array(levels, "levels").ndim == 0:
            alphabet = frozen(fit_alphabet(self._rows, as_count(levels, "levels", 1)))
        else:
            alphabet = as_alphabet(levels, "levels", self.values.shape[-1])
        values = alphabet[nearest_letters(alphabet, self._rows)].reshape(self.values.shape)
        signal = Signal(self.t, values)
        signal._set(alphabet=alphabet, _timed=self._timed, _origin=self._origin)
        return signal

    def __repr__(self) -> str:
        batch = max([*self.t.shape[:-1], *self.values.shape[:-2]], default=0)
        return (
            f"Signal({counted(self.t.shape[-1], 'row')} from t = {self.t.min():g} to "
            f"{self.t.max():g}, {counted(self.values.shape[-1], 'channel')}"
            f"{f', batch of {batch:,}' if batch else ''}{', linear' * (self.hold == 'linear')})"
        )
