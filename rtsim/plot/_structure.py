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
    on_log_scale,
    require_field,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROUNDING, _MOST_DOTS = 1e-17, 200_000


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
    size, stride = np.clip(250 / max(len(used), system.dim), 1, 8), -(-len(rows) // _MOST_DOTS)
    for i, degree in enumerate(np.unique(degrees)):
        entries = np.flatnonzero(degrees[columns] == degree)
        label, colour = f"degree {degree}: {len(entries):,}", COLOURS[i % len(COLOURS)]
        ax.plot(
            places[columns[entries[::stride]]],
            rows[entries[::stride]],
            "s",
            ms=size,
            mew=0,
            color=colour,
            label=label,
            rasterized=True,
        )
    ax.set(ylim=(system.dim - 0.5, -0.5))
    ax.locator_params(integer=True)
    if len(rows):
        ax.legend(
            title="terms",
            loc="upper left",
            bbox_to_anchor=(1.01, 1),
            frameon=False,
            markerscale=6 / size,
        )
    return ax


def ranks(bounds: dict[str, tuple[int, int]], dim: int, *, ax: "Axes | None" = None) -> "Axes":
    ax, (least, most) = labelled(ax, "rank", "kind of rank"), np.transpose(list(bounds.values()))
    names = [name.replace("_rank", "").replace("_x0", " at the start") for name in bounds]
    ax.barh(names, least, color=BLUE, label="at least")
    if (most > least).any():
        ax.barh(names, most - least, left=least, color=SKY, label="at most")
    ax.axvline(dim, color=VERMILION, linestyle="--", label=f"{dim:,} states")
    ax.invert_yaxis()
    ax.locator_params(axis="x", integer=True)
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    return ax
