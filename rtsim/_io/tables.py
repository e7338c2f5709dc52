"""Read columns of a delimited text file as a signal."""

import csv
import math
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import InputError, warn
from .._models.signal import Signal
from .._results import counted
from .._validation import Floats, as_count, as_list, as_number, require_memory
from .cells import decimal_mark, is_missing, is_number, seconds_since, to_number
from .files import PathLike, readable
from .layout import Layout, Row, find_layout, fold

Column = str | int
_MEMORY_PER_BYTE = 30


def _as_column(value: Any, name: str) -> Column:
    return value.strip() if isinstance(value, str) else as_count(value, f"{name}, if no name,", 0)


def _index_of(column: Column, layout: Layout) -> int:
    if isinstance(column, str):
        places = [i for i, name in enumerate(layout.names) if name == column] or [
            i for i, name in enumerate(layout.names) if fold(name) == fold(column)
        ]
        if len(places) > 1:
            raise InputError(f"the columns {places} are all named {column!r}; give an index.")
        if places:
            return places[0]
    if not str(column).isdecimal() or int(column) >= layout.width:
        names = f", named {', '.join(map(reprlib.repr, layout.names[:30]))}" if layout.names else ""
        raise InputError(
            f"it has no column {column!r}. It has {counted(layout.width, 'column')}, numbered "
            f"from 0{names}."
        )
    return int(column)


def _data_rows(layout: Layout) -> list[Row]:
    # In a single column, a blank line is an empty cell.
    rows = [row for row in layout.rows if row.width or layout.width == 1]
    for row in rows:
        if row.width and not row.width <= layout.width <= len(row.cells):
            raise InputError(
                f"line {row.line} has {counted(len(row.cells), 'cell')}, but the table has "
                f"{counted(layout.width, 'column')}."
            )
    if not layout.names and len(rows) > 1:
        for first, second in zip(rows[0].cells, rows[1].cells, strict=False):
            if is_number(second) and not is_number(first) and not is_missing(first):
                raise InputError(
                    f"line {rows[0].line} mixes numbers with the text {reprlib.repr(first)}; if it "
                    "is a header, give a column by name."
                )
    return rows


def _read_column(
    rows: list[Row], index: int, column: Column, mark: str | None, is_time: bool
) -> Floats:
    cells = [row.cells[index] if row.cells else "" for row in rows]
    stamped = is_time and not is_number(cells[0]) and seconds_since(cells[0], cells[0]) == 0
    values = np.empty(len(rows))
    for at, cell in enumerate(cells):
        value = seconds_since(cell, cells[0]) if stamped else to_number(cell, mark or ".")
        problem = None
        if value is None or not math.isfinite(value):
            expected = "an ISO 8601 time like the first" if stamped else "a finite number"
            problem = f"{reprlib.repr(cell)} is not {expected}" if cell else "the cell is empty"
        elif mark is None and "," in cell and not stamped:
            problem = f"the comma in {cell!r} may mark decimals or thousands; write it without"
        elif is_time and at and value <= values[at - 1]:
            problem = f"time must increase, but {cell} follows {cells[at - 1]}"
        if problem:
            raise InputError(f"line {rows[at].line}, column {column!r}: {problem}.")
        values[at] = value
    return values


def _read_columns(text: str, columns: list[Column], time: Column | None) -> list[Floats]:
    """The columns, followed by the times if there are any."""
    wanted = columns if time is None else [*columns, time]
    layout = find_layout(text, [c for c in wanted if isinstance(c, str) and not c.isdecimal()])
    indices = [_index_of(column, layout) for column in wanted]
    rows = _data_rows(layout)
    mark = decimal_mark(row.cells[i] for row in rows if row.cells for i in indices)
    mark = mark or decimal_mark(cell for row in rows for cell in row.cells)
    if mark is None and layout.delimiter == ";":
        # Spreadsheets separate by semicolons where the comma marks decimals.
        mark = (
            "," if any("," in row.cells[i] for row in rows if row.cells for i in indices) else "."
        )
    found = [
        _read_column(rows, index, column, mark, is_time=place == len(columns))
        for place, (index, column) in enumerate(zip(indices, wanted, strict=True))
    ]
    gaps = [row.line for row in layout.rows if not row.width and len(row.cells) > 1]
    if gaps and time is None:
        warn(f"Line {gaps[0]} of the table holds only empty cells; such lines count as no step.")
    return found


def read_signal(
    path: PathLike,
    columns: Column | Sequence[Column],
    *,
    time: Column | None = None,
    dt: float | None = None,
) -> Signal:
    """Read a signal from a CSV file, or another table in text; docs/files.md has the forms.

    Parameters
    ----------
    path : str or path
    columns : name, index, or a sequence of them
        The channels. Indices start at zero.
    time : name or index, optional
        The column of times: numbers, or ISO 8601 timestamps, which become seconds from the first.
    dt : float, optional
        The time between rows, in place of `time`. With neither, the rows are only numbered,
        which serves a DMM but not a continuous model.
    """
    from charset_normalizer import from_path

    if time is not None and dt is not None:
        raise InputError("time and dt cannot both be given: either says when the rows are.")
    listed = [columns] if isinstance(columns, str) or not np.iterable(columns) else columns
    wanted = [_as_column(c, "a column") for c in as_list(listed, "columns", "names or indices")]
    clock = None if time is None else _as_column(time, "time")
    step = 1.0 if dt is None else as_number(dt, "dt")
    file = readable(path)
    require_memory(_MEMORY_PER_BYTE * file.stat().st_size, f"Reading {file}", "split the table")
    text = from_path(file).best()
    if text is None:
        raise InputError(f"Cannot read {file}: it is not text; export the table as CSV.")
    try:
        found = _read_columns(str(text), wanted, clock)
    except (InputError, csv.Error) as error:
        raise InputError(f"Cannot read {file}: {error}") from error
    t = step * np.arange(len(found[0])) if clock is None else found.pop()
    signal = Signal(t, np.column_stack(found))
    signal._set(_timed=time is not None or dt is not None)
    return signal
