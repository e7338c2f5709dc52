"""Estimate a start from the first measured outputs.

This is the most probable start, given errors of unknown size in each output and a Gaussian prior
about the model's own start. So a direction that the outputs do not show stays as it was.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from .._errors import InputError, quietly
from .._validation import Floats

_DRAWN, _REFINED, _REWEIGHTINGS, _EVALUATIONS = 256, 4, 8, 30
_NUDGE = 1e-5
# The error, in deviations, that stands for a path that fails.
_LOST = 1e100


def default_rows(states: int, outputs: int) -> int:
    return max(20, -(-5 * states // outputs))


class _Problem:
    """Its unknowns are the changes of the start, in units of the prior's `spread`."""

    def __init__(
        self, outputs_of: Callable[[Floats], Floats], measured: Floats, prior: Floats, spread: float
    ) -> None:
        self._outputs_of, self._measured, self._prior, self._spread = (
            outputs_of,
            measured,
            prior,
            spread,
        )
        self._is_gap = np.isnan(measured)
        self._counts = (~self._is_gap).sum(axis=0)
        self._least_deviation = 1e-9 * np.abs(np.nan_to_num(measured)).max(axis=0) + 1e-30

    def start(self, changes: Floats) -> Floats:
        return self._prior + self._spread * changes

    def _errors(self, changes: Floats) -> Floats:
        errors = np.where(self._is_gap, 0, self._outputs_of(self.start(changes)) - self._measured)
        return np.asarray(np.clip(np.nan_to_num(errors, nan=_LOST), -_LOST, _LOST))

    def _deviations(self, changes: Floats) -> Floats:
        variances = np.sum(self._errors(changes) ** 2, axis=1) / np.maximum(self._counts, 1)
        return np.asarray(np.sqrt(variances + self._least_deviation**2))

    def costs(self, changes: Floats) -> Floats:
        """Minus the logarithm of the posterior."""
        misfit = np.log(self._deviations(changes)) @ self._counts
        return np.asarray(misfit + np.sum(changes**2, axis=1) / 2)

    def _solved(self, change: Floats, deviations: Floats) -> Any:
        def residuals(changes: Floats) -> Floats:
            weighted = (self._errors(changes) / deviations).reshape(len(changes), -1)
            return np.hstack([weighted, changes])

        def slopes(at: Floats) -> Floats:
            nudges = _NUDGE * np.eye(len(at))
            above, below = np.split(residuals(at + np.vstack([nudges, -nudges])), 2)
            return np.asarray((above - below).T / (2 * _NUDGE))

        fit: Any = scipy.optimize.least_squares
        return fit(
            lambda at: residuals(at[None])[0], change, slopes, method="lm", max_nfev=_EVALUATIONS
        ).x

    def refined(self, change: Floats) -> Floats:
        for _ in range(_REWEIGHTINGS):
            before, change = change, self._solved(change, self._deviations(change[None])[0])
            if np.abs(change - before).max() < 1e-7:
                break
        return change


def fit_start(
    outputs_of: Callable[[Floats], Floats], measured: Floats, prior: Floats, visited: Floats
) -> Floats:
    """`outputs_of` maps a batch of starts to their outputs; `visited` is the run from `prior`."""
    visited = visited[np.isfinite(visited).all(axis=1)]
    spread = float(np.clip(np.median(np.abs(visited - prior).max(axis=1)), 1, 1e3))
    problem = _Problem(outputs_of, measured, prior, spread)
    passed = (visited[:: -(-len(visited) // _DRAWN)] - prior) / spread
    drawn = np.random.default_rng(0).standard_normal((_DRAWN, len(prior)))
    with quietly(), np.errstate(all="ignore"):
        guesses = np.vstack([passed, drawn])
        best = guesses[np.argsort(problem.costs(guesses))[:_REFINED]]
        found = np.array([problem.refined(guess) for guess in (0 * prior, *best)])
        start = problem.start(found[problem.costs(found).argmin()])
        if not np.isfinite(outputs_of(start[None])).all():
            raise InputError("x0 cannot be fitted: every start that was tried diverges.")
    return start
