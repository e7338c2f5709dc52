"""Read columns of a DataFrame, or of a Parquet, NumPy or MATLAB file."""

import reprlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from ..._errors import InputError, import_extra, warn
from ..._results import counted
from ..._validation import Floats, require_memory
from ..importing.checkpoints import read_npz
from .columns import Column, index_of, places_named
from .timestamps import elapsed

_WIDE = 32


def _from_parquet(file: Path) -> Any:
    import_extra("pyarrow")
    with import_extra("pyarrow.parquet").ParquetFile(file) as stored:
        cells = stored.metadata.num_rows * stored.metadata.num_columns
        require_memory(16 * cells, "It", "split the table")
        return stored.read().to_pandas()


def _from_matlab(file: Path) -> Any:
    if scipy.io.matlab.matfile_version(file)[0] > 1:
        raise InputError("it has MATLAB's version 7.3, which is not read; save it with '-v7'.")
    stored: Any = scipy.io.loadmat(file, simplify_cells=True)
    return {name: value for name, value in stored.items() if not name.startswith("__")}


READERS = {
    ".parquet": _from_parquet,
    ".pq": _from_parquet,
    ".npy": lambda file: np.load(file, mmap_mode="r", allow_pickle=False),
    ".npz": read_npz,
    ".mat": _from_matlab,
}


def _variables(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each vector or matrix; a structure's fields are named with dots."""
    fields = getattr(getattr(value, "dtype", None), "names", None)
    if isinstance(value, scipy.io.matlab.MatlabOpaque):
        return
    if isinstance(value, Mapping) or fields:
        for field in fields or value:
            yield from _variables(value[field], f"{name}.{field}".lstrip("."))
    elif isinstance(value, np.ndarray) and value.ndim in (1, 2):
        yield name, value.ravel() if name and 1 in value.shape else value


def _columns_of(table: Any) -> list[tuple[str, str, Any]]:
    """Each column's name, the variable that it belongs to, and its values."""
    import pandas as pd

    if isinstance(table, pd.Series):
        table = table.to_frame()
    if isinstance(table, pd.DataFrame):
        pairs: list[Any] = [*table.items()]
        # The index comes last, so that columns keep their positions.
        if table.index.name or not isinstance(table.index, pd.RangeIndex):
            pairs += [
                (level or "index", table.index.get_level_values(i))
                for i, level in enumerate(table.index.names)
            ]
        return [(str(name).strip(), "", values) for name, values in pairs]
    found = []
    for name, array in _variables(table):
        if array.ndim == 1:
            found.append((name, name, array))
            continue
        if array.shape[1] >= max(_WIDE, 2 * len(array)):
            warn(
                f"An array of shape {array.shape} is read with a row for each time; should it "
                "be transposed?"
            )
        found += [(name and f"{name}[{i}]", name, column) for i, column in enumerate(array.T)]
    if not found:
        raise InputError(
            "it holds no vector or matrix. Save a MATLAB table or object as its columns."
        )
    return found


def _numbers(values: Any, column: Column, is_time: bool) -> Floats:
    import pandas as pd

    def place(at: int) -> str:
        return f"row {at} (from 0), column {column!r}"

    if isinstance(values, np.ndarray):
        values = values.astype(values.dtype.newbyteorder("="))
    series = pd.Series(values).reset_index(drop=True)
    if series.empty or series.dtype.kind == "c" or (series.dtype.kind in "Mm" and not is_time):
        held = "nothing" if series.empty else series.dtype
        raise InputError(f"column {column!r} must hold real numbers, but it holds {held}.")
    if (gaps := series.isna()).any():
        raise InputError(f"{place(int(gaps.argmax()))}: the cell is empty or NaN.")
    if series.dtype.kind in "Mm":
        series = (series - series[0]) / pd.Timedelta(seconds=1)
    cells = series if series.dtype.kind in "biuf" else series.astype(str).str.strip()
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    if is_time and np.isnan(numbers[0]):
        return elapsed(cells.tolist(), place)
    if not np.isfinite(numbers).all():
        at = int(np.isfinite(numbers).argmin())
        raise InputError(f"{place(at)}: {reprlib.repr(str(cells[at]))} is not a finite number.")
    # to_numeric does not round text correctly.
    numbers = cells.to_numpy().astype(float)
    if is_time and (stalls := np.diff(numbers) <= 0).any():
        at = int(stalls.argmax()) + 1
        raise InputError(
            f"{place(at)}: time must increase, but {numbers[at]} follows {numbers[at - 1]}."
        )
    return numbers


def read_columns(table: Any, columns: list[Column], time: Column | None) -> list[Floats]:
    """The columns, followed by the times if there are any. A matrix's name takes all of it."""
    names, variables, arrays = zip(*_columns_of(table) or [("", "", [])], strict=True)
    fields = [variable.rpartition(".")[2] for variable in variables]

    def indices(column: Column) -> list[int]:
        if isinstance(column, int):
            labels = list(getattr(table, "columns", ()))
            if column in labels and labels.index(column) != column:
                raise InputError(
                    f"{column} is both a column's label and an index; for the label, give "
                    f"'{column}'."
                )
        elif not places_named(column, names):
            for known in (variables, fields):
                if len({variables[i] for i in places_named(column, known)}) == 1:
                    return places_named(column, known)
        return [index_of(column, names, len(names))]

    found = [_numbers(arrays[i], column, False) for column in columns for i in indices(column)]
    if time is not None:
        if len(places := indices(time)) > 1:
            raise InputError(f"time must be one column, but {time!r} has {len(places)}.")
        found.append(_numbers(arrays[places[0]], time, True))
    if len(lengths := sorted(set(map(len, found)))) > 1:
        raise InputError(
            f"the columns differ in length, from {lengths[0]:,} to {counted(lengths[-1], 'row')}."
        )
    return found
