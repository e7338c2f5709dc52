"""Every verb takes what an import gives, also where that is only a graph."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from torch import nn
from torch.nn import functional as F

import rtsim as rt
from tests.modules import STEPS, M, N, Wrapped, joined, stack, step_module, torch_results
from tests.support import TIGHT

U = [0.3, -0.2]
OPTIONS = {"states": N, "inputs": M, "x0": np.linspace(0.1, 1, N)}


def general_dmm(step, emission=None):
    module = Wrapped(lambda s, x, u: (s.step(x, u), 0.1 * F.softplus(x[:, :1].tanh())), step=step)
    return rt.from_torch(module, **OPTIONS, emission=emission)


def field(name, emission=None):
    module = Wrapped(lambda s, x, u: 0.3 * s.step(x, u) - x, step=step_module(name))
    return rt.from_torch(module, **OPTIONS, kind="ode", emission=emission), module


@pytest.mark.parametrize("name", STEPS)
def test_sampling_follows_the_transition(name):
    dmm = general_dmm(step_module(name))
    mean, std = dmm.transition(dmm.x0, U)
    for dtype in ("float64", "float32"):
        run = rt.sample(dmm, 1, 4000, U, seed=0, dtype=dtype)
        assert_allclose(run.mean[1], mean, atol=5 * std.max() / np.sqrt(4000))
        assert_allclose(run.var[1], std**2, rtol=0.15)


@pytest.mark.parametrize("name", STEPS)
def test_simulation_follows_scipy_on_the_module(name):
    net, module = field(name)
    module.double()

    def velocity(_, x):
        return module(torch.tensor(x[None]), torch.tensor([U], dtype=torch.float64))[0].detach()

    expected = solve_ivp(velocity, [0, 2], net.x0, "DOP853", rtol=1e-10, atol=1e-12).y[:, -1]
    assert_allclose(rt.simulate(net, [0, 2], U, **TIGHT).x[-1], expected, atol=1e-7)


@pytest.mark.parametrize("name", ["gru_cell", "layer_norm", "clamp", "gate", "quotient"])
def test_bounded_steps_are_studied(name):
    dmm = general_dmm(step_module(name), nn.Sequential(nn.LayerNorm(N), nn.Linear(N, 1)))
    found = rt.study(dmm, U, samples=200, steps=60, seed=0)
    # Far out a gate may close, and leave a random walk.
    is_proved = name in ("layer_norm", "clamp", "quotient")
    assert found.verdict == ("stable" if is_proved else "inconclusive")
    assert found.certificate.check() is is_proved
    assert rt.escape_probability(dmm, 5, rt.Exceeds(1e3), U, seed=0).high < 1e-6
    assert rt.compare(dmm, U, found.ensemble.y_mean, seed=0).coverage > 0.9


@pytest.mark.parametrize(("gain", "verdict"), [(0.7, "stable"), (1.3, "unstable")])
def test_a_residual_dmm_gets_its_proof(gain, verdict):
    torch.manual_seed(0)
    step = Wrapped(lambda s, x, u: gain * x + s.net(joined(x, u)), net=stack(N + M, 8, N))
    found = rt.study(general_dmm(step), U, samples=200, steps=30, seed=0)
    assert (found.verdict, found.basis) == (verdict, "proof")


def test_a_map_has_no_noise():
    module = step_module("gru_cell")
    run = rt.sample(rt.from_torch(module, **OPTIONS, kind="map"), 1, 3, U)
    assert_allclose(run.mean[1], torch_results(module, OPTIONS["x0"], np.array(U)))
    assert not run.var.any()


@pytest.mark.parametrize("name", ["gru_cell", "lstm_cell", "residual", "product", "softplus_beta"])
def test_analytic_fields_are_embedded_and_analysed(name):
    net, _ = field(name, nn.Linear(N, 1))
    system = rt.embed(net, [U, [1, 0]])
    assert rt.verify(system, seed=0).ok
    runs = (rt.simulate(own, [0, 1], U, **TIGHT).y[-1] for own in (net, system))
    assert_allclose(*runs, atol=1e-8)
    assert rt.analyze(net, seed=0).observability_rank == N
    assert rt.study(net, U, seed=0).verdict == "stable"
    assert rt.sample(rt.discretize(net, 0.1, noise=0.1), 2, 10, U, seed=0).diverged == 0


@pytest.mark.parametrize("name", ["relu", "clamp"])
def test_a_kink_is_named_where_it_matters(name):
    with pytest.raises(rt.InputError, match="not analytic"):
        rt.embed(field(name)[0], [U])
