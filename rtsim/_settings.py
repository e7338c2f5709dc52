"""Check named settings, as a study file or a dict gives them."""

import difflib
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from ._errors import InputError
from ._validation import describe


def require_known(names: Iterable[Any], known: Collection[str], where: str) -> None:
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(str(name).lower(), list(map(str, known)), 1, 0.5)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(f"{where} has no {name!r}.{hint} It has {', '.join(map(str, known))}.")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _items(value: Any) -> list[Any]:
    return [*value] or [None] if isinstance(value, list | tuple) or np.ndim(value) else [value]


_KINDS: dict[str, Callable[[Any], bool]] = {
    "text": lambda value: isinstance(value, str),
    "texts": lambda value: not isinstance(value, str) and _KINDS["text or texts"](value),
    "text or texts": lambda value: all(isinstance(item, str) for item in _items(value)),
    "a number": _is_number,
    "a whole number": lambda value: _is_number(value) and isinstance(value, numbers.Integral),
    "numbers": lambda value: all(map(_is_number, _items(value))),
    "numbers or texts": lambda value: all(
        _is_number(v) or isinstance(v, str) for v in _items(value)
    ),
    "true or false": lambda value: isinstance(value, bool),
    "a table": lambda value: isinstance(value, Mapping),
    "a table or tables": lambda value: all(isinstance(item, Mapping) for item in _items(value)),
}


def as_settings(given: Any, where: str, kinds: Mapping[str, str]) -> dict[str, Any]:
    """A mapping whose keys are known, and whose values are of the kinds named for them."""
    if not isinstance(given, Mapping):
        raise InputError(f"{where} must map names to values, got {describe(given)}.")
    require_known(given, kinds, where)
    for key, value in given.items():
        if not _KINDS[kinds[key]](value):
            raise InputError(f"In {where}, {key} must be {kinds[key]}, got {describe(value)}.")
    return dict(given)
