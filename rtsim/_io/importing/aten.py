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
# They are linear in their floats, so torch itself gives their matrices.
LINEAR = {"cumsum", "index_add", "scatter_add", "trace", "avg_pool1d", "avg_pool2d"}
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
    quotient = ops.divide(a, b)
    if rounding_mode is None:
        return quotient
    return quotient.map("floor") if rounding_mode == "floor" else ops.truncated(quotient)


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


def _solve_triangular(
    A: Value, B: Value, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    n = A.shape[-1]
    kept = np.tri(n, k=-unitriangular, dtype=bool)
    kept, unit = kept.T if upper else kept, np.eye(n) * unitriangular
    A = ops.where(kept, A, unit) if isinstance(A, Symbols) else np.where(kept, A, unit)
    return ops.solve(A, B) if left else _transposed(ops.solve(_transposed(A), _transposed(B)))


def _transposed(A: Value, *axes: int) -> Value:
    axes = axes or (-1, -2)
    return A.moved(np.swapaxes, *axes) if isinstance(A, Symbols) else A.swapaxes(*axes)


def _cholesky(A: Symbols, *, upper: bool = False, **_: Any) -> Value:
    return (_transposed(ops.cholesky(_transposed(A))) if upper else ops.cholesky(A),)


def _cholesky_solve(B: Value, L: Value, upper: bool = False) -> Value:
    first = _solve_triangular(_transposed(L) if upper else L, B, upper=False)
    return _solve_triangular(L if upper else _transposed(L), first, upper=True)


def _group_norm(x: Symbols, gain: Value, shift: Value, *settings: Any) -> Value:
    batch, channels, _, groups, eps = settings
    found = ops.layer_norm(x.reshape((batch, groups, -1)), range(-1, 0), eps, None, None, False)
    found = found.reshape((batch, channels, -1))
    found = found if gain is None else found * gain[:, None]
    return ((found if shift is None else found + shift[:, None]).reshape(x.shape),)


def _trilinear(*given: Any) -> Value:
    """The product of three tensors, each with some axes added, summed over some."""
    a, b, c = (
        value.moved(np.expand_dims, axes)
        if isinstance(value, Symbols)
        else np.expand_dims(value, axes)
        for value, axes in zip(given[:3], given[3:6], strict=True)
    )
    return ops.total(a * c * b, given[6], False)


def _convolution(x: Value, weight: Value, bias: Value, *settings: Any) -> Value:
    """torch finds what each tap reads, by convolving the symbols' numbers with unit kernels."""
    *geometry, groups = settings
    trace = next(part.trace for part in (x, weight, bias) if isinstance(part, Symbols))
    is_transposed, (batch, channels, *sizes), kernel = geometry[3], x.shape, weight.shape[2:]
    units = torch.eye(taps := math.prod(kernel), dtype=torch.float64).reshape(taps, 1, *kernel)
    zero = trace.symbols(0.0).numbers
    numbers = torch.tensor(trace.symbols(x).numbers - zero, dtype=torch.float64)
    read = torch.ops.aten.convolution(
        numbers.reshape(-1, 1, *sizes), units.transpose(0, int(is_transposed)), None, *geometry, 1
    )
    patches = Symbols(trace, read.round().long().numpy() + zero)
    rows = weight.reshape((groups, weight.shape[0] // groups, -1))
    if is_transposed:
        by_tap = rows.reshape((groups, channels // groups, -1, taps))
        rows = _transposed(by_tap, 1, 2).reshape((groups, -1, channels // groups * taps))
    found = ops.matmul(rows, patches.reshape((batch, groups, rows.shape[-1], -1)))
    found = found.reshape((batch, -1, *read.shape[2:]))
    return found if bias is None else found + bias.reshape((-1, *[1] * len(kernel)))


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
        "linalg_solve_triangular": _solve_triangular,
        "linalg_cholesky_ex": _cholesky,
        "cholesky_solve": _cholesky_solve,
        "_linalg_det": lambda A: (ops.determinant(A),),
        "_trilinear": _trilinear,
        "prod": lambda x, axes=None, keepdim=False, dtype=None: _extreme("multiply")(
            x, axes, keepdim
        ),
        "any": lambda x, *rest, **named: _extreme("maximum")(_as_truth(x), *rest, **named),
        "all": lambda x, *rest, **named: _extreme("minimum")(_as_truth(x), *rest, **named),
        "isnan": lambda x: 1 - call("equal", x, x),
        **{
            name: getattr(ops, name) for name in ("asin", "acos", "asinh", "atanh", "erfc", "hypot")
        },
        "ceil": ops.ceil,
        "trunc": ops.truncated,
        "round": lambda x, decimals=0: ops.divide(ops.rounded(x * 10.0**decimals), 10.0**decimals),
        "remainder": ops.remainder,
        "fmod": partial(ops.remainder, truncates=True),
        "floor_divide": partial(_divide, rounding_mode="floor"),
        "convolution": _convolution,
        "_cdist_forward": lambda a, b, order, _: ops.norm(
            order, a[..., None, :] - b[..., None, :, :], [-1], False
        ),
        "exp2": lambda x: call("power", 2, x),
        "var_mean": lambda x, axes=None, **named: (
            _variance(x, axes, **named),
            _total(True)(x, axes, named.get("keepdim", False)),
        ),
        "_safe_softmax": lambda x, axis, dtype=None: ops.softmax(x, axis),
        "native_group_norm": _group_norm,
        # What autograd calls, where torch's own decomposition has a needless choice or none exists.
        "tanh_backward": lambda weights, y: weights * (1 - y * y),
        "sigmoid_backward": lambda weights, y: weights * (y * (1 - y)),
        "softplus_backward": lambda weights, x, beta, threshold: (
            weights * call("sigmoid", beta * x)
        ),
        "threshold_backward": lambda weights, x, threshold: weights * call("step", x - threshold),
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
