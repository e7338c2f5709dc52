"""Reach a Dask cluster from the command line."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import click

from .._errors import InputError, import_extra
from .._simulate.threads import MAX_THREADS
from .._validation import as_count
from .options import together

_CONNECT_SECONDS = 10

options = together(
    click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address."),
    click.option("--workers", type=int, metavar="N", help="Run on N Dask workers on this machine."),
)


@contextlib.contextmanager
def connected(scheduler: str | None, workers: int | None) -> Iterator[Any]:
    """A client, or None without either option."""
    if scheduler is None and workers is None:
        yield None
        return
    if scheduler is not None and workers is not None:
        raise InputError("--scheduler and --workers cannot both be given.")
    distributed = import_extra("distributed")
    with contextlib.ExitStack() as stack:
        target = scheduler or stack.enter_context(
            distributed.LocalCluster(
                n_workers=as_count(workers, "--workers", 1, MAX_THREADS),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = distributed.Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {scheduler}: {error}.") from error
        yield stack.enter_context(client)
