"""What `sweep` returns."""

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import plot
from .._errors import InputError
from .._results import Result, counted
from ..plot._maps import growth_rates

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_ERRORS_SHOWN = 3


@dataclass(frozen=True, repr=False, eq=False)
class Sweep(Result):
    """A study at each point of a grid; `to_pandas` gives the table.

    Attributes
    ----------
    axes : dict
        The number of values on each axis.
    seed : int
    """

    axes: dict[str, int]
    seed: int
    _frame: "pd.DataFrame"

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each point, in the grid's order; docs/sweeps.md explains the columns."""
        return self._frame.copy()

    def _flat(self) -> dict[str, Any]:
        return {
            str(name): column.to_numpy()
            if column.dtype.kind in "biuf"
            else column.fillna("").to_numpy(str)
            for name, column in self._frame.items()
        }

    def _public(self) -> dict[str, Any]:
        rows = self._frame.astype(object)
        for name in self._frame.select_dtypes(exclude=["number", "bool"]):
            rows[name] = rows[name].where(rows[name].notna(), None)
        return super()._public() | {"rows": rows.to_dict("records")}

    @property
    def _drawn_axes(self) -> list[str]:
        """The first two that vary; a seed only repeats a point."""
        varying = [name for name, size in self.axes.items() if size > 1] or list(self.axes)
        return ([name for name in varying if name != "seed"] or varying)[:2]

    def plot(
        self, ax: "Axes | None" = None, *, column: str | None = None, log: bool | None = None
    ) -> "Axes":
        """Draw the verdicts over the first two axes, or the growth far out over a single one.

        With `column`, draw those numbers instead, as `rt.plot.value_map` does.
        """
        if column is not None:
            return plot.value_map(self, column, log=log, ax=ax)
        if log is not None:
            raise InputError("log needs a column of numbers, such as column='escape'.")
        frame, (x, *others) = self._frame, self._drawn_axes
        if not others and frame[x].is_unique and frame[x].dtype.kind in "iuf":
            return growth_rates(frame, x, ax=ax)
        return plot.stability_map(frame, x, *others, ax=ax)

    @property
    def _counts(self) -> list[str]:
        frame, lines = self._frame, []
        for verdict in ("stable", "unstable", "inconclusive"):
            if len(bases := frame["basis"][frame["verdict"] == verdict]):
                proved = f", {(bases == 'proof').sum():,} by a proof" * (verdict != "inconclusive")
                lines.append(f"{len(bases):,} {verdict}{proved}")
        return lines + [
            f"{failed:,} with an error" for failed in [frame["error"].count()] if failed
        ]

    def __repr__(self) -> str:
        axes = " × ".join(f"{name} ({size:,})" for name, size in self.axes.items())
        errors = self._frame["error"].value_counts().head(_ERRORS_SHOWN).items()
        lines = [*self._counts, *(f"  {n:,} × {textwrap.shorten(str(e), 300)}" for e, n in errors)]
        if warned := self._frame["warning"].count():
            lines.append(f"{warned:,} with a warning")
        title = f"Sweep of {counted(len(self._frame), 'point')} over {axes}, seed {self.seed}"
        return "\n  ".join([title, *lines])

    def _repr_html_(self) -> str:
        shown = self._frame[[*self.axes, "verdict", "basis", "far_field", "error"]]
        return super()._repr_html_() + shown.to_html(max_rows=12, index=False, na_rep="")
