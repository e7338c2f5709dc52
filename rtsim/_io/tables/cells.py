"""Numbers, as they are written in the cells of a table."""

import re
from collections.abc import Iterable

_SIGN, _EXPONENT = r"[-+−]?", r"(?:(?:[eE][-+−]?|D[-+])\d+)?"
_SPACES = "' \u00a0\u202f"


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)"
    return re.compile(rf"{_SIGN}(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TRANSLATIONS = {
    ".": str.maketrans("−D", "-e", "," + _SPACES),
    ",": str.maketrans("−D,", "-e.", "." + _SPACES),
}
_MISSING = re.compile(r"(?i)|na|n/a|[-+]?(nan|inf|infinity)|null|none|\?|#n/a|#[a-z/0]+[!?]")


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _PATTERNS.values())


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or holds a usual word for no value."""
    return _MISSING.fullmatch(cell) is not None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first number that can be read in one way only, unlike 1,234."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell)]
            if len(marks) == 1:
                return marks[0]
    return None


def to_number(cell: str, mark: str) -> float | None:
    return float(cell.translate(_TRANSLATIONS[mark])) if _PATTERNS[mark].fullmatch(cell) else None
