"""What predicts the measurements, and how its predictions are scored."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from .._graph.nodes import Argument
from .._simulate.gradients.recursion import Pointwise, Recursion
from .._simulate.gradients.runge_kutta import runge_kutta_step
from .._validation import Floats
from .differences import Differences
from .records import Record
from .unknowns import Unknowns


class Score(NamedTuple):
    """Each row's loss; its slope by each prediction; a positive stand-in for its curvature."""

    losses: Floats
    slopes: Floats
    curvatures: Floats


class Predictor(Protocol):
    """The `recursion`'s state begins with the model's, and any further entries start at zero."""

    arguments: list[Argument]
    recursion: Any
    readout: Pointwise
    size: int
    has_jacobian: bool

    def columns(self, record: Record) -> tuple[Floats, Floats]:
        """What the recursion reads at each step, and what the read-out reads at each state."""

    def score(self, predictions: Floats, measured: Floats) -> Score: ...

    def level(self, loss: float, count: int) -> float:
        """Minus twice the log-likelihood for each of `count` measurements, but for a constant."""

    def offset(self, loss: float, count: int) -> float:
        """What to add to this loss and all lower ones, so that they pass for sums of squares."""

    def bends(self, vector: Floats, gradient: Floats) -> Floats | float:
        """Curvature along each unknown that the Jacobian cannot show."""


class Integrator(NamedTuple):
    method: str
    rtol: float = 0.0


DIFFERENCES = Integrator("differences")


class FreeRun:
    """The model's own path, scored by half the squared errors in units of `deviations`."""

    has_jacobian = True

    def __init__(
        self,
        unknowns: Unknowns,
        deviations: Floats,
        integrator: Integrator | None = None,
        ramps: bool = False,
        state_size: float = 1.0,
    ) -> None:
        self.arguments, self.size = list(unknowns.arguments.values()), unknowns.model.dim
        self.recursion: Any
        if integrator is None:
            self.recursion = Recursion(unknowns.noise_free, self.arguments)
        elif integrator is DIFFERENCES:
            self.recursion = Differences(unknowns, state_size)
        else:
            method, rtol = integrator
            tolerances = {"rtol": rtol, "atol": 1e-2 * rtol * state_size}
            step = runge_kutta_step(unknowns.equations, method, ramps=ramps, **tolerances)
            self.recursion = Recursion(step, self.arguments)
        self.readout = Pointwise(unknowns.readout, self.arguments)
        self.deviations, self._ramps = deviations, ramps

    def columns(self, record: Record) -> tuple[Floats, Floats]:
        held = record.inputs[:-1]
        if record.lengths is None:
            return held, record.inputs
        slopes = [np.zeros_like(held) if record.slopes is None else record.slopes] * self._ramps
        return np.column_stack([held, *slopes, record.lengths]), record.inputs

    def score(self, predictions: Floats, measured: Floats) -> Score:
        is_gap = np.isnan(measured)
        errors = np.where(is_gap, 0, predictions - measured) / self.deviations
        curvatures = ~is_gap / self.deviations**2
        return Score(
            np.einsum("ij,ij->i", errors, errors) / 2, errors / self.deviations, curvatures
        )

    def level(self, loss: float, count: int) -> float:
        return float(np.log(loss))

    def offset(self, loss: float, count: int) -> float:
        return 0

    def bends(self, vector: Floats, gradient: Floats) -> float:
        return 0
