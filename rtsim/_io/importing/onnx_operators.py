"""What each of ONNX's operators does to symbols."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx

from ..._graph.functions import FUNCTIONS
from . import operations as ops
from .onnx_recurrent import OPERATORS, recurrent
from .trace import Symbols, Trace, Unsupported, Value, call

# They only move values about, so the evaluator runs them, on the symbols' numbers.
MOVES = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Slice", "Split", "Gather", "GatherElements", "GatherND", "ScatterND"),
}
FLOATS = {getattr(onnx.TensorProto, name) for name in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16")}


def _gemm(
    a: Value,
    b: Value,
    c: Value = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    product = ops.matmul(a.T if transA else a, b.T if transB else b)
    return alpha * product + (0 if c is None or not beta else beta * c)


def _reduction(reduced: Callable[[Symbols, Any, bool], Value]) -> Callable[..., Value]:
    def rule(
        x: Symbols,
        listed: Any = None,
        *,
        axes: Any = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        chosen = list(np.ravel(listed if listed is not None else axes or []))
        return reduced(x, chosen if chosen or noop_with_empty_axes else None, bool(keepdims))

    return rule


def _batch_norm(
    x: Symbols,
    gain: Any,
    shift: Any,
    mean: Any,
    variance: Any,
    *,
    epsilon: float = 1e-5,
    training_mode: int = 0,
    **_: Any,
) -> Value:
    if training_mode:
        raise Unsupported("is in training mode")
    return ops.affine_norm(x, mean, variance, epsilon, gain, shift)


def _cast(x: Symbols, like: Any = None, *, to: int = onnx.TensorProto.FLOAT, **_: Any) -> Value:
    if to not in FLOATS or (isinstance(like, np.ndarray) and like.dtype.kind != "f"):
        raise Unsupported("rounds")
    return x


def _folded(name: str) -> Callable[..., Value]:
    return lambda *operands: reduce(partial(call, name), operands)


def _clip(x: Value, low: Value = None, high: Value = None, **given: Value) -> Value:
    """Exporters write a missing bound as the largest float of its type."""
    largest = [np.finfo(kind).max for kind in (np.float32, np.float64)]
    bounds = [
        None if isinstance(end, np.ndarray | float) and np.isin(side * end, largest).all() else end
        for side, end in ((-1, given.get("min", low)), (1, given.get("max", high)))
    ]
    return ops.clamp(x, *bounds)


def rules_for(trace: Trace, bounded_norms: bool) -> dict[str, Callable[..., Value]]:
    """Keywords are the attributes, with the specification's defaults."""

    def layer_norm(
        x: Symbols,
        gain: Value,
        shift: Value = None,
        *,
        axis: int = -1,
        epsilon: float = 1e-5,
        **_: Any,
    ) -> Value:
        axes = range(axis % len(x.shape), len(x.shape))
        return ops.layer_norm(x, axes, epsilon, gain, shift, bounded_norms)

    def concat(*parts: Value, axis: int) -> Value:
        return Symbols(trace, np.concatenate([trace.symbols(part).numbers for part in parts], axis))

    return {row.onnx: partial(call, name) for name, row in FUNCTIONS.items() if row.onnx} | {
        **{name: partial(recurrent, name) for name in OPERATORS},
        "Gemm": _gemm,
        "MatMul": ops.matmul,
        "Add": lambda a, b: a + b,
        "Sub": lambda a, b: a - b,
        "Mul": lambda a, b: a * b,
        "Div": ops.divide,
        "Neg": lambda x: -x,
        "Pow": ops.power,
        "Sum": _folded("add"),
        "Max": _folded("maximum"),
        "Min": _folded("minimum"),
        "Clip": _clip,
        "Less": lambda a, b: call("greater", b, a),
        "Ceil": ops.ceil,
        "Round": ops.rounded,
        "Mod": lambda a, b, fmod=0: ops.remainder(a, b, bool(fmod)),
        "LessOrEqual": lambda a, b: call("greater_equal", b, a),
        "Not": lambda x: 1 - x,
        "And": lambda a, b: a * b,
        "Or": _folded("maximum"),
        "Sign": ops.sign,
        "Sinh": ops.sinh,
        "Cosh": ops.cosh,
        **{name: getattr(ops, name.lower()) for name in ("Asin", "Acos", "Asinh", "Atanh")},
        "LeakyRelu": lambda x, alpha=0.01: ops.leaky_relu(x, alpha),
        "PRelu": ops.leaky_relu,
        "Elu": lambda x, alpha=1: ops.elu(x, alpha),
        "Selu": lambda x, alpha=1.67326319, gamma=1.05070102: ops.elu(x, alpha, gamma),
        "Gelu": lambda x, approximate=b"none": ops.gelu(x, approximate.decode()),
        "Swish": lambda x, alpha=1: x * (alpha * x).map("sigmoid"),
        "Mish": lambda x: x * ops.softplus(x).map("tanh"),
        "HardSigmoid": lambda x, alpha=0.2, beta=0.5: ops.clamp(alpha * x + beta, 0, 1),
        "HardSwish": lambda x: x * ops.clamp(x * (1 / 6) + 0.5, 0, 1),
        "Celu": ops.celu,
        "Softsign": lambda x: ops.divide(x, x.map("abs") + 1),
        "Where": ops.where,
        "ReduceSum": _reduction(ops.total),
        "ReduceMean": _reduction(partial(ops.total, is_mean=True)),
        "ReduceL1": _reduction(partial(ops.norm, 1)),
        "ReduceL2": _reduction(partial(ops.norm, 2)),
        "ReduceMax": _reduction(partial(ops.extreme, "maximum")),
        "ReduceMin": _reduction(partial(ops.extreme, "minimum")),
        "Softmax": lambda x, axis=-1: ops.softmax(x, axis),
        "LogSoftmax": lambda x, axis=-1: ops.log_softmax(x, axis),
        "BatchNormalization": _batch_norm,
        "LayerNormalization": layer_norm,
        "Dropout": lambda x, *_, **__: x,
        "Concat": concat,
        "Cast": _cast,
        "CastLike": _cast,
    }
