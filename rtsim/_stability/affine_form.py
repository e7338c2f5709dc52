"""The pointwise affine form ``f(x) = A(x) x + b(x)`` of an MLP (Drgoňa et al.)."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._engine.tape import apply, evaluate
from .._errors import InputError
from .._graph import nodes
from .._graph.activations import ActivationLike
from .._graph.autodiff import directional
from .._graph.graph import Graph
from .._models.mlp import MLP
from .._results import Result
from .._validation import ArrayLike, Floats, as_array, describe, refuse_shape, require_memory

# Nearer to zero, the secant would lose more digits than the slope at the midpoint does.
_SHORT = 1e-5


def as_norm(p: Any) -> float:
    is_number = isinstance(p, int | float | np.number) and not isinstance(p, bool)
    if not ((is_number and p in (1, 2, np.inf)) or (isinstance(p, str) and p == "inf")):
        raise InputError(f"p must be 1, 2 or math.inf, got {describe(p)}.")
    return float(p)


@dataclass(frozen=True, repr=False, eq=False)
class AffineForm(Result):
    """`A`, shaped (..., out, in), and `b`, shaped (..., out). It unpacks as ``A, b``."""

    A: Floats
    b: Floats

    def __iter__(self) -> Iterator[Floats]:
        return iter((self.A, self.b))

    def norms(self, p: float = 2) -> tuple[Floats, Floats]:
        """The induced norm ‖A‖ₚ and the vector norm ‖b‖ₚ at each point, for p = 1, 2 or ∞."""
        p, finite = as_norm(p), np.asarray(np.isfinite(self.A).all(axis=(-2, -1)))
        gain = np.linalg.norm(np.where(finite[..., None, None], self.A, 0), p, axis=(-2, -1))
        return np.where(finite, gain, np.inf)[()], np.linalg.norm(self.b, p, axis=-1)

    def _given(self, u: Floats) -> "AffineForm":
        """The form in the first arguments alone, where the last ones are `u`."""
        first, rest = np.split(self.A, [self.A.shape[-1] - u.shape[-1]], axis=-1)
        return AffineForm(first, self.b + (rest @ u[..., None])[..., 0])

    def __repr__(self) -> str:
        largest = self.norms()[0].max(initial=0)
        return f"AffineForm: A of shape {self.A.shape}, with a 2-norm of at most {largest:.4g}"


@functools.lru_cache(128)
def _slope_of(activation: ActivationLike) -> Graph:
    x = nodes.argument(1)
    return directional(Graph([x], value=x.map(activation)))


def _secants(activation: ActivationLike, z: Floats) -> tuple[Floats, Floats, float]:
    """σ(z), Λ and σ(0), with ``σ(z) = Λ z + σ(0)``."""
    value, at_zero = apply(activation, z), float(apply(activation, np.zeros(())))
    secants, is_short = (value - at_zero) / z, np.abs(z) < _SHORT
    if is_short.any():
        secants[is_short] = evaluate(_slope_of(activation), z[is_short, None] / 2, np.ones(1))[:, 0]
    return value, secants, at_zero


@np.errstate(all="ignore")
def affine_form(mlp: MLP, x: ArrayLike) -> AffineForm:
    """A(x) and b(x) with ``mlp(x) = A x + b``, at the points ``(..., in)``.

    Each activation is written ``σ(z) = Λ z + σ(0)``, and the layers are multiplied out. So A is a
    secant, not the Jacobian. At z = 0, Λ is the slope from the left.
    """
    if not isinstance(mlp, MLP):
        raise InputError(f"mlp must be an rt.MLP, such as a DMM's .mean, got {describe(mlp)}.")
    points, units = as_array(x, "x"), mlp._units
    if points.shape[-1:] != (mlp.dim,):
        refuse_shape("x", f"(..., {mlp.dim})", points.shape)
    size = 24 * points.size * max(map(len, mlp.weights))
    require_memory(size, f"The affine form at x of shape {points.shape}", "pass it in parts")
    value, b = units.own_input(points), units.own_input(np.zeros(mlp.dim))
    A = np.eye(mlp.dim) / (1 if units.u is None else units.u[1])
    for weight, bias, activation in mlp._layers:
        value, secant, at_zero = _secants(activation, value @ weight.T + bias)
        A, b = secant[..., None] * (weight @ A), secant * (b @ weight.T + bias) + at_zero
    return AffineForm(A * (1 if units.y is None else units.y[1][:, None]), units.users_output(b))
