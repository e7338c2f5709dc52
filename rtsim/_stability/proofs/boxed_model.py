"""A model under a box of inputs, as the proofs see it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._algebras.interval import INTERVALS, Range
from ..._graph import nodes
from ..._graph.graph import Graph
from ..._graph.jets import expanded
from ..._graph.nodes import Node
from ..._models.base import Discrete
from .skeleton import Obstacle


@dataclass(frozen=True, eq=False)
class BoxedModel:
    model: Discrete
    inputs: Range  # as the transition reads them

    def __reduce__(self) -> tuple[Any, ...]:
        return BoxedModel, (self.model, self.inputs)

    def _plain(self, node: Node, sources: list[Node]) -> Node:
        if node.name in ("identity", "divide"):
            return sources[0] if node.name == "identity" else expanded(node, sources)
        letters = np.round([*self.inputs.low, *self.inputs.high])
        if isinstance(node, nodes.Polynomial) and node.factors.shape[1] < 2 and not np.ptp(letters):
            x = sources[1]
            variables = node.factors.min(axis=1, initial=x.size)
            monomials = nodes.gather([x, nodes.constant(np.ones(1))], variables)
            return nodes.affine(monomials, node.coefficients[int(letters[0])].toarray())
        return nodes.with_sources(node, sources)

    @cached_property
    def graph(self) -> Graph:
        """The transition, with quotients as products and linear polynomials as affine maps."""
        return self.model._transition.rewritten(self._plain)

    @property
    def has_variance(self) -> bool:
        """Whether the standard deviation is a root. What is under it may grow twice as fast."""
        return self.graph.results["std"].name == "sqrt"

    @property
    def mean_and_scale(self) -> tuple[Node, Node]:
        """The scale is the variance where there is one."""
        mean, std = self.graph.results.values()
        return mean, std.sources[0] if self.has_variance else std

    def ranges_within(self, radius: float) -> dict[Node, Range]:
        """The range of each node, while ``‖x‖∞ <= radius``."""
        state = Range.between(-radius, radius, self.model.dim)
        return self.graph.values(INTERVALS, state=state, input=self.inputs)

    @cached_property
    def ranges(self) -> dict[Node, Range]:
        return self.ranges_within(np.inf)

    def require_defined(self) -> None:
        if self.has_variance and (self.ranges[self.mean_and_scale[1]].low < 0).any():
            raise Obstacle("the variance may be negative; end the scale network in softplus")
        for node in self.graph.maps:
            function, operands = node.function, map(self.ranges.__getitem__, node.sources)
            if function.domain is not None and not function.domain(*operands).all():
                raise Obstacle(f"{node.name} may meet an argument at which it is not defined")
            if function.custom and len(function.P) > 2 and np.isinf(self.ranges[node].size).any():
                raise Obstacle(f"{node.name} may have a pole")

    @property
    def is_defined(self) -> bool:
        try:
            self.require_defined()
        except Obstacle:
            return False
        return True
