"""The two tapes of a field's derivative: what depends on the point alone, and then the rest."""

import numpy as np

from .._graph.graph import Graph
from . import _kernels
from .instructions import Code, Instruction
from .tape import Template, assign_rows, once_per_structure, pinned_rows, write_tape
from .weights import Slots


@once_per_structure
def linearization_tapes(graph: Graph, slots: Slots, target: _kernels.Target) -> list[Template]:
    """For a graph from `directional`. They share their rows, and the second may run many times."""
    code = Code(graph, slots)
    is_moving = np.zeros(code.count, bool)
    is_moving[code.input[-len(code.state) :]] = True
    at_point: dict[Instruction, None] = {}
    along: dict[Instruction, None] = {}
    for step in code.instructions:
        is_moving[step.writes] = moves = is_moving[step.reads].any()
        (along if moves else at_point)[step] = None

    # The rows that link the two tapes must not be reused.
    result, reads = code.result, np.concatenate([code.result, *(step.reads for step in along)])
    code.instructions, code.result = at_point | along, np.append(result, reads[~is_moving[reads]])
    row, count = assign_rows(code, pinned_rows(code), len(code.pinned))
    code.result, tapes = result, []
    for code.instructions in (at_point, along):
        tapes.append(write_tape(code, row, count, target))
    return tapes
