"""Find a quadratic Lyapunov function and its multipliers by semidefinite programming."""

from typing import Any

import numpy as np
import scipy

from ..._validation import Floats
from .drift import Verified, verified
from .quadratic import Lifted, Quadratic
from .sampling import Sampling
from .skeleton import Obstacle, Skeleton

# The solver's time grows with the sixth power of the inequality's side.
MOST_SIDE = 60
MOST_MULTIPLIERS = 3300
_MOST_ITERATIONS = 40
_MOST_SCREENED = 12


def _products(a: Floats, b: Floats) -> Any:
    """Column k packs the symmetric part of the outer product of a[k] and b[k], as Clarabel does."""
    rows, columns = np.tril_indices(a.shape[1])
    weight = np.where(rows == columns, 0.5, np.sqrt(0.5))
    packed = (a[:, rows] * b[:, columns] + a[:, columns] * b[:, rows]) * weight
    return scipy.sparse.csc_array(packed.T)


def _solve(lifted: Lifted) -> tuple[Floats, Floats, float]:
    """Maximise the t with ``excess + t I ⪯ 0`` at rate 1, for P ⪰ 0 of trace n."""
    import clarabel

    n, (first, second, free) = len(lifted.state.mid), lifted.pairs
    i, j = np.tril_indices(n)
    f, s, x, sides = (part.mid for part in (lifted.mean, lifted.scale, lifted.state, lifted.sides))
    twice, on_diagonal = np.where(i == j, 1, 2)[:, None], (i == j)[:, None]
    if lifted.is_flow:
        by_P = _products(twice * x[i], f[j]) + _products(twice * f[i], x[j])
    else:
        by_P = _products(twice * f[i], f[j]) + _products(on_diagonal * s[i], s[j])
        by_P -= _products(twice * x[i], x[j])
    unit, small_unit = np.eye(lifted.size), np.eye(n)
    signs = scipy.sparse.eye_array(len(first), format="csr")[np.delete(np.arange(len(first)), free)]
    blocks: Any = [
        [on_diagonal.T.astype(float), None, None],
        [None, -signs, None],
        [-_products(twice * small_unit[i], small_unit[j]), None, None],
        [by_P, _products(sides[first], sides[second]), _products(unit, unit).sum(axis=1)[:, None]],
    ]
    constraints = scipy.sparse.block_array(blocks, format="csc")
    rows, columns = constraints.shape
    cones = [
        clarabel.ZeroConeT(1),
        clarabel.NonnegativeConeT(signs.shape[0]),
        clarabel.PSDTriangleConeT(n),
        clarabel.PSDTriangleConeT(lifted.size),
    ]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_iter, settings.max_threads = False, _MOST_ITERATIONS, 1
    settings.tol_gap_abs, settings.tol_gap_rel = 1e-7, 1e-2
    cost, limits = -np.eye(1, columns, columns - 1)[0], n * np.eye(1, rows)[0]
    nothing = scipy.sparse.csc_array((columns, columns))
    found = clarabel.DefaultSolver(nothing, cost, constraints, limits, cones, settings).solve().x
    P = np.zeros((n, n))
    P[i, j] = P[j, i] = found[: len(i)]
    solved = np.array(found[len(i) : -1])
    multipliers = np.maximum(solved, 0)
    multipliers[free] = solved[free]
    return P, multipliers, found[-1]


def _least_rate(lifted: Lifted, P: Floats, multipliers: Floats) -> float:
    """The rate at which the form stops being negative definite."""
    form, n = lifted.excess(P, multipliers, 1).mid, len(P)
    inverse = np.linalg.inv(-form)[:n, :n]
    return float(1 - 1 / np.linalg.eigvals(inverse @ P).real.max())


def _fits_samples(skeleton: Skeleton) -> bool:
    """A quick test that any solution would pass."""
    sampling = Sampling.rounded(skeleton, ridges=0)
    fit = sampling.first_fit(ridges=0)
    for _ in range(2):
        fit.add(sampling.at(sampling.hunt(fit.solve(), sampling.draw(0))[0]))
    return bool(np.linalg.eigvalsh(fit.solve().P)[0] > 0 and fit.margins.min() > 0)


def matrix_inequality(skeleton: Skeleton) -> list[Verified]:
    if not skeleton.neurons:
        raise Obstacle
    if (side := skeleton.side) > MOST_SIDE:
        raise Obstacle(
            f"skipped as too large for the solver: {side} states and neurons, and the most is "
            f"{MOST_SIDE}"
        )
    lifted = Lifted(skeleton)
    if (count := len(lifted.pairs[0])) > MOST_MULTIPLIERS:
        raise Obstacle(
            f"skipped as too large for the solver: {count:,} multipliers, and the most is "
            f"{MOST_MULTIPLIERS:,}"
        )
    if skeleton.dim <= _MOST_SCREENED and not skeleton.is_flow and not _fits_samples(skeleton):
        raise Obstacle("no quadratic function fits, even on samples")
    P, multipliers, margin = _solve(lifted)
    if not margin > 0:
        raise Obstacle("the solver found no solution")
    least = max(_least_rate(lifted, P, multipliers), 0)
    return verified(Quadratic(least + (1 - least) / 100, P, multipliers), skeleton)
