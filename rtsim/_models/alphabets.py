"""Finite sets of input values, stored as one row for each letter."""

import math

import numpy as np

from .._errors import InputError
from .._results import brief
from .._validation import ArrayLike, Floats, Integers, as_array, refuse_shape

_LLOYD_ROUNDS = 100
# Enough for a letter to survive a change of units, or being printed with ten digits.
_MATCH_TOLERANCE = 1e-9
_FEW_DISTANCES = 2**16


def as_alphabet(value: ArrayLike, name: str, channels: int | None = None) -> Floats:
    """Distinct letters; a vector lists the letters of one channel."""
    given = as_array(value, name)
    letters = given[:, None] if given.ndim == 1 else given
    if letters.ndim != 2 or not len(letters) or channels not in (None, letters.shape[1]):
        expected = "m" if channels is None else channels
        refuse_shape(name, f"(K, {expected}), a row for each of K >= 1 letters", given.shape)
    if len(set(map(tuple, letters.tolist()))) < len(letters):
        raise InputError(f"{name} must list each letter once, got {brief(letters)}.")
    return letters


def nearest_letters(alphabet: Floats, values: Floats) -> Integers:
    """The index of the letter nearest to each row of `values`."""
    if len(alphabet) * values.size <= _FEW_DISTANCES:
        return np.asarray(np.square(values[:, None] - alphabet).sum(axis=2).argmin(axis=1))
    from scipy.spatial import KDTree

    return np.asarray(KDTree(alphabet).query(values)[1], dtype=np.int64)


def letter_indices(alphabet: Floats, values: Floats) -> Integers:
    """The index of the letter that each vector in `values` is."""
    rows = values.reshape(math.prod(values.shape[:-1]), -1)
    indices = nearest_letters(alphabet, rows)
    allowed = _MATCH_TOLERANCE * np.abs(alphabet).max(axis=0)
    if (strays := (np.abs(rows - alphabet[indices]) > allowed).any(axis=1)).any():
        raise InputError(
            f"u takes the value {rows[strays.argmax()].tolist()}, which is not in the alphabet "
            f"{brief(alphabet)}; round a signal to it with signal.quantize(model.alphabet)."
        )
    return indices.reshape(values.shape[:-1])


def fit_alphabet(values: Floats, count: int) -> Floats:
    """Up to `count` letters with a locally least squared distance to the rows of `values`."""
    distinct, weights = np.unique(values, axis=0, return_counts=True)
    if len(distinct) <= count:
        return distinct
    letters = distinct[((np.arange(count) + 0.5) * len(distinct) / count).astype(int)]
    for _ in range(_LLOYD_ROUNDS):
        owner = nearest_letters(letters, distinct)
        mass = np.bincount(owner, weights, count)[:, None]
        sums = np.column_stack([np.bincount(owner, weights * c, count) for c in distinct.T])
        previous, letters = letters, np.where(mass > 0, sums / np.maximum(mass, 1), letters)
        if np.array_equal(previous, letters):
            break
    return np.unique(letters, axis=0)
