"""Grow a basin cell by cell, on ever finer grids. Simulation only picks the cells to try."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._algebras.interval import Range
from ..._algebras.zonotopes import hull
from ..._engine.tape import evaluate
from ..._graph.autodiff import jacobian
from ..._graph.graph import Graph
from ..._graph.nodes import Node
from ..._validation import Integers, Mask
from .cells import BATCH, GROUPS, MOST_CELLS, Gaps, Grid, Level, refined
from .ellipsoid import Ellipsoid
from .system import Plant

MOST_STATES = 4
_FIRST_CELLS, _FINEST_SIDE = 2**8, 2**12
_MOST_STEPS, _MOST_ROUNDS, _STRIDE = 2**14, 400, 8
# In products of a weight and a symbol. It takes about ten seconds.
_WORK = 2.4e11
# A flow's first step, over its Jacobian's norm; and how that shrinks from grid to grid.
_FIRST_STEP, _SHRINKING = 0.12, 0.7
# Finer grids are not worth it once so little of the basin can be missing.
_ENOUGH = 0.004


def _stops() -> Iterator[range]:
    """The steps between the times at which images are looked at."""
    done = 0
    while done < _MOST_STEPS:
        yield range(done, done := done + 1 + done // 3)


def _dilated(marked: Mask) -> Mask:
    for axis in range(marked.ndim):
        before, marked = np.moveaxis(marked, axis, 0), marked.copy()
        after = np.moveaxis(marked, axis, 0)
        after[1:] |= before[:-1]
        after[:-1] |= before[1:]
    return marked


class _Search:
    def __init__(self, plant: Plant, core: Ellipsoid, domain: Range) -> None:
        self.plant, self.core, self.domain = plant, core, domain
        self.u, self.work, self.patience = plant.corners[0], 0.0, _MOST_STEPS
        program, symbols = plant.steps.program, plant.dim * (1 + GROUPS) + 8
        self.cost = (
            (len(program.sources) + 6 * len(program.kinds)) * symbols * (1 + 3 * plant.is_flow)
        )
        self.h = _FIRST_STEP / self._rate() if plant.is_flow else 0.0
        self.leap = self._leap()

    def _rate(self) -> float:
        """A high quantile of the Jacobian's norm, in the domain's proportions."""
        (low, high), n = (self.domain.low, self.domain.high), self.plant.dim
        x = np.random.default_rng(0).uniform(low, high, (256, n))
        x = np.vstack([x, (x + self.core.centre) / 2])
        matrices = evaluate(jacobian(self.plant.graph), x, self.u).reshape(-1, n, n)
        norms = np.linalg.norm(
            np.nan_to_num(matrices * (high - low) / (high - low)[:, None]), axis=(1, 2)
        )
        return float(max(np.quantile(norms, 0.6), norms[256:].min(), 1e-300))

    def _leap(self) -> Graph:
        """About `_STRIDE` steps."""
        graph, h = self.plant.graph, 2 * self.h
        x: Node = graph.state
        for _ in range(_STRIDE // (1 + self.plant.is_flow)):
            first = graph(state=x)
            if self.plant.is_flow:
                second = graph(state=x + h / 2 * first)
                third = graph(state=x + 3 * h / 4 * second)
                first = x + h / 9 * (2 * first + 3 * second + 4 * third)
            x = first
        return graph.giving(next=x)

    def arrivals(self, grid: Grid, proved: Mask, cells: Integers) -> Integers:
        """The leaps in which each cell's centre comes to the proved set, or 0 if it does not."""
        around, found = grid.cells(cells), np.zeros(len(cells), np.int64)
        x, going, leaps = (around.low + around.high) / 2, np.arange(len(cells)), 0
        while len(going) and leaps * _STRIDE < self.patience:
            # Late arrivals are few, so they are looked for less often.
            for _ in range(count := 1 + leaps // 4):
                x, before = evaluate(self.leap, x, self.u), x
            leaps += count
            self.work += 0.5 * count * len(going) * self.cost
            offsets = (x - self.core.centre) @ self.core.L.T
            has_come = (np.square(offsets).sum(axis=1) < 1) | grid.holds(proved, x)
            found[going[has_come]] = leaps
            moves = (np.abs(x - before) > 1e-6 / grid.side * (grid.high - grid.low)).any(axis=1)
            keeps = ~has_come & moves & np.isfinite(x).all(axis=1)
            x, going = x[keeps], going[keeps]
        return found

    def _journeys(
        self, grid: Grid, gaps: Gaps, cells: Integers, patience: Integers
    ) -> Iterator[tuple[Integers, int, Mask, Integers]]:
        """At each stop: the cells inside the grid or done, the steps, which are done, and spans."""
        forms, widest = grid.forms(cells), (grid.high - grid.low) * max(0.25, 4 / grid.side)
        for steps in (range(0), *_stops()):
            if steps:
                forms = self.plant.steps.carried(forms, steps, self.h, GROUPS)
            self.work += len(cells) * (len(steps) * self.cost + 6000)
            spans, is_inside = grid.spans(around := hull(forms))
            is_done = is_inside & gaps.are_none_in(spans)
            offsets = (forms[..., 1] - self.core.centre) @ self.core.L.T
            is_near = ~is_done & (np.square(offsets).sum(axis=1) < 1)
            is_done[is_near] = self.core.encloses(forms[is_near])
            kept = is_done | (is_inside & bool(steps))
            yield cells[kept], steps.stop, is_done[kept], spans[kept]
            goes_on = ~is_done & (around.high - around.low < 4 * widest).all(axis=1)
            goes_on &= steps.stop < patience
            if not goes_on.any():
                return
            forms, cells, patience = forms[goes_on], cells[goes_on], patience[goes_on]

    def level(self, grid: Grid, proved: Mask, cells: Integers, patience: Integers) -> Level:
        """It marks what it proves. Images are kept, since later rounds may prove what they meet."""
        gaps, stops = Gaps(proved), list[Any]()
        for first in range(0, len(cells), BATCH):
            if not first or self.work < _WORK:
                chosen = slice(first, first + BATCH)
                stops += self._journeys(grid, gaps, cells[chosen], patience[chosen])
        owners, is_done, spans = (np.concatenate([stop[k] for stop in stops]) for k in (0, 2, 3))
        steps = np.repeat([stop[1] for stop in stops], [len(stop[0]) for stop in stops])
        found = [np.empty((3, 0), np.int64)]
        for number in range(_MOST_ROUNDS):
            new, earliest = np.unique(owners[is_done], return_index=True)
            found.append(np.array([new, steps[is_done][earliest], np.full(len(new), number)]))
            proved.flat[new] = True
            is_open = ~proved.ravel()[owners]
            is_spent = len(new) <= 0.003 * sum(part.shape[1] for part in found)
            if is_spent or not is_open.any() or self.work > 1.2 * _WORK:
                break
            owners, steps, spans = owners[is_open], steps[is_open], spans[is_open]
            is_done = Gaps(proved).are_none_in(spans)
            self.work += 400 * len(spans) + 60 * proved.size
        return Level(grid.side, self.h, *np.hstack(found).astype(np.int32))


@np.errstate(all="ignore")
def grown_basin(plant: Plant, core: Ellipsoid, domain: Range) -> tuple[Level, ...]:
    search, n, levels = _Search(plant, core, domain), plant.dim, list[Level]()
    side, first_h = 2 ** int(np.ceil(np.log2(_FIRST_CELLS) / n)), search.h
    proved, wanted = np.zeros((1,) * n, bool), np.ones((1,) * n, bool)
    while side**n <= MOST_CELLS and side <= _FINEST_SIDE and search.work < _WORK:
        grid, proved = Grid(domain.low, domain.high, side), refined(proved, side)
        cells = np.flatnonzero(refined(wanted, side) & ~proved)
        if len(cells) * search.cost * 8 > _WORK - search.work:
            break
        arrivals = search.arrivals(grid, proved, cells)
        if arrivals.any():
            search.patience = min(_MOST_STEPS, _STRIDE * (2 * int(arrivals.max()) + 8))
            order = np.argsort(arrivals, kind="stable")[np.count_nonzero(arrivals == 0) :]
            finer = first_h / search.h if plant.is_flow else 1
            patience = (arrivals[order] * 1.5 + 1) * _STRIDE * finer
            levels.append(search.level(grid, proved, cells[order], patience))
        wanted = proved.copy()
        wanted.flat[cells[arrivals > 0]] = True
        places, is_inside = grid.places(core.centre)
        wanted[tuple(places)] |= is_inside
        wanted = _dilated(wanted) if wanted.any() else np.full(grid.shape, side**n < 2**14)
        if np.count_nonzero(wanted & ~proved) <= _ENOUGH * np.count_nonzero(proved):
            break
        side, search.h = 2 * side, search.h * _SHRINKING
    return tuple(levels)
