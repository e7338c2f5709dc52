"""Assemble instructions into a tape, and keep each graph's tapes."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._errors import InputError
from .._graph.nodes import Graph
from .._validation import Floats, Integers
from . import _kernels, targets
from .instructions import Code, Instruction, Operation, Program
from .packing import pack

T = TypeVar("T")
_CACHE_LINE = 64
# Row operations for each row written, beside one for each row read.
_EXTRA_COST = {
    Operation.ACTIVATE: 20,
    Operation.TABLE: 500,
    Operation.SERIES_PRODUCT: 10,
    Operation.SERIES_QUADRATIC: 7,
    Operation.SERIES_COMPOSE: 12,
}


def assign_rows(program: Program, fixed_rows: Integers, count: int) -> tuple[Integers, int]:
    """The row of each value, and the number of rows. Rows are reused so that a tile stays small.

    `fixed_rows` holds the rows, all below `count`, of the values that keep theirs, and else -1.
    """
    end = len(program.instructions)
    last_use = np.full(len(fixed_rows), -1)
    for time, instruction in enumerate(program.instructions):
        last_use[instruction.writes] = last_use[instruction.reads] = time
    last_use[fixed_rows >= 0] = last_use[program.result] = end
    by_last_use = np.argsort(last_use, kind="stable")
    bounds = np.searchsorted(last_use[by_last_use], np.arange(end + 1))

    row, free = fixed_rows.copy(), np.empty(0, np.int64)
    for time, instruction in enumerate(program.instructions):
        dying = by_last_use[bounds[time] : bounds[time + 1]]
        unassigned = instruction.writes[fixed_rows[instruction.writes] < 0]
        in_place = instruction.operation == Operation.ACTIVATE and len(unassigned) == len(dying)
        if in_place and np.array_equal(dying, instruction.reads):
            row[unassigned] = row[dying]
            continue
        size = len(unassigned)
        shortfall = max(size - len(free), 0)
        free = np.concatenate([np.arange(count, count + shortfall), free])
        count += shortfall
        row[unassigned] = free[len(free) - size :]
        free = np.concatenate([free[: len(free) - size], row[dying]])
    return row, count


def _as_bytes(values: Floats, dtype: str) -> NDArray[np.uint8]:
    """Values in the tape's type, padded so that whatever follows is aligned."""
    if dtype == "float32" and np.abs(values).max(initial=0) > np.finfo(np.float32).max:
        raise InputError("The model has a weight too large for dtype='float32'; use 'float64'.")
    aligned = np.zeros(
        len(values) + -len(values) % (_CACHE_LINE // np.dtype(dtype).itemsize), dtype
    )
    aligned[: len(values)] = values
    return aligned.view(np.uint8)


def _joined_and_aligned(parts: list[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    size = sum(map(len, parts))
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    first = -memory.ctypes.data % _CACHE_LINE
    return np.concatenate(parts, out=memory[first : first + size])


def cost_of(instruction: Instruction) -> int:
    """Row operations, roughly."""
    if instruction.operation == Operation.AFFINE:
        return instruction.values.size
    if instruction.operation == Operation.ACROSS_AFFINE:
        return 2 * len(instruction.reads) * len(instruction.writes)
    terms = (
        0 if instruction.terms is None else 3 * len(instruction.terms.rows) // instruction.parameter
    )
    extra = _EXTRA_COST.get(instruction.operation, 1)
    return (terms or len(instruction.reads)) + extra * len(instruction.writes)


def write_tape(
    program: Program, row: Integers, rows: int, target: _kernels.Target, slide: int = 0
) -> _kernels.Tape:
    constants = np.concatenate([np.empty(0), *(values for _, values in program.constants)])
    indices: list[Any] = [row[program.result]]
    values = [_as_bytes(constants, target.dtype)]
    table, index_offset, value_offset = [], len(indices[0]), len(values[0])
    for step in program.instructions:
        reads, extra, numbers = pack(step, row[step.reads], target)
        sizes = (len(step.writes), len(reads))
        table.append((step.operation, *sizes, step.parameter, index_offset, value_offset))
        indices += [row[step.writes], reads, extra]
        values.append(
            _as_bytes(numbers, "float64" if step.operation == Operation.TABLE else target.dtype)
        )
        index_offset += sum(sizes) + len(extra)
        value_offset += len(values[-1])
    return _kernels.Tape(
        target,
        np.array(table, np.int64).reshape(-1, 6),
        np.concatenate(indices, dtype=np.int32, casting="unsafe"),
        _joined_and_aligned(values),
        rows=rows,
        states=len(program.state),
        inputs=len(program.input),
        constants=len(constants),
        outputs=len(program.result),
        cost=sum(map(cost_of, program.instructions)) + len(program.state) + len(program.result),
        slide=slide,
    )


def pinned_rows(program: Program) -> Integers:
    fixed_rows, pinned = np.full(program.count, -1), program.pinned
    fixed_rows[pinned] = np.arange(len(pinned))
    return fixed_rows


def once_per_graph(build: Callable[[Graph, _kernels.Target], T]) -> Callable[[Graph, str], T]:
    """Keep what `build` makes for a graph and a kind of target, as long as the graph lives."""
    built: weakref.WeakKeyDictionary[Graph, dict[tuple[str, str], T]] = weakref.WeakKeyDictionary()

    @functools.wraps(build)
    def cached(graph: Graph, kind: str) -> T:
        own, key = built.get(graph) or built.setdefault(graph, {}), (targets.isa, kind)
        if key not in own:
            own[key] = build(graph, _kernels.Target(*key))
        return own[key]

    return cached


@once_per_graph
def tape_of(graph: Graph, target: _kernels.Target) -> _kernels.Tape:
    code = Code(graph)
    return write_tape(code, *assign_rows(code, pinned_rows(code), len(code.pinned)), target)


def evaluate(graph: Graph, state: Floats, input: Floats | None = None) -> Floats:
    """The graph's result at states ``(..., n)``, and inputs with the same leading shape."""
    arguments = state if input is None else np.concatenate([state, input], axis=-1)
    results = np.empty((*state.shape[:-1], graph.result.size))
    tape = tape_of(graph, "float64")
    tape.evaluate(np.ascontiguousarray(arguments).reshape(-1), results.reshape(-1))
    return results
