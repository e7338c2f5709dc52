"""Read columns as numbers. No cell outside them can change a value."""

import math
import re
import reprlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np

from ..._errors import InputError
from ..._validation import Floats
from .cells import decimal_mark, is_missing, is_number, marks_that_fit, to_number
from .columns import Cells

_PLAIN = re.compile(r"[-+.\deE]*", re.ASCII)
# Whether a separator that may mark decimals or thousands surely marks decimals.
Trust = Callable[[str], bool]


def trust_in(delimiter: str, unread: Callable[[], Iterable[str]]) -> Trust:
    """From the customs that go with a delimiter. Unread cells can only raise or lift a doubt."""

    def is_decimal(separator: str) -> bool:
        if delimiter == ",":
            return separator == "."
        fits = {marks_that_fit(cell) for cell in unread() if "." in cell or "," in cell}
        shown = fits & {".", ","}
        return shown == {separator} if shown else separator == ("," if delimiter == ";" else ".")

    return is_decimal


def marks_of(columns: Sequence[Cells], decimal: str | None, trust: Trust) -> list[str]:
    """Each column's decimal mark: its own, that of the others, or the customary one."""
    if decimal is not None:
        return [decimal] * len(columns)
    texts = [column.values if isinstance(column.values, list) else [] for column in columns]
    own = list(map(decimal_mark, texts))
    shared, trusted = set(filter(None, own)), set[str]()
    marks = []
    for column, cells, mark in zip(columns, texts, own, strict=True):
        if mark is None and len(shared) == 1:
            (mark,) = shared
        elif mark is None:
            separated = (row for row, cell in enumerate(cells) if "," in cell or "." in cell)
            for row in filter(lambda row: is_number(cells[row]), separated):
                separator = "," if "," in cells[row] else "."
                if separator not in trusted and (shared or trusted or not trust(separator)):
                    raise InputError(
                        f"{column.place(row)}: the {separator!r} in {cells[row]!r} may mark "
                        "decimals or thousands. Give decimal=',' or decimal='.'."
                    )
                trusted.add(mark := separator)
        marks.append(mark or ".")
    return marks


def _of_text(column: Cells, mark: str) -> Floats:
    if mark == "." and _PLAIN.fullmatch("".join(column.values)):
        with suppress(ValueError):
            return np.array(column.values, float)
    values = np.empty(len(column.values))
    for row, cell in enumerate(column.values):
        if (value := to_number(cell, mark)) is None and not is_missing(cell):
            if is_number(cell):
                column.refuse(row, f"{cell!r} does not have the column's decimal mark, {mark!r}")
            column.refuse(row, f"{reprlib.repr(cell)} is not a number")
        values[row] = math.nan if value is None else value
    return values


def numbers_of(column: Cells, mark: str, gaps: bool = False) -> Floats:
    """With `gaps`, a missing value is NaN."""
    cells = column.values
    if isinstance(cells, list):
        values = _of_text(column, mark)
    elif cells.dtype.kind in "biuf":
        values = cells.to_numpy(float, na_value=np.nan)
    else:
        raise InputError(f"column {column.name!r} must hold real numbers, not {cells.dtype}.")
    if (is_bad := np.isinf(values) if gaps else ~np.isfinite(values)).any():
        cell = cells[row := int(is_bad.argmax())]
        if isinstance(cells, list) and cell:
            column.refuse(row, f"{reprlib.repr(cell)} is not a finite number")
        if np.isinf(values[row]):
            column.refuse(row, f"{cell} is not a finite number")
        column.refuse(row, "the cell is empty" + " or NaN" * (not isinstance(cells, list)))
    return values
