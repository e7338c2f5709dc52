"""Run batches of a model without its noise, in the kernels, and count the work."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._graph.graph import Graph
from ..._models.base import Continuous, Discrete, Dynamical
from ..._models.distributions import Box
from ..._simulate.arguments import SteppedInput
from ..._simulate.clock import advance_in_time
from ..._simulate.problem import MAX_STEPS, Control, Paths, Problem
from ..._simulate.sampling_job import SamplingJob
from ..._validation import Floats, Mask
from ..residual import Residual
from ..scales import fastest_rate, largest_constant

# The integrator's tolerances for the crowd of starts, and for the paths that measure an orbit.
COARSE, FINE = 1e-7, 1e-11


class Stretch(NamedTuple):
    """Paths ``(members, times, n)``, NaN after a failure; their lengths in time and in steps."""

    x: Floats
    spans: Floats
    steps: Floats
    # It reached the step limit, and so its span is shorter than was asked.
    gave_up: Mask


class Motion:
    """A model under a held input, as the graphs read it. Times are the model's own."""

    # The row operations of one member's step.
    step_cost: float
    graph: Graph

    def __init__(self, model: Dynamical, u: Floats, region: Box, threads: int) -> None:
        self.model, self.u, self.threads = model, u, threads
        self.is_map = isinstance(model, Discrete)
        self.centre, widths = region.low / 2 + region.high / 2, region.high - region.low
        self.is_flat = not widths.all()
        # The unit of each state. One that the region pins borrows a unit.
        self.unit = np.where(widths > 0, widths, widths.max() or np.abs(self.centre).max() or 1)
        self.residual = Residual.of(model, u)

    @cached_property
    def largest_length(self) -> float:
        """Among the region's and the model's own."""
        return float(max(largest_constant(self.graph, self.u), *self.unit, *np.abs(self.centre)))

    def size(self, difference: Floats) -> Floats:
        """In widths of the region."""
        return np.asarray(np.abs(difference / self.unit).max(axis=-1))

    def first_span(self, starts: Floats) -> float:
        raise NotImplementedError

    def run(self, x: Floats, times: Floats, most_steps: int, tolerance: float = COARSE) -> Floats:
        """The paths ``(members, times, n)``. The times begin at 0, and a map rounds them."""
        raise NotImplementedError

    def run_at_most(self, x: Floats, spans: Floats, shares: Floats, most_steps: int) -> Stretch:
        """At these shares of each member's span, or of as much of it as the steps allow."""
        raise NotImplementedError

    def blows_up(self, x: Floats, spans: Floats, most_steps: int) -> Mask:
        """For states that fail within `spans`: by growth, not by leaving a function's domain."""
        raise NotImplementedError


class MapMotion(Motion):
    def __init__(self, model: Discrete, u: Floats, region: Box, threads: int) -> None:
        super().__init__(model, u, region, threads)
        self._model, self._drive = model, SteppedInput(np.array(u[None, None]), None, 0.0, 1.0)
        self.graph = model._noise_free_transition
        self.step_cost = self._job(self.centre[None]).cost

    def _job(self, x: Floats) -> SamplingJob:
        how = 0, "float64", self.threads
        return SamplingJob(
            self._model, self._drive, x.copy(), None, *how, noisy=False, has_outputs=False
        )

    def _after(self, x: Floats, steps: int) -> Floats:
        # With no stride in time, every step overwrites the last.
        last = np.empty(x.shape[::-1])
        shape, strides = (len(x), steps + 1, x.shape[1]), (last.strides[1], 0, last.strides[0])
        self._job(x).fill(np.ndarray(shape, float, last, strides=strides))
        return last.T

    def first_span(self, starts: Floats) -> float:
        return 40

    def run(self, x: Floats, times: Floats, most_steps: int, tolerance: float = COARSE) -> Floats:
        paths = np.empty((len(times), x.shape[1], len(x))).transpose(2, 0, 1)
        if ((gaps := np.diff(np.round(times))) == 1).all():
            self._job(x).fill(paths)
        else:
            paths[:, 0] = x
            for row, gap in enumerate(gaps):
                paths[:, row + 1] = self._after(paths[:, row], int(gap))
        return paths

    def run_at_most(self, x: Floats, spans: Floats, shares: Floats, most_steps: int) -> Stretch:
        """All have the same span. Each gap gets one more step, lest a period divide them all."""
        times = np.round(spans[0] * shares) + np.arange(len(shares))
        paths, spans = self.run(x, times, most_steps), np.full(len(x), times[-1])
        return Stretch(paths, spans, spans, np.zeros(len(x), bool))

    def blows_up(self, x: Floats, spans: Floats, most_steps: int) -> Mask:
        last, steps = x.copy(), 2 * int(spans[0])
        while steps > 1:
            steps = -(-steps // 2)
            later = self._after(last, steps)
            last = np.where(np.isfinite(later).all(axis=1, keepdims=True), later, last)
        is_far = np.abs(last).max(axis=1) > 1e6 * self.largest_length
        step = self.residual(last)
        return np.asarray(is_far | (np.abs(step).max(axis=1) > 1e100))


class FlowMotion(Motion):
    def __init__(self, model: Continuous, u: Floats, region: Box, threads: int) -> None:
        super().__init__(model, u, region, threads)
        self.graph = model._field
        self.step_cost = 16 * (self.graph.weight_count + 25 * sum(m.size for m in self.graph.maps))
        self.step_cost += 16 * 40 * model.dim
        # Far from zero, an error that is small beside the state need not be so beside the region.
        self._tightening = float((self.unit / (self.unit + np.abs(self.centre))).min())

    def first_span(self, starts: Floats) -> float:
        speeds = self.size(self.residual(starts[:16]))
        rate = fastest_rate(self.graph, starts[:16], self.u[None])
        return 4 / (rate or float(speeds[np.isfinite(speeds)].max(initial=0)) or 1)

    def _paths(self, x: Floats, times: Floats, most_steps: int, tolerance: float) -> Paths:
        rtol = max(tolerance * self._tightening, 1e-14)
        control = Control(1.0, rtol, max(1e-4 * tolerance * self.unit.min(), 1e-200), most_steps)
        given = np.atleast_2d(times), x, np.zeros((1, 1)), self.u[None, None]
        problem = Problem._make([*(np.array(a, float, order="C") for a in given), None, None, 1])
        paths = Paths.empty(len(x), times.shape[-1], x.shape[1], False, "cpu")
        advance_in_time("cpu", self.graph, problem, paths, control, "auto", self.threads, None)
        return paths

    def run(self, x: Floats, times: Floats, most_steps: int, tolerance: float = COARSE) -> Floats:
        return self._paths(x, times, most_steps, tolerance).x

    def run_at_most(self, x: Floats, spans: Floats, shares: Floats, most_steps: int) -> Stretch:
        paths, reports, _ = self._paths(x, spans[:, None] * shares, most_steps, COARSE)
        if (gave_up := reports["status"] == MAX_STEPS).any():
            spans = np.where(gave_up, reports["reached"], spans)
            paths[gave_up] = self.run(x[gave_up], spans[gave_up, None] * shares, 2 * most_steps)
        return Stretch(paths, spans, reports["steps"].astype(float), gave_up)

    def blows_up(self, x: Floats, spans: Floats, most_steps: int) -> Mask:
        """Each tenth of the time that is left then takes it about as far again, or farther."""
        ends = self._paths(x, spans[:, None] * np.arange(2), most_steps, COARSE).reports["reached"]
        times = ends[:, None] * (1 - np.array([1, 1e-2, 1e-3, 1e-4]))
        paths = self._paths(x, times, most_steps, COARSE).x[:, 1:]
        first, second = np.diff(self.size(paths - self.centre)).T
        is_far = (np.abs(paths) > 1e6 * self.largest_length).any(axis=(1, 2))
        return np.asarray(is_far | ((second > 0.7 * first) & (first > 0)))


def motion_of(model: Dynamical, u: Floats, region: Box, threads: int) -> Motion:
    if isinstance(model, Discrete):
        return MapMotion(model, u, region, threads)
    assert isinstance(model, Continuous)
    return FlowMotion(model, u, region, threads)
