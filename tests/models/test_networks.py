"""The networks beyond the paper's two, and activations that need further states."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._simulate.methods import METHODS
from tests.support import (
    TIGHT,
    random_cells,
    random_lstm,
    random_neural_ode,
    random_rnn,
    scipy_states,
)

TIMES = np.linspace(0, 2, 5)
SIGNAL = rt.Signal([0, 0.7, 1.1], [[1, -0.5], [0.3, 2], [1, -0.5]])
# With the dimension of the embedding on two letters.
NETWORKS = {
    "gru": (random_cells(rt.GRUODE), 21),
    "lem": (random_cells(rt.LEM), 30),
    "neural_ode": (random_neural_ode(), 24),
    "softplus_ode": (random_neural_ode(activation="softplus"), 45),
    "softplus": (random_rnn(activation="softplus"), 25),
    "silu": (random_rnn(activation="silu"), 25),
    "gelu": (random_rnn(activation="gelu"), 35),
    "silu_lstm": (random_lstm(activations=["silu", *["sigmoid"] * 3, "softplus"]), 42),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", NETWORKS)
def test_network_and_embedding_match_scipy(name, method):
    net = NETWORKS[name][0]
    expected, system = scipy_states(net, TIMES, SIGNAL, net.x0), rt.embed(net, SIGNAL.alphabet)
    own = rt.simulate(net, TIMES, SIGNAL, method=method, **TIGHT)
    assert_allclose(own.x, expected, atol=1e-9)
    for relift in (False, True):
        lifted = rt.simulate(system, TIMES, SIGNAL, method=method, relift=relift, **TIGHT)
        assert_allclose(system.project(lifted.x), expected, atol=1e-8)
        assert_allclose(lifted.y, own.y, atol=1e-8)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_embedding_verifies(name):
    net, dim = NETWORKS[name]
    system = rt.embed(net, SIGNAL.alphabet)
    assert system.dim == dim
    assert rt.verify(system, seed=0).ok
    assert not rt.verify(system, net.replace(x0=net.x0 + 0.01), seed=0).ok


@pytest.mark.parametrize("activation", ["identity", "tanh", "softplus"])
def test_an_rnn_written_as_an_lstm(activation):
    net = random_rnn(activation=activation).with_units((1, 2), (3, 4), 0.5)
    lstm = rt.ODELSTM.from_rnn(net)
    assert_allclose(*(rt.simulate(own, TIMES, SIGNAL, **TIGHT).y for own in (net, lstm)), atol=1e-9)
    assert rt.verify(rt.embed(lstm, SIGNAL.alphabet), seed=0).ok


@pytest.mark.parametrize("name", ["gru", "lem", "neural_ode"])
def test_they_are_studied_and_discretized(name):
    net = NETWORKS[name][0]
    assert rt.study(net, rt.Box(-1, 1), steps=20, samples=16, seed=0).ensemble.diverged == 0
    step = rt.discretize(net, 1e-6).transition(net.x0, [1, -0.5])[0]
    assert_allclose(step, rt.simulate(net, [0, 1e-6], [1, -0.5], **TIGHT).x[-1], atol=1e-10)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rt.GRUODE(np.zeros((4, 2, 2))), r"U must have shape \(3, n, n\)"),
        (lambda: rt.LEM(np.zeros((4, 2, 3))), "each matrix of U"),
        (lambda: rt.LEM(np.zeros((4, 2, 2)), C=[1, 2]), "C must have shape"),
        (lambda: rt.NeuralODE(rt.MLP([np.zeros((3, 2))])), "must read as many"),
        (lambda: rt.NeuralODE(np.eye(2)), "field must be"),
        (lambda: rt.ODELSTM.from_rnn(random_lstm()), "must be an ODERNN"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(rt.InputError, match=message):
        build()
