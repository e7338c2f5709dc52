"""Torch's counterparts of an affine map and of each activation."""

from functools import partial
from typing import Any

import torch
from torch import nn

from ..._algebras.tensors import in_torch, require_counterpart
from ..._graph.activations import ActivationLike
from ..._graph.functions import function_of
from ..._validation import Floats

_LAYERS: dict[str, Any] = {
    "identity": nn.Identity,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    # The default threshold of 20 would be off by 2e-9.
    "softplus": partial(nn.Softplus, threshold=40),
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "silu": nn.SiLU,
    "gelu": nn.GELU,
}


class Elementwise(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, x: torch.Tensor) -> Any:
        return in_torch(function_of(self.name), x)

    def extra_repr(self) -> str:
        return self.name


def activation_layer(activation: ActivationLike) -> Any:
    require_counterpart(function := function_of(activation))
    name = function.name
    return _LAYERS[name]() if name in _LAYERS else Elementwise(name)


def linear_layer(weight: Floats, bias: Floats | None) -> nn.Linear:
    """Made on no device, so that it draws none of the user's random numbers."""
    layer = nn.Linear(weight.shape[1], len(weight), bias is not None, device="meta")
    layer.weight = nn.Parameter(torch.tensor(weight))
    if bias is not None:
        layer.bias = nn.Parameter(torch.tensor(bias))
    return layer
