"""Trace a module with its parameters as symbols, so that a model can keep their names."""

from collections.abc import Callable
from typing import Any

import torch

from ..._errors import InputError
from ..._graph.graph import Graph
from ..._graph.nodes import Argument
from ..._models.formula import Formula
from ..._validation import describe
from .origin import Imported
from .torch_calling import Call
from .trace import Symbols


def _tensors_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    both = [*module.named_parameters(), *module.named_buffers()]
    return {name: t for name, t in both if t.is_floating_point() and t.layout == torch.strided}


def trainable_names(module: torch.nn.Module) -> list[str]:
    return [name for name, tensor in _tensors_of(module).items() if tensor.requires_grad]


def as_names(parameters: Any, module: torch.nn.Module) -> list[str]:
    known = list(_tensors_of(module))
    if not isinstance(parameters, list | tuple):
        raise InputError(f"parameters must list names, got {describe(parameters)}.")
    if unknown := [name for name in parameters if name not in known]:
        raise InputError(
            f"it has no parameter {unknown[0]!r}; it has {', '.join(known) or 'none'}."
        )
    return list(parameters)


def origin_of(
    call: Call,
    graph_of: Callable[[list[Symbols]], Graph],
    bounded_norms: bool,
    names: list[str],
    are_required: bool,
) -> Imported:
    """Unless they are required, parameters that cannot be followed stay as they are."""
    tensors = _tensors_of(call.module)
    wanted = {name: tensors[name] for name in names if tensors[name].numel()}
    while wanted and (traced := call.traced(bounded_norms, wanted)).lost:
        if are_required:
            name, cause = next(iter(traced.lost.items()))
            raise InputError(f"its parameter {name!r} cannot be kept: {cause}")
        wanted = {name: tensor for name, tensor in wanted.items() if name not in traced.lost}
    if not wanted:
        return Imported(None)
    graph = graph_of(traced.results)
    read = {n.key for n in graph.nodes if isinstance(n, Argument) and n.role == "parameter"}
    if are_required and (unread := [name for name in wanted if name not in read]):
        raise InputError(f"its result does not depend on the parameter {unread[0]!r}.")
    values = {name: tensor.double().numpy(force=True) for name, tensor in wanted.items()}
    return Imported(Formula.of(graph, values) if read & wanted.keys() else None)
