"""Timestamps in text, as seconds from the first."""

import functools
import re
import reprlib
from collections.abc import Iterator
from datetime import datetime
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..._errors import InputError
from ..._models.signal import Origin
from ..._validation import Floats
from .columns import Cells
from .dialect import UNITS_PER_SECOND

_CLOCK = re.compile(
    r"(?i)(?:^|(?<=[ T_]))(\d{1,6}):(\d\d)(?::(\d\d))?([.,]\d{1,18})?\s?([ap]m)? ?"
    r"(?:Z|UTC|GMT)?(?:([-+])([01]\d):?(\d\d)?)?$",
    re.ASCII,
)
_ISO = re.compile(r"(\d{4}-\d\d-\d\d|\d{8}(?=T))([ T]\d\d[\d:.]*(Z|[-+][\d:]+)?)?$", re.ASCII)
_ZONED = re.compile(r"(?i)[:T]\d[\d.,]*\s?([ap]m)? ?(Z|UTC|GMT|(UTC|GMT)?[-+]\d\d(:?\d\d)?)$")
_DURATION = re.compile(r"-?\d{1,6} days?,? \+?\d\d?:\d\d:\d\d(\.\d+)?", re.ASCII)
_DAY_FIRST = ("%d %m %Y", "%d %m %y", "%d %b %Y", "%d %b %y", "%d %B %Y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")
_FORMS = (*_DAY_FIRST, *_MONTH_FIRST, "%Y %m %d", "%y %m %d", "%b %d %Y", "%B %d %Y", "%Y%m%d")
_EPOCH_DAY = datetime(1970, 1, 1).toordinal()
# A reading that has no gap of more than this many usual ones is smooth.
_SMOOTH = 10


class Times(NamedTuple):
    t: Floats
    origin: Origin | None = None


def is_clock(cell: str) -> bool:
    return _CLOCK.match(cell) is not None


def _split(cell: str, has_hours: bool = True) -> tuple[str, int, float]:
    """The date's text; the whole seconds since its midnight in UTC, and the rest of a second."""
    if (clock := _CLOCK.search(cell)) is None:
        return cell, 0, 0
    first, second, third, fraction, half, sign, *zone = clock.groups("")
    hours, minutes, seconds = (first, second, third) if third or has_hours else ("0", first, second)
    hour = int(hours) % 12 + 12 * (half.lower() == "pm") if half else int(hours)
    ahead = (3600 * int(zone[0] or 0) + 60 * int(zone[1] or 0)) * (-1 if sign == "-" else 1)
    whole = 3600 * hour + 60 * int(minutes) + int(seconds or 0) - ahead
    is_valid = int(second) < 60 and int(third or 0) <= 60
    rest = float(fraction.replace(",", ".") or 0) if is_valid else np.nan
    return cell[: clock.start()].rstrip(" ,Tt_"), whole, rest


@functools.lru_cache(4096)
def _day(date: str, form: str) -> float:
    # No country writes the month first with dots.
    if not form or (form in _MONTH_FIRST and "." in date) or (form == "%Y%m%d" and len(date) != 8):
        return np.nan if date else 0
    try:
        return datetime.strptime(re.sub(r"[-/., ]+", " ", date), form).toordinal()
    except ValueError:
        return np.nan


def is_date(cell: str) -> bool:
    return 5 < len(cell) < 24 and cell[-1].isdigit() and any(_day(cell, f) > 0 for f in _FORMS)


def is_timestamp(cell: str) -> bool:
    if not cell[-1:].isalnum() or len(cell) > 48:
        return False
    return (
        bool(_ISO.match(cell) or _DURATION.fullmatch(cell))
        or is_clock(cell)
        or is_date(_split(cell)[0])
    )


def _hour_choices(cells: list[str]) -> tuple[bool, ...]:
    """Whether 12:34 is in hours and minutes, or in minutes and seconds, as 12:34.5 is."""
    short = [m for m in map(_CLOCK.match, cells) if m and not m[3]]
    if not short or any(m[5] for m in short):
        return (True,)
    if any(m[4] for m in short):
        return (False,)
    is_hourly = all(m[2] == "00" and len(m[1]) == 2 for m in short)
    may_be_stopwatch = short[0][1] in ("00", *"01234") or any(int(m[1]) > 24 for m in short)
    return (True, False) if may_be_stopwatch and not is_hourly else (True,)


def of_series(series: Any) -> Times:
    """Of pandas's timestamps or durations, to the nanosecond. NaT gives NaN."""
    import pandas as pd

    if pd.isna(first := series.iloc[0]):
        return Times(np.full(len(series), np.nan))
    per_second = UNITS_PER_SECOND[first.unit]
    ticks = series.to_numpy(first.asm8.dtype).view("i8")
    # Apart, since a difference in nanoseconds overflows after 292 years.
    whole, rest = np.divmod(ticks, per_second)
    t = ((whole - whole[0]) * float(per_second) + (rest - rest[0])) / per_second
    t[series.isna().to_numpy()] = np.nan
    clock = "day" if series.dtype.kind == "m" else "local" if first.tz is None else "UTC"
    return Times(t, Origin(clock, Fraction(int(ticks[0]), per_second)))


def _by_pandas(cells: list[str], form: str) -> Times:
    import pandas as pd

    has_zone = _ZONED.search(cells[0]) is not None if form == "ISO8601" else "%z" in form.lower()
    try:
        stamps = pd.to_datetime(pd.Series(cells), format=form, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"time_format={form!r} is no pattern of strptime: {error}") from None
    return of_series(stamps if has_zone else stamps.dt.tz_localize(None))


def _readings(cells: list[str]) -> Iterator[Times]:
    """The times under each form that fits the first; NaN where it does not fit."""
    import pandas as pd

    if _DURATION.fullmatch(cells[0]):
        texts = pd.Series([cell if _DURATION.fullmatch(cell) else None for cell in cells])
        yield of_series(pd.to_timedelta(texts, errors="coerce"))
        return
    if all(map(_ISO.match, cells)) and np.isfinite((iso := _by_pandas(cells, "ISO8601")).t).all():
        yield iso
        return
    for has_hours in _hour_choices(cells):
        dates, *parts = zip(*(_split(cell or "?", has_hours) for cell in cells), strict=True)
        whole, rest = np.array(parts, float)
        for form in [form for form in ("", *_FORMS) if _day(dates[0], form) >= 0] or [""]:
            days = np.array([_day(date, form) for date in dates], float) - _EPOCH_DAY * bool(form)
            seconds = 86400 * days + whole
            t = np.round(seconds - seconds[0] + (rest - rest[0]), 9)
            clock = "day" if not form else "UTC" if _ZONED.search(cells[0]) else "local"
            first = Fraction(0 if np.isnan(t[0]) else seconds[0]) + Fraction(np.nan_to_num(rest[0]))
            yield Times(t, Origin(clock, first))


def _rows_in_order(times: Times) -> int:
    is_good = np.diff(times.t, prepend=-np.inf) >= 0
    return len(is_good) if is_good.all() else int(is_good.argmin())


def _is_smooth(t: Floats) -> bool:
    gaps = np.diff(np.unique(t))
    return bool(gaps.max(initial=0) <= _SMOOTH * np.median(gaps if len(gaps) else 0))


def _require_one_kind_of_zone(column: Cells) -> None:
    """Unless some say UTC, which the others then leave unsaid."""
    zoned = [_ZONED.search(cell) is not None for cell in column.values]
    if all(zoned) or not any(zoned) or any(cell.endswith(("Z", "UTC")) for cell in column.values):
        return
    for row in np.flatnonzero(np.array(zoned) != zoned[0]):
        if is_timestamp(column.values[row]):
            column.refuse(int(row), "only some of the timestamps have a time zone")


def elapsed(column: Cells, form: str | None) -> Times:
    """Without a form, the order of day and month must follow from the column itself."""
    cells = column.values
    if form is None:
        _require_one_kind_of_zone(column)
    readings = list(_readings(cells)) if form is None else [_by_pandas(cells, form)]
    best = max(readings, key=_rows_in_order)
    if (row := _rows_in_order(best)) < len(cells):
        if np.isfinite(best.t[row]):
            return best
        if not cells[row]:
            column.refuse(row, "the cell is empty")
        if row or form:
            like = f"of the form {form!r}" if form else "like the first"
            column.refuse(row, f"{reprlib.repr(cells[row])} is not a timestamp {like}")
        column.refuse(
            row,
            f"{reprlib.repr(cells[row])} is not a number, or a timestamp of a known form; "
            "time_format= takes a pattern such as '%d/%m/%Y %H:%M'",
        )
    whole = [reading for reading in readings if _rows_in_order(reading) == len(cells)]
    fitting = {reading.t.tobytes(): reading for reading in reversed(whole)}
    if len(fitting) == 1:
        if best.origin is None or len({reading.origin for reading in whole}) == 1:
            return best
        # The readings agree on every gap, but not on the date. So the date's text is the clock.
        return Times(best.t, Origin(cells[0].split()[0], best.origin.seconds % 86400))
    if len(smooth := [r for r in fitting.values() if _is_smooth(r.t)]) == 1:
        return smooth[0]
    row = int(np.ptp([r.t for r in fitting.values()], axis=0).astype(bool).argmax())
    doubt, patterns = (
        ("it may be in hours and minutes, or in minutes and seconds", "'%H:%M' or '%M:%S'")
        if is_clock(cells[row])
        else ("the day or the month may come first", "'%d/%m/%Y' or '%m/%d/%Y'")
    )
    raise InputError(
        f"{column.place(row)}: {cells[row]!r} is ambiguous, since {doubt}. Give a time_format= "
        f"such as {patterns}, or the step as dt."
    )
