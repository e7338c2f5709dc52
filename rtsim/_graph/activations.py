"""The one table of activations."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from .._errors import InputError
from .._validation import ArrayLike, Immutable, as_shaped, describe

MAX_DEGREE = 16
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

# name: (P, σ(0)) where σ' = P(σ) for a polynomial P. A row's position is its kernel's number.
TABLE: dict[str, tuple[tuple[float, ...], float] | None] = {
    "identity": ((1,), 0),
    "zero": ((0,), 0),
    "one": ((0,), 1),
    "tanh": ((1, 0, -1), 0),
    "sigmoid": ((0, 1, -1), 0.5),
    "softplus": None,
    "relu": None,
    "leaky_relu": None,
    "elu": None,
    "selu": None,
    "silu": None,
    "gelu": None,
    "exp": ((0, 1), 1),
    "abs": None,
}
# The last kernels serve only derivatives and imported models.
KERNELS = {name: number for number, name in enumerate([*TABLE, "normal_cdf", "step", "log"])}
KINKED = frozenset({"relu", "leaky_relu", "elu", "selu", "abs"})


class Activation(Immutable):
    """The function σ with ``σ' = P(σ)`` and ``σ(0) = value_at_zero``.

    Parameters
    ----------
    P : array_like
        Coefficients from the constant term up: tanh is ``Activation([1, 0, -1], 0)``.
    value_at_zero : float

    Notes
    -----
    Where σ blows up, as tan does at π/2, it is NaN from there on.
    """

    P: tuple[float, ...]
    value_at_zero: float

    def __init__(self, P: ArrayLike, value_at_zero: float) -> None:
        given = as_shaped(P, "P", "degree + 1")
        coefficients = np.trim_zeros(given, "b").tolist() or [0.0]
        if not given.size or len(coefficients) > MAX_DEGREE + 1:
            raise InputError(f"P must have 1 to {MAX_DEGREE + 1} coefficients, got {given.size}.")
        start = float(as_shaped(value_at_zero, "value_at_zero"))
        self._set(P=tuple(coefficients), value_at_zero=start)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Activation) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.P, self.value_at_zero))

    def __repr__(self) -> str:
        return f"Activation({list(self.P)}, {self.value_at_zero})"


ActivationLike = str | Activation

_BY_NAME = {name: Activation(*row) for name, row in TABLE.items() if row is not None}
_NAMES = {activation: name for name, activation in _BY_NAME.items()}


def as_activation(value: Any, name: str) -> ActivationLike:
    if isinstance(value, Activation) or (isinstance(value, str) and value in TABLE):
        return value
    raise InputError(
        f"{name} must be an rt.Activation or one of {', '.join(TABLE)}; got {describe(value)}."
    )


def as_activations(values: Any, name: str, count: int) -> tuple[ActivationLike, ...]:
    if not isinstance(values, list | tuple) or len(values) != count:
        raise InputError(f"{name} must list {count} activations, got {describe(values)}.")
    return tuple(as_activation(value, f"{name}[{i}]") for i, value in enumerate(values))


def by_name_if_known(activation: ActivationLike) -> ActivationLike:
    return _NAMES.get(activation, activation) if isinstance(activation, Activation) else activation


def with_polynomial(activation: ActivationLike) -> Activation | None:
    """The same function by its P, if it has one."""
    return _BY_NAME.get(activation) if isinstance(activation, str) else activation


def slope_polynomial(activation: ActivationLike) -> tuple[float, ...]:
    """The P with σ' = P(σ), of an activation that has one."""
    return (_BY_NAME[activation] if isinstance(activation, str) else activation).P


def is_odd_about_start(activation: ActivationLike) -> bool:
    """Whether σ - σ(0) is odd, which is when P is even about σ(0)."""
    if (known := with_polynomial(activation)) is None:
        return False
    start, P = Fraction(known.value_at_zero), list(map(Fraction, known.P))
    return not any(
        sum(math.comb(j, k) * P[j] * start ** (j - k) for j in range(k, len(P)))
        for k in range(1, len(P), 2)
    )


def require_analytic(kinks: frozenset[str], consequence: str) -> None:
    if kinks:
        raise InputError(
            f"The activation {min(kinks)!r} is not analytic, so {consequence}. These are: "
            f"{', '.join(name for name in TABLE if name not in KINKED)}, and any "
            "rt.Activation(P, value_at_zero)."
        )


def saturation_rate(activation: ActivationLike) -> float:
    """How fast σ approaches a root of P, per unit of its argument; tanh has rate 1."""
    slope = np.array(slope_polynomial(activation)[::-1])
    return float(np.abs(np.polyval(np.polyder(slope), np.roots(slope))).max(initial=0)) / 2
