import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rtsim as rt
from tests.support import TIGHT, behaviour, every_model, random_dmm, random_lstm, random_rnn

MODELS = every_model()
W = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_models_pickle_and_stay_immutable(model):
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), model.replace()):
        assert np.array_equal(behaviour(twin), behaviour(model))
        assert repr(twin) == repr(model)
    assert "\n" not in repr(model)
    with pytest.raises(AttributeError, match="immutable"):
        model.dim = 1
    assert not any(v.flags.writeable for v in vars(model).values() if isinstance(v, np.ndarray))


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray(W),
        np.repeat(W, 2, axis=1)[:, ::2],
        W[::-1].copy()[::-1],
        W.astype(">f8"),
        W.astype(np.int8),
        W.tolist(),
        torch.tensor(W, requires_grad=True),
        torch.tensor(W).bfloat16(),
        list(torch.tensor(W, requires_grad=True)),
    ],
)
def test_any_array_like_is_read(form):
    assert np.array_equal(rt.MLP([form])(form), W @ W.T)


def test_editing_the_source_leaves_the_model_alone():
    source = W.copy()
    model = rt.MLP([source])
    source[:] = 0
    assert model([1, 1, 1]).tolist() == [3, 12]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rt.MLP([W * 1j]), r"weights\[0\].*complex"),
        (lambda: rt.MLP([W, W]), r"weights\[1\] must have shape \(out, 2\), got \(2, 3\)"),
        (
            lambda: rt.MLP([[[1, np.nan]]]),
            r"weights\[0\] must be finite, got NaN at index \[0, 1\]",
        ),
        (lambda: rt.MLP([[[1, 2], [3]]]), "rectangular"),
        (lambda: rt.MLP([]), "weights must list"),
        (lambda: rt.MLP([W], [[1, 2, 3]]), r"biases\[0\] must have shape \(2,\)"),
        (lambda: rt.MLP([W], activation="swish"), "activation must be.*silu.*'swish'"),
        (lambda: rt.DMM(rt.MLP([W.T]), rt.MLP([W.T])), "mean returns a state of 3"),
        (lambda: rt.DMM(rt.MLP([W]), rt.MLP([np.eye(2)])), "scale must read 3"),
        (lambda: rt.DMM(W, W), "mean must be an rt.MLP"),
        (lambda: random_dmm().replace(noise="sd"), "noise must be one of"),
        (lambda: random_dmm().replace(x0=[1]), r"x0 must have shape \(3,\)"),
        (lambda: random_dmm().replace(colour=1), "no argument 'colour'"),
        (lambda: random_dmm().with_units(u=(0, 1)), "no input"),
        (lambda: random_dmm(m=1).transition([1, 2, 3]), "u is needed"),
        (lambda: rt.ODERNN(W), r"A must have shape \(n, n\)"),
        (lambda: rt.ODERNN([[1]], W), "B must have shape"),
        (lambda: rt.ODERNN([[1]], leak=np.inf), "leak must be finite"),
        (lambda: random_lstm().replace(activations="tanh"), "activations must list 5"),
        (lambda: random_lstm().replace(C=np.ones(3)), r"C must have shape \(6,\)"),
        (lambda: random_rnn().with_units(y=(0, 0)), "std must be positive"),
        (lambda: random_rnn().with_units(u=3), "pair"),
        (lambda: random_rnn().with_units(time=-1), "time must be positive"),
        (lambda: rt.Box(1, 0), "low must not exceed high"),
        (lambda: rt.Gaussian(0, -1), "std must be"),
        (lambda: rt.Activation([], 0), "P must have"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(rt.InputError, match=message):
        build()


def test_units_convert_inputs_outputs_and_times():
    net, mean, std = random_rnn(), np.array([1, 2]), np.array([3, 4])
    t, own = np.linspace(0, 2, 5), np.array([[0.5, -1], [1, 0]])
    expected = rt.simulate(net, t, rt.Signal([0, 1], own), **TIGHT)
    scaled = net.with_units(u=(mean, std), y=(5, 6)).with_units(time=40)
    found = rt.simulate(scaled, 40 * t, rt.Signal([0, 40], mean + std * own), **TIGHT)
    assert_allclose(found.x, expected.x, atol=1e-11)
    assert_allclose(found.y, 5 + 6 * expected.y, atol=1e-10)


def test_units_reach_every_statistic_of_a_dmm():
    dmm, options = random_dmm(m=1, outputs=1), {"seed": 0, "quantiles": [0.2]}
    scaled = dmm.with_units(u=(1, 2), y=(3, 4), time=0.5)
    own, users = rt.sample(dmm, 4, 99, [2], **options), rt.sample(scaled, 4, 99, [5], **options)
    assert np.array_equal(users.mean, own.mean)
    assert_allclose(users.y_mean, 3 + 4 * own.y_mean)
    assert_allclose(users.y_var, 16 * own.y_var)
    assert_allclose(users.y_quantiles, 3 + 4 * own.y_quantiles)
    assert users.t.tolist() == [0, 0.5, 1, 1.5, 2]
    assert np.array_equal(scaled.transition(dmm.x0, [5]), dmm.transition(dmm.x0, [2]))


def test_an_input_outside_the_training_box_warns_at_the_callers_line():
    dmm = random_dmm(m=1).with_units(u=(3, 2), trained_on=rt.Box(0, 6))
    rt.sample(dmm, 1, 2, [6])
    with pytest.warns(rt.Warning, match="trained_on") as caught:
        rt.sample(dmm, 1, 2, [7])
    assert [warning.filename for warning in caught] == [__file__]
