"""The growth rate of a moment, by populations that csrc/drivers/clone.h resamples."""

from dataclasses import dataclass, replace

import numpy as np

from .._results import Estimate
from .._simulate.sampling_job import SamplingJob
from .._simulate.threads import Poll, run_tasks
from .._validation import Floats
from .intervals import UNKNOWN, around, exactly, settled_averages, student_margin

# A multiple of every target's lanes.
BLOCK = 96
_POPULATIONS, _SIZE_RATIO = 8, 4
_FIRST_STEPS, _MOST_STEPS = 256, 4096
# Row operations: what resampling adds to a step, and the most for one run of all populations.
_OVERHEAD, _MOST_WORK = 300, 8e9
# The populations' streams lie beyond any step that a scout has used.
_FIRST_STREAM = 256
# A factor that only an overflow reaches.
_EXPLOSIVE = 1e60


@dataclass(frozen=True)
class Cloning:
    """Follows ``E (floor + ‖x‖²)^power``, scaling states back to lie between the `radii`."""

    job: SamplingJob
    radii: tuple[float, float]
    floor: float = 0
    power: int = 1

    def advance(
        self, populations: list[Floats], first_step: int, steps: int, free_steps: int = 0
    ) -> Floats:
        """Advance rows of (x, weight) in place; returns a row of factors for each population."""
        drive = self.job.drive.repeated(first_step + steps)
        sampler = replace(self.job, drive=drive, first_step=first_step).sampler(steps, None)
        factors, (least, most) = np.empty((len(populations), steps)), self.radii

        def task(index: int, _: int, poll: Poll) -> None:
            sampler.clone(
                (index + 1) << 32,
                populations[index],
                factors[index],
                poll,
                power=self.power,
                floor=self.floor,
                least_radius=least,
                most_radius=most,
                free_steps=free_steps,
            )

        for _ in run_tasks(task, len(populations), 1, self.job.threads):
            pass
        return factors

    def growth(self, starts: Floats, rng: np.random.Generator, margin: float) -> Estimate:
        """The log growth per step, from members drawn among the population `starts`.

        Until the interval is within `margin` or the budget is spent, a run whose size biases it is
        made larger, and any other is made longer.
        """
        steps, small = max(_FIRST_STEPS, 4 * starts.shape[1]), BLOCK
        first, factors = _FIRST_STREAM, np.empty((2 * _POPULATIONS, 0))
        while True:
            if not factors.size:
                sizes = np.repeat([_SIZE_RATIO * small, small], _POPULATIONS)
                chances = starts[:, -1] / starts[:, -1].sum()
                populations = [population(rng.choice(starts, k, p=chances)[:, :-1]) for k in sizes]
            more = self.advance(populations, first, steps - factors.shape[1])
            first, factors = first + more.shape[1], np.hstack([factors, more])
            estimate, is_too_small = _summarise(factors)
            # An interval that leaves the verdict open is worth more work.
            budget = _MOST_WORK * (50 if estimate.low < 0 < estimate.high and not self.floor else 1)
            work = sizes.sum() * steps * (self.job.cost + _OVERHEAD)
            allowed = 2 * margin * max(1, abs(estimate.value))
            factor = 3 if is_too_small else 2
            if not estimate.high - estimate.low > allowed or factor * work > budget:
                return estimate
            if is_too_small:
                small, factors = factor * small, factors[:, :0]
            elif (steps := factor * steps) > _MOST_STEPS:
                return estimate


def population(states: Floats) -> Floats:
    return np.hstack([states, np.ones((len(states), 1))])


def _summarise(factors: Floats) -> tuple[Estimate, bool]:
    """The estimate from the large populations and the small ones, and whether their size tells."""
    if np.isnan(factors).any():
        return UNKNOWN, False
    if np.median(factors) > _EXPLOSIVE:
        return exactly(np.inf), False
    alive = (factors > 0).all(axis=1)
    logs = np.log(np.minimum(factors[alive], _EXPLOSIVE))
    averages, by_time, drifts = settled_averages(logs, slice(_POPULATIONS))
    if not alive.all():
        # Larger populations may survive, unless all these died at once.
        is_certain = not alive.any() and not np.ptp(factors.argmin(axis=1))
        value = float(averages.max(initial=-np.inf))
        return Estimate(value, -np.inf, -np.inf if is_certain else np.inf), True
    # A population of N is biased by about -c/N. Where weights are very uneven the bias falls more
    # slowly, so the interval has room for several times the correction.
    large, small = np.split(averages, 2)
    corrected, gap = large + (large - small) / (_SIZE_RATIO - 1), abs(large.mean() - small.mean())
    by_size = student_margin(corrected) + gap
    is_too_small = gap > student_margin(large - small) and not (drifts and by_time > by_size)
    return around(corrected.mean(), by_size + by_time + 1e-7), is_too_small
