"""The growth of E‖x‖² far out where noise has a say in it, by cloning."""

import numpy as np

from ..._validation import Floats
from ..cloning import BLOCK, Cloning, population
from ..intervals import exactly
from .chain import Chain
from .finding import Fastest
from .race import settled_trend

_MARGIN = 0.006
_FREE_STEPS, _SCOUT_STEPS, _FIRST_SETTLING_STEPS, _SETTLERS = 32, 48, 128, 8 * BLOCK


def _cloning(
    chain: Chain, radii: tuple[float, float], cycle: Floats, rng: np.random.Generator
) -> Cloning:
    return Cloning(
        chain.job(chain.drawing or chain.transition, np.zeros((1, chain.dim)), cycle[None], rng),
        radii,
    )


def _drawn(members: Floats, count: int, rng: np.random.Generator) -> Floats:
    return population(rng.choice(members, count, p=members[:, -1] / members[:, -1].sum())[:, :-1])


def moment_growth(
    chain: Chain,
    radii: tuple[float, float],
    directions: Floats,
    cycle: Floats,
    rng: np.random.Generator,
    settle: bool,
) -> Fastest:
    """Two large populations first find the directions that grow most.

    One is not selected at first, which would lose a narrow cone that grows only later. The other
    is, or it would leak out of a region that grows.
    """
    cloning, alive, met_nan = _cloning(chain, radii, cycle, rng), [], False
    starts = radii[0] * np.resize(directions, (-(-len(directions) // BLOCK) * BLOCK, chain.dim))
    for free_steps in (_FREE_STEPS, 0):
        factors = cloning.advance([scouts := population(starts)], 0, _SCOUT_STEPS, free_steps)
        alive += [scouts] * bool(factors[0, -1] and scouts[:, -1].any())
        met_nan |= bool(np.isnan(factors).any())
    if not alive or met_nan:
        return Fastest(exactly(np.nan if met_nan else -np.inf), -1, starts, cycle, met_nan)
    cloning.advance([scouts := np.vstack(alive)], _SCOUT_STEPS, _FREE_STEPS)
    scouts, trend = scouts if scouts[:, -1].any() else np.vstack(alive), 0
    if settle:
        settlers, series = _drawn(scouts, _SETTLERS, rng), [np.ones((1, 1))]

        def logs(step: int) -> Floats:
            done = sum(part.size for part in series)
            series.append(
                cloning.advance([settlers], _SCOUT_STEPS + _FREE_STEPS + done, step - done)
            )
            return np.log(np.clip(np.hstack(series), 1e-300, 1e300)).cumsum(axis=1)

        trend = settled_trend(
            logs, _FIRST_SETTLING_STEPS, chain.dim, 4 * _SETTLERS * (chain.cost + 300)
        )
        has_moved_on = len(series) > 3 and settlers[:, -1].sum() > 0
        scouts = settlers if has_moved_on else scouts
    growth = cloning.growth(scouts, rng, _MARGIN)
    return Fastest(growth, trend, _drawn(scouts, BLOCK, rng)[:, :-1], cycle, False)


def onset(
    chain: Chain,
    directions: Floats,
    cycle: Floats,
    far: float,
    rng: np.random.Generator,
    nearest: float,
) -> float | None:
    """The ‖x‖ beyond which E‖x‖² grows, if that lies between `nearest` and `far`."""

    def grows_at(radius: float) -> bool:
        members = population(radius * directions[rng.integers(len(directions), size=4 * BLOCK)])
        factors = _cloning(chain, (radius, radius), cycle, rng).advance([members], 0, 32)
        return bool(np.log(factors[:, 8:]).mean() > 0)

    radius = far
    while radius > nearest and grows_at(radius):
        radius /= 2
    # Biases and noise are long gone near `far`, so a change there is chance.
    if radius > far / 64 or radius <= nearest:
        return None
    for ratio in 2 ** (0.5 ** np.arange(1, 8)):
        radius *= 1 if grows_at(radius * ratio) else ratio
    return float(radius)
