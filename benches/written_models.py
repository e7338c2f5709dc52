"""Models as their authors write them: parameters by member, an SDE, and one of an ensemble."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.integrate import solve_ivp

import rtsim as rt
from tests.importing.architectures import LatentSDE, Pendulum, Pets

from .comparison import agreement_with, warmed
from .other_goals import Row
from .peers import with_jax
from .timing import best_times
from .workloads import Run

_PENDULUMS, _END, _ACCURACY = 4096, 5.0, 1e-6
_SAMPLES, _STEPS, _DT = 16_384, 100, 0.1


def _arrays(module: torch.nn.Module) -> list[Any]:
    return [parameter.detach().double().numpy() for parameter in module.parameters()]


def _loosest(run: Any, exact: Any) -> Run:
    """At the loosest tolerance at which the first members are accurate."""
    for tolerance in 10 ** -np.arange(4, 11, 0.5):
        if np.abs(run(tolerance)[: len(exact)] - exact).max() < _ACCURACY:
            return partial(run, tolerance)
    raise SystemExit("No tolerance is tight enough.")


def _pendulums() -> Iterator[Row]:
    rng, module = np.random.default_rng(0), Pendulum().double()
    model = rt.from_torch(module, states=2, inputs=1, kind="ode")
    g, starts = rng.uniform(8, 12, _PENDULUMS), rng.uniform(-1, 1, (_PENDULUMS, 2))
    tight = {"method": "DOP853", "rtol": 1e-12, "atol": 1e-12}
    exact = np.array(
        [
            solve_ivp(model.with_parameters({"g": own}).rhs(0), [0, _END], x0, **tight).y[:, -1]
            for own, x0 in zip(g[:16], starts, strict=False)
        ]
    )

    def ours(tolerance: float, values: Any = g) -> Any:
        given = None if values is None else {"g": values}
        options = {"rtol": tolerance, "atol": tolerance, "parameters": given, "threads": 1}
        return rt.simulate(model, [0, _END], 0.0, starts, **options).x[:, -1]

    peers = {
        solver: _loosest(
            with_jax.pendulums(_arrays(module.friction), g, starts, _END, solver), exact
        )
        for solver in ("Tsit5", "Dopri8")
    }
    run: Any = _loosest(ours, exact)
    # One value for all, so that both take the same steps.
    alike = {"by member": partial(run, np.full(_PENDULUMS, 9.81)), "none": partial(run, None)}
    times = best_times({"rtsim": run} | peers) | best_times(alike)
    ratio = min(times[solver] for solver in peers) / times["rtsim"]
    what = "4,096 pendulums, each with its own g, against Diffrax"
    yield what, f"{ratio:.1f}× ({1e3 * times['rtsim']:.1f} ms)", "2×", ratio >= 2
    ratio = times["by member"] / times["none"]
    yield "Their time over that with one g", f"{ratio:.2f}×", "≤ 1.2×", ratio <= 1.2


def _moments(model: Any, u: Any = None, **options: Any) -> Any:
    found = rt.sample(model, _STEPS, _SAMPLES, u, np.ones(model.dim), seed=0, threads=1, **options)
    return found.mean, found.var


def _latent_sde() -> Iterator[Row]:
    module = LatentSDE()
    model = rt.discretize(rt.from_torch(module, states=3, kind="sde"), _DT)
    for dtype in ("float32", "float64"):
        ours = partial(_moments, model, dtype=dtype)
        agrees, sizes = agreement_with(ours, _SAMPLES), (_DT, _STEPS, _SAMPLES)
        peers = {
            f"{chunks} {generator}": warmed(
                with_jax.latent_sde(_arrays(module), *sizes, dtype, chunks, generator),
                agrees,
                "JAX",
            )
            for chunks in (1, 16)
            for generator in ("threefry2x32", "rbg")
        }
        times = best_times({"rtsim": ours} | peers)
        ratio = min(times[peer] for peer in peers) / times["rtsim"]
        value = f"{ratio:.1f}× ({1e9 * times['rtsim'] / _STEPS / _SAMPLES:.0f} ns a sample-step)"
        yield f"The latent SDE in {dtype}, against `lax.scan`", value, "2×", ratio >= 2
    values = {"net.spread.bias": np.random.default_rng(0).normal(size=(_SAMPLES, 3))}
    times = best_times({"by member": partial(ours, parameters=values), "none": ours})
    ratio = times["by member"] / times["none"]
    yield "Its time with three biases by member", f"{ratio:.2f}×", "≤ 1.2×", ratio <= 1.2


def _one_of_five() -> Row:
    five, one = Pets(), Pets()
    # Small steps, so that no member diverges.
    five.weights[-1].data *= 0.01
    one.weights = torch.nn.ParameterList(weight[:1].detach().clone() for weight in five.weights)
    options: dict[str, Any] = {"states": 4, "inputs": 1, "kind": "dmm", "noise": "logvar"}
    times = best_times(
        {
            name: partial(_moments, rt.from_torch(module, **options), 0.0)
            for name, module in (("five", five), ("one", one))
        }
    )
    ratio = times["five"] / times["one"]
    return "One of five stacked networks, over that one alone", f"{ratio:.2f}×", "1×", ratio < 1.05


def written_models() -> Iterator[Row]:
    torch.manual_seed(0)
    yield from (*_pendulums(), *_latent_sde(), _one_of_five())
