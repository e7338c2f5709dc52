"""The verb that reads columns of a table as a signal."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._errors import InputError
from ..._models.signal import Signal
from ..._validation import as_count, as_list, as_number, require_memory
from ..files import damage_reported, failing_as, read_text, readable
from . import array_tables, spreadsheets, text_tables
from .clocks import last_at_each_time, times_of
from .columns import Column, NoColumn
from .dialect import Dialect
from .numbers import marks_of, numbers_of
from .text_tables import Found

_MEMORY_PER_BYTE = 30


def _as_column(value: Any, name: str) -> Column:
    return value.strip() if isinstance(value, str) else as_count(value, f"{name}, if no name,", 0)


def _find_in_file(
    file: Path, columns: list[Column], time: Column | None, dialect: Dialect
) -> Found:
    with file.open("rb") as stream:
        head = stream.read(1024)
    # MATLAB's "save -ascii" writes text, whatever the name, and so does many a logger's ".xls".
    suffix = file.suffix.lower() if b"\0" in head else ""
    if suffix in array_tables.READERS:
        with damage_reported(f"no {suffix} file of numbers"):
            table = array_tables.READERS[suffix](file)
            return array_tables.read_columns(table, columns, time, dialect)
    if head.startswith(spreadsheets.SIGNATURES):
        with damage_reported("no .xlsx or .xls workbook"):
            return spreadsheets.read_columns(file, columns, time, dialect)
    require_memory(_MEMORY_PER_BYTE * file.stat().st_size, "It", "split the table")
    text = read_text(file, dialect.encoding)
    try:
        return text_tables.read_columns(text, columns, time, dialect)
    except NoColumn as error:
        if not (text + str(columns)).isascii():
            raise InputError(f"{error} If letters look wrong, give the file's encoding=.") from None
        raise


def _signal(found: Found, dt: float | None, dialect: Dialect, hold: str, gaps: bool) -> Signal:
    columns, time = found.columns, found.time
    marks = marks_of([*columns, *filter(None, [time])], dialect.decimal, found.trust)
    pairs = zip(columns, marks, strict=False)
    values = np.column_stack([numbers_of(column, mark, gaps) for column, mark in pairs])
    if time is None:
        signal = Signal((dt or 1.0) * np.arange(len(values)), values, hold, gaps=gaps)
        signal._set(_timed=dt is not None)
        return signal
    t, origin = times_of(time, marks[-1], dialect.time_format)
    kept = last_at_each_time(time, t, values)
    signal = Signal(t[kept], values[kept], hold, gaps=gaps)
    signal._set(_origin=origin)
    return signal


def read_signal(
    path: Any,
    columns: Column | Sequence[Column],
    *,
    time: Column | None = None,
    dt: float | None = None,
    hold: str = "constant",
    gaps: bool = False,
    header: int | str | None = "infer",
    skiprows: int | Sequence[int] = 0,
    skipfooter: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    comment: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    time_format: str | None = None,
    transposed: bool | None = None,
) -> Signal:
    """Read a signal from a table; docs/files.md has the forms.

    A table that can be read in two ways is refused, with the option that settles it.

    Parameters
    ----------
    path : str, path, DataFrame or Series
        A .parquet, .xlsx, .npy, .npz or .mat file, or any other in text.
    columns : name, index, or a sequence of them
        The channels. Indices start at zero.
    time : name or index, optional
        The column of times: numbers, or timestamps, which become seconds from the first.
    dt : float, optional
        The time between rows, in place of `time`. With neither, the rows are only numbered,
        which serves a DMM but not a continuous model.
    hold : {"constant", "linear"}
        As in `Signal`.
    gaps : bool
        Whether a cell may be empty. It then gives NaN, which only measurements may hold.
    header, skiprows, skipfooter, delimiter, decimal, comment, encoding
        As in ``pandas.read_csv``, so lines count from zero.
    sheet : name or index, optional
        Of a workbook; by default the only one that has the columns.
    time_format : str, optional
        A pattern of ``strptime``; or "number", or the unit of a clock that counts: "days", "s",
        "ms", "us" or "ns".
    transposed : bool, optional
        Whether the table has a column for each time.
    """
    if time is not None and dt is not None:
        raise InputError("time and dt cannot both be given: either says when the rows are.")
    listed = [columns] if isinstance(columns, str) or not np.iterable(columns) else columns
    wanted = [_as_column(c, "a column") for c in as_list(listed, "columns", "names or indices")]
    clock = None if time is None else _as_column(time, "time")
    step = None if dt is None else as_number(dt, "dt")
    lines = header, skiprows, skipfooter
    dialect = Dialect(*lines, delimiter, decimal, comment, encoding, sheet, time_format, transposed)
    file = None if hasattr(path, "iloc") else readable(path)
    find = array_tables.read_columns if file is None else _find_in_file
    with failing_as(f"Cannot read {file or 'the table'}"):
        return _signal(find(file or path, wanted, clock, dialect), step, dialect, hold, gaps)
