"""The power series of a path under a random mixture of the letters, and of its tangents.

The path solves x' = Σ w_r(t) f_r(x) for random series w_r, so its coefficients hold every word of
letters, and no word or bracket is listed.
"""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from ..._algebras.modular import Rates, Residues, residues, zeros
from ..._graph import nodes
from ..._graph.nodes import Node
from .budget import Budget
from .system import LetterSystem
from .tower import Tower

# Products that one operation's overhead in Python is worth.
_OVERHEAD = 1e4


class Flow:
    """After `advance`, `values` holds each node's series up to `order`.

    `directions` has a column for each tangent at the start. `shifts` replaces, for some
    activations, the tangent that their argument has there.
    """

    def __init__(
        self,
        system: LetterSystem,
        tower: Tower,
        point: Residues,
        directions: Residues,
        orders: int,
        rng: np.random.Generator,
        budget: Budget,
        shifts: Mapping[Node, Residues] | None = None,
    ) -> None:
        self._system, self._field, self._budget = system, tower.field, budget
        self._shifts, self.order, width = dict(shifts or {}), -1, directions.shape[1]
        graph, plain, self._linear = system.with_slopes, system.graph, Rates(tower.field)
        self._moving = graph.depending_on(system.state, system.input)
        varying = plain.depending_on(system.state) if width else set()
        self._varying = [node for node in plain.nodes[:-1] if node in varying and node.sources]
        remembered = {system.state} | {
            source
            for node in self._varying
            if node in system.slopes
            or (node.name == "multiply" and self._moving >= {*node.sources})
            for source in node.sources
            if source in varying
        }
        rows = sum(node.size for node in remembered) + system.dim * (len(system.fields) + 1)
        every = sum(node.size for node in graph.nodes[:-1])
        weights = sum(node.weight.size for node in self._varying if isinstance(node, nodes.Affine))
        self._cost = width * (rows * orders / 2 + weights) + _OVERHEAD * len(graph.nodes)
        budget.check(self._cost, 8 * (width * (rows * orders + every) + every * orders))

        self.values = {node: zeros(orders + 1, node.size) for node in (*graph.nodes, system.input)}
        self.values.setdefault(system.state, zeros(orders + 1, system.dim))
        self.values[system.input][:] = self._field.random(rng, orders + 1, system.input.size)
        for node, value in tower.values(graph, point, tower.random(rng, system.input.size)).items():
            self.values[node][0] = value[0]
        self._history = {node: zeros(orders + 1, node.size, width) for node in remembered}
        self._history[system.state][0] = directions
        self._mixture = self._field.random(rng, orders, len(system.fields))
        self._velocities = zeros(orders, len(system.fields), system.dim)
        self._velocity_tangents = zeros(orders, len(system.fields), system.dim, width)
        self._tangents: dict[Node, Residues] = {}

    def tangent(self, node: Node) -> Residues:
        """At the current order, with a column for each direction."""
        found = self._tangents.get(node)
        return zeros(node.size, self._velocity_tangents.shape[-1]) if found is None else found

    @property
    def velocities(self) -> Residues:
        """At the current order, with a row for each letter."""
        return np.asarray(self._velocities[self.order])

    def advance(self) -> None:
        self._budget.check(self._cost)
        system, k = self._system, self.order + 1
        self.order = k
        if k:
            self.values[system.state][k] = self._integrated(self._velocities)
            self._history[system.state][k] = self._integrated(self._velocity_tangents)
            for node in system.with_slopes.nodes[:-1]:
                if node in self._moving and node.sources:
                    self.values[node][k] = self._value(node)
        self._tangents = {system.state: self._history[system.state][k]}
        for node in self._varying:
            self._tangents[node] = self._tangent(node)
            if node in self._history:
                self._history[node][k] = self._tangents[node]
        for letter, node in enumerate(system.fields):
            self._velocities[k, letter] = self.values[node][k]
            self._velocity_tangents[k, letter] = self.tangent(node)

    def _integrated(self, series: Residues) -> Residues:
        field, k = self._field, self.order
        weights = field.scale(pow(k, -1, field.prime), self._mixture[:k][::-1].reshape(1, -1))
        rows = series[:k].reshape(weights.size, series[0, 0].size)
        return field.matmul(weights, rows).reshape(series.shape[2:])

    def _value(self, node: Node) -> Residues:
        field, k = self._field, self.order
        sources = [self.values[source][: k + 1] for source in node.sources]
        if node.name == "multiply":
            return field.cauchy(*sources)
        if (slopes := self._system.slopes.get(node)) is not None:
            ramp = field.scale(pow(k, -1, field.prime), residues(range(1, k + 1)))
            terms = (
                field.cauchy(self.values[slope][:k], field.multiply(ramp, sources[i][1:]))
                for i, slope in slopes.items()
            )
            return reduce(field.add, terms)
        return self._linear(node, [source[k] for source in sources])

    def _times(self, factor: Node, node: Node) -> Residues:
        """A node's tangent, times the series of `factor`."""
        end = self.order + 1
        if factor not in self._moving or node not in self._history:
            return self._field.multiply(self.values[factor][0], self.tangent(node))
        return self._field.cauchy(self.values[factor][:end], self._history[node][:end])

    def _tangent(self, node: Node) -> Residues:
        field = self._field
        if node.name == "multiply":
            a, b = node.sources
            if a is b or a not in self._tangents or b not in self._tangents:
                part = self._times(a, b) if b in self._tangents else self._times(b, a)
                return field.add(part, part) if a is b else part
            return field.add(self._times(a, b), self._times(b, a))
        if (slopes := self._system.slopes.get(node)) is not None:
            terms = (self._times(slope, node.sources[i]) for i, slope in slopes.items())
            found = reduce(field.add, terms)
            if node not in self._shifts:
                return found
            (a,), slope = node.sources, slopes[0]
            if not self.order:
                self._shifts[node] = field.subtract(self._shifts[node], self.tangent(a))
            return field.add(
                found, field.multiply(self.values[slope][self.order], self._shifts[node])
            )
        return self._linear(node, list(map(self.tangent, node.sources)))
