import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._engine.tape import evaluate
from rtsim._graph.autodiff import directional
from tests.support import (
    ACTIVATIONS,
    every_model,
    numpy_field,
    random_lstm,
    random_rnn,
    scalar_system,
)

MODELS = every_model()
GRAPHS = {name: random_rnn(activation=name)._field for name in ACTIVATIONS}
GRAPHS |= {name: MODELS[name]._transition for name in ("dmm", "gated")}
GRAPHS |= {name: MODELS[name]._field for name in ("lstm", "sparse_polynomial", "embedding")}


@pytest.mark.parametrize("name", GRAPHS)
def test_tangents_match_differences(name, isa):
    graph, rng = GRAPHS[name], np.random.default_rng(0)
    x, v = rng.standard_normal((2, 20, graph.state.size))
    u = rng.integers(0, 3, (20, graph.input.size)) * 1.0
    expected = (evaluate(graph, x + 1e-6 * v, u) - evaluate(graph, x - 1e-6 * v, u)) / 2e-6
    found = evaluate(directional(graph), x, u, v)
    assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("net", [random_rnn(), random_lstm()])
def test_discretize_is_the_euler_step_in_the_users_units(net):
    x, dmm = np.linspace(-1, 1, net.dim), rt.discretize(net.with_units((1, 2), time=40), 4, noise=3)
    for model in (dmm, rt.discretize(net, 0.1, noise=3).with_units((1, 2), time=4)):
        mean, std = model.transition(x, [3, -1])
        assert_allclose(mean, x + 0.1 * numpy_field(net, x, np.array([1, -1])))
        assert_allclose(std, 3 * 0.1**0.5)
        assert rt.sample(model, 2, 2, [0, 0]).t.tolist() == [0, 4, 8]
    assert rt.sample(dmm.replace(dt=1, x0=x), 1, 2, [0, 0]).t.tolist() == [0, 1]


def test_every_verb_takes_a_discretized_model():
    model = rt.discretize(scalar_system(0, -1), 0.1, noise=1)
    variance = 0.1 / (1 - 0.81)
    assert rt.certify(model).moment_bound == pytest.approx(variance, 1e-5)
    found = rt.study(model, seed=0)
    assert found.second_moment.low < variance < found.second_moment.high
    assert rt.escape_probability(model, 1, rt.Exceeds(0, [1])).value == pytest.approx(0.5, abs=0.02)
    assert rt.compare(model, None, np.zeros(9)).rmse == 0
    cubic = rt.study(rt.discretize(scalar_system(0, 0, 0, -1), 0.02, noise=0.1), seed=0)
    assert (cubic.verdict, cubic.unstable_beyond) == ("unstable", pytest.approx(10, rel=0.02))


def test_a_discretized_system_keeps_its_alphabet():
    net = random_rnn()
    system, u = rt.embed(net, [[0, 1], [2, 3]]), [[2, 3], [0, 1]]
    lifted, plain = (rt.sample(rt.discretize(m, 1e-4), 2, 2, u).y_mean for m in (system, net))
    assert_allclose(lifted, plain, atol=1e-7)
    for wrong, message in ((rt.Box(0, 3), "letters"), ([1, 1], "quantize")):
        with pytest.raises(rt.InputError, match=message):
            rt.sample(rt.discretize(system, 0.1), 2, 2, wrong)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((MODELS["dmm"], 1), "continuous-time"), ((random_rnn(), 0), "dt must be positive")],
)
def test_discretize_refuses(arguments, message):
    with pytest.raises(rt.InputError, match=message):
        rt.discretize(*arguments)


def test_a_linear_flow_has_its_spectrum():
    net = rt.ODERNN([[-0.5, 2], [-1, -0.5]], [1, 0], activation="identity").with_units(time=10)
    found = rt.study(net, rt.Box(-1, 1), seed=0)
    assert (found.verdict, found.basis) == ("stable", "proof")
    assert found.lyapunov.value == pytest.approx(-0.05, abs=1e-4)
    assert found.far_field.low < -0.1 < found.far_field.high < -0.09
    assert found.ensemble.t[-1] == 2000
    assert found.ensemble.second_moment[-1] < found.certificate.moment_bound
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["diverged_share"]["value"] == 0
    growing = rt.study(net.replace(leak=-0.6), [0], seed=0)
    assert growing.verdict == "unstable"
    assert growing.moment_lyapunov.value == pytest.approx(0.02, abs=1e-3)


def test_the_lorenz_system():
    exponents = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 0]]
    field = [[-10, 10, 0, 0, 0], [28, -1, 0, -1, 0], [0, 0, -8 / 3, 0, 1]]
    found = rt.study(rt.PolynomialSystem([field], exponents), seed=0)
    assert found.lyapunov.low < 0.9056 < found.lyapunov.high < 0.95
    assert (found.verdict, found.basis) == ("stable", "estimate")
    assert_allclose(sorted(e.x[0] for e in found.equilibria), [-(72**0.5), 0, 72**0.5], atol=1e-9)
    assert "nearby paths separate" in repr(found)


def test_blow_up_near_and_far():
    with pytest.warns(rt.Warning, match="failed"):
        found = rt.study(scalar_system(0, -1, 1), samples=1000, seed=0)
    assert found.verdict == "unstable"
    assert found.diverged_share.low < 0.1587 < found.diverged_share.high
    assert rt.study(scalar_system(0, -1, 1e-3), seed=0).verdict == "unstable"
    assert rt.study(scalar_system(0, 1, 0, -1), seed=0).verdict == "stable"


def test_a_drift_is_not_called_stable():
    found = rt.study(random_lstm(), rt.Box(-1, 1), seed=0)
    assert found.verdict != "stable"
    assert "still growing" in repr(found)


def test_letters_switch_at_random():
    system = rt.PolynomialSystem([[[1, -1]], [[3, -1]]], [[0], [1]], alphabet=[10, 20])
    found = rt.study(system, seed=0)
    assert found.ensemble.mean[-1] == pytest.approx(2, abs=0.15)
    assert rt.study(system, rt.Box(15, 25), seed=0).ensemble.mean[-1] == pytest.approx(3)
    embedded = rt.study(rt.embed(random_rnn(), [[0, 1], [2, 3]]), seed=0)
    assert embedded.certificate.check()
