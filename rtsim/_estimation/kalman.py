"""A DMM's likelihood by a square-root Kalman filter, built as a graph so that it has gradients.

It is exact for a linear model. For others it is the divided-difference filter of Nørgaard, Poulsen
and Ravn, "New developments in state estimation for nonlinear systems", which stays continuous
across a kink. Where a function's domain has an edge, which those differences could cross, it is the
extended filter.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._graph import nodes
from .._graph.autodiff import jvp
from .._graph.graph import Graph, in_order
from .._graph.nodes import Node
from .._simulate.gradients.recursion import Pointwise, Recursion
from .._validation import Floats
from .likelihood import Gaussians
from .records import Record
from .unknowns import Unknowns

# In deviations. It matches a Gaussian's fourth moment.
_REACH = np.sqrt(3)


class _Image(NamedTuple):
    """Of a Gaussian: its mean, and the columns of first and second order of a covariance's root."""

    mean: Node
    slopes: list[Node]
    bends: list[Node]


def _has_edge(result: Node, argument: Node) -> bool:
    moving = Graph([nodes.argument(0)], value=result).depending_on(argument)
    maps = (node for node in in_order([result]) if isinstance(node, nodes.Map) and node in moving)
    return any(node.function.domain is not None for node in maps)


def _image(function: Callable[[Node], Node], mean: Node, columns: list[Node]) -> _Image:
    centre = function(mean)
    if _has_edge(centre, mean):
        return _Image(centre, [jvp(centre, {mean: column}) for column in columns], [])
    shifted, slopes, bends = centre, [], []
    for column in columns:
        above, below = function(mean + (step := _REACH * column)), function(mean - step)
        bend = (above - centre) + (below - centre)
        shifted = (0.5 / _REACH**2) * bend + shifted
        slopes.append((0.5 / _REACH) * (above - below))
        bends.append((0.5 * np.sqrt(_REACH**2 - 1) / _REACH**2) * bend)
    return _Image(shifted, slopes, bends)


def _outer(a: Node, b: Node) -> Node:
    rows, columns = np.indices((a.size, b.size))
    return a[rows] * b[columns]


def _covariance(columns: list[Node]) -> Node:
    """Its lower triangle, column by column."""
    size, count = columns[0].size, len(columns)
    left, right = (index[:, None] + size * np.arange(count) for index in np.triu_indices(size))
    products = nodes.gather(columns, left.ravel()) * nodes.gather(columns, right.ravel())
    return nodes.row_sums(products, len(left))


def _cholesky(triangle: Node, size: int) -> Node:
    """Both are lower triangles, column by column."""
    columns = []
    for left in range(size, 0, -1):
        columns.append(triangle[:left] / nodes.spread(triangle[0].map("sqrt"), left))
        if left > 1:
            i, j = np.triu_indices(left - 1)
            triangle = triangle[left:] - columns[-1][1 + i] * columns[-1][1 + j]
    return nodes.concatenate(*columns)


class _Belief(NamedTuple):
    mean: Node
    columns: list[Node]


def _updated(
    belief: _Belief, outputs: _Image, y: Node, is_there: Node, variances: Node
) -> tuple[_Belief, Node]:
    """By Potter's formula, one output at a time. Also each one's mean and log variance."""
    n, means, logs = belief.mean.size, [], []
    for bend in outputs.bends:
        variances = bend * bend + variances
    # The state and the outputs together, with the root of their covariance row by row.
    joint = nodes.concatenate(belief.mean, outputs.mean)
    pairs = [part for pair in zip(belief.columns, outputs.slopes, strict=True) for part in pair]
    root = nodes.gather(pairs, np.arange(n * joint.size).reshape(n, -1).T.ravel())
    for j in range(y.size):
        row = root[n * (n + j) : n * (n + j + 1)]
        variance = nodes.dot(row, row) + variances[j]
        means.append(joint[n + j])
        logs.append(variance.map("log"))
        shared = nodes.row_sums(root * row[np.tile(np.arange(n), joint.size)], joint.size)
        joint += shared * nodes.spread(is_there[j] * (y[j] - means[-1]) / variance, joint.size)
        shrink = is_there[j] / (variance + (variance * variances[j]).map("sqrt"))
        root -= _outer(shared, row * nodes.spread(shrink, n))
    columns = [root[i : n * n : n] for i in range(n)]
    return _Belief(joint[:n], columns), nodes.concatenate(*means, *logs)


def _advanced(step: Graph, belief: _Belief, u: Node) -> Node:
    """The next mean, and the root of the next covariance."""
    n = belief.mean.size
    if (noise := step.arguments.get("noise")) is None:
        means = step.giving(mean=step.results["mean"])
        mean, slopes, bends = _image(lambda x: means(state=x, input=u), *belief)
        std = step.giving(std=step.results["std"])(state=belief.mean, input=u)
    else:
        zero, units = noise.like(0), list[Node](map(nodes.constant, np.eye(noise.size)))
        moved = _image(lambda x: step(state=x, input=u, noise=zero), *belief)
        shaken = _image(lambda e: step(state=belief.mean, input=u, noise=e), zero, units)
        mean = moved.mean + (shaken.mean - step(state=belief.mean, input=u, noise=zero))
        slopes, bends, std = moved.slopes + shaken.slopes, moved.bends + shaken.bends, mean.like(0)
    triangle, (i, j) = _covariance(slopes + bends), np.triu_indices(n)
    diagonal = triangle[np.flatnonzero(i == j)] + std * std
    # A state without noise would leave the root without a derivative.
    diagonal = (1 + 1e-12) * diagonal + 1e-20 * (mean * mean) + 1e-60
    places = np.where(i == j, triangle.size + i, np.arange(triangle.size))
    return nodes.concatenate(mean, _cholesky(nodes.gather([triangle, diagonal], places), n))


class KalmanFilter(Gaussians):
    """Each measurement is predicted from those before it. The start is a point."""

    def __init__(self, unknowns: Unknowns, sensors: Floats | None, spreads: Floats) -> None:
        super().__init__(unknowns, sensors, spreads)
        n, p, k = unknowns.model.dim, len(spreads), unknowns.readout.input.size
        self.size = n + n * (n + 1) // 2
        state, w = nodes.argument(self.size), nodes.argument(k + 3 * p, "input")
        u, (y, is_there, floors) = w[:k], nodes.split([w[k:]], 3)
        places = np.full((n, n), self.size)
        places[np.triu_indices(n)] = np.arange(n, self.size)
        zero = nodes.constant(np.zeros(1))
        belief = _Belief(state[:n], [nodes.gather([state, zero], column) for column in places])

        outputs = _image(lambda x: unknowns.readout(state=x, input=u), *belief)
        variances = self.sensors * self.sensors + floors
        belief, predictions = _updated(belief, outputs, y, is_there, variances)
        step = Graph([state, w], next=_advanced(unknowns.equations, belief, u))
        self.recursion = Recursion(step, self.arguments)
        self.readout = Pointwise(Graph([state, w], output=predictions), self.arguments)

    def columns(self, record: Record) -> tuple[Floats, Floats]:
        y = np.nan_to_num(record.measured)
        w = np.hstack([record.inputs, y, record.is_measured, self.least_variances(record)])
        return w[:-1], w
