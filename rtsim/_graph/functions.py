"""The one table of elementwise functions.

A row and its kernel in csrc/ops/kernels.h are all that a function needs: derivatives, enclosures,
embeddings, the importers and the exporters read this table, and so does the build.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from math import inf
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError
from .._validation import describe
from .activations import Activation, ActivationLike

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
Pair = tuple[float, float]
Rule = Callable[..., Any]


class Bounds(NamedTuple):
    """They hold for all arguments. Irrational ones are rounded outward."""

    values: Pair = (-inf, inf)
    slopes: Pair = (-inf, inf)
    # The slopes at minus and plus infinity, if σ stays within a constant of such a broken line.
    far_slopes: Pair | None = None
    # Holds σ minus that line.
    gap: Pair = (-inf, inf)


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    arity: int
    # From the nodes of the value and the operands, the slope by each operand: a node, a number,
    # or None where the function is constant between jumps. It is P(value) if this is left out.
    partials: Rule | None = None
    _: KW_ONLY
    # The polynomial with σ' = P(σ), and σ(0).
    P: tuple[float, ...] = ()
    at_zero: float | None = None
    # In place of `partials` for series and embeddings, which need finitely many functions.
    closed_partials: Rule | None = None
    # The same function by others that have addition theorems, for exact analysis.
    exact_form: Rule | None = None
    # (c, k, sign): the function is c + k x + g(x), with g(-x) = sign g(x).
    parity: tuple[float, float, int] | None = None
    # Whether a network may name it; whether it has a kink or a jump; whether a slope is infinite.
    is_activation: bool = False
    is_kinked: bool = False
    is_singular: bool = False
    # A kinked function by its smooth branches. Before the operands, the rule takes a function that
    # it calls once, to get 1 where a node is positive and else 0.
    branches: Rule | None = None
    # From the operands' intervals: whether it is defined, and whether it crosses a branch cut.
    domain: Rule | None = None
    cut: Rule | None = None
    bounds: Bounds | None = Bounds()  # noqa: RUF009
    # A bound on the second derivative's size; infinite if it is only convex or concave throughout.
    curvature: float | None = None
    # Its value on python-flint's balls, if it is monotone in each operand within its domain.
    ball: Rule | None = None
    # Otherwise, a bound from above, from the operand's interval.
    ceiling: Rule | None = None
    # A name, or a rule whose first argument is the library. ATen's name is the last part of
    # torch's, and the name that a file stores is the row's.
    torch: str | Rule | None = None
    sympy: str | Rule | None = None
    onnx: str | None = None
    custom: Activation | None = None

    @property
    def activation(self) -> ActivationLike:
        return self.custom or self.name

    @property
    def is_jump(self) -> bool:
        values, slopes, *_ = self.bounds or Bounds()
        return self.is_kinked and (values == (0, 1) or slopes == (0, inf))

    def __reduce__(self) -> tuple[Any, ...]:
        return function_of, (self.activation,)


def _bounded(values: Pair, slopes: Pair) -> Bounds:
    return Bounds(values, slopes, (0, 0), values)


def _like_relu(least: float, slopes: Pair, gap: Pair) -> Bounds:
    return Bounds((least, inf), slopes, (0, 1), gap)


def _bell(x: Any) -> Any:
    """The slope of the sigmoid, in a form that does not round to zero where that saturates."""
    return x.map("sigmoid") * (-x).map("sigmoid")


def _normal_density(x: Any) -> Any:
    return (2 * math.pi) ** -0.5 * (-0.5 * (x * x)).map("exp")


def _elu_slope(x: Any) -> Any:
    return (-(-x).map("relu")).map("exp")


def _below_zero(lower: Rule) -> Rule:
    """The branches of a function that is x above zero."""
    return lambda is_positive, x: is_positive(x).map("where", x, lower(x))


def _by_order(is_positive: Rule, a: Any, b: Any, if_greater: Any, otherwise: Any) -> Any:
    """The last term lets a NaN in either operand through."""
    return is_positive(gap := a - b).map("where", if_greater, otherwise) + gap.map("zero")


def _selu_branches(is_positive: Rule, x: Any) -> Any:
    return SELU_SCALE * is_positive(x).map("where", x, SELU_ALPHA * x.map("expm1"))


def _floor_branches(is_positive: Rule, x: Any) -> Any:
    """The even steps and the odd ones, each of which goes on for half a step past its ends."""
    even, odd = (2 * (0.5 * x + shift).map("floor") for shift in (0.25, -0.25))
    by_parity = is_positive((math.pi * x).map("sin")).map("where", even, odd + 1)
    return x.map("floor").map("equal", x).map("where", x, by_parity)


def _elu_ball(x: Any, alpha: float = 1) -> Any:
    return x if x > 0 else x.expm1() * alpha


def _elu_in_sympy(s: Any, x: Any, alpha: float = 1) -> Any:
    return s.Max(x, 0) + s.number(alpha) * s.expm1(s.Min(x, 0))


def _silu_slope(y: Any, x: Any) -> Any:
    return (gate := x.map("sigmoid")) + y * (1 - gate)


def _by_half_tangent(x: Any, numerator: Rule) -> Any:
    t = (0.5 * x).map("tan")
    return numerator(t) * (1 + t * t).map("reciprocal")


def _angle_partials(_: Any, y: Any, x: Any) -> Any:
    return x * (inverse := (x * x + y * y).map("reciprocal")), -y * inverse


def _choice_partials(is_first: Any) -> Any:
    return is_first, 1 - is_first


def _comparison_in_sympy(relation: str) -> Rule:
    return lambda s, a, b: s.Piecewise((1, getattr(s, relation)(a, b)), (0, True))


# A row's place is its kernel's number. At a kink, the slope is that on the left.
# fmt: off
_ROWS = (
    Function("identity", 1, lambda y, x: 1, P=(1,), at_zero=0, is_activation=True,
             bounds=Bounds((-inf, inf), (1, 1), (1, 1), (0, 0)), ball=lambda x: x,
             torch=lambda t, x: x, sympy=lambda s, x: x),
    Function("zero", 1, P=(0,), at_zero=0, is_activation=True, bounds=_bounded((0, 0), (0, 0)),
             torch=lambda t, x: t.zeros_like(x), sympy=lambda s, x: s.number(0)),
    Function("one", 1, P=(0,), at_zero=1, is_activation=True, bounds=_bounded((1, 1), (0, 0)),
             torch=lambda t, x: t.ones_like(x), sympy=lambda s, x: s.number(1)),
    Function("tanh", 1, lambda y, x: 4 * _bell(2 * x), P=(1, 0, -1), at_zero=0, is_activation=True,
             bounds=_bounded((-1, 1), (0, 1)), ball=lambda x: x.tanh(),
             torch="tanh", sympy="tanh", onnx="Tanh", curvature=0.77),
    Function("sigmoid", 1, lambda y, x: _bell(x), P=(0, 1, -1), at_zero=0.5, is_activation=True,
             bounds=_bounded((0, 1), (0, 0.25)), ball=lambda x: ((x / 2).tanh() + 1) / 2,
             torch="sigmoid", sympy=lambda s, x: 1 / (1 + s.exp(-x)), onnx="Sigmoid",
             curvature=0.0963),
    Function("softplus", 1, lambda y, x: x.map("sigmoid"), parity=(0, 0.5, 1), is_activation=True,
             bounds=_like_relu(0, (0, 1), (0, 0.6932)),
             ball=lambda x: x.max(0) + (-abs(x)).exp().log1p(),
             # torch's default threshold of 20 would be off by 2e-9.
             torch=lambda t, x: t.nn.functional.softplus(x, threshold=40),
             sympy=lambda s, x: s.log(1 + s.exp(x)), onnx="Softplus", curvature=0.25),
    Function("relu", 1, lambda y, x: x.map("step"), is_activation=True, is_kinked=True,
             bounds=_like_relu(0, (0, 1), (0, 0)), ball=lambda x: x.max(0),
             branches=_below_zero(lambda x: x.map("zero")),
             torch="relu", sympy=lambda s, x: s.Max(x, 0), onnx="Relu"),
    Function("leaky_relu", 1, lambda y, x: 0.99 * x.map("step") + 0.01,
             is_activation=True, is_kinked=True, ball=lambda x: x.max(x * 0.01),
             bounds=Bounds((-inf, inf), (0.01, 1), (0.01, 1), (0, 0)),
             branches=_below_zero(lambda x: 0.01 * x),
             torch="nn.functional.leaky_relu", sympy=lambda s, x: s.Max(x, x / 100)),
    Function("elu", 1, lambda y, x: _elu_slope(x), is_activation=True, is_kinked=True,
             bounds=_like_relu(-1, (0, 1), (-1, 0)), ball=_elu_ball,
             branches=_below_zero(lambda x: x.map("expm1")),
             torch="nn.functional.elu", sympy=_elu_in_sympy, curvature=1),
    Function("selu", 1,
             lambda y, x: SELU_SCALE * ((1 - SELU_ALPHA) * x.map("step") + SELU_ALPHA)
             * _elu_slope(x), is_activation=True, is_kinked=True, branches=_selu_branches,
             bounds=Bounds((-1.7581, inf), (0, 1.7581), (0, SELU_SCALE), (-1.7581, 0)),
             ball=lambda x: _elu_ball(x, SELU_ALPHA) * SELU_SCALE, torch="selu",
             sympy=lambda s, x: s.number(SELU_SCALE) * _elu_in_sympy(s, x, SELU_ALPHA)),
    Function("silu", 1, _silu_slope, exact_form=lambda x: x * x.map("sigmoid"), is_activation=True,
             bounds=_like_relu(-0.2785, (-0.0999, 1.0999), (-0.2785, 0)),
             ceiling=lambda x: np.maximum(x.high, 0),
             torch="nn.functional.silu", sympy=lambda s, x: x / (1 + s.exp(-x)), curvature=0.5),
    Function("gelu", 1, lambda y, x: x * _normal_density(x) + x.map("normal_cdf"),
             exact_form=lambda x: x * x.map("normal_cdf"), is_activation=True,
             bounds=_like_relu(-0.17, (-0.129, 1.129), (-0.17, 0)),
             ceiling=lambda x: np.maximum(x.high, 0), torch="nn.functional.gelu",
             sympy=lambda s, x: x * (1 + s.erf(x / s.sqrt(2))) / 2, curvature=0.798),
    Function("exp", 1, lambda y, x: y, P=(0, 1), at_zero=1, is_activation=True,
             bounds=Bounds((0, inf), (0, inf)), ball=lambda x: x.exp(),
             torch="exp", sympy="exp", onnx="Exp", curvature=inf),
    Function("abs", 1, lambda y, x: 2 * x.map("step") - 1, is_activation=True, is_kinked=True,
             bounds=Bounds((0, inf), (-1, 1), (-1, 1), (0, 0)), ceiling=lambda x: x.size,
             branches=_below_zero(lambda x: -x), torch="abs", sympy="Abs", onnx="Abs"),
    Function("normal_cdf", 1, lambda y, x: _normal_density(x), parity=(0.5, 0, -1),
             bounds=_bounded((0, 1), (0, 0.399)),
             torch="special.ndtr", sympy=lambda s, x: (1 + s.erf(x / s.sqrt(2))) / 2,
             curvature=0.242),
    Function("step", 1, lambda y, x: None, is_kinked=True, bounds=_bounded((0, 1), (0, inf)),
             branches=lambda is_positive, x: is_positive(x) + x.map("zero"),
             torch=lambda t, x: x > 0, sympy=lambda s, x: s.Heaviside(x, 0)),
    # The "log" of model format 1, to which zero is the least normal number.
    Function("floored_log", 1, lambda y, x: (-y).map("exp"), domain=lambda x: x.low >= 0,
             bounds=Bounds(slopes=(0, inf)), ball=lambda x: x.log(),
             torch=lambda t, x: t.log(x), sympy="log"),
    Function("add", 2, lambda y, a, b: (1, 1), torch="add", sympy=lambda s, a, b: a + b),
    Function("subtract", 2, lambda y, a, b: (1, -1), torch="sub", sympy=lambda s, a, b: a - b),
    Function("multiply", 2, lambda y, a, b: (b, a), torch="mul", sympy=lambda s, a, b: a * b),
    # Zero if either factor is, even beside infinity or NaN. Derivatives use it.
    Function("masked_multiply", 2, lambda y, a, b: (b, a), is_singular=True,
             torch=lambda t, a, b: t.where((a == 0) | (b == 0), 0, a * b),
             sympy=lambda s, a, b: a * b),
    Function("divide", 2, lambda y, a, b: (b.map("reciprocal"), -y / b), is_singular=True,
             domain=lambda a, b: (b.low > 0) | (b.high < 0), ball=lambda a, b: a / b,
             torch="div", sympy=lambda s, a, b: a / b),
    Function("reciprocal", 1, P=(0, 0, -1), is_singular=True,
             domain=lambda x: (x.low > 0) | (x.high < 0), ball=lambda x: 1 / x,
             torch="reciprocal", sympy=lambda s, x: 1 / x, onnx="Reciprocal", curvature=inf),
    Function("sqrt", 1, lambda y, x: 0.5 * y.map("reciprocal"), is_singular=True,
             exact_form=lambda x: (0.5 * (x - 1).map("log1p")).map("exp"),
             domain=lambda x: x.low >= 0, bounds=Bounds((0, inf)), ball=lambda x: x.sqrt(),
             torch="sqrt", sympy="sqrt", onnx="Sqrt", curvature=inf),
    Function("power", 2,
             lambda y, a, b: (b * a.map("power", b - 1), y.map("masked_multiply", a.map("log"))),
             closed_partials=lambda y, a, b: (b * y * a.map("reciprocal"), y * a.map("log")),
             exact_form=lambda a, b: (b * (a - 1).map("log1p")).map("exp"),
             is_singular=True, domain=lambda a, b: (a.low > 0) | ((a.low == 0) & (b.low > 0)),
             bounds=Bounds((0, inf)), ball=lambda a, b: a**b, torch="pow", sympy="Pow"),
    Function("log", 1, lambda y, x: x.map("reciprocal"), is_singular=True,
             exact_form=lambda x: (x - 1).map("log1p"), domain=lambda x: x.low > 0,
             ball=lambda x: x.log(), torch="log", sympy="log", onnx="Log", curvature=inf),
    Function("log1p", 1, lambda y, x: (1 + x).map("reciprocal"), at_zero=0, is_singular=True,
             domain=lambda x: x.low > -1, ball=lambda x: x.log1p(), torch="log1p", sympy="log1p",
             curvature=inf),
    Function("expm1", 1, lambda y, x: x.map("exp"), P=(1, 1), at_zero=0,
             bounds=Bounds((-1, inf)), ball=lambda x: x.expm1(), torch="expm1", sympy="expm1",
             curvature=inf),
    Function("erf", 1, lambda y, x: 2 / math.sqrt(math.pi) * (-(x * x)).map("exp"),
             parity=(0, 0, -1), bounds=_bounded((-1, 1), (0, 1.1284)), ball=lambda x: x.erf(),
             torch="erf", sympy="erf", onnx="Erf", curvature=0.968),
    Function("sin", 1, lambda y, x: x.map("cos"), bounds=_bounded((-1, 1), (-1, 1)),
             exact_form=lambda x: _by_half_tangent(x, lambda t: 2 * t),
             torch="sin", sympy="sin", onnx="Sin", curvature=1),
    Function("cos", 1, lambda y, x: -x.map("sin"), bounds=_bounded((-1, 1), (-1, 1)),
             exact_form=lambda x: _by_half_tangent(x, lambda t: 1 - t * t),
             torch="cos", sympy="cos", onnx="Cos", curvature=1),
    Function("tan", 1, P=(1, 0, 1), at_zero=0, is_singular=True,
             domain=lambda x: x.size <= math.pi / 2, ball=lambda x: x.tan(),
             torch="tan", sympy="tan", onnx="Tan"),
    Function("atan", 1, lambda y, x: (1 + x * x).map("reciprocal"), parity=(0, 0, -1),
             bounds=_bounded((-1.5708, 1.5708), (0, 1)), ball=lambda x: x.atan(),
             torch="atan", sympy="atan", onnx="Atan", curvature=0.65),
    Function("atan2", 2, _angle_partials, is_singular=True, bounds=Bounds((-3.1416, 3.1416)),
             cut=lambda y, x: (x.low <= 0) & (y.low <= 0) & (y.high >= 0),
             torch="atan2", sympy="atan2"),
    Function("minimum", 2, lambda y, a, b: _choice_partials(b.map("greater_equal", a)),
             branches=lambda is_positive, a, b: _by_order(is_positive, a, b, b, a),
             is_kinked=True, ball=lambda a, b: a.min(b), torch="minimum", sympy="Min"),
    Function("maximum", 2, lambda y, a, b: _choice_partials(a.map("greater", b)),
             branches=lambda is_positive, a, b: _by_order(is_positive, a, b, a, b),
             is_kinked=True, ball=lambda a, b: a.max(b), torch="maximum", sympy="Max"),
    Function("greater", 2, lambda y, a, b: (None, None), is_kinked=True, bounds=Bounds((0, 1)),
             branches=lambda is_positive, a, b: is_positive(a - b),
             torch="gt", sympy=_comparison_in_sympy("Gt"), onnx="Greater"),
    Function("greater_equal", 2, lambda y, a, b: (None, None), is_kinked=True,
             bounds=Bounds((0, 1)), torch="ge", sympy=_comparison_in_sympy("Ge"),
             branches=lambda is_positive, a, b: 1 - is_positive(b - a), onnx="GreaterOrEqual"),
    Function("equal", 2, lambda y, a, b: (None, None), is_kinked=True, bounds=Bounds((0, 1)),
             torch="eq", sympy=_comparison_in_sympy("Eq"), onnx="Equal"),
    # The second operand where the first is not zero, and else the third.
    Function("where", 3, lambda y, c, a, b: (None, *_choice_partials(1 - c.map("equal", 0))),
             is_kinked=True, torch=lambda t, c, a, b: t.where(c != 0, a, b),
             sympy=lambda s, c, a, b: s.Piecewise((a, s.Ne(c, 0)), (b, True))),
    Function("floor", 1, lambda y, x: None, is_kinked=True, branches=_floor_branches,
             bounds=Bounds((-inf, inf), (0, inf), (1, 1), (-1, 0)), ball=lambda x: x.floor(),
             torch="floor", sympy="floor", onnx="Floor"),
)
# fmt: on
FUNCTIONS = {row.name: row for row in _ROWS}
KERNELS = {name: number for number, name in enumerate(FUNCTIONS)}
ACTIVATIONS = tuple(row.name for row in _ROWS if row.is_activation)
_BY_POLYNOMIAL = {
    Activation(row.P, row.at_zero or 0): row for row in _ROWS if row.is_activation and row.P
}


@functools.cache
def function_of(name: ActivationLike) -> Function:
    """A row of the table, or one that is made for a user's activation."""
    if isinstance(name, str):
        return FUNCTIONS[name]
    facts: dict[str, Any] = {"P": name.P, "at_zero": name.value_at_zero, "custom": name}
    plain = replace(FUNCTIONS["zero"], bounds=None, torch=None, sympy=None)
    return _BY_POLYNOMIAL.get(name) or replace(plain, name=repr(name), **facts)


def as_activation(value: Any, name: str) -> ActivationLike:
    if isinstance(value, Activation) or (isinstance(value, str) and value in ACTIVATIONS):
        return value
    raise InputError(
        f"{name} must be an rt.Activation or one of {', '.join(ACTIVATIONS)}; got "
        f"{describe(value)}."
    )


def as_activations(values: Any, name: str, count: int) -> tuple[ActivationLike, ...]:
    if not isinstance(values, list | tuple) or len(values) != count:
        raise InputError(f"{name} must list {count} activations, got {describe(values)}.")
    return tuple(as_activation(value, f"{name}[{i}]") for i, value in enumerate(values))
