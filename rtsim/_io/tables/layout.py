"""Find the delimiter, the header and the data rows in the text of a table."""

import contextlib
import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from ..._errors import InputError
from .cells import is_missing, is_number
from .columns import places_named
from .timestamps import is_clock, is_date, is_timestamp

_DELIMITERS = "\t;,| "
_SAMPLE_ROWS, _UNIT_ROWS = 200, 3


class Row(NamedTuple):
    line: int
    cells: list[str]
    is_comment: bool

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones at the end."""
        width = len(self.cells)
        while width and not self.cells[width - 1]:
            width -= 1
        return width


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    width: int
    rows: list[Row]  # from the first data row to the last, blank ones included


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Whether a cell that spans lines holds data rows, rather than a long remark."""
    lines = (line.split(delimiter) for cell in cells for line in cell.splitlines()[1:])
    return any(len(parts) >= len(cells) and any(map(is_number, parts)) for parts in lines)


def _split(text: str, delimiter: str) -> Iterator[Row]:
    lines: Iterator[str] = io.StringIO(text, newline=None)
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    # MATLAB's comment sign would also be a unit, unless it opens the file.
    line, marks = 1, ("#", "%") if text.startswith("% ") else ("#",)
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        # A comment stays a row, since numpy.savetxt writes its header as one.
        is_comment = bool(cells) and cells[0].startswith(marks) and not is_missing(cells[0])
        if is_comment:
            cells[:1] = [cells[0].lstrip("#% ")] if cells[0][1:] or delimiter != " " else []
        if reader.line_num > line and _swallows_rows(cells, delimiter):
            raise InputError(f"line {line} opens a quotation that swallows the next rows.")
        yield Row(line, cells, is_comment)
        line = reader.line_num + 1


def _has_numbers(row: Row) -> bool:
    return not row.is_comment and any(map(is_number, row.cells))


def _merit(text: str, delimiter: str) -> tuple[int, bool, bool]:
    """The digits that become values, whether the first row fits the data, and if it splits."""
    rows: list[Row] = []
    with contextlib.suppress(csv.Error, InputError):
        rows.extend(row for row in islice(_split(text, delimiter), _SAMPLE_ROWS) if row.width)
    cells = (cell for row in rows if not row.is_comment for cell in row.cells)
    numbers = [cell for cell in cells if is_number(cell) or is_timestamp(cell)]
    digits = sum(character.isdigit() for cell in numbers for character in cell)
    first = next((i for i, row in enumerate(rows) if _has_numbers(row)), 0)
    fits = bool(rows) and len(rows[max(first - 1, 0)].cells) == len(rows[first].cells)
    return digits, fits, bool(rows) and len(rows[first].cells) > 1


def _is_label(row: Row) -> bool:
    """Whether a row holds names or units, and no data."""
    has_values = any(map(is_number, row.cells)) or (row.cells[1:] and is_timestamp(row.cells[0]))
    return not has_values and not all(map(is_missing, row.cells))


def _first_data_row(rows: list[Row]) -> int:
    """The row after the last one of text that comes before the body of numbers."""
    sample = [row for row in rows[:_SAMPLE_ROWS] if _has_numbers(row)]
    tally = Counter(i for row in sample for i, cell in enumerate(row.cells) if is_number(cell))
    if not tally:
        raise InputError("it has no rows of numbers.")
    numeric = [i for i, count in tally.items() if 2 * count > max(tally.values())]

    def is_full(row: Row) -> bool:
        cells = row.cells
        return not row.is_comment and all(i < len(cells) and is_number(cells[i]) for i in numeric)

    first = next((i for i, row in enumerate(rows) if is_full(row)), rows.index(sample[0]))
    while first and not (rows[first - 1].is_comment or _is_label(rows[first - 1])):
        first -= 1
    return first


def _with_whole_timestamp(row: Row) -> Row:
    """Spaces also part a date from its time of day."""
    cells = row.cells
    for i in range(1, len(cells)):
        if is_clock(cells[i]) and is_date(cells[i - 1]):
            return row._replace(
                cells=[*cells[: i - 1], " ".join(cells[i - 1 : i + 1]), *cells[i + 1 :]]
            )
    return row


def find_layout(text: str, names: Sequence[str]) -> Layout:
    """The layout of a table whose header should hold `names`, if there are any."""
    delimiter = max(_DELIMITERS, key=lambda candidate: _merit(text, candidate))
    rows = list(_split(text, delimiter))
    head = rows[:_SAMPLE_ROWS]
    found = [
        i for i, row in enumerate(head) if names and all(places_named(n, row.cells) for n in names)
    ]
    if found:
        # A title may repeat a name, so the widest of these rows is the header.
        at = max(found, key=lambda i: (rows[i].width, not rows[i].is_comment, -i))
        header, first = rows[at], at + 1
        for following in [i for i in range(first, len(head)) if rows[i].width][:_UNIT_ROWS]:
            if not _is_label(rows[following]):
                break
            first = following + 1
    else:
        first = _first_data_row(rows)
        labels = filter(_is_label, rows[:first])
        header = max(labels, key=lambda r: (r.width, not r.is_comment), default=Row(0, [], False))

    body = [row for row in rows[first:] if not row.is_comment]
    filled = [i for i, row in enumerate(body) if row.width]
    if not filled:
        raise InputError("it has no rows of numbers.")
    body = body[filled[0] : filled[-1] + 1]
    if delimiter == " " and header.width == body[0].width - 1:
        body = list(map(_with_whole_timestamp, body))
    if found:
        return Layout(delimiter, header.cells[: header.width], header.width, body)
    usual = Counter(len(row.cells) for row in body if row.width).most_common(1)[0][0]
    width = max(row.width for row in body if len(row.cells) == usual)
    return Layout(delimiter, header.cells[: header.width], width, body)
