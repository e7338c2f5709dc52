"""Score Gaussian predictions of the measurements."""

import numpy as np

from .._graph import nodes
from .._validation import Floats
from .predictors import Score
from .unknowns import Unknowns


class Gaussians:
    """The read-out gives each output's mean, and then the logarithm of each one's variance.

    The `sensors`' standard deviations are the last argument, unless they are known.
    """

    def __init__(self, unknowns: Unknowns, known: Floats | None) -> None:
        outputs, self.arguments = unknowns.model._outputs, list(unknowns.arguments.values())
        self._signless = unknowns.signless_places
        self.may_be_exact = np.ones(outputs, bool) if known is None else known == 0
        if known is None:
            self.arguments.append(nodes.argument(outputs, "direction", "sensors"))
            self._signless = np.r_[self._signless, unknowns.size : unknowns.size + outputs]
        self.sensors = self.arguments[-1] if known is None else nodes.constant(known)

    def score(self, predictions: Floats, measured: Floats) -> Score:
        """The curvatures are Fisher's, but are raised where an error is far beyond its variance."""
        is_there, (means, logs) = ~np.isnan(measured), np.hsplit(predictions, 2)
        errors, precisions = np.where(is_there, means - measured, 0), is_there * np.exp(-logs)
        squares = errors**2 * precisions
        return Score(
            (squares + is_there * logs).sum(axis=1) / 2,
            np.hstack([errors * precisions, (is_there - squares) / 2]),
            np.hstack([precisions, is_there * np.maximum(0.5, squares / 20)]),
        )

    def level(self, loss: float, count: int) -> float:
        return 2 * loss / count

    def offset(self, loss: float, count: int) -> float:
        return 100 * abs(loss) + 1e4 * count

    def bends(self, vector: Floats, gradient: Floats) -> Floats:
        """A deviation acts by its square, which the Jacobian misses as the deviation nears zero."""
        found, places = np.zeros(len(vector)), self._signless[vector[self._signless] != 0]
        found[places] = np.maximum(gradient[places] / vector[places], 0)
        return found
