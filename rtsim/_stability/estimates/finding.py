"""What an estimate concludes, and the witness that a user can simulate."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._models.base import Dynamical
from ..._models.signal import Signal
from ..._results import Estimate, brief
from ..._validation import Floats
from .inputs import Inputs

_WITNESS_ROWS = 8192


class Witness(NamedTuple):
    """A start `x0` and an input `u` that make a model grow, as `simulate` and `sample` take them.

    `u` is None for a model without inputs, an array if it is held, and else a periodic `Signal`.
    """

    x0: Floats
    u: Floats | Signal | None

    def __str__(self) -> str:
        if self.u is None:
            return f"x0 = {brief(self.x0)}"
        u = "switching periodically" if isinstance(self.u, Signal) else f"held at {brief(self.u)}"
        return f"x0 = {brief(self.x0)}, with u {u}"


class Lead(NamedTuple):
    """The start and the cycle of inputs that grew most, as the model's graph reads them."""

    x0: Floats
    cycle: Floats
    # The model time for which each row of the cycle is held.
    dt: float = 1

    def witness(self, model: Dynamical, inputs: Inputs) -> Witness:
        if not model._inputs:
            return Witness(self.x0, None)
        if inputs.letters is None or inputs.users_letters is None:
            # The way back to the user's units must not round a corner out of the box.
            inward = 0 if model._units.u is None else 1e-12 * (inputs.middle - self.cycle)
            cycle = model._units.users_input((self.cycle + inward)[:, : model._inputs])
        else:
            distances = np.abs(self.cycle[:, None] - inputs.letters).sum(axis=2)
            cycle = inputs.users_letters[distances.argmin(axis=1)]
        if len(cycle) == 1:
            return Witness(self.x0, cycle[0])
        values = np.tile(cycle, (-(-_WITNESS_ROWS // len(cycle)), 1))
        t = self.dt * (model._units.time or 1) * np.arange(len(values))
        return Witness(self.x0, Signal(t, values))


class Fastest(NamedTuple):
    """The growth per step that a search found, and the states and the inputs that have it."""

    growth: Estimate
    # As `settled_trend` gives it.
    trend: int
    leaders: Floats
    cycle: Floats
    met_nan: bool


class Finding(NamedTuple):
    growth: Estimate
    verdict: str
    reason: str
    lead: Lead
    # From the radius of the sampled paths, the ‖x‖ beyond that at which growth sets in.
    onset: Callable[[float], float | None] = lambda nearest: None
    # Whether nothing that paths do near the start can speak against it.
    is_exact: bool = False
