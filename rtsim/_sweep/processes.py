"""Local worker processes. A small model's study is mostly Python, so threads would wait."""

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

from .._simulate.cluster import Lost, packed, unpacked

_SINGLE_THREADED = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)
_worker: dict[str, Any] = {}


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _start_worker(data: bytes, parent: int) -> None:
    # Ctrl-C reaches every process, and only the parent is to act on it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()
    _worker["data"] = data


def _run(function: Callable[..., Any], task: Any) -> Any:
    if "job" not in _worker:
        _worker["job"] = unpacked(_worker["data"])
    return function(_worker["job"], task)


class Processes:
    """Runs ``function(job, task)``, as a `Cluster` does."""

    def __init__(self, slots: int, function: Callable[..., Any], job: Any) -> None:
        self.slots, self._function, self._data = slots, function, packed(job)
        self._executor = self._started()

    def _started(self) -> Any:
        from loky import ProcessPoolExecutor

        arguments = self._data, os.getpid()
        return ProcessPoolExecutor(
            self.slots, initializer=_start_worker, initargs=arguments, env=_SINGLE_THREADED
        )

    def submit(self, task: Any) -> Any:
        from loky import BrokenProcessPool

        try:
            return self._executor.submit(_run, self._function, task)
        except BrokenProcessPool:
            self.close()
            self._executor = self._started()
            return self._executor.submit(_run, self._function, task)

    def result(self, future: Any) -> Any:
        from loky import BrokenProcessPool

        try:
            return future.result()
        except BrokenProcessPool as error:
            raise Lost("Its worker died, and again when it ran alone.") from error

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)
