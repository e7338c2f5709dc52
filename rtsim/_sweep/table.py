"""The rows of a sweep, as they come in."""

import sys
from typing import TYPE_CHECKING

import numpy as np

from .._validation import Integers
from .job import Job, Row

if TYPE_CHECKING:
    import pandas as pd

_EMPTY = {object: None, float: np.nan, int: 0}


class Table:
    def __init__(self, job: Job) -> None:
        self._grid, self._kinds, size = job.grid, job.columns, job.grid.size
        self.columns: dict[str, np.ndarray] = {
            name: np.full(size, _EMPTY[kind], kind) for name, kind in job.columns.items()
        }
        self.is_done = np.zeros(size, bool)

    def add(self, index: int, row: Row) -> None:
        for name, value in row.items():
            self.columns[name][index] = sys.intern(value) if isinstance(value, str) else value
        self.is_done[index] = True

    def remove(self, indices: Integers) -> None:
        for name, kind in self._kinds.items():
            self.columns[name][indices] = _EMPTY[kind]
        self.is_done[indices] = False

    def add_frame(self, frame: "pd.DataFrame") -> None:
        indices = frame["point"].to_numpy()
        for name, column in self.columns.items():
            missing = {"na_value": None} if column.dtype == object else {}
            column[indices] = frame[name].to_numpy(column.dtype, **missing)  # type: ignore[call-overload]
        self.is_done[indices] = True

    def arrays(self, indices: Integers) -> dict[str, np.ndarray]:
        outcomes = {name: column[indices] for name, column in self.columns.items()}
        return self._grid.columns(indices) | outcomes | {"point": indices}

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        arrays = self.arrays(np.arange(len(self.is_done)))
        return pd.DataFrame(
            {k: pd.Series(v, dtype="str" if v.dtype == object else None) for k, v in arrays.items()}
        )
