"""Standard errors, and the unknowns that the data cannot tell apart."""

from typing import NamedTuple

import numpy as np

from .._validation import Floats, Mask
from .differences import Differences
from .objective import Linearised, Objective

# With columns of unit length, a singular value below this is rounding or the integrator's error.
_NULL, _NULL_OF_DIFFERENCES = 1e-7, 2e-5


class Uncertainty(NamedTuple):
    """Of the shared unknowns. The errors of those that are `is_lost` are infinite."""

    errors: Floats
    is_lost: Mask


def _without_start(part: Linearised, shared: int, null: float) -> tuple[Floats, int]:
    """What the parameters do that the record's own start cannot, and how much that can."""
    rows = part.jacobian.reshape(-1, len(part.places))
    norms = np.linalg.norm(rows[:, shared:], axis=0)
    basis, values, _ = np.linalg.svd(rows[:, shared:] / np.where(norms, norms, 1), False)
    basis = basis[:, values > null]
    return rows[:, :shared] - basis @ (basis.T @ rows[:, :shared]), basis.shape[1]


def _lags_that_matter(residuals: Floats) -> int:
    """Four times the last lag of the first stretch in which the autocorrelation stands out."""
    rows = len(residuals)
    power = np.abs(np.fft.rfft(residuals, 2 * rows, axis=0)) ** 2
    covariances = np.abs(np.fft.irfft(power, axis=0)[:rows])
    stands_out = (covariances > 2 * np.sqrt(np.log10(rows + 9) / rows) * covariances[0]).any(axis=1)
    # A stretch ends with five quiet lags in a row, as in Politis's "Adaptive bandwidth choice".
    is_quiet = np.convolve(np.append(stands_out, np.zeros(5)), np.ones(5), "valid") == 0
    return 4 * (int(is_quiet.argmax()) - 1)


def _correlated_variances(influences: Floats, residuals: Floats) -> Floats:
    """Of ``sum(influences * noise)``, for stationary noise with the residuals' covariances.

    The fit has taken out of the residuals just the frequencies that matter here. So the variances
    are no less than those of an autoregression, whose spectrum has no such dips.
    """
    rows, lags = len(residuals), _lags_that_matter(residuals)
    if lags <= 0:
        return np.zeros(influences.shape[2])
    spectrum, present = (np.fft.rfft(a, 2 * rows, axis=0) for a in (residuals, residuals != 0))
    products = np.fft.irfft(spectrum[:, :, None] * spectrum[:, None].conj(), axis=0)
    pairs = np.fft.irfft(present[:, :, None] * present[:, None].conj(), axis=0)
    covariances = products / np.maximum(pairs, 1)
    distances = np.minimum(steps := np.arange(2 * rows), 2 * rows - steps)[:, None, None]
    windowed = covariances * np.clip(2 - 2 * distances / lags, 0, 1) * (1 - distances / rows)
    variances = covariances[0] * np.eye(residuals.shape[1])
    decays = np.clip(covariances[1] / np.where(variances > 0, variances, np.inf), -1, 1)
    densities = np.fft.rfft([windowed, variances * decays**distances], axis=1)
    filters = np.fft.rfft(influences, 2 * rows, axis=0)
    terms = (filters.conj() * (densities @ filters)).real.sum(axis=2)
    return np.asarray((2 * terms.sum(axis=1) - terms[:, 0] - terms[:, -1]).max(axis=0) / (2 * rows))


def uncertainty_of(objective: Objective, vector: Floats) -> Uncertainty | None:
    """The largest of three variances: for white residuals, for uneven and for correlated ones."""
    parts, shared = list(objective.linearised(vector, by_record=True)), objective.shared
    if not all(np.isfinite(part.jacobian).all() for part in parts):
        return None
    null = _NULL_OF_DIFFERENCES if isinstance(objective.predictor.recursion, Differences) else _NULL
    norms = np.sqrt(sum((part.jacobian[..., :shared] ** 2).sum(axis=(0, 1)) for part in parts))
    norms = np.where(norms, norms, 1)
    blocks, ranks = zip(*(_without_start(part, shared, null) for part in parts), strict=True)
    stacked = np.vstack([*blocks, np.zeros((shared, shared))]) / norms
    _, values, directions = np.linalg.svd(np.linalg.qr(stacked, "r"))
    is_null = values < null
    is_lost = np.linalg.norm(directions[is_null], axis=0) > np.sqrt(null) / 3
    root = directions[~is_null] / values[~is_null, None] / norms

    uneven, correlated, squares, weights = np.zeros(shared), np.zeros(shared), 0.0, 0.0
    for part, block in zip(parts, blocks, strict=True):
        influences = (block @ root.T @ root).reshape(*part.residuals.shape, shared)
        uneven += (np.einsum("rc,rcs->rs", part.residuals, influences) ** 2).sum(axis=0)
        correlated += _correlated_variances(influences, part.residuals)
        squares += np.array([part.residuals**2, part.residuals != 0]).sum(axis=1)
        weights += (influences**2).sum(axis=0)
    white = (np.asarray(squares)[0] / np.maximum(np.asarray(squares)[1], 1)) @ weights
    freedom = objective.count - sum(ranks) - np.count_nonzero(~is_null)
    variances = np.max([white, uneven, correlated], axis=0) * objective.count / max(freedom, 1)
    return Uncertainty(np.where(is_lost | (freedom < 1), np.inf, np.sqrt(variances)), is_lost)
