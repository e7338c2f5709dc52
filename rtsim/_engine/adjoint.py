"""The tapes of a recursion's step and of its adjoint; csrc/drivers/reverse.h runs them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._graph import nodes
from .._graph.autodiff import Tangent, along, pulled_back, total
from .._graph.graph import Graph, in_order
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


def _reversed(
    result: Node, cotangent: Node, slots: LiveSlots
) -> tuple[dict[Node, Any], list[Outer]]:
    """Every node's cotangent, and the weights' gradients in the order in which they are ready."""
    found: dict[Node, Tangent] = {result: cotangent}
    outers = []
    for node in reversed(in_order([result])):
        if (own := found.get(node)) is None or not node.size:
            continue
        if outer := _weight_gradient(node, own, slots):
            outers.append(outer)
        if node.sources:
            for source, part in zip(node.sources, _pulled_back(node, own), strict=True):
                found[source] = total([found.get(source), part])
    return found, outers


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
        self._across = layout.across
        # The slots of each product's sums, with the padding, in the order of the instructions.
        self.blocks: list[Integers] = []
        super().__init__(graph, slots)

    def outer(self, node: Outer, a: Integers, b: Integers) -> Integers:
        """The factor that wastes fewer lanes is laid across them."""
        block = node.slots
        wasted, if_swapped = -len(a) % self._step * len(b), -len(b) % self._step * len(a)
        # Across the lanes, a layer's inputs and its 1 would first have to be gathered.
        if if_swapped <= wasted + self._across * 4 * len(a):
            a, b, block = b, a, block.T
        self.blocks.append(np.pad(block, [(0, 0), (0, -len(a) % self._step)]).ravel())
        self.emit(Instruction(Operation.OUTER, np.concatenate([a, b]), len(a)), 1)
        return a[:0]


def _laid_out(code: LiveCode, layout: Layout) -> Program:
    return Across(code, layout.target.lanes) if layout.across else code


def step_template(live: LiveGraph, layout: Layout) -> Template:
    program = _laid_out(LiveCode(live.graph, live.slots), layout)
    rows = assign_rows(program, pinned_rows(program), len(program.pinned))
    return write_tape(program, *rows, layout.target)


def adjoint_of(live: LiveGraph, layout: Layout, channels: int, by_member: bool) -> Adjoint:
    """Its rows' gradients are those by the first `channels` of the input.

    With `by_member` the gradient by the live slots follows them, and nothing is summed.
    """
    graph, target = live.graph, layout.target
    x, w, result = graph.state, graph.input, next(iter(graph.results.values()))
    cotangent = nodes.argument(result.size, "direction", "cotangent")
    found, outers = _reversed(result, cotangent, live.slots)
    parts = [found.get(x) or x.like(0), *[(found.get(w) or w.like(0))[:channels]] * bool(channels)]
    if by_member:
        parts, outers = [*parts, _by_slot(outers, live.slots.live)], []
    adjoint = Graph([x, w, cotangent], gradients=nodes.concatenate(*outers, *parts))
    code = _AdjointCode(adjoint, live.slots, layout)
    program = _laid_out(code, layout)

    # The sums come after all other rows, and the stages of a step share theirs.
    kinds = Operation.OUTER, Operation.ACROSS_OUTER
    sums = [step.writes[0] for step in program.instructions if step.operation in kinds]
    fixed_rows = pinned_rows(program)
    fixed_rows[sums] = 0
    row, count = assign_rows(program, fixed_rows, len(program.pinned))
    per_row = target.lanes * np.dtype(target.dtype).itemsize // 8
    firsts: dict[bytes, int] = {}
    slots = [np.zeros(0, np.int64)]
    for value, block in zip(sums, code.blocks, strict=True):
        if (key := block.tobytes()) not in firsts:
            slots.append(np.pad(block, (0, -len(block) % per_row)))
            firsts[key], count = count, count + len(slots[-1]) // per_row
        row[value] = firsts[key]
    return Adjoint(write_tape(program, row, count, target), np.concatenate(slots))
