"""Random inputs that are like a given one."""

from typing import Any

import numpy as np

from ..._models.base import Continuous
from ..._models.distributions import Box
from ..._models.signal import Signal
from ..._simulate.arguments import box_corners, switched_input
from ..._validation import Floats

# In units of model time; a random input takes a new value after each.
HORIZON = 32
_MOST_TIMES, _BLOCKS = 257, 6


class Inputs:
    """A signal is cut into blocks and resampled. A box or an alphabet switches at random."""

    def __init__(self, model: Continuous, u: Any, letters: Floats | None) -> None:
        self._model, self._letters, self._box = model, letters, None
        unit, self.given = model._units.time or 1, None
        self.times = np.linspace(0, HORIZON * unit, _MOST_TIMES)
        self._switches = unit * np.arange(HORIZON)
        if isinstance(u, Box):
            self._box = box_corners(model, u)
        elif isinstance(u, Signal) and u.t.shape[-1] > 1:
            first, last = u.t[..., 0].max(), u.t[..., -1].max()
            self.times, self.given = np.linspace(first, last, _MOST_TIMES), u
            switched_input(model, u, self.times)
        elif u is not None:
            held = u if isinstance(u, Signal) else None
            switched_input(model, u, self.times if held is None else held.t.max() + self.times)
            self._letters = np.reshape(u if held is None else held.values, (-1, model._inputs))
        elif letters is None and model._units.trained_on is not None:
            self._box = box_corners(model, model._units.trained_on)

    def draw(self, count: int, rng: np.random.Generator) -> Signal | None:
        model, shape = self._model, (count, HORIZON, self._model._inputs)
        if not model._inputs:
            return None
        if self.given is not None:
            return self._resampled(self.given, count, rng)
        if self._box is not None:
            return Signal(self._switches, rng.uniform(self._box[0], self._box[1], shape))
        if self._letters is not None:
            return Signal(self._switches, rng.choice(self._letters, shape[:2]))
        return Signal(self._switches, model._units.users_input(rng.standard_normal(shape)))

    def _resampled(self, u: Signal, count: int, rng: np.random.Generator) -> Signal:
        rows = u.t.shape[-1]
        t, values = np.atleast_2d(u.t), u.values.reshape(-1, *u.values.shape[-2:])
        durations = np.column_stack([np.diff(t), t[:, -1] - t[:, -2]])
        block = np.arange(rows) * _BLOCKS // rows
        member = rng.integers(max(len(t), len(values)), size=(count, _BLOCKS))[:, block]
        row = (np.arange(rows) + rng.integers(rows, size=(count, _BLOCKS))[:, block]) % rows
        lengths = durations[member % len(t), row]
        starts = self.times[0] + (np.cumsum(lengths, axis=1) - lengths)
        return Signal(starts, values[member % len(values), row])
