"""What each of ONNX's operators does to symbols."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from . import operations as ops
from .trace import Symbols, Trace, Unsupported, Value

# They only move values about, so the evaluator runs them, on the symbols' numbers.
MOVES = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Slice", "Split", "Gather", "GatherElements", "GatherND", "ScatterND"),
}
FLOATS = {getattr(onnx.TensorProto, name) for name in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16")}
COMPARISONS = {"Greater": 1, "GreaterOrEqual": 1, "Less": -1, "LessOrEqual": -1}
_ACTIVATIONS = ("Tanh", "Sigmoid", "Relu", "Softplus", "Exp", "Abs", "Log")


def _transposed(x: Value, flag: int) -> Value:
    return x if not flag else x.moved(np.transpose) if isinstance(x, Symbols) else x.T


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
    a, b = _transposed(a, transA), _transposed(b, transB)
    product = ops.matmul(a, b) if isinstance(a, Symbols) or isinstance(b, Symbols) else a @ b
    return alpha * product + (0 if c is None else beta * c)


def _reduction(is_mean: bool) -> Callable[..., Value]:
    def rule(
        x: Symbols,
        listed: Any = None,
        *,
        axes: Any = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        chosen = list(np.ravel(listed if listed is not None else axes or []))
        return (
            x
            if noop_with_empty_axes and not chosen
            else ops.total(x, chosen or None, bool(keepdims), is_mean)
        )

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


def _dropout(x: Symbols, _: Any = None, training: Any = False, **__: Any) -> Value:
    if training:
        raise Unsupported("is in training mode")
    return x


def _cast(x: Symbols, like: Any = None, *, to: int = onnx.TensorProto.FLOAT, **_: Any) -> Value:
    if to not in FLOATS or (isinstance(like, np.ndarray) and like.dtype.kind != "f"):
        raise Unsupported("rounds")
    return x


def _folded(pairwise: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def rule(*operands: Value) -> Value:
        found, *rest = sorted(operands, key=lambda own: not isinstance(own, Symbols))
        for other in rest:
            found = pairwise(found, other)
        return found

    return rule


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
        return Symbols(trace, np.concatenate([trace.symbols(own).numbers for own in parts], axis))

    return {name: lambda x, name=name: x.activated(name.lower()) for name in _ACTIVATIONS} | {
        "Gemm": _gemm,
        "MatMul": ops.matmul,
        "Add": lambda a, b: a + b,
        "Sub": lambda a, b: a - b,
        "Mul": lambda a, b: a * b,
        "Div": ops.divide,
        "Neg": lambda x: -x,
        "Pow": ops.power,
        "Sqrt": lambda x: ops.power(x, 0.5),
        "Reciprocal": lambda x: ops.power(x, -1),
        "Sum": _folded(lambda a, b: a + b),
        "Max": _folded(ops.maximum),
        "Min": _folded(ops.minimum),
        "Clip": lambda x, low=None, high=None, **given: ops.clamp(
            x, given.get("min", low), given.get("max", high)
        ),
        "LeakyRelu": lambda x, alpha=0.01: ops.leaky_relu(x, alpha),
        "PRelu": ops.leaky_relu,
        "Elu": lambda x, alpha=1: ops.elu(x, alpha),
        "Selu": lambda x, alpha=1.67326319, gamma=1.05070102: ops.elu(x, alpha, gamma),
        "Gelu": lambda x, approximate=b"none": ops.gelu(x, approximate.decode()),
        "Swish": lambda x, alpha=1: x * (alpha * x).activated("sigmoid"),
        "Mish": lambda x: x * ops.softplus(x).activated("tanh"),
        "HardSigmoid": lambda x, alpha=0.2, beta=0.5: ops.clamp(alpha * x + beta, 0, 1),
        "HardSwish": lambda x: x * ops.clamp(x * (1 / 6) + 0.5, 0, 1),
        "Celu": ops.celu,
        "Softsign": lambda x: ops.divide(x, x.activated("abs") + 1),
        "Erf": ops.erf,
        "Where": ops.where,
        "ReduceSum": _reduction(False),
        "ReduceMean": _reduction(True),
        "BatchNormalization": _batch_norm,
        "LayerNormalization": layer_norm,
        "Dropout": _dropout,
        "Concat": concat,
        "Cast": _cast,
        "CastLike": _cast,
    }
