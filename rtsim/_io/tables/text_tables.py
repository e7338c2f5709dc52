"""Find columns in rows of text: those of a delimited file, or of a spreadsheet."""

import io
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from ..._errors import InputError
from ..._validation import require_memory
from .body import Body, skipping
from .cells import is_whole
from .clocks import date_column, with_dates
from .columns import Cells, Column, NoRows
from .delimiters import find_delimiter, rows_of
from .dialect import Dialect
from .layout import Layout, find_layout
from .numbers import Trust, trust_in
from .rows import Row

_BYTES_PER_LINE, _BYTES_PER_CELL = 400, 70


class Found(NamedTuple):
    columns: list[Cells]
    time: Cells | None
    trust: Trust


def _require_whole_numbers_apart(layout: Layout, delimiter: str) -> None:
    """Under fewer names than cells, a comma may also have marked decimals."""
    header, first = layout.header, layout.sample[0]
    if delimiter != "," or header is None or layout.is_named or header.comment:
        return
    has_fewer_names = 1 < header.width < first.width and not header.has_values
    if has_fewer_names and all(map(is_whole, first.cells)):
        raise InputError(
            f"line {first.line} has {first.width} cells under {header.width} names. If line "
            f"{header.line} is a title, give skiprows={header.line}."
        )


def find_columns(
    rows: list[Row],
    columns: Sequence[Column],
    time: Column | None,
    dialect: Dialect,
    delimiter: str = ",",
    lines: Sequence[str] = ("\n",),
) -> Found:
    wanted = [*columns] if time is None else [*columns, time]
    if dialect.transposed:
        cells_by_time = zip_longest(
            *(r.cells for r in rows if not r.comment and r.width), fillvalue=""
        )
        rows = [Row(line, list(cells)) for line, cells in enumerate(cells_by_time, 1)]
        lines = ("\n",)
    layout = find_layout(rows, wanted, dialect)
    if layout.header is None:
        shape = len(rows) - layout.start, layout.width
        dialect.require_upright(shape, f"the table from line {layout.sample[0].line}")
    names = layout.names
    indices = [names.index(column, layout.width) for column in wanted]
    names.require_distinct(wanted)
    _require_whole_numbers_apart(layout, delimiter)
    is_padded = delimiter == " " and any(
        "  " in line or "\t" in line or line[0] == " "
        for line in lines[layout.sample[0].line - 1 :]
    )
    body = Body(layout, indices, time is not None, delimiter, dialect)
    data = body.rows(rows, is_padded, is_unfinished=not lines[-1].endswith("\n"))

    def cells(index: int, column: Column | None) -> Cells:
        return Cells(
            names.names[index] if index < len(names.names) else "",
            [row.cells[index] if row.cells else "" for row in data],
            lambda at: f"line {data[at].line}, column {column!r}",
            lambda at: skipping(data[at].line),
        )

    def unread() -> Iterator[str]:
        read = set(indices)
        return (cell for row in data for i, cell in enumerate(row.cells) if i not in read)

    found = list(map(cells, indices, wanted))
    if time is None:
        return Found(found, None, trust_in(delimiter, unread))
    at = date_column(list(names.names), data[0].cells, indices[-1])
    dates = None if at is None else [row.cell(at) for row in data]
    return Found(found[:-1], with_dates(found[-1], dates), trust_in(delimiter, unread))


def read_columns(
    text: str, columns: Sequence[Column], time: Column | None, dialect: Dialect
) -> Found:
    separators = max(map(text.count, "\t;,| "))
    needed = _BYTES_PER_LINE * max(map(text.count, "\r\n")) + _BYTES_PER_CELL * separators
    require_memory(needed, "It", "split the table")
    # Python's csv module writes \r\r\n on Windows, and DOS ended a file with Ctrl-Z.
    lines = io.StringIO(text.replace("\r\r\n", "\n").rstrip("\x1a\0"), newline=None).readlines()
    if not (lines := lines[: max(len(lines) - (dialect.skipfooter or 0), 0)]):
        raise NoRows
    wanted = [*columns] if time is None else [*columns, time]
    delimiter = dialect.delimiter or find_delimiter(lines, wanted, dialect)
    rows = rows_of(lines, delimiter, dialect)
    return find_columns(rows, columns, time, dialect, delimiter, lines)
