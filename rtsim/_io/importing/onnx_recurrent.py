"""ONNX's RNN, GRU and LSTM operators, by the specification."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx.reference.op_run import OpRun

from . import operations as ops
from .cells import DEFAULT_ACTIVATIONS, TORCH_GATES, Activation, Cell, by_gate
from .trace import Symbols, Unsupported, Value, call

OPERATORS = tuple(TORCH_GATES)
# The places among a node's inputs of its first h and c.
INITIAL_STATES = {"RNN": (5,), "GRU": (5,), "LSTM": (5, 6)}
# Each with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    **{name: (partial(call, name), ()) for name in ("relu", "tanh", "sigmoid", "softplus")},
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1, 0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * call("tanh", beta * x), (1, 1)),
    "hardsigmoid": (lambda x, alpha, beta: ops.clamp(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "leakyrelu": (lambda x, alpha: call("relu", x) - alpha * call("relu", -x), (0.01,)),
    "elu": (lambda x, alpha: alpha * call("elu", x) + (1 - alpha) * call("relu", x), (1,)),
    "thresholdedrelu": (lambda x, alpha: x * call("greater", x, alpha), (1,)),
    "softsign": (lambda x: ops.divide(x, 1 + call("abs", x)), ()),
}


def _text(value: Any) -> str:
    return str(value.decode() if isinstance(value, bytes) else value).lower()


def _activations(names: Any, alphas: Any, betas: Any, clip: Any) -> Iterator[Activation]:
    """Each takes the next alpha and beta only if it has a use for them."""
    given = iter(() if alphas is None else alphas), iter(() if betas is None else betas)
    for place, name in enumerate(map(_text, names)):
        if name not in _ACTIVATIONS:
            raise Unsupported(f"has the unknown activation {name!r}")
        function, defaults = _ACTIVATIONS[name]
        settings = [
            float(next(left, default)) for left, default in zip(given, defaults, strict=False)
        ]
        # The clip bounds a gate's argument, and not the cell that an LSTM's last activation reads.
        limits = (None, None) if clip is None or place > 1 else (-float(clip), float(clip))
        yield partial(lambda f, s, ends, x: f(ops.clamp(x, *ends), *s), function, settings, limits)


def _moved(value: Value, rearrange: Callable[..., Any], *arguments: Any) -> Value:
    return (
        value.moved(rearrange, *arguments)
        if isinstance(value, Symbols)
        else rearrange(value, *arguments)
    )


def _stacked(values: list[Value]) -> Value:
    for value in values:
        if isinstance(value, Symbols):
            return Symbols(value.trace, np.stack([value.trace.symbols(v).numbers for v in values]))
    return np.stack(values)


def recurrent(
    kind: str, X: Value, W: Value, R: Value, *rest: Value, **given: Any
) -> tuple[Value, ...]:
    """Y, Y_h and an LSTM's Y_c, from a node's inputs and attributes."""
    B, lengths, h, c, P = (*rest, *[None] * 5)[:5]
    if _text(given.get("direction") or "forward") != "forward":
        raise Unsupported("also runs backwards, so its output depends on inputs yet to come")
    if any(isinstance(part, Symbols) for part in (W, R, B, P, lengths)):
        raise Unsupported("has weights that depend on the state")
    gates, swap = len(TORCH_GATES[kind]), (0, int(given.get("layout") or 0))
    X = _moved(X, np.swapaxes, *swap)
    if lengths is not None and np.any(lengths != X.shape[0]):
        raise Unsupported("has sequences of different lengths")
    names = (given.get("activations") or DEFAULT_ACTIVATIONS[kind])[
        : len(DEFAULT_ACTIVATIONS[kind])
    ]
    settings = (given.get(name) for name in ("activation_alpha", "activation_beta", "clip"))
    biases = np.zeros(2 * W.shape[1]) if B is None else B[0]
    W, R, input_bias, state_bias = (by_gate(a, gates) for a in (W[0], R[0], *np.split(biases, 2)))
    cell = Cell(
        W,
        R,
        input_bias,
        state_bias,
        activations=list(_activations(names, *settings)),
        peepholes=None if P is None else by_gate(P[0], 3),
        linear_before_reset=bool(given.get("linear_before_reset")),
        input_forget=bool(given.get("input_forget")),
    )
    zeros, outputs = np.zeros((X.shape[1], R.shape[2])), []
    state = [zeros if s is None else _moved(s, np.swapaxes, *swap)[0] for s in (h, c)]
    for step in range(X.shape[0]):
        state = cell.step(X[step], *state)
        outputs.append(state[0][None])
    Y = _moved(_stacked(outputs), np.moveaxis, 2, 0) if swap[1] else _stacked(outputs)
    return Y, *(_moved(part[None], np.swapaxes, *swap) for part in state)


class _Evaluated(OpRun):
    """ONNX's own evaluator ignores most of these operators' attributes."""

    op_domain = ""

    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
        wide = (None if array is None else array.astype(float) for array in inputs)
        found = recurrent(self.op_type, *wide, **attributes)
        return tuple(array.astype(inputs[0].dtype) for array in found)


EVALUATED = [type(name, (_Evaluated,), {}) for name in OPERATORS]


def expose_states(graph: Any, varying: set[str]) -> list[str]:
    """Make an input and an output of each state that the graph starts by itself.

    Returns the names of the values with which it started them, or "" for zeros.
    """
    starts, kind = [], graph.input[0].type.tensor_type.elem_type
    for node in graph.node:
        for output, place in enumerate(INITIAL_STATES.get(node.op_type, ()), 1):
            node.input.extend([""] * (place + 1 - len(node.input)))
            if node.input[place] in varying:
                continue
            starts.append(node.input[place])
            node.output.extend([""] * (output + 1 - len(node.output)))
            node.input[place] = f"exposed state {len(starts)}"
            node.output[output] = node.output[output] or f"next exposed state {len(starts)}"
            sizes = [entry.i for entry in node.attribute if entry.name == "hidden_size"]
            for listed, name in (
                (graph.input, node.input[place]),
                (graph.output, node.output[output]),
            ):
                listed.append(onnx.helper.make_tensor_value_info(name, kind, [1, 1, *sizes]))
    return starts
