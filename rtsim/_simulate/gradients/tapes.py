"""Choose how a recursion's members lie in the lanes, and keep its tapes for each way."""

import functools
from collections.abc import Sequence

import numpy as np

from ..._engine import _kernels, targets
from ..._engine.adjoint import Adjoint, Layout, Reversal
from ..._engine.live import LiveGraph
from ..._engine.tape import Template
from ..._graph import nodes
from ..._graph.graph import Graph
from ..._graph.nodes import Argument
from ..._validation import Floats, Integers, require_memory
from .runge_kutta import watching_tangent

# Cycles, roughly: of a function of a vector, and of the wait for an instruction's result.
_FUNCTION, _WAIT = 10, 12
# A tile of one vector takes this share of the time of one of two.
_NARROW_SHARE = 0.6
# The slots, the packed copies and the sums of the gradient.
_BYTES_PER_WEIGHT = 160
# About a last-level cache. It also bounds what a gradient takes beyond its path.
_MOST_KEPT_BYTES = 40 * 2**20


@functools.cache
def _layouts(isa: str, dtype: str) -> tuple[Layout, Layout, Layout]:
    wider, narrow = (
        _kernels.Target(isa, kind + "32" * (dtype == "float32")) for kind in ("ode", "narrow")
    )
    return Layout(wider, False), Layout(narrow, False), Layout(narrow, True)


def _cycles(graph: Graph, lanes: int) -> float:
    """Of one run, with so many of a node's entries in each row."""
    count = float(_WAIT)
    for node in graph.nodes:
        rows = -(-node.size // lanes)
        if isinstance(node, nodes.Affine):
            count += rows * node.sources[0].size * (0.5 if lanes == 1 else 1) + 3 * _WAIT
        elif isinstance(node, nodes.Gather):
            count += (lanes > 1) * (_WAIT + node.size)
        elif node.sources:
            count += (rows + 6) * _FUNCTION if node.rule == "function" else rows + _WAIT
    return count


class Tapes:
    def __init__(self, step: Graph, parameters: Sequence[Argument]) -> None:
        self.live = LiveGraph(Graph([step.state, step.input], **step.results), parameters)
        self._given, self._reversal = (step, parameters), Reversal(self.live)
        count = self.live.graph.weight_count
        require_memory(_BYTES_PER_WEIGHT * count, f"Packing {count:,} weights", "shrink the model")
        self.is_adaptive = "growth" in step.results
        self.dim, self.channels = step.state.size, step.input.size - 2 * self.is_adaptive
        self.results = next(iter(step.results.values())).size
        self._most_across: dict[int, float] = {}
        self._steps: dict[tuple[Layout, bool], Template] = {}
        self._adjoints: dict[tuple[Layout, bool, int, bool], Adjoint] = {}

    @functools.cached_property
    def for_rest(self) -> "Tapes":
        step, parameters = self._given
        return Tapes(watching_tangent(step), parameters)

    def layout(self, members: int, dtype: str) -> Layout:
        wider, narrow, across = _layouts(targets.isa, dtype)
        if (lanes := narrow.target.lanes) not in self._most_across:
            self._most_across[lanes] = _cycles(self.live.graph, 1) / _cycles(self.live.graph, lanes)
        if members < min(self._most_across[lanes], lanes):
            return across
        narrow_tiles, wider_tiles = (-(-members // own.target.lanes) for own in (narrow, wider))
        return narrow if narrow_tiles * _NARROW_SHARE < wider_tiles else wider

    def kept_bytes(self, layout: Layout, members: int, steps: int) -> int:
        """Of the steps' inner values, if keeping them is quicker than working them out again."""
        if self.is_adaptive:
            return 0
        lanes, sizes = layout.target.lanes, [node.size for node in self._reversal.kept]
        if layout.across:
            numbers = members * sum(size + -size % lanes for size in sizes)
        else:
            numbers = (members + -members % lanes) * sum(sizes)
        size = numbers * steps * np.dtype(layout.target.dtype).itemsize
        return size if size <= _MOST_KEPT_BYTES else 0

    def step(self, layout: Layout, live: list[Floats], keeps: bool) -> _kernels.Tape:
        if (key := (layout, keeps)) not in self._steps:
            self._steps[key] = self._reversal.step(*key)
        return self._steps[key].bound(self.live.slots.filled(live))

    def adjoint(
        self, layout: Layout, live: list[Floats], keeps: bool, channels: int, by_member: bool
    ) -> tuple[_kernels.Tape, Integers]:
        """The tape, and the slots of its sums; see `Reversal.adjoint`."""
        if (key := (layout, keeps, channels, by_member)) not in self._adjoints:
            self._adjoints[key] = self._reversal.adjoint(*key)
        template, slots = self._adjoints[key]
        return template.bound(self.live.slots.filled(live)), slots
