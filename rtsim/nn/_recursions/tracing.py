"""Trace a recorded step into a graph, whose parameters are the step's weights."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parametrizations, parametrize
from torch.utils._pytree import tree_map_only

from ..._errors import InputError
from ..._graph import nodes
from ..._graph.graph import Graph
from ..._graph.nodes import Node
from ..._io.importing import operations
from ..._io.importing.torch_calling import CallFailed, require_eval
from ..._io.importing.torch_entries import entry_of
from ..._io.importing.torch_running import Following, InDouble, Watching, unwrapped
from ..._io.importing.torch_twins import twin_of
from ..._io.importing.trace import Symbols, Trace, Value, call
from .._layers import SolvedValues, solved
from .recording import Recorder, Step, as_argument, is_write, storage_of

_CHANGES = "it reads other tensors from one call to the next, or for another size of batch."


class Traced(NamedTuple):
    """Its input is the step's, and then a member's row of each context."""

    results: list[Symbols]  # one member's, flat
    parameters: dict[int, nodes.Argument]  # by their places among the weights


@contextlib.contextmanager
def twin_source(step: Step) -> Iterator[tuple[torch.nn.Module, Any]]:
    """A module and a source that may be run without a trace on the user's."""
    with twin_of(step.module) as twin:
        require_eval(twin, step.name)
        for part in twin.modules():
            # A spectral norm is to keep the weight that the recording has seen.
            if isinstance(part, parametrizations._SpectralNorm) or "weight_u" in part._buffers:
                part.training = False
        cache, parametrize._cache = parametrize._cache, {}
        try:
            with torch.enable_grad():
                yield twin, entry_of(step.source, twin)
        finally:
            parametrize._cache = cache


def _batch_norm(x: Tensor, mean: Tensor, variance: Tensor, **given: Any) -> Any:
    """torch's own has no gradient by its statistics."""
    found = (x.movedim(1, -1) - mean) * (variance + given["eps"]).rsqrt()
    found = found if given["weight"] is None else found * given["weight"]
    return (found if given["bias"] is None else found + given["bias"]).movedim(-1, 1)


class Substituting(Recorder):
    """Gives the step `stand_ins` for its weights, in float64."""

    def __init__(self, mode: InDouble, stand_ins: list[Tensor]) -> None:
        super().__init__()
        self._mode, self._stand_ins = mode, stand_ins

    def run(self, step: Step, source: Any, t: Tensor, x: Tensor, u: Tensor) -> list[Tensor]:
        try:
            with self._mode, Watching(self._mode):
                results = super().run(step, source, t, x, u)
        finally:
            if self._mode.refusal is not None:
                raise self._mode.refusal from None
        if len(self.weights) != len(self._stand_ins):
            raise CallFailed(_CHANGES)
        return results

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The modes below are to see the step's calls, and none of the recorder's own.
        with torch._C.DisableTorchFunction():
            return super().__torch_function__(func, types, args, kwargs)

    def _moving_call(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func is torch.nn.functional.batch_norm and not kwargs["training"]:
            func = _batch_norm
        with torch._C._EnableTorchFunction():
            return func(*args, **kwargs)

    def _fixed_call(self, func: Any, args: Any, kwargs: Any) -> Any:
        result = Substituting._moving_call(self, func, args, kwargs)
        # A write would otherwise go to a float64 copy, which has another storage.
        is_narrow = isinstance(result, Tensor) and result.dtype == torch.float32
        return result.double() if is_narrow else result

    def _in_place_of(self, weight: Tensor) -> Tensor:
        if len(self.weights) > len(self._stand_ins):
            raise CallFailed(_CHANGES)
        return self._stand_ins[len(self.weights) - 1]


def _clamp(x: Value, low: Value = None, high: Value = None) -> Value:
    x = x if low is None else call("maximum", low, x)
    return x if high is None else call("minimum", x, high)


def _leaky_relu(x: Symbols, slope: Value = 0.01) -> Value:
    if not isinstance(slope, Symbols) and np.all(slope == 0.01):
        return x.map("leaky_relu")
    return x * slope + x.map("relu") * (1 - slope)


def _asinh(x: Symbols) -> Value:
    return operations.where(call("equal", x, 0), x, operations.asinh(x))


# These have torch's slope at zero too, where a path often starts.
_RULES: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(("clamp", "clamp_min"), _clamp),
    **dict.fromkeys(("leaky_relu", "_prelu_kernel"), _leaky_relu),
    "asinh": _asinh,
}


class _Tracer(Substituting):
    """It also notes where the step cuts the gradient, as detach and no_grad do."""

    _mode: Following

    def __init__(self, mode: Following, stand_ins: list[Tensor]) -> None:
        super().__init__(mode, stand_ins)
        self._detached: set[int] = set()

    def _fixed(self, tensor: Tensor) -> Any:
        if self._mode._is_followed(unwrapped(tensor)):
            raise InputError(
                "it computes where Python cannot see, as TorchScript does; pass the plain module."
            )
        return super()._fixed(tensor)

    def _moving_call(self, func: Any, args: Any, kwargs: Any) -> Any:
        name = self._name
        if name in ("register_hook", "backward", "__set__") and not (
            name == "__set__" and isinstance(args[1], bool)
        ):
            self._mode._refuse(name.strip("_"), "changes a tensor behind autograd's back")
        if is_write(name) and (
            not torch.is_grad_enabled() or storage_of(args[0]) in self._detached
        ):
            self._mode._refuse(name, "writes in place where no gradient is taken")
        result = super()._moving_call(func, args, kwargs)
        if func is solved:
            self._follow(result, lambda: self._mode.symbols(args[0]).map(args[1]))
        return result if is_write(name) else tree_map_only(Tensor, self._cut, result)

    def _follow(self, tensor: Tensor, symbols: Callable[[], Symbols]) -> None:
        with torch._C._DisableTorchDispatch():
            self._mode.follow(tensor, symbols())

    def _cut(self, tensor: Tensor) -> Tensor:
        is_plain = unwrapped(tensor) is tensor and tensor.is_floating_point()
        # A view that was taken under no_grad claims to have a gradient, and passes none on.
        is_cut = not tensor.requires_grad or not (torch.is_grad_enabled() or tensor.grad_fn)
        if not (is_plain and is_cut and self._mode._is_followed(tensor)):
            return tensor
        with torch._C._DisableTorchDispatch():
            symbols, copy = self._mode.symbols(tensor), tensor.detach().clone()
        trace = symbols.trace
        if all(argument.role == "noise" for argument in trace.arguments_of(symbols)):
            return tensor
        detached = trace.symbols(nodes.detached(trace.node(symbols.numbers)))
        self._follow(copy, lambda: detached.reshape(symbols.shape))
        if storage_of(tensor) in self._moving_storages.keys() | self._weight_storages:
            self._detached.add(storage_of(copy))
        self._note([copy])
        return copy


def _refuse_custom_gradients(results: list[Tensor]) -> None:
    pending, seen = [result.grad_fn for result in results], set[Any]([None])
    while pending:
        if (node := pending.pop()) not in seen and node is not None:
            seen.add(node)
            if (kind := getattr(node, "_forward_cls", SolvedValues)) is not SolvedValues:
                raise InputError(
                    f"it applies the autograd.Function {kind.__name__} to the state or the input, "
                    "and its own backward cannot be followed; write it with torch's operations."
                )
            pending.extend(source for source, _ in node.next_functions)


def traced(step: Step, recording: Recorder, time: float, x: Tensor, u: Tensor) -> Traced:
    """x and u are one member's."""
    first_row = (slice(1),) * len(step.members)
    examples = [
        weight.detach()[first_row if place in recording.contexts else ()]
        for place, weight in enumerate(recording.weights)
    ]
    sizes = [u.shape[1], *(examples[place].numel() for place in recording.contexts)]
    trace = Trace(x.shape[1], sum(sizes))
    own_input, *rows = np.split(trace.numbers(trace.input), np.cumsum(sizes)[:-1])
    numbers = dict(zip(recording.contexts, rows, strict=True))
    parameters = {
        place: nodes.argument(math.prod(example.shape), "parameter", f"weight {place}")
        for place, example in enumerate(examples)
        if place not in numbers
    }
    numbers |= {place: trace.numbers(node) for place, node in parameters.items()}

    with twin_source(step) as (twin, source):
        mode = Following(twin, step.name, trace, bounded_norms=False)
        mode.dtype = x.dtype
        mode._rules |= _RULES

        def followed(values: Any, its_numbers: Any, requires_grad: bool = True) -> Tensor:
            tensor = as_argument(values, requires_grad)
            mode.follow(tensor, Symbols(trace, its_numbers.reshape(tensor.shape)))
            return tensor

        stand_ins = [
            followed(example.double().numpy(), numbers[place])
            for place, example in enumerate(examples)
        ]
        results = _Tracer(mode, stand_ins).run(
            step,
            source,
            followed(time, trace.numbers(trace.time), step.by_time),
            followed(x.numpy(force=True), trace.numbers(trace.state)),
            followed(u.numpy(force=True), own_input),
        )
        if mode.lost:
            raise InputError(next(iter(mode.lost.values())))
        _refuse_custom_gradients(results)
        return Traced([mode.symbols(tensor).moved(np.ravel) for tensor in results], parameters)


def with_biases(graph: Graph) -> Graph:
    """A sum of a product and of parameters becomes one layer."""
    moving = graph.depending_on(*graph.arguments.values())

    def rule(node: Node, sources: list[Node]) -> Node:
        for place in (0, 1) if node.name == "add" else ():
            layer, bias = sources[place], sources[1 - place]
            if isinstance(layer, nodes.MatVec) and node.sources[1 - place] not in moving:
                W, x, before = layer.sources
                if isinstance(before, nodes.Constant) and not before.values.any():
                    return nodes.matvec(W, x, bias)
        return nodes.with_sources(node, sources)

    return graph.rewritten(rule)
