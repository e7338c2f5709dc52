"""A box of states that interval arithmetic shows to be invariant. It suits gated cells."""

from typing import NamedTuple

import numpy as np

from ..._algebras.interval import INTERVALS, Range
from ..._graph import nodes
from ..._graph.graph import fill_in
from ..._validation import Floats
from ..proofs.skeleton import Obstacle
from .system import Plant

# In entries of functions, each of which takes some tens of microseconds.
_WORK, _MOST_ROUNDS = 1e5, 200


def _following(plant: Plant, box: Range) -> Range:
    """A blend lies between its ends, which its products alone would not show."""
    known: dict[nodes.Node, Range] = {plant.graph.state: box, plant.graph.input: plant.inputs}

    def rule(node: nodes.Node, sources: list[Range]) -> Range:
        found = INTERVALS(node, sources)
        if blended := nodes.as_blend(node):
            a, b, gate = map(known.__getitem__, blended)
            return found & (a | b) if (gate.low >= 0).all() and (gate.high <= 1).all() else found
        return found

    return fill_in(known, plant.graph.nodes, rule)[plant.graph.result]


def _leaks(plant: Plant, box: Range) -> Floats:
    """For each low side and each high side, how far a path may pass it; 1 for a flow."""
    if not plant.is_flow:
        found = _following(plant, box)
        return np.nan_to_num(
            np.maximum([box.low - found.low, found.high - box.high], 0), nan=np.inf
        )
    leaks, is_side = np.ones((2, plant.dim)), np.eye(plant.dim, dtype=bool)
    for i, is_own in enumerate(is_side):
        leaks[0, i] = (
            not _following(plant, Range(box.low, np.where(is_own, box.low, box.high))).low[i] > 0
        )
        leaks[1, i] = (
            not _following(plant, Range(np.where(is_own, box.high, box.low), box.high)).high[i] < 0
        )
    return leaks


class InvariantBox(NamedTuple):
    states: Range

    @np.errstate(all="ignore")
    def proved(self, plant: Plant, x0: Floats) -> Range | None:
        """The ranges of the states and the outputs."""
        box = self.states
        if not ((box.low <= x0) & (x0 <= box.high)).all() or _leaks(plant, box).any():
            return None
        for graph in (plant.graph, plant.readout):
            ranges = graph.values(INTERVALS, state=box, input=plant.inputs)
            for node in graph.maps:
                is_defined = node.function.domain
                if is_defined and not is_defined(*map(ranges.__getitem__, node.sources)).all():
                    return None
        return INTERVALS.joined([box, ranges[plant.readout.result]])


@np.errstate(all="ignore")
def invariant_box(plant: Plant, reached: Floats) -> InvariantBox:
    """Each side that leaks moves out, by ever larger steps."""
    ends, cost = np.array([reached.min(axis=0), reached.max(axis=0)]), plant.dim + 100
    cost += sum(node.size for node in plant.graph.maps)
    rounds = min(int(_WORK / (cost * (2 * plant.dim if plant.is_flow else 1))), _MOST_ROUNDS)
    for done in range(rounds):
        if not (leaks := _leaks(plant, Range(*ends))).any():
            return InvariantBox(Range(*ends))
        widths = ends[1] - ends[0] + 1e-6 * np.abs(ends).max() + 1e-100
        share = 0.002 * 1.5 ** (done * 30 / min(rounds, 60))
        ends += [[-1], [1]] * (leaks * (not plant.is_flow) + share * widths * (leaks > 0))
        if not np.abs(ends).max() < 1e6 * (1 + np.abs(reached).max()):
            break
    raise Obstacle("every box that was tried leaks" if rounds else "skipped as too large")
