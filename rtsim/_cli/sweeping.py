"""The command that runs a study file."""

from pathlib import Path
from typing import Any

import click

from .._errors import InputError
from .._io.files import as_path, writable
from .._settings import require_known
from .._simulate.progress_bar import progress_bar
from .._sweep.job import result_columns
from .._sweep.study_file import read_study_file
from .._sweep.sweep import sweep
from . import clusters, options, views
from .output import TABLES, Destination


def _check_map(
    mapped: tuple[str, ...], log: bool | None, report: str | None, arguments: dict[str, Any]
) -> None:
    """Before the sweep, which may take hours."""
    if log is not None and not mapped:
        raise InputError(
            "--log and --no-log choose the scale of a --map COLUMN, and none is given."
        )
    if mapped and report is None:
        raise InputError("--map needs --report FILE, to draw in.")
    if len(mapped) > 1 and not str(report).lower().endswith(".html"):
        raise InputError("A picture shows one column of --map; an .html report shows several.")
    if mapped:
        kinds = result_columns(arguments.get("escape") is not None, arguments.get("measured"))
        numeric = [name for name, kind in kinds.items() if kind is float]
        require_known(mapped, numeric, "For --map, this sweep's table of numbers")


@click.command("sweep", cls=options.Command)
@click.argument("study_file", metavar="STUDY.toml")
@click.option(
    "--out",
    multiple=True,
    metavar="PATH...",
    help="The folder to resume from; also a file for the table: .csv, .parquet, .json or .npz.",
)
@options.report
@click.option(
    "--map",
    "mapped",
    multiple=True,
    metavar="COLUMN...",
    help="Numbers for --report to draw, such as escape or rmse.",
)
@click.option("--log/--no-log", default=None, help="The scale of --map; by default, what suits.")
@options.as_json
@options.seed
@options.threads
@options.device
@clusters.options
def sweep_command(study_file: str, out: tuple[str, ...], **given: Any) -> None:
    """Study many models, as a TOML file describes; docs/sweeps.md has its keys."""
    plan = read_study_file(study_file)
    files = [target for target in out if Path(target).suffix.lower() in TABLES]
    folders = [target for target in out if target not in files]
    if len(files) > 1 or len(folders) > 1:
        raise InputError("--out takes at most one folder and one file.")
    given["out"] = files[0] if files else None
    destination = Destination.take(given, study_file, *map(str, plan.files_read))
    mapped, log = given["mapped"], given["log"]
    _check_map(mapped, log, destination.report, plan.arguments)
    chosen = {"out": folders[0] if folders else None, "seed": given["seed"]}
    arguments = plan.arguments | {
        name: value for name, value in chosen.items() if value is not None
    }
    for target in filter(None, (destination.out, destination.report)):
        if arguments["out"] and writable(target).parent == as_path(arguments["out"]).resolve():
            raise InputError(f"{target} cannot go in the sweep's folder, which pandas reads whole.")
    with clusters.connected(given["scheduler"], given["workers"]) as client, progress_bar():
        found = sweep(**arguments, client=client, threads=given["threads"], device=given["device"])
    destination.deliver(found, plan.text, views.of_sweep(found, mapped, log) if mapped else None)
    if (frame := found.to_pandas())["verdict"].isna().all():
        raise InputError(f"No point could be studied. The first error: {frame['error'][0]}")
