"""Limited-memory BFGS for barrier functions. SciPy's line search stops at an infinite value."""

from collections.abc import Callable

import numpy as np

from ..._validation import Floats

Objective = Callable[[Floats], tuple[float, Floats]]
_MEMORY, _SUFFICIENT = 20, 1e-4


class _Memory:
    """The latest steps and the changes of the gradient over them.

    It has the compact form of Byrd, Nocedal and Schnabel, "Representations of quasi-Newton matrices
    and their use in limited memory methods", which needs no loop over the pairs.
    """

    def __init__(self, size: int) -> None:
        self._steps, self._changes = np.zeros((2, _MEMORY, size))
        self._curvatures, self._count, self._scale = np.zeros(_MEMORY), 0, 0.0
        # Of the triangle that holds each step times each change that is no older.
        self._inverse = np.zeros((_MEMORY, _MEMORY))

    def add(self, step: Floats, change: Floats) -> None:
        if not (curvature := float(step @ change)) > 0:
            return
        oldest, inverse = self._count % _MEMORY, self._inverse
        inverse[oldest] = inverse[:, oldest] = 0
        inverse[:, oldest] = inverse @ (self._steps @ change) / -curvature
        inverse[oldest, oldest], self._curvatures[oldest] = 1 / curvature, curvature
        self._steps[oldest], self._changes[oldest] = step, change
        self._count, self._scale = self._count + 1, float(curvature / (change @ change))

    def direction(self, gradient: Floats) -> Floats:
        if not self._count:
            return np.asarray(-0.1 / np.linalg.norm(gradient) * gradient)
        shares = self._inverse @ (self._steps @ gradient)
        start = self._scale * (shares @ self._changes - gradient)
        corrections = (self._curvatures * shares + self._changes @ start) @ self._inverse
        return np.asarray(start - corrections @ self._steps)


def descend(objective: Objective, x: Floats, evaluations: int, enough: float = -np.inf) -> Floats:
    """It stops early once the value is below `enough`."""
    (value, gradient), memory = objective(x), _Memory(len(x))
    step = memory.direction(gradient)
    for _ in range(evaluations):
        if value < enough or not (expected := gradient @ step) < 0:
            break
        trial, slope = objective(moved := x + step)
        if not trial <= value + _SUFFICIENT * expected:
            step = step / 4
            continue
        memory.add(step, slope - gradient)
        x, value, gradient = moved, trial, slope
        step = memory.direction(gradient)
    return x
