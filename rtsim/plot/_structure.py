"""An embedding's drift, a polynomial system's terms, and ranks."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._validation import as_count
from ._style import (
    BLUE,
    COLOURS,
    MOST_MEMBERS,
    SKY,
    VERMILION,
    labelled,
    legend_beside,
    on_log_scale,
    require_field,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROUNDING, _MOST_DOTS, _MOST_LISTED = 1e-17, 200_000, 14


def drift(system: Any, run: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw how far an embedding's simulated state is from the lift of its own projection."""
    require_field(system, "lift", "system", "what rt.embed returns")
    require_field(run, "drift", "run", "what rt.simulate returns")
    states = (run.x if run.x.ndim == 3 else run.x[None])[:MOST_MEMBERS]
    with np.errstate(all="ignore"):
        gaps = system._drift_at(states)
    ax, times = (
        labelled(ax, "time", "drift from the lifted state"),
        np.atleast_2d(run.t)[:MOST_MEMBERS],
    )
    ax.plot(times.T, on_log_scale(np.maximum(gaps, _ROUNDING)).T, color=BLUE, linewidth=1)
    ax.set_yscale("log" if np.isfinite(gaps).any() else "linear")
    return ax


def sparsity(system: Any, letter: int = 0, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a dot for each term of a polynomial system's field, with monomials by their degree."""
    import scipy.sparse

    require_field(system, "tensor", "system", "a PolynomialSystem or an embedding")
    letter = as_count(letter, "letter", 0, len(system.alphabet) - 1)
    rows, monomials = scipy.sparse.csr_array(system.coefficients[letter]).nonzero()
    used, columns = np.unique(monomials, return_inverse=True)
    degrees = np.ravel(system.exponents.sum(axis=1))[used].astype(int)
    places, ax = (
        np.argsort(np.argsort(degrees, kind="stable")),
        labelled(ax, "monomial", "equation"),
    )
    size = np.clip(min(300 / max(len(used), 1), 200 / system.dim), 1, 8)
    present, stride = np.unique(degrees), -(-len(rows) // _MOST_DOTS)
    colours = _distinct_colours(len(present))
    for degree, colour in zip(present, colours, strict=True):
        entries = np.flatnonzero(degrees[columns] == degree)
        ax.plot(
            places[columns[entries[::stride]]],
            rows[entries[::stride]],
            "s",
            ms=size,
            mew=0,
            color=colour,
            label=f"degree {degree}: {len(entries):,}",
            rasterized=True,
        )
    ax.set(ylim=(system.dim - 0.5, -0.5))
    ax.locator_params(integer=True, min_n_ticks=1)
    ax.locator_params(axis="x", nbins=4)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:,.0f}")
    if len(present) > _MOST_LISTED:
        _degree_scale(ax, present, colours)
    elif len(rows):
        legend_beside(ax, title="terms", markerscale=6 / size, fontsize="small", labelspacing=0.3)
    return ax


def _distinct_colours(count: int) -> list[Any]:
    """Beyond the palette, along a rainbow, so that the order of the hues is that of the degrees."""
    from matplotlib import colormaps

    if count <= len(palette := [*COLOURS, "black", "#999999"]):
        return palette[:count]
    # Interpolated, since the map itself has only 256 colours.
    known = colormaps["turbo"](np.arange(256))
    places = np.linspace(8, 250, count)
    return list(zip(*(np.interp(places, np.arange(256), part) for part in known.T), strict=True))


def _degree_scale(ax: "Axes", degrees: np.ndarray, colours: list[Any]) -> None:
    """In place of a legend that would be taller than the picture."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import ListedColormap, Normalize

    scale = ScalarMappable(Normalize(-0.5, len(degrees) - 0.5), ListedColormap(colours))
    bar = ax.figure.colorbar(scale, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label="degree")
    ticks = np.linspace(0, len(degrees) - 1, 7).round().astype(int)
    bar.set_ticks(ticks.tolist(), labels=[f"{degree:,}" for degree in degrees[ticks]])


def ranks(bounds: dict[str, tuple[int, int]], dim: int, *, ax: "Axes | None" = None) -> "Axes":
    ax, (least, most) = labelled(ax, "rank", "kind of rank"), np.transpose(list(bounds.values()))
    names = [name.replace("_rank", "").replace("_x0", " at the start") for name in bounds]
    ax.barh(names, least, color=BLUE, label="at least")
    if (most > least).any():
        ax.barh(names, most - least, left=least, color=SKY, label="at most")
    ax.axvline(dim, color=VERMILION, linestyle="--", label=f"{dim:,} states")
    ax.invert_yaxis()
    ax.locator_params(axis="x", integer=True)
    legend_beside(ax)
    return ax
