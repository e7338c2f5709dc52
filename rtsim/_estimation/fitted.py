"""What `fit` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._results import Result, brief, counted
from .._simulate.compare import LEVEL, Fit
from .._validation import Floats

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MOST_LISTED = 12


def entry_names(parameters: dict[str, Floats]) -> list[str]:
    """Such as "g" and "A[0, 1]"."""
    return [
        name + (str(list(index)) if array.size > 1 else "")
        for name, array in parameters.items()
        for index in np.ndindex(array.shape)
    ]


@dataclass(frozen=True, repr=False, eq=False)
class Fitted(Result):
    """A model that was fitted to measurements.

    Attributes
    ----------
    model
        It has the units of the one that was given, and the first record's start.
    rmse : ndarray, shape (p,)
        Of the noise-free run over all records, for each output, as `compare` gives it.
    history : ndarray
        The loss at the guess and after each iteration. Without noise it is the mean squared error
        in units of each output's variance; with it, minus the log-likelihood of a measurement.
    converged : bool
        False if the loss was still falling at the end.
    parameters : dict
        The fitted values of those that were free.
    standard_errors : dict or None
        In the same shapes. None beyond 60 numbers, or if a DMM's fit held rows out.
    unidentifiable : tuple of str, or None
        The entries that others can make up for, or that have no effect. Their errors are infinite.
    x0 : ndarray, shape (records, n)
    measurement_noise : ndarray, shape (p,)
        The sensors' standard deviations in the user's units, for `compare` and `particle_filter`.
    coverage : ndarray of shape (p,), or None
        For a DMM with noise, the share of the measurements within its 90% band.
    runs : tuple
        For each record, what `compare` gives.
    """

    model: Any
    rmse: Floats
    history: Floats
    converged: bool
    parameters: dict[str, Floats]
    standard_errors: dict[str, Floats] | None
    unidentifiable: tuple[str, ...] | None
    x0: Floats
    measurement_noise: Floats
    coverage: Floats | None
    runs: tuple[Fit, ...]
    seed: int

    def _public(self) -> dict[str, Any]:
        return super()._public() | {"model": repr(self.model)}

    def plot(self, ax: "Axes | None" = None, record: int = 0) -> "Axes":
        """Draw a record's measurements, and the fitted model's run."""
        return self.runs[record].plot(ax)

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each fitted number: its `name`, its `value` and its `standard_error`."""
        import pandas as pd

        def flat(arrays: dict[str, Floats]) -> Floats:
            return np.concatenate([[], *map(np.ravel, arrays.values())])

        errors = np.nan if self.standard_errors is None else flat(self.standard_errors)
        columns = {"name": entry_names(self.parameters), "value": flat(self.parameters)}
        return pd.DataFrame(columns | {"standard_error": errors})

    def _lines_of_parameters(self) -> list[str]:
        names = entry_names(self.parameters)
        if len(names) > _MOST_LISTED or self.standard_errors is None:
            lost = len(self.unidentifiable or ())
            return [counted(len(names), "parameter") + f", {lost} unidentifiable" * bool(lost)]
        values, errors = (
            [entry for array in arrays.values() for entry in array.flat]
            for arrays in (self.parameters, self.standard_errors)
        )
        lines = [f"{k} = {v:.6g} ± {e:.2g}" for k, v, e in zip(names, values, errors, strict=True)]
        if self.unidentifiable:
            lines.append(f"the data do not determine {', '.join(self.unidentifiable)}")
        return lines

    def __repr__(self) -> str:
        rows = counted(sum(len(run.t) for run in self.runs), "row")
        rows += f" of {len(self.runs):,} records" * (len(self.runs) > 1)
        ending = "converged" if self.converged else "still falling"
        lines = [
            f"Fitted to {rows}: RMSE {brief(self.rmse)}; "
            f"{ending} after {counted(len(self.history) - 1, 'iteration')}",
            *self._lines_of_parameters(),
        ]
        if self.coverage is not None:
            lines.append(
                f"measurement noise {brief(self.measurement_noise)}; "
                f"{100 * LEVEL:g}% band, coverage {brief(self.coverage)}"
            )
        return "\n  ".join(lines)
