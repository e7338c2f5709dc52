"""One thread's work on the card: its memory, its transfers and its launches."""

import contextlib
import functools
import math
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import card as cards
from .routines import Routine

# Transfers go through pinned memory of this size, several times as fast as the driver's own way.
_STAGING_BYTES = 2**22
_SPINNING_SECONDS, _NAP_SECONDS = 1e-3, 1e-4
_ALIGNMENT = 256
_RAISED = np.ones(1, np.int32)
# An address, or 0 for null; a count; or a float64.
Field = int | float


def packed(*fields: Field) -> bytes:
    """A struct whose members all have eight bytes."""
    kinds = ("d" if isinstance(field, float) else "Q" for field in fields)
    return struct.pack("=" + "".join(kinds), *fields)


class Queue:
    """Memory lasts until the end of the innermost `scope`."""

    def __init__(self, card: cards.Card) -> None:
        self.card, self._stream, self._side = card, card.new_stream(), card.new_stream()
        self._staging, self._staged = card.pinned(_STAGING_BYTES), 0
        self._allocations: list[int] = []
        self.poll: Callable[[], None] = lambda: None
        self._cancel = self.zeros(_RAISED.nbytes)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        earlier = len(self._allocations)
        try:
            yield
        finally:
            while len(self._allocations) > earlier:
                self.card.free(self._allocations.pop(), self._stream)

    def empty(self, size: int) -> int:
        if not size:
            return 0
        self._allocations.append(self.card.allocate(size, self._stream))
        return self._allocations[-1]

    def zeros(self, size: int) -> int:
        if address := self.empty(size):
            self.card.clear(address, size, self._stream)
        return address

    def _stage(self, size: int) -> NDArray[np.uint8]:
        if self._staged + size > _STAGING_BYTES:
            self.wait()
        first, self._staged = self._staged, self._staged + math.ceil(size / _ALIGNMENT) * _ALIGNMENT
        return self._staging[first : first + size]

    def upload(self, array: NDArray[Any] | None) -> int:
        if array is None or not array.size:
            return 0
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        address = self.empty(len(content))
        for first in range(0, len(content), _STAGING_BYTES):
            part = content[first : first + _STAGING_BYTES]
            (staged := self._stage(len(part)))[:] = part
            self.card.copy(address + first, staged.ctypes.data, len(part), self._stream)
        return address

    def download(self, address: int, into: NDArray[Any]) -> NDArray[Any]:
        """The card holds it in C order."""
        whole = into if into.flags.c_contiguous else np.empty(into.shape, into.dtype)
        content = whole.reshape(-1).view(np.uint8)
        for first in range(0, len(content), _STAGING_BYTES):
            part = content[first : first + _STAGING_BYTES]
            staged = self._stage(len(part))
            self.card.copy(staged.ctypes.data, address + first, len(part), self._stream)
            self.wait()
            part[:] = staged
        if whole is not into:
            into[...] = whole
        return into

    def argument(self, routine: Routine | None) -> bytes:
        """A narrow routine's numbers follow its three addresses."""
        if routine is None:
            return packed(0, 0, 0)
        numbers = routine.numbers if routine.tile_rows else None
        addresses = packed(*map(self.upload, (numbers, routine.indices, routine.pieces)))
        return addresses + (b"" if routine.tile_rows else routine.numbers.tobytes() + bytes(8))

    def launch(self, kernel: Any, warps: int, arguments: Sequence[bytes]) -> None:
        self.card.launch(kernel, warps, arguments, self._stream)

    def call(self, scratch_bytes: int) -> bytes:
        """A `launch` of routine.cuh."""
        return packed(self._cancel, self.empty(scratch_bytes))

    def wait(self) -> None:
        """By asking, since Python handles no signal while the driver waits."""
        began = time.perf_counter()
        while not self.card.is_done(self._stream):
            time.sleep(0 if time.perf_counter() - began < _SPINNING_SECONDS else _NAP_SECONDS)
            self.poll()
        self._staged = 0

    def cancel(self) -> None:
        """Kernels look at the flag now and then, and end."""
        self.card.copy(self._cancel, _RAISED.ctypes.data, _RAISED.nbytes, self._side)
        self.card.finish(self._side)
        self.card.finish(self._stream)
        self.card.clear(self._cancel, _RAISED.nbytes, self._stream)


@functools.cache
def _idle_queues(card: cards.Card) -> list[Queue]:
    return []


@contextlib.contextmanager
def queue_of_card(poll: Callable[[], None] = lambda: None) -> Iterator[Queue]:
    """If anything is raised, by `poll` or by Ctrl-C, the work ends. The queue is then reused."""
    idle = _idle_queues(card := cards.open_card())
    with card.in_use():
        try:
            queue = idle.pop()
        except IndexError:
            queue = Queue(card)
        queue.poll = poll
        try:
            with queue.scope():
                yield queue
        except BaseException:
            queue.cancel()
            idle.append(queue)
            raise
        idle.append(queue)
