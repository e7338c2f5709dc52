"""Read the tensors of a checkpoint, without its code and without running any."""

import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._errors import InputError
from ..._validation import read_array, require_memory
from ..files import PathLike, damage_reported, failing_as, readable, require_room_to_unpack
from .torch_files import Record, read_torch_file

_TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".tar")
CHECKPOINT_SUFFIXES = (*_TORCH_SUFFIXES, ".npz")
_WRAPPERS = re.compile(r"^((model_)?state_dict\.|model(_state)?\.|module\.|_orig_mod\.)+")
_TRAINING_STATE = re.compile(r"^(optim|(lr_)?sched|callbacks|loops|(grad_)?scaler)\w*\.|rng|random")
_MOMENTS = re.compile(r"(^|\.)state\..*\.(exp_avg(_sq)?|momentum_buffer|square_avg|step)$")
_DTYPES = {"F64": "f8", "F32": "f4", "F16": "f2", "BOOL": "?"} | {
    f"{kind}{8 * size}": f"{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)
}
_DEEPEST = 16
Tensors = dict[str, NDArray[Any]]


def _from_safetensors(file: Path) -> Tensors:
    """The library's NumPy loader does not know bfloat16."""
    import safetensors

    found = {}
    for name, stored in sorted(safetensors.deserialize(file.read_bytes())):  # type: ignore[no-untyped-call]
        if stored["dtype"] == "BF16":
            values = (np.frombuffer(stored["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        elif stored["dtype"] in _DTYPES:
            values = np.frombuffer(stored["data"], "<" + _DTYPES[stored["dtype"]])
        else:
            raise InputError(
                f"its tensor {name!r} has the type {stored['dtype']}, which is not read."
            )
        found[name] = values.reshape(stored["shape"])
    return found


def read_npz(file: Path) -> Tensors:
    with zipfile.ZipFile(file) as archive:
        require_room_to_unpack(archive, copies=2)
    with np.load(file, allow_pickle=False) as stored:
        return {name: stored[name] for name in stored}


def _reader_of(file: Path) -> Callable[[Path], Any] | None:
    """For a torch or npz file: by its content, and by its name only if it is damaged."""
    with file.open("rb") as stream:
        head = stream.read(30 + 2**16)
    if head.startswith(b"PK\3\4"):
        first_name = head[30:][: int.from_bytes(head[26:28], "little")]
        if first_name.endswith((b".npy", b"data.pkl")):
            return read_npz if first_name.endswith(b".npy") else read_torch_file
    elif re.match(rb"\x80[\2-\5][\x8a\x95}\]c(]", head):
        return read_torch_file
    by_suffix = dict.fromkeys(_TORCH_SUFFIXES, read_torch_file) | {".npz": read_npz}
    return by_suffix.get(file.suffix.lower())


def _flattened(value: Any, path: tuple[str, ...], seen: set[int]) -> list[tuple[str, NDArray[Any]]]:
    value = value.array() if isinstance(value, Record) else value
    if isinstance(value, np.ndarray):
        return [(".".join(path), value)] * (value.dtype.kind in "biuf")
    if hasattr(value, "detach"):
        return [(".".join(path) or "tensor", read_array(value, ".".join(path)))]
    if not isinstance(value, Mapping | list | tuple) or len(path) > _DEEPEST:
        return []
    # A container may hold itself, or the same one many times over.
    if id(value) in seen and len(path) > 2:
        return []
    seen.add(id(value))
    if isinstance(value, Mapping):
        is_optimiser = {"state", "param_groups"} <= value.keys()
        items = [] if is_optimiser else value.items()
        return [pair for key, part in items for pair in _flattened(part, (*path, str(key)), seen)]
    # Numbers in a list are a history of losses.
    parts = {
        f"item{i}": found
        for i, part in enumerate(value)
        if getattr(part, "ndim", 1) and (found := _flattened(part, (*path, f"item{i}"), seen))
    }
    if len(parts) == 1 and not path:
        ((item, found),) = parts.items()
        return [(name.removeprefix(f"{item}."), array) for name, array in found]
    return [pair for found in parts.values() for pair in found]


def _is_training_state(name: str, tensor: NDArray[Any]) -> bool:
    """A name alone hides nothing that could be a weight."""
    could_be_weight = tensor.dtype.kind == "f" and (tensor.ndim > 0 or name.endswith("weight"))
    return bool(_MOMENTS.search(name) or (not could_be_weight and _TRAINING_STATE.search(name)))


def metadata_of(file: Path) -> dict[str, str] | None:
    """None unless it is a whole safetensors file, whatever its name."""
    import safetensors

    try:
        with safetensors.safe_open(file, "numpy") as stored:
            return stored.metadata() or {}
    except safetensors.SafetensorError:
        return None


def is_checkpoint(path: PathLike) -> bool:
    """Whether a file holds bare tensors. A damaged one is left to the reader of models."""
    metadata = metadata_of(file := readable(path))
    return _reader_of(file) is not None if metadata is None else "rtsim" not in metadata


def plain_name(name: str) -> str:
    """Without what saving and parallel training put before it."""
    return _WRAPPERS.sub("", name.replace("/", "."))


def read_tensors(path: PathLike) -> Tensors:
    """By name, in the order of a torch or npz file; safetensors keeps none."""
    file = readable(path)
    read = (_reader_of(file) if metadata_of(file) is None else None) or _from_safetensors
    with failing_as(f"Cannot read {file}"), damage_reported("holds more than tensors"):
        require_memory(3 * file.stat().st_size, "It", "save only the tensors that are needed")
        found = {k: v for k, v in _flattened(read(file), (), set()) if not _is_training_state(k, v)}
    if not found:
        raise InputError(f"Cannot read {file}: it holds no tensors.")
    plain = {plain_name(name): value for name, value in found.items()}
    return plain if len(plain) == len(found) else found
