"""Draw each solver's time against the error that it reaches."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from .equations import error_of, exact_ends, first_members
from .peers import with_heyoka, with_jax
from .timing import best_times
from .workloads import Integration, integrations

_MEMBERS = 512
_SOLVERS = {
    "rtsim, dopri5": (partial(Integration.prepare, method="dopri5"), "#56B4E9", "o"),
    "rtsim, vern8": (partial(Integration.prepare, method="vern8"), "#0072B2", "o"),
    "rtsim, taylor": (partial(Integration.prepare, method="taylor"), "#009E73", "o"),
    "heyoka": (partial(with_heyoka.integrator, width=with_heyoka.WIDTH), "#D55E00", "s"),
    "Diffrax, Tsit5": (partial(with_jax.integrator, solver="Tsit5"), "#CC79A7", "^"),
    "Diffrax, Dopri8": (partial(with_jax.integrator, solver="Dopri8"), "#000000", "^"),
}


def draw(names: list[str], seed: int, path: str) -> None:
    figure = Figure(figsize=(3.8 * len(names), 3.8), dpi=100, layout="constrained")
    for name, ax in zip(names, np.atleast_1d(figure.subplots(1, len(names))), strict=True):
        work = first_members(integrations(seed)[name], _MEMBERS)
        exact, points = exact_ends(work), []
        for tolerance in (1e-5, 1e-7, 1e-9, 1e-11, 1e-13):
            runs = {solver: prepare(work, tolerance) for solver, (prepare, *_) in _SOLVERS.items()}
            errors = [error_of(run(), exact) for run in runs.values()]
            points.append([errors, [1e6 * t / _MEMBERS for t in best_times(runs).values()]])
        for (solver, (_, colour, marker)), line in zip(
            _SOLVERS.items(), np.transpose(points), strict=True
        ):
            ax.loglog(*line, color=colour, marker=marker, markersize=4, label=solver)
        ax.set(title=name, xlabel="largest error", ylabel="µs a member")
        ax.invert_xaxis()
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.savefig(path)
