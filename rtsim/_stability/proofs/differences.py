"""The skeleton that the difference of two paths follows, under the same inputs and noise.

A function multiplies a difference by some slope between its least and its greatest.
"""

from functools import partial, reduce

import numpy as np

from ..._algebras.interval import INTERVALS, Range, bounds_of
from ..._graph import nodes
from ..._graph.autodiff import partials
from ..._graph.graph import fill_in, in_order
from .boxed_model import BoxedModel
from .skeleton import Obstacle, Part, Skeleton, assemble, blend, combined, either, linear_part


def _slope_range(boxed: BoxedModel, node: nodes.Map, place: int) -> Range:
    """By one operand: the table's bounds, or else those of the slope's own formula."""
    function, slope = node.function, partials(node)[place]
    operands = map(boxed.ranges.__getitem__, node.sources)
    if slope is None or (function.cut is not None and function.cut(*operands).any()):
        raise Obstacle(f"{node.name} may jump")
    found = Range.between(*bounds_of(function).slopes, node.size)
    if not np.isfinite(found.size).all():
        slope, known = node.like(slope), dict(boxed.ranges)
        found = fill_in(known, in_order([slope], known), INTERVALS)[slope]
    if not np.isfinite(found.size).all():
        raise Obstacle(f"{node.name} has no bounded slope")
    return found


def differences(boxed: BoxedModel) -> Skeleton:
    def rule(node: nodes.Node, sources: list[Part]) -> Part:
        nothing = Part.zero(node.size)
        if not (moving := [i for i, source in enumerate(sources) if source.growth.any()]):
            return nothing
        if (part := linear_part(node, sources)) is not None:
            return part
        if node.name in ("minimum", "maximum"):
            return either(*(sources if moving[0] else sources[::-1]))
        if not isinstance(node, nodes.Map) or node.name == "multiply":
            raise Obstacle("a product of states or gates has no bounded slope")
        terms = [
            sources[i].scaled(slopes.low)
            if np.array_equal((slopes := _slope_range(boxed, node, i)).low, slopes.high)
            else blend(nothing, sources[i], slopes.low, slopes.high, nothing, nothing.growth)
            for i in moving
        ]
        return reduce(partial(combined, "add"), terms)

    boxed.require_defined()
    (mean, scale), state = boxed.mean_and_scale, boxed.graph.state
    parts = fill_in({state: Part(state, np.ones(state.size))}, in_order([mean, scale]), rule)
    if boxed.has_variance and parts[scale].growth.any():
        raise Obstacle("the root of a variance that depends on the state has no bounded slope")
    at_zero = boxed.ranges_at_zero
    gaps = (at_zero[mean].size, at_zero[scale].size)
    return assemble(state, (parts[mean], parts[scale]), gaps, boxed.has_variance, boxed.is_flow)
