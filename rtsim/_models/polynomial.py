"""Polynomial systems, switched by the letters of a finite alphabet."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from .._algebras.polynomial import Polynomials
from .._engine.tape import evaluate
from .._graph import nodes
from .._graph.graph import Graph
from .._graph.monomials import degrees_of, to_exponents, to_factors
from .._results import counted
from .._validation import (
    ArrayLike,
    Floats,
    Integers,
    as_count,
    as_points,
    frozen,
    is_sparse,
    read_array,
    refuse_shape,
)
from . import symbolic
from .alphabets import as_alphabet, letter_indices
from .base import Continuous, as_start, restore
from .system import Parameters
from .tensors import MAX_DEGREE, as_coefficients, as_exponents, as_matrix, handed_out
from .units import Units


class PolynomialSystem(Continuous):
    """``v' = coefficients[letter] @ m(v)`` and ``y = output @ m(v)``, for monomials m.

    Parameters
    ----------
    coefficients : array_like or sequence of matrices, shape (K, dim, monomials)
        A matrix for each letter.
    exponents : array_like, shape (monomials, dim)
        Monomial i is ``prod(v ** exponents[i])``.
    alphabet : array_like, shape (K, m), optional
        The input value that each letter stands for. By default several letters stand for the
        inputs 0 to K - 1, and a single one takes no input.
    output : array_like, shape (p, monomials), optional
        Without it the output is the state.
    x0 : array_like, shape (dim,), optional
        The start; zero by default.

    Notes
    -----
    Every matrix may be dense or `scipy.sparse`, and is read back in the same form.
    """

    alphabet: Floats

    def __init__(
        self,
        coefficients: ArrayLike,
        exponents: ArrayLike,
        *,
        alphabet: ArrayLike | None = None,
        output: ArrayLike | None = None,
        x0: ArrayLike | None = None,
    ) -> None:
        exponents = as_exponents(exponents)
        monomials, dim = exponents.shape
        coefficients = as_coefficients(coefficients, dim, monomials)
        count = len(coefficients)
        if alphabet is None:
            letters = frozen(np.arange(count, dtype=float)[:, None][:, : int(count > 1)])
        else:
            letters = alphabet = as_alphabet(alphabet, "alphabet")
        if len(letters) != count:
            refuse_shape("alphabet", f"({count}, m), to match coefficients", letters.shape)
        if output is not None:
            is_row = not is_sparse(output) and read_array(output, "output").ndim == 1
            output = as_matrix([output] if is_row else output, "output", "p", monomials)
            if not output.shape[0]:
                refuse_shape("output", f"(p, {monomials}), with p >= 1", output.shape)
        self._keep(
            coefficients=coefficients,
            exponents=exponents,
            alphabet=alphabet,
            output=output,
            x0=as_start(x0, dim),
        )
        self._set(alphabet=letters)
        self._set_sizes(dim, letters.shape[1], dim if output is None else output.shape[0])

    @property
    def _expanded(self) -> "PolynomialSystem":
        """The system that holds the matrices."""
        return self

    @property
    def coefficients(self) -> Any:
        return handed_out(self._expanded._arguments["coefficients"])

    @property
    def exponents(self) -> Any:
        return handed_out(self._expanded._arguments["exponents"])

    @property
    def output(self) -> Any:
        return handed_out(self._expanded._arguments["output"])

    @cached_property
    def _factors(self) -> Integers:
        return frozen(to_factors(scipy.sparse.csr_array(self._expanded._arguments["exponents"])))

    def _polynomials(self, letter: int | None) -> Polynomials:
        """A letter's field, or for None the output, with like terms added up."""
        arguments = self._expanded._arguments
        matrix = arguments["output"] if letter is None else arguments["coefficients"][letter]
        if matrix is None:
            return Polynomials.of_variables(self.dim)
        return Polynomials(scipy.sparse.csr_array(matrix), self._factors, self.dim).collected()

    def _node_of(self, matrices: Sequence[Any], letter: nodes.Node, v: nodes.Node) -> nodes.Node:
        coefficients = tuple(map(scipy.sparse.csr_array, matrices))
        return nodes.Polynomial(matrices[0].shape[0], (letter, v), coefficients, self._factors)

    def _equations(self, p: Parameters) -> Graph:
        v, letter = nodes.argument(self.dim), nodes.argument(1, "input")
        return Graph(
            [v, letter], velocity=self._node_of(self._arguments["coefficients"], letter, v)
        )

    def _output(self, p: Parameters, x: nodes.Node, u: nodes.Node) -> nodes.Node:
        output = self._arguments["output"]
        return x if output is None else self._node_of([output], nodes.constant(np.zeros(1)), x)

    def _graph_input(self, u: Floats) -> Floats:
        return letter_indices(self.alphabet, u)[..., None].astype(float)

    @property
    def _letters(self) -> Floats:  # type: ignore[override]
        return self.alphabet

    def _as_letter(self, letter: int) -> int:
        return as_count(letter, "letter", 0, len(self.alphabet) - 1)

    def _alphabet_in(self, units: Units) -> Floats | None:
        """The `alphabet` argument that names the same letters in other units."""
        if np.array_equal(units.u or (), self._units.u or ()):
            return self._arguments["alphabet"]  # type: ignore[no-any-return]
        return units.users_input(self._units.own_input(self.alphabet))

    def _in_units(self, units: Units) -> Self:
        alphabet = self._alphabet_in(units)
        model: Self = restore(type(self), self._arguments | {"alphabet": alphabet}, units)
        return model

    @cached_property
    def degree(self) -> int:
        """The highest total degree in any letter's field."""
        fields = map(self._polynomials, range(len(self.alphabet)))
        return max(field.degree for field in fields)

    def field(self, v: ArrayLike, letter: int = 0) -> Floats:
        """The velocity at the states ``(..., dim)``, per unit of the model's own time."""
        letters = np.array([self._as_letter(letter)], float)
        return evaluate(self._field, as_points(v, "v", self.dim), letters)

    def tensor(self, degree: int, letter: int = 0) -> tuple[Integers, Floats, tuple[int, ...]]:
        """The terms of one degree in a letter's field.

        Returns
        -------
        indices : ndarray, shape (terms, degree + 1)
            For each term, its equation and then its variables in order.
        values : ndarray, shape (terms,)
        shape : tuple
            ``(dim,) * (degree + 1)``.
        """
        degree = as_count(degree, "degree", 0, MAX_DEGREE)
        field = self._polynomials(self._as_letter(letter))
        terms = field.coefficients.tocoo()
        wanted = degrees_of(field.factors, self.dim)[terms.col] == degree
        variables = field.factors[terms.col[wanted], :degree].reshape(wanted.sum(), degree)
        indices = np.column_stack([terms.row[wanted], variables])
        return indices, terms.data[wanted], (self.dim,) * (degree + 1)

    @staticmethod
    def from_sympy(
        fields: Any,
        variables: Sequence[Any],
        *,
        alphabet: ArrayLike | None = None,
        output: Any = None,
        x0: ArrayLike | None = None,
    ) -> "PolynomialSystem":
        """Build a system from SymPy expressions.

        Parameters
        ----------
        fields : sequence
            The expressions for v', or a sequence of them for each letter.
        variables : sequence of sympy.Symbol
            The state, in order.
        alphabet, x0 : array_like, optional
            As in the constructor.
        output : expression or sequence of them, optional
        """
        coefficients, exponents, matrix = symbolic.read_system(fields, variables, output)
        return PolynomialSystem(coefficients, exponents, alphabet=alphabet, output=matrix, x0=x0)

    def to_sympy(self) -> tuple[list[list[Any]], list[Any], list[Any]]:
        """``(fields, variables, output)``, as `from_sympy` takes them; a field for each letter."""
        variables = symbolic.make_variables(self.dim)
        *fields, output = (
            symbolic.expressions(part.coefficients, to_exponents(part.factors, self.dim), variables)
            for part in map(self._polynomials, [*range(len(self.alphabet)), None])
        )
        return fields, variables, output

    def _details(self) -> list[str]:
        letters = counted(len(self.alphabet), "letter")
        return [*super()._details(), letters, f"degree {self.degree}"]
