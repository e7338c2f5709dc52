"""Train DMMs on the Cascaded Tanks data: free, with the penalties of Drgoňa et al., and bounded.

    python examples/train_tanks.py dataBenchmark.csv [--seeds 5] [--out models]

Training and the choice of a model read the estimation record alone.
"""

import argparse
import math
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.utils import parametrize

import rtsim as rt

FREE, PENALISED, BOTH, FAR = "unconstrained", "(20)", "(20) and (21)", "(20), also far out"
FACTORISATIONS = {
    "SVD": rt.nn.SVD,
    "Gershgorin": rt.nn.Gershgorin,
    "Perron-Frobenius": rt.nn.PerronFrobenius,
}
METHODS = (FREE, PENALISED, BOTH, FAR, *FACTORISATIONS, "StableDMM")
FULL_SCALE, SECONDS_A_ROW, PUMP = 10.0, 4, rt.Box(0, 10)
NOISY_PATHS, PENALTY_POINTS, FARTHEST = 2, 256, 100


def new_module(method: str) -> Any:
    if method == "StableDMM":
        module: Any = rt.nn.StableDMM(3, 1, 1, hidden=8)
        # The tanks are slow, so the gate starts nearly shut.
        module.gate[-2].bias.data -= 2
    else:
        states, width = (6, 6) if method == "Gershgorin" else (3, 16)
        module = rt.nn.DMM(states, 1, 1, hidden=[width, width], noise="variance")
        # For the same reason, the mean starts near the identity, as relu(x + 2) - 2.
        for layer, shift in zip(module.mean[::2], (2, 0, -2), strict=True):
            layer.weight.data *= 0.1
            layer.weight.data[:states, :states] += 0.98 * torch.eye(states)
            layer.bias.data[:states] = shift
    if method in FACTORISATIONS:
        for layer in module.mean[::2]:
            columns = module.states if layer is module.mean[0] else None
            bound = FACTORISATIONS[method](0, 0.9995, columns=columns)
            parametrize.register_parametrization(layer, "weight", bound)
    # The noise starts with a standard deviation below 0.01.
    module.scale[-2].bias.data -= 5 if method == "StableDMM" else 10
    return module


def free_runs(module: Any, u: Tensor, seed: int) -> Tensor:
    """The noise-free path and some noisy ones, (rows, paths, n), with their exact gradient.

    rtsim runs the paths. Torch then takes all steps at once, and the adjoint recursion joins
    them, which spares it a loop over the rows. Paths are cut where one strays too far.
    """
    model = module.to_model()
    silent = model.replace(scale=model.scale.replace(output="zero"))
    paths = [
        rt.sample(own, len(u) - 1, 2, u[:-1], seed=seed, keep=count, threads=1).paths
        for own, count in ((silent, 1), (model, NOISY_PATHS))
    ]
    x = torch.tensor(np.concatenate(paths), dtype=u.dtype).transpose(0, 1)
    x = x[: max(2, int((x.abs() < FARTHEST).all(2).all(1).cumprod(0).sum()))]
    before = x[:-1].clone().requires_grad_()
    mean, std = module(before, u[: len(before), None])
    after = mean + std * ((x[1:] - mean) / std).detach()
    rows = [
        torch.autograd.grad(own.sum(), before, retain_graph=True)[0] for own in after.unbind(-1)
    ]
    jacobians = torch.stack(rows, -2).numpy()

    def adjoint(gradient: Tensor) -> Tensor:
        total = gradient.numpy()[:, :, None].copy()
        for k in reversed(range(len(jacobians))):
            total[k] += total[k + 1] @ jacobians[k]
        return torch.from_numpy(total[:, :, 0])

    joined = torch.cat([module.x0.expand_as(x[:1]), after])
    joined.register_hook(adjoint)
    return joined


def misfit(outputs: Tensor, y: Tensor) -> Tensor:
    """The noise-free run's RMSE, and the noisy ones' continuous ranked probability score."""
    # Where the sensor is at its full scale, any higher level fits.
    errors = torch.where(y == y.max(), outputs.clamp(max=y.max()), outputs) - y
    noisy = errors[:, 1:]
    score = noisy.abs().mean() - (noisy - noisy.roll(1, 1)).abs().mean() / 2
    return errors[:, 0].square().mean().sqrt() + 0.3 * score


def penalty(method: str, module: Any, paths: Tensor, u: Tensor) -> Tensor:
    rows = torch.randint(len(paths), [PENALTY_POINTS])
    x, u = paths.detach()[rows, -1], u[rows]
    if method == FAR:
        distant = torch.randn_like(x) * 1000 ** torch.rand(len(x), 1)
        x, u = torch.cat([x, distant]), u.repeat(2, 1)
    total = 3 * rt.nn.stability_penalty(module.mean, module.scale, x, u, margin=0.005)
    if method == BOTH:
        total = total + 0.003 * rt.nn.equilibrium_penalty(module.mean, x, u, low=0.1, high=10)
    return total.mean()


def train(method: str, u: Tensor, y: Tensor, iterations: int) -> Any:
    module = new_module(method)
    # Decay would pull a plain mean away from the identity.
    decayed = ("gate", "proposal", "scale")
    groups = [
        {"params": [own], "weight_decay": 0.5 * (name.startswith(decayed) and "weight" in name)}
        for name, own in module.named_parameters()
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 0.01, total_steps=iterations, pct_start=0.05, cycle_momentum=False
    )
    for _ in range(iterations):
        with parametrize.cached():
            paths = free_runs(module, u, int(torch.randint(2**31, [])))
            loss = misfit(module.emission(paths)[..., 0], y[: len(paths)])
            if method in (PENALISED, BOTH, FAR):
                loss = loss + penalty(method, module, paths, u)
        optimiser.zero_grad()
        loss.backward()
        if torch.nn.utils.clip_grad_norm_(module.parameters(), 1).isfinite():
            optimiser.step()
        schedule.step()
    return module.to_model()


def in_volts(model: Any, u: np.ndarray, y: np.ndarray) -> Any:
    """With a sensor that saturates: min(level, full) is full - relu(full - level)."""
    (C,), (offset,) = model.emission.weights, model.emission.biases
    room = FULL_SCALE - y.mean() - y.std() * offset
    sensor = rt.MLP([-y.std() * C, [[-1]]], [room, [FULL_SCALE]])
    return model.replace(emission=sensor).with_units((u.mean(), u.std()), time=SECONDS_A_ROW)


def run(arguments: argparse.Namespace, method: str, seed: int) -> dict[str, Any]:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    # Paths may diverge on the way, and an unstable model is a finding here.
    warnings.simplefilter("ignore")
    columns = rt.read_signal(arguments.table, ["uEst", "yEst", "uVal", "yVal"]).values
    u, y, test_u, test_y = columns.T[:, :, None]
    scaled = (torch.tensor((own - own.mean()) / own.std(), dtype=torch.float32) for own in (u, y))
    model = in_volts(train(method, *scaled, arguments.iterations), u, y)
    if arguments.out:
        rt.save(model, arguments.out / f"{method} {seed}.safetensors")
    tested = rt.compare(model, test_u, test_y, seed=0)
    found = rt.study(model, PUMP, samples=1000, seed=0, threads=1)
    rates = zip(("rate", "low", "high"), np.exp(list(vars(found.far_field).values())), strict=True)
    return {
        "method": method,
        "seed": seed,
        "estimation": rt.compare(model, u, y, seed=0).rmse[0],
        "test": tested.rmse[0],
        "coverage": tested.coverage[0],
        **dict(rates),
        "verdict": found.verdict,
        "basis": found.basis,
    }


def summary(method: str, runs: pd.DataFrame) -> str:
    """The run that fits the estimation record best is in bold."""
    chosen = runs["estimation"].fillna(math.inf).idxmin()
    cells = [
        ", ".join(
            f"**{own:{form}}**" if i == chosen else f"{own:{form}}" for i, own in column.items()
        )
        for column, form in (
            (runs["test"], ".2f"),
            (100 * runs["coverage"], ".0f"),
            (runs["rate"], ".2f"),
        )
    ]
    proved = ((runs["verdict"] == "stable") & (runs["basis"] == "proof")).sum()
    counts = f"{proved} of {len(runs)}", str((runs["verdict"] == "unstable").sum())
    return f"| {' | '.join([method, *cells, *counts])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description="Train stable DMMs on the Cascaded Tanks data.")
    parser.add_argument("table", help="with the columns uEst, yEst, uVal and yVal")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--iterations", type=int, default=1000)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--out", type=Path, help="a folder for the models")
    arguments = parser.parse_args()
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)

    jobs = [(method, seed) for method in arguments.methods for seed in range(arguments.seeds)]
    with ProcessPoolExecutor(
        min(os.cpu_count() or 1, 8), multiprocessing.get_context("spawn")
    ) as pool:
        table = pd.DataFrame(pool.map(partial(run, arguments), *zip(*jobs, strict=True)))
    print(table.to_string(index=False, float_format="%.3f"), end="\n\n")
    print("| Method | Test RMSE (V) | Coverage (%) | Far-field rate | Proved stable | Unstable |")
    print("|---" * 6 + "|")
    for method, runs in table.groupby("method", sort=False):
        print(summary(str(method), runs))


if __name__ == "__main__":
    main()
