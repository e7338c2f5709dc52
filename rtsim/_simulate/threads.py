"""Run a job's tasks on a pool of threads that lasts for one call."""

import contextlib
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

from .._context import holding
from .._quotas import core_quota
from .._validation import as_count

T = TypeVar("T")
# A kernel calls this now and then with the share of its task that is done; it may raise.
Poll = Callable[[float], None]

MAX_THREADS = 1024

# Whoever wants to follow a job's progress sets this to a function of the share done.
progress: ContextVar[Poll | None] = ContextVar("progress", default=None)


def progress_to(report: Poll | None) -> contextlib.AbstractContextManager[object]:
    return holding(progress, report)


def progress_between(begin: float, end: float) -> contextlib.AbstractContextManager[object]:
    """Report the enclosed work as this part of the whole."""
    report = progress.get()
    return progress_to(report and (lambda share: report(begin + share * (end - begin))))


def thread_count(threads: object) -> int:
    if threads is not None:
        return as_count(threads, "threads", 1, MAX_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, math.ceil(min(core_quota(), MAX_THREADS)))


class _Abandoned(Exception):
    """Stops a worker whose result nobody awaits."""


def run_tasks(
    task: Callable[[int, int, Poll], T], total: int, size: int, threads: int
) -> Iterator[T]:
    """Yield ``task(first, count, poll)`` for consecutive slices of ``range(total)``, in order."""
    report, lock = progress.get(), threading.Lock()
    finished, abandoned = 0.0, False

    def run(first: int) -> T:
        count, counted = min(size, total - first), 0.0

        def poll(share: float) -> None:
            nonlocal finished, counted
            if abandoned:
                raise _Abandoned
            if report is not None:
                with lock:
                    finished, counted = finished + (share - counted) * count, share
                    report(finished / total)

        result = task(first, count, poll)
        poll(1.0)
        return result

    firsts = range(0, total, size)
    if threads == 1 or len(firsts) == 1:
        yield from map(run, firsts)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        running: deque[Future[T]] = deque()
        for first in firsts:
            running.append(pool.submit(run, first))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        abandoned = True
        pool.shutdown(cancel_futures=True)
