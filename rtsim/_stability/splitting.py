"""Two kinds of multilevel splitting (csrc/drivers/split.h), and the estimate that they give.

Plain runs follow the slope of the event's margin. Tempered ones start from inflated noise, and cool
it. Either kind is unbiased, but one that misses a route comes out too low nearly every time.
"""

from typing import NamedTuple

import numpy as np

from .._graph.noise import is_affine_in
from .._results import Estimate
from .._simulate.sampling_job import SamplingJob
from .._simulate.threads import Poll, progress_to, run_tasks
from .._validation import Floats
from .intervals import share, student_margin

CHAINS, MOVES = 192, 10
_PATHS = CHAINS * MOVES
_COLDEST = 1.02
# The share of tempered paths whose noise is the model's own.
_COLD_SHARE = 1 - 1 / _COLDEST
# The runs are skewed, and Student's interval alone covers only about 93%.
_SKEW_ALLOWANCE = {False: 1.15, True: 1.4}
# The first level's independent paths take any route that is this likely.
_COMMON = 1e-3
# Runs whose spread is above this share of their mean find some route only now and then.
_ERRATIC = 1.0
# Tempered runs are doubled up to this multiple of `runs`, or until high / low is below the second.
_MOST_TEMPERED, _NARROW = 4, 1.5


class Runs(NamedTuple):
    """Independent runs. Each estimates the probability as ``reached * hits / paths``."""

    tempered: bool
    reached: Floats
    hits: Floats
    undefined: Floats

    @property
    def values(self) -> Floats:
        return self.reached * self.hits / _PATHS

    @property
    def scatter(self) -> float:
        mean = self.values.mean()
        return float((self.values / mean).std(ddof=1)) if mean else np.inf

    @property
    def estimate(self) -> Estimate:
        if (self.reached == 1).all():
            return share(int(self.hits.sum()), _PATHS * len(self.hits))
        if not (value := float(self.values.mean())):
            # Clopper and Pearson's bound. A level's paths are dependent, so only chains count.
            unseen = 1 - 0.025 ** (1 / CHAINS)
            return Estimate(0.0, 0.0, min(float(self.reached.mean()) * unseen, 1.0))
        margin = _SKEW_ALLOWANCE[self.tempered] * student_margin(self.values / value)
        return Estimate(*np.minimum(value * np.exp([0, -margin, margin]), 1).tolist())

    def joined(self, other: "Runs") -> "Runs":
        return Runs(self.tempered, *map(np.concatenate, zip(self[1:], other[1:], strict=True)))


def _gains(job: SamplingJob, steps: int, pilot: int) -> Floats:
    """One over each margin's spread at each step.

    Any positive gains define the same event. These keep a step that is near the level, but
    cannot reach it, from drawing all the clones.
    """
    with np.errstate(all="ignore"), progress_to(None):
        (middle, upper), _ = job.quantiles(steps, pilot, np.array([0.5, 0.95]))
        spread = (upper - middle)[1:, job.model.dim :]
    widest = np.where(np.isfinite(spread), spread, 0).max(axis=0)
    # A margin that does not move at all must not hide those that do.
    distance = np.fmin.reduce(np.abs(middle[1:, job.model.dim :]), axis=0)
    still = np.where(np.isfinite(distance) & (distance > 1e-200), 1e-9 * distance, 1)
    widest = np.where(widest < 1e-290, still, widest)
    return np.ascontiguousarray(1 / np.fmax(np.fmin(spread, widest), 1e-9 * widest))


def _is_gaussian(job: SamplingJob) -> bool:
    """Then each margin's slope at each step points along its one route."""
    step, margins = job.model._step, job.model._readout
    if job.drive.width is not None or margins is None:
        return False
    is_linear = is_affine_in(step, step.state, step.arguments["noise"])
    return is_linear and is_affine_in(margins, margins.state)


def _has_missed(plain: Runs, tempered: Runs) -> bool:
    """Whether the tempered runs have seen a route that the plain ones have not, or only seldom."""
    if tempered.estimate.low > plain.estimate.high or not plain.hits.any():
        return True
    is_erratic = plain.scatter > max(_ERRATIC, tempered.scatter)
    return is_erratic and bool(np.quantile(plain.values, 0.75) <= tempered.estimate.high)


def _needs_more(plain: Runs, tempered: Runs) -> bool:
    found = tempered.estimate
    if not found.value or found.high < _NARROW * found.low:
        return False
    return _has_missed(plain, tempered) or found.value > 1.15 * plain.estimate.high


def _combined(plain: Runs, tempered: Runs) -> Estimate:
    by_slope, by_cooling = plain.estimate, tempered.estimate
    if not by_cooling.value:
        return by_slope if by_slope.value or by_slope.high < by_cooling.high else by_cooling
    if _has_missed(plain, tempered):
        return by_cooling
    # A route may still hide within the tempered runs' own error.
    return Estimate(by_slope.value, by_slope.low, max(by_slope.high, by_cooling.high))


class Splitter:
    """For a job whose read-outs are margins, positive where an event happens.

    Every call draws new runs, whose numbers start at `first_run`.
    """

    def __init__(
        self, job: SamplingJob, steps: int, floor: float, pilot: int = 4096, first_run: int = 0
    ) -> None:
        self._job, self._steps, self._floor, self._next_run = job, steps, floor, first_run
        self._gains, self._is_gaussian = _gains(job, steps, pilot), _is_gaussian(job)

    def _split(self, first: int, count: int, least_probability: float, coldest: float) -> Floats:
        """A row for each run."""
        job = self._job
        if job.device != "cpu":
            from .._simulate.cuda.splitter import CardSplitter

            on_card = CardSplitter(job, self._gains, CHAINS, MOVES)
            return on_card.runs(first, count, least_probability, coldest)
        sampler = job.sampler(self._steps, job.model._readout)

        def task(run: int, _: int, poll: Poll) -> tuple[float, int, int]:
            return sampler.split(
                (first + run) * CHAINS,
                poll,
                gains=self._gains,
                chains=CHAINS,
                moves=MOVES,
                least_probability=least_probability,
                coldest=coldest,
            )

        return np.array(list(run_tasks(task, count, 1, job.threads)))

    def runs(self, count: int, *, tempered: bool) -> Runs:
        first, weight = self._next_run, _COLD_SHARE if tempered else 1
        self._next_run += count
        # A level's paths still resolve a tenth of its probability.
        least, coldest = 10 * self._floor * weight, _COLDEST if tempered else 0
        reached, hits, undefined = self._split(first, count, least, coldest).T
        return Runs(tempered, reached / weight, hits, undefined)

    def rough_value(self, count: int) -> float:
        """From a few runs, to rank one job against another."""
        value = float(self.runs(count, tempered=False).values.mean())
        if self._is_gaussian or value > _COMMON:
            return value
        # Tempered runs scatter more, so they count only where they say something else.
        cooled = float(self.runs(count, tempered=True).values.mean())
        return cooled if cooled > 3 * value else value

    def estimate(self, count: int) -> tuple[Estimate, bool]:
        """The probability, and whether some of the model's own paths stopped being numbers."""
        plain = self.runs(count, tempered=False)
        is_undefined = bool(plain.undefined.any())
        if self._is_gaussian or plain.estimate.low > _COMMON:
            return plain.estimate, is_undefined
        with progress_to(None):
            tempered = self.runs(max(count // 2, 8), tempered=True)
            while len(tempered.hits) < _MOST_TEMPERED * count and _needs_more(plain, tempered):
                tempered = tempered.joined(self.runs(len(tempered.hits), tempered=True))
        return _combined(plain, tempered), is_undefined
