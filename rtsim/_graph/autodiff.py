"""Derivatives, from graph to graph: forward, reverse, and whole Jacobians."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import scipy

from .._errors import InputError
from . import nodes
from .graph import Graph, fill_in, in_order
from .nodes import Map, Node, PolynomialSlope

# None stands for zero.
Tangent = Node | None


def partials(node: Map, closed: bool = False) -> Sequence[Any]:
    """The slope by each operand, as the table gives it; with `closed`, P(σ) where there is a P."""
    function = node.function
    rule = (closed and function.closed_partials) or function.partials
    if rule is None or (closed and function.P):
        return [PolynomialSlope(node.size, (node,), function.P)]
    found = rule(node, *node.sources)
    return found if function.arity > 1 else [found]


def along(slope: Any, rate: Tangent, masked: bool = False) -> Tangent:
    """``slope * rate``. With `masked`, a factor of zero wins over one that is not finite."""
    if rate is None or slope is None:
        return None
    if not isinstance(slope, Node):
        return rate if slope == 1 else slope * rate
    if masked:
        return slope.map("masked_multiply", rate)
    if isinstance(slope, PolynomialSlope) and len(slope.sources) == 1:
        return nodes.polynomial_slope(slope.P, slope.sources[0], rate)
    return slope * rate


def total(terms: Sequence[Tangent]) -> Tangent:
    present = [term for term in terms if term is not None]
    return reduce(Node.__add__, present) if present else None


def _is_masked(node: Map) -> bool:
    """An infinite slope, or a branch that was not taken, must not spoil a derivative."""
    return node.function.is_singular or node.function.is_kinked


def _polynomial_tangent(node: nodes.Polynomial, letter: Node, x: Node, v: Node) -> Node:
    """By the product rule: each factor of each monomial in turn is taken from v."""
    monomials, places = np.nonzero(node.factors < x.size)
    factors = np.where(node.factors < x.size, node.factors, 2 * x.size)[monomials]
    factors[np.arange(len(places)), places] += x.size
    matrices = tuple(scipy.sparse.csr_array(matrix[:, monomials]) for matrix in node.coefficients)
    sources = letter, nodes.concatenate(x, v)
    return nodes.Polynomial(node.size, sources, matrices, np.sort(factors))


def tangent(node: Node, rates: Sequence[Tangent]) -> Tangent:
    """A node's rate of change, from those of its sources."""
    if not any(rates) or isinstance(node, nodes.Detached):
        return None
    sources = node.sources
    d = [rate or source.like(0) for rate, source in zip(rates, sources, strict=True)]
    match node:
        case Map(name="subtract") if all(rates):
            return d[0] - d[1]
        case Map():
            pairs = zip(partials(node), rates, strict=True)
            return total([along(slope, rate, _is_masked(node)) for slope, rate in pairs])
        case nodes.Affine():
            return nodes.affine(d[0], node.weight)
        case nodes.MatVec(sources=(W, x, _)):
            by_weight, by_x = rates[0] and nodes.matvec(d[0], x), rates[1] and nodes.matvec(W, d[1])
            return total([by_weight, by_x, rates[2]])
        case nodes.Gather():
            return nodes.with_sources(node, d)
        case nodes.Select():
            return nodes.select(sources[0], d[1:])
        case nodes.Softmax():
            return node * (d[0] - nodes.spread(nodes.dot(node, d[0]), node.size))
        case nodes.Polynomial(sources=(letter, x)):
            return _polynomial_tangent(node, letter, x, d[1]) if node.factors.size else None
    if node.decomposed is None:
        raise InputError(f"The operation {node.name!r} has no derivative.")
    return jvp(node.decomposed, dict(zip(sources, rates, strict=True)))


def jvp(result: Node, rates: Mapping[Node, Tangent]) -> Node:
    """The rate of change of `result`, while the nodes in `rates` change at theirs."""
    return fill_in(dict(rates), in_order([result], rates), tangent)[result] or result.like(0)


def pulled_back(node: Node, weights: Node) -> Sequence[Tangent]:
    """What a node's cotangent adds to that of each source."""
    match node:
        case Map():
            return [along(slope, weights, _is_masked(node)) for slope in partials(node)]
        case nodes.Affine():
            return [nodes.affine(weights, node.weight.T)]
        case nodes.MatVec(sources=(W, x, _)):
            rows, columns = np.indices((node.size, x.size))
            transposed = W[(rows * x.size + columns).T]
            return [weights[rows] * x[columns], nodes.matvec(transposed, weights), weights]
        case nodes.Gather():
            sizes = [source.size for source in node.sources]
            whole = nodes.scatter_add(weights, node.indices, sum(sizes))
            return [whole[part] for part in np.split(np.arange(whole.size), np.cumsum(sizes)[:-1])]
        case nodes.Detached():
            return [None]
        case nodes.Softmax():
            return [tangent(node, [weights])]  # Its Jacobian is symmetric.
    if node.decomposed is None:
        raise InputError(f"The operation {node.name!r} has no derivative.")
    distinct = list(dict.fromkeys(node.sources))
    found = dict(zip(distinct, vjp(node.decomposed, weights, distinct), strict=True))
    return [found.pop(source, None) for source in node.sources]


def cotangents(
    result: Node,
    weights: Node,
    ends: Sequence[Node] = (),
    rule: Callable[[Node, Node], Sequence[Tangent]] = pulled_back,
) -> dict[Node, Tangent]:
    """The gradient of ``weights · result`` by every node, back to the `ends`."""
    found: dict[Node, Tangent] = {result: weights}
    for node in reversed(in_order([result], ends)):
        if node.sources and (cotangent := found.get(node)) is not None:
            for source, part in zip(node.sources, rule(node, cotangent), strict=True):
                found[source] = total([found.get(source), part]) if source.size else None
    return found


def vjp(result: Node, weights: Node, arguments: Sequence[Node]) -> list[Node]:
    """The gradient of ``weights · result`` by each of the `arguments`."""
    found = cotangents(result, weights, arguments)
    return [found.get(argument) or argument.like(0) for argument in arguments]


def directional(graph: Graph) -> Graph:
    """From the graph's arguments and a `direction` of its state, to the derivative along that."""
    direction = nodes.argument(graph.state.size, "direction")
    derivative = jvp(graph.result, {graph.state: direction})
    return Graph([*graph.arguments.values(), direction], derivative=derivative)


def jacobian(graph: Graph) -> Graph:
    """The Jacobian by the state, row by row, in whichever mode takes fewer passes."""
    x, y = graph.state, graph.result
    if y.size < x.size:
        rows = [vjp(y, nodes.constant(unit), [x])[0] for unit in np.eye(y.size)]
        return graph.giving(jacobian=nodes.concatenate(*rows))
    columns = [jvp(y, {x: nodes.constant(unit)}) for unit in np.eye(x.size)]
    places = np.arange(x.size * y.size).reshape(x.size, y.size)
    return graph.giving(jacobian=nodes.gather(columns, places.T.ravel()))
