"""What the two ways of writing a routine share."""

from collections.abc import Sequence

from ..._graph.functions import FUNCTIONS
from ..._validation import Floats, Integers
from ..instructions import Code, Instruction, Operation

_FUNCTION_NAMES = tuple(FUNCTIONS)
_ARITHMETIC = {
    Operation.ADD: "{} + {}",
    Operation.SUBTRACT: "{} - {}",
    Operation.MULTIPLY: "{} * {}",
    Operation.MULTIPLY_ADD: "mul_add({}, {}, {})",
}


class Writer:
    """The `lines` of a routine's body, and the arrays that they read."""

    tile_rows = 0
    # The name under which the text finds its numbers.
    _array: str

    def __init__(self, code: Code) -> None:
        self.lines: list[str] = []
        self.numbers: list[Integers] = []
        self.indices: list[Integers] = []
        self.pieces: list[Floats] = []
        self.number_count = self.guard_count = self.angle_count = 0
        # The place of each activation's arguments among the guards, where angles come last.
        self._first_guard: dict[Instruction, int] = {}
        smooth = [step for step in code.instructions if step.is_smooth_activation]
        for step in sorted(smooth, key=lambda step: step.is_periodic):
            self._first_guard[step] = self.guard_count
            self.guard_count += len(step.reads)
            self.angle_count += step.is_periodic * len(step.reads)

    def _place(self, slots: Integers) -> int:
        self.numbers.append(slots.ravel())
        self.number_count += slots.size
        return self.number_count - slots.size

    def _form(self, step: Instruction) -> str:
        """An elementwise instruction's expression, with a place for each operand."""
        if step.operation == Operation.MAP:
            operands: Sequence[str] = ["{}"] * (len(step.reads) // len(step.writes))
            return f"kernel_{_FUNCTION_NAMES[step.parameter]}({', '.join(operands)})"
        if step.operation == Operation.SLOPE:
            P = f"{self._array} + {self._place(step.values)}"
            return f"horner({{}}, {P}, {step.parameter}) * {{}}"
        if step.pieces is not None:
            first = sum(map(len, self.pieces))
            self.pieces.append(step.pieces)
            return f"look_up(pieces + {first}, {step.parameter}, {{}}.value)"
        return _ARITHMETIC[step.operation]
