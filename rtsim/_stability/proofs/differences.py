"""The skeleton that the difference of two paths follows, under the same inputs and noise.

An activation multiplies a difference by some slope between its least and its greatest.
"""

import numpy as np

from ..._algebras.facts import facts_of
from ..._graph import nodes
from .boxed_model import BoxedModel
from .skeleton import Obstacle, Part, Skeleton, assemble, blend, linear_part


def differences(boxed: BoxedModel) -> Skeleton:
    def rule(node: nodes.Node, sources: list[Part]) -> Part:
        nothing = Part.zero(node.size)
        if not any(source.growth.any() for source in sources):
            return nothing
        if (part := linear_part(node, sources)) is not None:
            return part
        if not isinstance(node, nodes.Activate):
            raise Obstacle("a product of states or gates has no bounded slope")
        # The slope of exp is its value.
        is_exp, values = node.activation == "exp", boxed.ranges[node]
        low, high = (values.low, values.high) if is_exp else facts_of(node.activation).slopes
        if not np.isfinite(high - low).all():
            raise Obstacle(f"{node.activation} has no bounded slope")
        if np.array_equal(low, high):
            return sources[0].scaled(low)
        ones = np.ones(node.size)
        return blend(nothing, sources[0], low * ones, high * ones, nothing, nothing.growth)

    boxed.require_defined()
    graph, is_variance = boxed.graph, boxed.model._scale_is_variance
    state = Part(graph.state, np.ones(graph.state.size))
    parts, at_zero = (
        graph.values(rule, state, Part.zero(graph.input.size)),
        boxed.ranges_within(0),
    )
    mean, scale = boxed.mean_and_scale
    if is_variance and parts[scale].growth.any():
        raise Obstacle("the root of a variance that depends on the state has no bounded slope")
    gaps = (at_zero[mean].size, at_zero[scale].size)
    return assemble(graph.state, (parts[mean], parts[scale]), gaps, is_variance)
