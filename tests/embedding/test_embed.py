import pickle
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import rtsim as rt
from rtsim._simulate.methods import METHODS
from tests.support import TIGHT, numpy_field, random_dmm, random_lstm, random_rnn

LETTERS = np.array([[1, 0], [-1, 0.5], [0.3, 2]])
CUBIC = rt.Activation([1, 0.2, -1, -0.2], 0.1)


def test_lift_is_in_the_papers_order():
    net = random_rnn()
    copies = np.tanh((net.A @ net.x0 + net.bias)[:, None] + net.B @ LETTERS.T)
    assert_allclose(rt.embed(net, LETTERS).x0, [*copies.ravel(), *net.x0], atol=1e-15)

    net = random_lstm()
    x, z = np.split(net.x0, 2)
    inner = np.array([net.U @ (z * np.tanh(x)) + net.W @ letter + net.b for letter in LETTERS])
    gates = np.concatenate([np.tanh(inner[:, :1]), expit(inner[:, 1:])], axis=1)
    assert_allclose(rt.embed(net, LETTERS).x0, [*gates.ravel(), *np.tanh(x), *x, *z], atol=1e-15)


@pytest.mark.parametrize(
    "net", [random_rnn(), random_rnn(activation="exp"), random_lstm()], ids=repr
)
def test_field_is_the_derivative_of_the_lift(net, isa):
    system, x, h = rt.embed(net, LETTERS), net.x0, 1e-6
    for index, letter in enumerate(LETTERS):
        step = h * numpy_field(net, x, letter)
        expected = (system.lift(x + step) - system.lift(x - step)) / (2 * h)
        assert_allclose(system.field(system.lift(x), index), expected, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "net",
    [
        random_rnn(activation=CUBIC),
        random_rnn(activation="sigmoid").with_units(([1, 2], [3, 4]), (5, 6), 2),
        random_lstm(activations=[CUBIC, "sigmoid", "one", "tanh", "identity"]),
    ],
    ids=repr,
)
def test_embedding_follows_its_network(net, method):
    rng = np.random.default_rng(0)
    system, t = rt.embed(net, LETTERS), np.linspace(0, 2, 7)
    u = rt.Signal([0, 0.5, 1.2], LETTERS[rng.integers(0, 3, (9, 3))])
    starts, options = 0.3 * rng.standard_normal((9, net.dim)), {"method": method, **TIGHT}
    expected = rt.simulate(net, t, u, starts, **options)
    for x0, relift in ((starts, False), (starts, None), (system.lift(starts), True)):
        found = rt.simulate(system, t, u, x0, relift=relift, **options)
        assert_allclose(found.y, expected.y, atol=1e-9)
        assert_allclose(found.x, system.lift(expected.x), atol=1e-9)
        assert_allclose(system.project(found.x), expected.x, atol=1e-9)
    assert rt.verify(system, seed=0).ok


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("start", [10, 30])
def test_saturation_is_never_silent(start, method):
    system = rt.embed(rt.ODERNN([[-1]], x0=[start]))
    # From 10, Radau's steps are short enough to stay on the lift.
    is_right = (start, method) == (10, "radau")
    with nullcontext() if is_right else pytest.warns(rt.Warning, match="drift"):
        raw = rt.simulate(system, [0, start], method=method, relift=False)
    assert (raw.y[-1, 0] == pytest.approx(0.4812118, abs=1e-6)) == is_right
    cured = rt.simulate(system, [0, start], method=method)
    assert cured.y[-1, 0] == pytest.approx(0.4812118, abs=1e-6)


def test_a_large_embedding_is_never_expanded_unasked(tmp_path):
    system = rt.embed(random_lstm(64), np.random.default_rng(0).standard_normal((8, 2)))
    rt.save(system, tmp_path / "model")
    for twin in (rt.load(tmp_path / "model"), pickle.loads(pickle.dumps(system))):
        assert repr(twin) == "Embedding(2,240 states, 2 inputs, 1 output, 8 letters, degree 7)"
    assert rt.simulate(system, [0, 0.1], system.alphabet[0]).ok
    with pytest.raises(rt.InputError, match=r"[\d,]+ terms, and the limit"):
        system.tensor(2)


def test_replace_and_units_keep_an_embedding():
    system = rt.embed(random_rnn(), LETTERS)
    moved = system.replace(x0=np.ones(5))
    assert np.array_equal(moved.x0, system.lift(np.ones(5)))
    assert system.replace(x0=moved.x0).network.x0.tolist() == [1] * 5
    scaled = system.with_units(u=(1, 2))
    assert np.array_equal(scaled.alphabet, 1 + 2 * LETTERS)
    assert_allclose(scaled.x0, system.x0, atol=1e-15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rt.embed(random_rnn(activation="relu"), LETTERS), "'relu'.*tanh, sigmoid"),
        (lambda: rt.embed(random_dmm(), LETTERS), "ODERNN or an ODELSTM"),
        (lambda: rt.embed(random_rnn(), [[1, 2, 3]]), r"alphabet must have shape \(K, 2\)"),
        (lambda: rt.embed(random_rnn()), "alphabet"),
        (lambda: rt.simulate(rt.embed(random_rnn(), LETTERS), [0, 1], [1, 0.01]), "quantize"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(rt.InputError, match=message):
        call()
