"""Torch modules that evaluate a model's graphs."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ..._errors import InputError
from ..._graph import nodes
from ..._graph.nodes import Graph, Node
from ..._models.base import Continuous, Discrete, Dynamical, Model
from ..._models.function import Function
from ..._models.mlp import MLP
from ..._validation import require_memory
from .torch_layers import activation_layer, linear_layer


class Evaluation(nn.Module):
    """A graph, whose affine maps are trainable."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._graph, self.layers = graph, nn.ModuleDict()
        self.in_features, self._keys = graph.state.size + graph.input.size, dict[Node, str]()
        for node in graph.nodes:
            key = self._keys[node] = f"node{len(self._keys)}"
            match node:
                case nodes.Affine():
                    self.layers[key] = linear_layer(node.weight, node.bias)
                case nodes.Activate():
                    self.layers[key] = activation_layer(node.activation)
                case nodes.Constant():
                    self.register_buffer(key, torch.tensor(node.values, dtype=torch.float64))
                case nodes.Polynomial():
                    size = 8 * len(node.coefficients) * node.size * len(node.factors)
                    require_memory(size, "Its coefficients", "convert the network instead")
                    dense = np.array([matrix.toarray() for matrix in node.coefficients])
                    self.register_buffer(key, torch.tensor(dense))

    def _value(self, batch: torch.Size, node: Node, sources: list[Any]) -> Any:
        key = self._keys[node]
        match node:
            case nodes.Constant():
                return self.get_buffer(key).expand(*batch, -1)
            case nodes.Sum():
                return sources[0] + sources[1] if node.sign > 0 else sources[0] - sources[1]
            case nodes.Product():
                return sources[0] * sources[1]
            case nodes.Gather():
                return torch.cat(sources, -1)[..., node.indices.tolist()]
            case nodes.Chain():
                return sum(c * sources[0] ** k for k, c in enumerate(node.slope)) * sources[1]
            case nodes.Select():
                return sum((sources[0] == i) * option for i, option in enumerate(sources[1:]))
            case nodes.Polynomial():
                letter, x = sources
                factors = functional.pad(x, (0, 1), value=1.0)[..., torch.tensor(node.factors)]
                fields = (factors.prod(-1) @ matrix.T for matrix in self.get_buffer(key))
                return sum((letter == i) * field for i, field in enumerate(fields))
        return self.layers[key](sources[0])

    def forward(self, joined: torch.Tensor) -> Any:
        x, u = torch.tensor_split(joined, [self._graph.state.size], -1)
        return self._graph.interpret(partial(self._value, joined.shape[:-1]), x, u)


def _in_units(module: nn.Module, u: Any, y: Any) -> nn.Sequential:
    before = [] if u is None else [linear_layer(np.diag(1 / u[1]), -u[0] / u[1])]
    inner = list(module) if isinstance(module, nn.Sequential) else [module]
    return nn.Sequential(
        *before, *inner, *([] if y is None else [linear_layer(np.diag(y[1]), y[0])])
    )


class Dynamics(nn.Module):
    x0: torch.Tensor
    letters: torch.Tensor | None
    scaling: torch.Tensor

    def __init__(self, model: Dynamical, graph: Graph) -> None:
        super().__init__()
        units, readout = model._units, model._readout
        self.step = Evaluation(graph)
        self.emission = _in_units(
            nn.Identity() if readout is None else Evaluation(readout), None, units.y
        )
        self._inputs, self._rate = model._inputs, 1 / (units.time or 1)
        self._is_discrete = isinstance(model, Discrete)
        self._is_variance = isinstance(model, Discrete) and model._scale_is_variance
        self.register_buffer("x0", torch.tensor(model.x0))
        self.register_buffer(
            "letters", None if model._letters is None else torch.tensor(model._letters)
        )
        self.register_buffer("scaling", torch.tensor(np.array(units.u or [[0.0], [1.0]])))

    def forward(self, x: torch.Tensor, u: torch.Tensor | None = None) -> Any:
        if u is None and self._inputs:
            raise InputError("u is needed: the model has an input.")
        x = x.to(self.x0.dtype)
        u = x[..., :0] if u is None else u.to(x.dtype).expand(*x.shape[:-1], -1)
        if self.letters is None:
            u = (u - self.scaling[0]) / self.scaling[1]
        else:
            u = (
                (u[..., None, :] - self.letters)
                .square()
                .sum(-1)
                .argmin(-1, keepdim=True)
                .to(x.dtype)
            )
        result = self.step(torch.cat([x, u], -1))
        if not self._is_discrete:
            return self._rate * result
        mean, scale = result.chunk(2, -1)
        return mean, scale.sqrt() if self._is_variance else scale


def module_of(model: Model) -> nn.Module:
    match model:
        case MLP():
            pairs = [(linear_layer(w, b), activation_layer(name)) for w, b, name in model._layers]
            layers = [own for pair in pairs for own in pair if not isinstance(own, nn.Identity)]
            return _in_units(nn.Sequential(*layers), model._units.u, model._units.y)
        case Function():
            return _in_units(Evaluation(model._graph), model._units.u, model._units.y)
        case Discrete():
            return Dynamics(model, model._transition)
        case Continuous():
            return Dynamics(model, model._field)
    raise NotImplementedError(model)
