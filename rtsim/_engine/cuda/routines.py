"""Write a graph's instructions as a CUDA routine, once for each structure; see routine.cuh."""

from typing import NamedTuple

import numpy as np

from ..._graph.graph import Graph
from ..._validation import Floats, Integers
from .. import _kernels
from ..instructions import Code
from ..tape import cost_of, in_dtype, once_per_structure
from ..weights import Slots
from .in_registers import InRegisters
from .in_tile import InTile
from .writer import Writer

# Longer text would not stay in the instruction cache, nor more numbers among a kernel's arguments.
MOST_NARROW_COST, _MOST_NARROW_NUMBERS = 3000, 1024


class Routine(NamedTuple):
    """The `text` is that of a struct's members. A narrow routine has no `tile_rows`."""

    text: str
    dtype: str
    cost: int
    tile_rows: int
    results: int
    guards: int
    indices: np.ndarray
    pieces: Floats
    # Slots, until the routine is bound.
    numbers: np.ndarray

    def bound(self, numbers: Floats) -> "Routine":
        return self._replace(numbers=in_dtype(numbers, self.dtype)[self.numbers])


def _joined(parts: list[Integers], dtype: type) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *parts], dtype=dtype, casting="unsafe")


@once_per_structure
def routine_of(graph: Graph, slots: Slots, target: _kernels.Target) -> Routine:
    code = Code(graph, slots)
    cost = sum(map(cost_of, code.instructions)) + len(code.state) + len(code.result)
    writer: Writer | None = InRegisters(code) if cost <= MOST_NARROW_COST else None
    if writer is None or writer.number_count > _MOST_NARROW_NUMBERS:
        writer = InTile(code, np.dtype(target.dtype).itemsize)
    sizes = {
        "STATES": len(code.state),
        "INPUTS": len(code.input),
        "RESULTS": len(code.result),
        "GUARDS": writer.guard_count,
        "ANGLES": writer.angle_count,
    }
    lines = [
        f"enum {{ {', '.join(f'{name} = {size}' for name, size in sizes.items())} }};",
        *([] if writer.tile_rows else [f"real given[ROOM({writer.number_count})];"]),
        "__forceinline__ void run(vec *tile, const row *x, const row *u, row *results, "
        "row *guards) const",
        "{",
        *(f"    {line}" for line in writer.lines),
        "}",
    ]
    return Routine(
        "".join(f"    {line}\n" for line in lines),
        target.dtype,
        cost,
        writer.tile_rows,
        len(code.result),
        writer.guard_count,
        _joined(writer.indices, np.int32),
        np.concatenate([np.empty(0), *writer.pieces]),
        _joined(writer.numbers, np.int64),
    )
