"""Measure rtsim on a GPU against JAX and Diffrax on the same card, and against the CPU."""

import argparse
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from rtsim._engine.cuda.card import open_card
from rtsim._simulate.threads import thread_count

from .comparison import agreement_with, figure, ratio_row, warmed
from .equations import error_of, exact_ends, loosest_tolerance
from .peers import with_jax
from .timing import best_times
from .workloads import (
    ACCURACIES,
    DTYPES,
    Integration,
    Run,
    Sampling,
    integrations,
    odd_small_dmm,
    samplings,
)

# JAX would otherwise take three quarters of the card's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_default_matmul_precision", "highest")
CHUNKS, LOOSE = 16, ACCURACIES["loose"]
MEMBERS = {
    "dmm-small": 2**22,
    "dmm-small-odd": CHUNKS * 250_007,
    "dmm-medium": 2**20,
    "dmm-odd": CHUNKS * 62_501,
    "rnn-8": 2**20,
    "rnn-odd": 1_000_003,
}
ON_CARD = partial(Integration.prepare, threads=None, device="cuda")


def _resized(work: Integration, members: int) -> Integration:
    shape = members, work.starts.shape[1]
    return replace(work, starts=np.random.default_rng(0).standard_normal(shape))


def _print_row(name: str, runs: dict[str, Run], members: int) -> None:
    print(ratio_row(name, best_times(runs), 1e-3, f"{members:,}"), flush=True)


def _compare_sampling(name: str, work: Sampling, dtype: str) -> None:
    runs = {"rtsim": work.prepare(dtype, None, "cuda")}
    agrees = agreement_with(runs["rtsim"], work.samples)
    for chunks, generator in ((1, "threefry2x32"), (1, "rbg"), (CHUNKS, "threefry2x32")):
        peer = f"JAX ({'whole' if chunks == 1 else 'chunks'}, {generator})"
        runs[peer] = warmed(with_jax.sampler(work, dtype, chunks, generator), agrees, peer)
    _print_row(f"{name}, {dtype}", runs, work.samples)


def _compare_integration(name: str, work: Integration) -> None:
    exact, runs = exact_ends(work), {}
    solvers = {
        f"Diffrax ({s})": partial(with_jax.integrator, solver=s) for s in ("Tsit5", "Dopri8")
    }
    for solver, prepare in {"rtsim": ON_CARD, **solvers}.items():
        run = prepare(work, loosest_tolerance(prepare, work, exact, LOOSE))
        runs[solver] = warmed(run, lambda ends: error_of(ends, exact) < LOOSE, solver)
    _print_row(f"{name}, loose", runs, len(work.starts))


def _print_crossing(name: str, prepare: Callable[[int, int | None, str], Run]) -> None:
    """The least power of two of members from which the card is the faster."""
    cells, members = [], 32
    for threads in (1, None):
        while True:
            runs = {device: prepare(members, threads, device) for device in ("cpu", "cuda")}
            times = best_times(runs)
            if times["cuda"] < times["cpu"]:
                break
            members *= 2
        cells.append(f"{members:,}, in {figure(1e3 * times['cuda'])} ms")
    large = {device: prepare(MEMBERS[name], None, device) for device in ("cpu", "cuda")}
    times = best_times({"cuda": large["cuda"]}) | best_times({"cpu": large["cpu"]})
    print(f"| {name} | {' | '.join(cells)} | {figure(times['cpu'] / times['cuda'])}× |", flush=True)


def print_crossings(seed: int) -> None:
    cores = thread_count(None)
    print(
        f"\n| float64 | Beats one core from | Beats {cores} from | Against {cores}, at full size |"
    )
    print("|---" * 4 + "|")
    for name in ("dmm-small", "dmm-medium"):
        chain = samplings(seed)[name]
        _print_crossing(
            name, lambda n, *how, w=chain: replace(w, samples=n).prepare("float64", *how)
        )
    flow = integrations(seed)["rnn-8"]
    tolerance = loosest_tolerance(ON_CARD, flow, exact_ends(flow), LOOSE)
    _print_crossing(
        "rnn-8",
        lambda n, threads, device: _resized(flow, n).prepare(tolerance, threads, device=device),
    )


def main() -> None:
    known = [*MEMBERS, "cpu"]
    parser = argparse.ArgumentParser(prog="python -m benches.on_gpu", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(known)}; all by default")
    parser.add_argument("--seed", type=int, default=0, help="of the weights, inputs and odd sizes")
    given = parser.parse_args()
    if unknown := set(given.names) - set(known):
        parser.error(f"unknown names: {', '.join(sorted(unknown))}")
    if jax.default_backend() != "gpu":
        raise SystemExit("JAX sees no GPU.")
    print(f"{open_card().name}, JAX {jax.__version__}\n")
    print("| Workload | rtsim, ms | Fastest peer | Ratio | Members | Others |")
    print("|---" * 6 + "|")
    chains = samplings(given.seed) | {"dmm-small-odd": odd_small_dmm(given.seed)}
    for name in given.names or known:
        if name in chains:
            for dtype in DTYPES:
                _compare_sampling(name, replace(chains[name], samples=MEMBERS[name]), dtype)
        elif name in MEMBERS:
            _compare_integration(name, _resized(integrations(given.seed)[name], MEMBERS[name]))
        else:
            print_crossings(given.seed)


if __name__ == "__main__":
    main()
