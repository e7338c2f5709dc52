"""95% intervals, and long-run averages of series that may still be settling."""

from collections.abc import Callable

import numpy as np
import scipy

from .._results import Estimate
from .._validation import Floats

UNKNOWN = Estimate(np.nan, np.nan, np.nan)
# Student's 97.5% quantile in powers of one over the degrees of freedom (Abramowitz and Stegun,
# 26.7.5). Importing scipy.special for it would take longer than a whole escape probability.
_STUDENT = (1.959964, 2.372271, 2.822499, 2.555850, 1.589534, 0.9)
_FEWEST_ROWS = 4
# For the chance in what is seen of a start-up.
_ROOM = 1.5


def exactly(value: float) -> Estimate:
    return Estimate(value, value, value)


def around(value: float, margin: float) -> Estimate:
    return Estimate(float(value), float(value - margin), float(value + margin))


def share(hits: int, trials: int) -> Estimate:
    """With the Clopper-Pearson interval."""
    quantile = scipy.special.betaincinv
    low = float(quantile(hits, trials - hits + 1, 0.025)) if hits else 0.0
    high = float(quantile(hits + 1, trials - hits, 0.975)) if hits < trials else 1.0
    return Estimate(hits / trials, low, high)


def student_margin(values: Floats) -> float:
    """Half the width of the interval on the mean of independent values."""
    if (count := len(values)) < _FEWEST_ROWS:
        return np.inf
    quantile = np.polynomial.polynomial.polyval(1 / (count - 1), _STUDENT)
    return float(quantile * values.std(ddof=1) / np.sqrt(count))


def _averages(series: Floats, *windows: Callable[[Floats], Floats]) -> list[Floats]:
    """Each row's averages, with weights that depend on the share of the row that has passed.

    A row ends at its first NaN, and one that is too short is left out.
    """
    lengths = np.full((1, 1), series.shape[1])
    if (is_lost := np.isnan(series)).any() or series.shape[1] < 4:
        alive = ~np.logical_or.accumulate(is_lost, axis=1)
        is_kept = (lengths := alive.sum(axis=1, keepdims=True))[:, 0] >= 4
        series, lengths = np.where(alive, series, 0)[is_kept], lengths[is_kept]
    age = (np.arange(series.shape[1]) + 0.5) / lengths
    return [np.vecdot(weights := window(age), series) / weights.sum(1) for window in windows]


def _hump(begin: float, end: float, ramps: float = 0.5) -> Callable[[Floats], Floats]:
    """It rises and falls smoothly, each over this share of it, so that oscillations cancel."""

    def weights(age: Floats) -> Floats:
        inside = np.minimum(age - begin, end - age) / (ramps * (end - begin))
        return np.asarray(np.sin(np.pi / 2 * np.clip(inside, 0, 1)) ** 2)

    return weights


def late_averages(series: Floats) -> list[Floats]:
    """Each row's averages over its last half, and over the quarter before that.

    A start-up that fades as 1/t or faster biases the first average by no more than the two differ.
    """
    return _averages(series, _hump(1 / 2, 1), _hump(1 / 4, 1 / 2))


def settled_averages(series: Floats, judged: slice = slice(None)) -> tuple[Floats, float, bool]:
    """Each row's long-run average, how far a start-up may have moved them, and whether one shows.

    Where the `judged` rows show none, most of each row counts, and else only its last half.
    """
    late, early = late_averages(series)
    change = (late - early)[judged]
    if not len(change):
        return late, np.inf, False
    is_settling = abs(change.mean()) > student_margin(change)
    if len(change) >= _FEWEST_ROWS and not is_settling:
        windows = _hump(1 / 8, 1, 0.1), _hump(1 / 8, 3 / 8, 0.2), _hump(3 / 8, 1, 0.1)
        most, first, rest = _averages(series, *windows)
        # A start-up may also show only in how the rows scatter.
        is_tighter = student_margin(most[judged]) < student_margin(late[judged])
        # One that fades as 1/t or faster biases the first by less than the others differ.
        if is_tighter and abs((gaps := (first - rest)[judged]).mean()) < student_margin(gaps):
            return most, _ROOM * abs(gaps.mean()), False
    return late, _ROOM * abs(change.mean()), is_settling


def long_run_mean(series: Floats) -> Estimate:
    """Over independent rows, with room for both chance and settling."""
    averages, unsettled, _ = settled_averages(series)
    if not len(averages):
        return UNKNOWN
    return around(averages.mean(), student_margin(averages) + unsettled + 1e-12)
