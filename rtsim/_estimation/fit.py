"""The verb that fits a model to measurements."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._errors import InputError, collected_warnings, warn
from .._models.base import Dynamical
from .._models.signal import Signal
from .._simulate.arguments import require_dynamical
from .._simulate.compare import as_measurement_noise, rmse_of
from .._simulate.progress_bar import progress_bar
from .._simulate.threads import progress as progress_of_caller
from .._simulate.threads import progress_to, thread_count
from .._validation import ArrayLike, Floats, as_count, as_seed, describe
from .fitted import Fitted, entry_names
from .maximum_likelihood import fit_likelihood
from .output_error import fit_output_error
from .problem import Problem, Solved
from .records import as_records
from .search import Search
from .uncertainty import uncertainty_of
from .unknowns import Unknowns, has_noise

_MOST_WITH_ERRORS = 60


@contextlib.contextmanager
def _showing(progress: Any) -> Iterator[None]:
    if not isinstance(progress, bool | np.bool_ | None):
        raise InputError(f"progress must be True, False or None, got {describe(progress)}.")
    if progress is None and progress_of_caller.get() is not None:
        yield
        return
    with progress_bar(bool(progress)) if progress or progress is None else progress_to(None):
        yield


def _errors(problem: Problem, solved: Solved) -> tuple[dict[str, Floats] | None, Any]:
    unknowns, objective = problem.unknowns, solved.objective
    if not unknowns.size:
        return {}, ()
    if unknowns.size > _MOST_WITH_ERRORS or not objective.has_jacobian or objective.has_held_out:
        return None, None
    if (found := uncertainty_of(objective, solved.descent.vector)) is None:
        return None, None
    errors = unknowns.by_name(found.errors)
    lost = zip(entry_names(errors), found.is_lost, strict=False)
    return errors, tuple(name for name, is_lost in lost if is_lost)


def _result(problem: Problem, solved: Solved) -> Fitted:
    vector, runs = solved.descent.vector, solved.runs
    starts, std = solved.objective.starts(vector), (problem.model._units.y or (0, 1))[1]
    rmse = rmse_of(*(np.concatenate([getattr(run, k) for run in runs]) for k in ("y", "measured")))
    coverage = None
    if all(run.coverage is not None for run in runs):
        counts = [(~np.isnan(run.measured)).sum(axis=0) for run in runs]
        inside = (np.nan_to_num(run.coverage * n) for run, n in zip(runs, counts, strict=True))
        coverage = sum(inside) / problem.counts
    return Fitted(
        problem.unknowns.fitted(vector, starts[0]),
        rmse,
        solved.history,
        bool(solved.descent.converged),
        problem.unknowns.values(vector),
        *_errors(problem, solved),
        starts.copy(),
        rmse if solved.sensors is None else std * solved.sensors,
        coverage,
        tuple(runs),
        problem.seed,
    )


def fit(
    model: Dynamical,
    u: ArrayLike | Signal | None,
    y: ArrayLike | Signal,
    *,
    free: Sequence[str] | None = None,
    seed: int | None = None,
    measurement_noise: ArrayLike | None = None,
    iterations: int | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Fitted:
    """Fit a model's parameters and start to measurements, from their present values.

    Without noise, the model's free run is fitted by least squares. A DMM with noise is fitted by
    its likelihood, so that its bands mean what they say.

    Parameters
    ----------
    model : any model with a state
    u, y
        As in `compare`: row k of `y` pairs with state k, and NaN is a missing measurement. Several
        records come as lists, or with a leading batch axis. One `u` may serve them all.
    free : sequence of str, optional
        Names among the model's `parameters`, and "x0" for the start of each record. By default
        all of them are free.
    seed : int, optional
        Only the fit of a DMM with noise draws numbers.
    measurement_noise : float or array_like of shape (p,), optional
        The sensors' standard deviations, in the units of `y`. By default they are estimated.
    iterations : int, optional
        Go on until the fit converges, or for so many. By default it also ends once gains are slow.
    threads : int, optional
    progress : bool, optional
        Whether to draw a bar; by default only on a terminal.
    """
    require_dynamical(model)
    if model._letters is not None:
        raise InputError(
            f"{model!r} takes only the letters of an alphabet, and cannot be fitted. Fit the "
            "network that it came from, or write its equations with rt.from_sympy."
        )
    noise, seed = as_measurement_noise(measurement_noise, model._outputs), as_seed(seed)
    iterations = None if iterations is None else as_count(iterations, "iterations", 1)
    sensors = None if noise is None else noise / (model._units.y or (0, 1))[1]
    with collected_warnings() as warnings, np.errstate(all="ignore"), _showing(progress):
        records = as_records(model, u, y)
        unknowns = Unknowns(model, free, is_noisy := has_noise(model, records[0]))
        search = Search(unknowns, iterations)
        problem = Problem(unknowns, records, sensors, search, thread_count(threads), seed)
        with progress_to(None):
            found = _result(problem, (fit_likelihood if is_noisy else fit_output_error)(problem))
    for message in dict.fromkeys(warnings):
        warn(message)
    return found
