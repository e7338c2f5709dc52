"""Advance the members of a DMM, for their moments, their paths or their quantiles."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._engine import _kernels
from .._engine.tape import tape_of
from .._graph.graph import Graph
from .._models.base import Discrete
from .._validation import Floats
from .arguments import SteppedInput
from .cluster import Cluster
from .threads import Poll, progress, progress_between, progress_to, run_tasks

if TYPE_CHECKING:
    from .cuda.sampler import CardSampler

# Moments are merged once for each block and step; this many row operations a column hide that.
_WORK_PER_COLUMN = 10_000
_FEWEST_TILES, _MOST_TILES = 4, 16
# Row operations that make a task long enough to hide what Python adds to it.
_WORK_PER_TASK = 3_000_000
_VALUES_PER_CHUNK = 2**20
_NO_PATHS = np.empty((0, 0, 0))
# A cluster gets spans of this many tasks, or of as many as have records of this size.
_SLICES_PER_SPAN, _BYTES_PER_SPAN = 256, 2**23
Moments = tuple[Floats, int]


@dataclass(frozen=True)
class SamplingJob:
    """Independent paths of one model. A member's number alone decides its noise."""

    model: Discrete
    drive: SteppedInput
    start: Floats
    start_std: Floats | None
    seed: int
    dtype: str
    threads: int
    device: str = "cpu"
    # As `by_member` gives them.
    constants: Floats | None = None
    first_step: int = 0
    noisy: bool = True
    # Otherwise a member goes on where its output is not finite.
    has_outputs: bool = True

    @property
    def _readout(self) -> Graph | None:
        return self.model._readout if self.has_outputs else None

    @property
    def columns(self) -> int:
        """The states, then any outputs that are not the states themselves."""
        return self.model.dim + (0 if self._readout is None else self.model._outputs)

    @property
    def _record_length(self) -> int:
        """The count, and three statistics of each column and of ‖x‖²."""
        return 1 + 3 * (self.columns + 1)

    @property
    def transition(self) -> Graph:
        return self.model._transition if self.noisy else self.model._noise_free_transition

    @property
    def _tape(self) -> _kernels.Tape:
        return tape_of(self.transition, self.dtype)

    @property
    def _workers(self) -> int:
        """One piece at a time fills a GPU."""
        return self.threads if self.device == "cpu" else 1

    @property
    def cost(self) -> int:
        """Row operations in one step, roughly."""
        return self._tape.cost + 60 * self.model.dim

    def _prepare(
        self, steps: int, paths: NDArray[Any]
    ) -> tuple["_kernels.Sampler | CardSampler", int]:
        """The job, and the members in one task. Threads have no say, so they change no bit."""
        if self.device != "cpu":
            from .cuda.sampler import CardSampler

            on_card = CardSampler(self, steps, paths)
            return on_card, on_card.members_per_piece
        tiles = min(max(_WORK_PER_COLUMN * self.columns // self.cost, _FEWEST_TILES), _MOST_TILES)
        block = tiles * self._tape.target.lanes
        sampler = self.sampler(steps, self._readout, block, paths)
        return sampler, block * max(1, _WORK_PER_TASK // (tiles * self.cost * (steps + 1)))

    def sampler(
        self, steps: int, readout: Graph | None, block: int = 0, paths: NDArray[Any] = _NO_PATHS
    ) -> _kernels.Sampler:
        noise = self.transition.arguments.get("noise")
        return _kernels.Sampler(
            self._tape,
            None if readout is None else tape_of(readout, self.dtype),
            noises=noise.size if noise else 0,
            seed=self.seed,
            first_step=self.first_step,
            steps=steps,
            block=block,
            start=self.start,
            start_std=self.start_std,
            input=self.drive.values,
            input_width=self.drive.width,
            constants=self.constants,
            paths=paths,
        )

    def _slices(
        self, steps: int, members: range, paths: NDArray[Any], per_task: int = 0
    ) -> Iterator[Moments]:
        sampler, own = self._prepare(steps, paths)
        per_task = per_task or own

        def task(first: int, count: int, poll: Poll) -> Moments:
            records = np.zeros((steps + 1, self._record_length))
            return records, sampler.run(members.start + first, count, poll, records)

        return run_tasks(task, len(members), per_task, self._workers)

    def _slices_from(self, client: Any, steps: int, members: int) -> Iterator[Moments]:
        """They come back unmerged, so that their order of merging is that of a local run."""
        per_task, report = self._prepare(steps, _NO_PATHS)[1], progress.get()
        most = max(1, _BYTES_PER_SPAN // (8 * (steps + 1) * self._record_length))
        job = replace(self, threads=1), steps
        with contextlib.closing(Cluster(client, _slices_of_span, job)) as cluster:
            size = per_task * int(
                np.clip(members // (per_task * 8 * cluster.slots), 1, min(most, _SLICES_PER_SPAN))
            )
            spans = (range(first, min(first + size, members)) for first in range(0, members, size))
            for count, found in enumerate(cluster.in_order(spans), 1):
                yield from found
                if report is not None:
                    report(min(count * size / members, 1))

    def moments(
        self, steps: int, members: int, paths: NDArray[Any] = _NO_PATHS, client: Any = None
    ) -> Moments:
        """Each step's record (see rt_moments), and how many members met a std of NaN.

        The first members' paths go to `paths`, shaped (members, steps + 1, columns).
        """
        if client is None:
            results = self._slices(steps, range(members), paths)
        else:
            with progress_to(None):
                self.fill(paths)
            results = self._slices_from(client, steps, members)
        return _merged(results)

    def fill(self, paths: NDArray[Any]) -> None:
        sampler, per_task = self._prepare(paths.shape[1] - 1, paths)
        for _ in run_tasks(sampler.run, len(paths), per_task, self._workers):
            pass

    def _chunks(
        self, steps: int, members: int
    ) -> Iterator[tuple["SamplingJob", slice, NDArray[Any]]]:
        """Time goes in chunks, so that memory stays small.

        Each comes with its job, its rows of the results, and its values, shaped (rows, columns,
        members), which the caller fills.
        """
        length = min(max(1, _VALUES_PER_CHUNK // (members * self.columns)), steps or 1)
        job, buffer = self, np.empty((length + 1, self.columns, members), self.dtype)
        for first in range(0, steps or 1, length):
            last = min(first + length, steps)
            yield job, slice(first, last + 1), (values := buffer[: last - first + 1])
            reached = np.array(values[-1, : self.model.dim].T, np.float64, order="C")
            job = replace(self, start=reached, start_std=None, first_step=last)

    def quantiles(
        self, steps: int, members: int, levels: Floats, sensor: Floats | None = None
    ) -> tuple[Floats, int]:
        """The quantiles, shaped (levels, steps + 1, columns), and the members alive at the end.

        The outputs get noise whose standard deviations are `sensor`.
        """
        found, rng = (
            np.empty((len(levels), steps + 1, self.columns)),
            np.random.default_rng(self.seed),
        )
        for job, rows, values in self._chunks(steps, members):
            with _progress_over(rows, steps):
                job.fill(values.transpose(2, 0, 1))
            if sensor is not None:
                values = values.copy()
                outputs = values[:, -len(sensor) :]
                outputs += sensor[:, None] * rng.standard_normal(outputs.shape)
            found[:, rows] = quantiles_of(values, levels)
        return found, int(np.count_nonzero(~np.isnan(values[-1, 0])))

    def moments_and_quantiles(
        self, steps: int, members: int, levels: Floats, paths: NDArray[Any]
    ) -> tuple[Floats, int, Floats]:
        """What `moments` and `quantiles` give, bit for bit, from one run."""
        records, undefined = np.empty((steps + 1, self._record_length)), 0
        found, per_task = (
            np.empty((len(levels), steps + 1, self.columns)),
            self._prepare(steps, _NO_PATHS)[1],
        )
        for job, rows, values in self._chunks(steps, members):
            by_member = values.transpose(2, 0, 1)
            with _progress_over(rows, steps):
                results = job._slices(len(values) - 1, range(members), by_member, per_task)
                records[rows], more = _merged(results)
            found[:, rows], undefined = quantiles_of(values, levels), undefined + more
            paths[:, rows] = by_member[: len(paths), :, : paths.shape[2]]
        return records, undefined, found


def _progress_over(rows: slice, steps: int) -> contextlib.AbstractContextManager[object]:
    return progress_between(rows.start / (steps or 1), (rows.stop - 1) / (steps or 1))


def _merged(results: Iterator[Moments]) -> Moments:
    total, undefined = next(results)
    for records, more in results:
        _kernels.merge_records(total, records)
        undefined += more
    return total, undefined


def _slices_of_span(shared: tuple[SamplingJob, int], members: range) -> list[Moments]:
    job, steps = shared
    return list(job._slices(steps, members, _NO_PATHS))


def quantiles_of(values: NDArray[Any], levels: Floats) -> Floats:
    """As np.nanquantile on the last of three axes, in a small share of its time."""
    rows = np.ascontiguousarray(values, float).reshape(-1, values.shape[2])
    _kernels.quantiles(
        rows, np.ascontiguousarray(levels), found := np.empty((len(rows), len(levels)))
    )
    return found.T.reshape(len(levels), *values.shape[:2])
