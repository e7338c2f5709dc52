"""The growth of a linear far field, from its eigenvalues and what rounding leaves of them."""

from contextlib import suppress

import numpy as np
import scipy

from ..._algebras.balls import EPSILON
from ..._results import Estimate
from ..._validation import Floats

MOST_STATES = 2048


def _eigenvalues(block: Floats) -> tuple[Floats, Floats]:
    """With their errors if each entry is rounded, which a change of the states' units keeps."""
    A, n = scipy.linalg.matrix_balance(block, permute=False)[0], len(block)
    values, right = np.linalg.eig(A)
    rounding = 4 * EPSILON * np.sqrt(n)
    # By Henrici's bound, this is the most that even one long Jordan block moves.
    errors = np.full(n, np.linalg.norm(A) * rounding ** (1 / n))
    with suppress(np.linalg.LinAlgError):
        residuals = np.abs(A @ right - right * values) + rounding * np.abs(A) @ np.abs(right)
        errors = np.fmin(errors, 2 * (np.abs(np.linalg.inv(right)).T * residuals).sum(axis=0))
    return values, errors


def linear_growth(A: Floats, is_flow: bool) -> Estimate:
    """Of log ‖x‖², for x⁺ = A x or x' = A x.

    States that do not feed each other are taken apart, so a cascade's eigenvalues are exact.
    """
    graph = scipy.sparse.csr_array(A != 0)
    count, labels = scipy.sparse.csgraph.connected_components(graph, connection="strong")
    sizes = np.bincount(labels, minlength=count)
    alone = np.diag(A)[sizes[labels] == 1]
    blocks = (A[np.ix_(labels == k, labels == k)] for k in np.flatnonzero(sizes > 1))
    values, errors = np.hstack([(alone, 4 * EPSILON * np.abs(alone)), *map(_eigenvalues, blocks)])
    ends = (values.real if is_flow else np.abs(values)) + np.outer([0, -1, 1], errors.real)
    rates = ends.max(axis=1) if is_flow else np.log(np.maximum(ends.max(axis=1), 0))
    return Estimate(*(2 * rates).tolist())


def leading_direction(A: Floats, is_flow: bool) -> Floats:
    values, vectors = np.linalg.eig(A)
    # LAPACK makes each vector's largest entry real.
    direction: Floats = vectors[:, np.argmax(values.real if is_flow else np.abs(values))].real
    return direction / np.linalg.norm(direction)
