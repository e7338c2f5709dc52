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
from .._errors import InputError
from .._io.files import replacing, writable
from .._results import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURES = (".png", ".svg", ".pdf")
# The fields that have a row for each time, and so make the columns of a table.
_SERIES = (
    *("t", "x", "y", "measured", "low", "high", "count", "mean", "var", "y_mean", "y_var"),
    *("second_moment", "second_moment_low", "second_moment_high"),
)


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


def _arrays(result: Result) -> dict[str, Any]:
    """A result's fields, with those of the results inside it."""
    found: dict[str, Any] = {}
    for name, value in result._public().items():
        is_list = isinstance(value, tuple) and all(isinstance(item, Result) for item in value)
        parts = {f"{name}.{i}": item for i, item in enumerate(value)} if is_list else {name: value}
        for key, part in parts.items():
            if isinstance(part, Result):
                prefix = "" if key == "ensemble" else f"{key}."
                found |= {prefix + inner: array for inner, array in _arrays(part).items()}
            elif part is not None:
                found[key] = part
    return found


def _write_table(result: Result, stream: BinaryIO) -> None:
    arrays = _arrays(result)
    series = {name: arrays[name] for name in _SERIES if name in arrays}
    for name in ("quantiles", "y_quantiles"):
        for level, values in zip(arrays.get("levels", ()), arrays.get(name, ()), strict=True):
            series[f"{name[:-1]}_{level:g}"] = values
    header = [
        name if values.ndim == 1 else f"{name}_{i}"
        for name, values in series.items()
        for i in range(values[0].size)
    ]
    table = np.column_stack(list(series.values()))
    np.savetxt(stream, table, fmt="%s", delimiter=",", header=",".join(header), comments="")


def dump_json(data: dict[str, Any], stream: BinaryIO) -> None:
    stream.write(json.dumps(data, allow_nan=False).encode())


_WRITERS: dict[str, Callable[[Result, BinaryIO], None]] = {
    ".csv": _write_table,
    ".json": lambda result, stream: dump_json(result.to_dict(), stream),
    ".npz": lambda result, stream: np.savez(stream, **_arrays(result)),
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
