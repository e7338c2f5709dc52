"""The verb that reads columns of a table as a signal."""

import csv
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._errors import InputError
from ..._models.signal import Signal
from ..._validation import Floats, as_count, as_list, as_number, require_memory
from ..files import PathLike, damage_reported, read_text, readable
from . import array_tables, text_tables
from .columns import Column

_MEMORY_PER_BYTE = 30


def _as_column(value: Any, name: str) -> Column:
    return value.strip() if isinstance(value, str) else as_count(value, f"{name}, if no name,", 0)


def _read_file(path: PathLike, columns: list[Column], time: Column | None) -> list[Floats]:
    file = readable(path)
    with file.open("rb") as stream:
        # MATLAB's "save -ascii" writes text, whatever the name.
        is_binary = b"\0" in stream.read(1024)
    if is_binary and (read := array_tables.READERS.get(file.suffix.lower())):
        with damage_reported(f"Cannot read {file}", f"no {file.suffix} file of numbers"):
            return array_tables.read_columns(read(file), columns, time)
    require_memory(_MEMORY_PER_BYTE * file.stat().st_size, f"Reading {file}", "split the table")
    text = read_text(file, "export the table as CSV")
    try:
        return text_tables.read_columns(text, columns, time)
    except (InputError, csv.Error) as error:
        raise InputError(f"Cannot read {file}: {error}") from error


def read_signal(
    path: Any,
    columns: Column | Sequence[Column],
    *,
    time: Column | None = None,
    dt: float | None = None,
) -> Signal:
    """Read a signal from a table; docs/files.md has the forms.

    Parameters
    ----------
    path : str, path, DataFrame or Series
        A .parquet, .npy, .npz or .mat file, or any other in text.
    columns : name, index, or a sequence of them
        The channels. Indices start at zero.
    time : name or index, optional
        The column of times: numbers, or timestamps, which become seconds from the first.
    dt : float, optional
        The time between rows, in place of `time`. With neither, the rows are only numbered,
        which serves a DMM but not a continuous model.
    """
    if time is not None and dt is not None:
        raise InputError("time and dt cannot both be given: either says when the rows are.")
    listed = [columns] if isinstance(columns, str) or not np.iterable(columns) else columns
    wanted = [_as_column(c, "a column") for c in as_list(listed, "columns", "names or indices")]
    clock = None if time is None else _as_column(time, "time")
    step = 1.0 if dt is None else as_number(dt, "dt")
    if hasattr(path, "iloc"):
        try:
            found = array_tables.read_columns(path, wanted, clock)
        except InputError as error:
            raise InputError(f"Cannot read the table: {error}") from error
    else:
        found = _read_file(path, wanted, clock)
    t = step * np.arange(len(found[0])) if clock is None else found.pop()
    signal = Signal(t, np.column_stack(found))
    signal._set(_timed=time is not None or dt is not None)
    return signal
