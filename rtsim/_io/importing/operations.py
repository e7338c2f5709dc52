"""Operations that torch and ONNX share, in terms of those that the graph has."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from ..._graph import nodes
from ..._graph.functions import SELU_ALPHA, SELU_SCALE
from .simplify import LEAST_THRESHOLD
from .trace import Symbols, Unsupported, Value, call

# Whole powers up to this one are products, and so stay polynomial.
_LARGEST_POWER = 16
MOST_UNKNOWNS, _MOST_MINORS = 16, 6


def _is_about(value: Any, wanted: float) -> bool:
    """ONNX keeps its settings in float32."""
    return bool(np.allclose(value, wanted, rtol=1e-7, atol=0))


def relu(x: Symbols) -> Symbols:
    return x.map("relu")


def leaky_relu(x: Symbols, slope: Value) -> Value:
    if not isinstance(slope, Symbols) and _is_about(slope, 0.01):
        return x.map("leaky_relu")
    return relu(x) - relu(-x) * slope


def elu(x: Symbols, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Symbols:
    """`input_scale` acts below zero alone."""
    if input_scale != 1:
        below = (-input_scale * relu(-x)).map("elu" if input_scale > 0 else "expm1")
        return scale * (relu(x) + alpha * below)
    if _is_about(alpha, SELU_ALPHA) and _is_about(scale, SELU_SCALE):
        return x.map("selu")
    plain = x.map("elu")
    return scale * (plain if alpha == 1 else alpha * plain + (1 - alpha) * relu(x))


def celu(x: Symbols, alpha: float = 1) -> Symbols:
    if alpha < 0:
        return elu(x, alpha, input_scale=1 / alpha)
    return alpha * (x * (1 / alpha)).map("elu")


def softplus(x: Symbols, beta: float = 1, threshold: float = math.inf) -> Symbols:
    if threshold < LEAST_THRESHOLD:
        raise Unsupported(f"jumps at its threshold of {threshold:g}; use the default of 20")
    return (beta * x).map("softplus") * (1 / beta)


def gelu(x: Symbols, approximate: str = "none") -> Symbols:
    if approximate == "none":
        return x.map("gelu")
    return x * (math.sqrt(8 / math.pi) * (x + 0.044715 * (x * (x * x)))).map("sigmoid")


def _bounded(name: str, x: Value, bound: Value, absent: float) -> Value:
    """Entries whose bound is infinite are left alone, so that the proofs meet no infinity."""
    if bound is None or isinstance(bound, Symbols) or not np.any(free := np.equal(bound, absent)):
        return x if bound is None else call(name, x, bound)
    return where(free, x, call(name, x, np.where(free, 0, bound)))


def clamp(x: Value, low: Value = None, high: Value = None) -> Value:
    return _bounded("minimum", _bounded("maximum", x, low, -math.inf), high, math.inf)


def power(x: Value, exponent: Value) -> Value:
    if isinstance(exponent, Symbols) or np.ptp(exponent):
        return call("power", x, exponent)
    x, number = x + np.zeros(np.shape(exponent)), float(np.ravel(exponent)[0])
    if abs(number) != 0.5 and not (number.is_integer() and abs(number) <= _LARGEST_POWER):
        return call("power", x, number)
    if number < 0:
        return call("reciprocal", power(x, -number))
    if number < 2:
        return call("sqrt", x) if number == 0.5 else x if number else np.ones(x.shape)
    root = power(x, number // 2)
    return x * (root * root) if number % 2 else root * root


def divide(a: Value, b: Value) -> Value:
    return call("divide", a, b)


def sign(x: Value) -> Value:
    return call("greater", x, 0) - call("greater", 0, x)


def lerp(a: Value, b: Value, weight: Value) -> Value:
    return (1 - weight) * a + weight * b


def _as_rows(x: Symbols, axes: Iterable[int] | None, keep: bool) -> tuple[Symbols, list[int]]:
    """With some axes, or with None all, joined as the last; and the shape of their reduction."""
    chosen = sorted({axis % x.ndim for axis in (range(x.ndim) if axes is None else axes) if x.ndim})
    rest = [size for axis, size in enumerate(x.shape) if axis not in chosen]
    rows = x.moved(np.moveaxis, chosen, range(len(rest), x.ndim)).reshape((*rest, -1))
    return rows, [
        1 if axis in chosen else size for axis, size in enumerate(x.shape)
    ] if keep else rest


def extreme(name: str, x: Symbols, axes: Iterable[int] | None, keep: bool) -> Symbols:
    rows, shape = _as_rows(x, axes, keep)
    return rows.by_rows(partial(nodes.fold, name)).reshape(shape)


def softmax(x: Symbols, axis: int) -> Symbols:
    return x.moved(np.swapaxes, axis, -1).by_rows(nodes.softmax).moved(np.swapaxes, axis, -1)


def log_softmax(x: Symbols, axis: int) -> Symbols:
    lowered = x - extreme("maximum", x, [axis], True)
    return lowered - total(lowered.map("exp"), [axis], True).map("log")


def solve(A: Value, B: Value) -> Value:
    """X with ``A X = B``, for stacks of matrices."""
    if not isinstance(A, Symbols):
        return matmul(np.linalg.inv(A), B)
    if (n := A.shape[-1]) > MOST_UNKNOWNS:
        raise Unsupported(f"has {n} unknowns, and the most is {MOST_UNKNOWNS}")
    columns = A.trace.symbols(B).numbers.swapaxes(-1, -2)
    matrices = A.numbers.reshape(*A.shape[:-2], 1, n * n)
    batch = np.broadcast_shapes(matrices.shape[:-1], columns.shape[:-1])
    both = [np.broadcast_to(part, (*batch, part.shape[-1])) for part in (matrices, columns)]
    systems = Symbols(A.trace, np.concatenate(both, -1))
    return systems.by_rows(lambda row: nodes.solve(row[:-n], row[-n:])).moved(np.swapaxes, -1, -2)


def cholesky(A: Symbols) -> Symbols:
    """The lower factor, for stacks of matrices. It is NaN where there is none."""
    if (n := A.shape[-1]) > MOST_UNKNOWNS:
        raise Unsupported(f"has {n} rows, and the most is {MOST_UNKNOWNS}")
    lower = A.trace.symbols(np.zeros(A.shape)).numbers.copy()
    for k in range(n):
        root = A[..., :1, 0].map("sqrt")
        column = divide(A[..., 1:, 0], root)
        lower[..., k:, k] = np.concatenate([root.numbers, column.numbers], -1)
        A = A[..., 1:, 1:] - column[..., :, None] * column[..., None, :]
    return Symbols(A.trace, lower)


def determinant(A: Symbols) -> Value:
    """By minors, which has no pivot that could vanish."""
    if (n := A.shape[-1]) > _MOST_MINORS:
        raise Unsupported(f"has {n} rows, and the most is {_MOST_MINORS}")
    if n == 1:
        return A[..., 0, 0]
    others = np.array([np.delete(np.arange(n), column) for column in range(n)])
    minors = determinant(A[..., 1:, :][..., others].moved(np.swapaxes, -2, -3))
    return total((-1.0) ** np.arange(n) * (A[..., 0, :] * minors), [-1], False)


def total(x: Symbols, axes: Iterable[int] | None, keep: bool, is_mean: bool = False) -> Symbols:
    """The sum or the mean over some axes, or with None over all."""
    rows, shape = _as_rows(x, axes, keep)
    return rows.mapped(np.ones((1, rows.shape[-1])) / (rows.shape[-1] if is_mean else 1)).reshape(
        shape
    )


def _is_fixed(value: Value) -> bool:
    return not isinstance(value, Symbols) or value.is_fixed


def _stacked_products(a: Value, b: Value) -> Symbols:
    """One by one, so that each is a layer, which is dropped if no result needs it."""
    trace = a.trace if isinstance(a, Symbols) else b.trace
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])

    def matrix(value: Value, index: tuple[int, ...]) -> Value:
        own = index[len(index) - value.ndim + 2 :]
        return value[tuple(i % size for i, size in zip(own, value.shape, strict=False))]

    found = [trace.symbols(matmul(matrix(a, i), matrix(b, i))).numbers for i in np.ndindex(stack)]
    return Symbols(trace, np.reshape(found, (*stack, a.shape[-2], b.shape[-1])))


def matmul(a: Value, b: Value) -> Any:
    """As NumPy's."""
    if not isinstance(a, Symbols) and not isinstance(b, Symbols):
        return a @ b
    if isinstance(a, Symbols) and b.ndim <= 2 and _is_fixed(b):
        return a.mapped(b.T) if b.ndim == 2 else a.mapped(b[None])[..., 0]
    if a.ndim <= 2 and _is_fixed(a):
        if b.ndim == 1:
            return b.mapped(a) if a.ndim == 2 else b.mapped(a[None])[0]
        found = b.moved(np.swapaxes, -1, -2).mapped(a if a.ndim == 2 else a[None])
        return found.moved(np.swapaxes, -1, -2) if a.ndim == 2 else found[..., 0]
    if min(a.ndim, b.ndim) >= 2 and any(
        _is_fixed(m) and math.prod(m.shape[-2:]) > 8 for m in (a, b)
    ):
        return _stacked_products(a, b)
    if b.ndim == 1:
        return total(a * b, [-1], False)
    return total(a[..., None] * (b if a.ndim == 1 else b[..., None, :, :]), [-2], False)


def affine_norm(x: Symbols, mean: Any, variance: Any, eps: float, gain: Any, shift: Any) -> Symbols:
    """Batch norm with stored statistics, for channels on the second axis."""
    shape = (-1,) + (1,) * (len(x.shape) - 2)
    factor = divide(1 if gain is None else gain, call("sqrt", variance + eps))
    offset = (0 if shift is None else shift) - mean * factor
    found: Symbols = x * factor.reshape(shape) + offset.reshape(shape)
    return found


def layer_norm(
    x: Symbols, axes: range, eps: float, gain: Value, shift: Value, bounded: bool
) -> Value:
    """`bounded` adds a clamp that changes no value, but shows the proofs that it is bounded."""
    centred = x - total(x, axes, True, is_mean=True)
    found = centred * power(total(centred * centred, axes, True, is_mean=True) + eps, -0.5)
    bound = math.sqrt(math.prod(x.shape[axis] for axis in axes))
    found = clamp(found, -bound, bound) if bounded else found
    found = found if gain is None else found * gain
    return found if shift is None else found + shift


def where(condition: Value, a: Value, b: Value) -> Value:
    if isinstance(condition, Symbols):
        return condition.map("where", a, b)
    trace = a.trace if isinstance(a, Symbols) else b.trace
    return Symbols(trace, np.where(condition, trace.symbols(a).numbers, trace.symbols(b).numbers))


def norm(order: float, x: Symbols, axes: Any, keep: bool) -> Value:
    if order not in (1, 2):
        raise Unsupported(f"has the order {order:g}, not 1 or 2")
    return power(total(x * x if order == 2 else x.map("abs"), axes, keep), 1 / order)


def sinh(x: Symbols) -> Value:
    return 0.5 * (x.map("expm1") - (-x).map("expm1"))


def cosh(x: Symbols) -> Value:
    return 0.5 * (x.map("exp") + (-x).map("exp"))


def atanh(x: Symbols) -> Value:
    return 0.5 * (x.map("log1p") - (-x).map("log1p"))


def asinh(x: Symbols) -> Value:
    """``log(x + √(1 + x²))`` would cancel below zero."""
    square = x * x
    found = (x.map("abs") + divide(square, 1 + (1 + square).map("sqrt"))).map("log1p")
    return where(call("greater", x, 0), found, -found)


def hypot(a: Value, b: Value) -> Value:
    return call("sqrt", a * a + b * b)


def _cosine_of_arcsine(x: Symbols) -> Value:
    return ((1 - x) * (1 + x)).map("sqrt")


def asin(x: Symbols) -> Value:
    return x.map("atan2", _cosine_of_arcsine(x))


def acos(x: Symbols) -> Value:
    return call("atan2", _cosine_of_arcsine(x), x)


def erfc(x: Symbols) -> Value:
    return 2 * (-math.sqrt(2) * x).map("normal_cdf")


def ceil(x: Symbols) -> Symbols:
    return -(-x).map("floor")


def truncated(x: Symbols) -> Value:
    return where(call("greater", 0, x), ceil(x), x.map("floor"))


def rounded(x: Symbols) -> Value:
    """Halves go to the even neighbour."""
    nearest = (x + 0.5).map("floor")
    return nearest - call("equal", remainder(x, 2), 0.5)


def remainder(a: Value, b: Value, truncates: bool = False) -> Value:
    """With the sign of b, or if it `truncates` that of a."""
    quotient = divide(a, b)
    return a - b * (truncated(quotient) if truncates else quotient.map("floor"))
