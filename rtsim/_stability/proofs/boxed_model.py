"""A model under a box of inputs, as the proofs see it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._algebras.interval import Range, ranges_of
from ..._graph import nodes
from ..._graph.activations import Activation, by_name_if_known
from ..._graph.nodes import Graph, Node
from ..._models.base import Discrete
from .skeleton import Obstacle


@dataclass(frozen=True, eq=False)
class BoxedModel:
    model: Discrete
    inputs: Range  # as the transition reads them

    def __reduce__(self) -> tuple[Any, ...]:
        return BoxedModel, (self.model, self.inputs)

    def _plain(self, node: Node, sources: list[Node]) -> Node:
        if isinstance(node, nodes.Activate):
            return nodes.activate(sources[0], by_name_if_known(node.activation))
        letters = np.round([*self.inputs.low, *self.inputs.high])
        if isinstance(node, nodes.Polynomial) and node.factors.shape[1] < 2 and not np.ptp(letters):
            x = sources[1]
            variables = node.factors.min(axis=1, initial=x.size)
            monomials = nodes.gather([x, nodes.constant(np.ones(1))], variables)
            return nodes.affine(monomials, node.coefficients[int(letters[0])].toarray())
        return nodes.with_sources(node, sources)

    @cached_property
    def graph(self) -> Graph:
        """The transition, with known activations by name and linear polynomials as affine maps."""
        own = self.model._transition
        return Graph(own.state, own.input, own.interpret(self._plain, own.state, own.input))

    @property
    def mean_and_scale(self) -> tuple[Node, Node]:
        mean, scale = self.graph.result.sources
        return mean, scale

    def ranges_within(self, radius: float) -> dict[Node, Range]:
        """The range of each node, while ``‖x‖∞ <= radius``."""
        return ranges_of(self.graph, Range.between(-radius, radius, self.model.dim), self.inputs)

    @cached_property
    def ranges(self) -> dict[Node, Range]:
        return self.ranges_within(np.inf)

    def require_defined(self) -> None:
        if self.model._scale_is_variance and (self.ranges[self.mean_and_scale[1]].low < 0).any():
            raise Obstacle("the variance may be negative; end the scale network in softplus")
        for node in self.graph.nodes:
            custom = node.activation if isinstance(node, nodes.Activate) else None
            if custom == "log" and not (self.ranges[node.sources[0]].low >= 0).all():
                raise Obstacle("a root or a logarithm may meet a negative number")
            may_blow_up = isinstance(custom, Activation) and len(custom.P) > 2
            if may_blow_up and np.isinf(self.ranges[node].size).any():
                raise Obstacle(f"{custom} may have a pole")

    @property
    def is_defined(self) -> bool:
        try:
            self.require_defined()
        except Obstacle:
            return False
        return True
