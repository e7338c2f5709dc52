"""Cells without noise whose sigmoid gates keep them bounded, whatever their weights.

A state is bounded along every path if its next value is, or if one of these holds:

- It is *pulled*: it moves a share of the way, above 0 and at most 1, to a bounded target, as a
  GRU's does. It never passes the larger of its start and that bound.
- It *forgets*: it is multiplied by a gate whose argument is bounded, and gains a bounded term, as
  an LSTM's cell does.

Once all are bounded, so is every gate's argument. No gate then shuts, and so the start fades.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ..._algebras.balls import round_up
from ..._graph import nodes
from ..._graph.nodes import Node
from ..._validation import Integers
from .boxed_model import BoxedModel
from .skeleton import Obstacle


class _Entries(NamedTuple):
    node: Node
    places: Integers

    @property
    def sources(self) -> list["_Entries"]:
        """Of an elementwise node."""
        return [_Entries(source, self.places).resolved for source in self.node.sources]

    def split(self) -> list[tuple["_Entries", Integers]]:
        """By the nodes that gathers take them from, each with its positions among these."""
        node, places = self
        if not isinstance(node, nodes.Gather):
            return [(self, np.arange(len(places)))]
        found, places = [], node.indices[places]
        for source in node.sources:
            if len(inside := np.flatnonzero((places >= 0) & (places < source.size))):
                parts = _Entries(source, places[inside]).split()
                found += [(entries, inside[positions]) for entries, positions in parts]
            places = places - source.size
        return found

    @property
    def resolved(self) -> "_Entries":
        (entries, _), *others = self.split()
        return self if others else entries

    @property
    def is_gate(self) -> bool:
        """Whether they lie strictly between 0 and 1."""
        if nodes.complement_of(self.node) is not None:
            return self.sources[1].is_gate
        return self.node.name == "sigmoid"


class _Update(NamedTuple):
    """The `states` end within `target`, over 1 - sigmoid(`retention`) if there is one."""

    states: Integers
    target: _Entries
    retention: _Entries | None = None


class _Cells:
    def __init__(self, boxed: BoxedModel) -> None:
        self._boxed, mean = boxed, boxed.mean_and_scale[0]
        # A flow's mean is its velocity times a tick.
        whole = _Entries(mean.sources[1] if boxed.is_flow else mean, np.arange(mean.size))
        self.updates = [
            update for entries, states in whole.split() for update in self._ways(entries, states)
        ]

    def _is_state(self, entries: _Entries, states: Integers) -> bool:
        return entries.node is self._boxed.graph.state and np.array_equal(entries.places, states)

    def _pulls(self, change: _Entries, states: Integers) -> list[_Update]:
        """From gates and shares, times ``target - x``."""
        if change.node.name == "subtract" and self._is_state(change.sources[1], states):
            return [_Update(states, change.sources[0])]
        for share, rest in permutations(change.sources) if change.node.name == "multiply" else ():
            values = self._boxed.ranges[share.node]
            is_small = self._boxed.is_flow or values.high.max() <= 1
            if share.is_gate or (values.low.min() > 0 and is_small):
                return self._pulls(rest, states)
        return []

    def _ways(self, value: _Entries, states: Integers) -> list[_Update]:
        if self._boxed.is_flow:
            return self._pulls(value, states)
        found = [_Update(states, value)]
        if (blended := nodes.as_blend(value.node)) is not None:
            *ends, gate = (_Entries(node, value.places).resolved for node in blended)
            pairs = permutations(ends) if gate.is_gate else ()
            found += [_Update(states, b) for a, b in pairs if self._is_state(a, states)]
        for kept, added in permutations(value.sources) if value.node.name == "add" else ():
            found += self._pulls(added, states) if self._is_state(kept, states) else []
            for gate, x in permutations(kept.sources) if kept.node.name == "multiply" else ():
                if gate.node.name == "sigmoid" and self._is_state(x, states):
                    found.append(_Update(states, added, gate.sources[0]))
        return found

    @cached_property
    def rounds(self) -> int | None:
        """In how many rounds every state is seen to be bounded along each path, if it is."""

        def rule(node: Node, sources: list[np.ndarray]) -> np.ndarray:
            found = np.full(node.size, all(map(np.all, sources)))
            if isinstance(node, nodes.Map):
                found = np.all(sources, axis=0)
            elif isinstance(node, nodes.Gather):
                found = np.concatenate(sources)[node.indices]
            elif isinstance(node, nodes.Affine):
                found = ~((node.weight != 0) @ ~sources[0])
            return np.asarray(found | np.isfinite(self._boxed.ranges[node].size))

        bounded = np.zeros(self._boxed.dim, bool)
        for count in range(1, len(self.updates) + 1):
            known = self._boxed.graph.values(rule, state=bounded.copy())
            for states, *needed in self.updates:
                bounded[states] |= np.all([known[e.node][e.places] for e in needed if e], axis=0)
            if bounded.all():
                return count
        return None


@dataclass(frozen=True)
class Gated:
    """Far out a gate may come as near to shut as it likes, so no rate below 1 follows."""

    rate: float = 1.0

    def moment_bound(self, boxed: BoxedModel) -> float:
        """It is finite, though it may be too large for a float."""
        cells, scale = _Cells(boxed), boxed.mean_and_scale[1]
        is_gated = any(node.name == "sigmoid" for node in boxed.graph.maps)
        if not is_gated or boxed.ranges[scale].size.max() > 0 or cells.rounds is None:
            raise Obstacle
        boxed.require_defined()
        limits = np.full(boxed.dim, np.inf)
        for _ in range(cells.rounds):
            # A path comes within any box that is larger than its limits.
            ranges = boxed.ranges_within(round_up(limits))
            for states, target, retention in cells.updates:
                size = ranges[target.node].size[target.places]
                if retention is not None:
                    size = size * (1 + np.exp(ranges[retention.node].high[retention.places]))
                limits[states] = np.fmin(limits[states], round_up(size))
        return float(round_up(limits @ limits))
