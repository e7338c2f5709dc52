"""Split text into rows of cells."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ..._errors import InputError
from .cells import VALUES, Kind, is_missing, is_number, kind_of
from .dialect import Dialect
from .timestamps import is_clock, is_date

# Stands for a table of one column, whose commas may mark decimals.
NO_DELIMITER = "\x1f"
_WORD = re.compile(r"\S+")
_NAME = re.compile(r"\S+(?: (?:\([^()]*\)|\[[^][]*\]))?")


@dataclass
class Row:
    line: int  # from 1
    cells: list[str]
    # The line as written, if it begins with the sign of a comment. The cells are without the sign.
    comment: str = ""

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones at the end."""
        width = len(self.cells)
        while width and not self.cells[width - 1]:
            width -= 1
        return width

    @cached_property
    def kinds(self) -> list[Kind]:
        return list(map(kind_of, self.cells))

    @property
    def has_values(self) -> bool:
        return any(kind in VALUES for kind in self.kinds)

    def cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""

    def kind(self, index: int) -> Kind:
        return self.kinds[index] if index < len(self.cells) else Kind.MISSING


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Whether a cell that spans lines holds data rows, rather than a long remark."""
    lines = (line.split(delimiter) for cell in cells for line in cell.splitlines()[1:])
    return any(len(parts) >= len(cells) and any(map(is_number, parts)) for parts in lines)


def _comment_signs(lines: list[str], dialect: Dialect) -> tuple[str, ...]:
    if dialect.comment is not None:
        return (dialect.comment,) * bool(dialect.comment)
    # MATLAB's sign would also be a unit, unless it opens the file.
    return ("#", "%") if lines and lines[0].startswith("% ") else ("#",)


def split(lines: list[str], delimiter: str, dialect: Dialect) -> Iterator[Row]:
    signs, skipped = _comment_signs(lines, dialect), dialect.skiprows
    kept = (line if number not in skipped else "\n" for number, line in enumerate(lines))
    if delimiter == " ":
        kept = (line.replace("\t", " ").strip() + "\n" for line in kept)
    reader, line = csv.reader(kept, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for raw in reader:
            row, text = Row(line, list(map(str.strip, raw))), lines[line - 1].lstrip()
            is_marked = text.startswith(signs) and row.cell(0)
            if is_marked and (dialect.comment is not None or not is_missing(row.cells[0])):
                # It stays a row, since numpy.savetxt writes its header as a comment.
                first = row.cells[0].lstrip("".join(signs) + " ")
                row.cells[:1], row.comment = [first] * bool(first or delimiter != " "), text
            if reader.line_num > line and _swallows_rows(row.cells, delimiter):
                raise InputError(f"line {line} opens a quotation that swallows the next rows.")
            if line - 1 not in skipped:
                yield row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"line {line} opens a quotation that never ends, or has a cell too long to be one."
        ) from error


def with_whole_timestamp(row: Row) -> Row:
    """Spaces also part a date from its time of day."""
    cells = row.cells
    for i in range(1, len(cells)):
        if is_clock(cells[i]) and is_date(cells[i - 1]):
            return Row(row.line, [*cells[: i - 1], " ".join(cells[i - 1 : i + 1]), *cells[i + 1 :]])
    return row


def _aligned_names(header: str, lines: list[str]) -> list[str] | None:
    """Where columns line up at one edge, that shows which words make a name."""
    words, spans = list(_WORD.finditer(header)), [list(_WORD.finditer(line)) for line in lines]
    starts, ends = ({tuple(m.span()[side] for m in row) for row in spans} for side in (0, 1))
    # pandas prints its index on the left, without a name.
    named = {tuple(end for end in row if end >= words[0].start()) for row in ends}
    if len(named) == 1 and len(set(map(len, ends))) == 1:
        edges = named.pop()
        if edges and edges[-1] == words[-1].end() and set(edges) <= {m.end() for m in words}:
            names = [header[a:b].strip() for a, b in zip((0, *edges), edges, strict=False)]
            return [""] * (len(spans[0]) - len(edges)) + names
    edges, begins = starts.pop(), [word.start() for word in words]
    if not starts and edges[0] == begins[0] and set(edges) <= set(begins):
        return [header[a:b].strip() for a, b in zip(edges, (*edges[1:], None), strict=True)]
    return None


def name_spaced_columns(rows: list[Row], lines: list[str]) -> None:
    """Where spaces part the cells, they also part the words of a name, and a unit from it."""
    data: list[str] = []
    for row in reversed(rows):
        text = lines[row.line - 1].expandtabs().rstrip()
        if row.has_values and not row.comment:
            data = [text, *data[:3]]
            continue
        if row.width and '"' not in text:
            if row.comment:
                text = re.sub(r"^\s*[#%]+", lambda sign: " " * len(sign[0]), text)
            row.cells = _NAME.findall(text)
            fits = data and len(row.cells) == len(data[0].split())
            if data and row.cells and "  " in lines[row.line - 1] and not (row.comment and fits):
                row.cells = _aligned_names(text, data) or row.cells
        # R quotes the names of its rows, and pandas leaves a space for the name of its index.
        if data and not row.comment and len(data[0].split()) == len(row.cells) + 1:
            has_row_names = re.match(r'"\d+" ', data[0]) or re.match(
                r" \S.*\n0 ", f"{text}\n{data[0]}"
            )
            row.cells = [""] * bool(has_row_names) + row.cells
        vars(row).pop("kinds", None)
