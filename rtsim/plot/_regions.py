"""Where a model settles: its attractors, a proved basin, and the steady-state curve."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import InputError, quietly
from .._validation import Floats, as_count, as_list
from ._style import (
    BLUE,
    COLOURS,
    VERMILION,
    drawable,
    labelled,
    legend_beside,
    note,
    require_field,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PROVED, _GREY, _ESCAPED = "#A8D8F3", "#666666", "#BBBBBB"
_PIXELS, _FIELD_POINTS, _STARTS, _STEPS = 400, 60, 7, 150
_MOST_STARTS, _MOST_ATTRACTORS, _FEW_POINTS = 20_000, 500, 32


def _chosen(states: Sequence[int] | None, dim: int) -> list[int]:
    if states is None:
        return [0, 1][:dim]
    listed = as_list(states, "states", "indices", min(dim, 2))
    chosen = [as_count(i, "states", 0, dim - 1) for i in listed]
    if len(set(chosen)) < len(chosen):
        raise InputError(f"states must be two different ones, got {chosen}.")
    return chosen


def _ends(region: Any, dim: int) -> Floats:
    """Shaped (2, dim)."""
    return np.array([np.broadcast_to(end, dim) for end in (region.low, region.high)])


def _draw_region(ax: "Axes", ends: Floats) -> None:
    ax.locator_params(axis="x", nbins=6)
    style: Any = {"color": "black", "linestyle": "--", "linewidth": 0.8}
    if ends.shape[1] == 2:
        ax.plot(ends[[0, 1, 1, 0, 0], 0], ends[[0, 0, 1, 1, 0], 1], label="region", **style)
    else:
        ax.axvline(ends[0, 0], label="region", **style)
        ax.axvline(ends[1, 0], **style)


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "over 99.9%" if share > 0.999 else "under 0.1%" if share < 0.001 else f"{share:.1%}"


def kind_of(attractor: Any) -> str:
    plural = {"equilibrium": "equilibria", "cycle": "cycles"}.get(attractor.kind, "other orbits")
    return str(attractor.kind) if attractor.isolated else f"continuum of {plural}"


def _draw_attractor(ax: "Axes", attractor: Any, points: Floats, is_flow: bool, colour: str) -> None:
    style: Any = {"marker": ".", "markersize": 2, "linestyle": ""}
    if attractor.kind == "cycle" and is_flow:
        points, style = np.vstack([points, points[:1]]), {"linewidth": 2}
    elif len(points) <= _FEW_POINTS:
        marker, size = "D" if attractor.kind == "cycle" else "o", 4 if colour == _GREY else 7
        style = {"marker": marker, "markersize": size, "mec": "black", "mew": 0.6, "linestyle": ""}
    label = kind_of(attractor)
    if attractor.period is not None and attractor.isolated:
        label += f" of period {attractor.period:.4g}"
    label = f"{label}: {percent(attractor.share.value)}" * (colour != _GREY)
    ax.plot(*drawable(points).T, color=colour, label=label, zorder=3, **style)


def attractors(
    found: Any, ax: "Axes | None" = None, *, states: Sequence[int] | None = None
) -> "Axes":
    """Draw each attractor in the plane of two states, among the starts that reach it, in its tint.

    With one state, each is drawn at the height of its share.

    Parameters
    ----------
    found : what `rt.attractors` returns
    states : (int, int), optional
        The first two by default.
    """
    from matplotlib.colors import to_rgba_array

    require_field(found, "undecided", "found", "what rt.attractors returns")
    dim, is_flow = found.model.dim, hasattr(found.model, "rhs")
    chosen = _chosen(states, dim)
    ax = labelled(ax, *[*(f"state {i}" for i in chosen), "share of the starts"][:2])
    settled = [i for i, attractor in enumerate(found) if attractor.kind != "escape"]
    named = dict(zip(settled, COLOURS, strict=False))
    colours = [named.get(i, _ESCAPED if a.kind == "escape" else _GREY) for i, a in enumerate(found)]
    # The label of an undecided start is -1.
    tints = np.vstack([0.6 + 0.4 * to_rgba_array(colours), [0, 0, 0, 1]])
    heights = np.array([*(attractor.share.value for attractor in found), found.undecided.value])
    labels, starts = found.labels[:_MOST_STARTS], found.starts[:_MOST_STARTS, chosen]
    up = starts[:, 1] if dim > 1 else heights[labels]
    size = np.clip(1e5 / len(starts), 5, 16)
    ax.scatter(starts[:, 0], up, size, tints[labels], linewidths=0, rasterized=True)
    for i in settled[:_MOST_ATTRACTORS]:
        points = found[i].points[:, chosen]
        points = points if dim > 1 else np.column_stack([points, np.full(len(points), heights[i])])
        _draw_attractor(ax, found[i], points, is_flow, colours[i])
    rest = settled[len(named) :]
    for name, colour, share in (
        (f"{len(rest):,} more", _GREY, heights[rest].sum()),
        ("escape", _ESCAPED, sum(a.share.value for a in found if a.kind == "escape")),
        ("undecided", "black", found.undecided.value),
    ):
        if share:
            ax.plot([], [], "o", color=colour, markersize=4, label=f"{name}: {percent(share)}")
    _draw_region(ax, _ends(found.region, dim)[:, chosen])
    if dim == 1:
        ax.set_ylim(-0.03, 1.05)
    legend_beside(
        ax, title="estimated shares" + ";\nthe states are projected" * (dim > 2), alignment="left"
    )
    return ax


def _motion(found: Any, x: Floats) -> Floats:
    """The velocity at states (k, n), or the change in one step."""
    model, u = found.model, np.ravel([] if found.u is None else found.u)
    if hasattr(model, "rhs"):
        return drawable(model.rhs(u if len(u) else None)(0, x.T).T)
    return drawable(model._next_without_noise(x, model._graph_input(u)) - x)


def _on_slice(anchor: Floats, chosen: list[int], *coordinates: Floats) -> Floats:
    """The states (k, n) of a grid, whose first coordinate runs fastest."""
    mesh = np.reshape(np.meshgrid(*coordinates), (len(chosen), -1)).T
    points = np.tile(anchor, (len(mesh), 1))
    points[:, chosen] = mesh
    return points


def _draw_line(ax: "Axes", found: Any, view: Floats) -> None:
    x = np.linspace(view[0, 0], view[1, 0], 5 * _PIXELS)
    if found.holds:
        inside = found.contains(x[:, None])
        ax.fill_between(x, 0, 1, inside, color=_PROVED, lw=0, transform=ax.get_xaxis_transform())
    ax.axhline(0, color="black", linewidth=0.6)
    ax.plot(x, _motion(found, x[:, None]), color=_GREY)


def _draw_plane(ax: "Axes", found: Any, view: Floats, anchor: Floats, chosen: list[int]) -> None:
    from matplotlib.colors import ListedColormap

    if found.holds:
        across, up = np.linspace(view[0], view[1], 2 * _PIXELS + 1)[1::2].T
        inside = [found.contains(_on_slice(anchor, chosen, across, y)) for y in np.split(up, 20)]
        image = np.where(np.reshape(inside, (_PIXELS, _PIXELS)), 1, np.nan)
        layout: Any = {"origin": "lower", "aspect": "auto", "extent": view.T.ravel()}
        ax.imshow(image, ListedColormap([_PROVED]), interpolation="nearest", **layout)
    if hasattr(found.model, "rhs"):
        across, up = np.linspace(view[0], view[1], _FIELD_POINTS).T
        field = _motion(found, _on_slice(anchor, chosen, across, up))[:, chosen]
        # Only the directions count, and huge or tiny speeds would upset the lines' integrator.
        field /= np.abs(field / np.ptp(view, axis=0)).max(axis=1, keepdims=True)
        style: Any = {"color": _GREY, "linewidth": 0.5, "arrowsize": 0.7, "density": 0.9}
        ax.streamplot(across, up, *field.T.reshape(2, len(up), -1), **style)
        return
    region = _ends(found.region, len(anchor))[:, chosen]
    paths = [_on_slice(anchor, chosen, *np.linspace(region[0], region[1], 2 * _STARTS + 1)[1::2].T)]
    for _ in range(_STEPS):
        paths.append(paths[-1] + _motion(found, paths[-1]))
    # Far enough out to leave the picture in the right direction, and near enough to be rendered.
    shown = np.array(paths)[..., chosen]
    shown[np.abs(shown - view[0]) > 1e4 * np.ptp(view, axis=0)] = np.nan
    ax.plot(shown[..., 0], shown[..., 1], color=_GREY, linewidth=0.4, alpha=0.6)
    ax.plot(*shown[0].T, ".", color=_GREY, markersize=4, label="starts of paths")


def basin(found: Any, ax: "Axes | None" = None, *, states: Sequence[int] | None = None) -> "Axes":
    """Draw the proved set over an ODE's stream lines, or over some of a map's paths.

    With one state, the set lies under the graph of its motion. With more than two, the picture is a
    slice through the equilibrium, on which the motion is projected.

    Parameters
    ----------
    found : what `rt.basin` returns
    states : (int, int), optional
        The first two by default.
    """
    require_field(found, "contains", "found", "what rt.basin returns")
    dim, rest = found.model.dim, found.equilibrium
    chosen, ends = _chosen(states, dim), _ends(found.region, dim)
    anchor = ends.mean(axis=0) if rest is None else rest
    low, high = np.minimum(ends[0], anchor)[chosen], np.maximum(ends[1], anchor)[chosen]
    margin = 0.05 * np.where(high - low > 1e-6 * np.abs(high), high - low, np.abs(high) + 1)
    view = np.array([low - margin, high + margin])
    motion = "its velocity" if hasattr(found.model, "rhs") else "its change in a step"
    ax = labelled(ax, *[*(f"state {i}" for i in chosen), motion][:2])
    if found.holds:
        ax.fill(
            [],
            [],
            color=_PROVED,
            label=f"proved to converge:\n{percent(found.share)} of the region",
        )
    else:
        ax.plot([], [], " ", label="no start is proved\nto converge")
    with quietly(), np.errstate(all="ignore"):
        if dim == 1:
            _draw_line(ax, found, view)
        else:
            _draw_plane(ax, found, view, anchor, chosen)
            ax.set_ylim(*view[:, 1])
    ax.set_xlim(*view[:, 0])
    _draw_region(ax, ends[:, chosen])
    if rest is not None:
        face = VERMILION if found.holds else "white"
        ax.plot(*[*rest[chosen], 0][:2], "o", color=VERMILION, mfc=face, label="equilibrium")
    through = "the region's centre" if rest is None else "the equilibrium"
    legend_beside(ax, title=f"a slice through\n{through}" * (dim > 2), alignment="left")
    return ax


def steady_states(
    found: Any, ax: "Axes | None" = None, *, input: int | None = None, output: int = 0
) -> "Axes":
    """Draw an output at rest against an input: solid where it attracts, and dashed elsewhere.

    Parameters
    ----------
    found : what `rt.equilibria` returns for a Box of inputs
    input, output : int
        Which to draw; by default the first input that varies.
    """
    require_field(found, "branch", "found", "what rt.equilibria returns for a Box of inputs")
    inputs, outputs = found.u.shape[1], found.y.shape[1]
    first = int(found.channel[0]) if len(found) else 0
    channel = first if input is None else as_count(input, "input", 0, inputs - 1)
    output = as_count(output, "output", 0, outputs - 1)
    across = "held input" + f" {channel}" * (inputs > 1)
    ax = labelled(ax, across, "output" + f" {output}" * (outputs > 1) + " at rest")
    if not (rows := found.channel == channel).any():
        note(
            ax,
            f"No branch runs along input {channel}." if len(found) else "No equilibrium was found.",
        )
        return ax
    points = drawable(np.column_stack([found.u[rows, channel], found.y[rows, output]]))
    branch, attracts, folds = found.branch[rows], found.attracting[rows], found.fold[rows]
    # Halfway between neighbours of one branch, where a part of either kind may end; or at a fold.
    middles = (points[1:] + points[:-1]) / 2
    middles[folds[1:]], middles[folds[:-1]] = points[1:][folds[1:]], points[:-1][folds[:-1]]
    middles[branch[1:] != branch[:-1]] = np.nan
    is_alone = np.bincount(branch)[branch] == 1
    for chosen, line, colour, face, label in (
        (attracts, "-", BLUE, BLUE, "attracting"),
        (~attracts, "--", VERMILION, "white", "repelling or marginal"),
    ):
        if (chosen & ~folds).any():
            curve = np.empty((2 * len(points) - 1, 2))
            curve[::2] = np.where(chosen[:, None], points, np.nan)
            curve[1::2] = np.where((chosen[1:] | chosen[:-1])[:, None], middles, np.nan)
            ax.plot(*curve.T, line, color=colour, label=label)
            ax.plot(*points[chosen & is_alone].T, "o", color=colour, mfc=face, markersize=4)
    ax.locator_params(axis="x", nbins=6)
    if folds.any():
        ax.plot(*points[folds].T, "o", color="black", markersize=3, label="fold")
    title = "the other inputs are at\nthe middle of the box" * (inputs > 1)
    legend_beside(ax, title=title, alignment="left")
    return ax
