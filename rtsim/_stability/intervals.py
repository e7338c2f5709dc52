"""95% intervals, and long-run averages of series that may still be settling."""

import numpy as np
import scipy

from .._results import Estimate
from .._validation import Floats

UNKNOWN = Estimate(np.nan, np.nan, np.nan)
# Student's 97.5% quantile in powers of one over the degrees of freedom (Abramowitz and Stegun,
# 26.7.5). Importing scipy.special for it would take longer than a whole escape probability.
_STUDENT = (1.959964, 2.372271, 2.822499, 2.555850, 1.589534, 0.9)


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
    if (count := len(values)) < 4:
        return np.inf
    quantile = np.polynomial.polynomial.polyval(1 / (count - 1), _STUDENT)
    return float(quantile * values.std(ddof=1) / np.sqrt(count))


def late_averages(series: Floats) -> tuple[Floats, Floats]:
    """Each row's averages over its last half, and over the quarter before that.

    A row ends at its first NaN, and one that is too short is left out. The weights are smooth, so
    an oscillation cancels. A start-up that fades as 1/t or faster biases the first average by no
    more than the two differ.
    """
    alive = np.logical_and.accumulate(~np.isnan(series), axis=1)
    lengths = alive.sum(axis=1, keepdims=True)
    values, lengths = np.where(alive, series, 0)[lengths[:, 0] >= 4], lengths[lengths[:, 0] >= 4]
    age = (np.arange(series.shape[1]) + 0.5) / lengths
    late, early = (np.sin(np.pi * np.clip(k * age - 1, 0, 1)) ** 2 for k in (2, 4))
    return (late * values).sum(1) / late.sum(1), (early * values).sum(1) / early.sum(1)


def long_run_mean(series: Floats) -> Estimate:
    """Over independent rows, with room for both chance and settling."""
    late, early = late_averages(series)
    if not len(late):
        return UNKNOWN
    return around(late.mean(), student_margin(late) + 1.5 * abs(np.mean(late - early)) + 1e-12)
