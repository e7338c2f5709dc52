"""Choose the exact reduction that suits a model, and check its result."""

from typing import Any

import numpy as np

from ..._errors import quietly
from ..._graph.functions import function_of
from ..._models.base import Continuous
from ..._models.embedding import Embedding
from ..._models.neural_ode import NeuralODE
from ..._models.odernn import ODERNN
from ..._models.polynomial import PolynomialSystem
from ..._validation import Floats
from ..ranks.budget import Budget
from ..verify import Verification, path_check, relative_gap, switching_run
from .cells import WIRED
from .merging import Merging
from .projection import Projection
from .pruning import Pruning
from .reduction import Plan

_INPUTS_DRAWN = 32


def is_linear_network(model: Continuous) -> bool:
    return isinstance(model, ODERNN) and function_of(model.activation).name == "identity"


def plan_for(
    model: Continuous, letters: Floats | None, rng: np.random.Generator, budget: Budget
) -> Plan | None:
    """None for a kind of model that has no exact reduction."""
    if isinstance(model, PolynomialSystem) or (
        isinstance(model, ODERNN) and is_linear_network(model)
    ):
        return Projection(model, letters, rng, budget)
    if isinstance(model, NeuralODE):
        return Pruning(model)
    return Merging(model, letters, budget) if isinstance(model, WIRED) else None


def verified(
    model: Continuous, smaller: Continuous, state_map: Floats, letters: Floats | None, seed: int
) -> Verification:
    rng = np.random.default_rng(seed)
    if letters is None:
        letters = model._units.users_input(rng.standard_normal((_INPUTS_DRAWN, model._inputs)))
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
