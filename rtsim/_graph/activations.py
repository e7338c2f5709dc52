"""Activations that a user defines by σ' = P(σ), and what follows from a P."""

import math
from fractions import Fraction

import numpy as np

from .._errors import InputError
from .._validation import ArrayLike, Immutable, as_shaped

MAX_DEGREE = 16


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


def is_odd_about(P: tuple[float, ...], start: float) -> bool:
    """Whether σ - σ(0) is odd, which is when P is even about σ(0) = `start`."""
    exact = list(map(Fraction, P))
    return not any(
        sum(math.comb(j, k) * exact[j] * Fraction(start) ** (j - k) for j in range(k, len(P)))
        for k in range(1, len(P), 2)
    )
