"""Record a step at each call, and trace it only when the recording is new."""

import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._errors import InputError
from ..._graph.graph import Graph
from ..._io.importing.torch_calling import CallFailed, require_eval
from ..._io.importing.trace import Symbols
from ..._simulate.gradients.recursion import Recursion
from .checking import check
from .paths import NotFiniteError
from .recording import Recorder, Step
from .repeating import Repeater
from .tracing import Traced, traced

_MOST_KEPT = 64
# A step that is not repeated so often in a row is simply recorded from then on.
_MOST_MISSES = 3
# Whether torch.compile is in force is a global setting.
_one_at_a_time = threading.RLock()


class Lowered(NamedTuple):
    """A step for the kernels. Its rows begin with the input and the contexts."""

    step: Graph
    reads_time: bool = False
    noises: int = 0


class _Trace(NamedTuple):
    traced: Traced
    lowered: Lowered
    recursion: Recursion


class Prepared(NamedTuple):
    recursion: Recursion
    reads_time: bool
    noises: int
    weights: list[Tensor]
    contexts: list[Tensor]  # each (members, 1, any)
    dtype: torch.dtype  # of the step's results


class Attempt(NamedTuple):
    """A way to divide a state into members, with the start and first input that it gives."""

    step: Step
    x: Tensor
    u: Tensor


def _keep(kept: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    kept[key] = value
    if len(kept) > _MOST_KEPT:
        del kept[next(iter(kept))]


class Traces:
    """A copy or a pickle of it is empty.

    If it `repeats`, it keeps the last recording and its weights, and the settings must not change.
    """

    def __init__(self, repeats: bool = False) -> None:
        self._repeats, self._misses = repeats, 0
        self._last: tuple[Hashable, Repeater, Prepared] | None = None
        self._traces: dict[Hashable, _Trace] = {}
        # By a recording and a batch's shape: its trace, or why that does not serve.
        self._checked: dict[Hashable, _Trace | str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Traces, (self._repeats,)

    def first_to_serve(
        self,
        attempts: Iterable[Attempt],
        time: float,
        lower: Callable[[list[Symbols]], Lowered],
        settings: Hashable = None,
    ) -> tuple[Attempt, Prepared] | list[CallFailed]:
        """Or else why each has failed. `settings` stands for all that `lower` reads."""
        failures = []
        for attempt in attempts:
            step, has_others = attempt.step, len(attempt.x) > 1
            for members in [(), step.members][: 1 + (has_others and bool(step.members))]:
                try:
                    with _one_at_a_time, torch.compiler.set_stance("force_eager"):
                        return attempt, self._prepared(attempt, members, time, lower, settings)
                except CallFailed as error:
                    failures += [error] * (not members)
                except NotFiniteError:
                    raise
                except InputError as error:
                    raise InputError(f"Cannot trace {step.name}: {error}") from error
        with _one_at_a_time:
            self._checked = {k: v for k, v in self._checked.items() if not isinstance(v, str)}
        require_eval(step.module, step.name)
        return failures

    def _prepared(
        self,
        attempt: Attempt,
        members: tuple[int, ...],
        time: float,
        lower: Callable[[list[Symbols]], Lowered],
        settings: Hashable,
    ) -> Prepared:
        step, x, u = attempt
        recording, arguments = Recorder(members), _first_member(time, x, u)
        with torch.enable_grad():
            results = recording.run(step, step.source, *arguments)
        signature = settings, step.by_time, tuple(recording.signature)
        if (found := self._checked.get(key := (signature, step.members))) is None:
            try:
                found = self._traces.get(signature) or _built(attempt, recording, time, lower)
                check(step, recording, found.traced, time, x, u)
                _keep(self._traces, signature, found)
            except CallFailed as error:
                found = str(error)
            _keep(self._checked, key, found)
        if isinstance(found, str):
            raise CallFailed(found)
        weights = recording.weights
        prepared = Prepared(
            found.recursion,
            found.lowered.reads_time,
            found.lowered.noises,
            [weights[place] for place in found.traced.parameters],
            [weights[place].reshape(len(x), 1, -1) for place in recording.contexts],
            results[0].dtype,
        )
        if self._repeats and recording.is_repeatable and self._misses < _MOST_MISSES:
            self._last = (step.members, x.dtype), Repeater(recording, arguments, results), prepared
        return prepared

    def repeated(self, step: Step, x: Tensor) -> Prepared | None:
        """What served last, if the step makes the very same calls again."""
        if (last := self._last) is not None and last[0] == (step.members, x.dtype):
            with _one_at_a_time, torch.compiler.set_stance("force_eager"):
                is_repeated = last[1].is_repeated_by(step)
            self._misses = 0 if is_repeated else self._misses + 1
            if is_repeated:
                return last[2]
        self._last = None
        return None


def _first_member(time: float, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Copies, by NumPy since that is quicker. A step may differentiate by x, or write to it."""
    state = x.numpy(force=True)[:1]
    rows = time, state, u.numpy(force=True)[:1]
    t, x, u = (torch.from_numpy(np.array(row, state.dtype)) for row in rows)
    return t, x.requires_grad_().clone(), u


def _built(
    attempt: Attempt, recording: Recorder, time: float, lower: Callable[[list[Symbols]], Lowered]
) -> _Trace:
    found = traced(attempt.step, recording, time, attempt.x[:1], attempt.u[:1])
    lowered = lower(found.results)
    return _Trace(found, lowered, Recursion(lowered.step, list(found.parameters.values())))
