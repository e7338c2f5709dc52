"""Tell whether stiffness is what held an explicit method back."""

from typing import Any

import numpy as np
import scipy

from .._engine import _kernels
from .._graph import nodes
from .._models.base import Continuous
from .._validation import Floats
from .implicit import MAX_STEPS, OK, directional_derivative
from .methods import Stepping

# A run that tries this many steps is looked into, even if it ends well.
SUSPECT_STEPS = 100_000
_MOST_DENSE_STATES, _PROBING_STEPS = 256, 200


def _fastest_decay(field: nodes.Graph, x: Floats, u: Floats) -> float:
    """The greatest size of an eigenvalue of the Jacobian that decays rather than oscillates."""
    along, n = directional_derivative(field), len(x)
    try:
        if n <= _MOST_DENSE_STATES:
            spectrum = np.linalg.eigvals(along(x, u, np.eye(n)))
        else:
            jacobian = scipy.sparse.linalg.LinearOperator(
                (n, n), lambda v: along(x, u, v.reshape(1, n))[0], dtype=np.float64
            )
            start = np.cos(np.arange(n))
            spectrum = scipy.sparse.linalg.eigs(jacobian, 1, v0=start, tol=0.01, maxiter=50)[0]
    except (np.linalg.LinAlgError, scipy.sparse.linalg.ArpackError):
        return 0.0
    return float(np.abs(spectrum[spectrum.real < -0.1 * np.abs(spectrum)]).max(initial=0))


def stiffness_of(
    model: Continuous, stepping: Stepping, settings: tuple[Any, ...], arrays: Any, member: int
) -> list[str]:
    """Run a member again to where it got, and then set its next steps against the Jacobian."""
    times, state, switches, values = (own[member % len(own)][None] for own in arrays[:4])
    (reached, _), (status, steps) = (own[:, member] for own in arrays[5:7])
    x, reals, counts = np.empty((1, 2, model.dim)), np.empty((2, 1)), np.empty((2, 1), np.int64)

    def advance(begin: float, end: float, start: Floats, most: int) -> None:
        span = np.array([[begin, end]])
        job: Any = (*settings[:3], most, span, start, switches, values, x, reals, counts)
        _kernels.Integrator(*stepping, *job).run(0, 1, None)

    begin, end = times[0, 0], times[0, -1]
    if status not in (OK, MAX_STEPS) or not reached > begin:
        return []
    advance(begin, middle := begin + 0.9 * (reached - begin), state, 2 * steps)
    if not np.isfinite(state := x[:, 1].copy()).all():
        return []
    advance(middle, end, state, _PROBING_STEPS)
    held = values[0, switches[0].searchsorted(middle, "right") - 1]
    decay = settings[0] * _fastest_decay(model._field, state[0], held)
    step = (reals[0, 0] - middle) / max(counts[1, 0], 1)
    # A mode that mattered would need steps well within its time constant.
    if not decay * step > 1:
        return []
    return [
        f"The model is stiff: a mode that decays within {1 / decay:.2g} held the steps to about "
        f"{step:.2g}. rt.simulate is spared that with method='radau' or 'lsoda'."
    ]
