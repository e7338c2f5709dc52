"""Polynomials to and from SymPy."""

from typing import Any

import numpy as np
import scipy

from .._errors import InputError, import_extra
from .._validation import Integers, as_list, describe
from .tensors import Sparse


def _terms(expression: Any, variables: list[Any]) -> dict[tuple[int, ...], float]:
    sympy = import_extra("sympy")
    try:
        # Strict, because SymPy would otherwise evaluate a string as Python.
        polynomial = sympy.Poly(sympy.sympify(expression, strict=True), *variables)
        return {powers: float(value) for powers, value in polynomial.terms()}
    except (sympy.BasePolynomialError, sympy.SympifyError, TypeError) as error:
        raise InputError(
            f"{expression!r} is not a polynomial in {variables} with real numbers as coefficients."
        ) from error


def read_system(
    fields: Any, variables: Any, output: Any
) -> tuple[list[Sparse], Integers, "Sparse | None"]:
    """The coefficients, the exponents and the output matrix."""
    sympy = import_extra("sympy")
    variables = as_list(variables, "variables", "the state's symbols")
    if not all(isinstance(v, sympy.Symbol) for v in variables) or sympy.has_dups(variables):
        raise InputError(f"variables must be distinct SymPy symbols, got {describe(variables)}.")
    fields = as_list(fields, "fields", "expressions")
    groups = [
        as_list(field, "fields", "an expression for each variable", len(variables))
        for field in (fields if np.iterable(fields[0]) else [fields])
    ]
    if output is not None:
        groups.append(as_list(output if np.iterable(output) else [output], "output", "expressions"))

    columns: dict[tuple[int, ...], int] = {}
    entries = [
        [
            (value, row, columns.setdefault(powers, len(columns)))
            for row, expression in enumerate(group)
            for powers, value in _terms(expression, variables).items()
        ]
        for group in groups
    ]
    matrices = []
    for group, triples in zip(groups, entries, strict=True):
        values, rows, places = zip(*triples, strict=True)
        matrices.append(
            scipy.sparse.csr_array((values, (rows, places)), (len(group), len(columns)))
        )
    readout = None if output is None else matrices.pop()
    return matrices, np.array(list(columns)), readout


def make_variables(count: int) -> list[Any]:
    return list(import_extra("sympy").symbols(f"v:{count}"))


def _rows(matrix: Sparse) -> list[list[tuple[int, Any]]]:
    entries = list(zip(matrix.indices.tolist(), matrix.data.tolist(), strict=True))
    return [entries[matrix.indptr[i] : matrix.indptr[i + 1]] for i in range(matrix.shape[0])]


def expressions(coefficients: Sparse, exponents: Sparse, variables: list[Any]) -> list[Any]:
    sympy = import_extra("sympy")
    monomials = [sympy.Mul(*(variables[i] ** k for i, k in row)) for row in _rows(exponents)]
    return [
        sympy.Add(*((int(c) if c.is_integer() else c) * monomials[i] for i, c in row))
        for row in _rows(coefficients)
    ]
