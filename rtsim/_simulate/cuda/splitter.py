"""Multilevel splitting on a GPU, with the levels and the draws of csrc/drivers/split.h."""

import numpy as np

from ..._engine.cuda.queue import Queue, packed, queue_of_card
from ..._validation import Floats
from ..sampling_job import SamplingJob
from ..threads import Poll, run_tasks
from .pieces import warps_for
from .sampler import chain_kernel

_WANTED_ACCEPTANCE, _FIRST_STRIDE = 0.35, 0.7
MOST_BYTES_AT_ONCE = 2**31
# A `run` of csrc/cuda/split.cuh.
_RUN = np.dtype(
    [(name, float) for name in ("floor", "stride", "coldness", "coldness_spread")]
    + [("first_member", np.int64), ("place", np.int64)]
)


class CardSplitter:
    """The card runs every chain of many runs at once, and the host picks each level's seeds."""

    def __init__(self, job: SamplingJob, gains: Floats, chains: int, moves: int) -> None:
        self._job, self._gains, self._chains, self._moves = job, gains, chains, moves
        self._kernel, n, width = chain_kernel("split", job), job.model.dim, job.drive.width
        drawn = 0 if width is None else len(width)
        ends = n * (job.start_std is not None) + drawn * job.model._has_feedthrough
        self._deviates = ends + len(gains) * (drawn + (job.model._noises or n))
        self._run_bytes = 8 * chains * moves * (self._deviates + 1)

    def runs(self, first: int, count: int, least_probability: float, coldest: float) -> Floats:
        """For each run, the probability reached, the hits, and the paths that were undefined."""

        def task(done: int, count: int, poll: Poll) -> Floats:
            with queue_of_card(lambda: poll(0)) as queue:
                return self._climb(queue, first + done, count, least_probability, float(coldest))

        with queue_of_card() as queue:
            room = min(MOST_BYTES_AT_ONCE, queue.card.free_bytes() // 2)
        size = 2 * self._run_bytes + warps_for(self._chains) * self._kernel.scratch_bytes
        return np.vstack(list(run_tasks(task, count, max(room // size, 1), 1)))

    def _climb(
        self, queue: Queue, first: int, count: int, least_probability: float, coldest: float
    ) -> Floats:
        job, chains, paths = self._job, self._chains, self._chains * self._moves
        arrays = job.start, job.start_std, job.drive.values, job.drive.width
        model = *map(queue.upload, arrays), job.drive.values.shape[1], queue.upload(self._gains)
        sizes = len(self._gains), self._deviates, chains, self._moves, coldest
        buffers = [queue.empty(count * self._run_bytes) for _ in range(2)]

        found, climbing = np.tile([1.0, 0, 0], (count, 1)), np.arange(count)
        runs, goal, draw = np.zeros(count, _RUN), float(coldest > 0), 0
        runs["floor"], runs["stride"], runs["first_member"] = np.nan, 1, (first + climbing) * chains
        seeds, seed_scores = np.zeros((count, 0), np.int64), np.zeros((count, 0))
        while len(runs):
            by_path, by_chain = (
                np.empty((2, len(runs), paths)),
                np.empty((2, len(runs), chains), int),
            )
            with queue.scope():
                given = *map(queue.upload, (runs, seeds, seed_scores)), *buffers
                results = [queue.empty(part.nbytes) for part in (*by_path, *by_chain)]
                fields = packed(job.seed, draw, *sizes, *model, *given, *results)
                self._kernel.run(queue, warps_for(len(runs) * chains), fields)
                scores, coldness, accepted, undefined = map(
                    queue.download, results, (*by_path, *by_chain)
                )
            adapted = runs["stride"] * np.exp(2 * (accepted.sum(1) / paths - _WANTED_ACCEPTANCE))
            runs["stride"] = np.minimum(adapted, 1) if draw else _FIRST_STRIDE
            runs["floor"] = np.partition(scores, -chains - 1)[:, -chains - 1]
            runs["place"] = np.arange(len(runs))
            found[climbing, 1] = np.count_nonzero(scores > goal, axis=1)
            found[climbing, 2] += undefined.sum(axis=1)

            survives = scores > runs["floor"][:, None]
            goes_on = (runs["floor"] <= goal) & survives.any(axis=1)
            goes_on &= found[climbing, 0] >= least_probability
            runs, climbing, survives = runs[goes_on], climbing[goes_on], survives[goes_on]
            survivors = np.count_nonzero(survives, axis=1)
            found[climbing, 0] *= survivors / paths
            # The chains are shared evenly between the paths above the floor.
            ranks = (2 * np.arange(chains) + 1) * survivors[:, None] // (2 * chains)
            seeds = np.nonzero(survives)[1][ranks + (np.cumsum(survivors) - survivors)[:, None]]
            seed_scores, coldness = (a[runs["place"][:, None], seeds] for a in (scores, coldness))
            runs["coldness"], runs["coldness_spread"] = coldness.mean(axis=1), coldness.std(axis=1)
            draw += self._moves * (self._deviates // 4 + 2)
            buffers.reverse()
        return found
