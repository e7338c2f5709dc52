"""A graph on torch's tensors, whose last axis holds a node's entries."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._errors import InputError
from .._graph import nodes
from .._graph.functions import Function
from .._graph.graph import Algebra


def require_counterpart(function: Function) -> Any:
    if function.torch is None:
        raise InputError(
            f"torch has no counterpart of {function.name}; convert the model's embedding."
        )
    return function.torch


def in_torch(function: Function, *operands: Tensor) -> Any:
    if isinstance(rule := require_counterpart(function), str):
        counterpart: Any = reduce(getattr, rule.split("."), torch)
        return counterpart(*operands).to(operands[0].dtype)
    return rule(torch, *operands).to(operands[0].dtype)


class Tensors(Algebra[Tensor]):
    """Constants get the type and device of `like`, and parameters are the `module`'s attributes.

    Leading axes broadcast.
    """

    description = "torch"

    def __init__(self, like: Tensor, module: Any = None) -> None:
        self._like, self._module = like, module

    def argument(self, node: nodes.Argument) -> Any:
        is_parameter = node.role == "parameter"
        return getattr(self._module, node.key).flatten() if is_parameter else super().argument(node)

    def constant(self, node: nodes.Constant) -> Tensor:
        return self._like.new_tensor(node.values)

    def matvec(self, node: nodes.Node, W: Tensor, x: Tensor, bias: Tensor) -> Tensor:
        return torch.nn.functional.linear(x, W.reshape(node.size, -1), bias)

    def function(self, node: nodes.Map, *operands: Tensor) -> Any:
        return in_torch(node.function, *operands)

    def softmax(self, node: nodes.Node, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def joined(self, parts: Sequence[Tensor]) -> Tensor:
        batch = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        return torch.cat([part.expand(*batch, -1) for part in parts], -1)

    def gather(self, node: nodes.Gather, *parts: Tensor) -> Tensor:
        whole = self.joined(parts) if parts[1:] else parts[0]
        if node.size and (np.diff(node.indices) == 1).all():
            return whole.narrow(-1, int(node.indices[0]), node.size)
        return whole[..., torch.tensor(node.indices)]
