"""The workloads of gradients, fitting and filtering."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

import rtsim as rt

from .workloads import Run

TOLERANCE, SENSOR = 1e-6, 0.5
Layers = list[tuple[np.ndarray, np.ndarray]]


def random_layers(rng: np.random.Generator, sizes: tuple[int, ...]) -> Layers:
    return [
        (0.9 * rng.standard_normal((rows, columns)) / columns**0.5, rng.normal(0, 0.1, rows))
        for columns, rows in pairwise(sizes)
    ]


class _Step(torch.nn.Module):
    def __init__(self, layers: Layers, is_field: bool) -> None:
        super().__init__()
        self.net, self.is_field = torch.nn.Sequential(), is_field
        for weight, bias in layers:
            linear = torch.nn.Linear(*weight.shape[::-1])
            linear.weight.data, linear.bias.data = torch.tensor(weight), torch.tensor(bias)
            self.net.extend([torch.nn.Tanh()] * bool(self.net) + [linear])

    def forward(self, x: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
        value = self.net(torch.cat([x, u], -1))
        return value - x if self.is_field else value


@dataclass(frozen=True)
class Gradient:
    """The mean squared error of whole paths against random targets, and its gradient."""

    sizes: tuple[int, ...]
    members: int
    steps: int
    goal: float
    method: str | None = None
    seed: int = 0

    @property
    def dt(self) -> float | None:
        return self.method and 0.25

    def arrays(self, dtype: str) -> tuple[Layers, np.ndarray, np.ndarray, np.ndarray]:
        """The layers, the starts, the inputs and the targets."""
        rng, n = np.random.default_rng(self.seed), self.sizes[-1]
        layers = [(W.astype(dtype), b.astype(dtype)) for W, b in random_layers(rng, self.sizes)]
        shapes = (n,), (self.steps, self.sizes[0] - n), (self.steps + 1, n)
        return layers, *(rng.standard_normal((self.members, *own)).astype(dtype) for own in shapes)

    def prepare(self, dtype: str) -> Run:
        layers, *arrays = self.arrays(dtype)
        (x0, u, targets), step = map(torch.tensor, arrays), _Step(layers, bool(self.method))
        options = {"kind": "map"}
        if self.method:
            options = {"kind": "ode", "dt": self.dt, "method": self.method}
        if self.method == "dopri5":
            options |= {"rtol": TOLERANCE, "atol": TOLERANCE}
        rollout = rt.nn.Rollout(step, states=x0.shape[1], inputs=u.shape[2], **options)
        weights = list(step.parameters())

        @torch.enable_grad()
        def run() -> tuple[torch.Tensor, tuple[torch.Tensor, ...]]:
            loss = torch.nn.functional.mse_loss(rollout(x0, u), targets)
            return loss.detach(), torch.autograd.grad(loss, weights)

        return run


def gradients(seed: int = 0) -> dict[str, Gradient]:
    """Each workload has a twin whose sizes are drawn from the seed."""
    rng = np.random.default_rng(seed)
    plain = {
        "fit-map": ((5, 32, 32, 4), 64, 256, 3),
        "fit-record": ((5, 32, 32, 4), 1, 4096, 2),
        "fit-wide": ((17, 64, 64, 16), 256, 128, 2.5),
        "fit-ode": ((5, 32, 32, 4), 64, 64, 2, "rk4"),
        "fit-adaptive": ((5, 32, 32, 4), 64, 64, 2.5, "dopri5"),
    }

    def near(size: int) -> int:
        return round(size * rng.uniform(0.7, 1.3)) | 1

    found = {}
    for name, (sizes, members, steps, *rest) in plain.items():
        n = near(sizes[-1])
        odd = (n + 2, *map(near, sizes[1:-1]), n), near(members), near(steps)
        found[name] = Gradient(sizes, members, steps, *rest, seed=seed)
        found[f"{name}-odd"] = Gradient(*odd, *rest, seed=seed)
    return found


def tank_network(seed: int) -> rt.ODERNN:
    rng = np.random.default_rng(seed)
    A, B, C = (0.3 * rng.standard_normal(shape) for shape in ((4, 4), (4, 1), (1, 4)))
    return rt.ODERNN(A, B, C, bias=0, leak=0.5, offset=0)


def filtering(sizes: tuple[int, int, int], rows: int, seed: int) -> tuple:
    """From (states, the mean's width, the scale's): the model, both networks, and a record."""
    rng, (n, wide, narrow) = np.random.default_rng(seed), sizes
    mean, scale = random_layers(rng, (n + 1, wide, wide, n)), random_layers(rng, (n + 1, narrow, n))
    scale[-1][1][:] -= 1.5
    model = rt.DMM(
        rt.MLP(*zip(*mean, strict=True), "tanh"),
        rt.MLP(*zip(*scale, strict=True), "tanh", "softplus"),
    )
    u = rng.standard_normal((rows, 1))
    (x,) = rt.sample(model, rows - 1, 2, u[:-1], seed=seed, keep=1).paths
    return model, mean, scale, u, x + SENSOR * rng.standard_normal(x.shape)
