"""heyoka in batch mode, with the input as run-time parameters."""

from typing import Any

import heyoka as hy
import numpy as np

import rtsim as rt

from ..equations import drives
from ..workloads import Integration, Run

WIDTH = hy.recommended_simd_size()


def _affine(weight: Any, x: Any, first_parameter: int | None = None) -> list[Any]:
    def row_sum(i: int) -> Any:
        drive = [] if first_parameter is None else [hy.par[first_parameter + i]]
        return hy.sum([float(w) * v for w, v in zip(weight[i], x, strict=True)] + drive)

    return [row_sum(i) for i in range(len(weight))]


def _equations(model: Any, v: list[Any]) -> list[Any]:
    if isinstance(model, rt.ODERNN):
        return [hy.tanh(a) for a in _affine(model.A, v, 0)]
    if isinstance(model, rt.ODELSTM):
        n = len(model.U0)
        inner = _affine(model.U.reshape(-1, n), [v[n + i] * hy.tanh(v[i]) for i in range(n)], 0)
        g = [hy.tanh(a) for a in inner[:n]] + [hy.sigmoid(a) for a in inner[n:]]
        linear = _affine(model.U0, v[:n])
        rates = [hy.sum([linear[i], g[n + i] * v[i], g[2 * n + i] * g[i]]) for i in range(n)]
        return rates + g[3 * n :]
    if hasattr(model, "network"):
        n, count = model.network.dim, len(model.alphabet)
        rates = [hy.sum([hy.par[r] * v[j * count + r] for r in range(count)]) for j in range(n)]
        inner = _affine(model.network.A, rates)
        return [(1 - v[i] ** 2) * inner[i // count] for i in range(n * count)] + rates
    return [(v[(i + 1) % len(v)] - v[i - 2]) * v[i - 1] - v[i] + 8 for i in range(len(v))]


def integrator(work: Integration, tolerance: float, width: int, compact: bool = False) -> Run:
    v = [hy.expression(f"v{i}") for i in range(work.model.dim)]
    system = list(zip(v, _equations(work.model, v), strict=True))
    taylor = hy.taylor_adaptive_batch(
        system, np.zeros((len(v), width)), tol=tolerance, fast_math=True, compact_mode=compact
    )
    state, parameters = taylor.state, taylor.pars
    values = np.repeat(drives(work)[:, : len(parameters), None], width, axis=2)
    segments = list(zip(work.times[1:].tolist(), values, strict=True))

    def run() -> Any:
        ends = np.empty_like(work.starts)
        for first in range(0, len(ends), width):
            state[:] = work.starts[first : first + width].T
            taylor.set_time(0.0)
            for end, drive in segments:
                parameters[:] = drive
                taylor.propagate_until(end)
            ends[first : first + width] = state.T
        return ends

    return run
