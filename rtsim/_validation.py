"""Turn users' arguments into checked arrays and numbers."""

import contextlib
import math
import operator
import os
import reprlib
import resource
import secrets
import sys
from collections.abc import Collection
from typing import Any, NoReturn

import numpy as np
import scipy
from numpy.typing import NDArray

from ._errors import ImmutableError, InputError
from ._quotas import memory_quota

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
# Anything that NumPy reads as numbers, a SciPy sparse matrix, or a torch tensor.
ArrayLike = Any

SMALL_BYTES = 2**24
_PHYSICAL_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


class Immutable:
    """Attributes are set once, through `_set`."""

    def _set(self, **attributes: object) -> None:
        self.__dict__.update(attributes)

    def __setstate__(self, state: dict[str, object]) -> None:
        self._set(**{k: frozen(v) if isinstance(v, np.ndarray) else v for k, v in state.items()})

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise ImmutableError(f"{type(self).__name__} is immutable: build a new one to set {name}.")

    def __delattr__(self, name: str) -> NoReturn:
        raise ImmutableError(f"{type(self).__name__} is immutable: {name} cannot be deleted.")


def describe(value: object) -> str:
    """A value, short enough for a message."""
    simple = value is None or isinstance(value, str | int | float | complex | list | tuple)
    return reprlib.repr(value) if simple else f"a value of type {type(value).__name__}"


def _memory_size() -> float:
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return min(limit if limit > 0 else math.inf, _PHYSICAL_MEMORY, memory_quota())


def has_memory(size: int) -> bool:
    return size < SMALL_BYTES or size <= _memory_size()


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse a job of `size` bytes that this process cannot hold."""
    if not has_memory(size):
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB, but the memory size is "
            f"{_memory_size() / 1e9:,.1f} GB; {remedy}."
        )


def require_within(count: int, most: int, what: str, remedy: str) -> None:
    """`what` has a place for the count."""
    if count > most:
        raise InputError(f"{what.format(f'{count:,}')}, and the limit is {most:,}; {remedy}.")


def is_sparse(value: object) -> bool:
    # SciPy imports its sparse package on first use, which takes longer than all of rtsim.
    return "scipy.sparse" in sys.modules and scipy.sparse.issparse(value)


def _without_tensors(value: Any) -> Any:
    if hasattr(value, "detach"):
        tensor = value.detach().cpu().to_dense()
        return (tensor.double() if tensor.is_floating_point() else tensor.resolve_conj()).numpy()
    if isinstance(value, list | tuple) and not set(map(type, value)) <= {float, int}:
        return [_without_tensors(item) for item in value]
    return value


def read_array(value: ArrayLike, name: str) -> NDArray[Any]:
    """View `value` as an array of real numbers, without copying where possible."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if type(value) is list and set(map(type, value)) <= {float, int}:
        with contextlib.suppress(OverflowError):
            return np.array(value, np.float64)
    if is_sparse(value):
        require_memory(8 * math.prod(value.shape), f"{name} as a dense array", "pass a smaller one")
        value = value.toarray()
    if np.ma.isMaskedArray(value) and np.ma.getmaskarray(value).any():
        raise InputError(f"{name} has masked entries; fill them in first.")
    try:
        array = np.asarray(_without_tensors(value))
        if array.dtype.kind == "O":
            array = np.array([float(item) for item in array.flat]).reshape(array.shape)
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise InputError(
            f"{name} must be a rectangular array of real numbers, got {describe(value)}."
        ) from error
    if array.dtype.kind not in "biuf":
        found = {"c": "complex values", "U": "text", "S": "text"}.get(array.dtype.kind, array.dtype)
        raise InputError(f"{name} must hold real numbers, got {found}.")
    return array


def as_array(value: ArrayLike, name: str, *, finite: bool = True) -> Floats:
    """A read-only, contiguous float64 copy."""
    source = read_array(value, name)
    if 8 * source.size >= SMALL_BYTES:
        require_memory(8 * source.size, f"{name}, of shape {source.shape},", "pass it in parts")
    array = np.array(source, dtype=np.float64, order="C")
    # A search of the bytes is several times quicker than .all() on the arrays of a short run.
    if finite and 0 in np.isfinite(array).tobytes():
        place = tuple(int(i) for i in np.argwhere(~np.isfinite(array))[0])
        found = "NaN" if np.isnan(array[place]) else array[place]
        where = f" at index {list(place)}" if place else ""
        raise InputError(f"{name} must be finite, got {found}{where}.")
    return frozen(array)


def as_measurements(value: ArrayLike, name: str) -> Floats:
    """As `as_array`, but NaN or a masked entry stands for a missing value."""
    filled = np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else value
    array = as_array(filled, name, finite=False)
    as_array(np.where(np.isnan(array), 0, array), name)
    return array


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    array.setflags(write=False)
    return array


def refuse_shape(name: str, expected: str, shape: tuple[int, ...]) -> NoReturn:
    raise InputError(f"{name} must have shape {expected}, got {shape}.")


def require_shape(found: tuple[int, ...], name: str, *shape: int | str) -> None:
    """A string in `shape` names a free length."""
    if len(found) != len(shape) or any(
        isinstance(wanted, int) and wanted != length
        for wanted, length in zip(shape, found, strict=True)
    ):
        expected = ", ".join(map(str, shape)) + ("," if len(shape) == 1 else "")
        refuse_shape(name, f"({expected})", found)


def as_shaped(value: ArrayLike, name: str, *shape: int | str) -> Floats:
    """An array of the given shape, in which a string names a free length."""
    array = as_array(value, name)
    require_shape(array.shape, name, *shape)
    return array


def as_vector(value: ArrayLike, name: str, size: int) -> Floats:
    """A vector of `size` entries; a scalar is repeated."""
    array = read_array(value, name)
    return as_shaped(np.broadcast_to(array, size) if array.ndim == 0 else array, name, size)


def as_points(value: ArrayLike, name: str, size: int) -> Floats:
    """An array of shape ``(..., size)``, which may hold NaN."""
    array = as_array(value, name, finite=False)
    if array.shape[-1:] != (size,):
        refuse_shape(name, f"(..., {size})", array.shape)
    return array


def as_list(value: Any, name: str, what: str, count: int | None = None) -> list[Any]:
    """The items of a sequence: `count` of them, or at least one."""
    items = list(value) if np.iterable(value) and not isinstance(value, str | dict) else []
    if not items or count not in (None, len(items)):
        expected = what if count is None else f"{what}, {count} in all"
        found = len(items) or describe(value)
        raise InputError(f"{name} must list {expected}; got {found}.")
    return items


def as_count(value: Any, name: str, low: int, high: int = 2**53) -> int:
    if type(value) is int and low <= value <= high:
        return value
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    try:
        count = None if isinstance(value, bool) else operator.index(whole)
    except TypeError:
        count = None
    if count is None or not low <= count <= high:
        raise InputError(
            f"{name} must be a whole number from {low} to {high:,}, got {describe(value)}."
        )
    return count


def as_number(value: ArrayLike, name: str, *, zero_allowed: bool = False) -> float:
    """A finite number above zero, or at it."""
    if type(value) is float and 0 < value < math.inf:
        return value
    number = float(as_shaped(value, name))
    if number < 0 or (number == 0 and not zero_allowed):
        expected = "zero or positive" if zero_allowed else "positive"
        raise InputError(f"{name} must be {expected}, got {number!r}.")
    return number


def as_level(value: ArrayLike) -> float:
    level = float(as_shaped(value, "level"))
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.9, got {level!r}.")
    return level


def as_choice(value: object, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InputError(f"{name} must be one of {listed}, got {describe(value)}.")
    return value


def as_seed(value: object) -> int:
    """A 64-bit seed. A fresh one has 53 bits, which every JSON reader keeps."""
    return secrets.randbits(53) if value is None else as_count(value, "seed", 0, 2**64 - 1)
