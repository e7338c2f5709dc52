"""Models as safetensors files; docs/files.md defines the format."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from .._errors import InputError
from .._graph.activations import Activation
from .._models.base import Model, restore
from .._models.discretized import Discretized
from .._models.distributions import Box
from .._models.embedding import Embedding
from .._models.formula import Formula
from .._models.gru_ode import GRUODE
from .._models.lem import LEM
from .._models.markov import DMM, GatedDMM, GeneralDMM
from .._models.mlp import MLP
from .._models.neural_ode import NeuralODE
from .._models.odelstm import ODELSTM
from .._models.odernn import ODERNN
from .._models.polynomial import PolynomialSystem
from .._models.units import Units
from .._validation import describe, is_sparse
from .files import PathLike, replacing

FORMAT = 1
_KINDS: dict[str, type[Model]] = {
    kind.__name__: kind
    for kind in (
        *(MLP, DMM, GatedDMM, ODERNN, ODELSTM, GRUODE, LEM, NeuralODE),
        *(PolynomialSystem, Embedding, Discretized, Formula, GeneralDMM),
    )
}
Tensors = dict[str, NDArray[Any]]


def _encode(value: Any, name: str, tensors: Tensors) -> Any:
    """JSON data for `value`; its arrays go to `tensors`, under their place in the model."""

    def each(parts: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        return {key: _encode(part, f"{name}.{prefix}{key}", tensors) for key, part in parts.items()}

    if isinstance(value, Model):
        kind = next(key for key in reversed(_KINDS) if isinstance(value, _KINDS[key]))
        units = each(value._units.given(), "units.")
        return {"kind": kind, "arguments": each(value._arguments), "units": units}
    if isinstance(value, np.ndarray):
        # safetensors writes an array's memory as it lies, whatever its strides.
        tensors[name[1:]] = np.ascontiguousarray(value)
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


def _decode(data: Any, tensors: Tensors) -> Any:
    def each(parts: dict[str, Any]) -> dict[str, Any]:
        return {key: _decode(part, tensors) for key, part in parts.items()}

    match data:
        case {"kind": kind, "arguments": dict(arguments), "units": dict(units)}:
            if kind not in _KINDS:
                raise InputError(f"its kind, {kind!r}, is none of {', '.join(_KINDS)}.")
            return restore(_KINDS[kind], each(arguments), Units(**each(units)))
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
            return tuple(_decode(item, tensors) for item in data)
    return data


def save(model: Model, path: PathLike) -> None:
    """Write a model, with its units, to one safetensors file; it appears whole or not at all."""
    import safetensors.numpy

    if not isinstance(model, Model):
        raise InputError(f"model must be an rtsim model, got {describe(model)}.")
    tensors: Tensors = {}
    description = json.dumps({"format": FORMAT, **_encode(model, "", tensors)})
    with replacing(path) as stream:
        stream.write(safetensors.numpy.save(tensors, {"rtsim": description}))


def _read_description(metadata: dict[str, str]) -> dict[str, Any]:
    description: dict[str, Any] = json.loads(metadata["rtsim"])
    if (found := description["format"]) != FORMAT:
        newer = "; upgrade rtsim" if found > FORMAT else ""
        raise InputError(f"it has format {found}, and this release reads format {FORMAT}{newer}.")
    return description


def read_model(file: Path) -> Any:
    """What `save` wrote."""
    import safetensors

    try:
        with safetensors.safe_open(file, "numpy") as stored:
            description = _read_description(stored.metadata())
            names = stored.keys()
            return _decode(description, {name: stored.get_tensor(name) for name in names})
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
