"""What a report says of each kind of result: the verdict, then pictures, then tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..._engine.targets import versions
from ..._realization.analysis import Analysis
from ..._results import Result, counted
from ..._stability.study_result import Study
from ..._sweep.identity import file_digest
from ..._sweep.sweep_result import Sweep
from .markup import element, figure, page, table
from .study_page import of_study

Content = tuple[str, list[str]]
_MOST_ROWS, _MOST_FILES, _MOST_ERRORS = 2000, 200, 20
_SHOWN = ("far_field", "far_field_low", "far_field_high", "second_moment", "y_mean")


class View(NamedTuple):
    """The main picture as ``draw(ax=...)``, and the page's title and parts."""

    draw: Callable[..., Any]
    content: Callable[[], Content]


@dataclass(frozen=True)
class Provenance:
    """What is needed to repeat a run."""

    command: str
    files: Sequence[str | Path]
    study_file: str | None = None


def _of_analysis(found: Analysis) -> Content:
    def answer(value: Any) -> Any:
        return (
            "undecided" if value is None else {"True": "yes", "False": "no"}.get(str(value), value)
        )

    titles = {True: "The model is minimal", False: "The model is not minimal"}
    questions = {
        "minimal": "Is it as small as a system with these outputs can be?",
        "weakly_observable": "Do its outputs tell each state from those near it?",
        "accessible": "Can inputs move its state in every direction?",
    }
    scope = "all inputs" if found.alphabet is None else counted(len(found.alphabet), "letter")
    answers = [
        (text, answer(getattr(found, name)), found.basis[name]) for name, text in questions.items()
    ]
    rows = [
        (name, answer(finding.value), finding.reason)
        for name, finding in found._findings.items()
        if name != "gramians"
    ]
    lost = [(name, repr(directions)) for name, directions in found.lost.items()]
    return titles.get(found.minimal, "Whether the model is minimal was not decided"), [
        element("p", f"It has {counted(found.dim, 'state')}, and was analysed over {scope}."),
        table(answers, ("Question", "Answer", "Basis")),
        element("h2", "Ranks"),
        figure(found.plot, "A rank below the number of states means that some direction is lost."),
        *([table(lost, ("Rank", "What is lost"))] if lost else []),
        element("h2", "Findings"),
        table(rows, ("Property", "Answer", "Why")),
    ]


def _cell(value: Any) -> Any:
    return "" if value != value else f"{value:.4g}" if isinstance(value, float) else value


def of_verdicts(found: Sweep) -> Content:
    frame = found.to_pandas()
    extras = [name for name in frame.columns if name.startswith(("escape", "rmse", "coverage"))]
    shown = frame[list(dict.fromkeys([*found.axes, "verdict", "basis", *_SHOWN, *extras]))]
    rows = (
        [_cell(value) for value in row] for row in shown.head(_MOST_ROWS).itertuples(index=False)
    )
    notes = [
        (kind, count, text)
        for kind in ("error", "warning")
        for text, count in frame[kind].value_counts().head(_MOST_ERRORS).items()
    ]
    stable, cut = (frame["verdict"] == "stable").sum(), len(frame) > _MOST_ROWS
    return f"Stable at {stable:,} of {counted(len(frame), 'point')}", [
        element(
            "p",
            f"The sweep ran over {', '.join(found.axes)}, and found {'; '.join(found._counts)}.",
        ),
        element("p", "Stable means that the state stays bounded in mean square, from every start."),
        element("h2", "Picture"),
        figure(found.plot, "The verdicts. A cell that holds several points shows their shares."),
        *(
            [element("h2", "Errors and warnings"), table(notes, ("Kind", "Points", "Text"))]
            * bool(notes)
        ),
        element("h2", f"The first {_MOST_ROWS:,} points" if cut else "Points"),
        element("p", "far_field is the log growth of E|x|^2 far out, with its 95% interval."),
        table(rows, list(shown.columns)),
    ]


def _of_any(found: Any) -> Content:
    title, _, rest = repr(found).partition("\n")
    return title, [element("pre", rest) * bool(rest), figure(found.plot, "The outputs over time.")]


_CONTENTS: dict[type, Any] = {
    Study: of_study,
    Analysis: _of_analysis,
    Sweep: of_verdicts,
    View: lambda view: view.content(),
}


def report(found: Result, source: Provenance) -> bytes:
    title, parts = _CONTENTS.get(type(found), _of_any)(found)
    files = [(path, file_digest(Path(path).expanduser())) for path in source.files[:_MOST_FILES]]
    parts += [
        element("h2", "To repeat this run"),
        element("pre", source.command),
        *([element("pre", source.study_file)] if source.study_file else []),
        table(files, ("File", "SHA-256")),
        table(versions().items()),
    ]
    return page(title, parts).encode(errors="backslashreplace")
