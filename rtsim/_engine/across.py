"""Tapes for a single member, whose components lie across the lanes; see csrc/ops/across.h."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._graph.graph import Graph
from .._validation import Integers
from . import _kernels
from .instructions import Code, Instruction, Operation, Program
from .stages import assemble_for_stages
from .tape import Template, once_per_structure
from .weights import Slots


class Across(Program):
    """Its values are whole rows; a component's place is ``value * lanes + lane``."""

    def __init__(self, code: Code, lanes: int, parts: Sequence[int]) -> None:
        """The `parts` of the result, by their sizes, each begin a row. The rest ends in zeros."""
        self._lanes, self._places = lanes, np.zeros(code.count, np.int64)
        states, *inputs = sizes = [self._rows_for(len(values)) for values in code.arguments]
        super().__init__(states, sum(inputs), code.slots)
        self._zero = self.pin(np.zeros(1, np.int64))
        self._filled: set[int] = set()  # The rows that have one constant in every lane.
        # Each argument begins a row.
        for values, first in zip(code.arguments, np.cumsum(sizes) - sizes, strict=True):
            self._settle(values, np.array([first]))
        for values, slots in code.constants:
            if len(values) == 1:
                self._settle(values, filled := self.pin(slots))
                self._filled.add(int(filled[0]))
            elif len(values):
                # An affine map without columns yields its bias.
                self._settle(values, self._affine(values[:0], slots[:, None]))
        for step in code.instructions:
            self._settle(step.writes, self._translate(step))
        *aligned, rest = np.split(code.result, np.cumsum([0, *parts]))
        self.result = np.concatenate([*map(self._aligned, aligned), self._gathered(rest)])

    def _rows_for(self, components: int) -> int:
        return -(-components // self._lanes)

    def _settle(self, components: Integers, rows: Integers) -> None:
        self._places[components] = rows[:1] * self._lanes + np.arange(len(components))

    def _emit_across(
        self, operation: Operation, places: Integers, size: int, values: Integers, count: int = 0
    ) -> Integers:
        rows, lanes = np.divmod(places, self._lanes)
        return self.emit(Instruction(operation, rows, count, values, lanes=lanes), size)

    def _gathered(self, components: Integers) -> Integers:
        if not (size := self._rows_for(len(components))):
            return components
        places = np.repeat(self._zero * self._lanes, size * self._lanes)
        places[: len(components)] = self._places[components]
        return self._emit_across(Operation.ACROSS_GATHER, places, size, places[:0])

    def _aligned(self, components: Integers) -> Integers:
        """Rows that begin with the components, which are moved only if they must be."""
        rows = self._places[components[:: self._lanes]] // self._lanes
        wanted = (rows[:, None] * self._lanes + np.arange(self._lanes)).ravel()
        in_place = np.array_equal(wanted[: len(components)], self._places[components])
        is_filled = len(set(components.tolist())) == 1 and rows[0] in self._filled
        return rows if in_place or is_filled else self._gathered(components)

    def _affine(self, components: Integers, block: Integers) -> Integers:
        size = self._rows_for(len(block))
        padded = np.zeros((size * self._lanes, block.shape[1]), np.int64)
        padded[: len(block)] = block
        values = padded.reshape(size, self._lanes, -1).transpose(0, 2, 1).ravel()
        return self._emit_across(Operation.ACROSS_AFFINE, self._places[components], size, values)

    def _translate(self, step: Instruction) -> Integers:
        size = self._rows_for(len(step.writes))
        if step.operation == Operation.AFFINE:
            rows = self._affine(step.reads, step.values)
            fused = Instruction(Operation.MAP, rows, step.parameter)
            return self.emit(fused, size) if step.parameter else rows
        if step.operation == Operation.OUTER:
            rows = self._aligned(step.reads[: step.parameter])
            places = np.append(rows * self._lanes, self._places[step.reads[step.parameter :]])
            return self._emit_across(Operation.ACROSS_OUTER, places, 1, places[:0], len(rows))
        if step.operation == Operation.ACCUMULATE:
            return self.emit(replace(step, reads=self._aligned(step.reads)), 1)
        reads = np.concatenate([*map(self._aligned, step.reads.reshape(-1, len(step.writes)))])
        return self.emit(replace(step, reads=reads), size)


@once_per_structure
def across_tape(graph: Graph, slots: Slots, target: _kernels.Target) -> Template:
    """The graph must have no letters."""
    # The integrator treats the last row's spare lanes as states, so they must stand still.
    whole = graph.result.size // target.lanes * target.lanes
    return assemble_for_stages(Across(Code(graph, slots), target.lanes, [whole]), target)
