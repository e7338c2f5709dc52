"""The 95% interval on E‖x‖², which allows for a tail that the sample has not seen."""

from statistics import NormalDist
from typing import Any

import numpy as np

from .._validation import Floats

Z_95 = NormalDist().inv_cdf(0.975)
# Between these surprises a tail goes from light to heavy. Of all Gaussian states, a centred scalar
# has the heaviest, and passes them at about one step in 1,000 and one in a million.
_LIGHT, _HEAVY = 5.0, 12.0
# In a heavy tail, what is unseen may be this many times the greatest member's share of the moment.
_UNSEEN = 6.0
# Below this, float32 paths have underflowed, and no longer show their tail.
_UNDERFLOW = 1e-70


def _unseen_share(mean: Floats, greatest: Floats, count: Any) -> Floats:
    """The share of a mean square that may lie beyond the sample. Steps are the last axis."""
    share = np.nan_to_num(greatest / mean / count, posinf=0).clip(0, 1 - 1e-15)
    # Minus the log of the chance that a Gaussian state's greatest member has such a share.
    surprise = -(count - 1) / 2 * np.log1p(-share) - np.log(np.maximum(count, 1))
    unseen = np.minimum(_UNSEEN * share * ((surprise - _LIGHT) / (_HEAVY - _LIGHT)).clip(0, 1), 4)
    # A heavy tail shows at some steps only, so the later half of the steps so far counts too.
    steps, sums = np.arange(1, len(count) + 1), np.cumsum(unseen, axis=-1)
    recent = (sums - (sums - unseen)[..., steps // 2]) / (steps - steps // 2)
    so_far = np.maximum.accumulate(unseen, axis=-1)
    return np.where(mean < _UNDERFLOW, so_far, np.maximum(unseen, recent))


@np.errstate(all="ignore")
def moment_interval(
    mean: Floats, variance: Floats, greatest: Floats, count: Any, samples: int
) -> tuple[Floats, Floats]:
    """From the statistics of ‖x‖² at each step, over the `count` members alive.

    With light tails it is that of the central limit theorem. It has no upper end where a few
    members carry the moment, or where some have diverged.
    """
    margin, unseen = Z_95 * np.sqrt(variance / count), _unseen_share(mean, greatest, count)
    is_open = ((unseen >= 1) | (count < samples)) & ~np.isnan(margin)
    high = np.where(is_open, np.inf, (mean + margin) / (1 - unseen))
    return np.where(margin == np.inf, 0, np.maximum(mean - margin, 0)), high


@np.errstate(all="ignore")
def with_tails_of_states(
    high: Floats, means: Floats, variances: Floats, sizes: Floats, count: Floats
) -> Floats:
    """Raise the upper end by each state's own tail, which lighter states may hide in ‖x‖².

    `sizes` holds each state's greatest absolute value.
    """
    squares = np.nan_to_num(means.T**2 + variances.T * (1 - 1 / count))
    unseen = _unseen_share(squares, sizes.T**2, count)
    beyond: Floats = np.where(unseen >= 1, np.inf, squares * unseen / (1 - unseen)).sum(axis=0)
    return high + beyond
