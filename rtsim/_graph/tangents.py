"""Differentiate a graph along a direction of its state. At a kink the left slope is taken."""

import numpy as np
import scipy

from . import nodes
from .activations import SELU_ALPHA, SELU_SCALE, ActivationLike, by_name_if_known, slope_polynomial
from .nodes import Graph, Node, activate, add, multiply, scale
from .slopes import normal_density


def _plus(x: Node, number: float) -> Node:
    return add(x, nodes.constant(np.full(x.size, float(number))))


def _bell(z: Node) -> Node:
    """The slope of the sigmoid, in a form that does not round to zero where that saturates."""
    return multiply(activate(z, "sigmoid"), activate(scale(-1, z), "sigmoid"))


def slope(activation: ActivationLike, z: Node, y: Node) -> Node:
    """σ'(z), where y = σ(z)."""
    step = activate(z, "step")
    match by_name_if_known(activation):
        case "tanh":
            return scale(4, _bell(scale(2, z)))
        case "sigmoid":
            return _bell(z)
        case "softplus":
            return activate(z, "sigmoid")
        case "relu":
            return step
        case "leaky_relu":
            return _plus(scale(0.99, step), 0.01)
        case "abs":
            return _plus(scale(2, step), -1)
        case "elu" | "selu":
            below = activate(scale(-1, activate(scale(-1, z), "relu")), "exp")
            factor = scale(SELU_SCALE, _plus(scale(1 - SELU_ALPHA, step), SELU_ALPHA))
            return below if activation == "elu" else multiply(factor, below)
        case "silu":
            return add(activate(z, "sigmoid"), multiply(z, _bell(z)))
        case "gelu":
            return add(activate(z, "normal_cdf"), multiply(z, normal_density(z)))
        case "normal_cdf":
            return normal_density(z)
        case "log":
            return activate(scale(-1, y), "exp")
    return nodes.chain(y, nodes.constant(np.ones(y.size)), slope_polynomial(activation))


def _polynomial_tangent(node: nodes.Polynomial, letter: Node, x: Node, v: Node) -> Node:
    """By the product rule: each factor of each monomial in turn is taken from v."""
    monomials, places = np.nonzero(node.factors < x.size)
    factors = np.where(node.factors < x.size, node.factors, 2 * x.size)[monomials]
    factors[np.arange(len(places)), places] += x.size
    matrices = tuple(scipy.sparse.csr_array(matrix[:, monomials]) for matrix in node.coefficients)
    return nodes.Polynomial(
        node.size, (letter, nodes.concatenate(x, v)), matrices, np.sort(factors)
    )


def _tangent(node: Node, tangents: list[Node | None]) -> Node | None:
    """From the tangents of the node's sources, in which None stands for zero."""
    if not any(tangents):
        return None
    sources = node.sources
    d = [t or nodes.constant(np.zeros(s.size)) for t, s in zip(tangents, sources, strict=True)]
    match node:
        case nodes.Affine():
            return nodes.affine(d[0], node.weight)
        case nodes.Activate(activation="identity"):
            return d[0]
        case nodes.Activate():
            return multiply(slope(node.activation, sources[0], node), d[0])
        case nodes.Product():
            terms = [multiply(sources[1 - i], t) for i, t in enumerate(tangents) if t]
            return add(*terms) if len(terms) == 2 else terms[0]
        case nodes.Chain():
            derivative = tuple(np.polynomial.polynomial.polyder(node.slope).tolist())
            by_value = nodes.chain(sources[0], multiply(d[0], sources[1]), derivative)
            return add(by_value, nodes.chain(sources[0], d[1], node.slope))
        case nodes.Select():
            return nodes.select(sources[0], d[1:])
        case nodes.Polynomial():
            is_constant = not node.factors.size
            return None if is_constant else _polynomial_tangent(node, sources[0], sources[1], d[1])
    return nodes.with_sources(node, d)


def with_tangent(graph: Graph, x: Node, v: Node, input: Node) -> tuple[Node, Node]:
    """The graph's result at the state x, and its derivative along v."""

    def rule(node: Node, sources: list[tuple[Node, Node | None]]) -> tuple[Node, Node | None]:
        moved = nodes.with_sources(node, [value for value, _ in sources])
        return moved, _tangent(moved, [tangent for _, tangent in sources])

    result, tangent = graph.interpret(rule, (x, v), (input, None))
    return result, tangent or nodes.constant(np.zeros(result.size))


def derivative_of(graph: Graph) -> Graph:
    """From ``concat(x, v)`` and the input to the graph's derivative along v."""
    both = nodes.argument(2 * graph.state.size)
    x, v = nodes.split([both], 2)
    return Graph(both, graph.input, with_tangent(graph, x, v, graph.input)[1])
