"""Print a result, write it to files, and show progress on the way."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click
import numpy as np

from .._engine.threads import progress_to
from .._errors import InputError, import_extra
from .._io.files import replacing, writable
from .._results import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURES = (".png", ".svg", ".pdf")


@contextlib.contextmanager
def progress_bar() -> Iterator[None]:
    """Show a bar on a terminal, once a run has lasted half a second."""
    if not sys.stderr.isatty():
        yield
        return
    from tqdm import tqdm

    layout = "{percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
    with tqdm(total=1.0, delay=0.5, leave=False, bar_format=layout) as bar:

        def advance(share: float) -> None:
            bar.update(max(0, min(share, 1) - bar.n))

        with progress_to(advance):
            yield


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
    if writable(path) in [Path(name).resolve() for name in read if name]:
        raise InputError(f"{option} would overwrite {path}, which this command reads.")


def _write_table(result: Result, stream: BinaryIO) -> None:
    result.to_pandas().to_csv(stream, index=False, na_rep="nan", lineterminator="\n")


def _write_parquet(result: Result, stream: BinaryIO) -> None:
    result.to_pandas().to_parquet(stream, engine="pyarrow", index=False)


def dump_json(data: dict[str, Any], stream: BinaryIO) -> None:
    stream.write(json.dumps(data, allow_nan=False).encode())


_WRITERS: dict[str, Callable[[Result, BinaryIO], None]] = {
    ".csv": _write_table,
    ".json": lambda result, stream: dump_json(result.to_dict(), stream),
    ".npz": lambda result, stream: np.savez(stream, **result._flat()),
    ".parquet": _write_parquet,
}


def new_figure(width: float = 8) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, 4), dpi=130, layout="constrained")


def write_figure(figure: "Figure", path: str) -> None:
    with replacing(path) as stream:
        figure.savefig(stream, format=Path(path).suffix[1:].lower())


@dataclass(frozen=True)
class Destination:
    """Where a command's result goes."""

    as_json: bool
    out: str | None
    report: str | None

    @staticmethod
    def take(options: dict[str, Any], *read: str | None) -> "Destination":
        destination = Destination(*(options.pop(field.name) for field in fields(Destination)))
        check_target(destination.out, "--out", tuple(_WRITERS), *read)
        if (destination.out or "").lower().endswith(".parquet"):
            import_extra("pyarrow")
        check_target(destination.report, "--report", PICTURES, *read)
        return destination

    def deliver(self, result: Any) -> None:
        if self.out is not None:
            with replacing(self.out) as stream:
                _WRITERS[Path(self.out).suffix.lower()](result, stream)
        if self.report is not None:
            figure = new_figure()
            result.plot(figure.subplots())
            write_figure(figure, self.report)
        if self.as_json:
            print_json(result.to_dict())
        else:
            click.echo(repr(result))
