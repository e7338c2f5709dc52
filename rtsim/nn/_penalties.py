"""The penalties (20) and (21) of Drgoňa et al., on the pointwise affine form."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .._errors import InputError
from .._io.importing.torch_layers import Elementwise
from .._stability.affine_form import as_norm
from .._stability.weights import as_limits
from .._validation import as_number, describe
from ._layers import Solved, joined

_ACTIVATIONS = (
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.CELU, nn.SELU, nn.SiLU, nn.GELU, nn.Mish, nn.Softplus),
    *(nn.Tanh, nn.Sigmoid, nn.Softsign, nn.Hardtanh, nn.LogSigmoid, Elementwise, Solved),
)


def _layers(network: Any, name: str) -> Iterator[nn.Module]:
    if isinstance(network, nn.Sequential):
        for index, layer in enumerate(network):
            yield from _layers(layer, f"{name}[{index}]")
    elif isinstance(network, (nn.Linear, *_ACTIVATIONS)):
        yield network
    elif not isinstance(network, nn.Identity | nn.Dropout):
        raise InputError(
            f"{name} must be a torch Linear, an activation or a Sequential of them, got "
            f"{describe(network)}."
        )


def _secants(activation: nn.Module, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """σ(z), Λ and σ(0), with ``σ(z) = Λ z + σ(0)``."""
    if type(activation) is nn.ReLU:
        return z.relu(), (z > 0).to(z.dtype), z.new_zeros(1)
    # An activation may write in place.
    value, at_zero = activation(z.clone()), activation(z.new_zeros(1))
    # Near zero, the secant would lose more digits than the slope at the midpoint does.
    is_short = z.abs() < torch.finfo(z.dtype).eps ** (1 / 3)
    secant = (value - at_zero) / torch.where(is_short, 1, z)
    if is_short.any():
        midpoint = (
            torch.where(is_short, z / 2, 0) - (z == 0).to(z.dtype) * torch.finfo(z.dtype).tiny
        )
        # In inference mode, torch 2.10 would give a slope of zero.
        with torch.inference_mode(False):
            slope = torch.func.grad(lambda point: activation(point.clone()).sum())(midpoint.clone())
        secant = torch.where(is_short, slope, secant)
    return value, secant, at_zero


def _form(network: Any, name: str, x: Any, u: Any) -> tuple[Tensor, Tensor]:
    layers = list(_layers(network, name))
    if not (linears := [layer for layer in layers if isinstance(layer, nn.Linear)]):
        raise InputError(f"{name} must have a Linear layer, got {describe(network)}.")
    value = joined(x, u, next(linears[0].parameters()), linears[0].in_features)
    width, n = value.shape[-1], torch.as_tensor(x).shape[-1]
    A = torch.eye(width, n, dtype=value.dtype, device=value.device)
    b = torch.cat([torch.zeros_like(value[..., :n]), value[..., n:]], -1)
    for layer in layers:
        if isinstance(layer, nn.Linear):
            weight = layer.weight
            value, b = (nn.functional.linear(vector, weight, layer.bias) for vector in (value, b))
            A = weight @ A
        else:
            value, secant, at_zero = _secants(layer, value)
            A, b = secant[..., None] * A, secant * b + at_zero
    return A.expand(*b.shape, n), b


def affine_form(network: nn.Module, x: Tensor, u: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """A and b with ``network(concat(x, u)) = A x + b``, as `rtsim.affine_form` defines them.

    Parameters
    ----------
    network : torch.nn.Sequential
        Of Linear layers and activations. Dropout counts as switched off.
    x, u : Tensor, shapes (..., n) and (..., m)
        The input's part goes into b.
    """
    return _form(network, "network", x, u)


def _norms(A: Tensor, b: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """An SVD raises on NaN, where a loss is expected to pass it on."""
    is_finite = A.isfinite().all(-1).all(-1)
    gain = torch.linalg.matrix_norm(torch.where(is_finite[..., None, None], A, 0), p)
    return torch.where(is_finite, gain, math.nan), torch.linalg.vector_norm(b, p, dim=-1)


def stability_penalty(
    mean: nn.Module,
    scale: nn.Module | None,
    x: Tensor,
    u: Tensor | None = None,
    *,
    p: float = 2,
    K: float = 1.0,
    margin: float = 0.0,
    eps: float = 1e-3,
) -> Tensor:
    """(20) at each point: ``max(1 - margin, ‖A_f‖) + max(K, ‖A_g‖ + ‖b_g‖ / ‖x‖)``.

    Parameters
    ----------
    mean, scale : torch.nn.Sequential
        f and g, as in `affine_form`. Without a scale, the second term is left out.
    x, u : Tensor, shapes (..., n) and (..., m)
    p : {1, 2, math.inf}
    K : float
        The paper takes g for a variance, for which any K gives a bounded model.
    margin : float
        From 0 to 1. Without one, nothing pushes ‖A_f‖ below 1.
    eps : float
        ‖x‖ counts as at least this.
    """
    p, K, eps = as_norm(p), as_number(K, "K", zero_allowed=True), as_number(eps, "eps")
    if (margin := as_number(margin, "margin", zero_allowed=True)) > 1:
        raise InputError(f"margin must be from 0 to 1, got {margin!r}.")
    penalty = _norms(*_form(mean, "mean", x, u), p)[0].clamp(min=1 - margin)
    if scale is None:
        return penalty
    gain, offset = _norms(*_form(scale, "scale", x, u), p)
    size: Tensor = torch.linalg.vector_norm(torch.as_tensor(x, dtype=gain.dtype), p, dim=-1)
    return penalty + (gain + offset / size.clamp(min=eps)).clamp(min=K)


def equilibrium_penalty(
    mean: nn.Module,
    x: Tensor,
    u: Tensor | None = None,
    *,
    low: float = 0.0,
    high: float,
    p: float = 2,
    corrected: bool = True,
    eps: float = 1e-3,
) -> Tensor:
    """(21) at each point: ``max(0, low - ‖b‖ / (1 + ‖A‖)) + max(0, ‖b‖ / (1 - ‖A‖) - high)``.

    Parameters
    ----------
    mean, x, u, p
        As in `stability_penalty`.
    low, high : float
        The limits on an equilibrium's norm.
    corrected : bool
        False gives it as printed, with ``1 - ‖A‖`` in both terms, which misses equilibria below
        `low`.
    eps : float
        ``1 - ‖A‖`` counts as at least this.
    """
    (low, high), p, eps = as_limits(low, high), as_norm(p), as_number(eps, "eps")
    gain, offset = _norms(*_form(mean, "mean", x, u), p)
    greatest = offset / (1 - gain).clamp(min=eps)
    least = offset / (1 + gain) if corrected else greatest
    return (low - least).relu() + (greatest - high).relu()
