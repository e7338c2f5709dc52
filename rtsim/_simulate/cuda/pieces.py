"""Run independent rows in pieces, on threads, so that transfers overlap with the kernels."""

from collections.abc import Callable

import numpy as np

from ..._engine.cuda.kernels import Kernel, routine_for
from ..._engine.cuda.queue import Queue, packed, queue_of_card
from ..._engine.cuda.source import WARP
from ..._graph.graph import Graph
from ..._validation import Floats
from ..threads import Poll, progress_to, run_tasks, thread_count

# A piece has so many bytes, unless that is too few warps for the card. It never has more than the
# second figure, unless one member has.
PIECE_BYTES, MOST_PIECE_BYTES = 2**23, 2**27
MOST_THREADS = 8


def warps_for(members: int) -> int:
    return -(-members // WARP)


def in_pieces(
    task: Callable[[Queue, slice], None],
    kernel: Kernel,
    members: int,
    member_bytes: int,
    threads: int | None,
) -> None:
    threads = min(thread_count(threads), MOST_THREADS)
    member_bytes += kernel.scratch_bytes // WARP
    size = max(PIECE_BYTES // member_bytes, WARP * kernel.resident_warps // threads)
    size = max(min(size, MOST_PIECE_BYTES // member_bytes), 1)

    def run(first: int, count: int, poll: Poll) -> None:
        with queue_of_card(lambda: poll(0)) as queue:
            task(queue, slice(first, first + count))

    for _ in run_tasks(run, members, size - size % WARP or size, threads):
        pass


def evaluate_on_card(
    graph: Graph, x: Floats, threads: int | None = None, dtype: str = "float64"
) -> Floats:
    """The graph's results, where the last axis of x holds all its arguments."""
    rows, size = x.reshape(-1, x.shape[-1]), graph.result.size
    results, numbers = np.empty((len(rows), size)), x.shape[-1] + size
    kernel = Kernel("evaluate", {"function": routine_for(graph, dtype)}, numbers)

    def task(queue: Queue, piece: slice) -> None:
        count, found = len(rows[piece]), queue.empty(results[piece].nbytes)
        kernel.run(queue, warps_for(count), packed(count, queue.upload(rows[piece]), found))
        queue.download(found, results[piece])

    with progress_to(None):
        in_pieces(task, kernel, len(rows), 8 * numbers, threads)
    return results.reshape(*x.shape[:-1], size)
