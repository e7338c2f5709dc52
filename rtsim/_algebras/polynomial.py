"""Expand a factored polynomial graph, whose input is a letter, into coefficients of monomials."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import scipy

from .._graph import nodes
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

    def take(self, indices: Integers) -> "Polynomials":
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

    def plus(self, other: "Polynomials", sign: int = 1) -> "Polynomials":
        both = scipy.sparse.hstack([self.coefficients, sign * other.coefficients], format="csr")
        return Polynomials(
            scipy.sparse.csr_array(both), _all_factors([self, other]), self.variables
        )

    def times(self, other: "Polynomials") -> "Polynomials":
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


def _expand_node(
    state: Polynomials, letter: int, node: nodes.Node, sources: list[Polynomials]
) -> Polynomials:
    match node:
        case nodes.Constant():
            return state.constant(node.values)
        case nodes.Affine():
            return (
                sources[0]
                .combined(scipy.sparse.csr_array(node.weight))
                .plus(state.constant(node.bias))
            )
        case nodes.Sum():
            return sources[0].plus(sources[1], node.sign)
        case nodes.Product():
            return sources[0].times(sources[1]).collected()
        case nodes.Chain():
            value = sources[0].collected()
            terms = [state.constant(np.full(node.size, c, float)) for c in reversed(node.slope)]
            slope = reduce(lambda total, term: total.times(value).plus(term), terms)
            return slope.times(sources[1])
        case nodes.Gather():
            return (stack(sources) if len(sources) > 1 else sources[0]).take(node.indices)
        case nodes.Select():
            return sources[1 + letter]
    raise NotImplementedError(node)


def expand(graph: nodes.Graph, letter: int) -> Polynomials:
    state = Polynomials.of_variables(graph.state.size)
    return graph.interpret(partial(_expand_node, state, letter), state, state).collected()


def _measure_node(node: nodes.Node, sources: list[Floats]) -> Floats:
    """Rows of (terms, degree); a polynomial without terms has degree minus infinity."""

    def of_constant(values: Floats) -> Floats:
        return np.array([values != 0, np.where(values != 0, 0, -np.inf)])

    def of_sum(a: Floats, b: Floats) -> Floats:
        return np.array([a[0] + b[0], np.maximum(a[1], b[1])])

    def of_product(a: Floats, b: Floats) -> Floats:
        return np.array([a[0] * b[0], a[1] + b[1]])

    match node:
        case nodes.Constant():
            return of_constant(node.values)
        case nodes.Affine():
            (terms, degrees), linear = sources[0], of_constant(np.zeros(node.size))
            rows, columns = node.weight.nonzero()
            np.add.at(linear[0], rows, terms[columns])
            np.maximum.at(linear[1], rows, degrees[columns])
            return of_sum(linear, of_constant(node.bias))
        case nodes.Sum():
            return of_sum(*sources)
        case nodes.Product():
            return of_product(*sources)
        case nodes.Chain():
            parts = [of_constant(np.full(node.size, c)) for c in reversed(node.slope)]
            slope = reduce(lambda total, part: of_sum(of_product(total, sources[0]), part), parts)
            return of_product(slope, sources[1])
        case nodes.Gather():
            return np.hstack(sources)[:, node.indices]
        case nodes.Select():
            return np.asarray(np.max(sources[1:], axis=0))
    raise NotImplementedError(node)


def measure(graph: nodes.Graph) -> tuple[int, int]:
    """The most terms that a letter expands to, and the highest degree, if no terms cancel."""
    state = np.ones((2, graph.state.size))
    terms, degrees = graph.interpret(_measure_node, state, state)
    return int(terms.sum()), int(degrees.max(initial=0))
