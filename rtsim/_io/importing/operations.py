"""Operations that torch and ONNX share, in terms of those that the graph has."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..._graph import nodes
from ..._graph.activations import SELU_ALPHA, SELU_SCALE
from .trace import Opaque, Symbols, Unsupported, Value

# Above this, softplus is its argument to within 3e-7.
_LEAST_THRESHOLD = 15
# Subtracting a larger bound would cost the digits of what lies within it.
_SMALL_BOUND, _LARGEST_POWER = 100, 16


def _is_about(value: Any, wanted: float) -> bool:
    """ONNX keeps its settings in float32."""
    return bool(np.allclose(value, wanted, rtol=1e-7, atol=0))


def relu(x: Symbols) -> Symbols:
    return x.activated("relu")


def leaky_relu(x: Symbols, slope: Value) -> Value:
    if not isinstance(slope, Symbols) and _is_about(slope, 0.01):
        return x.activated("leaky_relu")
    return relu(x) - relu(-x) * slope


def elu(x: Symbols, alpha: float, scale: float = 1) -> Symbols:
    if _is_about(alpha, SELU_ALPHA) and _is_about(scale, SELU_SCALE):
        return x.activated("selu")
    own = x.activated("elu")
    return scale * (own if alpha == 1 else alpha * own + (1 - alpha) * relu(x))


def celu(x: Symbols, alpha: float = 1) -> Symbols:
    return alpha * (x * (1 / alpha)).activated("elu")


def softplus(x: Symbols, beta: float = 1, threshold: float = math.inf) -> Symbols:
    if threshold < _LEAST_THRESHOLD:
        raise Unsupported(f"jumps at its threshold of {threshold:g}; use the default of 20")
    return (beta * x).activated("softplus") * (1 / beta)


def gelu(x: Symbols, approximate: str = "none") -> Symbols:
    if approximate == "none":
        return x.activated("gelu")
    return x * (math.sqrt(8 / math.pi) * (x + 0.044715 * (x * (x * x)))).activated("sigmoid")


def erf(x: Symbols) -> Symbols:
    return 2 * (math.sqrt(2) * x).activated("normal_cdf") - 1


def _is_small(bound: Value) -> bool:
    return not isinstance(bound, Symbols) and bool(np.abs(bound).max() <= _SMALL_BOUND)


def _is_absent(bound: Value, side: int) -> bool:
    """Exporters write a missing bound as the largest float."""
    return bound is None or (
        not isinstance(bound, Symbols) and bool(np.all(side * np.asarray(bound, float) > 3e38))
    )


def maximum(a: Value, b: Value) -> Symbols:
    x, bound = (a, b) if isinstance(a, Symbols) else (b, a)
    found: Symbols = relu(x - bound) + bound if _is_small(bound) else x + relu(bound - x)
    return found


def minimum(a: Value, b: Value) -> Symbols:
    x, bound = (a, b) if isinstance(a, Symbols) else (b, a)
    found: Symbols = bound - relu(bound - x) if _is_small(bound) else x - relu(x - bound)
    return found


def clamp(x: Value, low: Value = None, high: Value = None) -> Value:
    """With small bounds, in a form whose range the proofs can see."""
    x = x if _is_absent(low, -1) else maximum(x, low)
    return x if _is_absent(high, 1) else minimum(x, high)


def power(x: Value, exponent: Value) -> Value:
    if isinstance(exponent, Symbols):
        logarithm = x.activated("log") if isinstance(x, Symbols) else np.log(x)
        return (exponent * logarithm).activated("exp")
    if np.ptp(exponent):
        raise Unsupported("has exponents that differ from entry to entry")
    number = float(np.ravel(exponent)[0])
    if not number.is_integer():
        return (number * x.activated("log")).activated("exp")
    if not 0 <= number <= _LARGEST_POWER:
        half = ((number // 2) * (x * x).activated("log")).activated("exp")
        return x * half if number % 2 else half
    if number < 2:
        return x if number else np.ones(x.shape)
    root = power(x, number // 2)
    return x * (root * root) if number % 2 else root * root


def divide(a: Value, b: Value) -> Value:
    return a * (power(b, -1) if isinstance(b, Symbols) else 1 / np.asarray(b, float))


def lerp(a: Value, b: Value, weight: Value) -> Value:
    return (1 - weight) * a + weight * b


def total(x: Symbols, axes: Iterable[int] | None, keep: bool, is_mean: bool = False) -> Symbols:
    """The sum or the mean over some axes, or with None over all."""
    rank = len(x.shape)
    summed = sorted({axis % rank for axis in (range(rank) if axes is None else axes) if rank})
    rest = [size for axis, size in enumerate(x.shape) if axis not in summed]
    rows = x.moved(np.moveaxis, summed, range(len(rest), rank)).moved(np.reshape, (*rest, -1))
    found = rows.mapped(np.ones((1, rows.shape[-1])) / (rows.shape[-1] if is_mean else 1))
    kept = [1 if axis in summed else size for axis, size in enumerate(x.shape)]
    return found.moved(np.reshape, kept if keep else rest)


def matmul(a: Value, b: Value) -> Symbols:
    """As NumPy's."""
    if not isinstance(b, Symbols) and b.ndim <= 2:
        found: Symbols = a.mapped(np.atleast_2d(b.T))
        return found if b.ndim == 2 else found.moved(np.squeeze, -1)
    if not isinstance(a, Symbols) and a.ndim <= 2:
        if len(b.shape) == 1:
            return matmul(b, a.T)
        found = matmul(b.moved(np.swapaxes, -1, -2), a.T)
        return found.moved(np.swapaxes, -1, -2) if a.ndim == 2 else found
    trace = a.trace if isinstance(a, Symbols) else b.trace
    a, b = trace.symbols(a), trace.symbols(b)
    if len(b.shape) == 1:
        return total(a * b, [-1], False)
    columns = b if len(a.shape) == 1 else b.moved(np.expand_dims, -3)
    return total(a.moved(np.expand_dims, -1) * columns, [-2], False)


def affine_norm(x: Symbols, mean: Any, variance: Any, eps: float, gain: Any, shift: Any) -> Symbols:
    """Batch norm with stored statistics, for channels on the second axis."""
    shape = (-1,) + (1,) * (len(x.shape) - 2)
    factor = (1 if gain is None else gain) / np.sqrt(variance + eps)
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


def _same_blend(a: nodes.Node, b: nodes.Node) -> bool:
    one, other = nodes.as_blend(a), nodes.as_blend(b)
    return one is not None and one == other


def where(condition: Value, a: Value, b: Value) -> Value:
    """A choice is taken only if its branches meet where it switches."""
    if not isinstance(condition, Symbols):
        trace = a.trace if isinstance(a, Symbols) else b.trace
        return Symbols(trace, np.where(condition, *(trace.symbols(own).numbers for own in (a, b))))
    trace, forms = condition.trace, condition.trace.forms

    def rule(choice: nodes.Node, one: nodes.Node, other: nodes.Node) -> nodes.Node:
        if one is other or _same_blend(one, other):
            return one
        test, places = (
            (choice.sources[0], choice.indices)
            if isinstance(choice, nodes.Gather)
            else (choice, ...)
        )
        if isinstance(test, Opaque) and test.margin is not None and len(choice.sources) < 2:
            margin = Symbols(trace, test.margin.numbers.ravel()[places])
            form, gap = forms(margin.node), forms(one).plus(forms(other), -1)
            if (ratio := gap.ratio_to(form)) is not None:
                return (trace.symbols(other) + ratio * relu(margin)).node
            # torch's softplus is its own argument above a threshold.
            if smooth := forms(other).as_scaled("softplus"):
                argument = forms(smooth[0].sources[0])
                scale = argument._replace(bias=0 * form.bias).ratio_to(
                    form._replace(bias=0 * form.bias)
                )
                factors = forms(one).ratio_to(argument)
                if scale is not None and factors is not None and np.allclose(factors, smooth[1]):
                    threshold = argument.bias - scale * form.bias
                    if (scale >= 0).all() and (threshold >= _LEAST_THRESHOLD)[scale > 0].all():
                        return other
        raise Unsupported("chooses between values that do not meet where it switches")

    return trace.each(rule, condition, a, b)
