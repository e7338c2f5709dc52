"""Equilibria of the noise-free dynamics, by Newton's method from many starts."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, overload

import numpy as np
from numpy.typing import NDArray

from .._algebras.interval import bounds_of
from .._errors import InputError
from .._graph.functions import function_of
from .._models.base import Discrete, Dynamical
from .._models.distributions import Box
from .._models.markov import DMM
from .._results import Result, brief
from .._simulate.arguments import require_dynamical, view_starts
from .._validation import ArrayLike, Floats, as_array, as_count
from .affine_form import affine_form, as_norm
from .conditions import weight_norms
from .residual import Residual
from .roots import Root, classified, newton, size
from .steady_input import held_input

if TYPE_CHECKING:
    from .steady_states import SteadyStates

MOST_STATES = 512
_RELAXATIONS = 100
# The search goes on between those found for so many rounds, unless there are already many.
_ROUNDS, _MANY = 4, 100
_NUDGE, _SAME, _ROUNDING = 1e-11, 1e-4, 1e-14
# Farther out, a stretch where the residual is zero may be one where it cancels in rounding.
_FAR = 1e5


@dataclass(frozen=True, repr=False, eq=False)
class Equilibrium(Result):
    """A state that stays put when there is no noise. The mean of a DMM need not tend to it.

    Attributes
    ----------
    x, y : ndarray
    u : ndarray
        The input that is held.
    eigenvalues : ndarray of complex
        Of the Jacobian, the least stable first; per unit of the user's time for an ODE.
    attracts : bool or None
        None if the Jacobian cannot tell, as on a kink, where it is taken from one side.
    isolated : bool
        False on a line or a region of equilibria. A multiple root is isolated.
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
    u: Floats

    def __repr__(self) -> str:
        kind = {True: "attracting", False: "repelling", None: "marginal"}[self.attracts]
        return f"Equilibrium: {kind}{'' if self.isolated else ', not isolated'}, at {brief(self.x)}"


def _nudge(residual: Residual, x: Floats) -> Floats:
    """Enough to leave a kink, which may depend on any state. Else each keeps to its own unit."""
    return _NUDGE * (size(x) if residual.has_kinks else np.abs(x)) + 1e-100


def attracts_at(model: Dynamical, residual: Residual, root: Root) -> bool | None:
    """Only if the Jacobian says the same all around the root, and so on both sides of a kink."""
    signs = np.random.default_rng(0).standard_normal(len(root.x))
    nudge = signs * (4 * root.radius + _nudge(residual, root.x))
    jacobians = residual.jacobians(root.x + np.array([[0], [-1], [1]]) * nudge)
    values = np.linalg.eigvals(jacobians)
    # |1 + v|² - 1, without the loss of a small v.
    excess = 2 * values.real + np.abs(values) ** 2 * isinstance(model, Discrete)
    worst, scale = excess.max(axis=1), np.abs(values).max()
    is_smooth = np.abs(jacobians - jacobians[0]).max() <= _SAME * np.abs(jacobians).max()
    is_clear = abs(worst[0]) > 4 * np.ptp(worst) + _ROUNDING * scale
    return bool(worst[0] < 0) if root.isolated and is_smooth and is_clear else None


def _users_input(model: Dynamical, u: Floats) -> Floats:
    letters = model._letters
    return model._units.users_input(u) if letters is None else letters[int(u[0])]


def described(model: Dynamical, residual: Residual, root: Root, u: Floats, p: float) -> Equilibrium:
    """`u` is as the graph reads it."""
    x, bounds = root.x + 0.0, None
    # Exactly on a kink, the slopes of different neurons would be taken from different sides.
    nudge = _nudge(residual, x) * np.random.default_rng(0).standard_normal(len(x))
    values = np.linalg.eigvals(residual.jacobians((x - nudge)[None])[0]).astype(complex)
    if isinstance(model, Discrete):
        values, excess = values + 1, np.abs(values + 1)
    else:
        values, excess = values / (model._units.time or 1), values.real
    if isinstance(model, DMM):
        gain, offset = map(float, affine_form(model.mean, np.r_[x, u])._given(u).norms(p))
        bounds = offset / (1 + gain), offset / (1 - gain) if gain < 1 else np.inf
    ranked, attracts = (
        values[np.argsort(-excess, kind="stable")],
        attracts_at(model, residual, root),
    )
    y, held = model._output_of(x, u), _users_input(model, u)
    return Equilibrium(x, y, ranked, attracts, root.isolated, bounds, held)


def _relaxed(model: Dynamical, residual: Residual, x: Floats) -> Floats:
    """After a while of the dynamics, which finds an attractor where Newton's method may not."""
    rates = np.abs(residual.jacobians(x)).sum(axis=2).max(axis=1, keepdims=True)
    step = 1 if isinstance(model, Discrete) else 1 / np.maximum(rates, 1e-290)
    for _ in range(_RELAXATIONS):
        x = x + step * residual(x)
    return x


def _is_contraction(model: Dynamical) -> bool:
    """Whether the product of a DMM's weight norms and slopes shows that its mean is one."""
    if not isinstance(model, DMM):
        return False
    slopes = [np.abs(bounds_of(function_of(layer[2])).slopes).max() for layer in model.mean._layers]
    return bool(np.prod(slopes) * weight_norms(model.mean, model.dim, 2).prod() < 0.999)


def _spread_starts(n: int) -> tuple[Floats, Floats]:
    """Of usual sizes, and of very small and large ones. Some are positive, for logs and roots."""
    rng, count = np.random.default_rng(0), int(np.clip(16384 / n**2, 2, 256))
    usual, wide = (
        np.geomspace(least, most, number)[:, None] * rng.standard_normal((number, n))
        for least, most, number in ((0.1, 100, count), (1e-9, 1e9, count // 2))
    )
    usual[::4], wide[::2] = np.abs(usual[::4]), np.abs(wide[::2])
    # States need not share a unit.
    wide[::3] = rng.permuted(wide[::3], axis=0)
    return usual, wide


def _between(known: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Saddles lie between attractors, and units that are nearly apart combine their equilibria."""
    first, second = known[rng.integers(len(known), size=(2, count))]
    shares = rng.choice([0, 0.5, 1], first.shape)
    shares[::2] = rng.uniform(size=(len(shares[::2]), 1))
    return np.asarray(first + shares * (second - first))


@np.errstate(all="ignore")
def equilibria_under(
    model: Dynamical, u: Floats, starts: Floats, p: float = 2
) -> tuple[Equilibrium, ...]:
    """`u` is as the graph reads it."""
    residual, (usual, wide) = Residual.of(model, u), _spread_starts(model.dim)
    guesses = np.vstack([np.zeros(model.dim), model.x0, starts])
    guesses = np.unique(guesses[np.isfinite(size(guesses))], axis=0)
    # A contraction has exactly one equilibrium.
    if _is_contraction(model) and (
        found := classified(residual, newton(residual, guesses), np.inf)
    ):
        return (described(model, residual, found[0], u, p),)
    relaxed = _relaxed(model, residual, np.vstack([model.x0, usual[::8]]))
    roots = newton(residual, np.vstack([guesses, usual, relaxed[size(relaxed) < _FAR], wide]))
    reach = max(_FAR, 10 * float(size(model.x0)))
    found, rng = classified(residual, roots, reach), np.random.default_rng(0)
    for _ in range(_ROUNDS):
        if not 1 < len(known := np.array([root.x for root in found])) < _MANY:
            break
        roots = newton(residual, _between(known, len(usual), rng))
        if len(found := classified(residual, np.vstack([known, roots]), reach)) <= len(known):
            break
    return tuple(described(model, residual, root, u, p) for root in found)


def require_few_states(model: Dynamical) -> None:
    if model.dim > MOST_STATES:
        raise InputError(f"model has {model.dim:,} states, and the most is {MOST_STATES}.")


@overload
def equilibria(
    model: Dynamical, u: Box, x0: ArrayLike | None = None, *, p: float = 2, points: int = ...
) -> "SteadyStates": ...
@overload
def equilibria(
    model: Dynamical, u: ArrayLike | None = None, x0: ArrayLike | None = None, *, p: float = 2
) -> tuple[Equilibrium, ...]: ...
def equilibria(
    model: Dynamical,
    u: ArrayLike | Box | None = None,
    x0: ArrayLike | None = None,
    *,
    p: float = 2,
    points: int = 101,
) -> "tuple[Equilibrium, ...] | SteadyStates":
    """Search for equilibria under a constant input. There may be others than those found.

    Parameters
    ----------
    model : any model with a state
    u : array_like of shape (m,), or Box, optional
        A box gives the steady-state curve. Each of its channels moves in turn, while the others
        stay at their middles.
    x0 : array_like, shape (n,) or (batch, n), optional
        Guesses, tried beside up to 400 fixed ones of sizes from 10⁻⁹ to 10⁹, most of them near 1.
    p : {1, 2, math.inf}
        The norm of a DMM's `norm_bounds`.
    points : int
        For a box, the fewest points on a branch that crosses it.

    Returns
    -------
    tuple of Equilibrium, or SteadyStates for a box
        The smallest first. Of those that are not isolated, only one is listed.
    """
    require_dynamical(model)
    model._require_time_invariance("it need have no equilibria")
    require_few_states(model)
    starts = np.atleast_2d(model.x0 if x0 is None else as_array(view_starts(x0, model.dim), "x0"))
    if isinstance(u, Box):
        # That module builds on this one.
        from .steady_states import steady_states

        return steady_states(model, u, starts, as_norm(p), as_count(points, "points", 11, 10**5))
    held = held_input(model, u)
    found = equilibria_under(model, model._graph_input(held), starts, as_norm(p))
    return tuple(replace(point, u=held) for point in found)
