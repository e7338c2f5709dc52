"""Assemble instructions into tapes, once for each structure of graph, and run them."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from .._errors import InputError
from .._graph import nodes
from .._graph.activations import ActivationLike
from .._graph.graph import Graph
from .._validation import Floats, Integers, require_memory
from . import _kernels, targets
from .fusion import fuse_narrow_layers
from .instructions import Code, Instruction, Operation, Program
from .packing import pack
from .weights import Slots, take_apart

T = TypeVar("T")
Bound = TypeVar("Bound", covariant=True)
Lowering = Callable[[Graph, Slots, _kernels.Target], T]
# The model's own, and the slots and copies that are alive while a tape is written.
_BYTES_PER_WEIGHT = 48
# A template takes 8 bytes a number, so only so many are kept, and none with more numbers.
_MOST_STRUCTURES, _MOST_NUMBERS = 32, 2**21
_CACHE_LINE = 64
_TOO_LARGE = "The model has a weight too large for dtype='float32'; use 'float64'."
# Row operations for each row written, beside one for each row read.
_EXTRA_COST = {
    Operation.MAP: 20,
    Operation.TABLE: 500,
    Operation.SERIES_PRODUCT: 10,
    Operation.SERIES_QUADRATIC: 7,
    Operation.SERIES_COMPOSE: 12,
    Operation.SERIES_UPDATE: 12,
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
        in_place = instruction.operation == Operation.MAP and len(unassigned) == len(dying)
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


def in_dtype(numbers: Floats, dtype: str) -> NDArray[Any]:
    try:
        with np.errstate(over="raise"):
            return numbers.astype(dtype, copy=False)
    except FloatingPointError:
        raise InputError(_TOO_LARGE) from None


def aligned_bytes(count: int) -> NDArray[np.uint8]:
    return _kernels.aligned(np.empty(count + _CACHE_LINE, np.uint8))


class Bindable(Protocol[Bound]):
    def bound(self, numbers: Floats) -> Bound: ...


class Template(NamedTuple):
    """A tape whose numbers are still slots."""

    target: _kernels.Target
    code: Integers
    indices: NDArray[np.int32]
    slots: Integers
    # The pieces of users' activations, by their offsets in bytes.
    tables: dict[int, Floats]
    sizes: dict[str, int]

    def bound(self, numbers: Floats) -> _kernels.Tape:
        dtype = np.dtype(self.target.dtype)
        values = aligned_bytes(dtype.itemsize * len(self.slots))
        if not _kernels.fill_slots(values, numbers, self.slots):
            raise InputError(_TOO_LARGE)
        for offset, pieces in self.tables.items():
            values[offset : offset + pieces.nbytes] = pieces.view(np.uint8)
        return _kernels.Tape(self.target, self.code, self.indices, values, **self.sizes)


def cost_of(instruction: Instruction) -> int:
    """Row operations, roughly."""
    if instruction.operation in (Operation.AFFINE, Operation.TWO_LAYERS):
        return instruction.values.size
    if instruction.operation == Operation.ACROSS_AFFINE:
        return 2 * len(instruction.reads) * len(instruction.writes)
    if instruction.operation in (Operation.OUTER, Operation.ACROSS_OUTER):
        return instruction.parameter * (len(instruction.reads) - instruction.parameter)
    terms = (
        0 if instruction.terms is None else 3 * len(instruction.terms.rows) // instruction.parameter
    )
    extra = _EXTRA_COST.get(instruction.operation, 1)
    return (terms or len(instruction.reads)) + extra * len(instruction.writes)


def write_tape(
    program: Program, row: Integers, rows: int, target: _kernels.Target, slide: int = 0
) -> Template:
    width = np.dtype(target.dtype).itemsize

    def padded(slots: Integers) -> list[Integers]:
        """So that whatever follows is aligned."""
        return [slots, np.zeros(-len(slots) % (_CACHE_LINE // width), np.int64)]

    constants = np.concatenate([np.empty(0, np.int64), *(slots for _, slots in program.constants)])
    indices: list[Any] = [row[program.result]]
    numbers, code, tables = padded(constants), [], {}
    index_offset, value_offset = len(indices[0]), width * sum(map(len, numbers))
    # By a checksum, since the slots' bytes as a key would hold every weight once more.
    placed: dict[tuple[int, int], tuple[Integers, int]] = {}

    def offset_of(slots: Integers, is_shared: bool) -> int:
        """The stages of a Runge-Kutta step read one copy of the weights, which spares the cache."""
        nonlocal value_offset
        offset, key = value_offset, (len(slots), int(slots.sum()))
        if is_shared:
            earlier, its_offset = placed.setdefault(key, (slots, offset))
            if its_offset < offset and np.array_equal(earlier, slots):
                return its_offset
        numbers.extend(padded(slots))
        value_offset += width * sum(map(len, numbers[-2:]))
        return offset

    for step in program.instructions:
        reads, extra, slots = pack(step, row[step.reads], target)
        if step.pieces is not None:
            tables[value_offset] = step.pieces
            slots = np.zeros(step.pieces.nbytes // width, np.int64)
        sizes, offset = (len(step.writes), len(reads)), offset_of(slots, step.pieces is None)
        code.append((step.operation, *sizes, step.parameter, index_offset, offset))
        indices += [row[step.writes], reads, extra]
        index_offset += sum(sizes) + len(extra)
    counts = {"states": program.state, "inputs": program.input, "outputs": program.result}
    cost = sum(map(cost_of, program.instructions)) + len(program.state) + len(program.result)
    return Template(
        target,
        np.array(code, np.int64).reshape(-1, 6),
        np.concatenate(indices, dtype=np.int32, casting="unsafe"),
        np.concatenate(numbers),
        tables,
        {name: len(values) for name, values in counts.items()}
        | {"rows": rows, "constants": len(constants), "cost": cost, "slide": slide},
    )


def pinned_rows(program: Program) -> Integers:
    fixed_rows, pinned = np.full(program.count, -1), program.pinned
    fixed_rows[pinned] = np.arange(len(pinned))
    return fixed_rows


@functools.lru_cache(_MOST_STRUCTURES)
def _lowerings_of(structure: Hashable) -> dict[Hashable, tuple[Slots, Any]]:
    return {}


@overload
def once_per_structure(lower: Lowering[Bindable[T]]) -> Callable[[Graph, str], T]: ...
@overload
def once_per_structure(
    lower: Lowering[list[Template]],
) -> Callable[[Graph, str], list[_kernels.Tape]]: ...
def once_per_structure(lower: Lowering[Any]) -> Callable[[Graph, str], Any]:
    """From a function that makes a template, or a list of them, one that gives tapes.

    Templates are kept by the graph's structure, and tapes as long as the graph lives.
    """
    tapes: weakref.WeakKeyDictionary[Graph, dict[tuple[str, str], Any]] = (
        weakref.WeakKeyDictionary()
    )

    def bind(graph: Graph, key: tuple[str, str]) -> Any:
        structure, arrays = take_apart(graph)
        count = graph.weight_count
        require_memory(_BYTES_PER_WEIGHT * count, f"Packing {count:,} weights", "shrink the model")
        is_small = sum(array.size for array in arrays) <= _MOST_NUMBERS
        lowerings = _lowerings_of(structure) if is_small else {}
        if (lower, key) not in lowerings:
            slots = Slots(arrays)
            lowerings[lower, key] = slots, lower(graph, slots, _kernels.Target(*key))
        slots, made = lowerings[lower, key]
        numbers = slots.filled(arrays)
        return [part.bound(numbers) for part in made] if type(made) is list else made.bound(numbers)

    @functools.wraps(lower)
    def cached(graph: Graph, kind: str) -> Any:
        known, key = tapes.get(graph) or tapes.setdefault(graph, {}), (targets.isa, kind)
        if key not in known:
            known[key] = bind(graph, key)
        return known[key]

    return cached


@once_per_structure
def tape_of(graph: Graph, slots: Slots, target: _kernels.Target) -> Template:
    code = Code(graph, slots)
    if target.kind == target.dtype:
        fuse_narrow_layers(code, target.panel_rows)
    return write_tape(code, *assign_rows(code, pinned_rows(code), len(code.pinned)), target)


def evaluate(graph: Graph, state: Floats, *others: Floats) -> Floats:
    """The graph's results at states ``(..., n)``. Its other arguments broadcast against them."""
    if any(other.shape[:-1] != state.shape[:-1] for other in others):
        batch = np.broadcast_shapes(*(array.shape[:-1] for array in (state, *others)))
        state, *rest = (np.broadcast_to(a, (*batch, a.shape[-1])) for a in (state, *others))
        others = tuple(rest)
    arguments = np.concatenate([state, *others], axis=-1) if others else state
    results = np.empty((*state.shape[:-1], graph.result.size))
    tape = tape_of(graph, "float64")
    tape.evaluate(np.ascontiguousarray(arguments).reshape(-1), results.reshape(-1))
    return results


@functools.lru_cache(128)
def _graph_of(function: ActivationLike, arity: int) -> Graph:
    first, *others = operands = [nodes.argument(1, key=str(i)) for i in range(arity)]
    return Graph(operands, value=first.map(function, *others))


def apply(function: ActivationLike, *operands: Floats) -> Floats:
    """A function of the table, on arrays that broadcast."""
    columns = (np.asarray(operand, float)[..., None] for operand in operands)
    return evaluate(_graph_of(function, len(operands)), *columns)[..., 0]
