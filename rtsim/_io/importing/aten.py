"""What each of torch's operators does to symbols.

Views need no entry, an in-place operator goes by its plain twin, and any other that torch can
decompose into these is decomposed.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from ..._graph.functions import FUNCTIONS
from . import operations as ops
from .trace import Symbols, Unsupported, Value, call

# They only move values about, so torch itself runs them, on the symbols' numbers.
MOVES = {
    *("cat", "stack", "clone", "index", "index_select", "gather", "flip", "roll", "repeat"),
    *("index_put", "index_copy", "slice_scatter", "select_scatter", "scatter", "take"),
}
# Their results depend on a shape alone.
BY_SHAPE = {
    *("empty_like", "zeros_like", "ones_like", "full_like", "is_same_size"),
    *("new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"),
}


def settings(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """An operator's arguments by name, with their defaults."""
    listed = func._schema.arguments
    defaults = {argument.name: argument.default_value for argument in listed}
    return defaults | {a.name: value for a, value in zip(listed, args, strict=False)} | dict(kwargs)


def is_random(func: Any, args: Any, kwargs: Any) -> bool:
    """Some operators draw only in training."""
    if torch.Tag.nondeterministic_seeded not in func.tags:
        return False
    given = settings(func, args, kwargs)
    return not (False in (given.get("training"), given.get("train")) or given.get("dropout_p") == 0)


def _rrelu(x: Symbols, _: Any, lower: float = 1 / 8, upper: float = 1 / 3, *__: Any) -> Value:
    return ops.leaky_relu(x, (lower + upper) / 2)


def _product_plus(bias: Value, a: Value, b: Value, *, beta: float = 1, alpha: float = 1) -> Value:
    return alpha * ops.matmul(a, b) + (beta * bias if beta else 0)


def _divide(a: Value, b: Value, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode:
        raise Unsupported("rounds")
    return ops.divide(a, b)


def _batch_norm(x: Symbols, gain: Any, shift: Any, mean: Any, variance: Any, *rest: Any) -> Value:
    *flags, _, eps = rest
    if any(flags) or mean is None:
        raise Unsupported("uses the statistics of its batch; call module.eval() first")
    return (ops.affine_norm(x, mean, variance, eps, gain, shift),)


def _variance(
    x: Symbols, axes: Any = None, *, correction: Any = None, keepdim: bool = False
) -> Value:
    centred = x - ops.total(x, axes or None, True, is_mean=True)
    squares = ops.total(centred * centred, axes or None, keepdim)
    count = x.numbers.size / squares.numbers.size
    return ops.divide(squares, max(count - (1 if correction is None else correction), 0))


def _total(is_mean: bool) -> Callable[..., Value]:
    return lambda x, axes=None, keepdim=False, dtype=None: ops.total(
        x, axes or None, keepdim, is_mean
    )


def _norm(x: Symbols, order: float = 2, axes: Any = None, keepdim: bool = False, **_: Any) -> Value:
    return ops.norm(order, x, axes or None, keepdim)


def _pad(x: Symbols, widths: list[int], value: float = 0) -> Value:
    pairs = [(0, 0)] * (len(x.shape) - len(widths) // 2) + np.reshape(widths, (-1, 2))[
        ::-1
    ].tolist()
    filler = x.trace.symbols(value).numbers
    # A negative width crops.
    kept = [
        slice(max(-a, 0), size - max(-b, 0)) for (a, b), size in zip(pairs, x.shape, strict=True)
    ]
    padded = np.pad(x.numbers[*kept], np.maximum(pairs, 0), constant_values=filler)
    return Symbols(x.trace, padded)


def _extreme(name: str) -> Callable[..., Value]:
    return lambda x, axes=None, keepdim=False: ops.extreme(
        name, x, None if axes is None else np.ravel(axes).tolist() or None, keepdim
    )


def _solve(A: Value, B: Value, *, left: bool = True, check_errors: bool = False) -> Value:
    if not left:
        raise Unsupported("is not supported with left=False")
    is_vector = B.ndim == 1 or B.shape == A.shape[:-1]
    return (ops.solve(A, B[..., None])[..., 0] if is_vector else ops.solve(A, B),)


def _as_truth(x: Value) -> Value:
    return 1 - call("equal", x, 0)


def rules(bounded_norms: bool) -> dict[str, Callable[..., Value]]:
    def layer_norm(x: Symbols, shape: list[int], gain: Value, shift: Value, eps: float) -> Value:
        return (ops.layer_norm(x, range(-len(shape), 0), eps, gain, shift, bounded_norms),)

    named = {row.torch: name for name, row in FUNCTIONS.items() if isinstance(row.torch, str)}
    return {path.split(".")[-1]: partial(call, name) for path, name in named.items()} | {
        "add": lambda a, b, alpha=1: a + b * alpha,
        "sub": lambda a, b, alpha=1: a - b * alpha,
        "rsub": lambda a, b, alpha=1: b - a * alpha,
        "mul": lambda a, b: a * b,
        "neg": lambda x: -x,
        "div": _divide,
        "pow": ops.power,
        "rsqrt": lambda x: ops.power(x, -0.5),
        "log2": lambda x: x.map("log") * (1 / math.log(2)),
        "log10": lambda x: x.map("log") * (1 / math.log(10)),
        "sinh": ops.sinh,
        "cosh": ops.cosh,
        "lt": lambda a, b: call("greater", b, a),
        "le": lambda a, b: call("greater_equal", b, a),
        "ne": lambda a, b: 1 - call("equal", a, b),
        **dict.fromkeys(("sign", "sgn"), ops.sign),
        "logical_not": lambda x: x.map("equal", 0),
        "logical_and": lambda a, b: _as_truth(a) * _as_truth(b),
        "logical_or": lambda a, b: call("maximum", _as_truth(a), _as_truth(b)),
        **dict.fromkeys(("max", "amax"), _extreme("maximum")),
        **dict.fromkeys(("min", "amin"), _extreme("minimum")),
        "_softmax": lambda x, axis, _: ops.softmax(x, axis),
        "_log_softmax": lambda x, axis, _: ops.log_softmax(x, axis),
        "_linalg_solve_ex": _solve,
        "linalg_inv_ex": lambda A, **_: (ops.solve(A, np.eye(A.shape[-1])),),
        "lerp": ops.lerp,
        **dict.fromkeys(("mm", "bmm", "mv", "dot", "matmul"), ops.matmul),
        **dict.fromkeys(("addmm", "addmv", "baddbmm"), _product_plus),
        "sum": _total(False),
        "mean": _total(True),
        "var": _variance,
        "std": lambda *given, **named: ops.power(_variance(*given, **named), 0.5),
        "linalg_vector_norm": _norm,
        "softplus": lambda x, beta=1, threshold=20: ops.softplus(x, beta, threshold),
        "log_sigmoid_forward": lambda x: (-ops.softplus(-x),),
        "mish": lambda x: x * ops.softplus(x).map("tanh"),
        "gelu": ops.gelu,
        "elu": ops.elu,
        "celu": ops.celu,
        "leaky_relu": lambda x, slope=0.01: ops.leaky_relu(x, slope),
        "rrelu_with_noise": _rrelu,
        "_prelu_kernel": ops.leaky_relu,
        "hardtanh": lambda x, low=-1, high=1: ops.clamp(x, low, high),
        "clamp": ops.clamp,
        "clamp_min": ops.clamp,
        "clamp_max": lambda x, high: ops.clamp(x, None, high),
        "where": ops.where,
        "constant_pad_nd": _pad,
        "native_layer_norm": layer_norm,
        **dict.fromkeys(("native_batch_norm", "_native_batch_norm_legit_no_training"), _batch_norm),
    }
