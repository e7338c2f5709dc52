"""See quickly that a step makes the very same calls as it did last time.

No value of a moving tensor ever reaches Python. So each call may get last time's result, which
spares the arithmetic and makes every argument the same object as before.
"""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .recording import Recorder, Step


def _is_same(found: Any, known: Any) -> bool:
    if found is known:
        return True
    if isinstance(known, list | tuple):
        is_alike = isinstance(found, type(known)) and len(found) == len(known)
        return is_alike and all(map(_is_same, found, known))
    if isinstance(known, slice) and isinstance(found, slice):
        return _is_same(*((own.start, own.stop, own.step) for own in (found, known)))
    return type(found) is type(known) and not isinstance(known, Tensor) and bool(found == known)


def _types_of(weights: list[Tensor]) -> list[Any]:
    return [(weight.shape, weight.dtype, weight.is_cpu) for weight in weights]


class Repeater(TorchFunctionMode):
    def __init__(self, recording: Recorder, arguments: Any, results: list[Tensor]) -> None:
        self._recording, self._arguments, self._results = recording, arguments, results
        self._types, self._done = _types_of(recording.weights), 0

    def is_repeated_by(self, step: Step) -> bool:
        if _types_of(self._recording.weights) != self._types:
            return False
        self._done = 0
        try:
            with torch.enable_grad(), self:
                results = step.apply(step.source, *self._arguments)
        except Exception:
            return False  # A new recording will raise it again.
        return self._done == len(self._recording.calls) and _is_same(results, self._results)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        calls, kwargs = self._recording.calls, kwargs or {}
        if 0 <= self._done < len(calls):
            known, has_gradient, given, named, result = calls[self._done]
            if (
                func == known
                and has_gradient == torch.is_grad_enabled()
                and len(args) == len(given)
                and all(map(_is_same, args, given))
                and (not (kwargs or named) or _is_same([*kwargs.items()], [*named.items()]))
            ):
                self._done += 1
                return result
        if self._recording.is_moving_call(getattr(func, "__name__", ""), args, kwargs):
            self._done = -1
        return func(*args, **kwargs)
