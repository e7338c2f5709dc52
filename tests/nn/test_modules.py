import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._sweep.identity import digest
from tests.support import random_dmm, random_gated, random_mlp
from tests.tanks import needs_real, tank_model_in_volts

RNG = np.random.default_rng(0)
CUSTOM = rt.Activation([2, 0, -1], 0.3)


def normal(*shape):
    return RNG.standard_normal(shape)


MIXED = random_mlp(RNG, [3, 4, 5, 2], ["identity", CUSTOM], "exp")
MODELS = {
    "dmm": random_dmm(3, 2, 1),
    "variance": rt.random_dmm(3, seed=0).replace(x0=[1, 2, 3]),
    "logvar": rt.DMM(MIXED, rt.MLP([normal(2, 3)]), noise="logvar", x0=[1, 0]),
    "gated": random_gated().replace(x0=[1, 0, 2]),
    "bare rnn": rt.ODERNN(normal(3, 3), activation=CUSTOM, x0=normal(3)),
    "rnn": rt.ODERNN(
        normal(3, 3), normal(3, 2), normal(3), bias=1, leak=0.3, offset=2, x0=normal(3)
    ),
    "bare lstm": rt.ODELSTM(normal(2, 2), normal(4, 2, 2), None, None, x0=normal(4)),
    "lstm": rt.ODELSTM(
        *(normal(*shape) for shape in [(2, 2), (4, 2, 2), (4, 2, 3), (4, 2), (2, 4)]),
        activations=["tanh", "sigmoid", "softplus", "silu", CUSTOM],
        x0=normal(4),
    ),
}
FRESH = {
    "dmm": lambda: rt.nn.DMM(3, 1, 2),
    "linear dmm": lambda: rt.nn.DMM(2, hidden=(), noise="logvar"),
    "gated": lambda: rt.nn.GatedDMM(3, 1, 1),
    "stable": lambda: rt.nn.StableDMM(3, 2, 1, hidden=[5, 4]),
    "rnn": lambda: rt.nn.ODERNN(3, 1, 1, leak=0.5),
    "lstm": lambda: rt.nn.ODELSTM(2, 1, 1),
}


def module_of(model):
    return getattr(rt.nn, type(model).__name__).from_model(model)


def assert_same_function(module, model, tolerance):
    x, u = normal(5, model.dim), normal(module.inputs)
    found = module(torch.tensor(x), torch.tensor(u) if module.inputs else None)
    if isinstance(found, tuple):
        found, wanted = torch.stack(found), model.transition(x, u)
        y = rt.sample(model, 0, 2, u).y_mean[0]
    else:
        wanted, y = model.rhs(u)(0, x.T).T, rt.simulate(model, [0, 0], u).y[0]
    assert_allclose(found.detach(), wanted, rtol=tolerance, atol=tolerance)
    assert_allclose(module.emission(module.x0).detach(), y, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_bit_for_bit(name):
    module = module_of(MODELS[name])
    assert_same_function(module, MODELS[name], 1e-11)
    model = MODELS[name].with_units(y=(1, 2), time=4)
    assert digest(pickle.loads(pickle.dumps(module_of(model))).to_model()) == digest(model)


@needs_real
@pytest.mark.parametrize("name", ["dmm", "gated_dmm", "odernn", "odelstm"])
def test_the_tank_models_come_back(name):
    model = tank_model_in_volts(f"tanks_{name}")
    found, wanted = (
        rt.compare(own, rt.Signal([0, 4], [3, 4]), np.ones(2), seed=0).y
        for own in (module_of(model).to_model(), model)
    )
    assert np.array_equal(found, wanted)


@pytest.mark.parametrize("name", FRESH)
def test_a_new_module_trains_and_converts(name):
    torch.manual_seed(0)
    module = FRESH[name]()
    before, losses = module.to_model(), []
    optimiser = torch.optim.Adam(module.parameters(), 0.02)
    x, u = torch.randn(20, module.states), torch.randn(20, module.inputs)
    for _ in range(20):
        found = module(x + module.x0, u)
        loss = (module.emission(sum(found) if isinstance(found, tuple) else found) - 1).square()
        optimiser.zero_grad()
        loss.mean().backward()
        optimiser.step()
        losses.append(loss.mean().item())
    assert losses[-1] < losses[0] / 2
    assert all(own.grad is not None for own in module.parameters())
    assert not before.x0.any()
    assert_same_function(module, model := copy.deepcopy(module).to_model(), 1e-5)
    assert_same_function(type(module).from_model(model), model, 1e-12)


@pytest.mark.parametrize("name", FRESH)
def test_torchs_seed_decides_the_weights(name):
    def drawn(seed):
        torch.manual_seed(seed)
        return digest(FRESH[name]().to_model())

    assert drawn(0) == drawn(0) != drawn(1)


@pytest.mark.parametrize("name", FRESH)
def test_from_torch_reads_them_too(name):
    module, kind = FRESH[name](), "ode" if name in ("rnn", "lstm") else None
    model = rt.from_torch(module, states=module.states, inputs=module.inputs, kind=kind)
    x, u = normal(module.states), normal(module.inputs)
    found, wanted = (
        own.rhs(u)(0, x) if kind else own.transition(x, u) for own in (model, module.to_model())
    )
    assert_allclose(found, wanted, atol=1e-5)


def test_replaced_layers_are_converted():
    module = rt.nn.DMM(2, 1)
    module.mean[1], module.emission = torch.nn.GELU(), torch.nn.Linear(2, 1)
    assert_same_function(module, module.to_model(), 1e-5)


@given(
    states=st.sampled_from([1, 2, 5, 9, 70]),
    inputs=st.integers(0, 2),
    hidden=st.sampled_from([1, 8, [40, 40]]),
    high=st.sampled_from([0.1, 0.999, 0.999999]),
    size=st.sampled_from([0, 1, 30, 1e6, 1e30]),
    seed=st.integers(0, 99),
)
def test_a_stable_dmm_is_always_proved(states, inputs, hidden, high, size, seed):
    torch.manual_seed(seed)
    module = rt.nn.StableDMM(states, inputs, hidden=hidden, high=high)
    for raw in module.parameters():
        raw.data = size * torch.randn_like(raw)
    certificate = rt.certify(module.to_model(), rt.Box(-5, 5) if inputs else None)
    assert certificate.holds
    assert certificate.check()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rt.nn.DMM(0), "states"),
        (lambda: rt.nn.DMM(2, hidden="wide"), "hidden"),
        (lambda: rt.nn.DMM(2, noise="sd"), "noise"),
        (lambda: rt.nn.DMM(2, 1)(torch.ones(3)), "n = 2 and m = 1"),
        (lambda: rt.nn.ODERNN(2, 1)(torch.ones(2)), "n = 2 and m = 1"),
        (lambda: rt.nn.DMM.from_model(MODELS["gated"]), "must be an rt.DMM"),
        (lambda: rt.nn.StableDMM(2, high=1), "high must be at most"),
        (lambda: rt.nn.StableDMM(2, hidden=()), "at least one width"),
        (lambda: rt.nn.StableDMM.from_model(MODELS["dmm"]), "must be an rt.GatedDMM"),
        (lambda: rt.nn.StableDMM.from_model(rt.nn.GatedDMM(2).to_model()), "a tanh layer"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(rt.InputError, match=message):
        call()
