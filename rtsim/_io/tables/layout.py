"""Find a table's header, and the row at which its data begin."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ..._errors import InputError
from .cells import VALUES, Kind, is_whole
from .columns import Column, Names, NoRows, is_name
from .dialect import Dialect
from .rows import Row

# The layout is decided on these first rows.
SAMPLE_ROWS = 1000
_SAMPLE_CELLS, _UNIT_ROWS = 5000, 3
# Such as <0.1 or 1.5 V, which are bad readings and no units.
_ALMOST_NUMBER = re.compile(r"[<>~≈≤≥] ?[-+]?\.?\d|[-+]?\d+[.,]\d+(?![\d.,])")


@dataclass(frozen=True)
class Layout:
    header: Row | None
    is_named: bool  # whether the names that were asked for, or an option, fixed the header
    start: int  # among the rows
    sample: list[Row]  # of the data
    # The columns that hold numbers or timestamps.
    pattern: dict[int, Kind]

    @cached_property
    def usual(self) -> int:
        """The number of cells in most rows."""
        tally = Counter(len(row.cells) for row in self.sample)
        return max(tally, key=lambda cells: (tally[cells], cells))

    @cached_property
    def width(self) -> int:
        if self.header is not None and (self.is_named or self.header.width >= self.usual):
            return self.header.width
        return max(row.width for row in self.sample if len(row.cells) == self.usual)

    @cached_property
    def names(self) -> Names:
        return Names([] if self.header is None else self.header.cells[: self.header.width])


def _main_block(rows: Sequence[Row]) -> list[Row]:
    """The longest run of rows with values, less the settings or totals at its ends."""
    blocks: list[list[Row]] = [[]]
    cells = 0
    for row in rows:
        if row.comment or not row.width:
            continue
        if row.has_values:
            blocks[-1].append(row)
            if (cells := cells + len(row.cells)) > _SAMPLE_CELLS and len(blocks[-1]) > 8:
                break
        elif Kind.TEXT in row.kinds:
            blocks.append([])

    def led_by_values(block: list[Row]) -> list[int]:
        return [i for i, row in enumerate(block) if row.kinds[0] in VALUES]

    def weight(block: list[Row]) -> tuple[int, int]:
        values = sum(kind in VALUES for row in block for kind in row.kinds)
        return max(len(led_by_values(block)), 1), values

    led = led_by_values(block := max(reversed(blocks), key=weight))
    if 2 * len(led) >= len(block) or (len(led) > 1 and led[-1] - led[0] == len(led) - 1):
        return [block[i] for i in led]
    return block


def _pattern(block: list[Row]) -> dict[int, Kind]:
    tally = Counter(pair for row in block for pair in enumerate(row.kinds))
    return {
        i: kind
        for (i, kind), count in reversed(tally.most_common())
        if kind in VALUES and count > tally[i, Kind.TEXT]
    }


def is_heading(row: Row, pattern: dict[int, Kind], first: Row) -> bool:
    """Whether a row has text where the data have values, and nothing in common with them."""
    if any(row.kind(i) is kind or _ALMOST_NUMBER.match(row.cell(i)) for i, kind in pattern.items()):
        return False
    # Columns without a unit.
    if row.width > 1 and set(row.cells) - {""} == {"-"}:
        return True
    repeats = any(a == b != "" for a, b in zip(row.cells, first.cells, strict=False))
    has_text = any(row.kind(i) is not Kind.MISSING for i in pattern)
    return (has_text and not repeats) or (len(row.cells) == 1 < len(first.cells) and row.width > 0)


def _is_data(row: Row, pattern: dict[int, Kind], cells: int) -> bool:
    if row.comment or len(row.cells) < cells:
        return False
    matches = sum(row.kind(i) is kind for i, kind in pattern.items())
    conflicts = [i for i, kind in pattern.items() if row.kind(i) not in (kind, Kind.MISSING)]
    return matches > len(conflicts) and 0 not in conflicts


def _first_data_row(rows: list[Row], begin: int) -> tuple[int, dict[int, Kind], list[Row]]:
    if not (block := _main_block(rows[begin:])):
        hidden = next((row for row in rows[begin:] if row.comment and row.has_values), None)
        hint = f" If line {hidden.line} is no comment, give comment=''." if hidden else ""
        raise NoRows(hint)
    pattern = _pattern(block)
    cells = min(max(pattern, default=0) + 1, *(len(row.cells) for row in block[1:] or block))
    found = (i for i in range(begin, len(rows)) if _is_data(rows[i], pattern, cells))
    return next(found, rows.index(block[0])), pattern, block


def _under(header: int, rows: list[Row]) -> Layout:
    """With the header known, only its rows of units stand between it and the data."""
    first, pattern, block = _first_data_row(rows, start := header + 1)
    between = [i for i in range(start, first) if rows[i].width and not rows[i].comment]
    for i in between[:_UNIT_ROWS]:
        if not is_heading(rows[i], pattern, rows[first]):
            break
        start = i + 1
    return Layout(rows[header], True, start, block, pattern)


def _holds(row: Row, names: Sequence[str]) -> bool:
    if Kind.TEXT not in row.kinds and not any(name in row.cells for name in names[:1]):
        return False
    found = Names(row.cells)
    return all(map(found.places, names))


def _by_names(rows: list[Row], names: Sequence[str]) -> Layout | None:
    at = next((i for i, row in enumerate(rows) if _holds(row, names)), None)
    if at is None:
        return None
    # A title, a setting or a unit may repeat a name.
    first, _, block = _first_data_row(rows, at + 1)
    rivals = [i for i in range(at, first) if _holds(rows[i], names)]

    def merit(i: int) -> tuple[bool, bool, int]:
        row = rows[i]
        return row.width >= block[0].width, not row.comment and not row.has_values, row.width

    best = max(rivals, key=merit)
    places = [list(map(Names(rows[i].cells).places, names)) for i in rivals]
    for i, its_places in zip(rivals, places, strict=True):
        below = rows[i + 1]
        has_data = i < best and below.width == rows[i].width and Kind.TEXT not in below.kinds
        if has_data or (merit(i) == merit(best) and its_places != places[rivals.index(best)]):
            raise InputError(
                f"lines {rows[i].line} and {rows[best].line} may both be its header. Give "
                f"header=0, with skiprows={rows[i].line - 1} or skiprows={rows[best].line - 1}."
            )
    return _under(best, rows)


def is_numbering(row: Row) -> bool:
    """Whether a row is 0, 1, 2 and so on, as pandas names columns that have no names."""
    cells = row.cells[1:] if row.cells[0] == "" else row.cells
    return bool(cells) and all(cell == str(i) for i, cell in enumerate(cells))


def _with_doubtful_rows(rows: list[Row], start: int, pattern: dict[int, Kind]) -> int:
    """Move the start up past every row that is not surely a heading; each is judged later."""
    first, is_past_comment = rows[start], False
    for i in reversed([i for i in range(start) if rows[i].width]):
        row = rows[i]
        matches = any(row.kind(column) is kind for column, kind in pattern.items())
        is_title = row.kinds[0] is Kind.TEXT and row.width < first.width and 0 in pattern
        if matches and len(row.cells) == len(first.cells):
            start = i
        elif row.comment:
            is_past_comment = True
        elif is_past_comment or is_title or is_heading(row, pattern, first):
            break
        else:
            start = i
    return start


def _by_shape(rows: list[Row], digits: Sequence[str]) -> Layout:
    start, pattern, block = _first_data_row(rows, 0)
    first = rows[start]
    if is_numbering(first) and len(block) > 1 and (not first.cells[0] or first.width > 2):
        has_fractions = all(not is_whole(cell) for row in block[1:] for cell in row.cells)
        if has_fractions or not first.cells[0]:
            return _under(start, rows)
    start = _with_doubtful_rows(rows, start, pattern)
    above = [i for i in range(start) if rows[i].width]
    # The names come first, and then the units.
    run: list[int] = []
    for i in reversed([*above, start][-_UNIT_ROWS - 2 :]):
        if rows[i].width >= first.width and (i < start or rows[i].kinds[0] is Kind.TEXT):
            run.append(i)
        elif run:
            break
    for i in reversed(run):
        is_label = not rows[i].comment and (i < start or 0 in pattern)
        if is_label and any(name in rows[i].cells for name in digits):
            return _under(i, rows)
    labels = [i for i in run if i < start] or above[-1:]
    header = min(labels, key=lambda i: (bool(rows[i].comment), rows[i].has_values, i), default=None)
    return Layout(None if header is None else rows[header], False, start, block, pattern)


def find_layout(rows: list[Row], wanted: Sequence[Column], dialect: Dialect) -> Layout:
    """If no row holds the names that are wanted, the layout follows from the data's shape."""
    rows = rows[:SAMPLE_ROWS]
    if dialect.header is None:
        _, pattern, block = _first_data_row(rows, 0)
        return Layout(None, True, 0, block, pattern)
    if dialect.header != "infer":
        filled = [i for i, row in enumerate(rows) if row.width]
        if dialect.header >= len(filled):
            raise InputError(f"header={dialect.header} is past its first {len(filled)} lines.")
        return _under(filled[dialect.header], rows)
    names = [str(column) for column in wanted if is_name(column)]
    digits = [column for column in wanted if isinstance(column, str) and not is_name(column)]
    return (_by_names(rows, names) if names else None) or _by_shape(rows, digits)
