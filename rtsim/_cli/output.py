"""Print a result, and write it to files."""

import json
import re
import shlex
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click
import numpy as np

from .._errors import InputError, import_extra
from .._io.files import protect, replacing, writable
from .._io.importing.checkpoints import CHECKPOINT_SUFFIXES
from .._io.loading import is_onnx
from .._results import Result
from ..plot._style import new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .report.pages import View

PICTURES = (".png", ".svg", ".pdf")
REPORTS = (".html", *PICTURES)


def print_json(data: dict[str, Any]) -> None:
    click.echo(json.dumps(data, allow_nan=False))


def check_target(
    path: str | None, option: str, suffixes: tuple[str, ...], *read: str | None
) -> None:
    """Refuse a file name before the work starts. The files in `read` must not be lost."""
    if path is None:
        return
    if suffixes and Path(path).suffix.lower() not in suffixes:
        raise InputError(f"{option} must end in {' or '.join(suffixes)}, got {path!r}.")
    for name in filter(None, read):
        protect(name)
    writable(path)


def check_model_target(path: str | None, *read: str | None) -> None:
    check_target(path, "--out", (), *read)
    if path is not None and (is_onnx(path) or path.lower().endswith(CHECKPOINT_SUFFIXES)):
        raise InputError(f"--out is written as safetensors, so it cannot be named {path!r}.")


def _as_text(cell: Any) -> str:
    """A spreadsheet would run a formula, also after what it may take for a cell's end."""
    return re.sub(r"(^|[;\t\r\n])(?= *[-=+@])", r"\1'", str(cell))


def _write_table(result: Result, stream: BinaryIO) -> None:
    frame = result.to_pandas()
    ending = "\n"
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].fillna("").map(_as_text)
        # A carriage return is quoted only if lines end in one too.
        ending = "\r\n" if frame[name].str.contains("\r").any() else ending
    frame.to_csv(stream, index=False, na_rep="nan", lineterminator=ending)


def _write_parquet(result: Result, stream: BinaryIO) -> None:
    result.to_pandas().to_parquet(stream, engine="pyarrow", index=False)


def _arrays(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Under dotted names, since NumPy would pickle a dict."""
    if isinstance(value, list | tuple) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield name, value
        return
    for key, item in value.items():
        yield from () if item is None else _arrays(f"{name}.{key}", item)


def _write_arrays(result: Result, stream: BinaryIO) -> None:
    """np.savez cannot name an array "file"."""
    with zipfile.ZipFile(stream, "w") as archive:
        for name, value in chain(*starmap(_arrays, result._flat().items())):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, value)


def dump_json(data: dict[str, Any], stream: BinaryIO) -> None:
    stream.write(json.dumps(data, allow_nan=False).encode())


_WRITERS: dict[str, Callable[[Result, BinaryIO], None]] = {
    ".csv": _write_table,
    ".json": lambda result, stream: dump_json(result.to_dict(), stream),
    ".npz": _write_arrays,
    ".parquet": _write_parquet,
}
TABLES = tuple(_WRITERS)


def write_figure(figure: "Figure", path: str) -> None:
    with replacing(path) as stream:
        figure.savefig(stream, format=Path(path).suffix[1:].lower())


def _command_line(result: Any) -> str:
    """With the seed, if that was drawn."""
    context = click.get_current_context()
    seed = getattr(getattr(result, "ensemble", result), "seed", None)
    drawn = ["--seed", str(seed)] * (seed is not None and context.params.get("seed") is None)
    return shlex.join(["rtsim", str(context.info_name), *context.meta["words"], *drawn])


def write_report(
    result: Any,
    path: str,
    read: Sequence[str],
    study_file: str | None = None,
    view: "View | None" = None,
) -> None:
    if path.lower().endswith(".html"):
        from .report.pages import Provenance, report

        shown: Any = view or result
        content = report(shown, Provenance(_command_line(result), read, study_file))
        with replacing(path) as stream:
            stream.write(content)
    else:
        figure = new_figure()
        (result.plot if view is None else view.draw)(ax=figure.subplots())
        write_figure(figure, path)


@dataclass(frozen=True)
class Destination:
    """Where a command's result goes."""

    as_json: bool
    out: str | None
    report: str | None
    read: Sequence[str]

    @staticmethod
    def take(options: dict[str, Any], *read: str | None) -> "Destination":
        as_json, out, report = map(options.pop, ("as_json", "out", "report"))
        check_target(out, "--out", TABLES, *read)
        if (out or "").lower().endswith(".parquet"):
            import_extra("pyarrow")
        check_target(report, "--report", REPORTS, *read)
        return Destination(as_json, out, report, list(filter(None, read)))

    def deliver(
        self, result: Any, study_file: str | None = None, view: "View | None" = None
    ) -> None:
        if self.out is not None:
            with replacing(self.out) as stream:
                _WRITERS[Path(self.out).suffix.lower()](result, stream)
        if self.report is not None:
            write_report(result, self.report, self.read, study_file, view)
        if self.as_json:
            print_json(result.to_dict())
        else:
            click.echo(repr(result))
