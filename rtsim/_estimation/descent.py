"""Go downhill on SciPy's optimisers, and decide when to stop."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from .._validation import Floats, Mask
from .objective import Objective

# Gauss-Newton's work grows with the square of the parameters and the cube of all unknowns.
_MOST_FOR_GAUSS_NEWTON = 300
# A gain in log-likelihood far below anything that the data can show.
_NEGLIGIBLE = 1e-5
# The trust region's first radius, in units of the scales.
_FIRST_RADIUS = 0.3
# L-BFGS takes about this many of its cheap steps for one of Gauss-Newton's.
_CHEAPER, _FAILURES = 8, 3


class Prior(NamedTuple):
    """A loss of half the squared distance from `centre`, in units of `widths`."""

    centre: Floats
    widths: Floats


class Limits(NamedTuple):
    """Counted in Gauss-Newton's steps.

    A descent ends after `most`, or once its last steps gain less than `tolerance` in
    log-likelihood. As it nears `patience`, it must gain ever faster to go on.
    """

    most: float
    patience: float = np.inf
    tolerance: float = _NEGLIGIBLE


@dataclass
class Descent:
    """The best point so far, and the loss before and after each step."""

    vector: Floats
    losses: list[float] = field(default_factory=list)
    converged: bool = False

    @property
    def loss(self) -> float:
        return self.losses[-1]

    def or_better(self, other: "Descent", share: float = 1) -> "Descent":
        """The other, if its loss is below that share of this one's; but with this one's first."""
        if not other.loss < share * self.loss:
            return self
        return replace(other, losses=self.losses[:1] + (other.losses[1:] or other.losses))

    def then(self, later: "Descent") -> "Descent":
        return Descent(later.vector, self.losses + later.losses[1:], later.converged)


class _Stop(Exception):
    """Leaves an optimiser, whose own tests do not know what the data can show."""


def takes_gauss_newton(objective: Objective) -> bool:
    return objective.size <= _MOST_FOR_GAUSS_NEWTON and objective.has_jacobian


def pace_of(objective: Objective) -> int:
    """How many steps of its optimiser count as one of Gauss-Newton's."""
    return 1 if takes_gauss_newton(objective) else _CHEAPER


class _Walk:
    """The optimiser's variables are the changes of the unknowns, in units of `scales`."""

    def __init__(
        self,
        objective: Objective,
        origin: Floats,
        scales: Floats,
        limits: Limits,
        prior: Prior | None,
        on_step: Callable[[float], None],
    ) -> None:
        self.objective, self._origin, self._scales = objective, origin, _FIRST_RADIUS * scales
        self._limits, self._on_step = limits, on_step
        self._prior = prior or Prior(origin, np.full(len(origin), np.inf))
        self._pace = pace_of(objective)
        self.descent, self._levels = Descent(origin), list[float]()
        self._last_failure = -np.inf
        self._least_held_out, self._best_step, self._offset = np.inf, 0, 0.0

    @property
    def is_at_wall(self) -> bool:
        """Whether trial steps were still failing at the end."""
        return self._last_failure > len(self.descent.losses) - 3

    def _vector(self, changes: Floats) -> Floats:
        return self._origin + self._scales * changes

    def _strain(self, vector: Floats) -> Floats:
        return (vector - self._prior.centre) / self._prior.widths

    def _loss(self, changes: Floats) -> float:
        strain = self._strain(vector := self._vector(changes))
        return self.objective.loss(vector) + float(strain @ strain) / 2

    def _accept(self, changes: Floats) -> None:
        objective, descent, limits, pace = self.objective, self.descent, self._limits, self._pace
        vector, steps = self._vector(changes), len(descent.losses)
        descent.losses.append(loss := self._loss(changes))
        self._levels.append(objective.predictor.level(loss, objective.count))
        held_out = objective.held_out_loss(vector) if objective.has_held_out else -steps
        if held_out < self._least_held_out:
            descent.vector, self._least_held_out, self._best_step = vector, held_out, steps
        self._on_step(1 / pace)

        def gain(window: int) -> float:
            return self._levels[-1 - window] - self._levels[-1] if steps >= window else np.inf

        is_overfitting = steps > 2 * self._best_step + 15 * pace
        is_flat = objective.count / 2 * gain(2 * pace) < limits.tolerance
        descent.converged = is_flat or is_overfitting or self._levels[-1] == -np.inf
        is_slow = gain(10 * pace) < 0.1 * min(steps / pace / limits.patience, 1) ** 3
        if descent.converged or is_slow or steps >= pace * limits.most:
            raise _Stop

    def _residuals(self, changes: Floats) -> Floats:
        """Only their norm matters, so the first holds it all."""
        residuals = np.zeros(len(changes) + 1)
        residuals[0] = np.sqrt(2 * (self._loss(changes) + self._offset))
        if not np.isfinite(residuals[0]):
            self._last_failure = len(self.descent.losses)
        return residuals

    def _jacobian(self, changes: Floats) -> Floats:
        """That of `_residuals` in Gauss-Newton's model: a root of the Gram matrix of [r, J]."""
        self._accept(changes)
        vector, gram = self._vector(changes), np.zeros((len(changes) + 1,) * 2)
        gradient, hessian = gram[0, 1:], gram[1:, 1:]
        for places, residuals, jacobian in self.objective.linearised(vector):
            rows = jacobian.reshape(-1, len(places))
            gradient[places] += residuals.ravel() @ rows
            hessian[places[:, None], places] += rows.T @ rows
        bends = self.objective.predictor.bends(vector, gradient) + self._prior.widths**-2
        hessian[np.diag_indices(len(vector))] += bends
        gradient += self._strain(vector) / self._prior.widths
        gram[0, 0], gram[1:, 0] = 2 * (self.descent.loss + self._offset), gradient
        if not np.isfinite(gram).all():
            raise _Stop
        if not gradient.any():
            self.descent.converged = True
            raise _Stop
        return _root(gram)[:, 1:] * self._scales

    def _gauss_newton(self, by_jacobian: bool) -> None:
        zeros = np.zeros(len(self._origin))
        self._offset = self.objective.predictor.offset(self._loss(zeros), self.objective.count)
        solve: Any = scipy.optimize.least_squares
        # A rejected step is no iteration, but they must end too.
        options = {
            "ftol": None,
            "gtol": None,
            "xtol": 1e-9,
            "max_nfev": 40 + int(3 * self._limits.most),
        }
        found = solve(
            self._residuals, zeros, self._jacobian, x_scale="jac" if by_jacobian else 1, **options
        )
        self.descent.converged = found.status > 0

    def _loss_and_gradient(self, changes: Floats) -> tuple[float, Floats]:
        """The line search cannot use an infinite loss, but backs away from a high one."""
        vector, count = self._vector(changes), self.objective.count
        if np.isfinite(loss := self._loss(changes)):
            gradient = self.objective.gradient(vector) + self._strain(vector) / self._prior.widths
            if np.isfinite(gradient).all():
                ceiling = self.descent.loss + 1e3 * (abs(self.descent.loss) + count)
                return min(loss, ceiling) / count, gradient * self._scales / count * (
                    loss < ceiling
                )
        return (self.descent.loss + abs(self.descent.loss)) / count + 1, np.zeros_like(changes)

    def _quasi_newton(self) -> None:
        """A line search fails at a kink, or if its first step is far too long. So begin anew."""
        self._accept(zeros := np.zeros(len(self._origin)))
        options = {"ftol": 0, "gtol": 0, "maxcor": 30, "maxiter": 2**30, "maxfun": 2**30}
        minimize: Any = scipy.optimize.minimize
        failures = 0
        while failures < _FAILURES:
            before = self.descent.loss
            found = minimize(
                self._loss_and_gradient,
                zeros,
                jac=True,
                method="L-BFGS-B",
                callback=self._accept,
                options=options,
            )
            self._origin = self._vector(found.x)
            if self.descent.loss >= before:
                failures, self._scales = failures + 1, self._scales / 100
        self.descent.converged = True

    def finished(self, by_jacobian: bool) -> Descent:
        with contextlib.suppress(_Stop):
            if takes_gauss_newton(self.objective):
                self._gauss_newton(by_jacobian)
            else:
                self._quasi_newton()
        del self.descent.losses[self._best_step + 1 :]
        return self.descent


def _root(gram: Floats) -> Floats:
    """R with ``R.T @ R == gram``, whose first column is zero below its top."""
    norms = np.sqrt(np.diag(gram))
    units = np.where(norms > 0, norms, 1)
    shares = gram / units / units[:, None]
    # Rounding can leave a singular matrix a little below zero.
    for lift in np.geomspace(1e-15, 1e3, 10):
        np.fill_diagonal(shares[1:, 1:], 1 + lift)
        try:
            return np.asarray(np.linalg.cholesky(shares).T * norms)
        except np.linalg.LinAlgError:
            continue
    raise _Stop


def _blocked(objective: Objective, vector: Floats, scales: Floats) -> Mask:
    """The unknowns at the edge of a domain, as an empty tank's level is under a square root."""
    nudges = 1e-5 * np.diag(scales)
    return np.array(
        [np.inf in (objective.loss(vector + d), objective.loss(vector - d)) for d in nudges]
    )


def descend(
    objective: Objective,
    origin: Floats,
    scales: Floats,
    limits: Limits,
    on_step: Callable[[float], None],
    prior: Prior | None = None,
    by_jacobian: bool = False,
) -> Descent:
    """`scales` are the unknowns' usual sizes. `by_jacobian` lets their effects say that instead."""
    if not np.isfinite(objective.loss(origin)):
        return Descent(origin, [np.inf])
    walk = _Walk(objective, origin, scales, limits, prior, on_step)
    found = walk.finished(by_jacobian)
    if walk.is_at_wall and (is_blocked := _blocked(objective, found.vector, scales)).any():
        along = _Walk(objective, found.vector, scales * ~is_blocked, limits, prior, on_step)
        return found.then(along.finished(by_jacobian))
    return found
