"""Whole paths as one operation of torch's autograd."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._errors import Error, InputError
from ..._simulate.gradients.recursion import Recursion
from ..._validation import describe, require_memory

MAX_STEPS = 100_000
_TYPES = {torch.float32: "float32", torch.float64: "float64"}
_ON_GAPS = "Where measurements are missing, select the others first: x[seen] - y[seen]."
# torch.compiler.disable, without the second that importing the compiler takes.
uncompiled = torch._compile._disable_dynamo


class NotFiniteError(InputError, FloatingPointError):
    """A path, a loss or a gradient is NaN or infinite. A training loop may catch it."""


def require_real(tensor: Any, name: str) -> None:
    if not isinstance(tensor, Tensor):
        raise InputError(f"{name} must be a tensor, got {describe(tensor)}.")
    if not tensor.is_cpu:
        raise InputError(f"{name} is on {tensor.device}, and only the CPU is supported.")
    if tensor.dtype not in _TYPES:
        raise InputError(f"{name} must be float32 or float64, got {tensor.dtype}.")


def require_plain_autograd(name: str) -> None:
    if torch._C._are_functorch_transforms_active():
        raise InputError(f"{name} cannot run inside torch.func's transforms; use torch.autograd.")


def divergence(fault: str, weights: Sequence[Tensor]) -> NotFiniteError:
    has_nan = any(weight.isnan().any() for weight in weights)
    return NotFiniteError(fault + " Some weights are NaN." * has_nan)


class _Paths(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, job: tuple[Recursion, int, bool], x0: Tensor, rows: Tensor, *weights: Tensor
    ) -> Tensor:
        recursion, max_steps, is_recorded = job
        arrays = [weight.numpy(force=True) for weight in weights]
        theta = np.concatenate(arrays, axis=None) if arrays else np.empty(0)
        ctx.run = recursion.run(
            theta,
            x0.numpy(force=True),
            rows.numpy(force=True),
            dtype=_TYPES[x0.dtype],
            threads=torch.get_num_threads(),
            max_steps=max_steps,
            for_gradient=is_recorded and any(ctx.needs_input_grad),
        )
        if (fault := ctx.run.fault) is not None:
            raise divergence(fault, weights)
        ctx.shapes, ctx.weight_type = [array.shape for array in arrays], theta.dtype
        # The run reads both again, and torch then refuses if either has been changed in place.
        ctx.save_for_backward(paths := torch.from_numpy(ctx.run.x), rows)
        return paths

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise Error("The kernels differentiate in reverse mode only; use torch.autograd.grad.")

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise Error("The kernels give first derivatives only, so create_graph must be False.")
        if torch._C._functorch.is_legacy_batchedtensor(cotangents[0]):
            raise Error("The kernels take one cotangent at a time, so vectorize must be False.")
        paths, rows = ctx.saved_tensors
        _, by_start, by_rows, *by_weights = ctx.needs_input_grad
        cotangent = cotangents[0].numpy(force=True)
        found = ctx.run.pull_back(cotangent, by_input=by_rows)
        parts = [found.start if by_start else None, found.input if by_rows else None]
        with np.errstate(all="ignore"):
            parameters = found.parameters.astype(ctx.weight_type, copy=False)
            if by_rows and len(rows) < len(paths):
                parts[1] = found.input.sum(0, keepdims=True)
        judged, start = [part for part in parts if part is not None], 0
        for shape, is_needed in zip(ctx.shapes, by_weights, strict=True):
            end = start + math.prod(shape)
            parts.append(parameters[start:end].reshape(shape) if is_needed else None)
            start = end
        # A constant may have no finite slope, as the exponent of a negative base has none.
        judged += [parameters] if all(by_weights) else [p for p in parts[2:] if p is not None]
        if not all(np.isfinite(part).all() for part in judged):
            raise NotFiniteError(_why_not_finite(cotangent))
        if _is_loss_nan():
            raise NotFiniteError(f"The loss is NaN. {_ON_GAPS}")
        return None, *(part if part is None else torch.from_numpy(part) for part in parts)


def _is_loss_nan() -> bool:
    """Its slope need not show that: torch gives abs and max the slope 0 at NaN.

    Autograd tells an operation nothing of the loss, so it is read from the call that is running.
    """
    frame, engine = inspect.currentframe(), torch.autograd.graph._engine_run_backward.__code__
    while frame := frame and frame.f_back:
        for root in frame.f_locals[engine.co_varnames[0]] if frame.f_code is engine else ():
            if isinstance(root, Tensor) and root.numel() == 1 and math.isnan(abs(root.item())):
                return True
    return False


def _why_not_finite(cotangent: np.ndarray) -> str:
    if np.isfinite(cotangent).all():
        return (
            "The gradient is NaN or infinite, though the path is finite. It may have exploded, "
            "which shorter paths prevent, or a slope may be infinite, as that of sqrt is at 0."
        )
    member, row, _ = np.argwhere(~np.isfinite(cotangent))[0]
    where = f"first at row {row} of member {member}"
    return f"The loss or its slope is NaN or infinite, {where}. {_ON_GAPS}"


def paths_of(
    recursion: Recursion,
    weights: Sequence[Tensor],
    x0: Tensor,
    columns: Sequence[Tensor],
    steps: int,
    max_steps: int = MAX_STEPS,
) -> Tensor:
    """(members, steps + 1, n). The `columns` of its rows broadcast to (members, steps, any)."""
    size = x0.element_size() * x0.numel() * (steps + 1)
    require_memory(size, "The paths", "take fewer members or steps")
    columns = [p if p.dtype == x0.dtype else p.to(x0.dtype) for p in columns if p.shape[-1]]
    count = max((part.shape[0] for part in columns), default=1)
    parts = [p if p.shape[:2] == (count, steps) else p.expand(count, steps, -1) for p in columns]
    rows = torch.cat(parts, -1) if parts[1:] else parts[0] if parts else x0.new_empty(1, steps, 0)
    job = recursion, max_steps, torch.is_grad_enabled()
    return _Paths.apply(job, x0, rows, *weights)  # type: ignore[no-any-return,no-untyped-call]
