"""torch for the Markov models, and torchdiffeq for the differential equations."""

from typing import Any

import torch
import torchdiffeq

from ..equations import Library, drives, make_field
from ..workloads import Integration, Run, Sampling
from .markov import make_transition, pool

torch.set_num_threads(1)
torch.set_grad_enabled(False)
_TORCH = Library(torch.tensor, torch.tanh, torch.sigmoid, torch.cat, torch.roll)
_ACTIVATIONS = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "softplus": torch.nn.functional.softplus,
}


def sampler(work: Sampling, dtype: str, compiled: bool) -> Run:
    kind = getattr(torch, dtype)
    transition = make_transition(work, lambda array: torch.tensor(array, dtype=kind), _ACTIVATIONS)

    def step(x: Any, noise: Any) -> Any:
        mean, std = transition(x)
        x = torch.addcmul(mean, std, noise)
        centre = x.mean(dim=1, keepdim=True)
        return x, torch.stack([centre[:, 0], (x - centre).square().mean(dim=1)])

    torch.compiler.reset()
    advance = torch.compile(step, dynamic=False) if compiled else step

    def run() -> Any:
        x, moments = torch.ones(work.model.dim, work.samples, dtype=kind), []
        noise = torch.empty_like(x)
        for _ in range(work.steps):
            x, now = advance(x, noise.normal_())
            moments.append(now)
        return pool([torch.stack(moments, 1).numpy()])

    return run


def integrator(work: Integration, tolerance: float, solver: str) -> Run:
    field, times = make_field(work, _TORCH), torch.tensor(work.times)

    def run() -> Any:
        x = torch.tensor(work.starts)
        for i, drive in enumerate(torch.tensor(drives(work))):
            options = {"rtol": tolerance, "atol": tolerance, "method": solver}
            x = torchdiffeq.odeint(
                lambda _, x, drive=drive: field(x, drive), x, times[i : i + 2], **options
            )[-1]
        return x.numpy()

    return run
