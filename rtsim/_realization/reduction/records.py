"""Batches of inputs with a row for each step, like a given input."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._models.base import Continuous, Discrete
from ..._models.distributions import Box, Uniform
from ..._models.signal import Signal
from ..._simulate.arguments import (
    SwitchedInput,
    box_corners,
    input_rows,
    switched_input,
    whole_input,
)
from ..._validation import Floats, Integers, as_array
from .inputs import HORIZON

FEWEST_ROWS, MOST_ROWS = 256, 2048
_ROWS_PER_UNIT = FEWEST_ROWS // HORIZON
_BLOCKS, _HOLDS = 6, 4
# Draws reach this share beyond a box and are clipped, so that its faces are tried.
_BEYOND_BOX = 0.1


@dataclass(frozen=True, eq=False)
class Records:
    """`u` is ``(batch, steps + 1, ·)``, as the graphs read it, and `noise` has a row for each step.

    A continuous model's rows are `length` apart in its own time, and `drive` is its whole input.
    """

    u: Floats
    noise: Floats
    length: float
    drive: SwitchedInput | None

    @property
    def steps(self) -> int:
        return int(self.u.shape[1]) - 1

    def with_opposite_noise(self, deviates: int, rng: np.random.Generator) -> "Records":
        """Each record three times: without noise, with some, and with its negative."""
        noise = rng.standard_normal((len(self.u), self.steps, deviates))
        all_three = np.concatenate([0 * noise, noise, -noise])
        return replace(self, u=np.tile(self.u, (3, 1, 1)), noise=all_three)


class RecordSource:
    """A series is cut into blocks and resampled. A box or an alphabet switches at random."""

    def __init__(self, model: Continuous | Discrete, u: Any, letters: Floats | None) -> None:
        self._model, self._start, self._is_uniform = model, 0.0, isinstance(u, Uniform)
        self._length = 1 if isinstance(model, Discrete) else 1 / _ROWS_PER_UNIT
        self._box = model._graph_input(box_corners(model, u)) if isinstance(u, Box) else None
        self._letters = None if letters is None else model._graph_input(letters)
        self.given: Records | None = None
        if u is None or isinstance(u, Box):
            return
        values = self._stepped(model, u) if isinstance(model, Discrete) else self._sampled(model, u)
        if values.shape[1] == 1:
            self._letters = values[:, 0]
        elif self.given is None:
            self.given = self._records(values)

    @property
    def is_one_record(self) -> bool:
        """Whether all draws are the same."""
        is_held = self.given is None and self._box is None and len(self._held_values) == 1
        return is_held or not self._model._inputs

    @property
    def _held_values(self) -> Floats:
        return np.empty((1, 0)) if self._letters is None else self._letters

    def _stepped(self, model: Discrete, u: Any) -> Floats:
        drive, rows = whole_input(model, u), input_rows(model, u) or 1
        self._start = drive.start_time / drive.step_length
        values = drive.values[:, :rows, : model._inputs]
        return values if rows == 1 else np.concatenate([values, values[:, -1:]], axis=1)

    def _sampled(self, model: Continuous, u: Any) -> Floats:
        """On an even grid, which has each of an even signal's times."""
        u = u if isinstance(u, Signal) else as_array(u, "u")
        is_series = isinstance(u, Signal) and u.t.shape[-1] > 1
        first, last = (u.t[..., 0].max(), u.t.max()) if isinstance(u, Signal) else (0.0, 0.0)
        drive, unit = switched_input(model, u, np.array([first, last + 1])), model._units.time or 1
        self._start = first / unit
        if not is_series:
            return drive.values[..., : model._inputs]
        # The last value lasts as long as the others, and a fit must also hold between them.
        given = u.t.shape[-1]
        last += (last - first) / (given - 1)
        t = np.linspace(first, last, given * max(-(-FEWEST_ROWS // given), 2) + 1)
        self._length, just_after = (t[1] - t[0]) / unit, t + 1e-6 * (t[1] - t[0])
        slopes = np.zeros_like(drive.values) if drive.slopes is None else drive.slopes
        members = []
        for i in range(max(len(drive.switches), len(drive.values))):
            switches, values, rates = (
                a[i % len(a)] for a in (drive.switches, drive.values, slopes)
            )
            rows = switches.searchsorted(just_after, "right") - 1
            members.append(values[rows] + rates[rows] * (t - switches[rows])[:, None])
        sampled = np.array(members)[..., : model._inputs]
        exact = drive._replace(
            switches=(drive.switches - first) / unit, slopes=unit * slopes if slopes.any() else None
        )
        self.given = replace(self._records(sampled), drive=exact)
        return sampled

    def _records(self, values: Floats) -> Records:
        (count, rows, _), slopes = values.shape, None
        elapsed = self._length * np.arange(rows, dtype=float)
        if self._model._reads_time:
            time = np.broadcast_to(self._start + elapsed[:, None], (count, rows, 1))
            values = np.concatenate([values, time], axis=2)
            slopes = np.concatenate([0 * values[..., :-1], np.ones_like(time)], axis=2)
        values, drive = np.ascontiguousarray(values), None
        if isinstance(self._model, Continuous):
            drive = SwitchedInput(elapsed[None], values, True, slopes)
        return Records(values, np.empty((count, rows - 1, 0)), self._length, drive)

    def among(self, records: Records, members: Integers) -> Records:
        return self._records(records.u[members, :, : self._model._inputs])

    def draw(self, count: int, steps: int, rng: np.random.Generator) -> Records:
        shape = count, steps + 1, self._model._inputs
        if self.given is not None:
            return self._records(_like(self.given.u[..., : shape[2]], count, steps + 1, rng))
        if self._box is not None:
            beyond = 0 if self._is_uniform else _BEYOND_BOX * np.ptp(self._box, axis=0)
            values = rng.uniform(self._box[0] - beyond, self._box[1] + beyond, shape)
            values = np.clip(values, *self._box)
        else:
            values = self._held_values[rng.integers(len(self._held_values), size=shape[:2])]
        # A box stands for any input within it, so some draws are quick and some slow.
        holds = np.resize(np.geomspace(1, steps / 4, _HOLDS).astype(int), count)
        if self._is_uniform:
            holds[:] = round(1 / self._length)
        rows = np.arange(steps + 1) // holds[:, None]
        return self._records(values[np.arange(count)[:, None], rows])


def _like(series: Floats, count: int, rows: int, rng: np.random.Generator) -> Floats:
    """Blocks from anywhere. A fit could learn those by rote, so every other record is shuffled.

    Its values take the order of a blend of two draws, which has nearly the same spectrum.
    """
    block, shape = np.arange(rows) * _BLOCKS // rows, (2, count, _BLOCKS)
    member, first = (rng.integers(size, size=shape)[..., block] for size in series.shape[:2])
    one, other = series[member, (first + np.arange(rows)) % series.shape[1]]
    share = rng.uniform(0.3, 0.7, (count // 2, 1, 1))
    order = np.argsort(share * one[1::2] + (1 - share) * other[1::2], axis=1, kind="stable")
    np.put_along_axis(one[1::2], order, np.sort(one[1::2], axis=1), axis=1)
    return np.asarray(one)
