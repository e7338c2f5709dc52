"""Search a box for the input that makes an event likeliest.

Candidates are held inputs, inputs that climb the gradient of a path's last margin, and the ends of
those, repeated. A Gaussian guess at each one's probability makes a short list, and splitting ranks
that. Inputs are in the model's own units, shaped (steps, m).
"""

import itertools
from dataclasses import replace

import numpy as np
import scipy

from .._engine.tape import evaluate
from .._graph import nodes
from .._graph.autodiff import vjp
from .._graph.graph import Graph
from .._models.derived import DerivedDMM
from .._simulate.sampling_job import SamplingJob
from .._validation import Floats
from .splitting import Splitter

_CORNERS, _LEVELS, _ZOOMS, _LONGEST_PERIOD = 32, 33, 3, 48
_GUESS_PATHS, _CLIMBS = 96, 16
# Inflated noise shows what lies behind a dead zone.
_HEAT = 4.0
# A climber's noise has one of these norms, and is first drawn with one of these deviations.
_RADII, _FIRST_HEATS = (0.0, 3.0, 6.0), (0.0, 1.0, 4.0, 4.0, 30.0, 30.0)
# The best guess's probability is raised to this power, so that chance alone does not displace it.
_HEAD_START = 0.98
# The search's runs are numbered from here, so the final estimate shares no draw with them.
_FIRST_RUN = 2**32


class _Climbers:
    """Paths whose inputs and noise are adjusted to raise one margin at the last step."""

    def __init__(self, job: SamplingJob, margins: Graph) -> None:
        self._step, self._margins, self._start = job.model._step, margins, job.start[0]
        self._back = self._pullback(self._step)
        self._from_margins = self._pullback(margins)

    @staticmethod
    def _pullback(graph: Graph) -> Graph:
        arguments = list(graph.arguments.values())
        weights = nodes.argument(graph.result.size, "direction")
        slopes = vjp(graph.result, weights, arguments)
        return Graph([*arguments, weights], slopes=nodes.concatenate(*slopes))

    def slopes(self, u: Floats, noise: Floats, chosen: Floats) -> tuple[Floats, Floats, Floats]:
        """The chosen margin, and its direction of ascent in u and in the noise; time is first."""
        n, m = len(self._start), u.shape[2]
        states = [np.tile(self._start, (len(chosen), 1))]
        for u_now, noise_now in zip(u, noise, strict=True):
            states.append(evaluate(self._step, states[-1], u_now, noise_now))
        end = (states[-1], u[-1])[: len(self._margins.arguments)]
        heights = (evaluate(self._margins, *end) * chosen).sum(axis=1)
        by_state, at_once = np.hsplit(evaluate(self._from_margins, *end, chosen), [n])
        found = np.empty((*u.shape[:2], n + m + noise.shape[2]))
        for k in reversed(range(len(u))):
            found[k] = evaluate(self._back, states[k], u[k], noise[k], by_state)
            by_state = found[k, :, :n]
        found[-1, :, n : n + at_once.shape[1]] += at_once
        found = np.nan_to_num(found, posinf=1e100, neginf=-1e100).clip(-1e100, 1e100)
        heights[np.isnan(heights)] = -np.inf
        return heights, found[..., n : n + m], found[..., n + m :]

    def climb(self, box: Floats, held: Floats, steps: int, rng: np.random.Generator) -> Floats:
        """Each climber's best input. The first climbers start from `held`."""
        events, (low, high) = self._margins.result.size, box
        plan = np.array(list(itertools.product(_FIRST_HEATS, _RADII, range(events))))
        heat, radius, chosen = plan[:, :1], plan[:, 1:2], np.eye(events)[plan[:, 2].astype(int)]
        u = np.where(heat > 0, rng.uniform(low, high, (steps, len(plan), len(low))), held)
        noise = heat * rng.standard_normal((steps, len(plan), self._step.arguments["noise"].size))
        # Each entry's stride halves when its slope changes sign, so it can settle inside the box.
        stride, last_sign = np.where(heat > 0, 1, 0.1) * np.ones_like(u), np.zeros_like(u)
        best, record = u.copy(), np.full(len(plan), -np.inf)
        for climb in range(_CLIMBS):
            heights, by_input, by_noise = self.slopes(u, noise, chosen)
            # The first paths' noise is larger than the later ones', so they set no record.
            is_better = (heights >= record) & (climb > 0)
            best[:, is_better], record[is_better] = u[:, is_better], heights[is_better]
            sign = np.sign(by_input)
            stride = np.minimum(stride * np.where(sign * last_sign < 0, 0.5, 1.2), 1)
            u, last_sign = np.clip(u + stride * sign * (high - low), low, high), sign
            noise = radius * _unit(_unit(by_noise) + 0.5 * (climb > 0) * _unit(noise))
        return best.swapaxes(0, 1)


def _unit(paths: Floats) -> Floats:
    """Each path, scaled to the norm 1."""
    paths = paths / np.fmax(np.abs(paths).max(axis=(0, 2), keepdims=True), 1e-300)
    return np.asarray(paths / np.fmax(np.sqrt(np.square(paths).sum((0, 2), keepdims=True)), 1))


def _distinct(inputs: list[Floats]) -> list[Floats]:
    return list({u.tobytes(): u for u in inputs}.values())


class _Search:
    def __init__(self, job: SamplingJob, margins: Graph, steps: int) -> None:
        self._job, self._margins, self._steps, self._box = job, margins, steps, job.drive.corners
        self._rng, step = np.random.default_rng(job.seed), job.model._transition
        if noise := step.arguments.get("noise"):
            hot = step.giving(next=step(noise=_HEAT * noise))
        else:
            hot = step.giving(mean=step.results["mean"], std=_HEAT * step.results["std"])
        hot_start = None if job.start_std is None else _HEAT * job.start_std
        self._hot_job = replace(job, model=DerivedDMM(hot, margins), start_std=hot_start)

    def _guess(self, job: SamplingJob, u: Floats) -> tuple[float, float]:
        """The log of the expected count of events if margins were normal; the greatest mean."""
        records, _ = under(job, u).moments(self._steps, _GUESS_PATHS)
        first, last = 1 + job.model.dim, 1 + job.columns
        records = records[1:][records[1:, 0] > 0]
        means, spreads = records[:, first:last], records[:, first + last : 2 * last]
        scores = np.nan_to_num(means / np.sqrt(spreads / records[:, :1]), nan=-np.inf)
        chances = scipy.special.log_ndtr(scores.clip(-1e9, 1e9))
        total = np.logaddexp.reduce(chances, axis=None, initial=-np.inf)
        return float(total), float(np.fmax.reduce(means, axis=None, initial=-np.inf))

    def _ranked(self, job: SamplingJob, inputs: list[Floats]) -> list[Floats]:
        return sorted(_distinct(inputs), key=lambda u: self._guess(job, u), reverse=True)

    def _held(self, levels: Floats) -> list[Floats]:
        return [np.tile(level, (self._steps, 1)) for level in np.clip(levels, *self._box)]

    def _corners(self) -> list[Floats]:
        m = self._box.shape[1]
        if 2**m <= _CORNERS:
            return self._held(np.array(list(itertools.product(*self._box.T))))
        sides = np.vstack([np.zeros(m), np.ones(m), self._rng.integers(2, size=(_CORNERS - 2, m))])
        return self._held(np.where(sides, self._box[0], self._box[1]))

    def _best_held(self, job: SamplingJob, corners: list[Floats]) -> Floats:
        """From an even spread of levels in each channel, and then ever closer to the best."""
        width, centre = self._box[1] - self._box[0], self._box.mean(axis=0)
        best = corners
        for zoom, count in enumerate([_LEVELS] + [_LEVELS // 4] * _ZOOMS):
            offsets = np.tile(np.linspace(-0.5, 0.5, count)[:, None], len(width))
            spread = width * (4 / _LEVELS) ** (zoom / len(width))
            levels = centre + spread * self._rng.permuted(offsets, axis=0)
            best = self._ranked(job, best + self._held(levels))[:1]
            centre = best[0][0]
        return best[0]

    def _repeated(self, u: Floats) -> list[Floats]:
        """A climber aims at the last step, and its end may serve at every other one too."""
        periods = range(1, min(self._steps // 2, _LONGEST_PERIOD) + 1)
        return [u[-period:][np.arange(-self._steps, 0) % period] for period in periods]

    def short_list(self) -> list[Floats]:
        jobs, corners = (self._job, self._hot_job), self._corners()
        held = [self._best_held(job, corners) for job in jobs]
        climbers = _Climbers(self._job, self._margins)
        climbed = list(climbers.climb(self._box, held[0][0], self._steps, self._rng))
        found = []
        for job in jobs:
            best = self._ranked(job, climbed)[:3]
            found += best + self._ranked(job, self._repeated(best[0]))[:2]
        extremes = self._ranked(self._hot_job, corners)[:4]
        return self._ranked(self._job, held + extremes + found)

    def worst(self, floor: float) -> Floats:
        inputs = self.short_list()
        favourite = inputs[0]
        for runs, kept in ((2, 3), (6, 1)):
            values = [0.0]
            for u in inputs:
                # An input that is far behind the best needs no more levels.
                least = max(floor, min(max(values) / 100, 1e-3))
                splitter = Splitter(under(self._job, u), self._steps, least, 512, runs * _FIRST_RUN)
                values.append(splitter.rough_value(runs) ** (_HEAD_START if u is favourite else 1))
                if values[-1] == 1:
                    return u
            inputs = [inputs[i] for i in np.argsort(np.negative(values[1:]), kind="stable")[:kept]]
        return inputs[0]


def under(job: SamplingJob, u: Floats) -> SamplingJob:
    return replace(job, drive=replace(job.drive, values=np.ascontiguousarray(u[None]), width=None))


@np.errstate(all="ignore")
def worst_input(job: SamplingJob, margins: Graph, steps: int, floor: float) -> Floats:
    """`job` draws its inputs from the box, and reads out the `margins`."""
    return _Search(job, margins, steps).worst(floor)
