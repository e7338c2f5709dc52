"""A model as a skeleton of (x, t), in which t multiplies every bias.

Further arguments, with entries in [-1, 1], stand for the inputs and for what smooth activations
add to their broken lines. So for 0 < t <= 1 its results hold t times the model's at x / t.
"""

import numpy as np

from ..._algebras.balls import round_up
from ..._algebras.interval import INTERVALS, Range
from ..._graph import nodes
from ..._graph.graph import Graph, fill_in, in_order
from ..._graph.nodes import Node
from ..._validation import Floats
from .boxed_model import BoxedModel
from .far_field import activated, extreme
from .skeleton import Obstacle, Part, Skeleton, combined, either, linear_part

# Each input that is followed through the network adds a side to the boxes.
_MOST_INPUTS = 3
# A root lies below each of its tangents. The one taken grows by at most this share of ‖x‖∞.
_ROOT_SLOPE = 0.1

# A node's part, and the range of the node minus that part at t = 1.
_Split = tuple[Part, Range]


class _Writer:
    def __init__(self, boxed: BoxedModel) -> None:
        self._boxed, n = boxed, boxed.dim
        self.arguments = [state := nodes.argument(n + 1)]
        self.x, self.t = Part(state[:n], np.ones(n)), Part(state[n], np.ones(1))

    def _constant(self, values: Floats) -> Part:
        return self.t.mapped(values[:, None])

    def _centred(self, values: Range) -> _Split:
        middle = values.low / 2 + values.high / 2
        return self._constant(middle), values - Range(middle, middle)

    def anywhere_in(self, values: Range) -> Part:
        middle, rest = self._centred(values)
        if not np.isfinite(rest.size).all():
            raise Obstacle
        if not len(wide := np.flatnonzero(rest.size)):
            return middle
        self.arguments.append(nodes.argument(len(wide), "input", f"free {len(self.arguments)}"))
        free = Part(self.arguments[-1], np.ones(len(wide)))
        return combined("add", free.mapped(np.diag(round_up(rest.size))[:, wide]), middle)

    def _below_tangent(self, square: Part, gap: Range) -> Part:
        """``0 <= √v <= v / (4 c) + c``, with c a power of two so that nothing is rounded."""
        least = np.maximum(square.growth / (4 * _ROOT_SLOPE), np.sqrt(gap.size) / 2)
        c = np.ldexp(1.0, np.frexp(np.clip(least, 1e-30, 1e30))[1])
        offset = self._constant(round_up(gap.size / (4 * c) + c))
        return either(Part.zero(len(c)), combined("add", square.scaled(0.25 / c), offset))

    def __call__(self, node: Node, sources: list[_Split]) -> _Split:
        whole, exact = self._boxed.ranges[node], Range.between(0, 0, node.size)
        parts, gaps = [part for part, _ in sources], [gap for _, gap in sources]
        if isinstance(node, nodes.Constant):
            return self._constant(node.values), exact
        if isinstance(node, nodes.Affine):
            part = combined("add", parts[0].mapped(node.weight), self._constant(node.bias))
            return part, gaps[0].mapped(node.weight, exact.low)
        if (linear := linear_part(node, parts)) is not None:
            if node.name == "multiply":
                gaps[0] = self._boxed.ranges[node.sources[0]]
            return linear, INTERVALS(node, gaps)
        if isinstance(node, nodes.Argument) and node.size <= _MOST_INPUTS:
            return self.anywhere_in(whole), exact
        if np.isfinite(whole.size).all():
            return self._centred(whole)
        if node.name in ("minimum", "maximum"):
            return extreme(node.name, *parts), gaps[0] | gaps[1]
        if node.name == "sqrt":
            return self._below_tangent(*sources[0]), exact
        if isinstance(node, nodes.Map) and node.function.arity == 1:
            return activated(node, parts[0], gaps[0])
        raise Obstacle


def homogeneous(boxed: BoxedModel) -> Skeleton:
    boxed.require_defined()
    writer, n, results = _Writer(boxed), boxed.dim, boxed.graph.results.values()
    known: dict[Node, _Split] = {boxed.graph.state: (writer.x, Range.between(0, 0, n))}
    fill_in(known, in_order(results, known), writer)
    mean, std = (
        combined("add", known[node][0], writer.anywhere_in(known[node][1])) for node in results
    )
    graph = Graph(
        writer.arguments,
        mean=nodes.concatenate(mean.node, writer.t.node),
        std=nodes.concatenate(std.node, Part.zero(1).node),
    )
    nothing, growth = np.zeros(n + 1), np.r_[mean.growth, 1, std.growth, 0]
    return Skeleton(graph, nothing, nothing, nothing, growth, is_flow=False, has_unit=True)
