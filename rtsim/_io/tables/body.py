"""Choose the rows that are data. A line is left out only if it surely is none."""

import math
import re
import reprlib
from collections.abc import Sequence
from itertools import pairwise
from typing import NoReturn

from ..._errors import InputError
from ..._results import counted
from .cells import VALUES, Kind, decimal_mark, is_number, is_whole, to_number
from .columns import NoRows
from .dialect import Dialect
from .layout import Layout, is_numbering
from .rows import Row, with_whole_timestamp

_SUMMARY = re.compile(
    r"(?i)((sub|grand) ?)?(totals?|sum|summe|gesamt|mean|average|avg|mittelwert|moyenne|median"
    r"|min|max|minimum|maximum|std|stdev|count):?"
)


def skipping(line: int) -> str:
    return f" If that line is no data, give skiprows=[{line - 1}]."


def _first_word(row: Row) -> str:
    return row.comment.lstrip("#% ").partition(":")[0].strip()


def _values(rows: Sequence[Row], index: int) -> list[float]:
    cells = [row.cell(index) for row in rows]
    mark = decimal_mark(cells) or "."
    return [math.nan if (v := to_number(cell, mark)) is None else v for cell in cells]


class Body:
    """`indices` are the columns that are read, and `is_timed` says if one of them is the time."""

    def __init__(
        self, layout: Layout, indices: list[int], is_timed: bool, delimiter: str, dialect: Dialect
    ) -> None:
        self._layout, self._indices, self._is_timed = layout, indices, is_timed
        self._delimiter, self._dialect = delimiter, dialect

    def _is_labelled(self, row: Row) -> bool:
        """Whether it begins with text, where the data begin with a value."""
        return 0 in self._layout.pattern and row.kind(0) is Kind.TEXT

    def _is_readable(self, row: Row) -> bool:
        return all(row.kind(i) in VALUES for i in self._indices)

    def _require_comment(self, row: Row) -> None:
        """A cell may begin with the sign of a comment, as "#2 valve" does."""
        if self._dialect.comment is not None or len(row.cells) != self._layout.usual:
            return
        is_lone_error = self._layout.width == 1 and not row.comment.strip("#\n")
        # A row of data that was commented out, or a remark, in a column of values.
        is_remark = row.kind(0) in VALUES or row.comment[1:2] == " "
        may_be_cell = 0 not in self._indices and not (is_remark and 0 in self._layout.pattern)
        if (may_be_cell and self._is_readable(row)) or (is_lone_error and len(row.comment) > 3):
            raise InputError(
                f"line {row.line} may be a comment, or data that begin with {row.comment[0]!r}. "
                f"Give comment={row.comment[0]!r}, or comment='' if the table has no comments."
            )

    def _refuse_end(self, row: Row, rows: list[Row], doubt: str) -> NoReturn:
        lines = rows[-1].line - row.line + 1
        raise InputError(
            f"line {row.line} {doubt}. Give skipfooter={lines} to end the table before it, or "
            "skipfooter=0 if all of its rows are data."
        )

    def _check_gap(self, data: list[Row], gap: list[Row], row: Row, rows: list[Row]) -> None:
        """Times that increase show that one table goes on. Without them, nothing else may hide."""
        layout, before = self._layout, data[-8:]
        first = _values([*before, row], 0) if 0 in layout.pattern else []
        steps = [b - a for a, b in pairwise(first)]
        misses_no_step = len(steps) > 1 and abs(steps[-1] - steps[-2]) < 0.25 * steps[-2]
        is_next = misses_no_step or (len(steps) < 2 and first[-1:] == [len(before)])
        for empty in () if is_next else gap:
            if not empty.width and len(empty.cells) > 1 and not empty.comment:
                raise InputError(
                    f"line {empty.line} has only empty cells, so a step may be missing."
                    + skipping(empty.line)
                )
        if not data or self._dialect.skipfooter is not None:
            return
        above = {_first_word(r) for r in rows[: layout.start] if r.comment} - {""}
        restarts = len(steps) > 1 and min(steps[:-1]) > 0 and first[-1] <= _values(data[:1], 0)[0]
        if (
            any(_first_word(r) in above if r.comment else r.width for r in gap)
            or (restarts and (len(gap) > 1 or len(steps) > 3))
            or (layout.header is None and len(row.cells) != len(data[-1].cells))
        ):
            self._refuse_end(gap[0], rows, "may begin a second table")

    def _without_gaps(self, rows: list[Row]) -> list[Row]:
        layout = self._layout
        headings = [row.cells for row in rows[: layout.start] if row.width and not row.has_values]
        opening = {cells[0] for cells in headings}
        data, gap = list[Row](), list[Row]()
        for row in rows[layout.start :]:
            if row.comment:
                self._require_comment(row)
            elif any(row.cells) and not (row.cells[0] in opening and row.cells in headings):
                # In a single column, a blank line is an empty cell.
                if gap and layout.width == 1:
                    data += [blank for blank in gap if not blank.width and not blank.comment]
                if gap and not self._is_timed:
                    self._check_gap(data, gap, row, rows)
                data.append(row)
                gap = []
                continue
            gap.append(row)
        return data

    def _is_footer(self, row: Row) -> bool:
        is_remark = row.width < self._layout.width and not row.has_values
        if 0 not in self._layout.pattern:
            return is_remark and len(row.cells) == 1 and " " in row.cells[0]
        return self._is_labelled(row) and (is_remark or bool(_SUMMARY.fullmatch(row.cells[0])))

    def _is_total(self, data: list[Row]) -> bool:
        """Whether the last row has a label of its own, or none where all others have one."""
        last, others = data[-1], data[:-1]
        unread = range(min(self._indices))
        if any(
            _SUMMARY.fullmatch(last.cells[i]) and all(r.cell(i) != last.cells[i] for r in others)
            for i in unread
        ):
            return True
        if 0 in self._indices or not others:
            return False
        if self._is_labelled(last):
            return True
        total, values = _values([last], self._indices[0])[0], _values(others, self._indices[0])
        adds_up = any(math.isclose(total * n, sum(values), rel_tol=1e-3) for n in (1, len(values)))
        stands_apart = last.line > others[-1].line + 1
        is_unlabelled = not last.cells[0] and all(row.cell(0) for row in others)
        return is_unlabelled and (adds_up or stands_apart)

    def _check_summaries(self, data: list[Row], rows: list[Row]) -> None:
        if self._is_timed or self._dialect.skipfooter is not None:
            return
        if self._is_readable(data[-1]) and self._is_total(data):
            first = len(data) - 1
            while first and self._is_labelled(data[first - 1]):
                first -= 1
            self._refuse_end(data[first], rows, "may be a total or a remark, and no sample")
        if 0 in self._layout.pattern:
            for row in data:
                if row.cells and _SUMMARY.fullmatch(row.cells[0]):
                    raise InputError(f"line {row.line} may be a total.{skipping(row.line)}")

    def _check_first(self, data: list[Row]) -> None:
        layout, first = self._layout, data[0]
        if self._dialect.header != "infer" or not first.width or not self._is_readable(first):
            return
        if self._is_labelled(first):
            doubt = f"mixes numbers with the text {reprlib.repr(first.cells[0])}"
        elif layout.is_named or len(data) == 1:
            return
        elif len(first.cells) < layout.usual and layout.header is None:
            doubt = "is shorter than the others"
        elif layout.header is None and is_numbering(first) and not self._continues(data):
            doubt = "may be the header that pandas makes up"
        else:
            return
        last = first
        for row in data[1:]:
            if not self._is_labelled(row):
                break
            last = row
        skipped = f"[{first.line - 1}]" if layout.is_named else last.line
        as_data = "0" if layout.is_named else "None"
        lines_above = (layout.header if layout.header and layout.is_named else first).line - 1
        raise InputError(
            f"line {first.line} {doubt}. If it is no data, give skiprows={skipped}; if it is, give "
            f"header={as_data}{f' and skiprows={lines_above}' * bool(lines_above)}."
        )

    def _continues(self, data: list[Row]) -> bool:
        """Whether a first row of 0, 1 and so on is spelt as the next ones are, or leads to them."""
        whole = [is_whole(cell) for row in data[1:9] for cell in row.cells]
        first = _values(data[:9], 0)
        rises = all(b > a for a, b in pairwise(first))
        return (rises or data[0].width < 3) if all(whole) else any(whole) and rises

    def _check_widths(self, data: list[Row], is_padded: bool) -> None:
        layout, needed = self._layout, max(self._indices) + 1
        width, has_header = layout.width, layout.header is not None
        # Between spaces, an empty cell leaves no trace.
        is_exact = self._delimiter != " " or (
            any(len(row.cells) == width for row in data) and not is_padded and layout.is_named
        )
        for row in data:
            count = len(row.cells)
            if count == width or not count or (count > width and row.width <= width):
                continue
            if needed <= count < width and (
                is_exact or (count == layout.usual and not layout.is_named)
            ):
                continue
            is_remark = not has_header and count > width and is_number(row.cells[width - 1])
            if is_remark and not any(map(is_number, row.cells[width:])):
                continue
            raise InputError(
                f"line {row.line} has {counted(count, 'cell')}, but the table has "
                f"{counted(width, 'column')}.{skipping(row.line)}"
            )

    def rows(self, rows: list[Row], is_padded: bool, is_unfinished: bool) -> list[Row]:
        """`is_padded`: spaces pad the cells. `is_unfinished`: the last line has no line end."""
        layout, data = self._layout, self._without_gaps(rows)
        while data and self._dialect.skipfooter is None and self._is_footer(data[-1]):
            data.pop()
        while data and not data[-1].width:
            data.pop()
        if not data:
            raise NoRows
        if self._delimiter == " " and layout.width == layout.usual - 1:
            data = list(map(with_whole_timestamp, data))
        self._check_first(data)
        self._check_widths(data, is_padded)
        last = data[-1]
        is_short = len(last.cells) == max(self._indices) + 1 < min(layout.usual, layout.width)
        if is_unfinished and is_short and last is rows[-1] and self._dialect.skipfooter is None:
            self._refuse_end(last, rows, "may have been cut off within a number")
        self._check_summaries(data, rows)
        return data
