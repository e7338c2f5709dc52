"""A map whose paths an estimate follows: a DMM, a far field, or an ODE's Runge-Kutta step."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._graph import nodes
from ..._graph.graph import Graph
from ..._models.base import Discrete
from ..._models.derived import DerivedDMM
from ..._simulate.arguments import SteppedInput
from ..._simulate.sampling_job import SamplingJob
from ..._validation import Floats

_VALUES_PER_RUN = 2**19


@dataclass(frozen=True, eq=False)
class Chain:
    """From a transition; or from a field and the step `dt`."""

    equations: Graph
    threads: int
    dt: float | None = None
    # A step whose noise is not additive. Paths take it, and `equations` is only a likeness.
    drawing: Graph | None = None

    @staticmethod
    def of(model: Discrete, threads: int) -> "Chain":
        step = model._transition
        if not model._noises:
            return Chain(step, threads)
        noise, quiet = step.arguments["noise"], model._noise_free_transition
        drawn = step(noise=nodes.constant(np.random.default_rng(0).standard_normal(noise.size)))
        mean = quiet.results["mean"]
        return Chain(quiet.giving(mean=mean, std=drawn - mean), threads, drawing=step)

    @property
    def dim(self) -> int:
        return self.equations.state.size

    def halved(self) -> "Chain":
        return replace(self, dt=self.dt and self.dt / 2)

    @cached_property
    def transition(self) -> Graph:
        graph, x, dt = self.equations, self.equations.state, self.dt
        if dt is None:
            return Graph([x, graph.input], **graph.results)
        slopes = [graph.result]
        for share in (0.5, 0.5, 1):
            slopes.append(graph(state=x + share * dt * slopes[-1]))
        mean = x + dt / 6 * (slopes[0] + slopes[3] + 2 * (slopes[1] + slopes[2]))
        return Graph([x, graph.input], mean=mean, std=x.like(0))

    @cached_property
    def is_noisy(self) -> bool:
        std = self.transition.results["std"]
        return not isinstance(std, nodes.Constant) or bool(std.values.any())

    @cached_property
    def step(self) -> Graph:
        """It reads its noise. Without any it still names one deviate, as the sampler needs."""
        if self.drawing is not None:
            return self.drawing
        graph, (mean, std) = self.transition, self.transition.results.values()
        noise = nodes.argument(self.dim if self.is_noisy else 1, "noise")
        following = std * noise + mean if self.is_noisy else mean
        return Graph([graph.state, graph.input, noise], next=following)

    def job(self, graph: Graph, x: Floats, u: Floats, rng: np.random.Generator) -> SamplingJob:
        drive = SteppedInput(np.ascontiguousarray(u), None, 0, 1)
        seed, x = int(rng.integers(2**62)), np.ascontiguousarray(x)
        return SamplingJob(DerivedDMM(graph), drive, x, None, seed, "float64", self.threads)

    @cached_property
    def cost(self) -> int:
        """Operations in one member's step, roughly."""
        return self.transition.weight_count + (100 if self.is_noisy else 40) * self.dim + 100

    def steps_per_run(self, members: int) -> int:
        return max(1, _VALUES_PER_RUN // (members * (self.dim + 1)))

    def paths(
        self, x: Floats, u: Floats, steps: int, rng: np.random.Generator, step: Graph | None = None
    ) -> Floats:
        """Shaped (steps + 1, members, n), under inputs (members, rows, m); NaN once lost."""
        values = np.empty((steps + 1, x.shape[1], len(x)))
        self.job(step or self.step, x, u, rng).fill(values.transpose(2, 0, 1))
        return values.transpose(0, 2, 1)
