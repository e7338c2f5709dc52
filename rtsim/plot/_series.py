"""Outputs over time."""

from typing import TYPE_CHECKING

import numpy as np

from .._validation import ArrayLike, Floats, as_array, as_shaped, read_array, refuse_shape

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MOST_MEMBERS = 50
# Beyond this, matplotlib's own arithmetic on the axis limits overflows.
_LARGEST_DRAWN = 1e300


def _axes(ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(xlabel="time", ylabel="output")
    return ax


def _channels(values: ArrayLike, name: str, times: int, ndim: int = 2) -> Floats:
    """An array with its channels first and its times second."""
    array = as_array(values, name, finite=False)
    array = array[:, None] if array.ndim == 1 else array
    if not 2 <= array.ndim <= ndim or array.shape[-2] != times:
        refuse_shape(name, f"({times}, outputs)", array.shape)
    return np.where(np.abs(array) < _LARGEST_DRAWN, array, np.nan).T


def trajectories(t: ArrayLike, y: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Draw `y`, shaped ``(len(t), p)`` or ``(batch, len(t), p)``; at most 50 members.

    `t` may have a row for each member.
    """
    is_shared = read_array(t, "t").ndim != 2
    times = as_shaped(t, "t", "times") if is_shared else read_array(t, "t")[:_MOST_MEMBERS].T
    channels, ax = _channels(y, "y", len(times), 3), _axes(ax)
    for index, channel in enumerate(channels):
        members = channel.reshape(len(times), -1)[:, :_MOST_MEMBERS]
        colour, alpha = _COLOURS[index % len(_COLOURS)], max(0.3, members.shape[1] ** -0.5)
        ax.plot(times, members, color=colour, alpha=alpha, linewidth=1)[0].set_label(f"y{index}")
    if 1 < len(channels) <= len(_COLOURS):
        ax.legend(loc="upper right")
    return ax


def fan(
    t: ArrayLike,
    centre: ArrayLike,
    band: tuple[ArrayLike, ArrayLike] | None = None,
    *,
    measured: ArrayLike | None = None,
    labels: tuple[str, str] = ("model", "band"),
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a line for each of the first six outputs, within a band and under measured points.

    Every array has the shape ``(len(t), p)``. `labels` name the line and the band.
    """
    times = as_shaped(t, "t", "times")
    lines, ax = _channels(centre, "centre", len(times)), _axes(ax)
    edges = [_channels(edge, "band", len(times)) for edge in (() if band is None else band)]
    points = None if measured is None else _channels(measured, "measured", len(times))
    for index, (line, colour) in enumerate(zip(lines, _COLOURS, strict=False)):
        line_label, band_label, points_label = (*labels, "measured") if not index else ("",) * 3
        ax.plot(times, line, color=colour, linewidth=1.2, label=line_label)
        if edges:
            low, high = (edge[index] for edge in edges)
            ax.fill_between(times, low, high, color=colour, alpha=0.25, lw=0, label=band_label)
        if points is not None:
            shade = "black" if len(lines) == 1 else colour
            ax.plot(times, points[index], ".", color=shade, markersize=2, label=points_label)
    ax.legend(loc="upper right")
    return ax
