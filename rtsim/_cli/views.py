"""Reports that a command's options shape: the answer, then pictures, then tables."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import plot
from .._models.distributions import Box
from .._results import Estimate, brief, counted
from .._sweep.sweep_result import Sweep
from ..plot._bounds import limit_text
from ..plot._regions import kind_of, percent
from .report.markup import element, figure, table
from .report.pages import Content, View, of_verdicts

_MOST_ROWS, _MOST_OUTPUTS = 200, 6
_KINDS = {
    "equilibrium": "settle at an equilibrium",
    "cycle": "end on a cycle",
    "other": "keep moving without repeating",
    "escape": "escape",
}
_NO_NOISE = "All this concerns the model without its noise."


def _span(low: Any, high: Any) -> str:
    return brief(low) if brief(low) == brief(high) else f"{brief(low)} to {brief(high)}"


def _scope(region: Box, u: Sequence[float]) -> str:
    held = f", with the input held at {brief(u)}" if len(u) else ""
    return f"the region from {brief(region.low)} to {brief(region.high)}{held}"


def _share(share: Estimate) -> str:
    return f"{percent(share.value)} ({100 * share.low:.3g}% to {100 * share.high:.3g}%)"


def _attractor_row(attractor: Any) -> list[str]:
    row = [kind_of(attractor), _share(attractor.share)]
    if attractor.kind == "escape":
        return [*row, "", "", ""]
    period = "" if attractor.period is None else brief(attractor.period)
    states = _span(attractor.points.min(axis=0), attractor.points.max(axis=0))
    return [*row, _span(*attractor.output_range), period, states]


def of_attractors(found: Any, u: Sequence[float], states: Sequence[int] | None) -> View:
    draw = partial(plot.attractors, found, states=states)

    def content() -> Content:
        shares = {kind: sum(a.share.value for a in found if a.kind == kind) for kind in _KINDS}
        fates = {_KINDS[kind]: share for kind, share in shares.items()}
        fates["are undecided"] = found.undecided.value
        resting = [attractor for attractor in found if attractor.kind == "equilibrium"]
        if not all(attractor.isolated for attractor in resting):
            fates["settle among endlessly many equilibria"] = fates.pop(_KINDS["equilibrium"])
        elif (count := len(resting)) > 1:
            fates[f"settle at one of {count:,} equilibria"] = fates.pop(_KINDS["equilibrium"])
        ranked = sorted(fates.items(), key=lambda fate: -fate[1])
        told = ", ".join(f"{percent(min(share, 1))} {fate}" for fate, share in ranked if share)
        rows = [_attractor_row(attractor) for attractor in list(found)[:_MOST_ROWS]]
        rows.append(["undecided", _share(found.undecided), "", "", ""])
        return f"Of the starts, {told}", [
            element(
                "p", f"{counted(len(found.starts), 'start')} came from {_scope(found.region, u)}."
            ),
            element(
                "p",
                "This is an estimate, not a proof, and can miss an attractor that few starts "
                f"reach. {_NO_NOISE}",
            ),
            element("h2", "Picture"),
            figure(
                draw, "Where the paths end. Each start has the tint of the place that it reaches."
            ),
            element("h2", "Attractors" if len(found) <= _MOST_ROWS else f"The first {_MOST_ROWS}"),
            table(rows, ("Kind", "Share (95% interval)", "Output", "Period", "State")),
        ]

    return View(draw, content)


def of_basin(found: Any, u: Sequence[float], states: Sequence[int] | None) -> View:
    draw = partial(plot.basin, found, states=states)

    def content() -> Content:
        title, meaning = (
            "No start is proved to converge",
            "That alone does not show that none does.",
        )
        if found.holds:
            title = f"{percent(found.share).capitalize()} of the region is proved to converge"
            meaning = (
                f"Every start in the proved set tends to the equilibrium {brief(found.equilibrium)}"
                ". Its path may leave the set on the way, and other starts may converge too. "
                "Where the set has no cells, its share is counted on random points."
            )
        caption = "The proved set, and how" if found.holds else "How"
        caption += " the state moves."
        if found.model.dim > 2:
            caption += " Only two states vary in this slice, and the motion is projected on it."
        rest = np.full(found.model.dim, np.nan) if found.equilibrium is None else found.equilibrium
        columns = np.column_stack(np.broadcast_arrays(found.region.low, found.region.high, rest))
        rows = [
            (i, _span(low, high), "none" if np.isnan(x) else f"{x:.6g}")
            for i, (low, high, x) in enumerate(columns[:_MOST_ROWS])
        ]
        return title, [
            element("p", meaning),
            element("p", found.reason),
            element("p", f"The search covered {_scope(found.region, u)}. {_NO_NOISE}"),
            element("h2", "Picture"),
            figure(draw, caption),
            element("h2", "States"),
            table(rows, ("State", "Region", "Equilibrium")),
        ]

    return View(draw, content)


def _output_row(i: int, low: float, high: float, least: float, most: float) -> list[Any]:
    limits = [limit_text(end, sign) for end, sign in ((low, -1), (high, 1))]
    ratio = (
        f"{(high - low) / (most - least):.3f}" if np.isfinite(high - low) and most > least else ""
    )
    return [i, limits[0], brief(least), brief(most), limits[1], ratio]


def of_bounds(found: Any, u: Box | None) -> View:
    def content() -> Content:
        count, start = len(found.low), found.x0
        ends = np.column_stack([found.low, found.high, *found.attained]).tolist()
        rows = [_output_row(i, *row) for i, row in enumerate(ends[:_MOST_ROWS])]
        title, meaning = (
            "No limits on the output were proved",
            "That alone does not show that it has none.",
        )
        if found.holds:
            title = f"Limits are proved for {counted(count, 'output')}"
            if count == 1:
                title = f"The output is proved to stay between {rows[0][1]} and {rows[0][4]}"
            meaning = (
                "The limits hold for all time. The true extremes lie between them and those that "
                "a search attained."
            )
        inputs = "" if u is None else f", and every input from {_span(u.low, u.high)}"
        caption = "the runs that go highest and lowest" + ", above their inputs" * (u is not None)
        return title, [
            element("p", meaning),
            element("p", found.reason),
            element("p", f"This covers the start {brief(start)}{inputs}. {_NO_NOISE}"),
            table(
                rows,
                (
                    "Output",
                    "Proved low",
                    "Attained low",
                    "Attained high",
                    "Proved high",
                    "Ratio of widths",
                ),
            ),
            element("h2", "The worst runs"),
            *(
                figure(partial(plot.output_bounds, found, output=i), f"Output {i}: {caption}.")
                for i in range(min(count, _MOST_OUTPUTS))
            ),
        ]

    return View(found.plot, content)


def of_sweep(found: Sweep, columns: Sequence[str], log: bool | None) -> View:
    """The usual page, with a map of each column after that of the verdicts."""
    draws = {name: partial(found.plot, column=name, log=log) for name in columns}

    def content() -> Content:
        title, parts = of_verdicts(found)
        after = 1 + next(i for i, part in enumerate(parts) if part.startswith("<figure>"))
        maps = [figure(draw, f"The column {name}.") for name, draw in draws.items()]
        return title, [*parts[:after], *maps, *parts[after:]]

    return View(draws[columns[0]], content)
