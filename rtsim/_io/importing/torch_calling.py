"""Call a module or a function with states and inputs, to trace it or to check the import."""

import itertools
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.distributions import Distribution

from ..._errors import InputError
from ..._graph import nodes
from ..._validation import Floats, describe
from .torch_running import Following, InDouble, Watching, locate, place_name
from .trace import Symbols, Trace

# Checks run at another time than the trace did, and a batch of them gets this for every deviate.
TIME, DEVIATE = 7.3, 0.3
_STATISTICS = torch.nn.modules.batchnorm._BatchNorm, torch.nn.modules.dropout._DropoutNd


class CallFailed(InputError):
    """The module itself raised."""


def failure_of(error: Exception, module: torch.nn.Module, root: str, given: str) -> CallFailed:
    place, line = locate(module, root, reversed(list(traceback.walk_tb(error.__traceback__))))
    return CallFailed(
        f"{place}. Called with {given}, it raised {type(error).__name__}{line}: "
        f"{str(error).strip()}"
    )


def require_eval(module: torch.nn.Module, root: str) -> None:
    for name, part in module.named_modules():
        if isinstance(part, _STATISTICS) and part.training and vars(part).get("p") != 0:
            raise InputError(
                f"{place_name(name, root)} is {part} in training mode; call module.eval() first."
            )


def _flattened(result: Any, keys: tuple[str, ...]) -> list[Any]:
    if isinstance(result, Mapping) and keys and result.keys() >= set(keys):
        result = [result[key] for key in keys]
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in _flattened(part, keys)]
    return [result.rsample() if isinstance(result, Distribution) else result]


def tensors_of(result: Any, like: torch.Tensor, keys: tuple[str, ...]) -> list[torch.Tensor]:
    """Any distribution but a lone diagonal Gaussian is drawn from."""
    while isinstance(result, torch.distributions.Independent):
        result = result.base_dist
    if type(result) is torch.distributions.Normal:
        return [result.loc, result.scale]
    parts = _flattened(result, keys)
    if not parts or not all(isinstance(part, torch.Tensor | int | float) for part in parts):
        raise InputError(
            f"it must return a tensor, (mean, scale) or a distribution; got {describe(result)}."
        )
    return [part if isinstance(part, torch.Tensor) else like.new_full((), part) for part in parts]


class Traced(NamedTuple):
    results: list[Symbols]  # one member's, flat
    is_normal: bool  # whether they came as a distribution
    lost: dict[str, str]  # the parameters that could not be followed, and why


@dataclass(frozen=True)
class Call:
    """The `convention` has a letter for each argument of `forward`.

    That is t, x, u, v for ``concat(x, u)``, p for the `parts` of x together, or s for one part.
    """

    module: torch.nn.Module
    forward: Callable[..., Any]
    root: str
    states: int
    inputs: int
    convention: str = "x"
    # The sizes of the state's tensors, and their names if they come as a dictionary.
    parts: tuple[int, ...] = ()
    keys: tuple[str, ...] = ()
    # False for a module that takes only single vectors.
    is_batched: bool = True
    # True for one that differentiates by its state, and leaves it to its caller to allow that.
    needs_gradients: bool = False

    def arguments(self, t: torch.Tensor, x: torch.Tensor, u: torch.Tensor) -> list[Any]:
        x = x.requires_grad_() if self.needs_gradients else x
        parts = x.split(self.parts, -1) if self.parts else (x,)  # type: ignore[no-untyped-call]
        whole, singly = dict(zip(self.keys, parts, strict=False)) or parts, iter(parts)
        given = {"t": t, "x": x, "u": u, "p": whole}
        if "v" in self.convention:
            given["v"] = torch.cat([x, u], -1)
        return [next(singly) if letter == "s" else given[letter] for letter in self.convention]

    def _run(
        self,
        mode: InDouble,
        x: Floats,
        u: Floats,
        time: float = 0.5,
        prepare: Callable[..., None] = lambda *_: None,
    ) -> tuple[list[torch.Tensor], Any]:
        device = next((weight.device for weight in self.module.parameters()), None)
        t, states, inputs = (
            torch.tensor(array, dtype=torch.float64, device=device) for array in (time, x, u)
        )
        prepare(t, states, inputs)
        try:
            with torch.set_grad_enabled(self.needs_gradients), mode, Watching(mode):
                result = self.forward(*self.arguments(t, states, inputs))
                tensors = tensors_of(result, states, self.keys)
        except InputError:
            raise
        except Exception as error:
            if mode.refusal is not None:
                raise mode.refusal from None
            sizes = f"states={self.states} and inputs={self.inputs}"
            raise failure_of(error, self.module, self.root, sizes) from error
        if mode.refusal is not None:
            raise mode.refusal
        return tensors, result

    def _example(self) -> tuple[Floats, Floats]:
        shape = (1,) * self.is_batched
        return np.full((*shape, self.states), 0.5), np.full((*shape, self.inputs), 0.5)

    def workable(self) -> tuple["Call", list[int]]:
        """On batches if it takes them, and the sizes of its results for one member."""
        failure = None
        for needs_gradients, is_batched in itertools.product((False, True), (True, False)):
            call = replace(self, is_batched=is_batched, needs_gradients=needs_gradients)
            try:
                results, _ = call._run(InDouble(self.module), *call._example())
                # A module for single vectors may get through a batch of one by chance.
                x, u = (np.full((self.states + 2, n), 0.5) for n in (self.states, self.inputs))
                call(x, u)
            except CallFailed as error:
                failure = failure or error
            else:
                return call, [result.numel() for result in results]
        assert failure is not None
        raise failure

    def traced(self, bounded_norms: bool, parameters: Mapping[str, torch.Tensor] = {}) -> Traced:
        """The `parameters` stay symbols, where all others are numbers."""
        trace = Trace(self.states, self.inputs)
        mode = Following(self.module, self.root, trace, bounded_norms)

        def prepare(t: torch.Tensor, x: torch.Tensor, u: torch.Tensor) -> None:
            mode.follow(t, trace.symbols(trace.time)[0])
            mode.follow(x, trace.state)
            mode.follow(u, trace.input)
            for name, tensor in parameters.items():
                symbols = trace.symbols(nodes.argument(tensor.numel(), "parameter", name))
                mode.follow(mode._copy(tensor), symbols.reshape(tensor.shape))

        tensors, result = self._run(mode, *self._example(), prepare=prepare)
        is_normal = isinstance(result, Distribution)
        results = [mode.symbols(tensor).moved(np.ravel) for tensor in tensors]
        return Traced(results, is_normal, mode.lost)

    def with_hidden(self, x: Floats, u: Floats, is_timed: bool) -> Floats:
        """As a call, where the time, if it `is_timed`, and the deviates follow the inputs in u."""
        u, times, deviates = np.hsplit(u, [self.inputs, self.inputs + is_timed])
        rows = zip(x[:, None], u[:, None], times, deviates, strict=True)
        return np.vstack([self(a, b, [*t, TIME][0], [*drawn, 0]) for a, b, t, drawn in rows])

    def __call__(
        self, x: Floats, u: Floats, time: float = TIME, deviates: Sequence[float] = (DEVIATE,)
    ) -> Floats:
        """Its results side by side, with a row for each member."""
        found = []
        for pair in [(x, u)] if self.is_batched else zip(x, u, strict=True):
            mode, rows = InDouble(self.module, deviates), len(x) if self.is_batched else 1
            results, _ = self._run(mode, pair[0], pair[1], time)
            parts = [mode._copy(tensor).numpy(force=True) for tensor in results]
            if parts[0].size % rows or (self.is_batched and rows not in parts[0].shape):
                raise CallFailed(f"for {rows} states it returns the shape {parts[0].shape}.")
            first = parts[0].reshape(rows, -1)
            if len(parts) == 2 and first.shape[1] == self.states:
                scale = parts[1].reshape(rows if rows in parts[1].shape else 1, -1)
                parts[1] = (
                    np.broadcast_to(scale, first.shape)
                    if scale.shape[1] in (1, self.states)
                    else scale
                )
            found.append(np.hstack([np.reshape(part, (rows, -1)) for part in parts]))
        return np.vstack(found)


def first_width(module: torch.nn.Module) -> int | None:
    """What the first layer that has a size reads."""
    for part in module.modules():
        for name in ("in_features", "num_features", "normalized_shape"):
            if size := getattr(part, name, None):
                return int(np.prod(size))
    return None
