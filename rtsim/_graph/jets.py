"""An analytic graph as a closed system of differential equations.

Each function v = σ(a) obeys v' = w a', where the slope w is a polynomial in the graph's nodes and
in a few further functions. Taylor steps, series modulo primes and embeddings all start from that.
"""

from collections.abc import Collection
from typing import Any

from . import nodes
from .autodiff import partials, tangent
from .graph import Graph, fill_in, in_order
from .nodes import Map, Node

# For each function, its slope by each operand that can move, under that operand's place.
Slopes = dict[Node, dict[int, Node]]


def expanded(node: Node, sources: list[Node]) -> Node:
    """A rule for rewriting, which takes apart quotients and all that has a decomposition."""
    node = nodes.with_sources(node, sources)
    if node.rule != "select" and (parts := node.decomposed) is not None:
        made = {source: source for source in sources}
        return fill_in(made, in_order([parts], made), expanded)[parts]
    return sources[0] * sources[1].map("reciprocal") if node.name == "divide" else node


def analytic_form(graph: Graph) -> Graph:
    """Without quotients or softmax. Polynomials stay whole, since the kernels are quick on them."""
    taken_apart = ("divide", "softmax")
    return graph.rewritten(
        lambda node, sources: (expanded if node.name in taken_apart else nodes.with_sources)(
            node, sources
        )
    )


def _identity_of(node: Node, sources: list[Node]) -> tuple[Any, ...]:
    """Equal for two new nodes exactly when they compute the same."""
    if isinstance(node, nodes.Constant):
        return (node.values.tobytes(),)
    return node.name, getattr(node, "P", None), *sources


def slopes_of(graph: Graph, moving: Collection[Node]) -> Slopes:
    """Of the graph's functions, and of those that the slopes bring in.

    A slope that may be infinite is left out for an operand that is not among the `moving` nodes.
    """
    slopes: Slopes = {}
    made, moving = {node: node for node in graph.nodes}, set(moving)
    # Activations are never shared, since stored embeddings have a state for each that is needed.
    shared: dict[Any, Node] = {
        _identity_of(node, list(node.sources)): node
        for node in graph.maps
        if not node.function.is_activation
    }

    def intern(node: Node, sources: list[Node]) -> Node:
        key = _identity_of(node, sources)
        if (found := shared.get(key) or nearby.get(key)) is None:
            found = nearby[key] = nodes.with_sources(node, sources)
            moving.update([found] * any(source in moving for source in sources))
            if isinstance(found, Map) and found.rule == "function":
                pending.append(found)
                shared.update({} if found.function.is_activation else {key: found})
        return made.setdefault(found, found)

    for root in graph.maps:
        pending, nearby = [root], dict[Any, Node]()
        for node in pending:
            slopes[node] = {}
            for place, slope in enumerate(map(node.like, partials(node, closed=True))):
                if node.sources[place] in moving or not node.function.is_singular:
                    slopes[node][place] = fill_in(made, in_order([slope], made), intern)[slope]
    return slopes


def spelt_out(slopes: Slopes) -> Slopes:
    """With each P(σ) as sums and products."""
    return {v: {i: w.decomposed or w for i, w in by.items()} for v, by in slopes.items()}


def with_slopes(graph: Graph, slopes: Slopes) -> Graph:
    """Its result begins with the graph's own."""
    every = [slope for by_operand in slopes.values() for slope in by_operand.values()]
    return graph.giving(all=nodes.concatenate(graph.result, *every))


def jet(field: Graph, order: int) -> Graph:
    """The Taylor coefficients of the path through a state, under a constant input.

    The results are named "x0" to f"x{order}". The integrators run the same recurrences in a loop.
    """
    field.require_analytic("it has no Taylor series")
    field = field.rewritten(expanded)
    slopes = spelt_out(slopes_of(field, field.depending_on(field.state)))
    whole = with_slopes(field, slopes)
    series = {node: [node] for node in (field.state, *whole.nodes)}

    def cauchy(a: list[Node], b: list[Node]) -> Node:
        first, *rest = map(Node.__mul__, a, reversed(b))
        return sum(rest, first)

    def coefficient(node: Node, k: int) -> Node:
        operands, zero = [series[source][: k + 1] for source in node.sources], node.like(0)
        if node in slopes:
            rates = [[j / k * a[j] for j in range(1, k + 1)] for a in operands]
            return sum((cauchy(series[w][:k], rates[i]) for i, w in slopes[node].items()), zero)
        if node.name == "multiply":
            return cauchy(*operands)
        return tangent(node, [a[k] for a in operands]) or zero

    x = series[field.state]
    for k in range(1, order + 1):
        x.append(1 / k * series[field.result][k - 1])
        for node in whole.nodes:
            series[node] += [] if node is field.state else [coefficient(node, k)]
    return field.giving(**{f"x{k}": node for k, node in enumerate(x)})
