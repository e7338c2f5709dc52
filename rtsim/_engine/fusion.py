"""Join a ReLU layer to the narrow layer after it; csrc/ops/two_layers.h has the layout."""

from itertools import pairwise

import numpy as np

from .._validation import Integers
from .instructions import Operation, Program

# Hidden units that the registers must hold beside the outputs, to keep the core busy.
_LEAST_HEIGHT = 2


def _laid_out(hidden: Integers, last: Integers, height: int) -> Integers:
    """Both layers are [bias | weight]."""
    whole = len(hidden) // height * height
    parts = [last[:, 0]]
    for first, end in pairwise([*range(0, whole, height), *range(whole, len(hidden) + 1)]):
        parts += [hidden[first:end].T.ravel(), last[:, 1 + first : 1 + end].T.ravel()]
    return np.concatenate(parts)


def fuse_narrow_layers(program: Program, panel_rows: int) -> None:
    reads = [step.reads for step in program.instructions]
    uses = np.bincount(np.concatenate([program.result, *reads]), minlength=program.count)
    layers = [step for step in program.instructions if step.operation == Operation.AFFINE]
    rectified = {step.writes.tobytes(): step for step in layers if step.parameter}
    for last in layers:
        hidden, height = rectified.get(last.reads.tobytes()), panel_rows - len(last.writes)
        if (
            hidden
            and not last.parameter
            and height >= _LEAST_HEIGHT
            and (uses[last.reads] == 1).all()
        ):
            last.values = _laid_out(hidden.values, last.values, height)
            last.operation, last.reads = Operation.TWO_LAYERS, hidden.reads
            last.parameter = len(hidden.writes)
            del program.instructions[hidden]
