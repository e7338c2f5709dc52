"""Call a module with states and inputs in whichever way its `forward` takes them."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._errors import InputError
from ..._graph import nodes
from ..._validation import Floats, describe
from .argument_roles import TIME_NAMES, is_state_name, is_step, order_of
from .torch_running import Following, InDouble, Watching, locate, place_name
from .trace import Symbols, Trace

_MOST_SIZES_TRIED = 24
_STATISTICS = torch.nn.modules.batchnorm._BatchNorm, torch.nn.modules.dropout._DropoutNd


class CallFailed(InputError):
    """The module itself raised."""


def require_eval(module: torch.nn.Module, root: str) -> None:
    for name, part in module.named_modules():
        if isinstance(part, _STATISTICS) and part.training and vars(part).get("p") != 0:
            raise InputError(
                f"{place_name(name, root)} is {part} in training mode; call module.eval() first."
            )


def _parameters(module: torch.nn.Module) -> list[inspect.Parameter]:
    if isinstance(module, torch.jit.ScriptModule):
        method: Any = module.forward
        names = [argument.name for argument in method.schema.arguments[1:]]
        return [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    listed = inspect.signature(module.forward).parameters.values()
    return [
        argument
        for argument in listed
        if argument.kind not in (argument.KEYWORD_ONLY, argument.VAR_KEYWORD)
    ]


def convention_of(
    module: torch.nn.Module, states: int, inputs: int, kind: str | None, state_argument: Any
) -> str:
    """A letter for each argument: t, x, u, v for ``concat(x, u)``, or p for the halves of x."""
    if isinstance(module, torch.nn.RNNCellBase):
        return "up" if isinstance(module, torch.nn.LSTMCell) else "ux"
    listed = _parameters(module)
    names = [argument.name for argument in listed]
    needed = sum(
        argument.default is argument.empty and argument.kind != argument.VAR_POSITIONAL
        for argument in listed
    )
    is_open = any(argument.kind == argument.VAR_POSITIONAL for argument in listed)
    times = [i for i, name in enumerate(names[: 2 + bool(inputs)]) if name in TIME_NAMES]
    time = None
    if kind == "ode" and times and needed > 1 and (not times[0] or len(names) > 1 + bool(inputs)):
        time = times[0]
    elif kind == "ode" and needed > 1 + bool(inputs) and "u" not in names[:2]:
        time = None if is_state_name(names[1]) and not inputs else 0
    rest = [name for i, name in enumerate(names) if i != time]
    hides_state = not inputs and any(map(is_state_name, rest[1:2])) and not is_state_name(rest[0])
    if needed - (time is not None and time < needed) > 1 + bool(inputs) or hides_state:
        raise InputError(
            f"its forward takes ({', '.join(names)}). It must take (x), or (x, u) with the input's "
            "size as inputs=; with kind='ode', it may also take the time t."
        )

    def with_time(letters: str) -> str:
        return letters if time is None else f"{letters[:time]}t{letters[time:]}"

    def fits(order: str) -> bool:
        try:
            n = states or infer_states(module, inputs, with_time(order), kind)
            return _returns_state(Call(module, "module", n, inputs, with_time(order)), kind)
        except InputError:
            return False

    if not inputs or (len(rest) < 2 and not is_open):
        return with_time("v" if inputs else "x")
    if is_open and sum(a.kind != a.VAR_POSITIONAL for a in listed) - (time is not None) < 2:
        rest = ["x", "u"]
    return with_time(order_of(rest[:2], state_argument, fits))


def _tensors(result: Any, like: torch.Tensor) -> list[torch.Tensor]:
    while isinstance(result, torch.distributions.Independent):
        result = result.base_dist
    if isinstance(result, torch.distributions.Normal):
        return [result.loc, result.scale]
    parts = list(result) if isinstance(result, tuple | list) else [result]
    if not parts or not all(isinstance(part, torch.Tensor | int | float) for part in parts):
        raise InputError(
            f"it must return a tensor, (mean, scale) or a Normal; got {describe(result)}."
        )
    return [part if isinstance(part, torch.Tensor) else like.new_full((), part) for part in parts]


class Traced(NamedTuple):
    results: list[Symbols]  # one member's, flat
    is_normal: bool  # whether they came as a distribution
    lost: dict[str, str]  # the parameters that could not be followed, and why


@dataclass(frozen=True)
class Call:
    module: torch.nn.Module
    root: str
    states: int
    inputs: int
    convention: str
    # False for a module that takes only single vectors.
    is_batched: bool = True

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
            with mode, Watching(mode):
                given = {"t": t, "x": states, "u": inputs, "p": states.chunk(2, -1)}
                given["v"] = torch.cat([states, inputs], -1)
                result = self.module(*(given[letter] for letter in self.convention))
                tensors = _tensors(result, states)
        except InputError:
            raise
        except Exception as error:
            if mode.refusal is not None:
                raise mode.refusal from None
            frames = reversed(list(traceback.walk_tb(error.__traceback__)))
            place, line = locate(self.module, self.root, frames)
            raise CallFailed(
                f"{place}. Called with states={self.states} and inputs={self.inputs}, it raised "
                f"{type(error).__name__}{line}: {str(error).strip()}"
            ) from error
        if mode.refusal is not None:
            raise mode.refusal
        return tensors, result

    def _example(self) -> tuple[Floats, Floats]:
        shape = (1,) * self.is_batched
        return np.full((*shape, self.states), 0.5), np.full((*shape, self.inputs), 0.5)

    def workable(self) -> tuple["Call", list[int]]:
        """On batches if it takes them, and the sizes of its results for one member."""
        failure = None
        for call in (self, replace(self, is_batched=False)):
            try:
                results, _ = call._run(InDouble(self.module), *call._example())
                # A module for single vectors may get through a batch of one by chance.
                call(*(np.zeros((self.states + 2, size)) for size in (self.states, self.inputs)))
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
        is_normal = isinstance(result, torch.distributions.Distribution)
        results = [mode.symbols(tensor).moved(np.ravel) for tensor in tensors]
        return Traced(results, is_normal, mode.lost)

    def __call__(self, x: Floats, u: Floats) -> Floats:
        """Its results side by side, with a row for each member."""
        found = []
        for pair in [(x, u)] if self.is_batched else zip(x, u, strict=True):
            mode, rows = InDouble(self.module), len(x) if self.is_batched else 1
            # At another time than it was traced at.
            results, _ = self._run(mode, pair[0], pair[1], time=7.3)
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


def _returns_state(call: Call, kind: str | None) -> bool:
    try:
        return is_step(call.workable()[1], call.states, kind)
    except CallFailed:
        return False


def infer_states(module: torch.nn.Module, inputs: int, convention: str, kind: str | None) -> int:
    """The one size, among those of its weights, for which it returns a state of that size."""
    sizes = {size for weight in module.parameters() for size in weight.shape}
    candidates = sorted({n for size in sizes for n in (size, size - inputs, 2 * size) if n > 0})
    calls = (Call(module, "module", n, inputs, convention) for n in candidates[:_MOST_SIZES_TRIED])
    fitting = [call.states for call in calls if _returns_state(call, kind)]
    if len(fitting) != 1:
        raise InputError(
            "the size of its state does not show in its weights; give states= and inputs=."
        )
    return fitting[0]
