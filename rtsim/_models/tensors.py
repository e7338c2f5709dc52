"""Check the matrices of a polynomial system, which may be dense or sparse."""

from typing import Any, TypeAlias

import numpy as np
import scipy

from .._errors import InputError
from .._validation import (
    ArrayLike,
    Floats,
    as_array,
    as_list,
    as_shaped,
    frozen,
    is_sparse,
    refuse_shape,
    require_shape,
)

MAX_DEGREE = 255

Sparse: TypeAlias = "scipy.sparse.csr_array[Any]"
Matrix: TypeAlias = "Floats | Sparse"


def as_matrix(value: ArrayLike, name: str, rows: int | str, columns: int | str) -> Matrix:
    """A float64 copy, which stays sparse if `value` is; a string names a free length."""
    if not is_sparse(value):
        return as_shaped(value, name, rows, columns)
    require_shape(value.shape, name, rows, columns)
    try:
        matrix: Sparse = scipy.sparse.csr_array(value, copy=True)
        matrix.check_format()
    except ValueError as error:
        raise InputError(f"{name} is not a valid sparse matrix: {error}.") from error
    matrix.data = as_array(matrix.data, name).copy()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def as_exponents(value: ArrayLike) -> Matrix:
    matrix = as_matrix(value, "exponents", "monomials", "dim")
    if not matrix.shape[1]:
        refuse_shape("exponents", "(monomials, dim), with dim >= 1", matrix.shape)
    entries = matrix.ravel() if isinstance(matrix, np.ndarray) else matrix.data
    if (wrong := entries[(entries < 0) | (entries != np.floor(entries))]).size:
        raise InputError(f"exponents must be whole numbers, none negative; got {wrong[0]:g}.")
    if (degree := matrix.sum(axis=1).max(initial=0)) > MAX_DEGREE:
        raise InputError(
            f"exponents has a monomial of degree {degree:g}; the most is {MAX_DEGREE}."
        )
    whole = matrix.astype(np.int64)
    return frozen(whole) if isinstance(whole, np.ndarray) else whole


def as_coefficients(value: ArrayLike, dim: int, monomials: int) -> "Floats | tuple[Matrix, ...]":
    """A matrix for each letter, stacked if all are dense. A lone matrix is the only letter's."""
    listed = isinstance(value, list | tuple) and any(map(is_sparse, value))
    if not listed and not (is_sparse(value) and value.ndim == 2):
        array = as_array(value, "coefficients")
        stacked = array[None] if array.ndim == 2 else array
        if stacked.shape[1:] != (dim, monomials) or not len(stacked):
            refuse_shape("coefficients", f"(letters, {dim}, {monomials})", array.shape)
        return stacked
    matrices = as_list(value if listed else [value], "coefficients", "a matrix for each letter")
    return tuple(
        as_matrix(matrix, f"coefficients[{letter}]", dim, monomials)
        for letter, matrix in enumerate(matrices)
    )


def handed_out(value: Any) -> Any:
    """A stored matrix for a user. Sparse ones are copied, since SciPy needs them writable."""
    if isinstance(value, tuple):
        return tuple(map(handed_out, value))
    return value.copy() if is_sparse(value) else value
