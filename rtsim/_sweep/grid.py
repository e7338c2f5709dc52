"""The points of a sweep. They are numbered with the last axis fastest, and never all listed."""

import math
from collections.abc import Mapping, Sized
from itertools import islice
from typing import Any

import numpy as np

from .._errors import InputError
from .._validation import Integers, describe, require_memory
from .identity import digest, text_of

MOST_VALUES = 10**6
_BYTES_PER_POINT = 1500


def storable(text: str) -> str:
    """A file's name need not be valid Unicode."""
    return text.encode(errors="backslashreplace").decode()


def _label(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    is_lone = isinstance(value, list) and len(value) == 1 and isinstance(value[0], int | float)
    return value[0] if is_lone else value


def _labels(values: list[Any]) -> np.ndarray:
    """Numbers if all are, and else text."""
    labels = list(map(_label, values))
    if all(isinstance(label, int | float) for label in labels):
        numbers = np.array(labels)
        if numbers.dtype.kind in "biuf":
            return numbers
    return np.array([storable(text_of(label)) for label in labels], object)


def _values(name: Any, given: Any) -> list[Any]:
    if not isinstance(name, str) or not name:
        raise InputError(f"grid's keys must be names, got {describe(name)}.")
    if isinstance(given, str | bytes | set | frozenset | Mapping) or not np.iterable(given):
        raise InputError(f"grid[{name!r}] must list its values in order, got {describe(given)}.")
    is_long = isinstance(given, Sized) and len(given) > MOST_VALUES
    values = [] if is_long else list(islice(given, MOST_VALUES + 1))
    if not 0 < len(values) <= MOST_VALUES:
        found = f"{len(given):,}" if isinstance(given, Sized) else "more" if values else "none"
        advice = "; split the sweep" * (found not in ("0", "none"))
        raise InputError(
            f"grid[{name!r}] must have from 1 to {MOST_VALUES:,} values, got {found}{advice}."
        )
    return [value.item() if isinstance(value, np.generic) else value for value in values]


class Grid:
    def __init__(self, axes: Mapping[str, Any]) -> None:
        self.axes = {name: _values(name, given) for name, given in axes.items()}
        self._shape = tuple(map(len, self.axes.values()))
        self.size = math.prod(self._shape)
        require_memory(
            _BYTES_PER_POINT * self.size, f"The table of {self.size:,} points", "split the grid"
        )
        self._labels = {name: _labels(values) for name, values in self.axes.items()}

    def point(self, index: int) -> dict[str, Any]:
        places = np.unravel_index(index, self._shape)
        return {
            name: values[i] for (name, values), i in zip(self.axes.items(), places, strict=True)
        }

    def columns(self, indices: Integers) -> dict[str, np.ndarray]:
        places = np.unravel_index(indices, self._shape)
        return {
            name: labels[i] for (name, labels), i in zip(self._labels.items(), places, strict=True)
        }

    def identity(self) -> dict[str, Any]:
        axes = {
            f"axis {name}": digest(list(map(digest, values))) for name, values in self.axes.items()
        }
        return axes | {"order of axes": list(self.axes)}
