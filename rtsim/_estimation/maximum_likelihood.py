"""Fit a DMM with noise, and its sensors' noise, by their likelihood."""

from collections.abc import Iterator

import numpy as np

from .._validation import Floats, Mask
from .descent import Descent
from .kalman import KalmanFilter
from .output_error import free_run_objective, require_finite
from .problem import Problem, Solved
from .scales import scales_of


def _roughness(problem: Problem) -> Floats:
    """For each output, the deviation of white noise that would give its second differences."""
    found = []
    for output, spread in enumerate(problem.spreads):
        series = (record.measured[:, output] for record in problem.records)
        bends = np.concatenate([np.diff(y[~np.isnan(y)] / spread, 2) for y in series])
        found.append(spread * np.clip(np.sqrt(np.mean(bends**2) / 6) if len(bends) else 1, 1e-3, 1))
    return np.array(found)


def _held_out(problem: Problem) -> list[Mask]:
    """A fifth of the rows, in short stretches."""
    rng, masks = np.random.default_rng(problem.seed), []
    for record in problem.records:
        stretches = np.arange(record.steps + 1) // 8
        masks.append((stretches + rng.integers(5)) % 5 == 0)
    return masks


def _guesses(problem: Problem) -> Iterator[Floats]:
    """The user's, and one whose run without noise already follows the measurements.

    With little noise the filter is such a run, and has the same local minima.
    """
    yield (guess := problem.guess())
    if (search := problem.search).is_network or not len(guess):
        return
    if np.isfinite((objective := free_run_objective(problem, problem.spreads)).loss(guess)):
        scales = scales_of(problem.unknowns, objective, guess, search.is_network)
        yield search.valley(objective, guess, scales, restarts=False).vector


def fit_likelihood(problem: Problem) -> Solved:
    unknowns, search = problem.unknowns, problem.search
    objective = problem.objective(
        KalmanFilter(unknowns, problem.sensors, problem.spreads),
        _held_out(problem) if search.is_network else None,
    )
    sensors = _roughness(problem) / 2 if problem.sensors is None else np.empty(0)
    require_finite(objective, first := np.insert(problem.guess(), unknowns.size, sensors))
    scales, at_first = (
        scales_of(unknowns, objective, first, search.is_network),
        objective.loss(first),
    )
    trials = [
        search.trial(objective, np.insert(guess, unknowns.size, sensors), scales)
        for guess in _guesses(problem)
    ]
    best = min(trials, key=lambda trial: trial.loss)
    descent = search.floor(objective, Descent(best.vector, [at_first, *best.losses[1:]]), scales)

    fitted = np.abs(descent.vector[unknowns.size : objective.shared])
    sensors = fitted if problem.sensors is None else problem.sensors
    std = (problem.model._units.y or (0, 1))[1]
    runs = problem.runs(descent.vector, objective, std * sensors)
    constant = problem.counts @ np.log(np.sqrt(2 * np.pi) * std * np.ones(len(sensors)))
    history = (np.array(descent.losses) + constant) / objective.count
    return Solved(objective, descent, history, runs, sensors)
