"""States that a model really reaches, from which the searches for a proof begin."""

import numpy as np

from ..._errors import quietly
from ..._models.base import Continuous
from ..._models.signal import Signal
from ..._simulate.simulate import simulate
from ..._validation import Floats
from .system import Plant

_MEMBERS, _LEAST_STEPS, _MOST_STEPS, _HUGE = 96, 300, 3000, 1e50
_MOST_NUMBERS = 2**18


def _switching(plant: Plant, steps: int) -> Floats:
    """Between the corners, each member at a pace of its own."""
    rng, m = np.random.default_rng(0), plant.corners.shape[1]
    paces = np.geomspace(1 / steps, 0.7, _MEMBERS)[:, None, None]
    turns = np.cumsum(rng.random((_MEMBERS, steps, m)) < paces, axis=1)
    is_low = (turns + rng.integers(2, size=(_MEMBERS, 1, m))) % 2
    return np.asarray(np.where(is_low, plant.corners[0], plant.corners[1]))


def _of_flow(plant: Plant, x0: Floats, witnesses: tuple[Signal, ...]) -> Floats:
    model = plant.model
    assert isinstance(model, Continuous)
    t = np.linspace(0, max([own.t.max() for own in witnesses], default=1) or 1, _LEAST_STEPS)
    u = Signal(t, model._units.users_input(_switching(plant, len(t)))) if model._inputs else None
    with quietly():
        return simulate(model, t, u, x0, rtol=1e-5, atol=1e-8, max_steps=10**4).x


def _of_map(plant: Plant, x0: Floats, witnesses: tuple[Signal, ...]) -> Floats:
    steps = min(max([_LEAST_STEPS, *(len(own.t) for own in witnesses)]), _MOST_STEPS)
    steps = min(steps, 1 + 64 * _MOST_NUMBERS // (_MEMBERS * plant.dim))
    u, x = _switching(plant, steps), np.tile(x0, (_MEMBERS, 1))
    for member, own in enumerate(witnesses[: _MEMBERS // 2] * bool(plant.model._inputs)):
        rows = np.minimum(np.arange(steps), len(own.t) - 1)
        u[2 * member] = plant.model._graph_input(own.values[rows])
    return np.array([x := plant.at(x, row) for row in u.swapaxes(0, 1)])


def reached_states(plant: Plant, x0: Floats, witnesses: tuple[Signal, ...]) -> Floats | None:
    """The start comes first. None if a path runs away."""
    states = (_of_flow if plant.is_flow else _of_map)(plant, x0, witnesses).reshape(-1, plant.dim)
    stride = (1 + states.size // _MOST_NUMBERS) | 1
    return np.vstack([x0, states[::stride]]) if (np.abs(states) < _HUGE).all() else None
