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
PATHS, PENALTY_POINTS = 8, 128
# Rows that are held out together: neighbouring errors are much alike.
BLOCK = 64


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


def free_runs(rollout: Any, u: Tensor, count: int) -> Tensor:
    """Paths from the learnt start, (count, rows, n). The first has no noise."""
    deviates = torch.randn(count, len(u) - 1, rollout.module.states)
    deviates[0] = 0
    return rollout(rollout.module.x0, u[:-1], deviates=deviates)


def errors_of(module: Any, paths: Tensor, y: Tensor) -> Tensor:
    """Where the sensor is at its full scale, any higher level fits."""
    ceiling = torch.where(y == y.max(), y, math.inf)
    return (module.emission(paths).clamp(max=ceiling) - y)[..., 0]


def rms(errors: Tensor) -> Tensor:
    return errors.square().mean().sqrt()


def misfit(errors: Tensor) -> Tensor:
    """The noise-free run's RMSE, and the noisy ones' continuous ranked probability score."""
    noisy = errors[1:]
    return rms(errors[0]) + 0.3 * (noisy.abs().mean() - (noisy - noisy.roll(1, 0)).abs().mean() / 2)


def penalty(method: str, module: Any, paths: Tensor, u: Tensor) -> Tensor:
    rows = torch.randint(paths.shape[1], [PENALTY_POINTS])
    x, u = paths.detach()[-1, rows], u[rows]
    if method == FAR:
        distant = torch.randn_like(x) * 1000 ** torch.rand(len(x), 1)
        x, u = torch.cat([x, distant]), u.repeat(2, 1)
    total = 3 * rt.nn.stability_penalty(module.mean, module.scale, x, u, margin=0.005)
    if method == BOTH:
        total = total + 0.003 * rt.nn.equilibrium_penalty(module.mean, x, u, low=0.1, high=10)
    return total.mean()


def fit(
    method: str, rollout: Any, u: Tensor, y: Tensor, is_seen: Tensor, iterations: int, rate: float
) -> None:
    module, rows = rollout.module, len(u)
    # Decay would pull a plain mean away from the identity.
    groups = [{"params": [], "weight_decay": decay} for decay in (0, 0.5)]
    for name, own in module.named_parameters():
        is_decayed = name.startswith(("gate", "proposal", "scale")) and "weight" in name
        groups[is_decayed]["params"].append(own)
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    parameters = list(module.parameters())
    for done in np.arange(0.5, iterations) / iterations:
        for group in optimiser.param_groups:
            group["lr"] = rate * min(20 * done, math.cos(math.pi / 2 * done) ** 2)
        optimiser.zero_grad()
        try:
            paths = free_runs(rollout, u[:rows], PATHS)
            loss = misfit(errors_of(module, paths, y[:rows])[:, is_seen[:rows]])
            if method in (PENALISED, BOTH, FAR):
                loss = loss + penalty(method, module, paths, u)
            loss.backward()
        except FloatingPointError:
            # A path has diverged, and a shorter one still says what to change.
            rows = max(rows // 2, 2)
            continue
        rows = min(2 * rows, len(u))
        if torch.nn.utils.clip_grad_norm_(parameters, 1, foreach=True).isfinite():
            optimiser.step()


@torch.no_grad()
def held_out_error(rollout: Any, u: Tensor, y: Tensor, is_held_out: Tensor) -> float:
    """At least the RMSE of all rows, and at most the record's own standard deviation."""
    try:
        (errors,) = errors_of(rollout.module, free_runs(rollout, u, 1), y)
    except FloatingPointError:
        return 1
    return min(1, float(max(rms(errors[is_held_out]), rms(errors))))


@torch.no_grad()
def calibrate(rollout: Any, u: Tensor, y: Tensor, spread: float) -> None:
    """Scale the noise, until the paths stray from the noise-free one by so much."""
    module = rollout.module
    # A small softplus is an exponential, so its bias is the logarithm of a factor.
    power = 2 if getattr(module, "noise", "std") == "variance" else 1
    for _ in range(7):
        try:
            levels = module.emission(free_runs(rollout, u, 64)).clamp(max=y.max())
            # Nine in ten normal deviates are within 1.645. A few wild paths do not move this.
            found = float((levels[1:] - levels[0]).abs().quantile(0.9)) / 1.645
        except FloatingPointError:
            found = math.inf
        module.scale[-2].bias += power * math.log(np.clip(spread / max(found, 1e-9), 0.5, 2))


def train(method: str, u: Tensor, y: Tensor, iterations: int) -> Any:
    """Errors on rows that a model was fitted to are too small, and would give too narrow a band.

    So a quarter is held out at first, in blocks at a random place. Its RMSE is the standard
    deviation under which those errors are likeliest, and sets the noise of the final model.
    """
    module = new_module(method)
    rollout = rt.nn.Rollout(module, states=module.states, inputs=1, kind="dmm")
    is_held_out = (torch.arange(len(u)) + torch.randint(4 * BLOCK, [])) // BLOCK % 4 == 0
    fit(method, rollout, u, y, ~is_held_out, iterations * 2 // 3, 0.01)
    spread = held_out_error(rollout, u, y, is_held_out)
    fit(method, rollout, u, y, torch.ones_like(is_held_out), iterations // 3, 0.005)
    calibrate(rollout, u, y, spread)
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
    parser.add_argument("--iterations", type=int, default=720)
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
