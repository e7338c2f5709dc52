"""Fit a DMM with noise, and its sensors' noise, by their likelihood."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._errors import warn
from .._validation import Floats, Mask
from .ensemble import Ensemble
from .kalman import KalmanFilter
from .output_error import free_run_objective, require_finite
from .problem import Problem, Solved
from .scales import scales_of

# A filter's work grows as the cube of the states.
_MOST_FILTERED = 16
_ROWS_PER_WEIGHT = 50
# A run has strayed if its RMSE is so many of the outputs' spreads. A model whose run does must
# predict each row better by so much log-likelihood, to be preferred to one whose run does not.
_ASTRAY, _PRICE_OF_STRAYING = 3, 1.0


def _roughness(problem: Problem) -> Floats:
    """For each output, the deviation of white noise that would give its second differences."""
    found = []
    for output, spread in enumerate(problem.spreads):
        series = (record.measured[:, output] for record in problem.records)
        bends = np.concatenate([np.diff(y[~np.isnan(y)] / spread, 2) for y in series])
        found.append(spread * np.clip(np.sqrt(np.mean(bends**2) / 6) if len(bends) else 1, 1e-3, 1))
    return np.array(found)


def _held_out(problem: Problem, stretch: int) -> list[Mask] | None:
    """A fifth of the rows, which tell when a network begins to learn the noise by heart."""
    rows = [record.is_measured.any(axis=1) for record in problem.records]
    total, size = sum(int(own.sum()) for own in rows), problem.unknowns.size
    if not problem.search.is_network or not 50 <= total < _ROWS_PER_WEIGHT * size:
        return None
    stretches = np.cumsum(np.concatenate(rows)) // min(stretch, total // 10)
    is_held = (stretches + np.random.default_rng(problem.seed).integers(5)) % 5 == 0
    return np.split(is_held, np.cumsum([own.size for own in rows])[:-1])


def _following(problem: Problem, held_out: list[Mask] | None) -> Floats | None:
    """A guess whose run without noise already follows the measurements.

    A filter with little noise is such a run, and has the same local minima. An ensemble would
    rather widen its band than find the way.
    """
    seen = problem
    if held_out is not None:
        records = [
            replace(record, measured=np.where(is_held[:, None], np.nan, record.measured))
            for record, is_held in zip(problem.records, held_out, strict=True)
        ]
        seen = replace(problem, records=records)
    objective, guess = free_run_objective(seen, problem.spreads), problem.guess()
    if not len(guess) or objective.loss(guess) == np.inf:
        return None
    scales = scales_of(problem.unknowns, objective, guess, problem.search.is_network)
    return problem.search.valley(objective, guess, scales, restarts=False).vector


def _straying(problem: Problem, sensors: int) -> Callable[[Floats], bool]:
    """A filter holds its state to the measurements, so it does not see a model run away."""
    objective, size = free_run_objective(problem, problem.spreads), problem.unknowns.size

    def strays(vector: Floats) -> bool:
        loss = objective.loss(np.delete(vector, slice(size, size + sensors)))
        return loss > objective.count * _ASTRAY**2 / 2

    return strays


def fit_likelihood(problem: Problem) -> Solved:
    unknowns, search = problem.unknowns, problem.search
    given = unknowns, problem.sensors, problem.spreads
    is_filtered = problem.model.dim <= _MOST_FILTERED
    # A free run's errors last, so only long stretches are news to it.
    held_out = _held_out(problem, 8 if is_filtered else int(problem.counts.sum()))
    predictor = KalmanFilter(*given) if is_filtered else Ensemble(*given, problem.seed)
    objective = problem.objective(predictor, held_out)
    sensors = _roughness(problem) / 2 if problem.sensors is None else np.empty(0)
    strays = _straying(problem, len(sensors))
    objective.surcharge = lambda vector: _PRICE_OF_STRAYING * strays(vector)
    require_finite(objective, first := np.insert(problem.guess(), unknowns.size, sensors))
    scales = scales_of(unknowns, objective, first, search.is_network)
    best = search.trial(objective, first, scales)

    following = None if is_filtered and search.is_network else _following(problem, held_out)
    if following is not None:
        origin = np.insert(following, unknowns.size, sensors)
        if not is_filtered:
            is_noise = np.zeros(len(origin), bool)
            is_noise[unknowns.noise_places] = is_noise[unknowns.size : objective.shared] = True
            origin = search.trial(objective, origin, scales * is_noise).vector
        other = search.trial(objective, origin, scales)
        best = best.or_better(other)
    descent = search.floor(objective, best, scales)
    descent.vector = problem.with_signs_of_guess(descent.vector, objective)
    if strays(descent.vector):
        warn(
            "The fitted model predicts each row from those before it, but its free run strays far "
            "from the record. If the system is not unstable itself, try another start."
        )

    fitted = np.abs(descent.vector[unknowns.size : objective.shared])
    sensors = fitted if problem.sensors is None else problem.sensors
    std = (problem.model._units.y or (0, 1))[1]
    runs = problem.runs(descent.vector, objective, std * sensors)
    constant = problem.counts @ np.log(np.sqrt(2 * np.pi) * std * np.ones(len(sensors)))
    history = np.array(descent.losses) / objective.count + constant / problem.counts.sum()
    return Solved(objective, descent, history, runs, sensors)
