"""Trainable ODE-RNNs and ODE-LSTMs."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from .._graph.activations import ActivationLike
from .._graph.graph import Graph
from .._models import odelstm, odernn
from ._layers import Trainable, Trained, array_of, as_size, drawn, parameter_of


class _Flow(Trainable):
    # They have the model's names and shapes, and are None where it was given none.
    _PARAMETERS: ClassVar[tuple[str, ...]]
    C: Tensor | None

    def _adopt(self, model: Any) -> None:
        for name in self._PARAMETERS:
            self.register_parameter(name, parameter_of(model._arguments[name]))
        self._settings = {k: v for k, v in model._arguments.items() if k.startswith("activation")}
        self._lowered: dict[tuple[bool, ...], tuple[Graph, Graph | None]] = {}

    def _arguments(self) -> dict[str, Any]:
        return {name: array_of(getattr(self, name)) for name in self._PARAMETERS} | self._settings

    def _graphs(self) -> tuple[Graph, Graph | None]:
        """The model's equations and read-out, for the parameters that the module now has."""
        present = tuple(self._parameters.get(name, 0) is not None for name in self._PARAMETERS)
        if present not in self._lowered:
            system = self._KIND(**self._shaped_zeros())._system
            self._lowered[present] = system.equations, system.readout
        return self._lowered[present]

    def _shaped_zeros(self) -> dict[str, Any]:
        """The arguments without their values, which torch.func may be tracing."""
        tensors = {name: getattr(self, name) for name in self._PARAMETERS}
        return {
            k: t if t is None else np.zeros(t.shape) for k, t in tensors.items()
        } | self._settings

    def emission(self, x: Tensor) -> Tensor:
        """The output at the states ``(..., n)``."""
        readout = self._graphs()[1]
        return x if readout is None else readout.interpret(Trained(x, self), state=x)

    def forward(self, x: Tensor, u: Tensor | None = None) -> Tensor:
        x, u = self._joined(x, u).tensor_split([self.states], -1)
        return self._graphs()[0].interpret(Trained(x, self), state=x, input=u)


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
