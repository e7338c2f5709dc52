"""Run a job's tasks on a Dask cluster."""

import contextlib
import math
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._engine import targets
from .._errors import Error, InputError, import_extra, warn
from .._validation import describe

_RECOUNT_SECONDS = 2


def packed(job: Any) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(job))
    except Exception as error:
        raise InputError(f"The job cannot be sent to other processes: {error}.") from error


def unpacked(data: bytes) -> Any:
    import cloudpickle

    try:
        return cloudpickle.loads(data)
    except Exception as error:
        raise InputError(f"A worker cannot load the job: {error}.") from None


def _run(function: Callable[..., Any], job: Any, task: Any) -> tuple[Any, str]:
    return function(job, task), targets.isa


class Lost(Error):
    """A task was given up, because its workers died."""


class Cluster:
    """Runs ``function(job, task)``. The job travels once, and comes back if a worker is lost."""

    def __init__(self, client: Any, function: Callable[..., Any], job: Any) -> None:
        self._distributed = require_client(client)
        self._client, self._function = client, function
        self._job = client.submit(unpacked, packed(job), key=f"rtsim-job-{uuid.uuid4().hex}")
        self._futures, self._targets = set[Any](), {targets.isa}
        self._slots, self._counted = 1, -math.inf

    @property
    def slots(self) -> int:
        """Workers may come and go."""
        if time.monotonic() > self._counted + _RECOUNT_SECONDS:
            with self._failures():
                self._slots = max(1, sum(self._client.nthreads().values()))
            self._counted = time.monotonic()
        return self._slots

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except self._distributed.KilledWorker as error:
            raise Lost("Its workers died, one after another.") from error
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise Error(f"The cluster failed: {error!r}") from error

    def submit(self, task: Any) -> Any:
        key = f"rtsim-{uuid.uuid4().hex}"
        with self._failures():
            future = self._client.submit(_run, self._function, self._job, task, key=key)
        self._futures.add(future)
        return future

    def result(self, future: Any) -> Any:
        self._futures.discard(future)
        with self._failures():
            found, isa = future.result()
        future.release()
        if isa not in self._targets:
            self._targets.add(isa)
            warn(
                f"A worker uses the instruction set {isa}, and this process {targets.isa}, so "
                "results may differ by rounding. Set RTSIM_ISA to the same everywhere."
            )
        return found

    def in_order(self, tasks: Iterable[Any]) -> Iterator[Any]:
        running: deque[Any] = deque()
        for task in tasks:
            running.append(self.submit(task))
            while len(running) > 2 * self.slots:
                yield self.result(running.popleft())
        while running:
            yield self.result(running.popleft())

    def close(self) -> None:
        for future in (*self._futures, self._job):
            future.release()


def require_client(client: Any) -> Any:
    """Returns Dask's module."""
    distributed = import_extra("distributed")
    if not isinstance(client, distributed.Client) or client.asynchronous:
        raise InputError(
            f"client must be a synchronous distributed.Client, got {describe(client)}."
        )
    if client.status != "running":
        raise InputError(f"client must be running, but it is {client.status}.")
    return distributed
