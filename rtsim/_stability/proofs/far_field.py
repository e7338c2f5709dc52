"""The skeleton that a model stays within a constant of, however large its state."""

from functools import cached_property

import numpy as np

from ..._algebras.interval import INTERVALS, Range, bounds_of
from ..._graph import nodes
from ..._graph.nodes import Node
from ..._validation import Floats
from .boxed_model import BoxedModel
from .skeleton import (
    KINK_SLOPES,
    Obstacle,
    Part,
    Skeleton,
    assemble,
    blend,
    combined,
    either,
    linear_part,
    round_up_nonzero,
)

# A gate counts as open or shut once its argument passes this share of the most it could be.
_GATE_ZONE = 2.0**-18


class FarField:
    """For each of the model's nodes, its part and the range of the node minus that part.

    With `decide_gates` false, a gate may take any value anywhere. That proves less, but keeps the
    gaps small.
    """

    def __init__(self, boxed: BoxedModel, decide_gates: bool = False) -> None:
        self._boxed, self._decide_gates = boxed, decide_gates
        state = boxed.graph.state
        self._known: dict[Node, tuple[Part, Range]] = {
            state: (Part(state, np.ones(state.size)), Range.between(0, 0, state.size)),
        }
        self._obstacles: dict[Node, Obstacle] = {}
        for node in boxed.graph.nodes:
            if node is state:
                continue
            try:
                self._known[node] = self._split(node)
            except Obstacle as obstacle:
                # It does no harm if a bounded activation follows.
                self._obstacles[node] = obstacle

    def of(self, node: Node) -> tuple[Part, Range]:
        if node in self._obstacles:
            raise self._obstacles[node]
        return self._known[node]

    def skeleton(self) -> Skeleton:
        return self._skeleton

    @cached_property
    def _skeleton(self) -> Skeleton:
        boxed = self._boxed
        boxed.require_defined()
        (mean, mean_gap), (scale, scale_gap) = map(self.of, boxed.mean_and_scale)
        gaps = (mean_gap.size, scale_gap.size)
        return assemble(boxed.graph.state, (mean, scale), gaps, boxed.has_variance, boxed.is_flow)

    def _split(self, node: Node) -> tuple[Part, Range]:
        whole = self._boxed.ranges[node]
        bounded = np.isfinite(whole.size)
        if bounded.all():
            return Part.zero(node.size), whole
        part, gap = self._split_unbounded(node)
        low, high = np.where(bounded, [whole.low, whole.high], [gap.low, gap.high])
        return Part.of(part.node, np.where(bounded, 0, part.growth)), Range(low, high)

    def _split_unbounded(self, node: Node) -> tuple[Part, Range]:
        if (blended := nodes.as_blend(node)) is not None:
            a, b, gate = blended
            return self._gated(self.of(a), self.of(b), gate)
        if node.name == "where":
            (one, one_gap), (other, other_gap) = map(self.of, node.sources[1:])
            return either(one, other), one_gap | other_gap
        sources = [self.of(source) for source in node.sources]
        parts, gaps = [part for part, _ in sources], [gap for _, gap in sources]
        if (part := linear_part(node, parts)) is not None:
            return part, INTERVALS(node, gaps)
        if node.name in ("minimum", "maximum"):
            return extreme(node.name, *parts), gaps[0] | gaps[1]
        if isinstance(node, nodes.Map) and node.rule == "function":
            return activated(node, parts[0], gaps[0])
        if node.name == "multiply":
            first = int(parts[0].growth.any())
            nothing = Part.zero(node.size), Range.between(0, 0, node.size)
            return self._gated(nothing, sources[1 - first], node.sources[first])
        if isinstance(node, nodes.Argument):
            raise Obstacle("it reads the time, which has no bound")
        raise Obstacle("its polynomial field may grow faster than linearly")

    def _gated(
        self, a: tuple[Part, Range], b: tuple[Part, Range], gate: Node
    ) -> tuple[Part, Range]:
        opening, size = self._boxed.ranges[gate], gate.size
        if not np.isfinite(opening.size).all():
            raise Obstacle("it multiplies unbounded values, and may grow faster than linearly")
        gap = (Range.between(1, 1, size) + -opening) * a[1] + opening * b[1]
        z, zone = Part.zero(size), np.zeros(size)
        saturates = gate.name in ("sigmoid", "tanh")
        if self._decide_gates and saturates and gate.sources[0] in self._known:
            z, offset = self.of(gate.sources[0])
            zone = _GATE_ZONE * z.growth
            # Past the zone the gate closes in on its limit faster than b - a grows.
            reach = (opening.high - opening.low) * (a[0].growth + b[0].growth) * (offset.size + 1)
            lag: Floats = round_up_nonzero(np.where(zone > 0, reach / zone, 0))
            gap = gap + Range(-lag, lag)
        return blend(a[0], b[0], opening.low, opening.high, z, zone), gap


def extreme(name: str, a: Part, b: Part) -> Part:
    """``max(a, b) = b + relu(a - b)`` and ``min(a, b) = a - relu(a - b)``."""
    a, b = (a, b) if a.growth.any() else (b, a)
    lead = combined("subtract", a, b)
    excess = Part.of(lead.node.map("relu"), lead.growth)
    return combined("add", excess, b) if name == "maximum" else combined("subtract", a, excess)


def activated(node: nodes.Map, argument: Part, gap: Range) -> tuple[Part, Range]:
    bounds, size = bounds_of(node.function), node.size
    if bounds.far_slopes is None:
        how = "is near no line" if node.function.domain else "grows faster than linearly"
        raise Obstacle(f"{node.name} of an unbounded argument {how}")
    left, right = bounds.far_slopes
    if left != right:
        kink = next(name for name, pair in KINK_SLOPES.items() if pair[0] == left)
        argument = Part.of(argument.node.map(kink), argument.growth)
    slopes = Range.between(left, right, size)
    return argument.scaled(right), slopes * gap + Range.between(*bounds.gap, size)
