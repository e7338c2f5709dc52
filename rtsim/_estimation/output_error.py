"""Fit a model without noise, by the squared errors of its free run."""

from collections.abc import Sequence

import numpy as np

from .._errors import InputError, quietly, warn
from .._models.base import Continuous
from .._simulate.compare import Fit, free_run
from .._validation import Floats
from .descent import Descent
from .objective import Objective
from .predictors import DIFFERENCES, FreeRun, Integrator
from .problem import Problem, Solved
from .scales import scales_of

# From the cheapest to the most accurate.
_INTEGRATORS = (Integrator("rk4"), *(Integrator("dopri5", rtol) for rtol in (1e-6, 1e-9, 1e-11)))
# A field is taken for stiff if a row needs more steps than this times rtol ** -0.2: 30 at 1e-6.
_STIFF, _MOST_FOR_DIFFERENCES = 1.9, 60
# No output weighs more than if it were measured to this share of its spread.
_LEAST_DEVIATION = 1e-6
_REWEIGHTINGS = 4
# The integrator of `compare` is no more accurate than this share of an output's spread.
_AGREEMENT = 1e-7


def free_run_objective(
    problem: Problem, deviations: Floats, integrator: Integrator | None = None, size: float = 1.0
) -> Objective:
    ramps = any(record.slopes is not None for record in problem.records)
    return problem.objective(FreeRun(problem.unknowns, deviations, integrator, ramps, size))


def _root_mean_squares(errors: Sequence[Floats]) -> Floats:
    """For each output, over the rows of all records that are not NaN."""
    squares = np.concatenate(errors) ** 2
    return np.asarray(
        np.sqrt(np.nansum(squares, axis=0) / (~np.isnan(squares)).sum(axis=0).clip(1))
    )


class _Fitting:
    def __init__(self, problem: Problem) -> None:
        self._problem, known = problem, problem.sensors
        self._is_weighed = known is not None and bool(known.all())
        self._deviations, self._state_size = problem.spreads, 1.0
        is_flow = isinstance(problem.model, Continuous)
        self._may_difference = is_flow and problem.unknowns.size <= _MOST_FOR_DIFFERENCES
        self._integrator = _INTEGRATORS[0] if is_flow else None
        self._objective = free_run_objective(problem, problem.spreads, self._integrator)

    def _take(self, integrator: Integrator, vector: Floats) -> None:
        if np.isfinite(self._objective.loss(vector)):
            sizes = np.abs(self._objective.runs(vector)[0].x).max(axis=(0, 1))
            self._state_size = float(sizes[sizes > 0].min(initial=1))
        settings = self._deviations, integrator, self._state_size
        self._integrator, self._objective = integrator, free_run_objective(self._problem, *settings)

    def _busiest_row(self, vector: Floats) -> int:
        return max(int(run.steps.max()) for run in self._objective.runs(vector))

    def _is_stiff(self, vector: Floats) -> bool:
        """Or may be: differences do no harm where the rows are merely long."""
        if not self._may_difference or not self._integrator or not self._integrator.rtol:
            return False
        is_lost = self._objective.loss(vector) == np.inf
        return is_lost or self._busiest_row(vector) > _STIFF * self._integrator.rtol**-0.2

    def _tighten(self, vector: Floats) -> bool:
        """Take a better integrator, if there is one."""
        if self._is_stiff(vector):
            self._take(DIFFERENCES, vector)
            return True
        if self._integrator not in _INTEGRATORS[:-1]:
            return False
        self._take(_INTEGRATORS[_INTEGRATORS.index(self._integrator) + 1], vector)
        if self._is_stiff(vector):
            return self._tighten(vector)
        # A trial step may cost only so much more than this point.
        self._objective.budget.max_steps = 100 + 20 * self._busiest_row(vector)
        return True

    def _errors(self, vector: Floats) -> Floats:
        pairs = zip(self._objective.predictions(vector), self._problem.records, strict=True)
        spreads = self._problem.spreads
        return spreads * _root_mean_squares([(y - own.measured) / spreads for y, own in pairs])

    def _disagreement(self, vector: Floats, runs: Sequence[Fit]) -> Floats:
        """Between the integrator here and that of `compare`, in the outputs' spreads."""
        problem, gaps = self._problem, []
        mean, std = problem.model._units.y or (0, 1)
        predictions = self._objective.predictions(vector)
        for y, record, run in zip(predictions, problem.records, runs, strict=False):
            gap = np.nan_to_num((y[record.rows] - (run.y - mean) / std) / problem.spreads, nan=1e9)
            gaps.append(np.where(np.isnan(run.measured), np.nan, gap))
        return _root_mean_squares(gaps)

    def _choose_integrator(self, guess: Floats) -> None:
        problem, record = self._problem, self._problem.records[0]
        if self._integrator is None:
            return
        has_jump = any(node.function.is_jump for node in problem.unknowns.equations.maps)
        if self._may_difference and has_jump:
            self._take(DIFFERENCES, guess)
            return
        with quietly():
            run = free_run(problem.model, record.u, record.y, problem.model.x0)
        if self._objective.loss(guess) == np.inf or self._disagreement(guess, [run]).max() > 1e-2:
            self._tighten(guess)
        if self._may_difference and not np.isfinite(self._objective.gradient(guess)).all():
            self._take(DIFFERENCES, guess)

    def _weigh(self, descent: Descent, deviations: Floats) -> None:
        """The loss keeps its value, so that its history has no jump."""
        errors, counts = self._errors(descent.vector), self._problem.counts
        loss = counts @ (errors / deviations) ** 2 / 2
        self._deviations = deviations * (np.sqrt(loss / descent.loss) if loss else 1)
        self._objective.weigh(self._deviations)

    def _settled(self, descent: Descent, scales: Floats) -> Descent:
        """The most likely weights are those of each output's own errors."""
        problem = self._problem
        if self._is_weighed and problem.sensors is not None:
            self._weigh(descent, problem.sensors)
        for turn in range(_REWEIGHTINGS):
            descent = problem.search.floor(self._objective, descent, scales)
            errors = np.maximum(self._errors(descent.vector), _LEAST_DEVIATION * problem.spreads)
            is_even = np.ptp(np.log(errors / self._deviations)) < 0.1
            if is_even or self._is_weighed or not descent.converged or turn + 1 == _REWEIGHTINGS:
                break
            self._weigh(descent, errors)
        return descent

    def solved(self) -> Solved:
        problem = self._problem
        self._choose_integrator(guess := problem.guess())
        require_finite(self._objective, guess)
        scales = scales_of(problem.unknowns, self._objective, guess, problem.search.is_network)
        descent = problem.search.valley(self._objective, guess, scales)
        while True:
            descent = self._settled(descent, scales)
            descent.vector = problem.with_signs_of_guess(descent.vector, self._objective)
            with quietly():
                runs = problem.runs(descent.vector, self._objective)
            # The integrator's error must not show beside the standard errors, or a network's RMSE.
            share = 0.2 if problem.search.is_network else 0.1 / np.sqrt(problem.counts)
            allowed = share * self._errors(descent.vector) / problem.spreads + _AGREEMENT
            agrees = (self._disagreement(descent.vector, runs) < allowed).all()
            before = self._objective
            if (agrees and not self._is_stiff(descent.vector)) or not self._tighten(descent.vector):
                break
            if self._objective.loss(descent.vector) == np.inf:
                self._objective = before
                break
            descent = problem.search.regained(self._objective, descent, scales)
        errors = self._errors(descent.vector) / problem.spreads
        if (self._disagreement(descent.vector, runs) > 0.5 * errors + 1e-4).any():
            warn(
                "The fitted model's run depends on its integrator, as a chaotic or a stiff one "
                "does, so its RMSE is not the one that was minimised. Fit shorter records."
            )
        history = 2 * np.array(descent.losses) / self._objective.count
        return Solved(self._objective, descent, history, runs, problem.sensors)


def require_finite(objective: Objective, guess: Floats) -> None:
    if not np.isfinite(objective.loss(guess)):
        cause = objective.fault or "Its output is not finite, or is too far from y to be squared."
        raise InputError(
            f"The model cannot be fitted from its present parameters and x0. {cause} Start from "
            "values with which it runs through the record, or fit a shorter one first."
        )
    if not np.isfinite(objective.gradient(guess)).all():
        raise InputError(
            "The loss has no finite gradient at the model's present parameters and x0. The run may "
            "be chaotic, or meet an infinite slope, such as that of a square root at zero. Fit "
            "shorter records, or move the start off that point."
        )


def fit_output_error(problem: Problem) -> Solved:
    return _Fitting(problem).solved()
