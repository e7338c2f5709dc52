"""Expand a factored polynomial graph, whose input is a letter, into coefficients of monomials."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from .._graph import nodes
from .._graph.graph import Algebra, Graph
from .._graph.monomials import degrees_of, distinct_rows, padded
from .._validation import Floats, Integers


@dataclass(frozen=True)
class Polynomials:
    """A vector of polynomials, ``coefficients @ monomials``. A monomial may be listed twice."""

    coefficients: "scipy.sparse.csr_array[np.float64]"
    factors: Integers
    variables: int

    @staticmethod
    def of_variables(count: int) -> "Polynomials":
        return Polynomials(
            scipy.sparse.eye_array(count, format="csr"), np.arange(count)[:, None], count
        )

    @property
    def degree(self) -> int:
        used = self.factors[self.coefficients.indices]
        return int(degrees_of(used, self.variables).max(initial=0))

    def constant(self, values: Floats) -> "Polynomials":
        no_factors = np.empty((1, 0), np.int64)
        return Polynomials(scipy.sparse.csr_array(values[:, None]), no_factors, self.variables)

    def combined(self, weight: "scipy.sparse.csr_array[np.float64]") -> "Polynomials":
        return Polynomials(weight @ self.coefficients, self.factors, self.variables)

    def __getitem__(self, indices: Integers) -> "Polynomials":
        return Polynomials(self.coefficients[indices], self.factors, self.variables)

    def collected(self) -> "Polynomials":
        """The same, with like terms added up and unused monomials dropped."""
        terms = self.coefficients.tocoo()
        used, column = np.unique(terms.col, return_inverse=True)
        factors, place = distinct_rows(self.factors[used])
        shape = (terms.shape[0], len(factors))
        coefficients = scipy.sparse.csr_array((terms.data, (terms.row, place[column])), shape=shape)
        coefficients.eliminate_zeros()
        width = degrees_of(factors, self.variables).max(initial=0)
        return Polynomials(coefficients, factors[:, :width], self.variables)

    def __sub__(self, other: "Polynomials") -> "Polynomials":
        return self.__add__(other, -1)

    def __add__(self, other: "Polynomials", sign: int = 1) -> "Polynomials":
        both = scipy.sparse.hstack([self.coefficients, sign * other.coefficients], format="csr")
        return Polynomials(
            scipy.sparse.csr_array(both), _all_factors([self, other]), self.variables
        )

    def __mul__(self, other: "Polynomials") -> "Polynomials":
        a, b = self.coefficients, other.coefficients
        counts_b = np.diff(b.indptr).astype(np.int64)
        counts = np.diff(a.indptr) * counts_b
        bounds = np.concatenate([[0], np.cumsum(counts)])
        row = np.repeat(np.arange(len(counts)), counts)
        terms = np.arange(len(row))
        from_a, from_b = np.divmod(terms - bounds[row], counts_b[row])
        from_a, from_b = from_a + a.indptr[row], from_b + b.indptr[row]
        factors = np.hstack([self.factors[a.indices[from_a]], other.factors[b.indices[from_b]]])
        factors.sort(axis=1)
        entries = (a.data[from_a] * b.data[from_b], terms, bounds)
        products = scipy.sparse.csr_array(entries, shape=(len(counts), len(terms)))
        return Polynomials(products, factors, self.variables)


def _all_factors(parts: Sequence[Polynomials]) -> Integers:
    width = max(part.factors.shape[1] for part in parts)
    return np.vstack([padded(part.factors, width, part.variables) for part in parts])


def stack(parts: Sequence[Polynomials]) -> Polynomials:
    blocks = scipy.sparse.block_diag([part.coefficients for part in parts], format="csr")
    return Polynomials(scipy.sparse.csr_array(blocks), _all_factors(parts), parts[0].variables)


class _Expansion(Algebra[Polynomials]):
    description, joined = "polynomial expansion", staticmethod(stack)

    def __init__(self, variables: int, letter: int) -> None:
        self.state, self._letter = Polynomials.of_variables(variables), letter

    def constant(self, node: nodes.Constant) -> Polynomials:
        return self.state.constant(node.values)

    def affine(self, node: nodes.Affine, x: Polynomials) -> Polynomials:
        return x.combined(scipy.sparse.csr_array(node.weight)) + x.constant(node.bias)

    def multiply(self, node: nodes.Node, a: Polynomials, b: Polynomials) -> Polynomials:
        return (a * b).collected()

    def polynomial_slope(self, node: nodes.PolynomialSlope, *operands: Polynomials) -> Polynomials:
        """The last product is the largest, and is collected only once, with the result."""
        slope = nodes.PolynomialSlope(node.size, node.sources[:1], node.P)
        return self._by_parts(slope, [operands[0].collected()]) * operands[1]

    def select(self, node: nodes.Node, _: Polynomials, *options: Polynomials) -> Polynomials:
        return options[self._letter]


def expand(graph: Graph, letter: int) -> Polynomials:
    algebra = _Expansion(graph.state.size, letter)
    return graph.interpret(algebra, state=algebra.state, input=algebra.state).collected()


class _Sizes(Algebra[Floats]):
    """For each entry, (terms, degree); a polynomial without terms has degree minus infinity."""

    description = "polynomial expansion"

    def constant(self, node: nodes.Constant) -> Floats:
        return np.column_stack([node.values != 0, np.where(node.values != 0, 0, -np.inf)])

    def affine(self, node: nodes.Affine, x: Floats) -> Floats:
        found, (rows, columns) = self.constant(nodes.constant(node.bias)), node.weight.nonzero()
        np.add.at(found[:, 0], rows, x[columns, 0])
        np.maximum.at(found[:, 1], rows, x[columns, 1])
        return found

    def add(self, node: nodes.Node, a: Floats, b: Floats) -> Floats:
        return np.where([True, False], a + b, np.maximum(a, b))

    subtract = add

    def multiply(self, node: nodes.Node, a: Floats, b: Floats) -> Floats:
        return np.column_stack([a[:, 0] * b[:, 0], a[:, 1] + b[:, 1]])

    def select(self, node: nodes.Node, _: Floats, *options: Floats) -> Floats:
        return np.asarray(np.max(options, axis=0))


def measure(graph: Graph) -> tuple[int, int]:
    """The most terms that a letter expands to, and the highest degree, if no terms cancel."""
    state = np.ones((graph.state.size, 2))
    terms, degrees = graph.interpret(_Sizes(), state=state, input=state).T
    return int(terms.sum()), int(degrees.max(initial=0))
