"""What each of torch's operators does to symbols.

Views need no entry, an in-place operator goes by its plain twin, and any other that torch can
decompose into these is decomposed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import operations as ops
from .trace import Symbols, Unsupported, Value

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
# Whether the first operand is the larger where each holds.
COMPARISONS = {"gt": True, "ge": True, "lt": False, "le": False}


def _product_plus(bias: Value, a: Value, b: Value, *, beta: float = 1, alpha: float = 1) -> Value:
    product = ops.matmul(a, b) if isinstance(a, Symbols) or isinstance(b, Symbols) else a @ b
    return alpha * product + beta * bias


def _divide(a: Value, b: Value, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode:
        raise Unsupported("rounds")
    return ops.divide(a, b)


def _elu(x: Symbols, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if input_scale != 1:
        return scale * (ops.relu(x) + alpha * (-input_scale * ops.relu(-x)).activated("elu"))
    return ops.elu(x, alpha, scale)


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
    return ops.divide(squares, count - (1 if correction is None else correction))


def _total(is_mean: bool) -> Callable[..., Value]:
    return lambda x, axes=None, keepdim=False, dtype=None: ops.total(
        x, axes or None, keepdim, is_mean
    )


def _norm(x: Symbols, order: float = 2, axes: Any = None, keepdim: bool = False, **_: Any) -> Value:
    if order not in (1, 2):
        raise Unsupported(f"has the order {order:g}, not 1 or 2")
    terms = x * x if order == 2 else x.activated("abs")
    return ops.power(ops.total(terms, axes or None, keepdim), 1 / order)


def _pad(x: Symbols, widths: list[int], value: float = 0) -> Value:
    pairs = [(0, 0)] * (len(x.shape) - len(widths) // 2) + np.reshape(widths, (-1, 2))[
        ::-1
    ].tolist()
    filler = x.trace.symbols(value).numbers
    return x.moved(lambda numbers: np.pad(numbers, pairs, constant_values=filler))


def _activation(name: str) -> Callable[..., Value]:
    return lambda x: x.activated(name)


def rules(bounded_norms: bool) -> dict[str, Callable[..., Value]]:
    def layer_norm(x: Symbols, shape: list[int], gain: Value, shift: Value, eps: float) -> Value:
        return (ops.layer_norm(x, range(-len(shape), 0), eps, gain, shift, bounded_norms),)

    plain = ("tanh", "sigmoid", "relu", "silu", "exp", "abs", "log")
    return {name: _activation(name) for name in plain} | {
        "add": lambda a, b, alpha=1: a + b * alpha,
        "sub": lambda a, b, alpha=1: a - b * alpha,
        "rsub": lambda a, b, alpha=1: b - a * alpha,
        "mul": lambda a, b: a * b,
        "neg": lambda x: -x,
        "div": _divide,
        "reciprocal": lambda x: ops.power(x, -1),
        "pow": ops.power,
        "sqrt": lambda x: ops.power(x, 0.5),
        "rsqrt": lambda x: ops.power(x, -0.5),
        "log1p": lambda x: (x + 1).activated("log"),
        "expm1": lambda x: x.activated("exp") - 1,
        "erf": ops.erf,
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
        "mish": lambda x: x * ops.softplus(x).activated("tanh"),
        "gelu": ops.gelu,
        "elu": _elu,
        "celu": ops.celu,
        "leaky_relu": lambda x, slope=0.01: ops.leaky_relu(x, slope),
        "_prelu_kernel": ops.leaky_relu,
        "hardtanh": lambda x, low=-1, high=1: ops.clamp(x, low, high),
        "clamp": ops.clamp,
        "clamp_min": ops.clamp,
        "clamp_max": lambda x, high: ops.clamp(x, None, high),
        "maximum": ops.maximum,
        "minimum": ops.minimum,
        "where": ops.where,
        "constant_pad_nd": _pad,
        "native_layer_norm": layer_norm,
        **dict.fromkeys(("native_batch_norm", "_native_batch_norm_legit_no_training"), _batch_norm),
    }
