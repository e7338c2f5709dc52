"""Models as safetensors files; docs/files.md defines the format."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from .._errors import InputError
from .._graph.activations import Activation
from .._models import reduced_embedding  # noqa: F401 - _kinds finds only what is imported
from .._models.base import Model, restore
from .._models.distributions import Box
from .._models.embedding import Lifted
from .._models.formula import Formula
from .._models.function import Function
from .._models.units import Units
from .._validation import describe, is_sparse
from .files import PathLike, replacing
from .importing.origin import Imported

FORMAT = 2
Tensors = dict[str, NDArray[Any]]


def _kinds(base: type[Model] = Model) -> dict[str, type[Model]]:
    """The package's own models that have equations, each under its name."""
    found: dict[str, type[Model]] = {}
    for kind in base.__subclasses__():
        is_ours = kind.__module__.startswith("rtsim.") and not kind.__name__.startswith("_")
        if is_ours and kind._equations is not Model._equations and kind not in (Function, Lifted):
            found[kind.__name__] = kind
        found |= _kinds(kind)
    return found


def _checksum(description: dict[str, Any], tensors: Tensors) -> str:
    from xxhash import xxh3_64

    digest = xxh3_64(json.dumps(description, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, tensor.dtype.str, tensor.shape]).encode())
        digest.update(tensor.ravel().data)
    return digest.hexdigest()


def _encode(value: Any, name: str, tensors: Tensors) -> Any:
    """JSON data for `value`; its arrays go to `tensors`, under their place in the model."""

    def each(parts: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        return {key: _encode(part, f"{name}.{prefix}{key}", tensors) for key, part in parts.items()}

    if isinstance(value, Model):
        kind = next(k.__name__ for k in type(value).__mro__ if k in _kinds().values())
        units = each(value._units.given(), "units.")
        model = {"kind": kind, "arguments": each(value._arguments), "units": units}
        if isinstance(value._origin, Imported):
            model["origin"] = each(value._origin._asdict(), "origin.")
        return model
    if isinstance(value, np.ndarray):
        # safetensors writes an array's memory as it lies, whatever its strides.
        tensors[name[1:]] = np.asarray(value, order="C")
        return {"tensor": name[1:]}
    if is_sparse(value):
        parts = {"data": value.data, "indices": value.indices, "indptr": value.indptr}
        return {"csr": each(parts), "shape": list(map(int, value.shape))}
    if isinstance(value, Activation):
        return {"activation": {"P": value.P, "value_at_zero": value.value_at_zero}}
    if isinstance(value, Box):
        return {"box": each({"low": value.low, "high": value.high})}
    if isinstance(value, tuple):
        return [_encode(item, f"{name}.{i}", tensors) for i, item in enumerate(value)]
    return value


def _decode(data: Any, tensors: Tensors, kinds: dict[str, type[Model]]) -> Any:
    def each(parts: dict[str, Any]) -> dict[str, Any]:
        return {key: _decode(part, tensors, kinds) for key, part in parts.items()}

    match data:
        case {"kind": kind, "arguments": dict(arguments), "units": dict(units)}:
            if kind not in kinds:
                raise InputError(f"its kind, {kind!r}, is none of {', '.join(kinds)}.")
            origin = Imported(**each(data["origin"])) if "origin" in data else None
            if origin and not (
                isinstance(origin.formula, Formula | None)
                and isinstance(origin.unmerged, Formula | None)
                and isinstance(origin.emission, Function | None)
            ):
                raise InputError("its origin is damaged: it must hold a formula and an emission.")
            return restore(kinds[kind], each(arguments), Units(**each(units)), origin)
        case {"tensor": name}:
            if name not in tensors:
                raise InputError(f"the tensor {name!r} is missing.")
            return tensors[name]
        case {"csr": dict(parts), "shape": [rows, columns]}:
            stored = each(parts)
            arrays = (stored["data"], stored["indices"], stored["indptr"])
            return scipy.sparse.csr_array(arrays, shape=(rows, columns))
        case {"activation": dict(arguments)}:
            return Activation(**arguments)
        case {"box": dict(corners)}:
            return Box(**each(corners))
        case dict():
            raise InputError(f"its description has an unknown part, with the keys {list(data)}.")
        case list():
            return tuple(_decode(item, tensors, kinds) for item in data)
    return data


def save(model: Model, path: PathLike) -> None:
    """Write a model, with its units, to one safetensors file; it appears whole or not at all."""
    import safetensors.numpy

    if not isinstance(model, Model):
        raise InputError(f"model must be an rtsim model, got {describe(model)}.")
    tensors: Tensors = {}
    description = {"format": FORMAT, **_encode(model, "", tensors)}
    description["xxh3_64"] = _checksum(description, tensors)
    with replacing(path) as stream:
        stream.write(safetensors.numpy.save(tensors, {"rtsim": json.dumps(description)}))


def _model_in(metadata: dict[str, str], tensors: Tensors) -> Any:
    description = json.loads(metadata["rtsim"])
    if (found := description["format"]) not in range(1, FORMAT + 1):
        newer = "; upgrade rtsim" if found > FORMAT else ""
        raise InputError(f"it has format {found}, and this release reads 1 to {FORMAT}{newer}.")
    # Decoding comes first, since it can say which part is wrong.
    model = _decode(description, tensors, _kinds())
    stated = description.pop("xxh3_64", None)
    if (found > 1 or stated is not None) and stated != _checksum(description, tensors):
        raise InputError("it is damaged or was edited: its checksum does not match its contents.")
    return model


def read_model(file: Path) -> Any:
    """What `save` wrote."""
    import safetensors

    try:
        with safetensors.safe_open(file, "numpy") as stored:
            names = stored.keys()
            return _model_in(stored.metadata(), {name: stored.get_tensor(name) for name in names})
    except safetensors.SafetensorError as error:
        raise InputError(
            f"Cannot load {file}: it is truncated, or not a safetensors file ({error})."
        ) from error
    except InputError as error:
        raise InputError(f"Cannot load {file}: {error}") from error
    except (
        AttributeError,
        LookupError,
        OverflowError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"Cannot load {file}: its description is damaged ({error!r}).") from error
