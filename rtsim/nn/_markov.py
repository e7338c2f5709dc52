"""Trainable deep Markov models."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from .._algebras.tensors import Tensors
from .._errors import InputError
from .._graph import nodes
from .._graph.activations import ActivationLike
from .._graph.graph import Graph, fill_in
from .._models import markov
from .._models.mlp import MLP
from .._validation import as_choice, as_number
from ._layers import Trainable, as_size, drawn_mlp, function_of, sequential_of
from ._weights import SVD

Hidden = int | Sequence[int]
# A certificate needs some room below 1.
_HIGHEST = 0.999999


def _drawn_emission(states: int, outputs: int | None) -> MLP | None:
    return None if outputs is None else drawn_mlp(states, (), as_size(outputs, "outputs"), "relu")


@dataclass(frozen=True, eq=False)
class _Network(nodes.Node):
    """One of a module's Sequentials, whose layers the user may have changed."""

    attribute: str
    rule = "network"


@cache
def _wiring_of(kind: Any, states: int, inputs: int, noise: str) -> Graph:
    joined = nodes.argument(states + inputs)
    return Graph(
        [joined], **kind._wiring(lambda name, x: _Network(states, (x,), name), joined, noise)
    )


class _Markov(Trainable):
    _NETWORKS: ClassVar[tuple[str, ...]]
    emission: nn.Module

    def _adopt(self, model: Any) -> None:
        if not isinstance(model.emission, MLP | None):
            raise InputError(
                "The model's emission must be an rt.MLP; rt.to_torch converts any other."
            )
        for name in self._NETWORKS:
            self.add_module(name, sequential_of(getattr(model, name)))
        self.emission = nn.Identity() if model.emission is None else sequential_of(model.emission)

    def _arguments(self) -> dict[str, Any]:
        emission = None if isinstance(self.emission, nn.Identity) else function_of(self.emission)
        networks = {name: function_of(getattr(self, name)) for name in self._NETWORKS}
        return networks | {"emission": emission}

    def forward(self, x: Tensor, u: Tensor | None = None) -> tuple[Tensor, Tensor]:
        graph = _wiring_of(
            cast(Any, self._KIND), self.states, self.inputs, getattr(self, "noise", "std")
        )
        tensors = Tensors(both := self._joined(x, u))

        def rule(node: nodes.Node, operands: list[Tensor]) -> Any:
            if isinstance(node, _Network):
                return getattr(self, node.attribute)(*operands)
            return tensors(node, operands)

        mean, std = graph.results.values()
        values = fill_in({graph.state: both}, graph.nodes[:-1], rule)
        return values[mean], values[std]


class DMM(_Markov):
    """A trainable `rtsim.DMM`. ``forward(x, u=None)`` gives the next state's mean and std.

    Its parts are the Sequentials `mean`, `scale` and `emission`, and the parameter `x0`.

    Parameters
    ----------
    states, inputs : int
    outputs : int, optional
        Of a linear emission. Without it the output is the state.
    hidden : int or sequence of int
        The widths of the mean's hidden layers. The scale has the first of them, with tanh, so
        the noise is bounded.
    activation : str or Activation
        Of the mean's hidden layers.
    noise : {"std", "variance", "logvar"}
        What `scale` returns.
    """

    _KIND, _NETWORKS = markov.DMM, ("mean", "scale")
    mean: nn.Sequential
    scale: nn.Sequential

    def __init__(
        self,
        states: int,
        inputs: int = 0,
        outputs: int | None = None,
        *,
        hidden: Hidden = (32, 32),
        activation: ActivationLike = "relu",
        noise: str = "std",
    ) -> None:
        n, m = as_size(states, "states"), as_size(inputs, "inputs", 0)
        output = "identity" if as_choice(noise, "noise", markov.NOISES) == "logvar" else "softplus"
        mean = drawn_mlp(n + m, hidden, n, activation)
        scale = drawn_mlp(
            n + m, [len(weight) for weight in mean.weights[:-1][:1]], n, "tanh", output
        )
        model = markov.DMM(mean, scale, noise=noise, emission=_drawn_emission(n, outputs))
        self._begin(model, torch.get_default_dtype())

    def _adopt(self, model: Any) -> None:
        super()._adopt(model)
        self.noise = model.noise

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"noise": self.noise}


def _drawn_gated(
    states: int, inputs: int, outputs: int | None, hidden: Hidden, activation: str
) -> markov.GatedDMM:
    n, m = as_size(states, "states"), as_size(inputs, "inputs", 0)
    return markov.GatedDMM(
        drawn_mlp(n + m, hidden, n, "relu", "sigmoid"),
        drawn_mlp(n + m, hidden, n, activation),
        MLP([np.hstack([np.eye(n), np.zeros((n, m))])], [np.zeros(n)]),
        drawn_mlp(n, (), n, "relu", "softplus"),
        emission=_drawn_emission(n, outputs),
    )


class GatedDMM(_Markov):
    """A trainable `rtsim.GatedDMM`, with the Sequentials `gate`, `proposal`, `linear` and `scale`.

    It is otherwise like `DMM`; `hidden` shapes the gate and the proposal.
    """

    _KIND, _NETWORKS = markov.GatedDMM, ("gate", "proposal", "linear", "scale")
    gate: nn.Sequential
    proposal: nn.Sequential
    linear: nn.Sequential
    scale: nn.Sequential

    def __init__(
        self, states: int, inputs: int = 0, outputs: int | None = None, *, hidden: Hidden = 32
    ) -> None:
        model = _drawn_gated(states, inputs, outputs, hidden, "relu")
        self._begin(model, torch.get_default_dtype())


class StableDMM(GatedDMM):
    """A `GatedDMM` that `rtsim.certify` proves bounded, whatever its parameters are.

    The proposal has tanh layers, so it and the noise are bounded. The gate is within [0, 1], and
    the linear part has a 2-norm of at most `high` on the state. So ``‖mean‖ <= high ‖x‖ + c``.

    Parameters
    ----------
    states, inputs, outputs, hidden
        As in `GatedDMM`, with at least one hidden layer.
    high : float
        Below 1.
    """

    def __init__(
        self,
        states: int,
        inputs: int = 0,
        outputs: int | None = None,
        *,
        hidden: Hidden = 32,
        high: float = 0.999,
    ) -> None:
        model = _drawn_gated(states, inputs, outputs, hidden, "tanh")
        if len(model.proposal.weights) < 2:
            raise InputError(f"hidden must list at least one width, got {hidden!r}.")
        self._begin(model, torch.get_default_dtype())
        self._constrain(high)

    def _constrain(self, high: float) -> None:
        if as_number(high, "high") > _HIGHEST:
            raise InputError(f"high must be at most {_HIGHEST}, got {high!r}.")
        bound = SVD(0, high, columns=self.states)
        parametrize.register_parametrization(self.linear[0], "weight", bound)

    @classmethod
    def from_model(cls, model: Any, *, high: float = 0.999) -> Self:
        """As for any module, from a GatedDMM that has this form; its weights may be rounded."""
        module, (*_, (linear, _, after)) = super().from_model(model), model.linear._layers
        has_form = (
            model.gate.output == "sigmoid"
            and "tanh" in [name for _, _, name in model.proposal._layers]
            and (len(model.linear.weights), after) == (1, "identity")
        )
        module._constrain(high)
        if not has_form or np.linalg.norm(linear[:, : model.dim], 2) > high:
            raise InputError(
                "model must have a sigmoid gate, a tanh layer in its proposal, and one linear "
                f"layer with a 2-norm of at most {high} on the state; GatedDMM takes any other."
            )
        return module
