"""Run a step once, and note what it does and which tensors it reads.

A tensor is *moving* if it derives from the time, the state, the input or a draw. A *weight* is any
other float tensor that is used with a moving one: a parameter, a buffer, a closure's tensor, or
whatever torch has computed from those. Only the calls on moving tensors go into the kernels, so
torch itself differentiates a parametrisation. Equal *signatures* mean equal calls.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch._C import _storage_address  # type: ignore[attr-defined]
from torch.overrides import TorchFunctionMode

from ..._errors import InputError
from ..._io.importing.torch_calling import failure_of
from ..._io.importing.torch_entries import module_behind
from ..._io.importing.torch_running import unwrapped

_PLAIN = {int, float, bool, str, type(None), type(...), torch.dtype, torch.device, torch.Size}
_UNSUPPORTED_TYPES = {torch.float16, torch.bfloat16, torch.complex64, torch.complex128}
_DRAWS = {"randn", "randn_like", "normal", "normal_", "rand", "rand_like", "uniform_"}
# Of their other tensors they read only the type or the shape.
_LIKE_ANOTHER = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
# What follows their first argument is shared by all members.
_LAYERS = {"linear", "layer_norm", "conv1d", "conv2d"}
_AUGMENTED = {f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "pow", "and", "or")}


class Step(NamedTuple):
    source: Any  # the user's module or function
    name: str
    # From the source or its twin, t, x (members, n) and u (members, m), to its results.
    apply: Callable[[Any, Tensor, Tensor, Tensor], list[Tensor]]
    # The leading axes, as the source sees them; none if it takes one member at a time.
    members: tuple[int, ...]
    # Whether a gradient by the time is wanted. torch.full takes only a time that has none.
    by_time: bool = False

    @property
    def module(self) -> torch.nn.Module:
        return module_behind(self.source, self.name, is_sde=True)


def is_write(name: str) -> bool:
    """Whether a function of this name changes the values of its first argument."""
    if name.endswith("__"):
        return name == "__setitem__" or name in _AUGMENTED
    return name.endswith("_") and name != "requires_grad_"


def storage_of(tensor: Tensor) -> int:
    try:
        return _storage_address(tensor)  # type: ignore[no-any-return]
    except NotImplementedError:
        if tensor.layout != torch.strided:
            raise InputError("it reads a sparse tensor; use its to_dense().") from None
        return _storage_address(unwrapped(tensor))  # type: ignore[no-any-return]


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def as_argument(values: Any, requires_grad: bool = True) -> Tensor:
    """As in a training loop: a step may differentiate by it, or write to it."""
    return torch.tensor(
        values, dtype=torch.float64, device="cpu", requires_grad=requires_grad
    ).clone()


class Recorder(TorchFunctionMode):
    """A weight whose leading axes are `members` is a *context*, with a row for each member.

    The step then gets only its first row.
    """

    def __init__(self, members: tuple[int, ...] = ()) -> None:
        self.signature: list[Hashable] = []
        self.weights: list[Tensor] = []
        self.contexts: list[int] = []  # their places among the weights
        # Each moving call with its result, and whether the same objects would mean the same call.
        self.calls: list[tuple[Any, ...]] = []
        self.is_repeatable = not members
        self._members, self._name = members, ""
        # By id. Each tensor is kept too, so that neither its id nor its storage is used again.
        self._moving: dict[int, tuple[int, Tensor]] = {}
        self._read: dict[int, tuple[Hashable, Tensor, Tensor]] = {}
        # By storage, which views share.
        self._moving_storages: dict[int, int] = {}
        self._weight_storages: set[int] = set()

    def run(self, step: Step, source: Any, t: Tensor, x: Tensor, u: Tensor) -> list[Tensor]:
        """The step's results. Gradients must be enabled, so that its own no_grad shows."""
        with torch._C.DisableTorchFunction():
            self._note([t, x, u])
        try:
            with self:
                results = step.apply(source, t, x, u)
        except InputError:
            raise
        except Exception as error:
            module = module_behind(source, step.name, is_sde=True)
            given = f"states={x.shape[1]} and inputs={u.shape[1]} in {x.dtype}"
            raise failure_of(error, module, step.name, given) from error
        self._name = ""
        with torch._C.DisableTorchFunction():
            self.signature.append((x.dtype, x.shape[1], u.shape[1]))
            return self._passed(results, self.signature)  # type: ignore[no-any-return]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._name = name = getattr(func, "__name__", "")
        kwargs = kwargs or {}
        if not self.is_moving_call(name, args, kwargs):
            return self._fixed_call(func, args, kwargs)
        entry: list[Hashable] = [func, torch.is_grad_enabled(), *kwargs]
        if args and is_write(name) and isinstance(args[0], Tensor) and not self._moves(args[:1]):
            self._prepare_write(args[0], entry)
        args = [self._passed(value, entry) for value in args]
        kwargs = kwargs and {key: self._passed(value, entry) for key, value in kwargs.items()}
        self.signature.append(tuple(entry))
        result = self._moving_call(func, args, kwargs)
        self._note(tensors_in(result))
        self.calls.append((func, entry[1], args, kwargs, result))
        self.is_repeatable &= name not in _DRAWS
        return result

    def is_moving_call(self, name: str, args: Any, kwargs: Any) -> bool:
        deciding = args[:1] if name in _LIKE_ANOTHER else (*args, *kwargs.values())
        return name in _DRAWS or self._moves(deciding)

    def _fixed_call(self, func: Any, args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)

    def _moving_call(self, func: Any, args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)

    def _moves(self, values: Any) -> bool:
        for value in values:
            if isinstance(value, Tensor):
                if id(value) in self._moving or storage_of(value) in self._moving_storages:
                    return True
            elif isinstance(value, list | tuple) and self._moves(value):
                return True
        return False

    def _note(self, results: list[Tensor]) -> None:
        for tensor in results:
            self._moving.setdefault(id(tensor), (len(self._moving), tensor))
            # Broadcasting gives a view of a weight, and the weight itself still does not move.
            if (storage := storage_of(tensor)) not in self._weight_storages:
                self._moving_storages.setdefault(storage, len(self._moving_storages))

    def _passed(self, value: Any, entry: list[Hashable]) -> Any:
        """Describe an argument in `entry`, and return what the call is to get in its place."""
        if type(value) in _PLAIN:
            entry.append(value)
        elif isinstance(value, Tensor):
            description, value = self._tensor(value)
            entry.append(description)
        elif isinstance(value, list | tuple):
            entry.append((type(value), len(value)))
            items = [self._passed(item, entry) for item in value]
            return items if isinstance(value, list) else tuple(items)
        elif isinstance(value, slice):
            entry.append(slice)
            return slice(*self._passed((value.start, value.stop, value.step), entry))
        elif isinstance(value, np.ndarray):
            entry.append((value.dtype, value.shape, value.tobytes()))
            self.is_repeatable = False
        else:
            entry.append(value if isinstance(value, Hashable) else repr(value))
        return value

    def _tensor(self, tensor: Tensor) -> tuple[Hashable, Tensor]:
        if known := self._moving.get(id(tensor)):
            return ("moving", known[0]), tensor
        if (storage := self._moving_storages.get(storage_of(tensor))) is not None:
            return ("view", storage, tensor.shape, tensor.stride(), tensor.storage_offset()), tensor
        if id(tensor) not in self._read:
            self._read[id(tensor)] = *self._fixed(tensor), tensor
        return self._read[id(tensor)][:2]

    def _fixed(self, tensor: Tensor) -> tuple[Hashable, Tensor]:
        """Indices, masks and torch.func's own unit vectors go into the signature as numbers."""
        plain = unwrapped(tensor)
        if plain.dtype in _UNSUPPORTED_TYPES or not plain.is_cpu:
            raise InputError(
                f"it reads a tensor of {plain.dtype} on {plain.device}, and only the CPU, "
                "float32 and float64 are supported."
            )
        is_weight = plain.is_floating_point() and (plain is tensor or plain.requires_grad)
        self.is_repeatable &= is_weight and tensor.is_leaf
        if not is_weight or not plain.numel():
            with torch._C._DisableFuncTorch():
                return (plain.dtype, plain.shape, tuple(plain.flatten().tolist())), tensor
        self.weights.append(plain)
        passed = self._in_place_of(tensor)
        self._weight_storages.add(storage_of(passed))
        return ("weight", len(self.weights), plain.shape, passed.shape), passed

    def _in_place_of(self, weight: Tensor) -> Tensor:
        members = self._members
        if not members or weight.shape[: len(members)] != members or self._name in _LAYERS:
            return weight
        self.contexts.append(len(self.weights) - 1)
        return weight[(slice(1),) * len(members)]

    def _prepare_write(self, target: Tensor, entry: list[Hashable]) -> None:
        """Moving values are about to be written into it. What it holds until then is a weight."""
        self.is_repeatable = False
        base = target if target._base is None else target._base
        description, passed = self._fixed(before := base.clone())
        if passed is not before:
            self._overwrite(base, passed)
        entry.append(description)
        self._moving_storages[storage_of(base)] = len(self._moving_storages)

    def _overwrite(self, base: Tensor, passed: Tensor) -> None:
        base.copy_(passed)
