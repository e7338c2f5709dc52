"""One step of each recurrent cell, on symbols or on numbers, with the gates in ONNX's order."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from . import operations as ops
from .trace import Value

Activation = Callable[[Value], Value]
# By kind, the place in torch's order of each gate in ONNX's: (z, r, h) and (i, o, f, c).
TORCH_GATES = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}
DEFAULT_ACTIVATIONS = {
    "RNN": ["Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
}


class Cell(NamedTuple):
    """The first axis of each array is the gate. W reads the input, and R the state."""

    W: Value
    R: Value
    input_bias: Value
    state_bias: Value
    activations: Sequence[Activation]
    peepholes: Value = None
    # A GRU's reset gate acts after R, as in torch.
    linear_before_reset: bool = False
    # An LSTM's forget gate is one less its input gate.
    input_forget: bool = False

    def _of_input(self, gate: int, x: Value) -> Value:
        return ops.matmul(x, self.W[gate].T) + self.input_bias[gate]

    def _of_state(self, gate: int, h: Value) -> Value:
        return ops.matmul(h, self.R[gate].T) + self.state_bias[gate]

    def _sum(self, gate: int, x: Value, h: Value, c: Value = None) -> Value:
        total = self._of_input(gate, x) + self._of_state(gate, h)
        return total if c is None or self.peepholes is None else total + self.peepholes[gate] * c

    def step(self, x: Value, h: Value, c: Value = None) -> list[Value]:
        """The next h, and an LSTM's next c."""
        f, *later = self.activations
        if len(self.W) == 1:
            return [f(self._sum(0, x, h))]
        if len(self.W) == 3:
            update, reset = f(self._sum(0, x, h)), f(self._sum(1, x, h))
            kept = (
                reset * self._of_state(2, h)
                if self.linear_before_reset
                else self._of_state(2, reset * h)
            )
            return [ops.lerp(later[0](self._of_input(2, x) + kept), h, update)]
        admit = f(self._sum(0, x, h, c))
        forget = 1 - admit if self.input_forget else f(self._sum(2, x, h, c))
        c = forget * c + admit * later[0](self._sum(3, x, h))
        return [f(self._sum(1, x, h, c)) * later[1](c), c]


def by_gate(array: Value, gates: int) -> Value:
    return np.reshape(array, (gates, -1, *np.shape(array)[1:]))
