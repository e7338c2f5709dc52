"""Exact rational arithmetic."""

from typing import Any, TypeAlias

import numpy as np
from flint import fmpq, fmpq_mat

from .._graph import nodes
from .._graph.graph import Algebra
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
    left, right = (fmpq_mat(len(m), m.shape[1], list(m.flat)) for m in (a, b))
    return np.array((left * right).entries(), object).reshape(len(a), b.shape[1])


class Exact(Algebra[Rationals]):
    """It converts each weight matrix only once."""

    description = "exact arithmetic"

    def __init__(self) -> None:
        self._matrices: dict[int, tuple[Floats, Any]] = {}

    def constant(self, node: nodes.Constant) -> Rationals:
        return rationals(node.values)

    def linear(self, weight: Floats, x: Rationals) -> Rationals:
        if id(weight) not in self._matrices:
            self._matrices[id(weight)] = weight, fmpq_mat([list(rationals(row)) for row in weight])
        column = self._matrices[id(weight)][1] * fmpq_mat(len(x), 1, list(x))
        return np.array(column.entries(), object)

    def affine(self, node: nodes.Affine, x: Rationals) -> Rationals:
        return self.linear(node.weight, x) + rationals(node.bias)

    def polynomial_slope(self, node: nodes.PolynomialSlope, *operands: Rationals) -> Rationals:
        total = operands[0] * 0
        for coefficient in rationals(np.array(node.P[::-1], float)):
            total = total * operands[0] + coefficient
        return total * operands[1] if operands[1:] else total

    def select(self, node: nodes.Node, letter: Rationals, *options: Rationals) -> Rationals:
        return options[int(letter[0].p)]
