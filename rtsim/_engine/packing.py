"""Lay out an instruction's operands as its kernel in csrc/ops reads them."""

import numpy as np

from .._validation import Integers
from . import _kernels
from .instructions import Instruction, Operation
from .polynomials import Terms

# The rows read, any further indices, and the slots of the numbers.
Packed = tuple[Integers, Integers | list[int], Integers]


def _panels(reads: Integers, block: Integers, most: int) -> Packed:
    """Panels of nearly equal height, since a very short one would leave the core waiting."""
    count = -(-len(block) // most)
    short, taller = divmod(len(block), count)
    split, columns = taller * (short + 1), block.shape[1]
    parts = (
        block[:split].reshape(-1, short + 1, columns),
        block[split:].reshape(-1, short, columns),
    )
    values = np.concatenate([part.transpose(0, 2, 1).ravel() for part in parts])
    return reads, [short + 1] * taller + [short] * (count - taller) + [0], values


def _starts(sizes: Integers) -> Integers:
    return np.cumsum(sizes) - sizes


def _grouped_terms(reads: Integers, terms: Terms, width: int) -> Packed:
    groups = -(-terms.size // width)

    def seat_of(rows: Integers) -> Integers:
        return rows // terms.size * groups * width + rows % terms.size

    paired = terms.second >= 0
    seat = seat_of(terms.rows)
    kind = 2 * seat + paired
    tally = np.bincount(kind, minlength=2 * terms.letters * groups * width)
    rank = np.empty(len(kind), np.int64)
    order = np.argsort(kind, kind="stable")
    rank[order] = np.arange(len(kind)) - _starts(tally)[kind[order]]

    counts = tally.reshape(-1, width, 2).max(axis=1)
    singles, doubles = counts.T
    read_sizes, value_sizes = width * (singles + 2 * doubles), width * (1 + singles + doubles)
    read_at, value_at = _starts(read_sizes), _starts(value_sizes)
    group, place = np.divmod(seat, width)
    before, within = paired * singles[group] * width, rank * width + place

    values = np.zeros(value_sizes.sum(), np.int64)
    values[value_at[group] + width + before + within] = terms.coefficients
    row_group, row_place = np.divmod(seat_of(np.arange(len(terms.constants))), width)
    values[value_at[row_group] + row_place] = terms.constants
    rows = np.append(np.full(read_sizes.sum(), reads[-2]), reads[-1])
    at = read_at[group] + before + within * (1 + paired)
    rows[at], rows[at[paired] + 1] = reads[terms.first], reads[terms.second[paired]]
    offsets = np.column_stack([read_at[::groups], value_at[::groups]])
    return rows, np.concatenate([offsets.ravel(), counts.ravel()]), values


def pack(instruction: Instruction, reads: Integers, target: _kernels.Target) -> Packed:
    """`reads` are the rows of the instruction's own."""
    if instruction.operation == Operation.AFFINE:
        return _panels(reads, instruction.values, target.panel_rows)
    if instruction.terms is not None:
        return _grouped_terms(reads, instruction.terms, target.group)
    if instruction.lanes is not None:
        reads = reads * target.lanes + instruction.lanes
    return reads, list(instruction.counts), instruction.values
