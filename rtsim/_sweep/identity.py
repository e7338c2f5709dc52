"""Digests, by which a store knows its own configuration. Stored folders depend on `digest`."""

import contextlib
import hashlib
import inspect
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import InputError
from .._models.base import Model
from .._models.signal import Signal
from .._validation import Immutable, read_array


def text_of(value: Any) -> str:
    """The same in every process."""
    if inspect.isfunction(value) or inspect.isclass(value):
        return value.__name__
    return re.sub(r" at 0x[0-9a-f]+", "", str(value))


def _plain(value: Any) -> Any:
    match value:
        case None | bool() | str() | int():
            return value
        case float():
            return int(value) if value.is_integer() else value
        case np.generic():
            return _plain(value.item())
        case Model():
            return [type(value).__name__, _plain(value._arguments), _plain(value._units.given())]
        case Signal():
            hold = [value.hold] * (value.hold != "constant")
            return ["Signal", _plain(value.t), _plain(value.values), value._timed, *hold]
        case Immutable():
            return [type(value).__name__, _plain(vars(value))]
        case Mapping():
            return {str(key): _plain(part) for key, part in value.items() if part is not None}
    with contextlib.suppress(InputError):
        array = read_array(value, "value").astype("<f8")
        content = hashlib.sha256(array.tobytes()).hexdigest()
        return [list(array.shape), content] if array.ndim else _plain(array.item())
    return list(map(_plain, value)) if isinstance(value, list | tuple) else text_of(value)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(_plain(value), sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
