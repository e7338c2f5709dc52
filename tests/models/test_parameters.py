import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._engine import instructions, tape
from tests.support import behaviour, every_model, random_dmm, random_lstm, random_rnn

MODELS = every_model()
MODELS["bare_rnn"] = MODELS["bare_rnn"].replace(x0=[1, 2])
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def nudged(model):
    rng = np.random.default_rng(0)
    return {k: v * rng.uniform(0.9, 1.1, v.shape) for k, v in model.parameters.items()}


def test_names_follow_the_constructors():
    assert list(random_rnn().parameters) == ["A", "B", "C", "bias", "leak", "offset"]
    assert list(rt.ODERNN([[1]], x0=[2]).parameters) == ["A"]
    assert list(rt.discretize(rt.ODERNN([[1]]), 1).parameters) == ["net.A", "noise"]
    assert list(rt.embed(rt.ODERNN([[1]])).parameters) == ["network.A"]
    dmm = random_dmm(outputs=1)
    assert dmm.parameters["mean.weights.1"] is dmm.mean.weights[1]
    assert dmm.parameters["emission.biases.0"] is dmm.emission.biases[0]


@each_model
def test_they_are_read_only(model):
    for name, value in model.parameters.items():
        with pytest.raises(TypeError):
            model.parameters[name] = value
        with pytest.raises(ValueError, match="read-only"):
            value[...] = 0
    assert model.parameters


@each_model
def test_new_values_cost_no_lowering_and_act_as_in_a_fresh_model(model, monkeypatch):
    before, values = behaviour(model), nudged(model)
    with monkeypatch.context() as patch:
        behaviour(model.with_parameters(model.parameters))
        patch.delattr(instructions.Code, "__init__")
        found = behaviour(changed := model.with_parameters(values))
    tape._lowerings_of.cache_clear()
    assert np.array_equal(found, behaviour(pickle.loads(pickle.dumps(changed))))
    assert all(np.array_equal(changed.parameters[name], values[name]) for name in values)
    assert (repr(changed), np.array_equal(found, before)) == (repr(model), False)
    assert np.array_equal(behaviour(model), before)


@pytest.mark.parametrize("method", ["dopri5", "vern8", "taylor"])
@pytest.mark.parametrize("batch", [1, 30])
def test_a_program_keeps_nothing_of_the_first_model(method, batch):
    def run(seed):
        net = random_lstm(seed=seed, activations=["gelu", "sigmoid", "silu", "sigmoid", "tanh"])
        system, starts = rt.embed(net, [[seed, 1], [0, 2]]), np.tile(net.x0, (batch, 1))
        models = net, system, system.replace(output=system.output)
        return [
            rt.simulate(
                m, [0, 1], [seed, 1], starts if m is net else system.lift(starts), method=method
            ).y
            for m in models
        ]

    run(1)
    found = run(2)
    tape._lowerings_of.cache_clear()
    assert np.array_equal(found, run(2))


def test_an_array_that_was_shared_may_come_apart():
    layer, other = rt.MLP([[[0.5]]]), rt.MLP([[[2]]])
    assert rt.DMM(layer, layer).transition([1]) == (0.5, 0.5)
    assert rt.DMM(layer, other).transition([1]) == (0.5, 2)
    assert rt.DMM(layer, layer).with_parameters({"scale.weights.0": 3}).transition([1]) == (0.5, 3)


def test_a_leak_may_start_at_zero():
    net = rt.ODERNN([[0]], leak=0, x0=[1]).with_units(time=2)
    assert rt.simulate(net, [0, 2]).x[-1] == 1
    assert_allclose(rt.simulate(net.with_parameters({"leak": 3}), [0, 2]).x[-1], np.exp(-3))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"x0": 1}, "no parameter 'x0'; it has A, B, C"),
        ({"A": np.ones(5)}, r"A must have shape \(5, 5\)"),
        ({"leak": np.nan}, "leak must be finite"),
        ({"leak": "high"}, "leak must hold real numbers"),
        ([1], "values must map"),
    ],
)
def test_bad_values_are_named(values, message):
    with pytest.raises(rt.InputError, match=message):
        random_rnn().with_parameters(values)
