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


class Derivative:
    """At one lifted point."""

    def __init__(self, embedding: Embedding, point: Rationals, exact: Exact) -> None:
        self._lifting, self._exact, self._n = embedding._lifting, exact, embedding.network.dim
        self._values = [self._values_under(r, point) for r in range(len(self._lifting.letters))]

    def _values_under(self, letter: int, point: Rationals) -> dict[nodes.Node, Rationals]:
        graph, layout = self._lifting.network, self._lifting.layout
        given = {node: point[places[letter % len(places)]] for node, places in layout.items()}
        given[graph.state] = point[-self._n :]
        given[graph.input] = rationals(self._lifting.letters[letter].values)
        return fill_in(given, graph.nodes, self._exact)

    def of_network(self, active: int) -> Rationals:
        return self._values[active][self._lifting.network.result][: self._n]

    def of_lift(self, active: int) -> Rationals:
        lifting, velocity = self._lifting, self.of_network(active)
        result, needed = np.empty(lifting.dim, object), in_order(lifting.layout)
        result[-self._n :] = velocity
        for letter, known in enumerate(self._values):
            rule = _Rates(self._exact, known, lifting.slopes)
            rates = fill_in({lifting.network.state: velocity}, needed, rule)
            for node, places in lifting.layout.items():
                result[places[letter % len(places)]] = rates[node]
        return result
