"""Read columns of a delimited text file."""

import math
import reprlib

import numpy as np

from ..._errors import InputError, warn
from ..._results import counted
from ..._validation import Floats
from .cells import decimal_mark, is_missing, is_number, to_number
from .columns import Column, index_of
from .layout import Layout, Row, find_layout
from .timestamps import elapsed, is_clock, is_date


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
    if is_time and not is_number(cells[0]):
        # Loggers often give the date a column of its own, before the time of day.
        if index and is_clock(cells[0]) and is_date(rows[0].cells[index - 1]):
            cells = [" ".join(row.cells[index - 1 : index + 1]) for row in rows]
        return elapsed(cells, lambda at: f"line {rows[at].line}, column {column!r}")
    values = np.empty(len(rows))
    for at, cell in enumerate(cells):
        value, problem = to_number(cell, mark or "."), None
        if value is None or not math.isfinite(value):
            problem = (
                f"{reprlib.repr(cell)} is not a finite number" if cell else "the cell is empty"
            )
        elif mark is None and "," in cell:
            problem = f"the comma in {cell!r} may mark decimals or thousands; write it without"
        elif is_time and at and value <= values[at - 1]:
            problem = f"time must increase, but {cell} follows {cells[at - 1]}"
        if problem:
            raise InputError(f"line {rows[at].line}, column {column!r}: {problem}.")
        values[at] = value
    return values


def read_columns(text: str, columns: list[Column], time: Column | None) -> list[Floats]:
    """The columns, followed by the times if there are any."""
    wanted = columns if time is None else [*columns, time]
    layout = find_layout(text, [c for c in wanted if isinstance(c, str) and not c.isdecimal()])
    indices = [index_of(column, layout.names, layout.width) for column in wanted]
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
