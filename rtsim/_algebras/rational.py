"""Evaluate a graph, and its derivative along a direction, in rational arithmetic."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq, fmpq_mat

from .._graph import nodes
from .._graph.activations import slope_polynomial
from .._validation import Floats

# An array of flint.fmpq, whose arithmetic NumPy's annotations do not describe.
Rationals: TypeAlias = Any


def rationals(values: Floats) -> Rationals:
    exact = np.empty(values.size, object)
    exact[:] = [fmpq(*value.as_integer_ratio()) for value in values.ravel().tolist()]
    return exact.reshape(values.shape)


def floats(values: Rationals) -> Floats:
    return np.array([int(value.p) / int(value.q) for value in values.flat]).reshape(values.shape)


def product(a: Rationals, b: Rationals) -> Rationals:
    """Of two matrices."""
    left, right = (fmpq_mat(len(own), own.shape[1], list(own.flat)) for own in (a, b))
    return np.array((left * right).entries(), object).reshape(len(a), b.shape[1])


@dataclass(frozen=True)
class Dual:
    """Values, and their derivatives along one direction."""

    value: Rationals
    rate: Rationals

    @staticmethod
    def still(value: Rationals) -> "Dual":
        return Dual(value, value * 0)


def _polynomial(coefficients: tuple[float, ...], value: Rationals) -> Rationals:
    total = value * 0
    for coefficient in rationals(np.array(coefficients[::-1], float)):
        total = total * value + coefficient
    return total


class Evaluator:
    """Evaluates graphs, and converts each weight matrix only once."""

    def __init__(self) -> None:
        self._matrices: dict[int, tuple[Floats, Any]] = {}

    def _product(self, weight: Floats, x: Rationals) -> Rationals:
        if id(weight) not in self._matrices:
            self._matrices[id(weight)] = weight, fmpq_mat([list(rationals(row)) for row in weight])
        column = self._matrices[id(weight)][1] * fmpq_mat(len(x), 1, list(x))
        return np.array(column.entries(), object)

    def _apply(self, node: nodes.Node, sources: list[Rationals], linear: bool = False) -> Rationals:
        """A node's value; with `linear`, that of a linear node without its constant."""
        match node:
            case nodes.Constant():
                return rationals(node.values * (not linear))
            case nodes.Affine():
                return self._product(node.weight, sources[0]) + rationals(node.bias * (not linear))
            case nodes.Sum():
                return sources[0] + node.sign * sources[1]
            case nodes.Gather():
                return np.concatenate(sources)[node.indices]
            case nodes.Product():
                return sources[0] * sources[1]
            case nodes.Chain():
                return _polynomial(node.slope, sources[0]) * sources[1]
            case nodes.Select():
                return sources[1 + int(sources[0][0].p)]
        raise NotImplementedError(node)

    def value(self, graph: nodes.Graph, state: Rationals, input: Rationals) -> Rationals:
        """The result of a graph without activations."""
        return graph.interpret(self._apply, state, input)

    def differentiate(
        self,
        graph: nodes.Graph,
        state: Dual,
        input: Rationals,
        unknowns: dict[nodes.Node, Rationals],
        slopes: dict[nodes.Node, nodes.Node],
    ) -> tuple[Rationals, dict[nodes.Node, Rationals]]:
        """A graph's result, and the derivative of each activation, whose value is given.

        `slopes` holds σ' for the activations that have no P.
        """
        rates: dict[nodes.Node, Rationals] = {}

        def plain(node: nodes.Node, sources: list[Rationals]) -> Rationals:
            return unknowns[node] if node in unknowns else self._apply(node, sources)

        values = graph.values(plain, state.value, input)

        def rule(node: nodes.Node, sources: list[Dual]) -> Dual:
            value = values[node]
            if isinstance(node, nodes.Activate):
                slope = (
                    values[slopes[node]]
                    if node in slopes
                    else _polynomial(slope_polynomial(node.activation), value)
                )
                rates[node] = slope * sources[0].rate
                return Dual(value, rates[node])
            if isinstance(node, nodes.Product):
                a, b = sources
                return Dual(value, a.rate * b.value + a.value * b.rate)
            return Dual(value, self._apply(node, [source.rate for source in sources], linear=True))

        return graph.interpret(rule, state, Dual.still(input)).value, rates
