"""Score Gaussian predictions of the measurements."""

import numpy as np

from .._graph import nodes
from .._validation import Floats
from .predictors import Score
from .records import Record
from .unknowns import Unknowns

# No prediction is surer than this share of its output's spread.
_LEAST_DEVIATION = 1e-6
_FIRST_ROWS = 8


class Gaussians:
    """The read-out gives each output's mean, and then the logarithm of each one's variance.

    The `sensors`' standard deviations are the last argument, unless they are known.
    """

    has_jacobian = True

    def __init__(self, unknowns: Unknowns, known: Floats | None, spreads: Floats) -> None:
        outputs, self.arguments = unknowns.model._outputs, list(unknowns.arguments.values())
        self._signless = unknowns.signless_places
        self._dim, self._spreads = unknowns.model.dim, spreads
        self._may_be_exact = np.ones(outputs, bool) if known is None else known == 0
        if known is None:
            self.arguments.append(nodes.argument(outputs, "direction", "sensors"))
            self._signless = np.r_[self._signless, unknowns.size : unknowns.size + outputs]
        self.sensors = self.arguments[-1] if known is None else nodes.constant(known)

    def least_variances(self, record: Record) -> Floats:
        """A start that hit the first rows exactly would make their likelihood endless.

        So until the noise has reached every state, a prediction is no surer than a tenth of the
        output's spread, unless the sensor is known to have noise.
        """
        deviations = np.tile(_LEAST_DEVIATION * self._spreads, (record.steps + 1, 1))
        deviations[: min(self._dim, _FIRST_ROWS)] += 0.1 * self._spreads * self._may_be_exact
        return deviations**2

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
