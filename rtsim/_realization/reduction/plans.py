"""Choose the exact reduction that suits a model, and check its result."""

from typing import Any

import numpy as np

from ..._errors import quietly
from ..._graph.functions import function_of
from ..._models.base import Continuous, Discrete, Dynamical
from ..._models.embedding import Embedding
from ..._models.neural_ode import NeuralODE
from ..._models.odernn import ODERNN
from ..._models.polynomial import PolynomialSystem
from ..._validation import Floats
from ..ranks.budget import SECONDS, Budget
from ..verify import Check, Verification, path_check, relative_gap, switching_run
from .cells import WIRED
from .equations import Equations
from .merging import Merging
from .paths import Effort, outputs_of, states_of
from .projection import Projection
from .pruning import Pruning
from .records import RecordSource
from .reduction import Plan

_INPUTS_DRAWN, _MEMBERS, _STEPS = 32, 4, 32


def is_linear_network(model: Dynamical) -> bool:
    return isinstance(model, ODERNN) and function_of(model.activation).name == "identity"


def plan_for(
    model: Continuous | Discrete, letters: Floats | None, rng: np.random.Generator, budget: Budget
) -> Plan | None:
    """None for a kind of model that has no exact reduction."""
    if isinstance(model, PolynomialSystem) or (
        isinstance(model, ODERNN) and is_linear_network(model)
    ):
        return Projection(model, letters, rng, budget)
    if isinstance(model, NeuralODE | Discrete):
        return Pruning(model)
    return Merging(model, letters, budget) if isinstance(model, WIRED) else None


def _checks_of_steps(
    model: Discrete, smaller: Discrete, state_map: Floats, source: RecordSource, rng: Any
) -> list[Check]:
    records, effort = source.draw(_MEMBERS, _STEPS, rng), Effort.of(SECONDS)
    both = [Equations.of(one).without_noise() for one in (model, smaller)]
    x, z = (states_of(one, records, effort) for one in both)
    expected, found = outputs_of(both[0], records, x), outputs_of(both[1], records, z)
    # The original may blow up, and the other is judged until then.
    rows = np.isfinite(expected).all(axis=-1)
    method = f"against the original without noise, for {_STEPS} random inputs in turn"
    gaps = (found, expected), (z, x @ state_map.T)
    outputs, states = (relative_gap(a[rows], b[rows]) if rows.any() else 0 for a, b in gaps)
    return [
        path_check("outputs", outputs, method),
        path_check("states", states, "through the state map"),
    ]


def verified(
    model: Continuous | Discrete, smaller: Any, state_map: Floats, letters: Floats | None, seed: int
) -> Verification:
    rng = np.random.default_rng(seed)
    if letters is None:
        letters = model._units.users_input(rng.standard_normal((_INPUTS_DRAWN, model._inputs)))
    if isinstance(model, Discrete):
        with np.errstate(all="ignore"):
            draws = RecordSource(model, None, letters)
            checks = _checks_of_steps(model, smaller, state_map, draws, rng)
        return Verification.of(checks, (), seed)
    # An embedding drifts where it saturates, so its network is the better witness.
    source: Any = model.network if isinstance(model, Embedding) else model
    with quietly(), np.errstate(all="ignore"):
        run, expected = switching_run(source, letters, source.x0, rng)
        found = run(smaller, None)
        states = model.lift(expected.x) if isinstance(model, Embedding) else expected.x
        method = f"against the original under switching inputs, to t = {expected.t[-1]:g}"
        checks = [path_check("outputs", relative_gap(found.y, expected.y), method)]
        if state_map.any():
            gap = relative_gap(found.x, states @ state_map.T)
            checks.append(path_check("states", gap, "through the state map"))
    return Verification.of(checks, (), seed)
