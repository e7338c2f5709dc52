"""The polynomial embedding of a field's graph (Gonzalez et al., Theorem 2.3).

Each function becomes a variable v with ``v' = w a'``, where a is its argument and the slope w is
a polynomial in the variables. One that depends on the input gets a copy for every letter, and all
copies move with the active letter's velocity.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from .._validation import Floats, Integers
from . import nodes
from .autodiff import along, tangent, total
from .graph import Graph, fill_in
from .jets import analytic_form, slopes_of, with_slopes
from .nodes import Node

# For each function, the places of its variables: a row for each letter, or a single row.
# The network's own state always comes last.
Layout = Mapping[Node, Integers]
# A node's counterparts: one for each letter, or a single one that all letters share.
Copies = list[Node]


def _per_letter(sources: list[list[Any]]) -> list[tuple[Any, ...]]:
    letters = range(max(map(len, sources), default=1))
    return [tuple(copies[r % len(copies)] for copies in sources) for r in letters]


def _rebuilt(node: Node, sources: list[Copies]) -> Copies:
    return [nodes.with_sources(node, operands) for operands in _per_letter(sources)]


def _completed(layout: Layout, graph: Graph, letters: int) -> Layout:
    """Functions without a place follow the others in the graph's order, letter by letter."""
    whole, driven = dict(layout), graph.depending_on(graph.input)
    for node in graph.maps:
        if node not in whole:
            taken, copies = sum(map(np.size, whole.values())), letters if node in driven else 1
            whole[node] = taken + np.arange(copies * node.size).reshape(copies, -1)
    return whole


class Lifting:
    """The graphs of an embedding, on `letters` given in the network's own units."""

    def __init__(self, both: Graph, layout: Layout, letters: Floats) -> None:
        """`both` gives the network's velocity and its output."""
        x = both.state
        both.require_analytic("the network has no polynomial embedding")
        both = analytic_form(both)
        self._velocity, self._y = both.results.values()
        self.slopes = slopes_of(both, both.depending_on(x))
        # Its result begins with the velocity.
        self.network = with_slopes(both, self.slopes)
        self.layout = layout = _completed(layout, self.network, len(letters))
        lifted = sum(places.size for places in layout.values())
        self.dim = lifted + x.size
        self.letters = [nodes.constant(letter) for letter in letters]
        self.state = nodes.argument(self.dim)
        self.projection = self.state[lifted:]
        self._order = np.argsort(
            np.concatenate([*map(np.ravel, layout.values()), np.arange(lifted, self.dim)])
        )

    def _copies(self, x: Node, known: dict[Node, Copies]) -> dict[Node, Copies]:
        """Every node under every letter; those in `known` are not recomputed."""
        copies: dict[Node, Copies] = {self.network.state: [x], **known}
        copies.setdefault(self.network.input, [*self.letters])
        return fill_in(copies, self.network.nodes, _rebuilt)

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
        return Graph([self.state], output=y)

    @cached_property
    def velocity(self) -> Graph:
        """From the lifted state and the active letter's index to the network's velocity."""
        letter = nodes.argument(1, "input")
        options: dict[Node, Copies] = {self.network.input: [*self.letters], **self._variables}
        active = {node: [nodes.select(letter, copies)] for node, copies in options.items()}
        (velocity,) = self._copies(self.projection, active)[self._velocity]
        return Graph([self.state, letter], velocity=velocity)

    @cached_property
    def field(self) -> Graph:
        """The same, to the lifted velocity. The letter acts on it only through the network's."""
        letter, velocity, variables = self.velocity.input, self.velocity.result, self._variables
        values = self._copies(self.projection, variables)
        rates: dict[Node, list[Any]] = {self.network.state: [velocity]}
        fill_in(rates, self.network.nodes, lambda node, moving: self._rate(node, values, moving))
        lifted = {node: [rate or node.like(0) for rate in rates[node]] for node in self.layout}
        return Graph([self.state, letter], velocity=self._in_order(lifted, velocity))

    def _rate(self, node: Node, values: dict[Node, Copies], moving: list[list[Any]]) -> list[Any]:
        """The time derivatives of a node's copies, from its sources'. None stands for zero."""
        if node in self.slopes:
            terms = [
                [along(*pair) for pair in _per_letter([values[slope], moving[place]])]
                for place, slope in self.slopes[node].items()
            ]
            return list(map(total, _per_letter(terms)))
        # A linear node's rate does not depend on its value, so letters may share it.
        copies = values[node] if node.name == "multiply" else [node]
        return [tangent(copy, rates) for copy, *rates in _per_letter([copies, *moving])]

    @cached_property
    def lift(self) -> Graph:
        """From the network's state to the lifted one."""
        x = nodes.argument(self.network.state.size)
        return Graph([x], lifted=self._in_order(self._copies(x, {}), x))

    @cached_property
    def arguments(self) -> Graph:
        """From the lifted state to each variable's argument; the network's own stand for theirs."""
        copies = self._copies(self.projection, self._variables)
        first = {node: copies[node.sources[0]] for node in self.layout}
        return Graph([self.state], arguments=self._in_order(first, self.projection))

    @cached_property
    def relift(self) -> Graph:
        """From a lifted state to the lift of its projection."""
        return Graph([self.state], lifted=self.lift(state=self.projection))
