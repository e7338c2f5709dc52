"""Run a torch module in float64 without changing it, and follow symbols through the run.

The symbols are followed below Python, where torch dispatches its operators. So any code may
surround them: loops, hooks, parametrisations. What does not depend on the state is simply computed.
"""

import functools
import math
import os
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import numpy as np
import torch
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor
from torch.overrides import TorchFunctionMode
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..._errors import InputError
from ..._validation import Integers
from . import aten
from .torch_draws import DRAWS
from .trace import Symbols, Trace, Unsupported

_LIBRARY_FOLDERS = torch.__path__[0], f"{Path(__file__).parents[2]}{os.sep}"
# They hand a tensor's values to code that cannot be followed.
_ESCAPES = {
    *("numpy", "tolist", "item", "__array__", "__dlpack__", "__float__", "__int__", "__index__"),
    *("__bool__", "__complex__", "data_ptr", "storage", "untyped_storage", "__reduce_ex__"),
    *("__deepcopy__", "apply_", "map_", "map2_"),
}
_FROM_LISTS = ("tensor", "as_tensor", "asarray", "new_tensor", "new")
# By the count of their arguments.
_FILLS = {"full": 2, "full_like": 2, "new_full": 3}
_MOST_LINEAR_ENTRIES = 2048
Frames = Iterable[tuple[FrameType, int]]


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def unwrapped(value: Any) -> Any:
    while isinstance(value, torch.Tensor) and is_functorch_wrapped_tensor(value):
        value = get_unwrapped(value)
    return value


def _whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)


def _map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """Over an operator's arguments. torch's own tree_map would take half of an import's time."""
    if isinstance(value, list | tuple):
        return type(value)([_map_tensors(function, item) for item in value])
    if isinstance(value, dict):
        return {key: _map_tensors(function, item) for key, item in value.items()}
    return function(value) if isinstance(value, torch.Tensor) else value


class InDouble(TorchDispatchMode):
    """Every operator gets float64 copies of floats, and of the module's own tensors.

    Nothing is really drawn: the `deviates` are handed out in turn, over and over.
    """

    def __init__(self, module: torch.nn.Module, deviates: Sequence[float] = (0.3,)) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._deviates, self._drawn = np.array(deviates, float), 0
        owned = (*module.parameters(), *module.buffers())
        self._owned = {_address(tensor) for tensor in owned if tensor.layout == torch.strided} - {0}
        # What its code takes a tensor's type to be.
        floats = (tensor.dtype for tensor in owned if tensor.is_floating_point())
        self.dtype = next(floats, torch.float64)
        # It stands even if the module's code catches it.
        self.refusal: InputError | None = None
        # The original is kept too, so that its address is not used again.
        self._copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
        if tensor.layout != torch.strided or not tensor.numel():
            return tensor.to_dense().to(dtype)
        if dtype == tensor.dtype and _address(tensor) not in self._owned:
            return tensor
        if _address(tensor) not in self._copies:
            self._copies[_address(tensor)] = tensor, _whole_storage(tensor).to(dtype, copy=True)
        whole = self._copies[_address(tensor)][1]
        return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def _draw(self, shape: Any) -> torch.Tensor:
        places = self._drawn + np.arange(math.prod(shape))
        self._drawn += len(places)
        with no_dispatch():
            return torch.tensor(self._deviates.take(places, mode="wrap").reshape(tuple(shape)))

    def promoted(self, tensor: torch.Tensor) -> torch.Tensor:
        # torch.func's wrappers have no storage, and what they wrap is promoted further down.
        if is_functorch_wrapped_tensor(tensor):
            return tensor
        is_narrow = tensor.is_floating_point() and tensor.dtype != torch.float64
        is_owned = tensor.layout == torch.strided and _address(tensor) in self._owned
        return self._copy(tensor) if is_narrow or is_owned else tensor

    def note_escape(self, name: str, values: Sequence[Any]) -> None:
        """These values are about to leave torch."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            # A distribution checks its arguments so. A negative scale is judged later.
            if func is torch.ops.aten._is_all_true.default:
                return torch.tensor(True)
            if (name := func.overloadpacket.__name__) in DRAWS and "out" not in (kwargs or {}):
                with self:
                    return DRAWS[name](self._draw, aten.settings(func, args, kwargs or {}))
            return self._dispatch(func, *_map_tensors(self._copy, (args, kwargs or {})))

    def _dispatch(self, func: Any, args: Any, kwargs: Any) -> Any:
        if getattr(kwargs.get("dtype"), "is_floating_point", False):
            kwargs["dtype"] = torch.float64
        return func(*args, **kwargs)


def _is_checking_constraint() -> bool:
    """A distribution looks whether its covariance is one, which decides nothing of the result."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    return torch.distributions.constraints.__file__ in files


class Watching(TorchFunctionMode):
    """Sees the calls from Python, some of which never reach an operator."""

    def __init__(self, below: InDouble) -> None:
        self._below = below

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, below = getattr(func, "__name__", ""), kwargs or {}, self._below
        # An epsilon that follows from the type must be that of the module's own.
        if name == "__get__":
            found = func(*args)
            return below.dtype if found is torch.float64 else found
        if name == "rms_norm" and (*args, kwargs.get("eps"))[min(len(args), 3)] is None:
            eps = torch.finfo(torch.promote_types(below.dtype, torch.float32)).eps
            args, kwargs = args[:3], kwargs | {"eps": eps}
        # torch would take the number out of a tensor that it fills with, such as the time.
        if len(args) == _FILLS.get(name) and isinstance(args[-1], torch.Tensor):
            with self:
                return args[-1] + func(*args[:-1], 0.0, **kwargs)
        if name == "__bool__" and _is_checking_constraint():
            return True
        # Some functions compare types before they dispatch.
        with no_dispatch():
            args, kwargs = _map_tensors(below.promoted, (args, kwargs))
            if name in _ESCAPES:
                below.note_escape(name, args[:1])
            elif name in _FROM_LISTS:
                lists = [a for a in (*args, *kwargs.values()) if isinstance(a, list | tuple)]
                below.note_escape(name, tree_leaves(lists))
        return func(*args, **kwargs)


def place_name(name: str, root: str) -> str:
    parts = (f"[{part}]" if part.isdecimal() else f".{part}" for part in name.split(".") if part)
    return root + "".join(parts)


def locate(module: torch.nn.Module, root: str, frames: Frames) -> tuple[str, str]:
    """The innermost part that is running, and the user's line in it, if that is not torch's."""
    names = {id(part): name for name, part in module.named_modules()}
    for frame, line in frames:
        file = frame.f_code.co_filename
        at = "" if file.startswith(_LIBRARY_FOLDERS) else f" at {file}, line {line}"
        if id(part := frame.f_locals.get("self")) in names:
            return f"{place_name(names[id(part)], root)} is a {type(part).__name__}", at
        if at and type(module) is torch.nn.Module:
            return f"{root} is a function", at
    return root, ""


@functools.cache
def _decompositions() -> Any:
    return torch.export.default_decompositions()


class Following(InDouble):  # type: ignore[no-untyped-call]
    """A tensor that depends on the state has a shadow: a symbol for each value in its storage."""

    def __init__(
        self, module: torch.nn.Module, root: str, trace: Trace, bounded_norms: bool
    ) -> None:
        super().__init__(module)
        self._trace, self._rules, self._root = trace, aten.rules(bounded_norms), root
        self._module = module
        self._shadows: dict[int, tuple[torch.Tensor, Integers]] = {}
        self._outer: str | None = None
        # For each parameter that went into something that cannot be followed, what that was.
        self.lost: dict[str, str] = {}

    def _is_followed(self, value: Any) -> bool:
        return (
            isinstance(value, torch.Tensor)
            and value.numel() > 0
            and _address(value) in self._shadows
        )

    def _shadow(self, tensor: torch.Tensor) -> Integers:
        if _address(tensor) not in self._shadows:
            whole = _whole_storage(tensor)
            is_whole = whole.numel() == tensor.numel() and tensor.is_contiguous()
            numbers = np.zeros(whole.numel(), np.int64) if is_whole else self.symbols(whole).numbers
            self._shadows[_address(tensor)] = tensor, numbers
        numbers = self._shadows[_address(tensor)][1][tensor.storage_offset() :]
        return np.lib.stride_tricks.as_strided(
            numbers, tensor.shape, [8 * s for s in tensor.stride()]
        )

    def follow(self, tensor: torch.Tensor, value: Any) -> None:
        if tensor.numel():
            self._shadow(tensor)[...] = self._trace.symbols(value).numbers

    def _draw(self, shape: Any) -> torch.Tensor:
        tensor = super()._draw(shape)
        with no_dispatch():
            self.follow(tensor, self._trace.draw(tuple(shape)))
        return tensor

    def _value(self, tensor: torch.Tensor) -> Any:
        if self._is_followed(tensor):
            return Symbols(self._trace, self._shadow(tensor).copy())
        return tensor.numpy(force=True).copy()

    def symbols(self, tensor: torch.Tensor) -> Symbols:
        return self._trace.symbols(self._value(self._copy(tensor)))

    def _refusal(self, name: str, cause: str) -> str:
        place, line = locate(self._module, self._root, traceback.walk_stack(None))
        return f"{place}, whose operation {self._outer or name!r}{line} {cause}."

    def _refuse(self, name: str, cause: str) -> NoReturn:
        self.refusal = self.refusal or InputError(self._refusal(name, cause))
        raise self.refusal

    def note_escape(self, name: str, values: Sequence[Any]) -> None:
        followed = [self._value(v) for v in map(unwrapped, values) if self._is_followed(v)]
        cause = "makes the Python code depend on the state's value, the input's or the time's"
        if name in _FROM_LISTS:
            cause = "copies values that vary out of a list, as plain numbers; use torch.stack"
        if followed and not self._forget(followed, name, cause):
            self._refuse(name.strip("_").replace("local_scalar_dense", "item"), cause)

    def _dispatch(self, func: Any, args: Any, kwargs: Any) -> Any:
        name, run = func.overloadpacket.__name__, functools.partial(super()._dispatch, func)
        if aten.is_random(func, args, kwargs):
            cause = "draws random numbers that are not normal or uniform; call module.eval() first"
            self._refuse(name, cause)
        if func is torch.ops.aten.view.dtype and self._is_followed(args[0]):
            if not args[1].is_floating_point:
                self._refuse(name, "reads the bits of a number as another type")
            return run((args[0], torch.float64), kwargs)
        if torch.Tag.dynamic_output_shape in func.tags:
            deciding = args[1:] if name in ("index", "masked_select", "repeat_interleave") else args
            self.note_escape(name, tree_leaves(deciding or args))
        is_free = func.is_view or torch.Tag.inplace_view in func.tags or name in aten.BY_SHAPE
        if (
            is_free
            or name == "_linalg_check_errors"
            or not any(map(self._is_followed, tree_leaves((args, kwargs))))
        ):
            return run(args, kwargs)
        given = _map_tensors(self._value, (args, kwargs))
        try:
            found = self._apply(func, name.removesuffix("_"), args, kwargs, *given)
        except Unsupported as error:
            found = str(error)
        result = run(args, kwargs)
        if isinstance(found, str) and self._forget(tree_leaves(given), name, found):
            return result
        if not any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result)):
            self.note_escape(name, tree_leaves((args, kwargs)))
            return result
        values = () if isinstance(found, str) else found if isinstance(found, tuple) else (found,)
        for place, tensor in enumerate(tree_leaves(result)):
            if place < len(values):
                self.follow(tensor, values[place])
            elif isinstance(tensor, torch.Tensor) and tensor.numel():
                cause = found if isinstance(found, str) else "is not supported"
                self.follow(tensor, self._trace.opaque(tensor.shape, self._refusal(name, cause)))
        return result

    def _forget(self, operands: list[Any], name: str, cause: str) -> bool:
        """Whether the operands depend on parameters alone, which are then noted as lost."""
        read = [
            argument
            for operand in operands
            if isinstance(operand, Symbols)
            for argument in self._trace.arguments_of(operand)
        ]
        if is_fixed := all(argument.role == "parameter" for argument in read):
            self.lost |= {argument.key: self._refusal(name, cause) for argument in read}
        return is_fixed

    def _apply(self, func: Any, name: str, args: Any, kwargs: Any, values: Any, named: Any) -> Any:
        """Symbols for the results."""
        if "out" in kwargs:
            raise Unsupported("is not supported with out=")
        is_written = name in ("copy", "fill") and isinstance(args[1], torch.Tensor)
        if is_written and args[1].is_floating_point() and not args[0].is_floating_point():
            raise Unsupported("rounds")
        if name == "sum" and not (kwargs.get("dtype") or torch.float64).is_floating_point:
            raise Unsupported("rounds")
        if name in ("copy", "fill", "zero"):
            return values[1] if values[1:] else 0.0
        if name == "_unsafe_view":
            return values[0].moved(np.reshape, values[1])
        if name in ("unsafe_split", "unsafe_split_with_sizes"):
            return tuple(map(self._value, func(*args, **kwargs)))
        if name == "_to_copy":
            source, target = args[0].dtype, kwargs.get("dtype", args[0].dtype)
            if source == torch.bool or target.is_floating_point:
                return values[0]
            raise Unsupported(f"rounds to {target}")
        if name.startswith("bitwise_") and args[0].dtype == torch.bool:
            name = name.replace("bitwise", "logical")
        if name == "add" and {getattr(a, "dtype", 0) for a in args} == {torch.bool}:
            name = "logical_or"
        if name in self._rules:
            return self._rules[name](*values, **named)
        if name in aten.MOVES:
            settings = aten.settings(func, args, kwargs)
            if settings.get("accumulate") or "reduce" in settings:
                raise Unsupported("is not supported where it adds or multiplies")
            return self._moved(func, args, kwargs)
        if name in aten.LINEAR:
            return self._linear(func, args, kwargs)
        plain = getattr(getattr(torch.ops.aten, name, None), func._overloadname, None)
        if plain is None or plain not in _decompositions():
            raise Unsupported("is not supported")
        outer, self._outer = self._outer, self._outer or name
        try:
            with self:
                found = _decompositions()[plain](*args, **kwargs)
        finally:
            self._outer = outer
        if found is NotImplemented:
            raise Unsupported("is not supported")
        return tuple(map(self.symbols, tree_leaves(found)))

    def _linear(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Each column of its matrix is what it makes of a unit vector."""
        places = [
            i for i, a in enumerate(args) if isinstance(a, torch.Tensor) and a.is_floating_point()
        ]
        if not places or any(self._is_followed(a) for i, a in enumerate(args) if i not in places):
            raise Unsupported("chooses entries by the state's value")
        sizes, columns = [args[i].numel() for i in places], []
        if sum(sizes) > _MOST_LINEAR_ENTRIES:
            raise Unsupported(f"reads more than {_MOST_LINEAR_ENTRIES:,} values")
        for unit in torch.eye(sum(sizes), dtype=torch.float64):
            parts = dict(zip(places, unit.split(sizes), strict=True))
            given = [
                parts[i].reshape(a.shape).clone() if i in parts else a for i, a in enumerate(args)
            ]
            columns.append(func(*given, **kwargs).numpy(force=True))
        numbers = np.concatenate([self.symbols(args[i]).numbers.ravel() for i in places])
        matrix = np.reshape(columns, (len(columns), -1)).T
        return Symbols(self._trace, numbers).mapped(matrix).reshape(columns[0].shape)

    def _moved(self, func: Any, args: Any, kwargs: Any) -> Symbols:
        def numbers(value: Any) -> torch.Tensor:
            known = self._value(value) if isinstance(value, torch.Tensor) else value
            return torch.tensor(self._trace.symbols(known).numbers, dtype=torch.float64)

        def indices(tensor: torch.Tensor) -> torch.Tensor:
            if self._is_followed(tensor):
                raise Unsupported("chooses entries by the state's value")
            return tensor.cpu()

        def passed(name: str, value: Any) -> Any:
            if name == "value":
                return numbers(value).item()
            return _map_tensors(indices if name in ("index", "indices") else numbers, value)

        names = [argument.name for argument in func._schema.arguments]
        found = func(*map(passed, names, args), **{k: passed(k, v) for k, v in kwargs.items()})
        return Symbols(self._trace, found.numpy().astype(np.int64))
