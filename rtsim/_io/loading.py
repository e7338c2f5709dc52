"""Read a model from rtsim's own file, or from an ONNX file."""

import os
from pathlib import Path
from typing import Any

from .._errors import InputError, import_extra
from .._validation import require_memory
from .files import PathLike, damage_reported, failing_as, protect, readable
from .importing.assembly import check_against, check_options, dynamics_of, function_of, model_of
from .importing.checkpoints import is_checkpoint, metadata_of
from .importing.origin import keep_skips
from .model_files import read_model


def is_onnx(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def _read_onnx(file: Path, kind: str | None, noise: str, state_argument: Any) -> Any:
    onnx = import_extra("onnx")
    from .importing.onnx_graphs import Source

    stored = onnx.load(str(file), format="protobuf", load_external_data=False)
    entries = (entry for tensor in stored.graph.initializer for entry in tensor.external_data)
    for name in {entry.value for entry in entries if entry.key == "location"}:
        if not os.path.isfile(beside := file.parent / name):
            raise InputError(f"its weights are in {name!r}, which must lie beside it.")
        protect(beside)
    onnx.load_external_data_for_model(stored, str(file.parent))
    source = Source(stored, kind, state_argument)
    sizes, (width, inputs) = source.output_sizes(), source.widths
    if kind is None and len(sizes) == 1 and not inputs:
        (result,) = source.traced(width, bounded_norms=False)
        model: Any = function_of(result.trace.graph(result))
    else:
        returned = sum(sizes) if kind in ("ode", "map") else sizes[0] // (1 + (len(sizes) == 1))
        states = width if inputs else min(max(returned, 1), width)
        results = source.traced(states, bounded_norms=kind != "ode")
        keep_skips(model := model_of(results, kind, noise), dynamics_of(results, kind))
    check_against(model, source, source.tolerance)
    return model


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
    kind : {"dmm", "ode", "map"}, optional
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
