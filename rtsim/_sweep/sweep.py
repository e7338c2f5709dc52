"""The verb that studies many models."""

import contextlib
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import InputError, warn
from .._io.files import PathLike
from .._models.base import Dynamical
from .._models.distributions import Box, Uniform
from .._models.events import Event, as_events
from .._settings import require_known
from .._simulate.cluster import require_client
from .._simulate.devices import as_device
from .._simulate.threads import progress, thread_count
from .._stability.escape import FLOOR, as_floor
from .._validation import as_count, as_seed, describe
from .dispatch import run_points
from .families import Family, OfFiles, OfModel
from .grid import Grid
from .identity import digest
from .job import Job, Row
from .store import Store, locked, read_manifest
from .sweep_result import Sweep
from .table import Table

_STUDY_OPTIONS = ("u", "x0", "steps", "samples")
_OTHER_OPTIONS = ("threads", "device", "escape", "floor", "measured", "out")
# That of version 0.1.0.
_FIRST_FLOOR = 1e-40
# Each process takes about half a gigabyte of the card's memory.
_MOST_WORKERS_ON_A_CARD = 4


def _as_build(build: Any, structure: Any) -> Callable[..., Any]:
    patterns = list(build) if isinstance(build, list | tuple) else [build]
    if patterns and all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        return OfFiles(patterns, structure)
    if structure is not None:
        raise InputError("structure describes files, and build names none.")
    if isinstance(build, Dynamical):
        return OfModel(build)
    if not callable(build):
        raise InputError(f"build must be a function, a model or a path, got {describe(build)}.")
    return build  # type: ignore[no-any-return]


def _as_grid(grid: Any, build: Callable[..., Any]) -> Grid:
    if not isinstance(axes := {} if grid is None else grid, Mapping):
        raise InputError(f"grid must map names to values, got {describe(grid)}.")
    if isinstance(build, Family):
        build.require_axes(axes, "grid")
    if not (axes := {"file": build.names, **axes} if isinstance(build, OfFiles) else axes):
        raise InputError("grid must have at least one axis.")
    found = Grid(axes)
    try:
        inspect.signature(build).bind(**{name: None for name in axes if name != "u"})
    except TypeError as error:
        raise InputError(f"build does not take the grid's axes: {error}.") from None
    except ValueError:
        pass  # It has no signature.
    return found


def _as_options(options: dict[str, Any], grid: Grid) -> dict[str, Any]:
    require_known(options, (*_STUDY_OPTIONS, *_OTHER_OPTIONS), "sweep")
    options = {name: value for name, value in options.items() if value is not None}
    if "u" in options and "u" in grid.axes:
        raise InputError("u cannot be both an axis and an option.")
    for name, least in (("steps", 0), ("samples", 1)):
        if name in options:
            options[name] = as_count(options[name], name, least)
    return options


def _configuration(job: Job) -> dict[str, Any]:
    models = job.build.identity if isinstance(job.build, Family) else None
    escape = job.escape[0] if job.escape and len(job.escape) == 1 else job.escape
    parts = job.options | {"escape": escape, "measured": job.measured, "models": models}
    parts["floor"] = None if escape is None else job.floor
    digests = {name: digest(part) for name, part in parts.items() if part is not None}
    return {"seed": job.seed} | job.grid.identity() | digests


def _opened(
    folder: Path, job: Job, table: Table, takes_seed: bool, client: Any
) -> tuple[Job, Store]:
    """The job that continues a folder. One column never mixes two meanings of `escape`."""
    manifest = read_manifest(folder)
    if manifest and takes_seed:
        job = replace(job, seed=manifest["seed"])
    # Only version 0.1.0 stored an escape without a floor.
    stored = manifest["configuration"] if manifest else {}
    if "escape" not in stored or "floor" in stored or job.floor not in (FLOOR, _FIRST_FLOOR):
        return job, Store(folder, job, table, _configuration(job), client)
    asks_for_worst, options = job.has_escape_under_box, job.options
    if isinstance(u := options.get("u"), Uniform):
        options = options | {"u": Box(u.low, u.high)}
    job = replace(job, options=options, draws_from_boxes=True, floor=_FIRST_FLOOR)
    store = Store(folder, job, table, _configuration(job) | {"floor": None}, client)
    if asks_for_worst:
        warn(
            f"{folder} was begun with version 0.1.0, so in all its rows escape is under uniform "
            "draws from the box, as with rt.Uniform. For the worst input, give another folder."
        )
    return job, store


def sweep(
    build: Callable[..., Any] | Dynamical | PathLike | list[PathLike],
    grid: Mapping[str, Any] | None = None,
    *,
    out: PathLike | None = None,
    client: Any = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    escape: Event | Sequence[Event] | None = None,
    floor: float | None = None,
    measured: Any = None,
    structure: Mapping[str, Any] | None = None,
    **study_options: Any,
) -> Sweep:
    """Study a model at every point of a grid. A point that raises is recorded with its error.

    Parameters
    ----------
    build : callable, model or path
        ``build(**point)`` returns a model. In its place, a model, a folder of model files or a
        pattern is varied along the axes gain, noise, activation and seed, and along any of its
        parameters by name.
    grid : dict
        The values on each axis. An axis named u goes to the study.
    out : str or path, optional
        A folder for the rows. The same call resumes from it.
    client : distributed.Client, optional
        Runs the points on a cluster, with the same results.
    seed : int, optional
        By default the folder's, or else a new one.
    threads : int, optional
        The local cores to use; all by default.
    device : {"cpu", "cuda"}
        That of `study` and `escape_probability`.
    escape : Exceeds or Leaves, or a list of them, optional
        Adds the probability of this event, or of any of them, within the study's steps.
    floor : float, optional
        That of `escape_probability`.
    measured : array_like or Signal, optional
        Adds the fit to these outputs, as `compare` gives it.
    structure : dict, optional
        For files, the options of ``rtsim convert``, such as ``{"mean": "net.0 relu net.2"}``.
    **study_options
        `u`, `x0`, `steps` and `samples`, as in `study`.
    """
    build, cores = _as_build(build, structure), thread_count(threads)
    options = _as_options(study_options, points := _as_grid(grid, build))
    events = None if escape is None else as_events(escape, "escape")
    if floor is not None and events is None:
        raise InputError("floor is that of escape, and no escape is given.")
    floor = FLOOR if floor is None else as_floor(floor)
    if client is not None:
        require_client(client)
    job = Job(build, points, as_seed(seed), options, events, measured, floor, as_device(device))
    cores = cores if job.device == "cpu" else min(cores, _MOST_WORKERS_ON_A_CARD)
    if taken := points.axes.keys() & {*job.columns, "point"}:
        raise InputError(f"grid cannot have an axis {min(taken)!r}, which names a result.")

    with contextlib.ExitStack() as stack:
        table, store = Table(job), None
        if out is not None:
            folder = stack.enter_context(locked(out))
            job, store = _opened(folder, job, table, seed is None, client)
            stack.enter_context(store.saving())
        report, missing, added = progress.get(), np.count_nonzero(~table.is_done), 0

        def record(index: int, row: Row) -> None:
            nonlocal added
            table.add(index, row)
            added += 1
            if store is not None:
                store.keep(index)
            if report is not None:
                report(added / missing)

        run_points(job, table.is_done, client, cores, record)
    return Sweep(
        {name: len(values) for name, values in points.axes.items()}, job.seed, table.frame()
    )
