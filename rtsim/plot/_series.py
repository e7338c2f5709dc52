"""Outputs over time."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from .._validation import ArrayLike, Floats, as_array, as_shaped, read_array, refuse_shape
from ._style import COLOURS, MOST_MEMBERS, drawable, labelled

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _channels(values: ArrayLike, name: str, times: int, ndim: int = 2) -> Floats:
    """An array with its channels first and its times second."""
    array = as_array(values, name, finite=False)
    array = array[:, None] if array.ndim == 1 else array
    if not 2 <= array.ndim <= ndim or array.shape[-2] != times:
        refuse_shape(name, f"({times}, outputs)", array.shape)
    return drawable(array).T


def trajectories(t: ArrayLike, y: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Draw `y`, shaped ``(len(t), p)`` or ``(batch, len(t), p)``; at most 50 members.

    `t` may have a row for each member.
    """
    is_shared = read_array(t, "t").ndim != 2
    times = as_shaped(t, "t", "times") if is_shared else read_array(t, "t")[:MOST_MEMBERS].T
    channels, ax = _channels(y, "y", len(times), 3), labelled(ax, "time", "output")
    for index, channel in enumerate(channels):
        members = channel.reshape(len(times), -1)[:, :MOST_MEMBERS]
        colour, alpha = COLOURS[index % len(COLOURS)], max(0.3, members.shape[1] ** -0.5)
        ax.plot(times, members, color=colour, alpha=alpha, linewidth=1)[0].set_label(f"y{index}")
    if 1 < len(channels) <= len(COLOURS):
        ax.legend(loc="upper right")
    return ax


def fan(
    t: ArrayLike,
    centre: ArrayLike,
    band: tuple[ArrayLike, ArrayLike] | None = None,
    *,
    measured: ArrayLike | None = None,
    labels: tuple[str, str] = ("model", "band"),
    inner: Mapping[str, tuple[ArrayLike, ArrayLike]] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a line for each of the first six outputs, within a band and under measured points.

    Every array has the shape ``(len(t), p)``. `labels` name the line and the band. `inner` maps
    the names of narrower bands to their edges.
    """
    times = as_shaped(t, "t", "times")
    lines, ax = _channels(centre, "centre", len(times)), labelled(ax, "time", "output")
    given = {**({} if band is None else {labels[1]: band}), **(inner or {})}
    bands = {
        k: [_channels(edge, "band", len(times)) for edge in edges] for k, edges in given.items()
    }
    points = None if measured is None else _channels(measured, "measured", len(times))
    for index, (line, colour) in enumerate(zip(lines, COLOURS, strict=False)):
        # A label that begins with an underscore stays out of the legend.
        mark = "_" * bool(index)
        ax.plot(times, line, color=colour, linewidth=1.2, label=mark + labels[0])
        for depth, (name, (low, high)) in enumerate(bands.items()):
            alpha = min(0.25 + 0.1 * depth, 0.6)
            ax.fill_between(
                times, low[index], high[index], color=colour, alpha=alpha, lw=0, label=mark + name
            )
        if points is not None:
            shade = "black" if len(lines) == 1 else colour
            ax.plot(times, points[index], ".", color=shade, markersize=2, label=f"{mark}measured")
    ax.legend(loc="upper right")
    return ax
