"""What vanishes at an equilibrium, with its Jacobian and the size of its rounding error."""

from copy import copy
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .._engine.tape import evaluate
from .._graph import nodes
from .._graph.autodiff import along, directional, partials, total
from .._graph.graph import Graph, fill_in, in_order
from .._graph.nodes import Node
from .._models.base import Continuous, Discrete, Dynamical
from .._validation import Floats

_ROUNDING = 8 * np.finfo(float).eps
# Within these arguments, a function is still about 1e-8 or more from its asymptote.
_UNSATURATED = {
    **dict.fromkeys(("sigmoid", "softplus", "silu"), (-18, 18)),
    **dict.fromkeys(("exp", "expm1", "elu", "selu"), (-18, np.inf)),
    **dict.fromkeys(("normal_cdf", "gelu"), (-5.5, 5.5)),
    "tanh": (-9, 9),
    "erf": (-4, 4),
}


def _error_scale(node: Node, of_sources: list[Node]) -> Node:
    """A node's rounding error to first order, in units of the machine's precision."""
    match node:
        case nodes.Argument():
            return node.map("abs") if node.size else node
        case nodes.Constant():
            return node.like(0)
        case nodes.Gather():
            return nodes.with_sources(node, of_sources)
        case nodes.Select():
            return nodes.select(node.sources[0], of_sources[1:])
        case nodes.Affine(sources=(x,)):
            return nodes.affine(of_sources[0] + x.map("abs"), abs(node.weight), abs(node.bias))
        case nodes.Map():
            sizes = (s.map("abs") if isinstance(s, Node) else s and abs(s) for s in partials(node))
            passed_on = [along(s, error, True) for s, error in zip(sizes, of_sources, strict=True)]
            return total([node.map("abs"), *passed_on]) or node
    parts = node.without_overflow if isinstance(node, nodes.Softmax) else node.decomposed
    assert parts is not None
    known = dict(zip(node.sources, of_sources, strict=True))
    return fill_in(known, in_order([parts], known), _error_scale)[parts]


def _unsaturated(node: Node, sources: list[Node]) -> Node:
    """A function keeps the gap from its asymptote that it has at the edge of saturation."""
    if isinstance(node, nodes.Softmax):
        (x,) = sources
        return nodes.softmax(
            (x - nodes.spread(nodes.fold("maximum", x), x.size)).map("maximum", -18)
        )
    if not isinstance(node, nodes.Map) or node.name not in _UNSATURATED:
        return nodes.with_sources(node, sources)
    (x,), (low, high) = sources, _UNSATURATED[node.name]
    inside = x.map("maximum", low).map("minimum", high)
    is_like_relu = node.name in ("softplus", "silu", "gelu")
    return inside.map(node.name) + (x - high).map("relu") if is_like_relu else inside.map(node.name)


def of_state_and_input(graph: Graph, inputs: int) -> Graph:
    """The first result, with one argument for both, so that one derivative covers both."""
    n = graph.state.size
    both, unread = nodes.argument(n + inputs), nodes.argument(0, "input")
    given = {"state": both[:n]} | ({"input": both[n:]} if graph.input.size else {})
    first = next(iter(graph.results.values()))
    return Graph([both, unread], value=graph.giving(value=first)(**given))


class Residual:
    """Under one input, as the graph reads it. Every method takes a batch of states."""

    def __init__(self, graph: Graph, u: Floats) -> None:
        self._graph, self._u, self._tangent = graph, u, directional(graph)
        self.has_kinks = bool(graph.kinks)
        self._with_error = graph.giving(value=graph.result, error=graph.interpret(_error_scale))

    @staticmethod
    def of(model: Dynamical, u: Floats) -> "Residual":
        """The velocity, or the mean's step."""
        if isinstance(model, Continuous):
            return Residual(model._field, u)
        assert isinstance(model, Discrete)
        whole = model._noise_free_transition
        mean, x = whole.results["mean"], whole.state
        # Adding x and taking it away again would round a small step to zero.
        others = [term for term in mean.sources if term is not x] if mean.name == "add" else []
        return Residual(whole.giving(step=others[0] if len(others) == 1 else mean - x), u)

    def under(self, u: Floats) -> "Residual":
        """With another input, and the same tapes."""
        other = copy(self)
        other._u = u
        vars(other).pop("unsaturated", None)
        return other

    def with_free_input(self) -> "Residual":
        """Its argument is the state and then the input."""
        return Residual(of_state_and_input(self._graph, len(self._u)), np.empty(0))

    @cached_property
    def unsaturated(self) -> "Residual":
        """Far into saturation the residual can round to zero. This one does not."""
        return Residual(self._graph.rewritten(_unsaturated), self._u)

    def __call__(self, x: Floats) -> Floats:
        return evaluate(self._graph, x, self._u)

    def with_error(self, x: Floats) -> tuple[Floats, Floats]:
        """The residual, and how far rounding may have moved each of its entries."""
        value, scale = np.split(evaluate(self._with_error, x, self._u), 2, axis=-1)
        return value, _ROUNDING * np.nan_to_num(scale, posinf=0)

    def vanishes(self, x: Floats) -> NDArray[np.bool_]:
        value, error = self.with_error(x)
        return np.asarray((np.abs(value) <= error).all(axis=-1))

    def jacobians(self, x: Floats) -> Floats:
        columns = evaluate(self._tangent, x[:, None], self._u, np.eye(x.shape[1]))
        return np.nan_to_num(columns.swapaxes(1, 2), posinf=0, neginf=0)
