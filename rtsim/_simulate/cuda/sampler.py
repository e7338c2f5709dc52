"""Sample on a GPU, in pieces of the members and of the steps; see csrc/cuda/sample.cuh."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..._engine.cuda.kernels import Kernel, routine_for
from ..._engine.cuda.queue import Queue, packed, queue_of_card
from ..._engine.cuda.source import WARP
from ..._validation import Floats
from ..threads import Poll
from .pieces import MOST_PIECE_BYTES, warps_for

if TYPE_CHECKING:
    from ..sampling_job import SamplingJob

# Operations in one step of a piece.
WORK_PER_STEP = 2**31
_RECORD_BYTES, _MERGED_AT_ONCE = 32, 16
_MOST_SCRATCH_BYTES = 2**29
_NONE = np.empty((1, 0))


def chain_kernel(driver: str, job: "SamplingJob") -> Kernel:
    model = job.model
    routines = {
        "transition": routine_for(job.transition, job.dtype),
        "readout": routine_for(model._readout, job.dtype),
    }
    step, constants = job.transition, 0 if job.constants is None else job.constants.shape[1]
    noises = step.arguments["noise"].size if "noise" in step.arguments else 0
    numbers = 2 * model.dim + job.columns + step.input.size + noises
    return Kernel(driver, routines, numbers, NOISES=noises, CONSTANTS=constants)


class CardSampler:
    """It has the `run` of the CPU's sampler. Only the model and the card decide how members are
    shared among warps, so a seed repeats bit for bit."""

    def __init__(self, job: "SamplingJob", steps: int, paths: NDArray[Any]) -> None:
        self._job, self._steps, self._paths = job, steps, paths
        self._kernel = kernel = chain_kernel("sample", job)
        fitting = _MOST_SCRATCH_BYTES // max(kernel.scratch_bytes, 1)
        self._warps = max(min(kernel.resident_warps, fitting), 1)
        most = min(
            WORK_PER_STEP // kernel.cost,
            MOST_PIECE_BYTES // (8 * (job.columns + job.transition.input.size)),
        )
        self.members_per_piece = max(most // (WARP * self._warps), 1) * WARP * self._warps

    def run(self, first: int, count: int, poll: Poll, records: Floats | None = None) -> int:
        job, members, warps = (
            self._job,
            slice(first, first + count),
            min(self._warps, warps_for(count)),
        )
        arrays = job.start, job.drive.values, _NONE if job.constants is None else job.constants
        start, inputs, constants = (a if len(a) == 1 else a[members] for a in arrays)
        paths, n, done = self._paths[members], job.model.dim, 0
        step_bytes = warps * (job.columns + 1) * _RECORD_BYTES + paths[:, :1].nbytes
        length = max(MOST_PIECE_BYTES // (step_bytes + inputs[:, :1].nbytes), 1)

        with queue_of_card(lambda: poll(done / (self._steps + 1))) as queue:
            # Each span of steps leaves its ends, from which the next one starts.
            ends, undefined = queue.empty(8 * n * count * (self._steps > length)), queue.zeros(8)
            starts = queue.upload(start), queue.upload(job.start_std), n * (len(start) > 1)
            width = queue.upload(job.drive.width)
            own = queue.upload(constants), constants.shape[1] * (len(constants) > 1)
            for done in range(0, self._steps or 1, length):
                steps, step = min(length, self._steps - done), job.first_step + done
                u = inputs[:, min(step, inputs.shape[1] - 1) :][:, : steps + 1]
                rows = slice(done, done + steps + 1)
                with queue.scope():
                    kept = queue.empty(paths[:, rows].nbytes)
                    series = (steps + 1) * (job.columns + 1) * (records is not None)
                    sums = queue.zeros(warps * series * _RECORD_BYTES)
                    drive = queue.upload(u), width, u.shape[1], u[0].size * (len(u) > 1)
                    results = kept, len(paths), paths.shape[2], ends, sums, undefined
                    fields = job.seed, first, count, step, steps, *starts, *drive, *own, *results
                    self._kernel.run(queue, warps, packed(*fields))
                    if records is not None:
                        records[rows] = self._merged(queue, sums, series, warps)
                    queue.download(kept, paths[:, rows].transpose(1, 2, 0))
                starts = ends, 0, n
            return int(queue.download(undefined, np.empty(1, np.int64))[0])

    def _merged(self, queue: Queue, sums: int, series: int, warps: int) -> Floats:
        """The warps' records, as one rt_moments record for each step."""
        merge, stride = queue.card.kernel(self._kernel.module, "merge"), 1
        while stride < warps:
            groups = -(-warps // (stride * _MERGED_AT_ONCE))
            job = packed(sums, series, warps, stride, _MERGED_AT_ONCE)
            queue.launch(merge, warps_for(groups * series), [job])
            stride *= _MERGED_AT_ONCE
        found = queue.download(sums, np.empty((series, 4))).reshape(-1, self._job.columns + 1, 4)
        return np.column_stack([found[:, 0, 0], *np.moveaxis(found[..., 1:], 2, 0)])
