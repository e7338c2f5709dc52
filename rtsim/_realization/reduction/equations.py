"""Any model as two graphs and a start, which a projection makes smaller."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._graph import nodes
from ..._graph.graph import Graph
from ..._graph.noise import additive_if_possible, with_noise_in_input
from ..._io.importing.assembly import continuous_of, discrete_of, function_of
from ..._models.base import Continuous, Discrete
from ..._models.discretized import Discretized
from ..._models.formula import Formula
from ..._models.general import SDE, TimeVaryingODE
from ..._models.neural_ode import NeuralODE
from ..._validation import Floats, Integers
from .folding import Merged, folded


@dataclass(frozen=True, eq=False)
class Equations:
    """In the model's own units.

    `motion` reads the state, the input and the noise, and gives the next state or the velocity.
    `readout` reads the same state and input. The states are the original's that are `kept`, or
    combinations of them if that is None.
    """

    motion: Graph
    readout: Graph
    x0: Floats
    is_discrete: bool
    kept: Integers | None

    @staticmethod
    def of(model: Continuous | Discrete) -> "Equations":
        motion = model._step if isinstance(model, Discrete) else model._field
        x, u = motion.state, motion.input
        noise = motion.arguments.get("noise") or nodes.argument(0, "noise")
        motion = folded(Graph([x, u, noise], value=motion.result))
        if noise not in motion.nodes:
            motion = Graph([x, u, nodes.argument(0, "noise")], value=motion.result)
        y = x if model._readout is None else model._readout(state=x, input=u)
        readout, is_discrete = folded(Graph([x, u], value=y)), isinstance(model, Discrete)
        return Equations(motion, readout, model.x0, is_discrete, np.arange(model.dim))

    @property
    def dim(self) -> int:
        return len(self.x0)

    @property
    def noise(self) -> nodes.Argument:
        return self.motion.arguments["noise"]

    def projected(self, V: Floats, shift: Floats, W: Floats, offset: Floats) -> "Equations":
        """For the state ``z = W x + offset``, where x is taken to be ``V z + shift``."""
        z, u = nodes.argument(len(W)), self.motion.input
        x = nodes.affine(z, V, shift)
        moved = nodes.affine(self.motion(state=x), W, offset * self.is_discrete)
        motion = folded(Graph([z, u, self.noise], value=moved))
        readout = folded(Graph([z, u], value=self.readout(state=x)))
        return Equations(motion, readout, W @ self.x0 + offset, self.is_discrete, None)

    def restricted(self, states: Integers, V: Floats, shift: Floats) -> "Equations":
        """The same for ``z = x[states]``."""
        found = self.projected(V, shift, np.eye(self.dim)[states], np.zeros(len(states)))
        return replace(found, kept=None if self.kept is None else self.kept[states])

    def without_noise(self) -> "Equations":
        x, u, noise = self.motion.arguments.values()
        quiet = Graph([x, u, nodes.argument(0, "noise")], value=self.motion(noise=noise.like(0)))
        return replace(self, motion=quiet)

    def with_noise_scaled(self, factor: float) -> "Equations":
        louder = self.motion.giving(value=self.motion(noise=factor * self.noise))
        return replace(self, motion=folded(louder))

    def with_diagonal_noise(self) -> "Equations":
        """Noise of a constant covariance is diagonal along its axes, which proofs prefer."""
        motion, noise = self.motion, self.noise
        form = Merged()(motion.result)
        is_constant = motion.depending_on(noise) & form.weights.keys() == {noise}
        if not is_constant or "noise" not in additive_if_possible(motion).arguments:
            return self
        axes, stds, _ = np.linalg.svd(form.on(noise))
        zeros, drawn = np.zeros(self.dim), nodes.argument(self.dim, "noise")
        turned = self.without_noise().projected(axes, zeros, axes.T, zeros)
        following = turned.motion.result + np.pad(stds, (0, self.dim - len(stds))) * drawn
        return replace(
            turned, motion=Graph([turned.motion.state, motion.input, drawn], value=following)
        )

    def _mean_and_std(self) -> Graph | None:
        """None if the noise is not additive and diagonal."""
        step = additive_if_possible(self.motion)
        if "noise" in step.arguments:
            return None
        mean, std = step.results.values()
        if not (form := Merged()(std)).weights:
            std = nodes.constant(abs(form.bias))
        return step.giving(value=nodes.concatenate(mean, std))

    def as_model(self, like: Continuous | Discrete) -> Any:
        """The most special kind of model that has these equations, in the units of another."""
        x, u = self.motion.state, nodes.argument(like._inputs, "input")
        untimed = nodes.concatenate(u, nodes.constant(np.zeros(1))) if like._reads_time else u
        readout = folded(Graph([x, u], value=self.readout(input=untimed))).without_unread_input()
        given = {"emission": None if readout.result is x else function_of(readout), "x0": self.x0}
        graph = with_noise_in_input(self.motion)
        model: Any
        if self.is_discrete and like._reads_time:
            net = _with_unit_steps(graph, self.noise.size).replace(**given)._in_units(like._units)
            return Discretized(net, like._units.time or 1)
        if self.is_discrete:
            model = discrete_of(self._mean_and_std() or graph, "std", like._inputs)
        elif isinstance(like, NeuralODE):
            model = NeuralODE(function_of(graph))
        else:
            model = continuous_of(graph, like._inputs)
        return model.replace(**given)._in_units(like._units)


def _with_unit_steps(step: Graph, noises: int) -> TimeVaryingODE | SDE:
    """The model whose Euler step of length 1 this is. No other discrete one reads the time."""
    if not noises:
        return TimeVaryingODE(Formula.of(step.giving(value=step.result - step.state)))
    mean = step(input=nodes.concatenate(step.input[:-noises], nodes.constant(np.zeros(noises))))
    both = nodes.concatenate(mean - step.state, step.result - mean)
    return SDE(Formula.of(step.giving(value=both)), noises, timed=True)
