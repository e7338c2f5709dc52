"""Empirical Gramians: how close a model is to one that is unreachable or unobservable."""

from dataclasses import dataclass

import numpy as np

from ..._errors import quietly
from ..._models.base import Continuous
from ..._models.signal import Signal
from ..._results import Result, brief
from ..._simulate.simulate import simulate
from ..._validation import Floats
from ..ranks.budget import Budget, Overrun
from .inputs import Inputs

_INPUTS, _NUDGE, _MOST_STEPS = 8, 1e-4, 20_000
_TIMES_SKIPPED, _STATES_AT_ONCE = 4, 16
_SHORTER_BY = (1, 1 / 8, 1 / 64, 1 / 512)


@dataclass(frozen=True, repr=False, eq=False)
class Gramians(Result):
    """Means over time and over random inputs, up to `horizon`. They are estimates, not ranks.

    Attributes
    ----------
    reachability : ndarray, shape (n, n)
        Of ``(x - x0)(x - x0)ᵀ``.
    observability : ndarray, shape (n, n)
        Of ``SᵀS``, with S the derivative of y by the start.
    reachability_margin, observability_margin : float
        The root of the least eigenvalue over the greatest: 0 if a direction is lost.
    least_reachable, least_observable : ndarray, shape (n,)
        The directions that come closest to being lost.
    hankel_values : ndarray, shape (n,)
        The roots of the eigenvalues of their product, in y's units, the largest first.
    """

    reachability: Floats
    observability: Floats
    reachability_margin: float
    observability_margin: float
    least_reachable: Floats
    least_observable: Floats
    hankel_values: Floats
    horizon: float

    def __repr__(self) -> str:
        return (
            f"Gramians to t = {self.horizon:g}: the weakest direction is reached "
            f"{self.reachability_margin:.2g} and seen {self.observability_margin:.2g} as much as "
            f"the strongest\n  Hankel values {brief(self.hankel_values)}"
        )


def _root(rows: Floats, count: int) -> Floats:
    """A square R with ``RᵀR = rowsᵀ rows / count``; forming the product would halve the digits."""
    padded = np.vstack([rows, np.zeros((rows.shape[1],) * 2)])
    return np.asarray(np.linalg.qr(padded, mode="r") / np.sqrt(count))


def _weakest(root: Floats) -> tuple[float, Floats]:
    _, values, directions = np.linalg.svd(root)
    return float(values[-1] / values[0]) if values[0] else 0.0, directions[-1]


def _measure(model: Continuous, t: Floats, u: Signal | None, budget: Budget) -> Gramians | None:
    """None if a path fails."""
    n = model.dim
    inputs = (
        [None]
        if u is None
        else [
            Signal(*member)
            for member in zip(np.broadcast_to(u.t, u.values.shape[:2]), u.values, strict=True)
        ]
    )
    steps = _MOST_STEPS + (0 if u is None else 10 * u.t.shape[-1])
    nudges = _NUDGE * np.maximum(1, np.abs(model.x0))
    moves, slopes = [], []
    for signal in inputs:
        columns = []
        for first in range(0, n, _STATES_AT_ONCE):
            budget.check()
            offsets = np.diag(nudges)[first : first + _STATES_AT_ONCE]
            starts = model.x0 + np.vstack([offsets, -offsets])
            runs = simulate(model, t, signal, starts, rtol=1e-10, atol=1e-12, max_steps=steps)
            if not runs.ok:
                return None
            columns.append(np.subtract(*np.split(runs.y, 2)).reshape(len(offsets), -1))
        slopes.append(_root(np.vstack(columns).T / (2 * nudges), len(t)))
        moves.append(simulate(model, t, signal, max_steps=steps).x - model.x0)
    reached, seen = (
        _root(np.vstack(moves), len(t) * len(moves)),
        _root(np.vstack(slopes), len(slopes)),
    )
    grams = reached.T @ reached, seen.T @ seen
    if not np.isfinite(grams).all():
        return None
    (reach_margin, unreached), (sight_margin, unseen) = _weakest(reached), _weakest(seen)
    hankel = np.asarray(np.linalg.svd(seen @ reached.T, compute_uv=False), float)
    return Gramians(
        *grams, reach_margin, sight_margin, unreached, unseen, hankel, float(t[-1] - t[0])
    )


def gramians_of(
    model: Continuous, inputs: Inputs, rng: np.random.Generator, budget: Budget
) -> Gramians:
    """Where paths blow up, the horizon is cut."""
    u, times = inputs.draw(_INPUTS, rng), inputs.times[::_TIMES_SKIPPED]
    budget.check(
        20 * model.dim**3, 8 * model.dim * (4 * len(times) * model._outputs + 20 * model.dim)
    )
    with quietly(), np.errstate(all="ignore"):
        for share in _SHORTER_BY:
            if found := _measure(model, times[0] + share * (times - times[0]), u, budget):
                return found
    raise Overrun("its paths blow up at once, or are too stiff to follow")
