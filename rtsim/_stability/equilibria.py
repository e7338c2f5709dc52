"""Equilibria of the noise-free dynamics, by Newton's method from many starts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._engine.tape import evaluate
from .._errors import InputError
from .._graph.autodiff import directional
from .._models.base import Continuous, Discrete, Dynamical
from .._models.markov import DMM
from .._results import Result, brief
from .._simulate.arguments import checked_presence, require_dynamical, view_starts
from .._validation import ArrayLike, Floats, as_array, as_vector
from .affine_form import affine_form, as_norm

MOST_STATES = 512
_ITERATIONS = 80
_STRIDES = 0.25 ** np.arange(5)
_TOLERANCE, _NUDGE, _SAME, _SINGULAR = 1e-12, 1e-11, 1e-6, 1e-7
# Farther out, a saturated unit can make the residual round to zero where there is no equilibrium.
_NEAR = 10


@dataclass(frozen=True, repr=False, eq=False)
class Equilibrium(Result):
    """A state that stays put when there is no noise. The mean of a DMM need not tend to it.

    Attributes
    ----------
    x, y : ndarray
    eigenvalues : ndarray of complex
        Of the Jacobian, the least stable first; per unit of the user's time for an ODE.
    attracts : bool or None
        None if the Jacobian cannot tell, as on a kink, where it is taken from one side.
    isolated : bool
        False where the Jacobian is singular, as on a line of equilibria.
    norm_bounds : (float, float) or None
        For a DMM, the bounds (8) of Drgoňa et al. on ‖x‖ₚ: ``‖b‖ / (1 + ‖A‖)`` and
        ``‖b‖ / (1 - ‖A‖)``. The second is infinite unless ‖A‖ < 1.
    """

    x: Floats
    y: Floats
    eigenvalues: NDArray[np.complex128]
    attracts: bool | None
    isolated: bool
    norm_bounds: tuple[float, float] | None

    def __repr__(self) -> str:
        kind = {True: "attracting", False: "repelling", None: "marginal"}[self.attracts]
        return f"Equilibrium: {kind}{'' if self.isolated else ', not isolated'}, at {brief(self.x)}"


class _Residual:
    """The velocity, or the mean's step, under one input."""

    def __init__(self, model: Dynamical, u: Floats) -> None:
        self._u = u
        if isinstance(model, Discrete):
            whole = model._transition
            self._graph = whole.giving(step=whole.results["mean"] - whole.state)
        elif isinstance(model, Continuous):
            self._graph = model._field
        self._tangent = directional(self._graph)

    def __call__(self, x: Floats) -> Floats:
        return evaluate(self._graph, x, self._u)

    def jacobians(self, x: Floats) -> Floats:
        columns = evaluate(self._tangent, x[:, None], self._u, np.eye(x.shape[1]))
        return np.nan_to_num(columns.swapaxes(1, 2), posinf=0, neginf=0)


def _size(x: Floats) -> Floats:
    return np.where(np.isnan(x).any(axis=-1), np.inf, np.abs(x).max(axis=-1))


def _roots(residual: _Residual, starts: Floats) -> Floats:
    x = starts[np.isfinite(_size(residual(starts)))]
    moving = np.arange(len(x))
    for _ in range(_ITERATIONS):
        now = residual(x[moving])
        step = np.linalg.pinv(residual.jacobians(x[moving])) @ now[..., None]
        trials = x[moving] - _STRIDES[:, None, None] * step[..., 0]
        errors = np.nan_to_num(np.linalg.norm(residual(trials), axis=2), nan=np.inf)
        better = errors.min(axis=0) < np.linalg.norm(now, axis=1)
        moving, best = moving[better], errors.argmin(axis=0)[better]
        x[moving] = trials[best, better]
        if not len(moving):
            break
    scale = np.maximum(_size(residual.jacobians(x)).max(axis=1), 1) * (1 + _size(x))
    return np.compress(_size(residual(x)) <= _TOLERANCE * scale, x, axis=0)


def _described(
    model: Dynamical, residual: _Residual, x: Floats, u: Floats, p: float
) -> Equilibrium:
    # Exactly on a kink, the slopes of different neurons would be taken from different sides.
    nudge = _NUDGE * (1 + _size(x)) * np.random.default_rng(0).standard_normal(len(x))
    jacobian, opposite = residual.jacobians(np.array([x - nudge, x + nudge]))
    is_smooth = np.abs(jacobian - opposite).max() <= _SAME * (1 + np.abs(jacobian).max())
    values, bounds = np.linalg.eigvals(jacobian).astype(complex), None
    isolated = np.abs(values).min() > _SINGULAR * max(np.abs(values).max(), 1e-3)
    if isinstance(model, Discrete):
        values, excess = values + 1, np.abs(values + 1) - 1
    else:
        values, excess = values / (model._units.time or 1), values.real
    if isinstance(model, DMM):
        gain, offset = map(float, affine_form(model.mean, np.r_[x, u])._given(u).norms(p))
        bounds = offset / (1 + gain), offset / (1 - gain) if gain < 1 else np.inf
    attracts = bool(excess.max() < 0) if is_smooth and abs(excess.max()) > 1e-9 else None
    ranked = values[np.argsort(-excess, kind="stable")]
    return Equilibrium(x, model._output_of(x), ranked, attracts, bool(isolated), bounds)


@np.errstate(all="ignore")
def equilibria_under(
    model: Dynamical, u: Floats, starts: Floats, p: float = 2
) -> tuple[Equilibrium, ...]:
    """`u` is as the graph reads it."""
    n, rng = model.dim, np.random.default_rng(0)
    count = int(np.clip(16384 / n**2, 2, 256))
    spread = np.geomspace(0.1, 100, count)[:, None] * rng.standard_normal((count, n))
    residual = _Residual(model, u)
    roots = _roots(residual, np.vstack([np.zeros(n), model.x0, starts, spread]))
    found: list[Equilibrium] = []
    for x in roots[np.argsort(_size(roots), kind="stable")]:
        if any(_size(x - known.x) <= _SAME * (1 + _size(x)) for known in found):
            continue
        new = _described(model, residual, x, u, p)
        if new.isolated or (_size(x) <= _NEAR and all(known.isolated for known in found)):
            found.append(new)
    return tuple(found)


def equilibria(
    model: Dynamical, u: ArrayLike | None = None, x0: ArrayLike | None = None, *, p: float = 2
) -> tuple[Equilibrium, ...]:
    """Search for equilibria under a constant input. There may be others than those found.

    Parameters
    ----------
    model : any model with a state
    u : array_like, shape (m,), optional
    x0 : array_like, shape (n,) or (batch, n), optional
        Guesses, tried beside up to 256 fixed ones of sizes from 0.1 to 100.
    p : {1, 2, math.inf}
        The norm of a DMM's `norm_bounds`.

    Returns
    -------
    tuple of Equilibrium
        The smallest first. Of those that are not isolated, only one is listed.
    """
    require_dynamical(model)
    if model.dim > MOST_STATES:
        raise InputError(f"model has {model.dim:,} states, and the most is {MOST_STATES}.")
    u = checked_presence(model, u)
    held = as_vector([] if u is None else u, "u", model._inputs)
    model._units.warn_if_untrained(held)
    starts = model.x0 if x0 is None else as_array(view_starts(x0, model.dim), "x0")
    return equilibria_under(model, model._graph_input(held), np.atleast_2d(starts), as_norm(p))
