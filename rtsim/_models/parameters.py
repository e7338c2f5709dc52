"""Find the arrays among a constructor's arguments by dotted names, and exchange them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._errors import InputError
from .._validation import Floats, as_array, describe, frozen, is_sparse, refuse_shape

Arrays = Mapping[str, Floats]


def named_arrays(value: Any, name: str, of_model: Callable[[Any], Arrays]) -> dict[str, Floats]:
    """The names are those of the tensors in a model file. `of_model` lists a nested model's."""
    if isinstance(value, tuple):
        parts = (named_arrays(part, f"{name}.{i}", of_model) for i, part in enumerate(value))
        return {key: array for part in parts for key, array in part.items()}
    if is_sparse(value):
        return {f"{name}.data": frozen(value.data.view())}
    if hasattr(value, "with_parameters"):
        return {f"{name}.{key}": array for key, array in of_model(value).items()}
    return {name: value} if isinstance(value, np.ndarray) and value.size else {}


def exchanged(value: Any, name: str, changes: Arrays) -> Any:
    inner = {k.removeprefix(f"{name}."): v for k, v in changes.items() if k.startswith(f"{name}.")}
    if not inner:
        return changes.get(name, value)
    if isinstance(value, tuple):
        return tuple(exchanged(part, str(i), inner) for i, part in enumerate(value))
    if is_sparse(value):
        return type(value)((inner["data"], value.indices, value.indptr), value.shape)
    return value.with_parameters(inner)


def require_parameter(name: Any, known: Arrays) -> None:
    if name not in known:
        listed = ", ".join(list(known)[:20]) + ", ..." * (len(known) > 20)
        raise InputError(f"The model has no parameter {name!r}; it has {listed or 'none'}.")


def as_changes(values: Any, known: Arrays) -> dict[str, Floats]:
    """New values of some of the `known` parameters. A number fills an array."""
    if not isinstance(values, Mapping):
        raise InputError(f"values must map parameters' names to arrays, got {describe(values)}.")
    changes = {}
    for name, value in values.items():
        require_parameter(name, known)
        array, shape = as_array(value, name), known[name].shape
        if array.ndim and array.shape != shape:
            refuse_shape(name, str(shape), array.shape)
        changes[name] = array if array.ndim else frozen(np.full(shape, array))
    return changes
