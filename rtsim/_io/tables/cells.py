"""What a cell of text holds, and its value as a number."""

import enum
import re
from collections.abc import Iterable

from .timestamps import is_timestamp

_SIGN, _EXPONENT = r"[-+−–]?", r"(?:(?:[eE][-+−]?|D[-+])\d+)?"
_SPACES = "' \u00a0\u202f\u2009’"


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}([{group}{_SPACES}])\d{{3}}(?:\1\d{{3}})*)"
    return re.compile(rf"{_SIGN}(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TRANSLATIONS = {
    ".": str.maketrans("−–D", "--e", "," + _SPACES),
    ",": str.maketrans("−–D,", "--e.", "." + _SPACES),
}
_TRUTHS = {"true": 1.0, "True": 1.0, "TRUE": 1.0, "false": 0.0, "False": 0.0, "FALSE": 0.0}
# The last are a spreadsheet's errors, in its several languages.
_MISSING = re.compile(
    r"(?i:|na|n/a|nat|<na>|[-+]?(nan|inf|infinity)|null|none|missing|invalid|err(or)?|ovld?"
    r"|overload|#n/a)|[-–—.?]|--|#(NV|YOK|BRAK|[A-ZА-Я]/[A-ZА-Я]|[^\sa-z,;]+[!?])"
)


class Kind(enum.Enum):
    NUMBER = enum.auto()
    TRUTH = enum.auto()
    STAMP = enum.auto()
    MISSING = enum.auto()
    TEXT = enum.auto()


VALUES = (Kind.NUMBER, Kind.TRUTH, Kind.STAMP)


def is_number(cell: str) -> bool:
    return bool(_PATTERNS["."].fullmatch(cell) or _PATTERNS[","].fullmatch(cell)) or cell in _TRUTHS


def is_whole(cell: str) -> bool:
    return cell.lstrip("-").isdigit()


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or holds a usual word for no value."""
    return _MISSING.fullmatch(cell) is not None


def kind_of(cell: str) -> Kind:
    if is_number(cell):
        return Kind.TRUTH if cell in _TRUTHS else Kind.NUMBER
    return Kind.MISSING if is_missing(cell) else Kind.STAMP if is_timestamp(cell) else Kind.TEXT


def marks_that_fit(cell: str) -> str:
    """The decimal marks under which it is a number. Only one such as 1,234 differs under two."""
    return "".join(mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first number that can be read in one way only."""
    fits = (marks_that_fit(cell) for cell in cells if "." in cell or "," in cell)
    return next((marks for marks in fits if len(marks) == 1), None)


def to_number(cell: str, mark: str) -> float | None:
    if _PATTERNS[mark].fullmatch(cell):
        return float(cell.translate(_TRANSLATIONS[mark]))
    return _TRUTHS.get(cell)
