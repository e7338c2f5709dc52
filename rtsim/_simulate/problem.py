"""An initial value problem and its answer, as an Integrator reads and writes them."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._validation import Floats

# rt_status in csrc/rtsim.h
OK, MAX_STEPS, STEP_UNDERFLOW, NON_FINITE, STOPPED, HANDED_OVER = range(6)
# A member that tries this many steps is told of stiffness, even if it ends well.
MANY_STEPS = 100_000
_REPORT = np.dtype(
    [(name, np.int64) for name in ("status", "steps", "outputs")]
    + [(name, float) for name in ("reached", "elapsed", "drift", "decay_rate", "stiff_step")]
)
# What a GPU reports, in the order of csrc/cuda/member.cuh.
CARD_REPORTS: dict[str, type] = {"status": np.int8, "steps": np.int64}
CARD_REPORTS |= dict.fromkeys(("reached", "drift", "decay_rate", "stiff_step"), float)


class Control(NamedTuple):
    rate: float  # model time per unit of the user's
    rtol: float
    atol: float
    max_steps: int
    # Whether paths may follow a jump of the field, which makes each step dearer.
    slides: bool = False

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
    # They follow the values in the graphs' input.
    constants: Floats | None = None
    # `advance_in_time` deals with these two: the values' rates of change, and -1 for backwards.
    slopes: Floats | None = None
    direction: int = 1

    def of_members(self, chosen: Any) -> "Problem":
        arrays: Any = (a if a is None or len(a) == 1 else a[chosen] for a in self[:-1])
        return Problem._make([*arrays, self.direction])


class Paths(NamedTuple):
    x: Floats  # (members, times, states)
    reports: Any  # an rt_report for each member; or, from a GPU, an array for each of its fields
    stop_x: Floats | None

    @staticmethod
    def empty(members: int, times: int, dim: int, has_stops: bool, device: str) -> "Paths":
        stop_x = np.full((members, dim), np.nan) if has_stops else None
        reports: Any = (
            np.empty(members, _REPORT)
            if device == "cpu"
            else {name: np.zeros(members, kind) for name, kind in CARD_REPORTS.items()}
        )
        return Paths(np.empty((members, times, dim)), reports, stop_x)

    def put(self, members: Any, theirs: "Paths") -> None:
        self.x[members] = theirs.x
        for name in CARD_REPORTS:
            self.reports[name][members] = theirs.reports[name]
        if self.stop_x is not None and theirs.stop_x is not None:
            self.stop_x[members] = theirs.stop_x

    def of_members(self, chosen: Any) -> "Paths":
        reports = {name: self.reports[name][chosen] for name in CARD_REPORTS}
        return Paths(self.x[chosen], reports, None if self.stop_x is None else self.stop_x[chosen])
