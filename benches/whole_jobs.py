"""Stiff models and whole studies, where a user waits on more than one kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp

import rtsim as rt

from .equations import error_of
from .timing import best_times
from .workloads import ACCURACIES, Run

END = 2.0
_CHECKED_MEMBERS = 8


@dataclass(frozen=True)
class Stiff:
    """``x' = rates (tanh(A x + b) - x)``; its result is every member's final state."""

    rates: Any
    A: Any
    b: Any
    starts: Any

    @staticmethod
    def drawn(n: int, members: int, seed: int) -> "Stiff":
        rng = np.random.default_rng(seed)
        A, b = rng.standard_normal((n, n)), 0.1 * rng.standard_normal(n)
        starts = rng.standard_normal((members, n))
        return Stiff(np.geomspace(1, 1e5, n), 0.9 * A / np.linalg.norm(A, 2), b, starts)

    def with_rtsim(self, tolerance: float) -> Run:
        import torch

        rates, A, b = map(torch.tensor, (self.rates, self.A, self.b))

        class Field(torch.nn.Module):
            def forward(self, x: Any) -> Any:
                return rates * (torch.tanh(x @ A.T + b) - x)

        model = rt.from_torch(Field(), states=len(b), kind="ode")
        options: dict[str, Any] = {"rtol": tolerance, "atol": tolerance, "threads": 1}
        return lambda: rt.simulate(model, [0, END], x0=self.starts, **options).x[:, -1]

    def with_lsoda(self, tolerance: float) -> Run:
        rates, A, b, unit = self.rates, self.A, self.b, np.eye(len(self.b))
        solve = partial(
            solve_ivp,
            lambda _, x: rates * (np.tanh(A @ x + b) - x),
            [0, END],
            method="LSODA",
            jac=lambda _, x: rates[:, None] * ((1 - np.tanh(A @ x + b) ** 2)[:, None] * A - unit),
            rtol=tolerance,
            atol=tolerance,
        )
        return lambda: np.array([solve(x).y[:, -1] for x in self.starts[:_CHECKED_MEMBERS]])

    def accurate(self, prepare: Callable[["Stiff", float], Run]) -> Run:
        """At the loosest tolerance, in powers of ten, that is accurate enough."""
        exact = self.with_lsoda(1e-12)()
        runs = (prepare(self, 10.0**-power) for power in range(2, 12))
        return next(run for run in runs if error_of(run(), exact) <= ACCURACIES["loose"])


def print_stiff(seed: int) -> None:
    from .peers.with_jax import stiff_integrator

    solvers = {
        "rtsim": Stiff.with_rtsim,
        "SciPy (LSODA)": Stiff.with_lsoda,
        "Diffrax (Kvaerno5)": stiff_integrator,
    }
    print(f"\n| Workload, µs a member | {' | '.join(solvers)} | Ratio |\n{'|---' * 5}|")
    for n in (8, 13):
        work = Stiff.drawn(n, 256, seed)
        runs = {name: work.accurate(prepare) for name, prepare in solvers.items()}
        ours, *peers = each = [1e6 * t / len(runs[k]()) for k, t in best_times(runs).items()]
        figures = " | ".join(f"{t:,.0f}" for t in each)
        print(f"| stiff-{n} | {figures} | **{min(peers) / ours:.0f}×** |", flush=True)


def studies(seed: int = 0) -> dict[str, Callable[[], list[Any]]]:
    from tests.tanks import REAL, tank_model_in_volts

    def run(models: list[Any], *u: Any, **options: Any) -> Callable[[], list[Any]]:
        return lambda: [rt.study(m.replace(), *u, seed=seed, threads=1, **options) for m in models]

    names = ["tanks_dmm", "tanks_gated_dmm"] * REAL.is_dir()
    trained = {name: run([tank_model_in_volts(name)], rt.Box(0.4, 6.5)) for name in names}
    small = [rt.random_dmm(3, seed=24 * seed + i) for i in range(24)]
    return trained | {"24 small DMMs": run(small, steps=100, samples=1000)}


def print_studies(seed: int) -> None:
    def with_bounds(run: Callable[[], list[Any]]) -> list[float]:
        return [found.certificate.moment_bound for found in run()]

    print("\n| Studies | Seconds | With `.certificate` |\n|---|---|---|")
    for name, run in studies(seed).items():
        times = best_times({"alone": run, "bounded": partial(with_bounds, run)})
        print(f"| {name} | {times['alone']:.2f} | {times['bounded']:.2f} |", flush=True)
