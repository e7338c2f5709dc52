"""Read a model from rtsim's own file, or from an ONNX file."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import InputError, import_extra
from .._validation import require_memory
from .files import PathLike, damage_reported, failing_as, protect, readable
from .importing.assembly import (
    check_against,
    check_options,
    dynamics_of,
    function_of,
    model_of,
    with_hidden_held,
)
from .importing.checkpoints import is_checkpoint, metadata_of
from .importing.origin import keep_skips
from .model_files import read_model


def is_onnx(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def _read_onnx(file: Path, kind: str | None, noise: str, state_argument: Any) -> Any:
    onnx = import_extra("onnx")
    from .importing.onnx_graphs import TIME, Source

    stored = onnx.load(str(file), format="protobuf", load_external_data=False)
    entries = (entry for tensor in stored.graph.initializer for entry in tensor.external_data)
    for name in {entry.value for entry in entries if entry.key == "location"}:
        if not os.path.isfile(beside := file.parent / name):
            raise InputError(f"its weights are in {name!r}, which must lie beside it.")
        protect(beside)
    onnx.load_external_data_for_model(stored, str(file.parent))
    source = Source(stored, kind, state_argument)
    sizes, (width, inputs) = source.output_sizes(), source.widths
    if kind == "sde":
        raise InputError("kind='sde' needs torchsde's f and g, which only rt.from_torch reads.")
    kind = "map" if kind is None and source.is_recurrent else kind
    if len(sizes) == 1 and (kind == "function" or (kind is None and not inputs)):
        (result,), _ = source.traced(width, bounded_norms=False)
        model: Any = function_of(result.trace.graph(result))
        check_against(
            model, lambda both, _: source(both[:, :width], both[:, width:]), source.tolerance
        )
        return model
    if kind == "function":
        raise InputError(f"kind='function' needs one output, but it has {len(sizes)}.")
    returned = sum(sizes) if kind in ("ode", "map") else sizes[0] // (1 + (len(sizes) == 1))
    states = width if inputs else min(max(returned, 1), width)
    results, output = source.traced(states, bounded_norms=kind != "ode")
    keep_skips(model := model_of(results, kind, noise), graph := dynamics_of(results, kind))
    checked = with_hidden_held(graph, np.array([TIME])) if model._reads_time else model
    check_against(checked, source, source.tolerance)
    if output is not None:
        model = model.replace(
            emission=function_of(output.trace.graph(output).without_unread_input())
        )
    return model if source.x0 is None or not source.x0.any() else model.replace(x0=source.x0)


def load(
    path: PathLike,
    *,
    kind: str | None = None,
    noise: str = "std",
    state_argument: str | int | None = None,
) -> Any:
    """Read a model that `save` wrote, or an ONNX file. No code in a file is ever run.

    Parameters
    ----------
    path : str or path
    kind : {"dmm", "ode", "map", "function"}, optional
    noise : {"std", "variance", "logvar"}
    state_argument : name, 0 or 1, optional
        All three only for ONNX, and as in `from_torch`. The graph takes x and u, or
        ``concat(x, u)``. With one input, one output and no `kind`, it is read as a plain function.
    """
    file = readable(path)
    check_options(kind, noise)
    require_memory(3 * file.stat().st_size, f"Loading {file}", "use a machine with more")
    if not is_onnx(file) or metadata_of(file) is not None:
        if kind is not None or noise != "std":
            raise InputError(f"kind and noise are for ONNX files; {file} says what it holds.")
        if is_checkpoint(file):
            raise InputError(
                f"Cannot load {file}: it holds bare tensors, without a model's structure. 'rtsim "
                "info' lists them and suggests the 'rtsim convert' command; with the module's "
                "code, use rt.from_torch."
            )
        return read_model(file)
    with failing_as(f"Cannot load {file}"), damage_reported("not valid ONNX"):
        return _read_onnx(file, kind, noise, state_argument)
