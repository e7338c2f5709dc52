"""A stand-in for the user's module, on which `forward` may set what it likes."""

import contextlib
import copy
import functools
import threading
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..._errors import InputError

# torch notes in global variables whether a mode is active.
_one_at_a_time = threading.RLock()


def _uncompiled(twin: Any) -> None:
    """What torch.compile made would run the original."""
    inner = twin._modules["_orig_mod"]
    forward = functools.wraps(inner.forward)(lambda *given, **named: inner(*given, **named))
    vars(twin)["forward"] = forward


def _twin(value: Any, twins: dict[int, Any]) -> Any:
    """Weights are shared, since no operator gets to write to them. Other objects are shared too."""
    if id(value) in twins:
        return twins[id(value)]
    twin: Any = value
    if isinstance(value, torch.jit.ScriptModule):
        if "prim::tolist" in str(getattr(value, "inlined_graph", "")):
            raise InputError("its TorchScript calls 'tolist', which takes values out of torch.")
        twin = copy.deepcopy(value).double()
    elif isinstance(value, torch.nn.Module):
        twin = twins[id(value)] = object.__new__(type(value))
        vars(twin).update({name: _twin(part, twins) for name, part in vars(value).copy().items()})
        vars(twin).pop("_compiled_call_impl", None)
        if "_orig_mod" in twin._modules:
            _uncompiled(twin)
    elif type(value) in (dict, OrderedDict, defaultdict):
        twin = twins[id(value)] = value.copy()
        twin.update({key: _twin(part, twins) for key, part in twin.items()})
    elif type(value) is list:
        twin = twins[id(value)] = []
        twin += [_twin(part, twins) for part in value]
    elif type(value) is tuple:
        twin = tuple(_twin(part, twins) for part in value)
    elif type(value) in (set, deque, np.ndarray):
        twin = value.copy()
    elif isinstance(value, torch.Tensor):
        twin = value.detach().clone()
    elif isinstance(value, types.MethodType):
        twin = types.MethodType(value.__func__, _twin(value.__self__, twins))
    return twins.setdefault(id(value), twin) if twin is not value else value


@contextlib.contextmanager
def twin_of(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    weights = [*module.named_parameters(), *module.named_buffers()]
    for name, tensor in weights:
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise InputError(f"its tensor {name!r} has no values yet; load its weights first.")
    with _one_at_a_time, torch.inference_mode(False), torch.no_grad():
        yield _twin(module, {id(tensor): tensor for _, tensor in weights})
