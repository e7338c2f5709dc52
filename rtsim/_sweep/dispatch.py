"""Hand a sweep's points to this process, to local workers or to a cluster."""

import contextlib
import multiprocessing
import queue
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from .._errors import InputError, warn
from .._simulate.cluster import Cluster, Lost
from .._validation import Integers
from .job import Job, Row
from .processes import Processes

Rows = Iterator[tuple[int, Row]]
# Workers take about a second to start, so a shorter sweep stays in this process.
_SECONDS_WORTH_WORKERS = 4
# A task lasts this long, so that the cost of handing it out does not show.
_TASK_SECONDS, _TASK_SECONDS_PER_SLOT = 0.2, 0.02


def _timed_rows(job: Job, indices: list[int], threads: int = 1) -> tuple[list[Row], float]:
    began = perf_counter()
    return [job.row(index, threads) for index in indices], perf_counter() - began


def _spread(pool: Cluster | Processes, job: Job, pending: Integers) -> Rows:
    """A point that was near a death runs again at the end, alone, so that no other is blamed."""
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    flying: dict[Any, tuple[list[int], bool]] = {}
    suspects, seconds, timed, points = list[int](), 0.0, 0, len(pending)

    def submit(indices: list[int], is_alone: bool) -> None:
        flying[future := pool.submit(indices)] = indices, is_alone
        future.add_done_callback(finished.put)

    while len(pending) or flying or suspects:
        while len(pending) and len(flying) < 2 * (slots := pool.slots):
            wanted = max(_TASK_SECONDS, _TASK_SECONDS_PER_SLOT * slots) * timed / (seconds or 1)
            size = max(1, min(round(wanted), timed, points // (4 * slots)))
            submit(pending[:size].tolist(), False)
            pending = pending[size:]
        if not flying:
            submit([suspects.pop()], True)
        try:
            future = finished.get(timeout=1)
        except queue.Empty:
            continue
        indices, is_alone = flying.pop(future)
        try:
            rows, took = pool.result(future)
        except Lost as death:
            if is_alone:
                yield indices[0], {"study_seed": job.seed_at(indices[0]), "error": str(death)}
            else:
                suspects += indices
        else:
            seconds, timed = seconds + took, timed + len(rows)
            yield from zip(indices, rows, strict=True)


def _on_processes(job: Job, pending: Integers, cores: int, is_done: np.ndarray) -> Rows:
    slots = min(cores, len(pending))
    try:
        pool = Processes(slots, partial(_timed_rows, threads=cores // slots), job)
        with contextlib.closing(pool):
            yield from _spread(pool, job, pending)
    except InputError as error:
        warn(f"{error} The sweep goes on in this process alone.")
        yield from ((index, job.row(index, cores)) for index in map(int, np.flatnonzero(~is_done)))


def _locally(job: Job, pending: Integers, cores: int, is_done: np.ndarray) -> Rows:
    may_spawn, first, later = cores > 1 and not multiprocessing.current_process().daemon, 0.0, 0.0
    for count, index in enumerate(pending):
        # The first point also pays for imports.
        usual = later / (count - 1) if count > 1 else max(first - 2, 0)
        left = len(pending) - count
        if may_spawn and left > 1 and usual * left > _SECONDS_WORTH_WORKERS:
            yield from _on_processes(job, pending[count:], cores, is_done)
            return
        (row,), took = _timed_rows(job, [index], cores)
        first, later = (first, later + took) if count else (took, 0)
        yield index, row


def run_points(
    job: Job, is_done: np.ndarray, client: Any, cores: int, record: Callable[[int, Row], None]
) -> None:
    """`record` gets each missing row, in any order, and marks it as done."""
    if not len(pending := np.flatnonzero(~is_done)):
        return
    with contextlib.ExitStack() as stack:
        if client is None:
            rows: Any = _locally(job, pending, cores, is_done)
        else:
            cluster = stack.enter_context(contextlib.closing(Cluster(client, _timed_rows, job)))
            rows = _spread(cluster, job, pending)
        for index, row in stack.enter_context(contextlib.closing(rows)):
            record(index, row)
