"""What the trainable modules are made of, and the way back to arrays."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function

from .._algebras.tensors import Tensors
from .._engine.tape import apply
from .._errors import InputError
from .._graph import functions, nodes
from .._graph.activations import Activation, ActivationLike
from .._io.importing.torch_layers import activation_layer, linear_layer
from .._io.importing.torch_modules import from_torch
from .._models.base import Dynamical, restore
from .._models.mlp import MLP
from .._validation import Floats, as_count, describe, require_memory

_LARGEST_LAYER = 2**16


def array_of(tensor: Tensor | None) -> Floats | None:
    return None if tensor is None else tensor.detach().cpu().double().numpy()


def parameter_of(values: Floats | None) -> nn.Parameter | None:
    return None if values is None else nn.Parameter(torch.tensor(values))


def as_size(value: Any, name: str, least: int = 1) -> int:
    return as_count(value, name, least, _LARGEST_LAYER)


def drawn(*shape: int) -> Floats:
    """Weights as torch draws a Linear layer's, and from its generator."""
    require_memory(32 * int(np.prod(shape)), f"Weights of shape {shape}", "make them smaller")
    reach = max(shape[-1], 1) ** -0.5
    return torch.empty(shape, dtype=torch.float64, device="cpu").uniform_(-reach, reach).numpy()


def drawn_mlp(first: int, hidden: Any, last: int, activation: Any, output: str = "identity") -> MLP:
    widths = hidden if isinstance(hidden, Sequence) else [hidden]
    sizes = [first, *(as_size(width, "hidden") for width in widths), last]
    layers = [drawn(rows, columns + 1) for columns, rows in pairwise(sizes)]
    return MLP(
        [layer[:, 1:] for layer in layers], [layer[:, 0] for layer in layers], activation, output
    )


def joined(x: Any, u: Any, like: Tensor, width: int, states: int | None = None) -> Tensor:
    """``concat(x, u)`` in the type of the weights, with the leading axes broadcast."""
    try:
        given = [
            torch.as_tensor(tensor, dtype=like.dtype) for tensor in (x, u) if tensor is not None
        ]
        if sum(tensor.shape[-1] for tensor in given) == width and states in (
            None,
            given[0].shape[-1],
        ):
            if len(given) == 2 and given[0].shape[:-1] != given[1].shape[:-1]:
                batch = np.broadcast_shapes(*(tensor.shape[:-1] for tensor in given))
                given = [tensor.expand(*batch, -1) for tensor in given]
            return torch.cat(given, -1)
    except (TypeError, ValueError, IndexError, RuntimeError):
        pass
    x, u = (
        tuple(tensor.shape) if hasattr(tensor, "shape") else describe(tensor) for tensor in (x, u)
    )
    wanted = f"n + m = {width}" if states is None else f"n = {states} and m = {width - states}"
    raise InputError(f"x and u must be (..., n) and (..., m) with {wanted}; got {x} and {u}.")


class SolvedValues(torch.autograd.Function):
    @staticmethod
    def forward(z: Tensor, activation: Activation) -> Tensor:
        return torch.tensor(apply(activation, z.detach().cpu().double().numpy())).to(z)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.P = inputs[1].P
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (value,) = ctx.saved_tensors
        return gradients[0] * sum(c * value**k for k, c in enumerate(ctx.P)), None


def solved(z: Tensor, activation: Activation) -> Any:
    """To a `Rollout`'s recorder, this is one call."""
    if has_torch_function((z,)):
        return handle_torch_function(solved, (z,), z, activation)
    return SolvedValues.apply(z, activation)  # type: ignore[no-untyped-call]


class Solved(nn.Module):
    """An `Activation` that torch lacks: the engine gives σ, and its slope is P(σ)."""

    activation: Activation

    def forward(self, z: Tensor) -> Any:
        return solved(z, self.activation)


class Trained(Tensors):
    """It also takes activations that torch lacks."""

    def function(self, node: nodes.Map, *operands: Tensor) -> Any:
        if (custom := node.function.custom) is None:
            return super().function(node, *operands)
        return solved(operands[0], custom)


def layer_of(activation: ActivationLike) -> Any:
    """It remembers what it stands for as `.activation`."""
    is_known = functions.function_of(activation).custom is None
    layer = activation_layer(activation) if is_known else Solved()
    layer.activation = activation
    return layer


def sequential_of(mlp: MLP) -> nn.Sequential:
    has_biases = mlp._arguments["biases"] is not None
    pairs = [(linear_layer(w, b if has_biases else None), layer_of(a)) for w, b, a in mlp._layers]
    network: Any = nn.Sequential(*(layer for pair in pairs for layer in pair))
    network.activation = mlp.activation
    return cast(nn.Sequential, network)


def function_of(network: nn.Module) -> Any:
    """Layers that the user has replaced are imported as any module is."""
    layers = list(network) if isinstance(network, nn.Sequential) else [network]
    linears, names = layers[::2], [vars(layer).get("activation") for layer in layers[1::2]]
    if len(linears) != len(names) or None in names or not all(map(_is_linear, linears)):
        return from_torch(nn.Sequential(*layers))
    weights, biases = (
        [array_of(getattr(layer, kind)) for layer in linears] for kind in ("weight", "bias")
    )
    *hidden, output = cast(list[ActivationLike], names)
    shared, has_biases = vars(network).get("activation"), any(bias is not None for bias in biases)
    activation = shared if shared and all(name == shared for name in hidden) else hidden
    return MLP(weights, biases if has_biases else None, activation, output)


def _is_linear(layer: nn.Module) -> bool:
    return type(layer).forward is nn.Linear.forward


class Trainable(nn.Module):
    """It works in the model's own units, and carries the user's back to `to_model`."""

    _KIND: ClassVar[type[Dynamical]]
    x0: nn.Parameter

    def _begin(self, model: Any, dtype: torch.dtype) -> None:
        nn.Module.__init__(self)
        self.states, self.inputs, self._units = model.dim, model._inputs, model._units
        self.x0 = nn.Parameter(torch.tensor(model.x0))
        self._adopt(model)
        self.to(dtype)

    def _adopt(self, model: Any) -> None:
        raise NotImplementedError

    def _arguments(self) -> dict[str, Any]:
        raise NotImplementedError

    def _joined(self, x: Tensor, u: Tensor | None) -> Tensor:
        return joined(x, u, self.x0, self.states + self.inputs, self.states)

    @classmethod
    def from_model(cls, model: Any) -> Self:
        """A module with the model's weights, start and units, in float64 to lose nothing."""
        if type(model) is not cls._KIND:
            raise InputError(f"model must be an rt.{cls._KIND.__name__}, got {describe(model)}.")
        module = cls.__new__(cls)
        module._begin(model, torch.float64)
        return module

    def to_model(self) -> Any:
        """An rtsim model with the weights as they are now."""
        return restore(self._KIND, self._arguments() | {"x0": array_of(self.x0)}, self._units)
