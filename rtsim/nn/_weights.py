"""The factorisations of Drgoňa et al., as parametrisations of a layer's weight."""

import math

import torch
from torch import Tensor, nn

from .._errors import InputError
from .._stability.weights import as_limits, require_square
from .._validation import as_count

_EPS = torch.finfo(torch.float64).eps
# A weight from outside the limits starts this far inside, where it still has a gradient.
_INSIDE = 0.02


def _openly(share: Tensor, room: float) -> Tensor:
    """Shares of an interval, strictly within it; `room` is what rounding may have added."""
    is_outside = (share < -room) | (share > 1 + room)
    return torch.where(is_outside, share.clamp(_INSIDE, 1 - _INSIDE), share.clamp(_EPS, 1 - _EPS))


class _Factorisation(nn.Module):
    def __init__(self, low: float = 0.0, high: float = 1.0, *, columns: int | None = None) -> None:
        super().__init__()
        self.low, self.high = as_limits(low, high)
        self.columns = None if columns is None else as_count(columns, "columns", 1)

    def extra_repr(self) -> str:
        return f"low={self.low}, high={self.high}, columns={self.columns}"

    def _product(self, low: float, high: float, *raw: Tensor) -> Tensor:
        raise NotImplementedError

    def _factors(self, weight: Tensor, low: float, width: float, room: float) -> list[Tensor]:
        raise NotImplementedError

    def _inner_limits(self, size: int, dtype: torch.dtype) -> tuple[float, float, float]:
        """Drawn in by more than rounding can move a norm, and that amount."""
        slack = self.high * min(torch.finfo(dtype).eps * (2 + math.sqrt(size)) + 8 * size * _EPS, 1)
        return min(self.low + slack, self.high - slack), self.high - slack, slack

    def forward(self, *raw: Tensor) -> Tensor:
        constrained, free = (raw, ()) if self.columns is None else (raw[:-1], raw[-1:])
        size = max(max(part.shape) for part in constrained)
        low, high, _ = self._inner_limits(size, raw[0].dtype)
        weight = self._product(low, high, *(part.double() for part in constrained))
        return torch.cat([weight.to(raw[0].dtype), *free], 1)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, ...]:
        """Raw parameters that give this weight, or else one nearby that is within the limits."""
        if weight.ndim != 2 or not len(weight) or weight.shape[1] < (self.columns or 1):
            wanted = f"a matrix with {self.columns or 1} or more columns"
            raise InputError(f"The weight must be {wanted}, got the shape {tuple(weight.shape)}.")
        if not weight.is_floating_point() or not weight.isfinite().all():
            raise InputError("The weight must be real and finite.")
        block = weight[:, : self.columns].double()
        low, high, slack = self._inner_limits(max(block.shape), weight.dtype)
        width = max(high - low, slack, 1e-300)
        raw = self._factors(block, low, width, 2 * slack / width)
        free = [] if self.columns is None else [weight[:, self.columns :]]
        return tuple(part.to(weight.dtype).contiguous().clone() for part in (*raw, *free))


def _identity_like(matrix: Tensor) -> Tensor:
    return torch.eye(len(matrix), matrix.shape[1], dtype=matrix.dtype, device=matrix.device)


def _orthonormal(raw: Tensor) -> Tensor:
    """Householder's Q is orthonormal even where the matrix is singular."""
    matrix = raw + _identity_like(raw)
    q, r = torch.linalg.qr(matrix / matrix.detach().abs().amax(0).clamp(min=1))
    return torch.where(r.diagonal() < 0, -q, q)


class SVD(_Factorisation):
    """``U diag(σ) Vᵀ``: every singular value is from `low` to `high`, which bounds the 2-norm.

    Use it as ``parametrize.register_parametrization(linear, "weight", SVD(0, 0.99))``.

    Parameters
    ----------
    low, high : float
    columns : int, optional
        Only so many first columns are bounded: the state's, in a layer that reads ``concat(x, u)``.
    """

    def _product(self, low: float, high: float, *raw: Tensor) -> Tensor:
        left, shares, right = raw
        return _orthonormal(left) * (low + (high - low) * shares.sigmoid()) @ _orthonormal(right).T

    def _factors(self, weight: Tensor, low: float, width: float, room: float) -> list[Tensor]:
        left, values, right = torch.linalg.svd(weight, full_matrices=False)
        shares = _openly((values - low) / width, room).logit()
        return [left - _identity_like(left), shares, right.T - _identity_like(right.T)]


class PerronFrobenius(_Factorisation):
    """No entry is negative, and every row sum is from `low` to `high`, which bounds the ∞-norm.

    It takes the arguments of `SVD`.
    """

    def _product(self, low: float, high: float, *raw: Tensor) -> Tensor:
        scores, shares = raw
        return scores.softmax(1) * (low + (high - low) * shares.sigmoid())

    def _factors(self, weight: Tensor, low: float, width: float, room: float) -> list[Tensor]:
        sums = weight.abs().sum(1, keepdim=True)
        scores = (weight.abs() / sums.clamp(min=1e-300)).clamp(min=_EPS**2).log()
        return [scores, _openly((sums - low) / width, room).logit().expand_as(weight)]


class Gershgorin(_Factorisation):
    """Every row's disc lies in the disc on [low, high], which bounds eigenvalues and the ∞-norm.

    It takes the arguments of `SVD`. What it bounds must be square.
    """

    def _product(self, low: float, high: float, *raw: Tensor) -> Tensor:
        (offsets,) = raw
        offsets = offsets / (1 + offsets.abs().sum(1, keepdim=True))
        return (low + high) / 2 * _identity_like(offsets) + (high - low) / 2 * offsets

    def _factors(self, weight: Tensor, low: float, width: float, room: float) -> list[Tensor]:
        require_square((len(weight), weight.shape[1]))
        offsets = weight - (low + width / 2) * _identity_like(weight)
        radii = offsets.abs().sum(1, keepdim=True)
        shares = _openly(2 * radii / width, 2 * room)
        return [offsets / radii.clamp(min=1e-300) * shares / (1 - shares)]
