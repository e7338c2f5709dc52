"""A model without its noise, under a box of inputs, as the proofs of regions see it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._algebras.balls import EPSILON, TINY
from ..._algebras.interval import Range
from ..._algebras.zonotopes import Zonotopes
from ..._engine.tape import evaluate
from ..._errors import InputError
from ..._graph import nodes
from ..._graph.graph import Graph
from ..._models.base import Continuous, Discrete, Dynamical
from ..._validation import Floats
from ..proofs.skeleton import Obstacle
from .lure import Lure

_MOST_WEIGHTS = 2**20


def enclosing(graph: Graph, inputs: Range) -> Zonotopes:
    if graph.weight_count > _MOST_WEIGHTS or graph.state.size**2 > _MOST_WEIGHTS:
        raise Obstacle(f"skipped as too large: it has over {_MOST_WEIGHTS:,} weights")
    try:
        return Zonotopes.of(graph, inputs)
    except InputError as error:
        raise Obstacle(str(error).rstrip(".").replace("The ", "the ", 1)) from None


@dataclass(frozen=True, eq=False)
class Plant:
    model: Dynamical
    corners: Floats  # of the inputs' box, as the graph reads them

    def __reduce__(self) -> tuple[type["Plant"], tuple[Dynamical, Floats]]:
        return Plant, (self.model, self.corners)

    @property
    def dim(self) -> int:
        return self.model.dim

    @property
    def is_flow(self) -> bool:
        return isinstance(self.model, Continuous)

    @cached_property
    def inputs(self) -> Range:
        """A change of units may have rounded the corners."""
        rounding = (
            4 * EPSILON * np.abs(self.corners).sum(axis=0) * (self.model._units.u is not None)
        )
        return Range(self.corners[0] - rounding, self.corners[1] + rounding)

    @cached_property
    def graph(self) -> Graph:
        """The next state, or the velocity in the model's own time."""
        if isinstance(self.model, Discrete):
            step = self.model._noise_free_transition
            return step.giving(next=step.results["mean"])
        assert isinstance(self.model, Continuous)
        return self.model._field

    @cached_property
    def readout(self) -> Graph:
        """The output in the model's own units, from the same arguments."""
        x, u, readout = self.graph.state, self.graph.input, self.model._readout
        return Graph([x, u], output=x if readout is None else readout(state=x, input=u))

    @cached_property
    def steps(self) -> Zonotopes:
        return enclosing(self.graph, self.inputs)

    @cached_property
    def outputs(self) -> Zonotopes:
        return enclosing(self.readout, self.inputs)

    @cached_property
    def lure(self) -> Lure:
        return Lure(self.steps, self.dim)

    @cached_property
    def observed_lure(self) -> Lure:
        """Its results go on with the outputs."""
        both = nodes.concatenate(self.graph.result, self.readout.result)
        return Lure(enclosing(self.graph.giving(both=both), self.inputs), self.dim)

    def at(self, x: Floats, u: Floats | None = None) -> Floats:
        return evaluate(self.graph, x, self.corners.mean(axis=0) if u is None else u)

    def users_outputs(self, own: Range) -> Range:
        if (scaling := self.model._units.y) is None:
            return own
        low, high = np.sort([own.low * scaling[1], own.high * scaling[1]], axis=0)
        slack = 4 * EPSILON * (np.maximum(-low, high) + np.abs(scaling[0])) + TINY
        return Range(low + scaling[0] - slack, high + scaling[0] + slack)
