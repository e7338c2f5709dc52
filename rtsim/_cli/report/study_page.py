"""The page of a study: its answers, the pictures that show them, and then how they were found."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from ... import plot
from ..._errors import quietly
from ..._models.base import Discrete
from ..._results import brief
from ..._simulate.arguments import require_continuous
from ..._simulate.sample import sample
from ..._simulate.simulate import simulate
from ..._stability.estimates.finding import Witness
from ..._stability.regions.extremes_runs import runs_of
from ..._stability.study_result import Study
from ..._validation import Floats
from ...plot._style import BLUE, COLOURS, VERMILION, drawable, labelled, legend_beside, on_log_scale
from .markup import element, figure, table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RUNAWAY_PATHS, _MOST_STEPS, _TIMES, _DRAWN_STARTS, _DRAWN_PERIODS = 1000, 5000, 401, 6, 30
# A runaway is drawn until E|x|^2 has grown by about so many factors of e.
_GROWTH = 20


def _runaway(found: Study, witness: Witness, rate: float) -> tuple[Floats, Floats]:
    """The times, and the root mean square of |x| from a witness that grows at about `rate`."""
    model, (x0, u) = found._scope.model, witness
    step, seed = model._units.time or 1, found.ensemble.seed
    if isinstance(model, Discrete):
        steps = int(np.clip(_GROWTH / rate if rate > 0 else np.inf, 10, _MOST_STEPS))
        runs = sample(model, steps, _RUNAWAY_PATHS, u, x0, seed=seed)
        # Once a path is lost, the others no longer give the mean.
        return runs.t, np.sqrt(np.where(runs.count < runs.samples, np.nan, runs.second_moment))
    run = partial(simulate, require_continuous(model), u=u, x0=x0, rtol=1e-6, max_steps=10**5)
    end = min(_GROWTH / rate if 0 < rate < np.inf else np.inf, _MOST_STEPS * step)
    path = run(np.linspace(0, end, _TIMES))
    if 0 < path.stop_time < end:
        path = run(np.linspace(0, float(path.stop_time), _TIMES)[:-1])
    return path.t, np.hypot.reduce(np.abs(path.x), axis=1)


def _draw_runaway(t: Floats, size: Floats, label: str, ax: "Axes") -> None:
    labelled(ax, "time", label)
    size = on_log_scale(size)
    ax.plot(t, size, color=VERMILION, marker="." if np.isfinite(size).sum() < 30 else "")
    if np.fmax.reduce(size) > 100 * np.fmin.reduce(size):
        ax.set_yscale("log")
    ax.ticklabel_format(axis="x", useOffset=False)


def _escapes(found: Study) -> Iterator[Witness]:
    """A start that runs away without noise, from each census that has one."""
    for level, census in zip(found._scope.levels, found._settling.censuses, strict=False):
        u = level if level.size else None
        yield from (Witness(one.points[0], u) for one in census if one.kind == "escape")


def _runaway_figure(found: Study, witness: Witness) -> str:
    """A run is called a runaway only if it grows; else a start of the census may stand in."""
    trials = [(witness, found.far_field.value), *((escape, 0) for escape in _escapes(found))]
    runs = ((start, _runaway(found, start, rate)) for start, rate in trials)
    with quietly(), np.errstate(all="ignore"):
        first = next(runs)
        start, (t, size) = next((run for run in chain([first], runs) if _grows(run[1][1])), first)
    is_noisy = isinstance(found._scope.model, Discrete)
    caption = f"The runaway, from {start}."
    if not _grows(size):
        caption = f"From {start}. This run does not show the growth that the study found."
        caption += f" Its {_RUNAWAY_PATHS:,} paths may miss rare ones that carry it." * is_noisy
    label = "root mean square of ‖x‖" if is_noisy else "‖x‖"
    return figure(partial(_draw_runaway, t, size, label), caption)


def _grows(size: Floats) -> bool:
    """A path that is lost at its first step counts."""
    finite = size[np.isfinite(size)]
    return bool(len(finite) < 2 or finite[-1] > finite[0])


def _draw_held(found: Study, ax: "Axes") -> None:
    scope, censuses = found._scope, found._settling.censuses
    model, t = scope.model, found.ensemble.t - found.ensemble.t[0]
    step = model._units.time or 1
    end = max(t[-1], 50 * step)
    if periods := [one.period for census in censuses for one in census if one.period]:
        end = min(end, _DRAWN_PERIODS * max(periods))
    is_map = isinstance(model, Discrete)
    t = step * np.arange(min(end / step, _MOST_STEPS) + 1) if is_map else np.linspace(0, end, 2001)
    labelled(ax, "time", "output" if model._outputs == 1 else "first output")
    for level, census, colour in zip(scope.levels, censuses, COLOURS, strict=False):
        # One start for each attractor comes first.
        firsts = np.unique(census.labels, return_index=True)[1]
        chosen = list(dict.fromkeys([*firsts, *range(_DRAWN_STARTS)]))[:_DRAWN_STARTS]
        u = np.tile(level, (1, len(t), 1))
        with quietly(), np.errstate(all="ignore"):
            y = [runs_of(model, x).run(t, u)[1][0, :, 0] for x in census.starts[chosen]]
        lines = ax.plot(t, drawable(np.transpose(y)), color=colour, linewidth=1, alpha=0.7)
        lines[0].set_label(f"u = {brief(level)}")
    if model._inputs:
        legend_beside(ax)


def _draw_extremes(found: Study, ax: "Axes") -> None:
    scope, extremes = found._scope, found._extremes
    assert extremes is not None
    labelled(ax, "time", "output" if scope.model._outputs == 1 else "first output")
    runs, pair = runs_of(scope.model, scope.x0), extremes.witnesses[:: scope.model._outputs]
    for u, name, colour in zip(pair, ("least", "greatest"), (BLUE, VERMILION), strict=True):
        with quietly(), np.errstate(all="ignore"):
            y = drawable(runs.run(u.t, u.values[None], is_final=True)[1][0, :, 0])
        label = f"{name}, {(np.nanmin if name == 'least' else np.nanmax)(y):.4g}"
        ax.plot(u.t, y, color=colour, linewidth=1, marker="o", markevery=[-1], label=label)
    legend_beside(ax)


def _pictures(found: Study) -> Iterator[str]:
    if found.witness is not None:
        yield _runaway_figure(found, found.witness)
    if found._settling.censuses:
        held = ", with the input held" * bool(found._scope.model._inputs)
        yield figure(partial(_draw_held, found), f"A few of the starts, without noise{held}.")
    if found._extremes is not None and np.isfinite(found._extremes.low[0]):
        caption = "Without noise, under the inputs that took the output furthest in the search."
        yield figure(partial(_draw_extremes, found), caption)
    yield figure(found.plot, "The sampled outputs: their mean, and where their paths lie.")
    growth = "The sample's mean square size of the state. A sample can miss rare paths that grow."
    yield figure(partial(plot.moment_growth, found), growth)


def _table(rows: dict[str, str | None]) -> str:
    """A text's further lines get rows of their own."""
    return table(
        (key.strip() * (not index), line)
        for key, text in rows.items()
        if text
        for index, line in enumerate(text.split("\n"))
    )


def of_study(found: Study) -> tuple[str, list[str]]:
    how = "by a proof" if found.basis == "proof" else "by an estimate, not a proof"
    is_decided = found.verdict != "inconclusive"
    title = f"The model is {found.verdict}, {how}" if is_decided else "The study is inconclusive"
    kinds = {one.kind for census in found._settling.censuses for one in census}
    if found.verdict == "stable" and kinds & {"cycle", "other"}:
        title += (
            ", yet it need not settle" if "equilibrium" in kinds else ", yet it does not settle"
        )
    attempts = found._attempts()
    return title, [
        _table(found._answers()),
        element("p", found.advice),
        element("h2", "Pictures"),
        *_pictures(found),
        element("h2", "Findings"),
        _table(found._findings()),
        *[element("h2", "Methods that did not decide"), _table(attempts)] * any(attempts.values()),
    ]
