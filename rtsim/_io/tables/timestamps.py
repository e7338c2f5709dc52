"""Timestamps in text, as seconds from the first."""

import contextlib
import functools
import re
import reprlib
from collections.abc import Callable, Sequence
from datetime import datetime

import numpy as np

from ..._errors import InputError
from ..._validation import Floats

_CLOCK = re.compile(
    r"(?i)(?:^|(?<=[ T_]))(\d{1,6}):(\d\d)(?::(\d\d))?([.,]\d+)? ?([ap]m)? ?"
    r"(?:Z|UTC|GMT)?(?:([-+])(\d\d):?(\d\d)?)?$"
)
_DAY_FIRST = ("%d %m %Y", "%d %m %y", "%d %b %Y", "%d %b %y", "%d %B %Y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")
_OTHERS = ("%Y %m %d", "%y %m %d", "%b %d %Y", "%B %d %Y")
# A reading that has no gap of more than this many usual ones is smooth.
_SMOOTH = 10


def is_clock(cell: str) -> bool:
    return _CLOCK.match(cell) is not None


def _split(cell: str) -> tuple[str, float]:
    """The date's text, and the seconds since its midnight in UTC."""
    if (clock := _CLOCK.search(cell)) is None:
        return cell, 0
    first, second, third, fraction, half, sign, *zone = clock.groups("")
    # Spreadsheets show a duration as 12:34.5, without hours.
    hours, minutes, seconds = (
        ("0", first, second) if fraction and not third else (first, second, third)
    )
    hour = int(hours) % 12 + 12 * (half.lower() == "pm") if half else int(hours)
    ahead = (3600 * int(zone[0] or 0) + 60 * int(zone[1] or 0)) * (-1 if sign == "-" else 1)
    whole = 3600 * hour + 60 * int(minutes) + int(seconds or 0) - ahead
    is_valid = int(second) < 60 and int(third or 0) <= 60
    date = cell[: clock.start()].rstrip(" ,Tt_")
    return date, whole + float(fraction.replace(",", ".") or 0) if is_valid else np.nan


@functools.lru_cache(4096)
def _day(date: str, form: str) -> float:
    # No country writes the month first with dots.
    if not form or (form in _MONTH_FIRST and "." in date):
        return np.nan if date else 0
    try:
        return datetime.strptime(re.sub(r"[-/., ]+", " ", date), form).toordinal()
    except ValueError:
        return np.nan


def is_date(cell: str) -> bool:
    return any(_day(cell, form) > 0 for form in (*_DAY_FIRST, *_MONTH_FIRST, *_OTHERS))


def is_timestamp(cell: str) -> bool:
    return cell[-1:].isalnum() and len(cell) < 48 and (is_clock(cell) or is_date(_split(cell)[0]))


def _readings(cells: Sequence[str]) -> list[Floats]:
    """The times under each form of date that fits the first; NaN where it does not fit."""
    with contextlib.suppress(TypeError, ValueError):
        first = datetime.fromisoformat(cells[0])
        return [
            np.array([(datetime.fromisoformat(cell) - first).total_seconds() for cell in cells])
        ]
    dates, clocks = zip(*(_split(cell or "?") for cell in cells), strict=True)
    forms = [
        form for form in ("", *_DAY_FIRST, *_MONTH_FIRST, *_OTHERS) if _day(dates[0], form) >= 0
    ]
    days = (np.array([_day(date, form) for date in dates], float) for form in forms or [""])
    return [np.round(86400 * (day - day[0]) + (np.array(clocks) - clocks[0]), 9) for day in days]


def _rows_in_order(times: Floats) -> int:
    is_good = np.diff(times, prepend=-np.inf) > 0
    return len(times) if is_good.all() else int(is_good.argmin())


def elapsed(cells: Sequence[str], place: Callable[[int], str]) -> Floats:
    """`place` names a row. The order of day and month must follow from the table itself."""
    readings = _readings(cells)
    best = max(readings, key=_rows_in_order)
    if (at := _rows_in_order(best)) < len(cells):
        if np.isfinite(best[at]):
            problem = f"time must increase, but {cells[at]} follows {cells[at - 1]}"
        else:
            wanted = "a timestamp like the first" if at else "a number or a timestamp"
            problem = (
                f"{reprlib.repr(cells[at])} is not {wanted}" if cells[at] else "the cell is empty"
            )
        raise InputError(f"{place(at)}: {problem}.")
    fitting = np.unique(
        [reading for reading in readings if _rows_in_order(reading) == len(cells)], axis=0
    )
    if len(fitting) == 1:
        return best
    gaps = np.diff(fitting)
    if len(smooth := fitting[gaps.max(axis=1) <= _SMOOTH * np.median(gaps, axis=1)]) == 1:
        return np.asarray(smooth[0])
    at = int(np.ptp(fitting, axis=0).astype(bool).argmax())
    raise InputError(
        f"{place(at)}: {cells[at]!r} is ambiguous, since the day or the month may come first. "
        "Write dates as 2024-01-31, or give the step as dt."
    )
