"""Limited-memory BFGS for barrier functions. SciPy's line search stops at an infinite value."""

from collections import deque
from collections.abc import Callable

import numpy as np

from ..._validation import Floats

Objective = Callable[[Floats], tuple[float, Floats]]
_MEMORY, _SUFFICIENT = 20, 1e-4


def _direction(gradient: Floats, pairs: deque[tuple[Floats, Floats, float]]) -> Floats:
    """The two loops of Nocedal, "Updating quasi-Newton matrices with limited storage"."""
    if not pairs:
        return np.asarray(-0.1 / np.linalg.norm(gradient) * gradient)
    direction, shares = -gradient, []
    for step, change, curvature in reversed(pairs):
        shares.append(step @ direction / curvature)
        direction -= shares[-1] * change
    direction *= pairs[-1][2] / (pairs[-1][1] @ pairs[-1][1])
    for step, change, curvature in pairs:
        direction += (shares.pop() - change @ direction / curvature) * step
    return direction


def descend(objective: Objective, x: Floats, evaluations: int, enough: float = -np.inf) -> Floats:
    """It stops early once the value is below `enough`."""
    (value, gradient), pairs = objective(x), deque[tuple[Floats, Floats, float]](maxlen=_MEMORY)
    step = _direction(gradient, pairs)
    for _ in range(evaluations):
        if value < enough or not gradient @ step < 0:
            break
        trial, slope = objective(x + step)
        if not trial <= value + _SUFFICIENT * (gradient @ step):
            step = step / 4
            continue
        if (curvature := float(step @ (slope - gradient))) > 0:
            pairs.append((step, slope - gradient, curvature))
        x, value, gradient = x + step, trial, slope
        step = _direction(gradient, pairs)
    return x
