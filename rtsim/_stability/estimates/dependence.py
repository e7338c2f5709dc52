"""Whether the input can change the rate far out, so that no list of inputs is enough to try."""

from typing import Any

import numpy as np

from ..._engine.tape import evaluate
from ..._graph import nodes
from ..._graph.nodes import Node
from ..._validation import Floats
from ..proofs.boxed_model import BoxedModel
from .chain import Chain
from .inputs import Inputs

_STEPS, _NOTICEABLE = 8, 1e-5


def _input_multiplies_state(boxed: BoxedModel, varying: Any) -> bool:
    """Whether a bounded value that follows the input alone scales or picks an unbounded one.

    An entry that also reads a large state is swamped by that, so the trail ends there.
    """
    follows: dict[Node, Any] = {boxed.graph.input: varying}
    for node in boxed.graph.nodes:
        sources = [follows[source] for source in node.sources]
        is_bounded = np.isfinite(boxed.ranges[node].size)
        if isinstance(node, nodes.Affine):
            reached = abs(node.weight) @ sources[0] > 0
        elif isinstance(node, nodes.Gather):
            reached = np.concatenate(sources)[node.indices]
        elif isinstance(node, nodes.Map):
            reached = np.any(sources, axis=0)
            factors = {"multiply": sources, "where": sources[:1]}.get(node.name, [])
            if any((factor & ~is_bounded).any() for factor in factors):
                return True
        else:
            reached = np.full(node.size, any(map(np.any, sources)))
        follows.setdefault(node, reached & is_bounded)
    return False


def depends_on_input(
    boxed: BoxedModel, chain: Chain, inputs: Inputs, x: Floats, rng: np.random.Generator
) -> bool:
    """By the model's structure; or by paths from x, on which a small state may carry the input."""
    if not inputs.vary:
        return False
    varying = np.ptp(inputs.corners, axis=0) > 0
    if _input_multiplies_state(boxed, np.pad(varying, (0, boxed.graph.input.size - len(varying)))):
        return True
    u = np.stack([rng.permutation(inputs.drawn(len(x), rng)) for _ in range(4)])
    states, largest = np.broadcast_to(x, (len(u), *x.shape)), np.abs(x).max(axis=1)
    for _ in range(_STEPS):
        moments = evaluate(chain.transition, states, u)
        largest = np.fmax(largest, np.abs(moments).max(axis=(0, 2)))
        if (np.ptp(moments, axis=0).max(axis=1) > _NOTICEABLE * largest).any():
            return True
        states = moments[..., : chain.dim]
    return False
