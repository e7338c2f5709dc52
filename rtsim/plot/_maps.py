"""Verdicts over the axes of a sweep."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import InputError
from .._settings import require_known
from ._style import BLUE, ORANGE, SKY, drawable, labelled, legend_beside, literal, require_field

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OUTCOMES = {
    "stable, proved": BLUE,
    "stable, estimated": SKY,
    "inconclusive": "#DDDDDD",
    "unstable, estimated": ORANGE,
    "unstable, proved": "#A63D00",
    "error": "black",
}
_SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
_MOST_TICKS, _LONGEST_TICK, _MOST_FRAMED = 12, 24, 2500


def _outcomes(frame: Any) -> np.ndarray:
    """For each row, its place among the outcomes."""
    verdicts, proved = frame["verdict"].fillna(""), frame["basis"].fillna("") == "proof"
    tests = [verdicts == name for name in ("stable", "inconclusive", "unstable")]
    return np.select(tests, [1 - proved, 2, 3 + proved], 5)


def _places(column: Any) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Each row's cell, and the cells that get a tick, with their labels."""
    is_numeric = column.dtype.kind in "iuf"
    cells, values = column.factorize(sort=is_numeric, use_na_sentinel=False)
    ticks = np.arange(0, len(values), -(-len(values) // _MOST_TICKS))
    labels = (f"{value:.4g}" if column.dtype.kind == "f" else str(value) for value in values[ticks])
    return (
        cells,
        ticks,
        [
            literal(text if len(text) <= _LONGEST_TICK else f"…{text[1 - _LONGEST_TICK :]}")
            for text in labels
        ],
    )


def frame_and_axes(table: Any, x: str | None, y: str | None) -> tuple[Any, list[str]]:
    names = [axis for axis in (x, y) if axis is not None] or getattr(table, "_drawn_axes", [None])
    frame = table.to_pandas() if hasattr(table, "to_pandas") else table
    require_field(frame, "columns", "table", "a Sweep, or its DataFrame")
    require_known(names, list(frame.columns), "The table")
    if not len(frame):
        raise InputError("The table has no rows to draw.")
    return frame, names


def grid(frame: Any, names: list[str], ax: "Axes | None") -> tuple["Axes", np.ndarray, np.ndarray]:
    """Axes with a cell for each pair of values, and each row's cell across and up."""
    ax = labelled(ax, names[0], "".join(names[1:]) or "all points")
    across, ticks, labels = _places(frame[names[0]])
    is_crowded = len(labels) * max(map(len, labels)) > 40
    ax.set_xticks(ticks, labels, **_SLANTED if is_crowded else {})
    up, ticks, labels = _places(frame[names[1]]) if names[1:] else (0 * across, np.empty(0), [])
    ax.set_yticks(ticks, labels)
    return ax, across, up


def stability_map(
    table: Any, x: str | None = None, y: str | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Colour a cell for each pair of values by its verdict; one with many points, by their shares.

    Parameters
    ----------
    table : Sweep, or its DataFrame
    x, y : str
        Axes of the sweep; by default its first two that vary.
    """
    from matplotlib.collections import PolyCollection

    frame, names = frame_and_axes(table, x, y)
    require_field(frame, "verdict", "table", "a Sweep, or its DataFrame")
    ax, across, up = grid(frame, names, ax)
    cells, owner = np.unique(np.column_stack([across, up]), axis=0, return_inverse=True)
    counts = np.zeros((len(cells), len(_OUTCOMES) + 1))
    np.add.at(counts, (owner.ravel(), 1 + _outcomes(frame)), 1)
    width = 1 if len(cells) > _MOST_FRAMED else 0.92
    edges = cells[:, :1] + width * (counts.cumsum(axis=1) / counts.sum(axis=1, keepdims=True) - 0.5)
    for i, (label, colour) in enumerate(_OUTCOMES.items()):
        if (used := counts[:, i + 1] > 0).any():
            xs, ys = (
                edges[used][:, [i, i + 1, i + 1, i]],
                cells[used, 1:] + width * np.array([-0.5, -0.5, 0.5, 0.5]),
            )
            ax.add_collection(
                PolyCollection(
                    list(np.stack([xs, ys], -1)), facecolors=colour, linewidths=0, label=label
                )
            )
    ax.set(xlim=(-0.5, across.max() + 0.5), ylim=(-0.5, up.max() + 0.5))
    legend_beside(ax)
    return ax


def growth_rates(frame: Any, x: str, *, ax: "Axes | None" = None) -> "Axes":
    """A rate that is not finite is drawn at the edge."""
    ax, outcomes = labelled(ax, x, "log growth of E‖x‖² far out"), _outcomes(frame)
    levels, rates = frame[x].to_numpy(float), frame["far_field"].to_numpy(float)
    ax.axhline(0, color="black", linewidth=0.6)
    low, high = drawable(frame[["far_field_low", "far_field_high"]].to_numpy(float).T)
    ax.vlines(levels, low, high, color="grey")
    reach = 1.15 * np.abs(rates[np.isfinite(rates)]).max(initial=0.1)
    heights = np.clip(np.nan_to_num(rates), -reach, reach)
    for i, (label, colour) in enumerate(_OUTCOMES.items()):
        for marker, shown in {
            "o": np.isfinite(rates),
            "v": rates == -np.inf,
            "^": rates == np.inf,
            "x": np.isnan(rates),
        }.items():
            if (chosen := shown & (outcomes == i)).any():
                ax.plot(
                    levels[chosen],
                    heights[chosen],
                    marker,
                    color=colour,
                    mec="black",
                    mew=0.5,
                    label=label,
                )
                label = ""
    legend_beside(ax)
    return ax
