"""The derivative DF·f of the lift F along the network's field f, in exact arithmetic.

It has its own chain rule, and shares only the table's slopes with the embedding. Functions count as
unknowns, so the identity DF·f = P∘F is one between polynomials, and can be tried at any rational
point.
"""

import numpy as np

from .._algebras.rational import Exact, Rationals, rationals
from .._graph import nodes
from .._graph.graph import Algebra, fill_in, in_order
from .._graph.jets import Slopes
from .._models.embedding import Embedding


class _Rates(Algebra[Rationals]):
    """The time derivatives of nodes that have these `values`."""

    def __init__(self, exact: Exact, values: dict[nodes.Node, Rationals], slopes: Slopes) -> None:
        self._exact, self._values, self._slopes = exact, values, slopes

    def constant(self, node: nodes.Node) -> Rationals:
        return rationals(np.zeros(node.size))

    argument = constant

    def affine(self, node: nodes.Affine, rate: Rationals) -> Rationals:
        return self._exact.linear(node.weight, rate)

    def multiply(self, node: nodes.Node, a: Rationals, b: Rationals) -> Rationals:
        return a * self._values[node.sources[1]] + self._values[node.sources[0]] * b

    def function(self, node: nodes.Node, *rates: Rationals) -> Rationals:
        terms = [self._values[slope] * rates[i] for i, slope in self._slopes[node].items()]
        return sum(terms[1:], terms[0]) if terms else self.constant(node)


def lifted_velocity(embedding: Embedding, point: Rationals, active: int, exact: Exact) -> Rationals:
    lifting, n = embedding._lifting, embedding.network.dim
    graph, layout = lifting.network, lifting.layout

    def values_under(letter: int) -> dict[nodes.Node, Rationals]:
        given = {node: point[places[letter % len(places)]] for node, places in layout.items()}
        given[graph.state] = point[-n:]
        given[graph.input] = rationals(lifting.letters[letter].values)
        return fill_in(given, graph.nodes, exact)

    values = list(map(values_under, range(len(lifting.letters))))
    result, needed = np.empty(embedding.dim, object), in_order(layout)
    result[-n:] = values[active][graph.result][:n]
    for letter, known in enumerate(values):
        rates = fill_in({graph.state: result[-n:]}, needed, _Rates(exact, known, lifting.slopes))
        for node, places in layout.items():
            result[places[letter % len(places)]] = rates[node]
    return result
