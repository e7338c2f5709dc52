"""Read the variables of a MATLAB file, as nested mappings of arrays."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy

from ..._errors import import_extra
from ..._validation import require_memory

_NUMERIC = (b"double", b"single", b"logical", b"int", b"uint")
_DEEPEST = 16


def _of_dataset(dataset: Any, depth: int) -> Any:
    kind = np.bytes_(dataset.attrs.get("MATLAB_class", "double"))
    # Its values could otherwise come from any other file.
    if dataset.external or dataset.is_virtual or dataset.attrs.get("MATLAB_empty"):
        return None
    require_memory(3 * dataset.nbytes, f"Its variable {dataset.name[1:]!r}", "save it in parts")
    if dataset.dtype.kind == "O":
        return [_of_hdf5(dataset.file[place], depth + 1) for place in dataset[()].ravel()]
    if kind == b"char":
        return "".join(map(chr, dataset[()].ravel()))
    if not kind.startswith(_NUMERIC):
        return None
    values = dataset[()].T
    return np.squeeze(values["real"] + 1j * values["imag"] if values.dtype.names else values)


def _of_hdf5(item: Any, depth: int = 0) -> Any:
    h5py = import_extra("h5py")
    if depth > _DEEPEST or "MATLAB_sparse" in item.attrs:
        return None
    if isinstance(item, h5py.Dataset):
        return _of_dataset(item, depth)
    names = [name for name in item if not name.startswith("#")]
    fields = {
        name: _of_hdf5(item[name], depth + 1)
        for name in names
        if isinstance(item.get(name, getlink=True), h5py.HardLink)
    }
    # An array of structures is stored as a structure of lists, which have no class.
    lists = [
        v for k, v in fields.items() if isinstance(v, list) and "MATLAB_class" not in item[k].attrs
    ]
    if depth and fields and len(lists) == len(fields):
        return [dict(zip(fields, each, strict=True)) for each in zip(*lists, strict=True)]
    return fields


def read_variables(file: Path) -> Any:
    if scipy.io.matlab.matfile_version(file)[0] > 1:
        with import_extra("h5py").File(file, "r", locking=False) as stored:
            return _of_hdf5(stored)
    stored = scipy.io.loadmat(file, simplify_cells=True)
    return {name: value for name, value in stored.items() if not name.startswith("__")}
