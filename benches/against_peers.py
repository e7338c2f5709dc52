"""Print rtsim's speed against its peers, as Markdown tables."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .comparison import agreement_with, ratio_row, warmed
from .equations import error_of, exact_ends, first_members, loosest_tolerance, with_scipy
from .peers import with_heyoka, with_jax, with_torch
from .timing import best_times, peak_run
from .workloads import ACCURACIES, DTYPES, Integration, Run, Sampling, integrations, samplings

Prepare = Callable[[Integration, float], Run]
# Peers too slow for the whole batch, and the members that they get.
FEWER_MEMBERS = {"torchdiffeq": 256, "SciPy": 4}


def _sampling_row(name: str, work: Sampling, dtype: str, quick: bool) -> str:
    runs = {"rtsim": work.prepare(dtype)}
    agrees = agreement_with(runs["rtsim"], work.samples)
    peers = {
        f"JAX ({'whole' if chunks == 1 else 'chunks'}, {generator})": partial(
            with_jax.sampler, work, dtype, chunks, generator
        )
        for chunks in (1, 16)
        for generator in ("threefry2x32", "rbg")
    }
    if not quick:
        peers["torch (eager)"] = partial(with_torch.sampler, work, dtype, compiled=False)
        peers["torch (compiled)"] = partial(with_torch.sampler, work, dtype, compiled=True)
    runs |= {peer: warmed(prepare(), agrees, peer) for peer, prepare in peers.items()}
    peak, operations = peak_run()
    times = best_times(runs | {"peak": peak})
    rate = operations / times.pop("peak") * (2 if dtype == "float32" else 1)
    share = f"{work.flops / times['rtsim'] / rate:.0%} of {rate / 1e9:.0f} GFLOP/s"
    unit = 1e-9 * work.samples * work.steps
    return ratio_row(f"{name}, {dtype}", times, unit, share)


def _solvers(quick: bool) -> Iterator[tuple[str, Prepare, Prepare]]:
    """Each solver's name, a form that is quick to build, and the form to time."""
    compact = partial(with_heyoka.integrator, width=with_heyoka.WIDTH, compact=True)
    for width in (with_heyoka.WIDTH, 2 * with_heyoka.WIDTH):
        yield f"heyoka (width {width})", compact, partial(with_heyoka.integrator, width=width)
    same: dict[str, Prepare] = {"rtsim": Integration.prepare}
    same |= {f"Diffrax ({s})": partial(with_jax.integrator, solver=s) for s in ("Tsit5", "Dopri8")}
    if not quick:
        for solver in ("dopri5", "dopri8"):
            same[f"torchdiffeq ({solver})"] = partial(with_torch.integrator, solver=solver)
        same |= {f"SciPy ({m})": partial(with_scipy, method=m) for m in ("RK45", "DOP853")}
    yield from ((name, prepare, prepare) for name, prepare in same.items())


def _integration_row(name: str, work: Integration, level: str, quick: bool) -> str:
    exact, accuracy = exact_ends(work), ACCURACIES[level]
    runs, members, tolerances = {}, {}, {}
    for solver, trial, prepare in _solvers(quick):
        subset = first_members(work, FEWER_MEMBERS.get(solver.split()[0], len(work.starts)))
        if tolerance := loosest_tolerance(trial, subset, exact, accuracy):
            # torchdiffeq's steps depend on the whole batch, so its error does too.
            run = warmed(
                prepare(subset, tolerance), lambda x: error_of(x, exact) < 10 * accuracy, solver
            )
            runs[solver], members[solver], tolerances[solver] = run, len(subset.starts), tolerance
    peak, operations = peak_run()
    times = best_times(runs | {"peak": peak})
    rate = operations / times.pop("peak")
    share = (
        f"{work.flops(tolerances['rtsim']) / times['rtsim'] / rate:.0%} of {rate / 1e9:.0f} GFLOP/s"
    )
    each = {solver: time / members[solver] for solver, time in times.items()}
    return ratio_row(f"{name}, {level}", each, 1e-6, share)


def _print_header(unit: str) -> None:
    print(f"\n| Workload | rtsim, {unit} | Fastest peer | Ratio | Share of peak | Others |")
    print("|---" * 6 + "|", flush=True)


def print_ratios(names: list[str], seed: int, quick: bool) -> None:
    """With `quick`, torch and SciPy are left out."""
    tables: list[Any] = [
        ("ns a sample-step", samplings(seed), DTYPES, _sampling_row),
        ("µs a member", integrations(seed), ACCURACIES, _integration_row),
    ]
    for unit, workloads, variants, make_row in tables:
        chosen = [name for name in workloads if name in names]
        if chosen:
            _print_header(unit)
        for name in chosen:
            for variant in variants:
                print(make_row(name, workloads[name], variant, quick), flush=True)
