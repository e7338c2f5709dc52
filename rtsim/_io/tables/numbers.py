"""Read columns as numbers. No cell outside them can change a value."""

import functools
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
_HUNDREDS = re.compile(r"[-+]?[1-9]\d\d")
# Whether a separator surely marks decimals, given if its column also has numbers such as 874.
Trust = Callable[[str, bool], bool]


def trust_in(delimiter: str, unread: Callable[[], Iterable[str]]) -> Trust:
    """From the customs that go with a delimiter. Unread cells can only raise or lift a doubt."""

    @functools.cache
    def is_decimal(separator: str, has_hundreds: bool) -> bool:
        if delimiter == "," or has_hundreds:
            return delimiter + separator == ",."
        fits = {marks_that_fit(cell) for cell in unread() if "." in cell or "," in cell}
        shown = fits & {".", ","}
        return shown == {separator} if shown else separator == ("," if delimiter == ";" else ".")

    return is_decimal


def _customary_mark(column: Cells, trust: Trust) -> str:
    """For a column whose every separator may mark decimals or thousands."""
    cells = column.values if isinstance(column.values, list) else []
    rows = [i for i, cell in enumerate(cells) if ("," in cell or "." in cell) and is_number(cell)]
    if not rows:
        return "."
    separator = "," if "," in cells[rows[0]] else "."
    has_hundreds = any(map(_HUNDREDS.fullmatch, cells))
    if not trust(separator, has_hundreds):
        raise InputError(
            f"{column.place(rows[0])}: the {separator!r} in {cells[rows[0]]!r} may mark decimals "
            "or thousands. Give decimal=',' or decimal='.'."
        )
    return separator


def marks_of(columns: Sequence[Cells], decimal: str | None, trust: Trust) -> list[str]:
    """Each column's decimal mark: its own, that of the others, or the customary one."""
    if decimal is not None:
        return [decimal] * len(columns)
    own = [decimal_mark(c.values) if isinstance(c.values, list) else None for c in columns]
    shown = set(filter(None, own))
    shared = next(iter(shown)) if len(shown) == 1 else None
    return [
        mark or shared or _customary_mark(column, trust)
        for column, mark in zip(columns, own, strict=True)
    ]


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
