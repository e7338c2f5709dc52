"""What to call, for a source whose step is not simply a module's `forward`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..._errors import InputError
from ..._validation import describe

Forward = Callable[..., Any]


def _variables_of(function: Any) -> dict[str, Any]:
    """What a function reads from around it, by name."""
    if isinstance(function, functools.partial):
        names = inspect.signature(function.func).parameters
        given = dict(zip(names, function.args, strict=False)) | function.keywords
        return _variables_of(function.func) | given
    if inspect.ismethod(function):
        owner = function.__self__
        return _variables_of(function.__func__) | dict(getattr(owner, "__dict__", {}))
    if not inspect.isfunction(function):
        return dict(getattr(function, "__dict__", {}))
    around = inspect.getclosurevars(function)
    return {**around.globals, **around.nonlocals}


def module_behind(source: Any, name: str, is_sde: bool) -> nn.Module:
    """The module that holds its weights. A function gets one, of the modules that it names."""
    if isinstance(owner := getattr(source, "__self__", source), nn.Module):
        return owner
    if isinstance(source, type) or not (callable(source) or (is_sde and hasattr(source, "g"))):
        raise InputError(f"{name} must be a torch.nn.Module or a function, got {describe(source)}.")
    holder = nn.Module()
    for key, value in _variables_of(source).items():
        if isinstance(value, nn.Module | nn.Parameter) and not hasattr(holder, key):
            setattr(holder, key, value)
    return holder


def entry_of(source: Any, twin: nn.Module) -> Any:
    """The source itself, but running on the module's twin where it can."""
    if isinstance(source, nn.Module):
        return twin
    return (
        getattr(twin, source.__name__)
        if isinstance(getattr(source, "__self__", None), nn.Module)
        else source
    )


def is_recurrent_layer(layer: Any) -> bool:
    """One of torch's own, with torch's own `forward`."""
    is_recurrent = isinstance(layer, nn.RNNBase | nn.RNNCellBase)
    return is_recurrent and type(layer).forward.__module__.startswith("torch.")


def sizes_of_recurrent(layer: Any) -> tuple[int, ...]:
    """Of h, and an LSTM's c, of a cell or of a stack of layers."""
    layers, width = getattr(layer, "num_layers", 1), layer.hidden_size
    h = layers * (getattr(layer, "proj_size", 0) or width)
    return (h, layers * width) if isinstance(layer, nn.LSTM | nn.LSTMCell) else (h,)


def _step_of_stack(stack: nn.RNNBase) -> Forward:
    """One step of an RNN, a GRU or an LSTM. Each part of the state lists the layers in turn."""
    if stack.bidirectional:
        raise InputError("it is bidirectional, so its output depends on inputs yet to come.")
    sizes = sizes_of_recurrent(stack)

    def step(x: torch.Tensor, u: torch.Tensor) -> Any:
        parts = (part.unflatten(1, (stack.num_layers, -1)) for part in x.split(sizes, 1))  # type: ignore[no-untyped-call]
        h, *c = (part.transpose(0, 1).contiguous() for part in parts)
        _, found = stack(u.unsqueeze(int(stack.batch_first)), (h, *c) if c else h)
        return [part.transpose(0, 1).flatten(1) for part in (found if c else [found])]

    return step


def _step_of_sde(sde: Any) -> Forward:
    """From torchsde's f and g to the drift and ``g ε``. It takes what f takes."""
    if not hasattr(sde, "f_and_g") and not (hasattr(sde, "f") and hasattr(sde, "g")):
        raise InputError("kind='sde' needs the methods f(t, y) and g(t, y), as torchsde does.")
    has_both = hasattr(sde, "f") and hasattr(sde, "g")

    @functools.wraps(sde.f if has_both else sde.f_and_g)
    def step(*given: Any) -> Any:
        f, g = (sde.f(*given), sde.g(*given)) if has_both else sde.f_and_g(*given)
        g = g if isinstance(g, torch.Tensor) else torch.full_like(f, g)
        is_matrix = getattr(sde, "noise_type", None) in ("general", "additive", "scalar")
        if g.ndim <= f.ndim and not is_matrix:
            return f, g * torch.randn_like(f)
        if g.ndim != f.ndim + 1 or g.shape[-2] != f.shape[-1]:
            raise ValueError(f"g must be (batch, states, noises), got {tuple(g.shape)}")
        return f, (g * torch.randn(*f.shape[:-1], 1, g.shape[-1])).sum(-1)

    return step


def step_of(source: Any, kind: str | None) -> Any:
    if is_recurrent_layer(source):
        return _step_of_stack(source) if isinstance(source, nn.RNNBase) else source
    return _step_of_sde(source) if kind == "sde" else source
