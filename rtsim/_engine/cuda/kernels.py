"""A driver of csrc/cuda with its routines, loaded on the card once for each structure."""

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._graph.graph import Graph
from ..._validation import require_within
from .card import Card
from .queue import Queue, packed, queue_of_card
from .routines import Routine, routine_of
from .source import text_of

# One pass over the weights is the least that a warp does between two looks at Ctrl-C.
MOST_WEIGHTS = 2**21
_loading = threading.Lock()


class _Loaded(NamedTuple):
    module: Any
    kernel: Any
    scratch_bytes: int
    resident_warps: int


_loaded: dict[tuple[Any, ...], _Loaded] = {}


def routine_for(graph: Graph | None, dtype: str = "float64") -> Routine | None:
    if graph is None:
        return None
    what = "The model has {} weights for device='cuda'"
    require_within(graph.weight_count, MOST_WEIGHTS, what, "leave device at 'cpu'")
    return routine_of(graph, dtype)


def _load(queue: Queue, driver: str, text: str) -> _Loaded:
    card: Card = queue.card
    module, size = card.load(text), queue.empty(8)
    queue.launch(card.kernel(module, "scratch_bytes"), 1, [packed(size)])
    scratch_bytes = int(queue.download(size, np.empty(1, np.int64))[0])
    kernel = card.kernel(module, driver)
    return _Loaded(module, kernel, scratch_bytes, card.resident_warps(kernel))


class Kernel:
    """`routines` are in the order of the kernel's arguments, and `settings` become macros."""

    def __init__(
        self,
        driver: str,
        routines: Mapping[str, Routine | None],
        member_numbers: int,
        **settings: int,
    ) -> None:
        self._routines = list(routines.values())
        self.cost = sum(routine.cost for routine in self._routines if routine)
        texts = (routine and (routine.text, routine.dtype) for routine in self._routines)
        with queue_of_card() as queue, _loading:
            key = (queue.card, driver, *texts, *settings.items())
            if key not in _loaded:
                text = text_of(driver, routines, member_numbers, settings)
                _loaded[key] = _load(queue, driver, text)
        self.module, self._kernel, self.scratch_bytes, self.resident_warps = _loaded[key]

    def run(self, queue: Queue, warps: int, job: bytes) -> None:
        with queue.scope():
            call = queue.call(warps * self.scratch_bytes)
            queue.launch(self._kernel, warps, [call, job, *map(queue.argument, self._routines)])
