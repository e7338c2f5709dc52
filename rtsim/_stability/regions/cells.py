"""Cells of a grid, each proved by carrying it into an ellipsoid or into cells proved earlier."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from ..._algebras.balls import EPSILON
from ..._algebras.interval import Range
from ..._algebras.zonotopes import boxes, hull
from ..._validation import Floats, Integers, Mask
from .ellipsoid import Ellipsoid
from .system import Plant

MOST_CELLS, BATCH = 2**24, 2**13
# Of symbols for the steps' errors. More keep a turning cell narrow for longer.
GROUPS = 3


@dataclass(frozen=True, eq=False)
class Grid:
    low: Floats
    high: Floats
    side: int  # a power of two, so that the cells of all grids nest

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.side,) * len(self.low)

    @np.errstate(all="ignore")
    def places(self, x: Floats) -> tuple[Integers, Mask]:
        """Each point's cell, by a formula that rounds monotonically; and whether it has one."""
        shares = (x - self.low) / (self.high - self.low)
        is_inside = np.asarray(((shares >= 0) & (shares <= 1)).all(axis=-1))
        scaled = np.where(is_inside[..., None], shares, 0) * self.side
        return np.minimum(scaled.astype(np.int32), self.side - 1), is_inside

    def holds(self, marked: Mask, x: Floats) -> Mask:
        places, is_inside = self.places(x)
        return np.asarray(is_inside & marked[tuple(places.T)])

    def cells(self, numbers: Integers) -> Range:
        """With all that `places` may round into them."""
        width = (self.high - self.low) / self.side
        low = self.low + np.column_stack(np.unravel_index(numbers, self.shape)) * width
        slack = 16 * EPSILON * (np.abs(self.low) + np.abs(self.high))
        return Range(low - slack, low + width + slack)

    def forms(self, numbers: Integers) -> Floats:
        return boxes(self.cells(numbers), len(self.low) * (1 + GROUPS) + 1)

    def spans(self, around: Range) -> tuple[Integers, Mask]:
        """The first and the last cell that each meets, and whether it lies within the grid."""
        (first, has_first), (last, has_last) = map(self.places, (around.low, around.high))
        return np.stack([first, last], axis=1).astype(np.int16), has_first & has_last


def refined(marked: Mask, side: int) -> Mask:
    for axis in range(marked.ndim):
        marked = marked.repeat(side // marked.shape[axis], axis)
    return marked


class Gaps:
    """Counts the cells that are not proved in any block, by a summed-area table."""

    def __init__(self, proved: Mask) -> None:
        self._table = np.zeros(np.add(proved.shape, 1), np.int32)
        self._table[(slice(1, None),) * proved.ndim] = ~proved
        for axis in range(proved.ndim - 1):
            planes = np.moveaxis(self._table, axis, 0)
            for k in range(1, len(planes)):
                planes[k] += planes[k - 1]
        np.cumsum(self._table, -1, out=self._table)

    def are_none_in(self, spans: Integers) -> Mask:
        n, table = self._table.ndim, self._table
        ends = (spans + np.array([[0], [1]])) * (np.array(table.strides) // table.itemsize)
        total = np.zeros(len(spans), np.int64)
        for corner in product((0, 1), repeat=n):
            flat = sum(ends[:, side, axis] for axis, side in enumerate(corner))
            total += (-1) ** sum(corner) * table.ravel()[flat]
        return np.asarray(total == 0)


class Level(NamedTuple):
    """Each cell's image after its `steps` lies in the ellipsoid, or in earlier `rounds`' cells."""

    side: int
    h: float  # the length of a flow's steps
    cells: Integers
    steps: Integers
    rounds: Integers


def _images(plant: Plant, grid: Grid, level: Level, chosen: Integers) -> Floats:
    forms, steps = grid.forms(level.cells[chosen]), level.steps[chosen]
    for count in np.unique(steps[steps > 0]).tolist():
        forms[steps == count] = plant.steps.carried(
            forms[steps == count], range(count), level.h, GROUPS
        )
    return forms


def marked_by(levels: tuple[Level, ...], dim: int) -> Mask:
    proved = np.zeros((1,) * dim, bool)
    for level in levels:
        proved = refined(proved, level.side)
        proved.flat[level.cells] = True
    return proved


def are_proved(plant: Plant, core: Ellipsoid, domain: Range, levels: tuple[Level, ...]) -> bool:
    proved = np.zeros((1,) * plant.dim, bool)
    for level in levels:
        is_nested = level.side >= len(proved) and not level.side & (level.side - 1)
        if not is_nested or level.side > 2**14 or (level.h > 0) != plant.is_flow:
            return False
        grid, proved = Grid(domain.low, domain.high, level.side), refined(proved, level.side)
        for number in np.unique(level.rounds):
            gaps, (members,) = Gaps(proved), np.nonzero(level.rounds == number)
            members = members[np.argsort(level.steps[members], kind="stable")]
            for chosen in np.split(members, range(BATCH, len(members), BATCH)):
                spans, is_inside = grid.spans(hull(forms := _images(plant, grid, level, chosen)))
                if not core.encloses(forms[~(is_inside & gaps.are_none_in(spans))]).all():
                    return False
            proved.flat[level.cells[members]] = True
    return True
