"""Torch modules that evaluate a model's graphs."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ..._algebras.tensors import Tensors, require_counterpart
from ..._errors import InputError
from ..._graph import nodes
from ..._graph.graph import Graph
from ..._graph.jets import expanded
from ..._graph.nodes import Node
from ..._graph.noise import with_noise_in_input
from ..._models.base import Continuous, Discrete, Dynamical, Model
from ..._models.function import Function
from ..._models.mlp import MLP
from ..._validation import is_sparse, require_memory
from .torch_layers import activation_layer, linear_layer


def _without_polynomials(node: Node, sources: list[Node]) -> Node:
    return (expanded if node.name == "polynomial" else nodes.with_sources)(node, sources)


class Evaluation(nn.Module):
    """A graph, whose affine maps are trainable."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._graph, self.layers = graph.rewritten(_without_polynomials), nn.ModuleDict()
        self.in_features, self._keys = graph.state.size + graph.input.size, dict[Node, str]()
        for number, node in enumerate(self._graph.nodes):
            if isinstance(node, nodes.Map):
                require_counterpart(node.function)
            if isinstance(node, nodes.Affine):
                size = 16 * node.size * node.sources[0].size
                require_memory(size, "Its coefficients", "convert the network instead")
                weight = node.weight.toarray() if is_sparse(node.weight) else node.weight
                self._keys[node] = f"node{number}"
                self.layers[self._keys[node]] = linear_layer(weight, node.bias)

    def forward(self, joined: torch.Tensor) -> Any:
        tensors = Tensors(joined)

        def rule(node: Node, operands: list[torch.Tensor]) -> Any:
            key = self._keys.get(node)
            return tensors(node, operands) if key is None else self.layers[key](*operands)

        x, u = torch.tensor_split(joined, [self._graph.state.size], -1)
        return self._graph.interpret(rule, state=x, input=u).expand(*x.shape[:-1], -1)


def _in_units(module: nn.Module, u: Any, y: Any) -> nn.Sequential:
    before = [] if u is None else [linear_layer(np.diag(1 / u[1]), -u[0] / u[1])]
    inner = list(module) if isinstance(module, nn.Sequential) else [module]
    return nn.Sequential(
        *before, *inner, *([] if y is None else [linear_layer(np.diag(y[1]), y[0])])
    )


class _ReadingInput(nn.Module):
    def __init__(self, readout: nn.Module, own_input: Any) -> None:
        super().__init__()
        self.readout, self._own_input = readout, own_input

    def forward(self, x: torch.Tensor, u: torch.Tensor | None = None, t: Any = None) -> Any:
        return self.readout(torch.cat([x, self._own_input(x, u, t)], -1))


class Dynamics(nn.Module):
    x0: torch.Tensor
    letters: torch.Tensor | None
    scaling: torch.Tensor

    def __init__(self, model: Dynamical, graph: Graph) -> None:
        super().__init__()
        units, readout = model._units, model._readout
        self._noises = 0
        if noise := graph.arguments.get("noise"):
            graph, self._noises = with_noise_in_input(graph), noise.size
        self.step = Evaluation(graph)
        self.emission: nn.Module = _in_units(
            nn.Identity() if readout is None else Evaluation(readout), None, units.y
        )
        if model._has_feedthrough:
            self.emission = _ReadingInput(self.emission, self._own_input)
        self._inputs, self._rate = model._inputs, 1 / (units.time or 1)
        self._reads_time = model._reads_time
        self._is_discrete = isinstance(model, Discrete)
        self.register_buffer("x0", torch.tensor(model.x0))
        self.register_buffer(
            "letters", None if model._letters is None else torch.tensor(model._letters)
        )
        self.register_buffer("scaling", torch.tensor(np.array(units.u or [[0.0], [1.0]])))

    def _own_input(self, x: torch.Tensor, u: torch.Tensor | None, t: Any) -> torch.Tensor:
        """As the graphs read it."""
        if u is None and self._inputs:
            raise InputError("u is needed: the model has an input.")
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
        if not self._reads_time:
            return u
        if t is None:
            raise InputError("t is needed: the model reads the time.")
        time = self._rate * torch.as_tensor(t, dtype=x.dtype)
        return torch.cat([u, time.expand(*x.shape[:-1], 1)], -1)

    def forward(self, x: torch.Tensor, u: torch.Tensor | None = None, t: Any = None) -> Any:
        u = self._own_input(x := x.to(self.x0.dtype), u, t)
        if self._noises:
            return self.step(
                torch.cat([x, u, x.new_empty(*x.shape[:-1], self._noises).normal_()], -1)
            )
        result = self.step(torch.cat([x, u], -1))
        if not self._is_discrete:
            return self._rate * result
        return result.chunk(2, -1)


def module_of(model: Model) -> nn.Module:
    match model:
        case MLP():
            pairs = [(linear_layer(w, b), activation_layer(name)) for w, b, name in model._layers]
            layers = [
                layer for pair in pairs for layer in pair if not isinstance(layer, nn.Identity)
            ]
            return _in_units(nn.Sequential(*layers), model._units.u, model._units.y)
        case Function():
            return _in_units(Evaluation(model._graph), model._units.u, model._units.y)
        case Discrete():
            return Dynamics(model, model._transition)
        case Continuous():
            return Dynamics(model, model._field)
    raise InputError("An SDE needs a step: convert rt.discretize(sde, dt) instead.")
