"""A model as linear functions of ξ = (1, x, its inputs and neurons), and facts on their products.

Unlike a skeleton, it keeps the biases, the inputs and the limits of bounded activations.
"""

import numpy as np

from ..._algebras.balls import EPSILON, Ball, round_up
from ..._algebras.interval import INTERVALS, Range, bounds_of
from ..._graph import nodes
from ..._graph.nodes import Node
from ..._validation import Floats
from .boxed_model import BoxedModel
from .skeleton import Obstacle

MOST_SIDE = 600
_MOST_NODES = 300
# Pairs (k, c) with ``y (z - k y) + c >= 0`` for y = tanh z. A test encloses them.
SATURATIONS = ((1.15, 0.016), (1.5, 0.131), (2.5, 0.74))


def _times(factors: Floats | float, rows: Ball) -> Ball:
    return Ball.of(np.reshape(factors, (-1, 1))) * rows


def _is_narrow(values: Range) -> np.ndarray:
    return np.asarray(values.high - values.low <= 1e-10 * values.size + 1e-100)


class Relaxation:
    """Each value is a matrix with a row for each entry, whose product with ξ it is.

    Row by row, ``first · second + offsets >= 0``, and ``signs >= 0``. `sizes` are rough sizes of
    ξ's entries.
    """

    def __init__(self, boxed: BoxedModel) -> None:
        boxed.require_defined()
        graph, n = boxed.graph, boxed.dim
        if len(graph.nodes) > _MOST_NODES or n >= MOST_SIDE:
            raise Obstacle("skipped as too large")
        self._boxed, self._facts, self._sizes = boxed, list[tuple[Ball, Ball]](), list[float]()
        self._width = min(1 + 2 * sum(node.size for node in graph.nodes), MOST_SIDE)
        self._offsets = list[Floats]()
        self._one = self._fresh(np.ones(1))
        self._signs, self._known = [self._one], dict[Node, Ball]()
        self._known[graph.state] = self._fresh(np.ones(n))
        mean, scale = map(self._of, boxed.mean_and_scale)

        used = np.s_[:, : len(self._sizes)]
        self.sizes, self.dim = np.array(self._sizes), n
        self.is_flow, self.has_variance = boxed.is_flow, boxed.has_variance
        self.change = (mean if boxed.is_flow else mean - self._known[graph.state])[used]
        self.scale, self.signs = scale[used], Ball.stack(self._signs)[used]
        nothing, self.offsets = self._one[:0], np.concatenate([[], *self._offsets])
        self.first, self.second = (
            Ball.stack([nothing, *(fact[side] for fact in self._facts)])[used] for side in (0, 1)
        )

    def _fresh(self, sizes: Floats) -> Ball:
        if len(self._sizes) + len(sizes) > self._width:
            raise Obstacle(f"skipped as too large: it has over {MOST_SIDE} states and neurons")
        rows = Ball.of(np.eye(len(sizes), self._width, len(self._sizes)))
        self._sizes += np.where(sizes > 1e-100, sizes, 1).tolist()
        return rows

    def _typical(self, rows: Ball) -> Floats:
        return np.asarray(
            np.linalg.norm(rows.mid[:, 1 : len(self._sizes)] * self._sizes[1:], axis=1)
        )

    def _constant(self, values: Range) -> Ball:
        """Any one value in the range."""
        radius = round_up((values.high - values.low) / 2 + EPSILON * values.size)
        return Ball(((values.low + values.high) / 2)[:, None], radius[:, None]) * self._one

    def _add_fact(self, first: Ball, second: Ball, offset: float = 0) -> None:
        self._facts.append((first, second))
        self._offsets.append(np.full(len(first.mid), offset, float))

    def _confine(self, y: Ball, low: Ball, high: Ball) -> None:
        self._add_fact(y - low, high - y)

    def _within(self, values: Range) -> Ball:
        rows, wide = self._constant(values), ~_is_narrow(values)
        y, ends = self._fresh((values.high - values.low)[wide] / 2), values[wide]
        self._confine(y, _times(ends.low, self._one), _times(ends.high, self._one))
        rows.mid[wide], rows.rad[wide] = y.mid, y.rad
        return rows

    def _between(self, a: Ball, b: Ball) -> Ball:
        self._confine(y := self._fresh(self._typical(a) + self._typical(b)), a, b)
        return y

    def _maximum(self, a: Ball, b: Ball) -> Ball:
        self._signs += [(y := self._between(a, b)) - a, y - b]
        return y

    def _gated(self, gate: Node, value: Ball) -> Ball:
        opening = self._boxed.ranges[gate]
        return self._between(_times(opening.low, value), _times(opening.high, value))

    def _is_bounded(self, node: Node) -> bool:
        return bool(np.isfinite(self._boxed.ranges[node].size).all())

    def _of(self, node: Node) -> Ball:
        if node not in self._known:
            values, is_bounded = self._boxed.ranges[node], self._is_bounded(node)
            is_fixed = is_bounded and (not node.sources or _is_narrow(values).all())
            try:
                self._known[node] = self._within(values) if is_fixed else self._by_kind(node)
            except Obstacle:
                if not is_bounded:
                    raise
                self._known[node] = self._within(values)
        return self._known[node]

    def _by_kind(self, node: Node) -> Ball:
        if (blended := nodes.as_blend(node)) is not None and self._is_bounded(blended[2]):
            shut, opened = map(self._of, blended[:2])
            return shut + self._gated(blended[2], opened - shut)
        match node:
            case nodes.Affine(sources=(x,)):
                return Ball.of(node.weight) @ self._of(x) + _times(node.bias, self._one)
            case nodes.Gather():
                return Ball.stack(list(map(self._of, node.sources)))[node.indices]
            case nodes.Map(name="add", sources=(a, b)):
                return self._of(a) + self._of(b)
            case nodes.Map(name="subtract", sources=(a, b)):
                return self._of(a) - self._of(b)
            case nodes.Map(name="multiply", sources=(nodes.Constant(values=factors), x)):
                return _times(factors, self._of(x))
            case nodes.Map(name="multiply") if not self._is_bounded(node):
                gate, x = sorted(node.sources, key=self._is_bounded, reverse=True)
                if self._is_bounded(gate):
                    return self._gated(gate, self._of(x))
            case nodes.Map(name="maximum", sources=(a, b)):
                return self._maximum(self._of(a), self._of(b))
            case nodes.Map(name="minimum", sources=(a, b)):
                return -self._maximum(-self._of(a), -self._of(b))
            case nodes.Map(name="where", sources=(_, a, b)):
                return self._between(self._of(a), self._of(b))
            case nodes.Map(sources=(z,)):
                return self._activated(node, self._of(z))
        raise Obstacle("it may grow faster than linearly")

    def _activated(self, node: nodes.Map, z: Ball) -> Ball:
        """Its broken line plus a bounded gap; and a sector through its value at x = 0."""
        bounds = bounds_of(node.function)
        if bounds.far_slopes is None:
            raise Obstacle(f"{node.name} of an unbounded argument is near no line")
        left, right = (_times(slope, z) for slope in bounds.far_slopes)
        gap = Range.between(*bounds.gap, node.size)
        y = self._within(gap if any(bounds.far_slopes) else self._boxed.ranges[node])
        y += left if np.ptp(bounds.far_slopes) == 0 else self._maximum(left, right)

        at_zero = self._boxed.ranges_at_zero[node.sources[0]]
        pivot = np.nan_to_num(at_zero.low / 2 + at_zero.high / 2)
        value = INTERVALS(node, [Range(pivot, pivot)])
        if np.isfinite(bounds.slopes).all() and np.ptp(bounds.gap) and _is_narrow(value).all():
            offset = z - _times(pivot, self._one)
            self._confine(y - self._constant(value), *(_times(s, offset) for s in bounds.slopes))
        if node.name == "tanh":
            self._saturate(z, y)
        elif node.name == "sigmoid":
            self._saturate(_times(0.5, z), _times(2, y) - self._one)
        return y

    def _saturate(self, z: Ball, tanh: Ball) -> None:
        """Large values come only with a smaller gain, which no sector says."""
        for factor, offset in SATURATIONS:
            self._add_fact(tanh, z - _times(factor, tanh), offset)
