"""The engine against NumPy, the integrators against SciPy, and embeddings against networks."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import rtsim as rt
from rtsim._engine import targets
from rtsim._models.formula import Formula
from rtsim._models.markov import GeneralDMM
from tests.differential.graphs import ANY, BATCHES, SEEDS, SIZES, SMOOTH, by_numpy, graphs
from tests.support import TIGHT, random_cells, random_lstm, random_rnn

INPUTS, FEW = st.integers(0, 3), st.integers(1, 4)


def on_each_instruction_set():
    for isa in targets.AVAILABLE:
        with patch.object(targets, "isa", isa):
            yield isa


@given(st.data(), SIZES, INPUTS, BATCHES, SEEDS)
def test_a_transition(data, n, m, batch, seed):
    steps, rng = data.draw(graphs(n, m, 2 * n)), np.random.default_rng(seed)
    x, u = rng.standard_normal((batch, n)), rng.standard_normal((batch, m))
    for _ in on_each_instruction_set():
        found = GeneralDMM(Formula([n, m], steps)).transition(x, u)
        assert_allclose(np.hstack(found), by_numpy(steps, x, u), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 2e-4)])
@given(st.data(), SIZES, INPUTS, BATCHES, SEEDS)
def test_sampled_paths(dtype, tolerance, data, n, m, batch, seed):
    steps, rng = data.draw(graphs(n, m, 2 * n)), np.random.default_rng(seed)
    x0, u = rng.standard_normal((batch, n)), rng.standard_normal((3, m))
    white = rt.DMM(rt.MLP([np.zeros((n, n))]), rt.MLP([np.zeros((n, n))], [1]))
    options = {"seed": seed, "keep": batch, "dtype": dtype}
    model, noise = (
        GeneralDMM(Formula([n, m], steps)),
        rt.sample(white, 3, batch + 1, **options).paths,
    )
    for _ in on_each_instruction_set():
        x = rt.sample(model, 3, batch + 1, u, np.vstack([x0, x0[0]]), **options).paths.astype(float)
        mean, scale = np.split(by_numpy(steps, x[:, :-1], u), 2, -1)
        assert_allclose(x[:, 1:], mean + scale * noise[:, 1:], atol=tolerance * abs(x).max())


@pytest.mark.parametrize("method", ["dopri5", "vern8", "taylor"])
@given(st.data(), st.integers(1, 10) | st.just(25), INPUTS, BATCHES, SEEDS)
def test_integrators(method, data, n, m, batch, seed):
    steps = data.draw(graphs(n, m, n, ANY if method == "dopri5" else [*SMOOTH, "gelu"]))
    rng, t = np.random.default_rng(seed), [0, 0.2, 0.45, 1]
    x0, u = rng.standard_normal((batch, n)), rng.standard_normal(m)
    some = np.unique([0, batch // 2, batch - 1])

    def field(_, x):
        return by_numpy(steps, x.reshape(-1, n), u).ravel()

    wanted = solve_ivp(field, [0, 1], x0[some].ravel(), "DOP853", t, **TIGHT).y
    wanted, model = wanted.reshape(-1, n, 4).swapaxes(1, 2), rt.NeuralODE(Formula([n, m], steps))
    tolerance = (1e-6 if model._field.kinks else 1e-9) * (1 + abs(wanted).max())
    for _ in on_each_instruction_set():
        assert_allclose(
            rt.simulate(model, t, u, x0, method=method, **TIGHT).x[some], wanted, atol=tolerance
        )


@st.composite
def networks(draw):
    n, m, seed, activation = draw(FEW), draw(FEW), draw(SEEDS), draw(st.sampled_from(SMOOTH))
    match draw(st.sampled_from(["graph", "rnn", "lstm", rt.GRUODE, rt.LEM])):
        case "graph":
            return rt.NeuralODE(Formula([n, m], draw(graphs(n, m, n, SMOOTH, FEW))), x0=np.ones(n))
        case "rnn":
            return random_rnn(n, m, activation, seed)
        case "lstm":
            return random_lstm(n, m, seed, activations=[activation, *["sigmoid"] * 3, "tanh"])
        case kind:
            return random_cells(kind, n, m, seed)


@given(networks(), FEW, BATCHES, SEEDS, st.sampled_from(["dopri5", "vern8", "taylor"]))
def test_an_embedding_follows_its_network(net, count, batch, seed, method):
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, 4)
    letters, x0 = rng.standard_normal((count, net._inputs)), rng.uniform(-1, 1, (batch, net.dim))
    u = rt.Signal([0, 0.3, 0.7], rng.choice(letters, (batch, 3)))
    wanted, system = rt.simulate(net, t, u, x0, **TIGHT), rt.embed(net, letters)
    for _ in on_each_instruction_set():
        found = rt.simulate(system, t, u, x0, method=method, **TIGHT)
        assert_allclose(system.project(found.x), wanted.x, rtol=1e-8, atol=1e-8)
        assert_allclose(found.y, wanted.y, rtol=1e-8, atol=1e-8)
