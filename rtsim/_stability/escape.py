"""The probability of a rare event."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._errors import InputError, warn
from .._models.base import Discrete
from .._models.derived import DerivedDMM
from .._models.distributions import Box, Gaussian, is_any_input
from .._models.events import Event, as_events, margins
from .._models.signal import Signal
from .._results import Estimate, counted
from .._simulate.arguments import box_corners, random_start, require_discrete, stepped_input
from .._simulate.devices import as_device
from .._simulate.sampling_job import SamplingJob
from .._simulate.threads import progress_to, thread_count
from .._validation import ArrayLike, Floats, as_count, as_number, as_seed, require_memory
from .splitting import CHAINS, MOVES, Splitter
from .worst_input import under, worst_input

FLOOR, _LEAST_FLOOR = 1e-12, 1e-300


@dataclass(frozen=True, repr=False)
class Escape(Estimate):
    """The probability of an event, with its 95% interval.

    Attributes
    ----------
    below_floor : bool
        If so, `high` is the floor, which is an upper bound, and `value` and `low` are 0.
    worst_input : ndarray of shape (steps, m), or None
        Under a `Box`, the input to which the probability belongs, in the user's units. It is the
        worst that a search found, and a worse one may exist.
    """

    below_floor: bool = False
    worst_input: Floats | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        text = f"below the floor of {self.high:.4g}" if self.below_floor else super().__repr__()
        searched = ", under the worst input that a search found (.worst_input); a worse may exist"
        return text + searched * (self.worst_input is not None)


def as_floor(value: Any) -> float:
    if not _LEAST_FLOOR <= (floor := as_number(value, "floor")) < 1:
        raise InputError(f"floor must be from {_LEAST_FLOOR:g} to below 1, got {floor:g}.")
    return floor


def escape_probability(
    dmm: Discrete,
    steps: int,
    event: Event | Sequence[Event],
    u: ArrayLike | Signal | Box | None = None,
    x0: ArrayLike | Gaussian | None = None,
    *,
    floor: float = FLOOR,
    runs: int = 32,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Escape:
    """The probability that `event` happens at some step from 1 to `steps`.

    Parameters
    ----------
    dmm : DMM, GatedDMM or what `discretize` returns
    steps : int
    event : Exceeds or Leaves, or a list of them
        A list means any of them.
    u : array_like, Signal, Box or Uniform, optional
        A `Box` is searched for the worst input. `Uniform` draws afresh at each step.
    x0, seed, threads, device
        As in `sample`, but without a batch.
    floor : float
        A probability below it is not resolved, and the floor is reported as an upper bound.
    runs : int
        Independent runs, whose spread gives the interval. Four times as many halve it.
    """
    dmm, steps = require_discrete(dmm, "dmm"), as_count(steps, "steps", 1)
    events, floor = as_events(event, "event"), as_floor(floor)
    runs, threads = as_count(runs, "runs", 8, 10**6), thread_count(threads)
    size = 8 * CHAINS * (MOVES + 1) * steps * (dmm.dim + dmm._inputs) * min(threads, runs)
    require_memory(size, f"The noise of {counted(steps, 'step')}", "lower steps or threads")
    drive, (start, start_std) = stepped_input(dmm, u, steps), random_start(dmm, x0)
    for name, batch in (("x0", len(start)), ("u", len(drive.values))):
        if batch > 1:
            raise InputError(f"{name} must not be a batch here, got one of {batch}.")
    scored = DerivedDMM(dmm._transition, readout := margins(events, dmm))
    seed, device = as_seed(seed), as_device(device)
    job = SamplingJob(scored, drive, start, start_std, seed, "float64", threads, device)
    worst = None
    if is_any_input(u):
        dmm._require_time_invariance("no worst input is searched for; pass rt.Uniform or a signal")
        with progress_to(None):
            found = worst_input(job, readout, steps, floor)
        job, worst = under(job, found), np.clip(dmm._units.users_input(found), *box_corners(dmm, u))

    estimate, is_undefined = Splitter(job, steps, floor).estimate(runs)
    if is_undefined:
        warn(
            "Some paths stopped being numbers before the event, by overflow or a negative "
            "variance. They count as not escaping."
        )
    if estimate.high <= floor:
        return Escape(0.0, 0.0, floor, below_floor=True, worst_input=worst)
    if not estimate.value:
        warn(
            "No path reached the level, and none came nearer than the rest; see .high for a bound."
        )
    return Escape(estimate.value, estimate.low, estimate.high, worst_input=worst)
