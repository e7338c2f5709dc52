"""Trainable ODE-RNNs and ODE-LSTMs."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from .._graph.activations import ActivationLike
from .._models import odelstm, odernn
from ._layers import Trainable, array_of, as_size, drawn, layer_of, parameter_of


class _Flow(Trainable):
    # They have the model's names and shapes, and are None where it was given none.
    _PARAMETERS: ClassVar[tuple[str, ...]]
    C: Tensor | None

    def _adopt(self, model: Any) -> None:
        for name in self._PARAMETERS:
            self.register_parameter(name, parameter_of(model._arguments[name]))

    def _arguments(self) -> dict[str, Any]:
        return {name: array_of(getattr(self, name)) for name in self._PARAMETERS}

    def _split(self, x: Tensor, u: Tensor | None) -> tuple[Tensor, Tensor]:
        both = self._joined(x, u)
        return both[..., : self.states], both[..., self.states :]

    def emission(self, x: Tensor) -> Tensor:
        """The output at the states ``(..., n)``."""
        return x if self.C is None else linear(x, self.C)


class ODERNN(_Flow):
    """A trainable `rtsim.ODERNN`. ``forward(x, u=None)`` gives the derivative.

    Its parameters are the model's: `A`, `B`, `C`, `bias`, `leak`, `offset` and `x0`.

    Parameters
    ----------
    states, inputs : int
    outputs : int, optional
        Without it the output is the state.
    activation : str or Activation
    leak : float, optional
        Where a trainable leak starts. Without it there is none.
    """

    _KIND, _PARAMETERS = odernn.ODERNN, ("A", "B", "C", "bias", "leak", "offset")
    A: Tensor
    B: Tensor | None
    bias: Tensor | None
    leak: Tensor | None
    offset: Tensor | None

    def __init__(
        self,
        states: int,
        inputs: int = 0,
        outputs: int | None = None,
        *,
        activation: ActivationLike = "tanh",
        leak: float | None = None,
    ) -> None:
        n, m = as_size(states, "states"), as_size(inputs, "inputs", 0)
        C = None if outputs is None else drawn(as_size(outputs, "outputs"), n)
        B, offset = drawn(n, m) if m else None, None if C is None else np.zeros(len(C))
        model = odernn.ODERNN(
            drawn(n, n), B, C, bias=drawn(n), leak=leak, offset=offset, activation=activation
        )
        self._begin(model, torch.get_default_dtype())

    def _adopt(self, model: Any) -> None:
        super()._adopt(model)
        self._squash = layer_of(model.activation)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"activation": self._squash.activation}

    def emission(self, x: Tensor) -> Tensor:
        """The output at the states ``(..., n)``."""
        y = super().emission(x)
        return y if self.offset is None else y + self.offset

    def forward(self, x: Tensor, u: Tensor | None = None) -> Any:
        x, u = self._split(x, u)
        argument = linear(x, self.A, self.bias)
        velocity = self._squash(argument if self.B is None else argument + linear(u, self.B))
        return velocity if self.leak is None else velocity - self.leak * x


class ODELSTM(_Flow):
    """A trainable `rtsim.ODELSTM`. ``forward(x, u=None)`` gives the derivative of ``concat(x, z)``.

    Its parameters are the model's: `U0`, `U`, `W`, `b`, `C` and `x0`.

    Parameters
    ----------
    cells : int
        The state has twice as many values.
    inputs, outputs
        As in `ODERNN`.
    activations : five of str or Activation
    """

    _KIND, _PARAMETERS = odelstm.ODELSTM, ("U0", "U", "W", "b", "C")
    U0: Tensor
    U: Tensor
    W: Tensor
    b: Tensor

    def __init__(
        self,
        cells: int,
        inputs: int = 0,
        outputs: int | None = None,
        *,
        activations: Sequence[ActivationLike] = ("tanh", "sigmoid", "sigmoid", "sigmoid", "tanh"),
    ) -> None:
        n, m = as_size(cells, "cells"), as_size(inputs, "inputs", 0)
        C = None if outputs is None else drawn(as_size(outputs, "outputs"), 2 * n)
        # The forget gate adds up to x to the rate, and U0 starts by outweighing that.
        weights = drawn(n, n) / 4 - 1.5 * np.eye(n), drawn(4, n, n), drawn(4, n, m), drawn(4, n)
        model = odelstm.ODELSTM(*weights, C, activations=activations)
        self._begin(model, torch.get_default_dtype())

    def _adopt(self, model: Any) -> None:
        super()._adopt(model)
        self._squashes: Any = nn.ModuleList(map(layer_of, model.activations))

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"activations": [own.activation for own in self._squashes]}

    def forward(self, x: Tensor, u: Tensor | None = None) -> Tensor:
        state, u = self._split(x, u)
        x, z = state.chunk(2, -1)
        h = z * self._squashes[4](x)
        arguments = linear(h, self.U.flatten(0, 1), self.b.flatten())
        arguments = arguments + linear(u, self.W.flatten(0, 1))
        candidate, forget, admit, z_rate = (
            squash(own) for squash, own in zip(self._squashes, arguments.chunk(4, -1), strict=False)
        )
        return torch.cat([linear(x, self.U0) + forget * x + admit * candidate, z_rate], -1)
