"""The probability of a rare event, by the multilevel splitting of csrc/drivers/split.h."""

import numpy as np

from .._errors import InputError, warn
from .._models.base import Discrete
from .._models.derived import DerivedDMM
from .._models.distributions import Box, Gaussian
from .._models.events import Exceeds
from .._models.signal import Signal
from .._results import Estimate, counted
from .._simulate.arguments import random_start, require_discrete, stepped_input
from .._simulate.sampling_job import SamplingJob
from .._simulate.threads import Poll, run_tasks, thread_count
from .._validation import ArrayLike, Floats, as_count, as_seed, describe, require_memory
from .cloning import BLOCK
from .intervals import share, student_margin

_CHAINS, _MOVES = 2 * BLOCK, 10
_PILOT = 4096
# The runs are skewed, and Student's interval alone covers only about 93%.
_SKEW_ALLOWANCE = 1.15
LEAST_PROBABILITY = 1e-40


def _gains(job: SamplingJob, steps: int) -> Floats:
    """One over the score's spread at each step.

    Any positive gains define the same event. These keep a step that is near the level, but
    cannot reach it, from drawing all the clones.
    """
    (middle, upper), _ = job.quantiles(steps, _PILOT, np.array([0.5, 0.95]))
    spread = (upper - middle)[1:, -1]
    widest = spread[np.isfinite(spread)].max(initial=0) or 1.0
    return np.asarray(widest / np.fmax(np.fmin(spread, widest), 1e-9 * widest))


def _combined(reached: Floats, hits: Floats) -> Estimate:
    paths = _CHAINS * _MOVES
    if (reached == 1).all():
        return share(int(hits.sum()), paths * len(hits))
    if not hits.any():
        # A level's paths are dependent, so only its chains count as trials.
        return Estimate(0.0, 0.0, float(reached.mean() * share(0, _CHAINS).high))
    estimates = reached * hits / paths
    value = float(estimates.mean())
    factor = float(np.exp(_SKEW_ALLOWANCE * student_margin(estimates / value)))
    return Estimate(value, value / factor, min(value * factor, 1.0))


def escape_probability(
    dmm: Discrete,
    steps: int,
    event: Exceeds,
    u: ArrayLike | Signal | Box | None = None,
    x0: ArrayLike | Gaussian | None = None,
    *,
    runs: int = 32,
    seed: int | None = None,
    threads: int | None = None,
) -> Estimate:
    """The probability that `event` happens at some step from 1 to `steps`, down to 10⁻⁴⁰.

    Parameters
    ----------
    dmm : DMM, GatedDMM or what `discretize` returns
    steps : int
    event : Exceeds
    u, x0, seed, threads
        As in `sample`, but without a batch.
    runs : int
        Independent runs, whose spread gives the interval. Four times as many halve it.
    """
    dmm, steps = require_discrete(dmm, "dmm"), as_count(steps, "steps", 1)
    if not isinstance(event, Exceeds) or np.ndim(event.level):
        raise InputError(
            f"event must be an rt.Exceeds(level), with one level; got {describe(event)}."
        )
    runs, threads = as_count(runs, "runs", 8, 10**6), thread_count(threads)
    size = 8 * _CHAINS * (_MOVES + 1) * steps * (dmm.dim + dmm._inputs) * min(threads, runs)
    require_memory(size, f"The noise of {counted(steps, 'step')}", "lower steps or threads")
    drive, (start, start_std) = stepped_input(dmm, u, steps), random_start(dmm, x0)
    for name, batch in (("x0", len(start)), ("u", len(drive.values))):
        if batch > 1:
            raise InputError(f"{name} must not be a batch here, got one of {batch}.")
    score, level = event._score(dmm)
    scored = DerivedDMM(dmm._transition, score)
    job = SamplingJob(scored, drive, start, start_std, as_seed(seed), "float64", threads)
    with np.errstate(all="ignore"):
        gains = _gains(job, steps)
    sampler = job.sampler(steps, score)

    def task(run: int, _: int, poll: Poll) -> tuple[float, int, int, int]:
        return sampler.split(
            run * _CHAINS,
            poll,
            level=level,
            gains=gains,
            chains=_CHAINS,
            moves=_MOVES,
            least_probability=LEAST_PROBABILITY,
        )

    reached, hits, _, undefined = np.array(list(run_tasks(task, runs, 1, threads))).T
    if undefined.any():
        warn(
            "Some paths stopped being numbers before the event, by overflow or a negative "
            "variance. They count as not escaping."
        )
    estimate = _combined(reached, hits)
    if not estimate.value and (reached > LEAST_PROBABILITY).any():
        warn(
            "No path reached the level, and none came nearer than the rest; see .high for a bound."
        )
    return estimate
