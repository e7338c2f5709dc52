"""An initial value problem and its answer, as an Integrator reads and writes them."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._validation import Floats

# rt_status in csrc/rtsim.h
OK, MAX_STEPS, STEP_UNDERFLOW, NON_FINITE, STOPPED, HANDED_OVER = range(6)
_REPORT = np.dtype(
    [(name, np.int64) for name in ("status", "steps", "outputs")]
    + [(name, float) for name in ("reached", "elapsed", "drift", "decay_rate", "stiff_step")]
)


class Control(NamedTuple):
    rate: float  # model time per unit of the user's
    rtol: float
    atol: float
    max_steps: int

    @property
    def tolerance(self) -> float:
        return max(self.rtol, self.atol)

    @property
    def digits(self) -> float:
        return -math.log10(self.tolerance)


class Problem(NamedTuple):
    """Each array has a row for each member, or one that all share."""

    times: Floats
    starts: Floats
    switches: Floats
    values: Floats


class Paths(NamedTuple):
    x: Floats  # (members, times, states)
    reports: Any  # an rt_report for each member
    stop_x: Floats | None

    @staticmethod
    def empty(members: int, times: int, dim: int, has_stops: bool) -> "Paths":
        stop_x = np.full((members, dim), np.nan) if has_stops else None
        return Paths(np.empty((members, times, dim)), np.empty(members, _REPORT), stop_x)
