"""The state's paths, and the growth of its moment."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import InputError
from .._validation import as_array, as_count, as_list, refuse_shape
from ._style import (
    BLUE,
    MOST_MEMBERS,
    SKY,
    VERMILION,
    drawable,
    labelled,
    on_log_scale,
    require_field,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def phase_portrait(
    run: Any,
    states: Sequence[int] = (0, 1),
    *,
    equilibria: Sequence[Any] = (),
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw one state against another, for at most 50 members.

    Parameters
    ----------
    run : Solution, Ensemble, Study, or array_like of shape (times, n) or (batch, times, n)
        An ensemble shows its mean, and the paths that it keeps.
    states : (int, int)
    equilibria : what `rt.equilibria` returns, optional
        A study's own by default. Those that attract are filled.
    """
    equilibria = equilibria or getattr(run, "equilibria", None) or ()
    run = getattr(run, "ensemble", run)
    given = run.paths if hasattr(run, "paths") else getattr(run, "x", run)
    paths = as_array(given, "run", finite=False)
    if paths.ndim not in (2, 3) or paths.shape[-1] < 2 or not paths.shape[-2]:
        refuse_shape("run's states", "(times, n) or (batch, times, n), with n >= 2", paths.shape)
    pair = [
        as_count(i, "states", 0, paths.shape[-1] - 1)
        for i in as_list(states, "states", "indices", 2)
    ]
    shown = drawable((paths if paths.ndim == 3 else paths[None])[:MOST_MEMBERS][..., pair])
    ax, has_mean = labelled(ax, *(f"state {i}" for i in pair)), hasattr(run, "paths")
    if len(shown):
        ax.plot(*shown.T, color=SKY if has_mean else BLUE, linewidth=0.7)[0].set_label("paths")
        ax.plot(*shown[:, 0].T, ".", color="black", markersize=4, label="starts")
    if has_mean:
        ax.plot(*drawable(run.mean[:, pair]).T, color=BLUE, linewidth=1.8, label="mean")
    for attracts, label in ((True, "attracting equilibria"), (False, "other equilibria")):
        if points := [point.x[pair] for point in equilibria if bool(point.attracts) == attracts]:
            face = VERMILION if attracts else "white"
            ax.plot(*np.transpose(points), "o", color=VERMILION, markerfacecolor=face, label=label)
    ax.legend(loc="upper right")
    return ax


def moment_growth(found: Any, certificate: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the sample's E‖x‖² within its 95% interval, under any proved bound on its limit.

    `found` is a Study, which brings its own certificate, or an Ensemble.
    """
    runs, certificate = (
        getattr(found, "ensemble", found),
        certificate or getattr(found, "certificate", None),
    )
    require_field(runs, "second_moment_low", "found", "a Study or an Ensemble")
    if certificate is not None and not hasattr(certificate, "moment_bound"):
        raise InputError("certificate must be what rt.certify returns.")
    ax, moment = labelled(ax, "time", "E‖x‖²"), on_log_scale(runs.second_moment)
    is_log = np.isfinite(moment).any()
    ax.plot(runs.t, moment if is_log else drawable(runs.second_moment), color=BLUE, label="sample")
    # Either end of the interval may be off any scale.
    low = on_log_scale(np.fmax(runs.second_moment_low, moment / 100))
    high = on_log_scale(np.minimum(runs.second_moment_high, moment * 100))
    ax.fill_between(runs.t, low, high, color=BLUE, alpha=0.25, lw=0, label="95% interval")
    if certificate is not None and certificate.holds:
        label = f"proved bound on its limit, {certificate.moment_bound:.3g}"
        bound = np.full(2, min(certificate.moment_bound, 1e200))
        ax.plot(runs.t[[0, -1]], bound, "--", color=VERMILION, label=label)
    ax.set_yscale("log" if is_log else "linear")
    ax.legend()
    return ax
