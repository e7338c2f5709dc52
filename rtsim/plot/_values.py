"""A numeric column of a sweep, over its axes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import InputError
from .._settings import require_known
from .._validation import ArrayLike, Floats, Integers, as_shaped, describe
from ._maps import frame_and_axes, grid
from ._style import BLUE, GREEN, PURPLE, SKY, labelled, legend_beside, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# What a point can be, in the order in which a cell shows them.
_MINUS_INFINITY, _ZERO, _NUMBER, _INFINITY, _MISSING, _ERROR = range(6)
_COLOURS = (GREEN, SKY, BLUE, PURPLE, "#BBBBBB", "black")
_MARKERS = "vvo^xX"
_MOST_STRIPES, _MOST_FRAMED = 16, 50
# A scale ends here, since matplotlib's arithmetic on its limits would overflow.
_LARGEST = 1e100
_SMALLEST = 1e-200


def _numbers(frame: Any, column: str) -> Floats:
    numeric = list(frame.select_dtypes(["number", "bool"]).columns)
    if not isinstance(column, str):
        raise InputError(f"column must be a name, got {describe(column)}.")
    if column in frame.columns and column not in numeric:
        raise InputError(f"{column!r} holds no numbers; {', '.join(map(str, numeric))} do.")
    require_known([column], numeric, "The table")
    return np.asarray(frame[column].to_numpy(float, na_value=np.nan))


def _suits_logarithm(column: str, values: Floats) -> bool:
    finite = values[np.isfinite(values)]
    if (finite < 0).any():
        return False
    decades = np.log10(finite[finite > 0])
    return column.startswith("escape") or (len(decades) > 1 and bool(np.ptp(decades) > 2))


def _kinds(frame: Any, values: Floats, is_log: bool) -> Integers:
    has_failed = frame["error"].fillna("").to_numpy() != "" if "error" in frame else False
    tests = {
        _ERROR: np.isnan(values) & has_failed,
        _MISSING: np.isnan(values),
        _INFINITY: values == np.inf,
        _MINUS_INFINITY: values == -np.inf,
        _ZERO: (values <= 0) & is_log,
    }
    return np.select(list(tests.values()), list(tests), _NUMBER)


def _labels(frame: Any, column: str, values: Floats) -> list[str]:
    """For each kind. An escape of zero stands for "below the floor", which is its upper end."""
    zero = "zero or less" if (np.isfinite(values) & (values < 0)).any() else "zero"
    if column == "escape":
        floors = frame["escape_high"][values == 0].unique() if "escape_high" in frame else []
        zero = f"below the floor, {floors[0]:.3g}" if len(floors) == 1 else "below the floor"
    return ["minus infinity", zero, literal(column), "infinite", "no value", "error"]


def _as_limits(limits: ArrayLike, is_log: bool) -> tuple[float, float]:
    low, high = as_shaped(limits, "limits", 2).tolist()
    if not (_SMALLEST if is_log else -_LARGEST) <= low < high <= _LARGEST:
        wanted = f"from {_SMALLEST:g}, on a log scale," if is_log else f"from {-_LARGEST:g}"
        raise InputError(f"limits must increase, {wanted} to {_LARGEST:g}; got {low} and {high}.")
    return low, high


def _span(numbers: Floats, is_log: bool) -> tuple[float, float]:
    """Around zero if they have both signs, so that the colours tell the sign."""
    low, high = np.clip(
        [numbers.min(), numbers.max()], _SMALLEST if is_log else -_LARGEST, _LARGEST
    )
    if low < 0 < high:
        return -max(-low, high), max(-low, high)
    if np.isclose(low, high, rtol=1e-9, atol=0):
        margin = abs(low) / 2 or 1
        return low - margin, high + margin
    return low, high


def _stripes(across: Integers, up: Integers, kinds: Integers, values: Floats) -> Integers:
    """An image of row numbers, or -1. A cell's stripes run from its least point to its greatest."""
    shape = up.max() + 1, across.max() + 1
    cells = np.ravel_multi_index((up, across), shape)
    order, counts = np.lexsort((values, kinds, cells)), np.bincount(cells, minlength=np.prod(shape))
    shares = np.linspace(0, 1, min(counts.max(), _MOST_STRIPES))
    ranks = np.minimum(shares * counts[:, None], counts[:, None] - 1).astype(int)
    rows = order[(counts.cumsum() - counts)[:, None] + ranks]
    return np.where(counts[:, None] > 0, rows, -1).reshape(shape[0], -1)


def _draw_cells(
    ax: "Axes",
    places: list[Integers],
    values: Floats,
    kinds: Integers,
    labels: list[str],
    is_log: bool,
    limits: tuple[float, float] | None,
) -> None:
    from matplotlib.colors import ListedColormap, LogNorm, Normalize
    from matplotlib.patches import Patch

    across, up = places
    rows, numbers = _stripes(across, up, kinds, values), values[kinds == _NUMBER]
    shown = np.where(rows < 0, np.nan, kinds[rows])
    extent = -0.5, across.max() + 0.5, -0.5, up.max() + 0.5
    layout: Any = {"origin": "lower", "aspect": "auto", "extent": extent, "interpolation": "none"}
    others = [kind for kind in np.unique(kinds)[::-1] if kind != _NUMBER]
    if len(numbers):
        low, high = limits or _span(numbers, is_log)
        cells = ax.imshow(
            np.where(shown == _NUMBER, np.clip(values[rows], low, high), np.nan),
            "RdBu_r" if low == -high else "YlOrRd",
            (LogNorm if is_log else Normalize)(low, high),
            **layout,
        )
        ends = ("neither", "min", "max", "both")[(numbers.min() < low) + 2 * (numbers.max() > high)]
        bottom = 0.1 * len(others) + 0.05 * bool(others)
        place = ax.inset_axes((1.03, bottom, 0.04, 1 - bottom))
        with np.errstate(over="ignore"):
            ax.figure.colorbar(cells, cax=place, label=labels[_NUMBER], extend=ends)
    if others:
        marked = np.where(shown == _NUMBER, np.nan, shown)
        ax.imshow(marked, ListedColormap(_COLOURS), vmin=-0.5, vmax=_ERROR + 0.5, **layout)
        patches = [Patch(color=_COLOURS[kind], label=labels[kind]) for kind in others]
        place_beside: Any = {"loc": "lower left", "bbox_to_anchor": (1.02, 0), "borderaxespad": 0}
        ax.legend(handles=patches, frameon=False, handlelength=1, **place_beside)
    if max(extent) < _MOST_FRAMED:
        ax.vlines(np.arange(across.max()) + 0.5, *extent[2:], color="white", linewidth=1.5)
        ax.hlines(np.arange(up.max()) + 0.5, *extent[:2], color="white", linewidth=1.5)


def _draw_curve(
    ax: "Axes", levels: Floats, values: Floats, kinds: Integers, labels: list[str], is_log: bool
) -> None:
    """What is no number on this scale is drawn at the edge."""
    order, least = np.argsort(levels), _SMALLEST if is_log else -_LARGEST
    heights = np.where(kinds == _NUMBER, np.clip(values, least, _LARGEST), np.nan)
    if (kinds == _NUMBER).any():
        ax.plot(
            levels[order], heights[order], "o-", color=BLUE, markersize=4, label=labels[_NUMBER]
        )
        ax.set_yscale("log" if is_log else "linear")
    else:
        ax.set_yticks([])
    ax.margins(y=0.12)
    for kind in np.unique(kinds[kinds != _NUMBER]):
        chosen = levels[kinds == kind]
        ax.plot(
            chosen,
            np.full(len(chosen), 0.97 if kind == _INFINITY else 0.03),
            _MARKERS[kind],
            color=_COLOURS[kind],
            transform=ax.get_xaxis_transform(),
            label=labels[kind],
        )


def value_map(
    table: Any,
    column: str,
    x: str | None = None,
    y: str | None = None,
    *,
    log: bool | None = None,
    limits: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Colour a cell for each pair of values by a column; over one numeric axis, draw its curve.

    A cell with many points has stripes, from the least to the greatest. Zeros on a log scale,
    infinities, missing values and failed points each have a colour of their own.

    Parameters
    ----------
    table : Sweep, or its DataFrame
    column : str
        Such as "escape" or "rmse".
    x, y : str
        Axes of the sweep; by default its first two that vary.
    log : bool, optional
        By default, true of an escape probability and of whatever spans over two decades.
    limits : (float, float), optional
        The ends of the scale.
    """
    frame, names = frame_and_axes(table, x, y)
    values, first = _numbers(frame, column), frame[names[0]]
    is_log = _suits_logarithm(column, values) if log is None else bool(log)
    kinds, labels = _kinds(frame, values, is_log), _labels(frame, column, values)
    ends = None if limits is None else _as_limits(limits, is_log)
    if names[1:] or not first.is_unique or first.dtype.kind not in "iuf":
        ax, *places = grid(frame, names, ax)
        _draw_cells(ax, places, values, kinds, labels, is_log, ends)
        return ax
    ax, levels = labelled(ax, names[0], column), first.to_numpy(float)
    _draw_curve(ax, levels, values, kinds, labels, is_log)
    if {f"{column}_low", f"{column}_high"} <= {*frame.columns} and (kinds == _NUMBER).any():
        interval = frame[[f"{column}_low", f"{column}_high"]].to_numpy(float)[kinds == _NUMBER]
        # An end may be off any scale, so the points alone set the limits.
        ends = ends or ax.get_ylim()
        low, high = np.clip(interval.T, *ends)
        ax.vlines(levels[kinds == _NUMBER], low, high, "grey", label="95% interval")
    if ends:
        ax.set_ylim(ends)
    legend_beside(ax)
    return ax
