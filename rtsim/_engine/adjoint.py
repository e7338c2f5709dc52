"""The tapes of a recursion's step and of its adjoint; csrc/drivers/reverse.h runs them."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._graph import nodes
from .._graph.autodiff import along, cotangents, pulled_back, total
from .._graph.graph import Graph, fill_in, in_order
from .._graph.nodes import Node
from .._validation import Integers
from . import _kernels
from .across import Across
from .instructions import Instruction, Operation, Program
from .live import LiveCode, LiveGraph, LiveSlots, SlotArray
from .tape import Template, assign_rows, pinned_rows, write_tape


@dataclass(frozen=True, eq=False)
class Outer(Node):
    """It has no value, but adds ``b a'`` of its sources (a, b) to the gradient by the `slots`."""

    slots: Integers
    rule = "outer"


class Layout(NamedTuple):
    target: _kernels.Target
    across: bool


class Adjoint(NamedTuple):
    template: Template
    # For each of the tape's sums, the slot whose gradient it adds to, or else 0.
    slots: Integers


def _with_one(x: Node) -> Node:
    return nodes.concatenate(x, nodes.constant(np.ones(1)))


def _weight_gradient(node: Node, cotangent: Node, slots: LiveSlots) -> Outer | None:
    match node:
        case nodes.Affine(weight=SlotArray() as weight) if slots.is_live(weight).any():
            block, factor = np.column_stack([weight, node.bias]), _with_one(node.sources[0])
        case nodes.Affine(bias=SlotArray() as own) | nodes.Constant(values=SlotArray() as own):
            block, factor = own[:, None], nodes.constant(np.ones(1))
        case _:
            return None
    block = np.where(slots.is_live(block), block, 0)
    return Outer(0, (factor, cotangent), block) if block.any() else None


def _pulled_back(node: Node, cotangent: Node) -> Any:
    """Slopes are read off a function's value where they can be, which costs least."""
    match node:
        case nodes.Map(name="tanh" | "sigmoid"):
            return [nodes.polynomial_slope(node.function.P, node, cotangent)]
        case nodes.Map(name="relu"):
            return [along(node.map("step"), cotangent, masked=True)]
        case nodes.Map(name="abs", sources=(x,)):
            return [along(x.map("step") - (-x).map("step"), cotangent, masked=True)]
        case nodes.Gather(sources=sources, indices=indices):
            firsts = np.cumsum([0, *(source.size for source in sources)])
            owners = np.searchsorted(firsts, indices, "right") - 1
            return [
                nodes.scatter_add(cotangent[taken], indices[taken] - firsts[i], source.size)
                if len(taken := np.flatnonzero(owners == i))
                else None
                for i, source in enumerate(sources)
            ]
    return pulled_back(node, cotangent)


def _by_slot(outers: list[Outer], count: int) -> Node:
    """A member's own gradient by the live slots."""
    products: dict[bytes, Any] = {}
    for outer in outers:
        lines, columns = np.nonzero(outer.slots)
        product = outer.sources[0][columns] * outer.sources[1][lines]
        key = outer.slots[lines, columns].tobytes()
        products[key] = total([products.get(key), product])
    if not products:
        return nodes.constant(np.zeros(count))
    slots = np.frombuffer(b"".join(products), np.int64)
    return nodes.scatter_add(nodes.concatenate(*products.values()), slots - 1, count)


class _AdjointCode(LiveCode):
    def __init__(self, graph: Graph, slots: LiveSlots, layout: Layout) -> None:
        self._step = layout.target.lanes if layout.across else layout.target.width
        self._layout = layout
        # The slots of each product's sums, with the padding, in the order of the instructions.
        self.blocks: list[Integers] = []
        super().__init__(graph, slots)

    def _padded(self, values: Integers) -> int:
        return len(values) + -len(values) % self._step

    def _emit_outer(self, a: Integers, b: Integers, block: Integers) -> None:
        """`a` is laid across the lanes."""
        padding = 0, self._padded(a) - len(a)
        self.blocks.append(np.pad(block, [(0, 0), padding]))
        a = a if self._layout.across else np.pad(a, padding, "edge")
        self.emit(Instruction(Operation.OUTER, np.concatenate([a, b]), len(a)), 1)

    def _emit_bias(self, cotangent: Integers, one: Integers, slots: Integers) -> None:
        if self._layout.across:
            self.blocks.append(np.pad(slots, (0, self._padded(slots) - len(slots))))
        elif len(slots) <= self._step:
            self.blocks.append(np.repeat(slots, self._layout.target.lanes))
        else:
            self._emit_outer(cotangent, one, slots[None])
            return
        self.emit(Instruction(Operation.ACCUMULATE, cotangent), 1)

    def outer(self, node: Outer, inputs: Integers, cotangent: Integers) -> Integers:
        """A layer with few outputs would leave lanes idle, so its inputs fill them instead."""
        x, one, outputs = inputs[:-1], inputs[-1:], self._padded(cotangent)
        if not len(x):
            self._emit_bias(cotangent, one, node.slots[:, -1])
        elif (self._padded(x) + 2 * self._step) * len(cotangent) < outputs * len(x):
            self._emit_outer(x, cotangent, node.slots[:, :-1])
            self._emit_bias(cotangent, one, node.slots[:, -1])
        else:
            self._emit_outer(cotangent, inputs, node.slots.T)
        return inputs[:0]


def _costly_sources(adjoint: Node, forward: set[Node]) -> list[Node]:
    """The layers and functions of the step that its adjoint reads, directly or by arithmetic."""
    costly = {node for node in forward if node.rule in ("affine", "function", "softmax")}
    read = (source for node in in_order([adjoint], costly) for source in node.sources)
    return [node for node in dict.fromkeys(read) if node in costly]


class Reversal:
    """A step, and its transposed graph."""

    def __init__(self, live: LiveGraph) -> None:
        self._graph, self._slots = live.graph, live.slots
        self._result = next(iter(live.graph.results.values()))
        self._cotangent = nodes.argument(self._result.size, "direction", "cotangent")

    @cached_property
    def _reversed(self) -> tuple[Node, Node, list[Outer]]:
        """The cotangents of x and w, and the weights' gradients as they become ready."""
        found = cotangents(self._result, self._cotangent, rule=_pulled_back)
        outers = [
            outer
            for node in reversed(in_order([self._result]))
            if (own := found.get(node)) and (outer := _weight_gradient(node, own, self._slots))
        ]
        x, w = self._graph.state, self._graph.input
        return found.get(x) or x.like(0), found.get(w) or w.like(0), outers

    @cached_property
    def kept(self) -> list[Node]:
        """The values that spare the adjoint from working the step out again."""
        by_x, by_w, outers = self._reversed
        return _costly_sources(nodes.concatenate(*outers, by_x, by_w), set(self._graph.nodes))

    def step(self, layout: Layout, keeps: bool) -> Template:
        parts = [self._graph.result, *(self.kept if keeps else [])]
        code = LiveCode(self._graph.giving(all=nodes.concatenate(*parts)), self._slots)
        sizes = [part.size for part in parts]
        program = Across(code, layout.target.lanes, sizes) if layout.across else code
        rows = assign_rows(program, pinned_rows(program), len(program.pinned))
        return write_tape(program, *rows, layout.target)

    def adjoint(self, layout: Layout, keeps: bool, channels: int, by_member: bool) -> Adjoint:
        """Its rows' gradients are those by the first `channels` of the input.

        With `by_member` the gradient by the live slots follows them, and nothing is summed.
        """
        by_x, by_w, outers = self._reversed
        parts = [by_x, *([by_w[:channels]] if channels else [])]
        if by_member:
            parts, outers = [*parts, _by_slot(outers, self._slots.live)], []
        result = nodes.concatenate(*outers, *parts)
        kept = {
            node: nodes.argument(node.size, "input", f"kept {i}")
            for i, node in enumerate(self.kept if keeps else [])
        }
        made = fill_in(dict[Node, Node](kept), in_order([result], kept), nodes.with_sources)
        arguments = [self._graph.state, self._graph.input, *kept.values(), self._cotangent]
        code = _AdjointCode(Graph(arguments, gradients=made[result]), self._slots, layout)
        program = Across(code, layout.target.lanes, [result.size]) if layout.across else code
        return _with_sums(program, code.blocks, layout)


def _with_sums(program: Program, blocks: list[Integers], layout: Layout) -> Adjoint:
    """The sums come after all other rows, and the stages of a step share theirs."""
    kinds = Operation.OUTER, Operation.ACCUMULATE, Operation.ACROSS_OUTER
    sums = [step for step in program.instructions if step.operation in kinds]
    fixed_rows = pinned_rows(program)
    fixed_rows[[step.writes[0] for step in sums]] = 0
    row, count = assign_rows(program, fixed_rows, len(program.pinned))
    per_row = layout.target.lanes * np.dtype(layout.target.dtype).itemsize // 8
    firsts: dict[Hashable, int] = {}
    slots = [np.zeros(0, np.int64)]
    for step, block in zip(sums, blocks, strict=True):
        if (key := (block.shape, block.tobytes())) not in firsts:
            # The rows in which products wait; see csrc/ops/outer.h.
            waiting = (step.operation == Operation.ACROSS_OUTER) * (1 + sum(block.shape))
            slots.append(np.pad(block.ravel(), (waiting * per_row, -block.size % per_row)))
            firsts[key], count = count, count + len(slots[-1]) // per_row
        row[step.writes] = firsts[key]
    return Adjoint(write_tape(program, row, count, layout.target), np.concatenate(slots))
