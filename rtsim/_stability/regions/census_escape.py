"""Tell a path that drifts away for good from one on its way to a distant attractor."""

import numpy as np

from ..._validation import Floats, Mask
from .census_motion import Motion

# A path has escaped this many times beyond the largest length of the region and the model.
FAR = 1e12
# A drift is followed up to this many times that length.
_DRIFT_REACH = 1e5


def steady_drift(paths: Floats, times: Floats) -> Floats:
    """The velocity of the states that move one way and hardly slow down; zero for the others."""
    moves, half = np.diff(paths, axis=1), len(times) // 2
    early = (paths[:, half] - paths[:, 0]) / times[half]
    late = (paths[:, -1] - paths[:, half]) / (times[-1] - times[half])
    is_one_way = (moves > 0).all(axis=1) | (moves < 0).all(axis=1)
    return np.where(is_one_way & (np.abs(late) > 0.6 * np.abs(early)), late, 0)


def drifts_away(
    motion: Motion, x: Floats, velocities: Floats, spans: Floats, most_steps: int, ratio: float
) -> Mask:
    """Whether each path also goes on the same way from points ever farther along its drift.

    Their distances grow by `ratio`. Reaching them by simulation would take too long.
    """
    if not len(going := np.flatnonzero(speeds := motion.size(velocities))):
        return np.zeros(len(x), bool)
    spans = np.ceil(spans) if motion.is_map else spans
    # What rounding must resolve: a map adds up its steps one by one.
    strides = np.abs(velocities) * (1 if motion.is_map else spans[:, None])
    nearest = (min(ratio, 2) - 1) * np.maximum(motion.size(x - motion.centre), 0.1)
    farthest = np.maximum(_DRIFT_REACH * motion.largest_length / motion.unit.min(), nearest)
    # The farthest comes first, since most paths that turn back fail there.
    for power in range(int(np.log((farthest / nearest)[going].max()) / np.log(ratio)) + 1, -1, -1):
        distances = np.minimum(nearest * ratio**power, farthest)[going]
        heading = velocities[going]
        ahead = x[going] + heading * (distances / speeds[going])[:, None]
        moved = motion.run_at_most(ahead, spans[going], np.arange(2.0), most_steps).x[:, 1] - ahead
        is_rounded_away = np.maximum(strides[going], np.abs(moved)) <= 1e-13 * np.abs(ahead)
        keeps_on = (heading == 0) | (moved * np.sign(heading) > 0) | is_rounded_away
        if not len(going := going[keeps_on.all(axis=1)]):
            break
    return np.isin(np.arange(len(x)), going)
