"""The fastest growth of a far field that is not linear, over its starts and its inputs."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..._results import Estimate
from ..._validation import Floats
from ..cloning import BLOCK
from ..proofs.fit import unit_rows
from .ascent import Ascent
from .chain import Chain
from .finding import Fastest
from .inputs import Inputs, Schedules
from .moments import moment_growth
from .race import Race, Standing

_MOST_SWITCHED = 32 * BLOCK
_ASCENT_WORK, _START_STEPS, _SWITCHING_STEPS = 4e7, 4, 96
_Found = TypeVar("_Found", Standing, Fastest)


def _worst(found: list[_Found]) -> _Found:
    best = max(found, key=lambda one: (one.trend, np.nan_to_num(one.growth.value, nan=-np.inf)))
    return best._replace(met_nan=any(one.met_nan for one in found))


@dataclass(frozen=True, eq=False)
class Search:
    chain: Chain
    inputs: Inputs
    # Paths are scaled back to lie between these.
    radii: tuple[float, float]
    directions: Floats
    # Whether the input has a say in the rate.
    is_switched: bool
    rng: np.random.Generator

    def _raced(self, x: Floats, schedules: Schedules, settle: bool) -> Standing:
        chain, radii = self.chain, self.radii
        standing = Race(chain, radii, radii[0] * x, schedules, self.rng).run(settle)
        if chain.dt is None or not standing.trend:
            return standing
        # Half the step shows how much of the growth is the Runge-Kutta method's own.
        slower = standing.schedules._replace(dwells=2 * standing.schedules.dwells)
        finer = Race(chain.halved(), radii, standing.x, slower, self.rng, 2 * standing.step).run()
        value, low, high = 2 * finer.growth.value, 2 * finer.growth.low, 2 * finer.growth.high
        error = float(np.nan_to_num(abs(value - standing.growth.value)))
        trend = standing.trend * (finer.trend == standing.trend)
        return standing._replace(growth=Estimate(value, low - error, high + error), trend=trend)

    def _scouted(self, settle: bool) -> Standing:
        if self.is_switched:
            x = self.rng.permutation(self.directions[:_MOST_SWITCHED])
            return self._raced(x, self.inputs.switched(len(x), self.rng), settle)
        held = Schedules.held(self.inputs.drawn(len(self.directions), self.rng))
        return self._raced(self.directions, held, settle)

    def _climbed(self, settle: bool) -> list[Standing]:
        starts = self.directions[:BLOCK]
        ascent = Ascent(self.chain.transition, self.radii[0], self.inputs, starts, self.rng)
        found = []
        for steps in (_START_STEPS, _SWITCHING_STEPS)[: 1 + self.is_switched]:
            members = int(np.clip(_ASCENT_WORK / (steps * self.chain.cost), 12, BLOCK))
            found.append(self._raced(*ascent.candidates(steps, members), settle))
        return found

    def fastest(self, settle: bool, climb: bool) -> Fastest:
        """Where noise scales x or moves a gate, rare paths carry E‖x‖², so races only scout."""
        is_random = self.chain.is_noisy
        races = [self._scouted(settle and not is_random)]
        if climb and races[0].trend <= 0:
            races += self._climbed(settle and not is_random)
        best = _worst(races)
        cycle = best.schedules.cycle(0, best.step)
        if not is_random:
            return Fastest(best.growth, best.trend, best.x, cycle, best.met_nan)
        leaders = unit_rows(np.vstack([race.x for race in races]))
        directions = np.vstack([self.directions, leaders[np.isfinite(leaders).all(axis=1)]])
        cycles = [cycle, *self.inputs.drawn(2 * self.is_switched, self.rng)[:, None]]
        found = _worst(
            [moment_growth(self.chain, self.radii, directions, u, self.rng, settle) for u in cycles]
        )
        return found._replace(met_nan=found.met_nan or best.met_nan)
