"""The inputs that a verdict must cover, and periodic schedules of them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._validation import Floats, Integers

_LONGEST_DWELL = 256
_LONG = 1000


class Schedules(NamedTuple):
    """Member i holds each of ``values[i, : periods[i]]`` for ``dwells[i]`` steps, over and over."""

    values: Floats
    periods: Integers
    dwells: Integers

    @staticmethod
    def held(values: Floats) -> "Schedules":
        ones = np.ones(len(values), np.int64)
        return Schedules(values[:, None], ones, ones)

    def of(self, members: Integers) -> "Schedules":
        return Schedules(self.values[members], self.periods[members], self.dwells[members])

    def rows(self, first: int, steps: int) -> Floats:
        """Shaped (members, steps, m); a single row serves where all inputs are held."""
        steps = steps if self.periods.max() > 1 else 1
        slots = np.arange(first, first + steps) // self.dwells[:, None] % self.periods[:, None]
        return np.take_along_axis(self.values, slots[..., None], axis=1)

    def cycle(self, member: int, first: int = 0) -> Floats:
        """One period of a member's input, from a step on."""
        own = self.of(np.array([member]))
        cycle: Floats = own.rows(first, own.periods[0] * own.dwells[0])[0]
        return cycle if np.ptp(cycle, axis=0).any() else cycle[:1]


@dataclass(frozen=True)
class Inputs:
    """As the model's graph reads them: all between two corners, or only some letters."""

    corners: Floats
    letters: Floats | None = None
    # The same letters, as a user writes them.
    users_letters: Floats | None = None

    def over_long_times(self) -> "Inputs":
        """The last channel is the time, and a verdict concerns far more of it than any run."""
        corners = self.corners.copy()
        corners[1, -1] += _LONG * max(np.ptp(corners[:, -1]), 1)
        return Inputs(corners)

    @property
    def vary(self) -> bool:
        return bool(np.ptp(self.corners, axis=0).any())

    @property
    def middle(self) -> Floats:
        middle: Floats = self.corners.mean(axis=0) if self.letters is None else self.letters[0]
        return middle

    def drawn(self, count: int, rng: np.random.Generator) -> Floats:
        """Every letter in turn; or the ends, the middle, and random corners and inner points."""
        if self.letters is not None:
            return self.letters[np.resize(rng.permutation(len(self.letters)), count)]
        low, high = self.corners
        shares = rng.random((count, len(low)))
        shares[::2] = shares[::2].round()
        shares[:3] = np.array([[0], [1], [0.5]])[:count]
        values: Floats = np.where(shares == 1, high, low + shares * (high - low))
        return values

    def switched(self, count: int, rng: np.random.Generator) -> Schedules:
        """A third are held. The others go round two to four inputs, quickly or slowly."""
        values = np.stack([rng.permutation(self.drawn(count, rng)) for _ in range(4)], axis=1)
        values[:, 0] = self.drawn(count, rng)
        periods = np.where(np.arange(count) < count // 3, 1, rng.choice([2, 2, 3, 4], count))
        dwells = (_LONGEST_DWELL ** (rng.random(count) ** 2)).astype(np.int64)
        return Schedules(values, periods, dwells)


NO_INPUTS = Inputs(np.empty((2, 0)))
