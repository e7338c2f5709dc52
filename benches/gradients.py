"""Gradients, `fit` and `particle_filter`, against two releases of JAX."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

import rtsim as rt
from tests import tanks

from .comparison import figure
from .estimations import SENSOR, TOLERANCE, Gradient, filtering, gradients, tank_network
from .other_goals import Row
from .timing import best_times
from .workloads import DTYPES, Run

_OLD_JAX = Path(__file__).parents[1] / "build" / "old-jax"
_TANK_SEEDS, _ROW, _CALLS_IN_A_LOOP = 9, 0.1, 10


class _Worker:
    """It shares this process's core, and waits while anything else is timed."""

    def __init__(self, path: Path | None = None) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).parent / "peers" / "jax_worker.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ({"PYTHONPATH": str(path)} if path else {}),
        )

    def _ask(self, request: Any) -> Any:
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def prepare(self, *job: Any) -> tuple[Run, Any, str]:
        """A run, its result, and JAX's release."""
        number, result, release = self._ask(job)
        return partial(self._ask, number), result, release


def _looped(run: Run) -> None:
    for _ in range(_CALLS_IN_A_LOOP):
        run()


def _against(
    name: str,
    ours: Run,
    jobs: list[tuple],
    agrees: Callable[[Any], bool],
    count: int,
    goal: float,
    is_looped: bool = False,
) -> Row:
    """Each job is a library's name, a worker, and what that is to prepare. Wrong ones drop out."""
    runs = {"rtsim": ours}
    for number, (library, worker, *job) in enumerate(jobs):
        run, result, release = worker.prepare(*job)
        if agrees(result):
            runs[f"{library} {release}#{number}"] = run
    if len(runs) <= len(jobs) / 2:
        raise SystemExit(f"Most peers give another answer for {name}.")
    times, peers = best_times(runs), {}
    own = times.pop("rtsim")
    for peer in sorted(times, key=times.get):
        peers.setdefault(peer.split("#")[0], times[peer] / own)
    ratios = ", ".join(f"{ratio:.2f}× {peer}" for peer, ratio in peers.items())
    if is_looped:
        # A short call that follows a peer's finds the caches cold. In training it follows its own.
        fastest = ["rtsim", *sorted(times, key=times.get)[:3]]
        looped = best_times({key: partial(_looped, runs[key]) for key in fastest})
        ratios += f"; {min(map(looped.get, fastest[1:])) / looped['rtsim']:.2f}× in a loop"
    return (
        name,
        f"{figure(1e9 * own / count)} ns; {ratios}",
        f"{goal}×",
        min(peers.values()) >= goal,
    )


def _gradient_row(name: str, work: Gradient, dtype: str, workers: list[_Worker]) -> Row:
    ours, given = work.prepare(dtype), (*work.arrays(dtype), work.dt)
    expected = np.concatenate([part.numpy().ravel() for part in ours()[1]])
    tolerance = 1e-3 if dtype == "float32" or work.method == "dopri5" else 1e-9

    def agrees(found: Any) -> bool:
        flat = np.concatenate([part.ravel() for layer in found[1] for part in layer])
        return np.linalg.norm(flat - expected) < tolerance * np.linalg.norm(expected)

    if work.method == "dopri5":
        # A low limit on a row's steps makes Diffrax faster. Too low a one spoils its answer.
        jobs = [
            ("Diffrax on JAX", workers[0], "adaptive_gradient", *given, TOLERANCE, *options)
            for options in product(("Tsit5", "Dopri5"), (3, 4, 16))
        ]
    else:
        jobs = [
            ("JAX", worker, "gradient", *given, *options)
            for worker, *options in product(workers, (1, 4), (False, True))
        ]
    sizes = f"{'-'.join(map(str, work.sizes))}, {work.members} × {work.steps:,}"
    count = work.members * work.steps
    return _against(
        f"{name} ({sizes}), {dtype}", ours, jobs, agrees, count, work.goal, is_looped=True
    )


def _filter_row(sizes: tuple, particles: int, seed: int, workers: list[_Worker]) -> Row:
    model, *networks, u, y = filtering(sizes, 256, seed)
    ours = partial(rt.particle_filter, model, u, y, measurement_noise=SENSOR, particles=particles)
    found = ours(seed=seed).log_likelihood
    jobs = [
        ("JAX", worker, "bootstrap_filter", *networks, u, y, SENSOR, particles, generator)
        for worker, generator in product(workers, ("threefry2x32", "rbg"))
    ]
    return _against(
        f"`particle_filter` ({sizes[0]} states, {particles:,} × {len(y)})",
        ours,
        jobs,
        lambda theirs: abs(theirs[0] - found.value) < 2 * (found.high - found.low),
        particles * len(y),
        2,
    )


def _tank_rows(seed: int, worker: _Worker) -> Iterator[Row]:
    columns = rt.read_signal(tanks.TABLE, ["uEst", "yEst"]).values
    volts = columns[:, 1].std()
    u, y = np.hsplit((columns - columns.mean(axis=0)) / columns.std(axis=0), 2)
    signal, found = rt.Signal(_ROW * np.arange(len(u)), u), []
    for net in map(tank_network, range(seed, seed + _TANK_SEEDS)):
        ours = partial(rt.fit, net, signal, y, seed=0)
        theirs, error, _ = worker.prepare("fit", {**net.parameters, "x0": net.x0}, u, y, _ROW, 1000)
        times = best_times({"rtsim": ours, "JAX": theirs}, rounds=2)
        found.append([volts * ours().rmse[0], volts * error, *times.values()])
    error, their_error, time, their_time = np.median(found, axis=0)
    name = f"`fit` of the tanks, median of {_TANK_SEEDS} starts"
    yield f"{name}: RMSE", f"{error:.3f} V", f"L-BFGS-B's {their_error:.3f} V", error <= their_error
    yield f"{name}: time", f"{time:.2f} s", f"its {their_time:.2f} s", time <= their_time


def gradient_goals(seed: int, names: list[str]) -> Iterator[Row]:
    torch.set_num_threads(1)
    workers = [_Worker(), _Worker(_OLD_JAX)]
    for (name, work), dtype in product(gradients(seed).items(), DTYPES):
        if name in names and (work.method, dtype) != ("dopri5", "float32"):
            yield _gradient_row(name, work, dtype, workers)
    if "filter" in names:
        yield _filter_row((4, 32, 16), 8192, seed, workers)
        yield _filter_row((3, 27, 19), 7001, seed, workers)
    if "fit-tanks" in names and tanks.TABLE.exists():
        yield from _tank_rows(seed, workers[1])
