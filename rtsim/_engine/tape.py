"""Assemble a graph's instructions into a tape: give values their rows, and pack the weights."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InputError
from .._graph.nodes import Graph
from .._validation import Floats, Integers
from . import _kernels, targets
from .instructions import Code, Instruction, Operation

_TAPES: weakref.WeakKeyDictionary[Graph, dict[tuple[str, str], _kernels.Tape]]
_TAPES = weakref.WeakKeyDictionary()

# Row operations for each row written, beside one for each row read.
_EXTRA_COST = {Operation.ACTIVATE: 20, Operation.TABLE: 500}


def _assign_rows(code: Code, pinned: Integers) -> tuple[Integers, int]:
    """The row of each value, and the number of rows. Rows are reused so that a tile stays small."""
    last_use = np.full(code.count, -1)
    for time, instruction in enumerate(code.instructions):
        last_use[instruction.writes] = last_use[instruction.reads] = time
    last_use[pinned] = last_use[code.result] = len(code.instructions)
    by_last_use = np.argsort(last_use, kind="stable")
    bounds = np.searchsorted(last_use[by_last_use], np.arange(len(code.instructions) + 1))

    row = np.zeros(code.count, np.int64)
    row[pinned] = np.arange(len(pinned))
    count, free = len(pinned), np.empty(0, np.int64)
    for time, instruction in enumerate(code.instructions):
        dying = by_last_use[bounds[time] : bounds[time + 1]]
        if instruction.operation == Operation.ACTIVATE and np.array_equal(dying, instruction.reads):
            row[instruction.writes] = row[dying]
            continue
        size = len(instruction.writes)
        shortfall = max(size - len(free), 0)
        free = np.concatenate([np.arange(count, count + shortfall), free])
        count += shortfall
        row[instruction.writes] = free[len(free) - size :]
        free = np.concatenate([free[: len(free) - size], row[dying]])
    return row, count


def _panels(block: Floats, height: int) -> Floats:
    whole = len(block) - len(block) % height
    full = block[:whole].reshape(-1, height, block.shape[1]).transpose(0, 2, 1)
    return np.concatenate([full.ravel(), block[whole:].T.ravel()])


def _as_bytes(values: Floats, dtype: str) -> NDArray[np.uint8]:
    """Values in the tape's type, padded so that whatever follows is aligned."""
    if dtype == "float32" and np.abs(values).max(initial=0) > np.finfo(np.float32).max:
        raise InputError("The model has a weight too large for dtype='float32'; use 'float64'.")
    aligned = np.zeros(len(values) + len(values) % 2, dtype)
    aligned[: len(values)] = values
    return aligned.view(np.uint8)


def _packed_values(instruction: Instruction, target: _kernels.Target) -> NDArray[np.uint8]:
    if instruction.operation == Operation.AFFINE:
        return _as_bytes(_panels(instruction.values, target.panel_rows), target.dtype)
    is_table = instruction.operation == Operation.TABLE
    return _as_bytes(instruction.values, "float64" if is_table else target.dtype)


def _cost(instruction: Instruction) -> int:
    if instruction.operation == Operation.AFFINE:
        return instruction.values.size
    extra = _EXTRA_COST.get(instruction.operation, 1)
    return len(instruction.reads) + extra * len(instruction.writes)


def _assemble(graph: Graph, target: _kernels.Target) -> _kernels.Tape:
    code = Code(graph)
    arguments = np.arange(graph.state.size + graph.input.size)
    pinned = np.concatenate([arguments, *(numbers for numbers, _ in code.constants)])
    row, row_count = _assign_rows(code, pinned)

    constants = np.concatenate([np.empty(0), *(values for _, values in code.constants)])
    indices: list[NDArray[Any]] = [row[code.result]]
    values = [_as_bytes(constants, target.dtype)]
    table, index_offset, value_offset = [], len(indices[0]), len(values[0])
    for step in code.instructions:
        sizes = (len(step.writes), len(step.reads))
        table.append((step.operation, *sizes, step.parameter, index_offset, value_offset))
        indices += [row[step.writes], row[step.reads], step.extra]
        values.append(_packed_values(step, target))
        index_offset += sum(sizes) + len(step.extra)
        value_offset += len(values[-1])
    return _kernels.Tape(
        target,
        np.array(table, np.int64).reshape(-1, 6),
        np.concatenate(indices).astype(np.int32),
        np.concatenate(values),
        rows=row_count,
        states=graph.state.size,
        inputs=graph.input.size,
        constants=len(constants),
        outputs=graph.result.size,
        cost=sum(map(_cost, code.instructions)) + graph.state.size + graph.result.size,
    )


def tape_of(graph: Graph, dtype: str = "float64") -> _kernels.Tape:
    """The graph's tape, which is built once."""
    tapes, key = _TAPES.setdefault(graph, {}), (targets.isa, dtype)
    if key not in tapes:
        tapes[key] = _assemble(graph, _kernels.Target(*key))
    return tapes[key]


def evaluate(graph: Graph, state: Floats, input: Floats | None = None) -> Floats:
    """The graph's result at states ``(..., n)``, and inputs with the same leading shape."""
    arguments = state if input is None else np.concatenate([state, input], axis=-1)
    results = np.empty((*state.shape[:-1], graph.result.size))
    tape_of(graph).evaluate(np.ascontiguousarray(arguments).reshape(-1), results.reshape(-1))
    return results
