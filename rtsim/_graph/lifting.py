"""The polynomial embedding of a field's graph (Gonzalez et al., Theorem 2.3).

Each activation becomes a variable v with ``v' = P(v) a'``, where a is its argument. One that
depends on the input gets a copy for every letter, and all copies move with the active letter's
velocity. An activation without a P brings further variables, of which its slope is a polynomial.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from .._validation import Floats, Integers
from . import nodes
from .activations import require_analytic, saturation_rate, slope_polynomial
from .nodes import Graph, Node
from .slopes import companion_slopes

# For each activation, the places of its variables: a row for each letter, or a single row.
# The network's own state always comes last.
Layout = Mapping[Node, Integers]
# A node's counterparts: one for each letter, or a single one that all letters share.
Copies = list[Node]


def _per_letter(sources: list[Copies]) -> list[tuple[Node, ...]]:
    letters = range(max(map(len, sources), default=1))
    return [tuple(copies[r % len(copies)] for copies in sources) for r in letters]


def _rebuilt(node: Node, sources: list[Copies]) -> Copies:
    return [nodes.with_sources(node, own) for own in _per_letter(sources)]


def _completed(layout: Layout, graph: Graph, letters: int) -> Layout:
    """Activations without a place follow the others in the graph's order, letter by letter."""
    whole, driven = dict(layout), graph.depending_on(graph.input)
    for node in graph.nodes:
        if isinstance(node, nodes.Activate) and node not in whole:
            taken, copies = sum(map(np.size, whole.values())), letters if node in driven else 1
            whole[node] = taken + np.arange(copies * node.size).reshape(copies, -1)
    return whole


class Lifting:
    """The graphs of an embedding, on `letters` given in the network's own units."""

    def __init__(
        self, field: Graph, readout: Graph | None, layout: Layout, letters: Floats
    ) -> None:
        x = field.state
        self._velocity = field.result
        self._y = readout.interpret(nodes.with_sources, x, readout.input) if readout else x
        own = Graph(x, field.input, nodes.concatenate(self._velocity, self._y))
        require_analytic(own.kinks, "the network has no polynomial embedding")
        self.slopes = companion_slopes(own.nodes)
        # Its result begins with the velocity.
        self.network = Graph(x, field.input, nodes.concatenate(own.result, *self.slopes.values()))
        self.layout = layout = _completed(layout, self.network, len(letters))
        lifted = sum(places.size for places in layout.values())
        self.dim = lifted + x.size
        self.letters = [nodes.constant(letter) for letter in letters]
        self.state = nodes.argument(self.dim)
        self.projection = nodes.gather([self.state], np.arange(lifted, self.dim))
        self._order = np.argsort(
            np.concatenate([*map(np.ravel, layout.values()), np.arange(lifted, self.dim)])
        )

    def _copies(self, x: Node, known: dict[Node, Copies]) -> dict[Node, Copies]:
        """Every node under every letter; those in `known` are not recomputed."""
        copies = {self.network.state: [x], self.network.input: self.letters, **known}
        for node in self.network.nodes:
            if node not in copies:
                copies[node] = _rebuilt(node, [copies[source] for source in node.sources])
        return copies

    def _in_order(self, copies: Mapping[Node, Copies], last: Node) -> Node:
        parts = [
            copies[node][r % len(copies[node])]
            for node, places in self.layout.items()
            for r in range(len(places))
        ]
        return nodes.gather([*parts, last], self._order)

    @cached_property
    def _variables(self) -> dict[Node, Copies]:
        return {
            node: [nodes.gather([self.state], row) for row in places]
            for node, places in self.layout.items()
        }

    @cached_property
    def readout(self) -> Graph:
        """From the lifted state to the output."""
        (y,) = self._copies(self.projection, self._variables)[self._y]
        return Graph(self.state, nodes.argument(0), y)

    @cached_property
    def field(self) -> Graph:
        """From the lifted state and the active letter's index to the lifted velocity."""
        letter, variables = nodes.argument(1), self._variables
        active = {
            node: [nodes.select(letter, options)]
            for node, options in {self.network.input: self.letters, **variables}.items()
        }
        (velocity,) = self._copies(self.projection, active)[self._velocity]

        values = self._copies(self.projection, variables)
        rates = {self.network.state: [velocity]}
        for node in self.network.nodes:
            if node in self.layout or any(source in rates for source in node.sources):
                rates[node] = self._rate(node, values, rates)
        return Graph(self.state, letter, self._in_order(rates, velocity))

    def _rate(self, node: Node, values: dict[Node, Copies], rates: dict[Node, Copies]) -> Copies:
        """The time derivative of a node's copies; a source absent from `rates` is constant."""
        moving = [rates.get(s) or [nodes.constant(np.zeros(s.size))] for s in node.sources]
        match node:
            case nodes.Activate() if node in self.slopes:
                pairs = _per_letter([values[self.slopes[node]], moving[0]])
                return [nodes.multiply(slope, rate) for slope, rate in pairs]
            case nodes.Activate():
                pairs, P = _per_letter([values[node], moving[0]]), slope_polynomial(node.activation)
                return [nodes.chain(value, rate, P) for value, rate in pairs]
            case nodes.Affine():
                return [nodes.affine(rate, node.weight) for rate in moving[0]]
            case nodes.Sum(sign=1) if node.sources[1] not in rates:
                return moving[0]
            case nodes.Sum() | nodes.Gather():
                return _rebuilt(node, moving)
            case nodes.Product():
                parts = _per_letter([*(values[source] for source in node.sources), *moving])
                return [
                    nodes.add(nodes.multiply(rate_a, b), nodes.multiply(a, rate_b))
                    for a, b, rate_a, rate_b in parts
                ]
        raise NotImplementedError(node)

    @cached_property
    def lift(self) -> Graph:
        """From the network's state to the lifted one."""
        x = nodes.argument(self.network.state.size)
        return Graph(x, nodes.argument(0), self._in_order(self._copies(x, {}), x))

    @cached_property
    def arguments(self) -> Graph:
        """From the lifted state to each variable's argument; the network's own stand for theirs."""
        copies = self._copies(self.projection, self._variables)
        own = {node: copies[node.sources[0]] for node in self.layout}
        return Graph(self.state, nodes.argument(0), self._in_order(own, self.projection))

    def _relift(self, guarded: bool) -> Graph:
        copies = self._copies(self.projection, {})
        guards = [
            nodes.multiply(nodes.constant(np.full(node.size, rate)), argument)
            for node in self.layout
            if guarded and isinstance(node, nodes.Activate) and node not in self.slopes
            if (rate := saturation_rate(node.activation))
            for argument in copies[node.sources[0]]
        ]
        result = nodes.concatenate(self._in_order(copies, self.projection), *guards)
        return Graph(self.state, nodes.argument(0), result)

    @cached_property
    def relift(self) -> Graph:
        """From a lifted state to the lift of its projection."""
        return self._relift(guarded=False)

    @cached_property
    def guarded_relift(self) -> Graph:
        """`relift`, then each activation's argument in units of the width of its transition."""
        return self._relift(guarded=True)
