"""Check a trace of one member against the step itself on a whole batch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._graph import nodes
from ..._graph.graph import Graph
from ..._io.importing.torch_calling import DEVIATE, CallFailed, failure_of
from ..._io.importing.torch_running import InDouble, Watching
from ..._io.importing.trace import Symbols
from ..._simulate.gradients.recursion import Pointwise
from ..._validation import Floats
from .paths import divergence
from .recording import Recorder, Step, as_argument
from .tracing import Substituting, Traced, twin_source

# Above torch's own error: its softplus is off by up to 2.1e-9.
_TOLERANCE = 1e-6
# For weights that torch has computed in float32 for the kernels, and in float64 for the check.
_NARROW_TOLERANCE = 1e-3
# Probes lie around the start: by so large a share and so large a shift, as far as is finite.
_SPREADS = (0.3, 0.5), (0.2, 0), (1e-3, 0), (0, 0)


def _require_close(found: Floats, expected: Floats, tolerance: float, scale: float = 0) -> None:
    judged = np.isfinite(found) & np.isfinite(expected)
    gaps = np.abs(found[judged] - expected[judged])
    if gaps.max(initial=0) > tolerance * np.abs(expected[judged]).max(initial=max(scale, 1e-30)):
        raise CallFailed(
            "it gives other values or gradients for a batch than for its members one by one. Does "
            "it mix the members, keep a state between calls, or draw random numbers outside torch?"
        )


class _OnBatch(Substituting):
    def _in_place_of(self, weight: Tensor) -> Tensor:
        """A weight may be repeated for each member, as ``torch.zeros(len(x), 2)`` is."""
        stand_in = super()._in_place_of(weight)
        return stand_in if stand_in.shape == weight.shape else stand_in.expand(weight.shape)


class _Check:
    """A *point* is a member's state, input, contexts, time and deviates, side by side."""

    def __init__(self, step: Step, recording: Recorder, traced: Traced, start: Floats) -> None:
        self._step, self._contexts, self._start = step, recording.contexts, start
        self._sizes = [result.numbers.size for result in traced.results]
        trace = traced.results[0].trace
        whole = Symbols(trace, np.concatenate([result.numbers for result in traced.results]))
        graph = trace.graph(whole, hidden=("time", "noise"))
        self._states, self._hidden = trace.state.size, graph.input.size - trace.input.size
        self._reads_time = any(node.role == "time" for node in trace.arguments_of(whole))
        point = nodes.argument(self._states + graph.input.size)
        value = graph(state=point[: self._states], input=point[self._states :])
        self._places = list(traced.parameters)
        self._kernel = Pointwise(Graph([point], value=value), list(traced.parameters.values()))
        self._none, self._random = np.empty((len(start), 0)), np.random.default_rng(0)

    def _theta(self, weights: list[Floats]) -> Floats:
        return np.concatenate([np.empty(0), *(weights[place].ravel() for place in self._places)])

    def _points(self, probes: Floats, weights: list[Floats], time: float) -> Floats:
        contexts = [weights[place].reshape(len(probes), -1) for place in self._contexts]
        hidden = np.where(np.arange(self._hidden) < self._reads_time, time, DEVIATE)
        return np.hstack([probes, *contexts, np.tile(hidden, (len(probes), 1))])

    def _values(self, probes: Floats, weights: list[Floats], time: float) -> Floats:
        points = self._points(probes, weights, time)
        return self._kernel.values(self._theta(weights), points, self._none)

    def probes(self, weights: list[Floats], time: float) -> Floats | None:
        """States and inputs where the graph is finite, if there are any."""
        probes, is_open = self._start.copy(), np.ones(len(self._start), bool)
        for share, shift in _SPREADS:
            factors, shifts = self._random.standard_normal((2, *probes.shape))
            probes[is_open] = (self._start * (1 + share * factors) + shift * shifts)[is_open]
            is_open[:] = ~np.isfinite(self._values(probes, weights, time)).all(axis=1)
            if not is_open.any():
                break
        probes[is_open] = probes[np.argmin(is_open)]
        return None if is_open.all() else probes

    def _arguments(self, probes: Floats, time: float) -> list[Tensor]:
        x, u = np.hsplit(probes, [self._states])
        return [as_argument(time, self._step.by_time), as_argument(x), as_argument(u)]

    def _joined(self, results: list[Tensor]) -> Tensor:
        """A result that is the same for all members, such as a scale, may lack their axis."""
        count, found = len(self._start), [result.numel() for result in results]
        pairs = list(zip(found, self._sizes, strict=False))
        if len(found) != len(self._sizes) or any(a not in (b, count * b) for a, b in pairs):
            shapes = " and ".join(str(tuple(result.shape)) for result in results)
            raise CallFailed(f"for {count} states it returns the shape {shapes}.")
        parts = zip(results, self._sizes, strict=True)
        return torch.cat([part.reshape(-1, size).expand(count, -1) for part, size in parts], 1)

    def values(self, probes: Floats, weights: list[Floats], time: float, dtype: Any) -> None:
        """The step runs as it is, so this shows whether the recording found its weights."""
        with twin_source(self._step) as (twin, source):
            mode = InDouble(twin, [DEVIATE])
            calls = [self._arguments(probes, time) for _ in range(2)]
            mode.dtype = dtype[0]
            try:
                with mode, Watching(mode):
                    # Whatever it keeps from the first call shows in the second.
                    *_, results = (self._step.apply(source, *given) for given in calls)
            except Exception as error:
                given = f"{len(probes)} states"
                raise failure_of(error, twin, self._step.name, given) from error
            expected = self._joined([mode._copy(result) for result in results]).numpy(force=True)
        tolerance = _TOLERANCE if set(dtype) == {torch.float64} else _NARROW_TOLERANCE
        _require_close(self._values(probes, weights, time), expected, tolerance)

    def gradients(self, probes: Floats, weights: list[Floats], time: float, dtype: Any) -> None:
        with twin_source(self._step) as (twin, source):
            mode = InDouble(twin, [DEVIATE])
            mode.dtype = dtype[0]
            leaves = [
                torch.tensor(array, requires_grad=True)
                for array in (np.float64(time), *np.hsplit(probes, [self._states]), *weights)
            ]
            t, x, u, *stand_ins = (leaf.clone() for leaf in leaves)
            t = t if self._step.by_time else t.detach()
            joined = self._joined(_OnBatch(mode, stand_ins).run(self._step, source, t, x, u))
            cotangent = self._random.standard_normal(joined.shape)
            # The leaves' zero makes it differentiable where the step is a constant.
            total = (joined * torch.tensor(cotangent)).sum() + 0 * leaves[0]
            by_time, by_x, by_u, *by_weight = (
                part.numpy() for part in torch.autograd.grad(total, leaves, materialize_grads=True)
            )
        _require_close(self._values(probes, weights, time), joined.numpy(force=True), _TOLERANCE)
        points = self._points(probes, weights, time)
        found = self._kernel.pull_back(self._theta(weights), points, self._none, cotangent)
        by_point = self._points(np.hstack([by_x, by_u]), by_weight, 0)
        width = by_point.shape[1] - self._hidden
        timed = width + (self._reads_time and self._step.by_time)
        pairs = [
            (found.start[:, :width], by_point[:, :width]),
            (found.start[:, width:timed].sum()[None], by_time[None]),
            (found.parameters, self._theta(by_weight)),
        ]
        scale = max(np.abs(part[np.isfinite(part)]).max(initial=0) for _, part in pairs)
        for part, expected in pairs:
            _require_close(part, expected, _TOLERANCE, 1e-6 * scale)


@np.errstate(all="ignore")
def check(
    step: Step, recording: Recorder, traced: Traced, time: float, x: Tensor, u: Tensor
) -> None:
    """x and u are those of the whole batch, at the start."""
    start = np.hstack([x.numpy(force=True), u.numpy(force=True)]).astype(float)
    checker = _Check(step, recording, traced, start if step.members else start[:1])
    weights = [weight.double().numpy(force=True) for weight in recording.weights]
    dtypes = [x.dtype, *(weight.dtype for weight in recording.weights)]
    if (probes := checker.probes(weights, time)) is None:
        fault = f"The path diverges at once: {step.name} gives NaN or infinity at the start."
        if not np.isfinite(start).all():
            fault = "The path's start, or its first input, is not finite."
        raise divergence(fault, recording.weights)
    checker.values(probes, weights, time, dtypes)
    # A layer that starts at zero would hide whatever comes before it.
    awake = [
        weight if weight.any() else weight + checker._random.uniform(0.1, 0.5, weight.shape)
        for weight in weights
    ]
    if (other_probes := checker.probes(awake, time)) is not None:
        probes, weights = other_probes, awake
    checker.gradients(probes, weights, time, dtypes)
