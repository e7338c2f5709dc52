"""Read a column of times, as real clocks and loggers give them."""

import re
from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from ..._errors import InputError
from ..._models.signal import Origin
from ..._validation import Floats
from .cells import is_missing, is_number
from .columns import Cells, has_unit
from .dialect import UNITS_PER_SECOND
from .numbers import numbers_of
from .timestamps import Times, elapsed, is_clock, is_date, of_series

_DATE_NAME = re.compile(r"(?i)(?<![a-z])(date|datum|data|fecha|ymd|yyyy|yymm)|(?-i:Date)|日期|日付")
_DAY_NAME = re.compile(_DATE_NAME.pattern + r"|\b(day|tag|jour)\b")
_TIME_NAME = re.compile(r"(?i)time|stamp|zeit|^day$")
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# The days of the years 1950 and 2000 to 2070 in a spreadsheet, and of 1950 to 2070 in MATLAB.
_OLDEST_DAY, _RECENT_DAYS, _MATLAB_DAYS = 18264, (36526, 62094), (712224, 756054)


def _ask(column: Cells, meaning: str, form: str) -> InputError:
    return InputError(
        f"{column.place(0)}: {column.values[0]} may be {meaning}. If so, give "
        f"time_format={form!r}; if it is a plain number, time_format='number'."
    )


def _whole_numbers(column: Cells) -> list[int] | None:
    if not isinstance(column.values, list):
        return column.values.tolist() if column.values.dtype.kind in "iu" else None
    is_whole = all(cell.isascii() and cell.isdigit() and len(cell) < 40 for cell in column.values)
    return list(map(int, column.values)) if is_whole else None


def _from_first(column: Cells, t: Floats) -> tuple[Floats, Fraction]:
    """Nanoseconds since 1970 have more digits than a float."""
    if whole := _whole_numbers(column):
        return np.array([value - whole[0] for value in whole], float), Fraction(whole[0])
    return t - t[0], Fraction(t[0])


def _in_unit(column: Cells, t: Floats, unit: str) -> Times:
    since, first = _from_first(column, t)
    if unit == "days":
        # A day's number is exact to about 10 µs, and a spreadsheet's clock to a millisecond.
        return Times(np.round(86400 * since, 3), Origin(unit, round(86400 * first, 3)))
    per_second = UNITS_PER_SECOND[unit]
    return Times(since / per_second, Origin("count", first / per_second))


def _is_even(t: Floats) -> bool:
    gaps = np.diff(np.unique(t))
    return not len(gaps) or bool(gaps.max() <= 1.5 * gaps.min())


def _as_compact_dates(column: Cells, t: Floats) -> Times | None:
    """Such as 20240131, or 235959."""
    if (t % 1).any() or not 0 <= t.min() <= t.max() < 1e14:
        return None
    digits, is_named = len(f"{t.max():.0f}"), _DATE_NAME.search(column.name)
    if (
        digits in _COMPACT
        and 19 <= t.min() // 10 ** (digits - 2) <= t.max() // 10 ** (digits - 2) <= 20
    ):
        texts = replace(column, values=[f"{value:.0f}" for value in t])
        try:
            dates = elapsed(texts, _COMPACT[digits])
        except InputError:
            if is_named:
                raise
            return None
        if is_named or digits > 10:
            return dates
        raise _ask(column, "a date without separators", _COMPACT[digits])
    hours, minutes, seconds = t // 10**4, t // 100 % 100, t % 100
    is_valid = t.min() >= 10**4 and hours.max() < 24 and max(minutes.max(), seconds.max()) < 60
    if is_valid and _is_even(3600 * hours + 60 * minutes + seconds) and not _is_even(t):
        raise _ask(column, "a time of day without separators", "%H%M%S")
    return None


def _of_numbers(column: Cells, t: Floats) -> Times:
    if (dates := _as_compact_dates(column, t)) is not None:
        return dates
    low, high, name = t.min(), t.max(), column.name
    is_matlabs = _MATLAB_DAYS[0] <= low <= high <= _MATLAB_DAYS[1]
    if _DATE_NAME.search(name) and not has_unit(name) and low >= _OLDEST_DAY:
        if is_matlabs or high <= _RECENT_DAYS[1]:
            return _in_unit(column, t, "days")
        if high < 1e8:
            raise _ask(column, "a date without separators", "%y%m%d")
    is_recent = is_matlabs or _RECENT_DAYS[0] <= low <= high <= _RECENT_DAYS[1]
    if (
        is_recent
        and not has_unit(name)
        and (_TIME_NAME.search(name) or (not name and (t % 1).any()))
    ):
        raise _ask(column, "a spreadsheet's or MATLAB's number for a date", "days")
    return _as_written(column, t)


def _as_written(column: Cells, t: Floats) -> Times:
    if t.max() > 2**53 and _whole_numbers(column):
        since, first = _from_first(column, t)
        return Times(since, Origin("number", first))
    return Times(t)


def with_dates(column: Cells, dates: list[str] | None) -> Cells:
    """Loggers often give the date a column of its own."""
    if dates is None:
        return column
    for row, date in enumerate(dates):
        if not is_date(date):
            column.refuse(row, f"the date that goes with it, {date[:30]!r}, is none")
    return replace(column, values=[f"{a} {b}" for a, b in zip(dates, column.values, strict=True)])


def date_column(names: list[str], first_row: list[str], time: int) -> int | None:
    """The dates that go with times of day: those just before them, or those so named."""
    if time >= len(first_row) or not is_clock(first_row[time]):
        return None
    named = [i for i, name in enumerate(names) if _DAY_NAME.search(name) and i < len(first_row)]
    beside = [i for i in (time - 1, time + 1) if 0 <= i < len(first_row)]
    plausible = [i for i in beside if i in named or (i < time and not is_number(first_row[i]))]
    return next((i for i in (*plausible, *named) if is_date(first_row[i])), None)


def times_of(column: Cells, mark: str, form: str | None) -> Times:
    cells = column.values
    is_text = isinstance(cells, list)
    if not is_text and cells.dtype.kind in "Mm":
        times = of_series(cells)
        if (is_absent := np.isnan(times.t)).any():
            column.refuse(int(is_absent.argmax()), "the cell is empty")
    elif form is not None and "%" in form:
        width = 6 if form == "%H%M%S" else 0
        texts = cells if is_text else [f"{value:.0f}" for value in numbers_of(column, mark)]
        times = elapsed(replace(column, values=[text.zfill(width) for text in texts]), form)
    elif is_text and form is None and not is_number(cells[0]) and not is_missing(cells[0]):
        times = elapsed(column, None)
    elif form is None or form == "number":
        times = (_as_written if form else _of_numbers)(column, numbers_of(column, mark))
    else:
        times = _in_unit(column, numbers_of(column, mark), form)
    if (falls := times.t[1:] < times.t[:-1]).any():
        row = int(falls.argmax()) + 1
        column.refuse(row, f"time must increase, but {cells[row]} follows {cells[row - 1]}")
    return times


def last_at_each_time(column: Cells, t: Floats, values: Floats) -> NDArray[np.bool_]:
    """A step is often logged twice, with the values before and after it.

    A clock that is too coarse also repeats itself, and its rows must not be lost.
    """
    is_last = np.append(t[1:] > t[:-1], True)
    is_new = (np.diff(np.nan_to_num(values), axis=0) != 0).any(axis=1)
    lost = np.flatnonzero(~is_last & np.append(True, is_new) & np.append(is_new, False))
    if len(lost) > max(1, len(t) / 10) or 3 * is_last.sum() <= len(t) > 3:
        row = int(is_last.argmin()) + 1
        raise InputError(
            f"{column.place(row)}: time must increase, but {column.values[row]} is repeated, and "
            f"{len(t) - is_last.sum():,} of the {len(t):,} rows share a time with the next. If "
            "the clock is too coarse, give the step as dt."
        )
    return is_last
