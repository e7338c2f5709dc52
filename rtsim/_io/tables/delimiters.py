"""Choose the delimiter under which a text is the table that was asked for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from ..._errors import InputError
from .cells import VALUES, Kind, is_number
from .columns import Column
from .dialect import Dialect
from .layout import SAMPLE_ROWS, Layout, find_layout
from .rows import NO_DELIMITER, Row, name_spaced_columns, split, with_whole_timestamp

_DELIMITERS = "\t;,| "
_JUDGED_ROWS = 50


def rows_of(
    lines: list[str], delimiter: str, dialect: Dialect, most: int | None = None
) -> list[Row]:
    rows = list(islice(split(lines, delimiter, dialect), most))
    if delimiter == " ":
        name_spaced_columns(rows[:SAMPLE_ROWS], lines)
    return rows


def _is_glued(cell: str, delimiter: str) -> bool:
    """Whether another delimiter would free a number from the text."""
    parts = re.split("[\t;,|]", cell)
    if len(parts) > 1 and any(is_number(part.strip()) for part in parts):
        return True
    return delimiter != " " and " " in cell and all(map(is_number, cell.split()))


@dataclass(frozen=True)
class _Reading:
    delimiter: str
    rows: list[Row]
    layout: Layout

    @property
    def header_fit(self) -> int:
        layout = self.layout
        if layout.header is None:
            return 1
        # Words fit a table of spaces by chance.
        if not layout.is_named and (self.delimiter == " " or layout.header.has_values):
            return 1
        names, cells = layout.header.width, max(row.width for row in layout.sample)
        if self.delimiter == " " and names == cells - 1:
            cells = with_whole_timestamp(layout.sample[0]).width
        # Rows may leave out cells at their end, but a title fits any table.
        if names == cells or (layout.is_named and names > cells > 1 and self.delimiter != " "):
            return 2 if names > 1 else 1
        return int(not layout.is_named or names > cells > 1)

    @property
    def is_clean(self) -> bool:
        return not any(
            kind is Kind.TEXT and _is_glued(cell, self.delimiter)
            for row in self.rows[self.layout.start :][:_JUDGED_ROWS]
            if not row.comment
            for cell, kind in zip(row.cells, row.kinds, strict=True)
        )

    @property
    def numbers(self) -> int:
        """How many columns hold them."""
        return sum(kind is Kind.NUMBER for kind in self.layout.pattern.values())

    def stranded(self, lines: range) -> int:
        """The digits on these lines that become no value."""
        rows = (row for row in self.rows if row.line in lines and not row.comment)
        texts = (
            c for r in rows for c, kind in zip(r.cells, r.kinds, strict=True) if kind is Kind.TEXT
        )
        return sum(map(str.isdigit, "".join(texts)))

    def cells(self, wanted: Sequence[Column]) -> tuple[str, ...] | None:
        """Those that it would read first, unless a column is absent or holds no value."""
        try:
            indices = [self.layout.names.index(column, self.layout.width) for column in wanted]
        except InputError:
            return None
        rows = self.layout.sample[:_JUDGED_ROWS]
        if not all(any(row.kind(i) in VALUES for row in rows) for i in indices):
            return None
        return tuple(row.cell(i).rstrip(",") for row in rows for i in indices)


def _undominated(readings: list[_Reading]) -> list[_Reading]:
    first = min(max(row.line for row in r.layout.sample[:2]) for r in readings)
    stranded = {r.delimiter: r.stranded(range(first, first + _JUDGED_ROWS)) for r in readings}
    fullest = min(readings, key=lambda r: (stranded[r.delimiter], -r.header_fit))
    readings = [
        reading
        for reading in readings
        if stranded[reading.delimiter] <= 2 * stranded[fullest.delimiter]
        or reading.header_fit > fullest.header_fit
        # Digits in a remark speak against no delimiter that parts the cells cleanly.
        or (reading.delimiter != " " and reading.layout.usual > 1 and reading.is_clean)
    ]
    merits = {r.delimiter: (r.header_fit, r.is_clean) for r in readings}

    def beats(a: _Reading, b: _Reading) -> bool:
        ours, theirs = merits[a.delimiter], merits[b.delimiter]
        # Spaces also stand within timestamps and remarks, and beside other delimiters.
        wins_tie = b.delimiter == " " and a.layout.usual > 1
        if a.delimiter == ",":
            wins_tie &= (stranded[a.delimiter], -a.numbers) < (stranded[b.delimiter], -b.numbers)
        return ours[0] >= theirs[0] and ours[1] >= theirs[1] and (ours != theirs or wins_tie)

    kept = [b for b in readings if not any(beats(a, b) for a in readings if a is not b)]
    return sorted(kept, key=lambda reading: merits[reading.delimiter], reverse=True)


def _shown(delimiter: str) -> str:
    return repr(";" if delimiter == NO_DELIMITER else delimiter)


def find_delimiter(lines: list[str], wanted: Sequence[Column], dialect: Dialect) -> str:
    head = "".join(lines[:SAMPLE_ROWS]).replace("\t", "\t ")
    readings, failures = [], []
    for delimiter in [*(d for d in _DELIMITERS if d in head), NO_DELIMITER]:
        try:
            rows = rows_of(lines, delimiter, dialect, SAMPLE_ROWS)
            layout = find_layout(rows, wanted, dialect)
        except InputError as error:
            failures.append(error)
        else:
            readings.append(_Reading(delimiter, rows, layout))
    # Where the true delimiter meets a fault, a false one must not stand in for it.
    faults = [error for error in failures if str(error).startswith("line")]
    if not readings or (faults and not any(r.header_fit == 2 and r.is_clean for r in readings)):
        raise (faults or failures)[0]
    likely = _undominated(readings)
    fitting = [(reading, cells) for reading in likely if (cells := reading.cells(wanted))]
    best, its_cells = fitting[0] if fitting else (likely[0], None)
    for rival, cells in fitting[1:]:
        if cells != its_cells and rival.header_fit:
            raise InputError(
                f"line {best.layout.sample[0].line} can be split in two ways, which give other "
                f"numbers. Give delimiter={_shown(best.delimiter)} or "
                f"delimiter={_shown(rival.delimiter)}."
            )
    return best.delimiter
