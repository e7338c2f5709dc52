"""Find columns in a DataFrame, or in a Parquet, NumPy or MATLAB file."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy

from ..._errors import InputError, import_extra
from ..._results import counted
from ..._validation import require_memory
from ..importing.checkpoints import read_npz
from .clocks import date_column, with_dates
from .columns import Cells, Column, Names
from .dialect import Dialect
from .matlab import read_variables
from .numbers import trust_in
from .spreadsheets import as_text
from .text_tables import Found
from .timestamps import is_clock


def _from_parquet(file: Path) -> Any:
    import_extra("pyarrow")
    parquet = import_extra("pyarrow.parquet")
    with parquet.ParquetFile(file, page_checksum_verification=True) as stored:
        cells = stored.metadata.num_rows * stored.metadata.num_columns
        require_memory(16 * cells, "It", "split the table")
        return stored.read().to_pandas()


READERS = {
    ".parquet": _from_parquet,
    ".pq": _from_parquet,
    ".npy": lambda file: np.load(file, mmap_mode="r", allow_pickle=False),
    ".npz": read_npz,
    ".mat": read_variables,
}


class _Stored(NamedTuple):
    name: str
    values: Any
    # The variable that it is a column of, and that one's shape.
    variable: str = ""
    shape: tuple[int, ...] = ()


def _variables(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each vector or matrix; a structure's fields are named with dots."""
    fields = getattr(getattr(value, "dtype", None), "names", None)
    if isinstance(value, scipy.io.matlab.MatlabOpaque):
        return
    if isinstance(value, list):
        for i, part in enumerate(value):
            yield from _variables(part, f"{name}[{i}]")
    elif isinstance(value, Mapping) or fields:
        # Simulink labels each signal beside its values.
        label = value.get("label") if isinstance(value, Mapping) else None
        for field in fields or value:
            shown = label if field == "values" and isinstance(label, str) and label else field
            yield from _variables(value[field], f"{name}.{shown}".lstrip("."))
    elif isinstance(value, np.ndarray) and value.ndim in (1, 2):
        yield name, value


def _of_frame(frame: Any, wanted: Sequence[Column]) -> list[_Stored]:
    import pandas as pd

    pairs: list[Any] = [*frame.items()]
    # The index comes last, so that columns keep their positions.
    index = frame.index
    is_asked = "index" in wanted and "index" not in frame.columns
    if index.name or is_asked or not isinstance(index, pd.RangeIndex):
        pairs += [
            (level or "index", index.get_level_values(i)) for i, level in enumerate(index.names)
        ]
    return [_Stored(str(name).strip(), values) for name, values in pairs]


def _of_arrays(table: Any, wanted: Sequence[Column], transposed: bool | None) -> list[_Stored]:
    found = []
    for name, array in _variables(table):
        # A single row is a record, unless several of its columns are asked for.
        is_vector = 1 in array.shape and (name or (transposed is None and set(wanted) <= {0, "0"}))
        if array.ndim == 1 or is_vector:
            found.append(_Stored(name, array.ravel(), name))
            continue
        for i, column in enumerate(array if transposed else array.T):
            found.append(_Stored(name and f"{name}[{i}]", column, name, array.shape))
    if not found:
        raise InputError(
            "it holds no vector or matrix. Save a MATLAB table or object as its columns."
        )
    return found


def _series(values: Any) -> Any:
    import pandas as pd

    if isinstance(values, np.ndarray):
        values = values.astype(values.dtype.newbyteorder("="))
    series = pd.Series(values).reset_index(drop=True)
    if isinstance(series.dtype, pd.PeriodDtype):
        return series.dt.to_timestamp()
    is_foreign = isinstance(series.dtype, pd.ArrowDtype) and series.dtype.kind in "Mm"
    return (
        series.astype(object).infer_objects() if is_foreign or series.dtype.kind == "O" else series
    )


def _texts(series: Any) -> list[str]:
    texts = (value.decode("latin-1") if isinstance(value, bytes) else value for value in series)
    return ["" if gap else as_text(value) for value, gap in zip(texts, series.isna(), strict=True)]


def _cells(stored: _Stored, column: Column, dialect: Dialect) -> Cells:
    if stored.shape:
        dialect.require_upright(stored.shape, "its array")
    if (series := _series(stored.values)).empty:
        raise InputError(f"column {column!r} must hold real numbers, but it holds nothing.")
    values = _texts(series) if series.dtype.kind in "OSU" else series
    return Cells(stored.name, values, lambda at: f"row {at} (from 0), column {column!r}")


def _first_text(stored: _Stored) -> str:
    return "".join(_texts(_series(stored.values[:1])))


def _timed(stored: list[_Stored], index: int, time: Column, dialect: Dialect) -> Cells:
    cells = _cells(stored[index], time, dialect)
    if not isinstance(cells.values, list) and cells.values.dtype.kind != "m":
        return cells
    if not is_clock(_first_text(stored[index])):
        return cells
    at = date_column([each.name for each in stored], list(map(_first_text, stored)), index)
    if at is None or len(stored[at].values) != len(cells.values):
        return cells
    clocks = Cells(cells.name, _texts(_series(stored[index].values)), cells.place)
    return with_dates(clocks, _texts(_series(stored[at].values)))


def read_columns(
    table: Any, columns: Sequence[Column], time: Column | None, dialect: Dialect
) -> Found:
    """A matrix's name takes all of its columns."""
    wanted = [*columns] if time is None else [*columns, time]
    labels: dict[Any, int] = {}
    if hasattr(table, "iloc"):
        frame = table.to_frame() if table.ndim == 1 else table
        stored, labels = _of_frame(frame, wanted), {c: i for i, c in enumerate(frame.columns)}
    else:
        stored = _of_arrays(table, wanted, dialect.transposed)
    names, variables = Names([each.name for each in stored]), [each.variable for each in stored]
    wholes = Names(variables), Names([variable.rpartition(".")[2] for variable in variables])

    def indices(column: Column) -> list[int]:
        if isinstance(column, int):
            if labels.get(column, column) != column:
                raise InputError(
                    f"{column} is both a column's label and an index; for the label, give "
                    f"'{column}'."
                )
        elif column not in names.names:
            # A variable's exact name beats the loose name of another.
            for whole in wholes:
                places = whole.places(column)
                is_exact = bool(places) and whole.names[places[0]] == column
                if len({variables[i] for i in places}) == 1 and (
                    is_exact or not names.places(column)
                ):
                    return places
        return [names.index(column, len(stored))]

    found = [_cells(stored[i], column, dialect) for column in columns for i in indices(column)]
    clock = None
    names.require_distinct([column for column in wanted if column not in variables])
    if time is not None:
        if len(places := indices(time)) > 1:
            raise InputError(f"time must be one column, but {time!r} has {len(places)}.")
        clock = _timed(stored, places[0], time, dialect)
    lengths = sorted({len(each.values) for each in (*found, clock) if each is not None})
    if len(lengths) > 1:
        raise InputError(
            f"the columns differ in length, from {lengths[0]:,} to {counted(lengths[-1], 'row')}."
        )
    return Found(found, clock, trust_in(",", tuple))
