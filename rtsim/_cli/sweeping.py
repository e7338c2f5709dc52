"""The command that runs a study file."""

from pathlib import Path
from typing import Any

import click

from .._errors import InputError
from .._io.files import as_path, writable
from .._sweep.study_file import read_study_file
from .._sweep.sweep import sweep
from . import clusters, options
from .output import TABLES, Destination, progress_bar


@click.command("sweep", cls=options.Command)
@click.argument("study_file", metavar="STUDY.toml")
@click.option(
    "--out",
    multiple=True,
    metavar="PATH...",
    help="The folder to resume from; also a file for the table: .csv, .parquet, .json or .npz.",
)
@options.report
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
    chosen = {"out": folders[0] if folders else None, "seed": given["seed"]}
    arguments = plan.arguments | {
        name: value for name, value in chosen.items() if value is not None
    }
    for target in filter(None, (destination.out, destination.report)):
        if arguments["out"] and writable(target).parent == as_path(arguments["out"]).resolve():
            raise InputError(f"{target} cannot go in the sweep's folder, which pandas reads whole.")
    with clusters.connected(given["scheduler"], given["workers"]) as client, progress_bar():
        found = sweep(**arguments, client=client, threads=given["threads"], device=given["device"])
    destination.deliver(found, plan.text)
    if (frame := found.to_pandas())["verdict"].isna().all():
        raise InputError(f"No point could be studied. The first error: {frame['error'][0]}")
