"""Arrays of residues modulo a prime below 2⁶¹."""

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._engine._kernels import modular_sums
from .._graph import nodes
from .._graph.graph import Algebra
from .._validation import Floats, is_sparse

Residues = NDArray[np.uint64]


def residues(values: Any) -> Residues:
    return np.asarray(values, np.uint64)


def zeros(*shape: int) -> Residues:
    return np.zeros(shape, np.uint64)


def identity(size: int) -> Residues:
    return np.eye(size, dtype=np.uint64)


class Field:
    def __init__(self, prime: int) -> None:
        self.prime, self._p = prime, np.uint64(prime)
        self._weights: dict[int, tuple[Any, Residues]] = {}

    def random(self, rng: np.random.Generator, *shape: int) -> Residues:
        return rng.integers(self.prime, size=shape, dtype=np.uint64)

    def of_fraction(self, number: Fraction) -> int:
        return number.numerator * pow(number.denominator, -1, self.prime) % self.prime

    def of(self, values: Floats) -> Residues:
        """Floats are rationals."""
        mantissas, exponents = np.frexp(values)
        whole = (np.ldexp(mantissas, 53).astype(np.int64) % self.prime).astype(np.uint64)
        distinct, places = np.unique(exponents, return_inverse=True)
        powers = residues([pow(2, int(exponent) - 53, self.prime) for exponent in distinct])
        return self.multiply(powers[places].reshape(whole.shape), whole)

    def of_weights(self, weights: Any) -> Residues:
        """An array of a graph, or a sparse matrix's entries, converted only once."""
        if id(weights) not in self._weights:
            values = weights.data if is_sparse(weights) else weights
            self._weights[id(weights)] = weights, self.of(values)
        return self._weights[id(weights)][1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Field, (self.prime,)

    # A result that is out of range wraps round in one of the two forms, and is then the larger.
    def add(self, a: Residues, b: Residues) -> Residues:
        total = a + b
        return residues(np.minimum(total, total - self._p))

    def subtract(self, a: Residues, b: Residues) -> Residues:
        difference = a - b
        return residues(np.minimum(difference, difference + self._p))

    def _sums(self, rows: int, factors: Residues, matrix: Residues, *layout: Any) -> Residues:
        out = np.empty((rows, matrix.shape[1]), np.uint64)
        modular_sums(self.prime, np.ravel(factors), np.ascontiguousarray(matrix), out, *layout)
        return out

    def matmul(self, a: Residues, b: Residues) -> Residues:
        return self._sums(len(a), a, b, 0, 1)

    def multiply(self, a: Residues, b: Residues) -> Residues:
        """Entry by entry; `b` may have one more axis."""
        width = b.shape[-1] if b.ndim > a.ndim else 1
        return self._sums(a.size, a, b.reshape(a.size, width), 1, 0).reshape(b.shape)

    def scale(self, factor: int, b: Residues) -> Residues:
        return self.matmul(residues([[factor]]), b.reshape(1, -1)).reshape(b.shape)

    def cauchy(self, a: Residues, b: Residues) -> Residues:
        """``Σ a[last - j] * b[j]``, for series of equal length; `b` may have one more axis."""
        terms, rows = a.shape
        matrix = b.reshape(terms * rows, b.shape[2] if b.ndim > 2 else 1)
        return self._sums(rows, a[::-1].T, matrix, 1, rows).reshape(b.shape[1:])


class Rates(Algebra[Residues]):
    """Linear nodes without their constants, on vectors or on their columns."""

    description = "arithmetic modulo a prime"
    multiply: Any = None

    def __init__(self, field: Field) -> None:
        self.field = field

    def add(self, node: nodes.Node, a: Residues, b: Residues) -> Residues:
        return self.field.add(a, b)

    def subtract(self, node: nodes.Node, a: Residues, b: Residues) -> Residues:
        return self.field.subtract(a, b)

    def affine(self, node: nodes.Affine, x: Residues) -> Residues:
        weight, columns, layout = node.weight, x if x.ndim > 1 else x[:, None], [0, 1]
        if is_sparse(weight):
            layout += [weight.indptr.astype(np.int64), weight.indices.astype(np.int64)]
        found = self.field._sums(node.size, self.field.of_weights(weight), columns, *layout)
        return found if x.ndim > 1 else found[:, 0]


class Values(Rates):
    """Polynomial nodes, on vectors."""

    def constant(self, node: nodes.Constant) -> Residues:
        return self.field.of_weights(node.values)

    def affine(self, node: nodes.Affine, x: Residues) -> Residues:
        return self.field.add(super().affine(node, x), self.field.of_weights(node.bias))

    def multiply(self, node: nodes.Node, a: Residues, b: Residues) -> Residues:
        return self.field.multiply(a, b)
