"""Find columns in a workbook, as in the text that each sheet would be saved as."""

import datetime
import decimal
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..._errors import InputError, import_extra
from ..._validation import require_memory
from ..files import require_room_to_unpack
from .cells import marks_that_fit
from .columns import Column, NoColumn, NoRows
from .dialect import Dialect
from .rows import Row
from .text_tables import Found, find_columns

SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_BYTES_PER_CELL = 200


def _require_room(file: Path) -> None:
    """A sheet is read as a full grid, however few of its cells are filled."""
    with zipfile.ZipFile(file) as archive:
        require_room_to_unpack(archive, copies=5)
        for name in filter(re.compile(r"xl/worksheets/[^/]*\.xml").match, archive.namelist()):
            places = re.findall(rb"\sr=.([A-Z]{1,9})(\d{1,12})", archive.read(name))
            letters = max((column for column, _ in places), key=lambda c: (len(c), c), default=b"")
            width = sum((letter - 64) * 26**i for i, letter in enumerate(reversed(letters)))
            height = max((int(row) for _, row in places), default=0)
            what = f"Its sheet of {height:,} rows and {width:,} columns"
            require_memory(_BYTES_PER_CELL * width * height, what, "clear its stray cells")


def as_text(value: Any) -> str:
    """Of a cell that has a type."""
    if isinstance(value, float | decimal.Decimal):
        text = "" if value != value else repr(float(value))
        # 1.375 might be thousands, and 1.3750 cannot.
        return text + "0" if len(marks_that_fit(text)) == 2 and "." in text else text
    if isinstance(value, datetime.timedelta):
        whole = value.days * 86400 + value.seconds
        nanoseconds = 1000 * value.microseconds + getattr(value, "nanoseconds", 0)
        return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}.{nanoseconds:09}"
    text = str(value).strip()
    return text.removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else text


def _rows(sheet: Any, dialect: Dialect) -> list[Row]:
    grid = sheet.to_python(skip_empty_area=False)
    rows = []
    for number, values in enumerate(grid[: max(len(grid) - (dialect.skipfooter or 0), 0)]):
        whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
        if number not in dialect.skiprows:
            rows.append(Row(number + 1, list(map(as_text, whole))))
    return rows


def read_columns(
    file: Path, columns: Sequence[Column], time: Column | None, dialect: Dialect
) -> Found:
    calamine = import_extra("python_calamine")
    if zipfile.is_zipfile(file):
        _require_room(file)
    with file.open("rb") as stream:
        book = calamine.CalamineWorkbook.from_filelike(stream)
    names, chosen = book.sheet_names, dialect.sheet
    if chosen is not None:
        if chosen not in names and not (str(chosen).isdecimal() and int(chosen) < len(names)):
            raise InputError(f"it has no sheet {chosen!r}; its sheets are {names}.")
        names = [chosen if chosen in names else names[int(chosen)]]
    outcomes: dict[str, Found | InputError] = {}
    for name in names:
        try:
            rows = _rows(book.get_sheet_by_name(name, load_merged_cells=False), dialect)
            outcomes[name] = find_columns(rows, columns, time, dialect)
        except InputError as error:
            outcomes[name] = error
    # A sheet that has the columns counts even if it has a fault.
    holding = [name for name, found in outcomes.items() if not isinstance(found, NoColumn | NoRows)]
    if len(holding) > 1:
        raise InputError(f"its sheets {holding} all have these columns. Name one as sheet=.")
    if not outcomes:
        raise InputError("it has no sheet.")
    filled = [name for name, found in outcomes.items() if not isinstance(found, NoRows)]
    if isinstance(found := outcomes[name := (holding or filled or names)[0]], InputError):
        raise InputError(f"in its sheet {name!r}, {found}") from found
    return found
