"""An initial value problem and its answer, as the integrators read and write them.

The fields of `Control`, `Problem` and `Paths` are in the order of an Integrator's arguments.
"""

from typing import NamedTuple

import numpy as np

from .._validation import Floats, Integers

OK, MAX_STEPS, STEP_UNDERFLOW, NON_FINITE, STOPPED = range(5)  # rt_status in csrc/rtsim.h


class Control(NamedTuple):
    rate: float  # model time per unit of the user's
    rtol: float
    atol: float
    max_steps: int


class Problem(NamedTuple):
    """Each array has a row for each member, or one that all share."""

    times: Floats
    starts: Floats
    switches: Floats
    values: Floats

    def of_member(self, member: int) -> "Problem":
        return Problem(*(array[member % len(array)][None] for array in self))


class Paths(NamedTuple):
    x: Floats  # (members, times, states)
    reals: Floats  # the time that each member reached, and its drift
    counts: Integers  # each member's status, and its steps

    @staticmethod
    def empty(members: int, times: int, dim: int) -> "Paths":
        summary = (2, members)
        return Paths(
            np.empty((members, times, dim)), np.empty(summary), np.empty(summary, np.int64)
        )

    @property
    def reached(self) -> Floats:
        return self.reals[0]  # type: ignore[no-any-return]

    @property
    def drift(self) -> Floats:
        return self.reals[1]  # type: ignore[no-any-return]

    @property
    def status(self) -> Integers:
        return self.counts[0]  # type: ignore[no-any-return]

    @property
    def steps(self) -> Integers:
        return self.counts[1]  # type: ignore[no-any-return]
