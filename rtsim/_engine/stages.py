"""A field's tape for the stages of a Runge-Kutta step."""

import numpy as np

from .._graph.graph import Graph
from . import _kernels
from ._kernels import STAGE_ROWS
from .instructions import Code, Program
from .tape import Template, assign_rows, once_per_structure, pinned_rows, write_tape
from .weights import Slots


def assemble_for_stages(program: Program, target: _kernels.Target) -> Template:
    """A field that writes its results straight to the slopes of any Runge-Kutta stage.

    Only an instruction whose every value is one result, and nothing else, can do that. After the
    slopes come the guards: the arguments of smooth activations, with the angles last.
    """
    reads = [step.reads for step in program.instructions]
    uses = np.bincount(np.concatenate([program.result, *reads, *reads]), minlength=program.count)
    direct = np.zeros(program.count, bool)
    for step in program.instructions:
        direct[step.writes] = (uses[step.writes] == 1).all()
    program.copy_results(~direct[program.result])
    fixed_rows = pinned_rows(program)
    slopes = program.result
    fixed_rows[slopes] = 0
    smooth = [step for step in program.instructions if step.is_smooth_activation]
    angles = [step.reads for step in smooth if step.is_periodic]
    guards = [step.reads for step in smooth if not step.is_periodic]
    program.result = np.concatenate([slopes, *guards, *angles])
    row, count = assign_rows(program, fixed_rows, len(program.pinned))
    row[slopes] = count + STAGE_ROWS * np.arange(len(slopes))
    tape = write_tape(program, row, count + STAGE_ROWS * len(slopes), target, STAGE_ROWS - 1)
    return tape._replace(sizes=tape.sizes | {"angles": sum(map(len, angles))})


@once_per_structure
def stages_tape(graph: Graph, slots: Slots, target: _kernels.Target) -> Template:
    return assemble_for_stages(Code(graph, slots), target)
