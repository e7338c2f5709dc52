"""The goals beside throughput: starting up, one trajectory, threads, growth and embedding."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

import rtsim as rt

from .equations import exact_ends, first_members, loosest_tolerance, with_scipy
from .processes import peak_megabytes, printed, start
from .timing import best_times, seconds
from .workloads import ACCURACIES, Integration, integrations, lstm, samplings

# What was measured, its value, the goal, and whether that is met.
Row = tuple[str, str, str, bool]


def _best_of(codes: list[str], rounds: int, **options: str) -> list[float]:
    return list(np.min([[printed(start(c, **options)) for c in codes] for _ in range(rounds)], 0))


def _starting() -> Iterator[Row]:
    timed = "from time import perf_counter as now; t = now(); import {}; print(now() - t)"
    ours, base = _best_of(
        [timed.format(n) for n in ("rtsim", "numpy, scipy.sparse")], 15, prelude=""
    )
    yield (
        "`import rtsim` over NumPy and `scipy.sparse`",
        f"{ours / base:.2f}×",
        "≤ 1.5×",
        ours <= 1.5 * base,
    )

    dmm = "replace(samplings()['dmm-small'], samples=256, steps=20)"
    ode = "first_members(integrations()['rnn-8'], 16)"
    timed = "from benches.peers import with_jax\nw = {}\nprint(seconds(lambda: {}()))"
    for name, work, calls in (
        (
            "256 × 20 of dmm-small, against JAX",
            dmm,
            ("w.prepare('float64')", "with_jax.sampler(w, 'float64', 1, 'threefry2x32')"),
        ),
        (
            "16 of rnn-8, against Diffrax",
            ode,
            ("w.prepare(1e-6)", "with_jax.integrator(w, 1e-6, 'Tsit5')"),
        ),
    ):
        ours, peer = _best_of([timed.format(work, call) for call in calls], 3)
        yield (
            f"First result: {name}",
            f"{peer / ours:.0f}× sooner ({1e3 * ours:.1f} ms)",
            "50×",
            peer >= 50 * ours,
        )


def _one_trajectory() -> Row:
    work = integrations()["rnn-8"]
    solvers = {"rtsim": Integration.prepare} | {
        m: partial(with_scipy, method=m) for m in ("RK45", "DOP853")
    }
    exact, runs = exact_ends(work), {}
    for name, prepare in solvers.items():
        tolerance = loosest_tolerance(prepare, work, exact, ACCURACIES["loose"])
        runs[name] = prepare(first_members(work, 1), tolerance)
    ours, *peers = np.min(
        [[min(seconds(r) for _ in range(10)) for r in runs.values()] for _ in range(20)], 0
    )
    ratio = min(peers) / ours
    return (
        "One trajectory of rnn-8, against SciPy",
        f"{ratio:.0f}× ({1e6 * ours:.0f} µs)",
        "200×",
        ratio >= 200,
    )


def _two_threads(cores: list[int]) -> Iterator[Row]:
    timed = "run = {}\nrun()\nprint(min(seconds(run) for _ in range(12)))"
    for name, work in (
        ("dmm-small", "samplings()['dmm-small'].prepare('float64', {})"),
        ("rnn-64", "integrations()['rnn-64'].prepare(1e-9, {})"),
    ):
        together, apart = [], []
        for _ in range(3):
            together.append(1 / printed(start(timed.format(work.format(2)), cores)))
            both = [start(timed.format(work.format(1)), [core]) for core in cores]
            apart.append(sum(1 / printed(process) for process in both))
        share = max(together) / max(apart)
        yield f"Two threads over two processes, {name}", f"{share:.0%}", "90%", share >= 0.9


def _growth() -> Iterator[Row]:
    work = replace(samplings()["dmm-small"], samples=32_768)
    sizes = {
        "": work,
        "samples": replace(work, samples=327_680),
        "steps": replace(work, steps=2000),
    }
    times = best_times({name: size.prepare("float64") for name, size in sizes.items()})
    for name in ("samples", "steps"):
        ratio = times[name] / times[""]
        yield f"Time for ten times the {name}", f"{ratio:.1f}×", "≤ 11×", ratio <= 11
    code = "replace(samplings()['dmm-small'], samples={}, steps={}).prepare('float64', 2)()"
    small, *large = (
        peak_megabytes(code.format(*size)) for size in ((10**5, 200), (10**6, 200), (10**5, 2000))
    )
    yield "Peak memory, 10⁶ × 200 of dmm-small", f"{large[0]:.0f} MB", "< 200 MB", large[0] < 200
    added = max(large) - small
    yield (
        "Its growth for ten times the samples or steps",
        f"{added:.1f} MB",
        "the output's",
        added < 2,
    )


def _embedding() -> Row:
    rng = np.random.default_rng(0)
    net, letters, starts = (
        lstm(rng, 64),
        rng.standard_normal((8, 2)),
        rng.standard_normal((64, 128)) / 2,
    )
    u = rt.Signal(0.5 * np.arange(20), letters[rng.integers(0, 8, 20)])

    def make_ready() -> rt.PolynomialSystem:
        system = rt.embed(net.replace(), letters)
        rt.simulate(system, [0, 0], u, starts, rtol=1e-6, atol=1e-6, relift=False)
        return system

    run = partial(rt.simulate, make_ready(), [0, 10], u, starts, rtol=1e-6, atol=1e-6, relift=False)
    times = best_times({"embed": make_ready, "simulate": run})
    ratio = times["embed"] / times["simulate"]
    return (
        "`embed`, n = 64 and K = 8, over simulating 64 members",
        f"{ratio:.2f}×",
        "< 1×",
        ratio < 1,
    )


def other_goals(cores: list[int]) -> list[Row]:
    threads = _two_threads(cores[-2:]) if len(cores) > 1 else ()
    return [*_starting(), _one_trajectory(), *threads, *_growth(), _embedding()]


def print_goals(rows: Iterable[Row]) -> None:
    print("\n| What | Measured | Goal |\n|---|---|---|")
    for what, value, goal, met in rows:
        print(f"| {what} | {value} | {goal}{'' if met else ', missed'} |")
