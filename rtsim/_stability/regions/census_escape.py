"""Tell a path that drifts away for good from one on its way to a distant attractor."""

import numpy as np

from ..._validation import Floats
from .census_motion import Mask, Motion

# A path has escaped this many times beyond the largest length of the region and the model.
FAR = 1e12
# A drift is followed up to this many times that length.
_DRIFT_REACH = 1e7


def _steady_drift(paths: Floats, times: Floats) -> Floats:
    """The velocity of the states that move one way and hardly slow down; zero for the others."""
    moves, half = np.diff(paths, axis=1), len(times) // 2
    early = (paths[:, half] - paths[:, 0]) / times[half]
    late = (paths[:, -1] - paths[:, half]) / (times[-1] - times[half])
    is_one_way = (moves > 0).all(axis=1) | (moves < 0).all(axis=1)
    return np.where(is_one_way & (np.abs(late) > 0.6 * np.abs(early)), late, 0)


def drifts_away(
    motion: Motion, paths: Floats, times: Floats, most_steps: int, ratio: float
) -> Mask:
    """Whether each path also goes on the same way from points ever farther along its drift.

    Their distances grow by `ratio`. Reaching them by simulation would take too long.
    """
    velocity, x = _steady_drift(paths, times), paths[:, -1]
    speed, span = motion.size(velocity), max(times[-1] / 8, motion.is_map)
    nearest = (ratio - 1) * np.maximum(motion.size(x - motion.centre), 0.1)
    farthest = _DRIFT_REACH * motion.largest_length / motion.unit.min()
    going = np.flatnonzero(speed > 0)
    if not len(going):
        return np.zeros(len(x), bool)
    count = max(int(np.log(farthest / nearest[going].min()) / np.log(ratio)), 0) + 1
    # The farthest comes first, since most paths that turn back fail there.
    for power in range(count, -1, -1):
        distance = np.minimum(nearest[going] * ratio**power, np.maximum(farthest, nearest[going]))
        heading = velocity[going]
        ahead = x[going] + heading * (distance / speed[going])[:, None]
        stretch = motion.run(ahead, np.array([0, span]), most_steps)
        moved = stretch.x[:, -1] - ahead
        is_lost_in_rounding = np.abs(heading) * (1 if motion.is_map else span) < 1e-13 * abs(ahead)
        is_negligible = is_lost_in_rounding & (np.abs(moved) <= 1e-13 * np.abs(ahead))
        keeps_on = (heading == 0) | (moved * np.sign(heading) > 0) | is_negligible
        if not len(going := going[keeps_on.all(axis=1)]):
            break
    return np.isin(np.arange(len(x)), going)
