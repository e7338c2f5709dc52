"""Read the tensors of a checkpoint, without its code and without running any."""

import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._errors import InputError, import_extra
from ..._validation import read_array, require_memory
from ..files import PathLike, damage_reported, readable

_TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".tar")
CHECKPOINT_SUFFIXES = (*_TORCH_SUFFIXES, ".npz")
_SAFE_TORCH = (2, 10)
_WRAPPERS = re.compile(r"^((model_)?state_dict\.|model(_state)?\.|module\.|_orig_mod\.)+")
_TRAINING_STATE = re.compile(r"(optim|(lr_)?sched|callbacks|loops|rng|(grad_)?scaler)\w*\.")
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
        require_memory(2 * sum(member.file_size for member in archive.infolist()), "It", "split it")
    with np.load(file, allow_pickle=False) as stored:
        return {name: stored[name] for name in stored}


def _from_torch_file(file: Path) -> Any:
    torch = import_extra("torch")
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _SAFE_TORCH:
        raise InputError(
            f"torch {torch.__version__} cannot read it safely. Upgrade to 2.10 or later, or save "
            "the tensors as safetensors."
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        raise InputError(
            f"it holds pickled objects{f', such as {named[1]}' if named else ''}, whose code is "
            "never run, or it is damaged. Save module.state_dict() alone."
        ) from None


def _flattened(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(value, Mapping) and len(path) < _DEEPEST:
        for key, part in value.items():
            yield from _flattened(part, (*path, str(key)))
    elif isinstance(value, np.ndarray):
        yield from [(".".join(path), value)] * (value.dtype.kind in "biuf")
    elif hasattr(value, "detach"):
        yield ".".join(path) or "tensor", read_array(value, ".".join(path))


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
    return (
        file.suffix.lower() in CHECKPOINT_SUFFIXES if metadata is None else "rtsim" not in metadata
    )


def plain_name(name: str) -> str:
    """Without what saving and parallel training put before it."""
    return _WRAPPERS.sub("", name.replace("/", "."))


def read_tensors(path: PathLike) -> Tensors:
    """By name, from a torch, safetensors or npz file. An optimiser's state is left out."""
    file = readable(path)
    readers = dict.fromkeys(_TORCH_SUFFIXES, _from_torch_file) | {".npz": read_npz}
    read = readers.get(file.suffix.lower() if metadata_of(file) is None else "", _from_safetensors)
    with damage_reported(f"Cannot read {file}", "holds more than tensors"):
        require_memory(3 * file.stat().st_size, "It", "save only the tensors that are needed")
        found = {k: v for k, v in _flattened(read(file)) if not _TRAINING_STATE.match(k)}
    if not found:
        raise InputError(f"Cannot read {file}: it holds no tensors.")
    plain = {plain_name(name): value for name, value in found.items()}
    return plain if len(plain) == len(found) else found
