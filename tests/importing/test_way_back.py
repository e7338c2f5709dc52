import numpy as np
import pytest
import sympy
import torch
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import rtsim as rt
from tests.support import ACTIVATIONS, TIGHT, every_model, random_mlp, random_rnn

MODELS = every_model()
MODELS["lstm"], CUSTOM = MODELS["lstm"].replace(activations=["tanh"] * 5), MODELS["lstm"]
DYNAMICAL = [name for name, model in MODELS.items() if not callable(model)]
CONTINUOUS = [name for name in DYNAMICAL if hasattr(MODELS[name], "rhs")]


def point(model):
    u = model.alphabet[-1] if isinstance(model, rt.PolynomialSystem) else np.ones(model._inputs)
    return model.x0 + 0.1, u


def own_values(model, x, u):
    """The transition or the velocity, and the output."""
    if hasattr(model, "rhs"):
        return model.rhs(u)(0, x), rt.simulate(model, [0], u, x).y[0]
    return model.transition(x, u), rt.sample(model, 0, 2, u, x).y_mean[0]


@pytest.mark.parametrize("name", CONTINUOUS)
@pytest.mark.parametrize("vectorized", [False, True])
def test_solve_ivp_follows_simulate(name, vectorized):
    model = MODELS[name]
    u = point(model)[1]
    found = solve_ivp(model.rhs(u), [0, 2], model.x0, "DOP853", vectorized=vectorized, **TIGHT)
    assert_allclose(found.y[:, -1], rt.simulate(model, [0, 2], u, **TIGHT).x[-1], atol=1e-9)


def test_a_signal_is_held_between_its_times():
    velocity = rt.ODERNN([[0]], [[1]], activation="identity").rhs(rt.Signal([0, 1], [2, 3]))
    assert [velocity(t, [0])[0] for t in (0, 0.99, 1, 9)] == [2, 2, 3, 3]
    with pytest.raises(rt.InputError, match="u starts at 0"):
        velocity(-1, [0])
    with pytest.raises(rt.InputError, match="x must have shape"):
        velocity(0, [0, 0])
    with pytest.raises(rt.InputError, match="2 channels"):
        random_rnn().rhs(rt.Signal([0], [1]))


@pytest.mark.parametrize("name", DYNAMICAL)
def test_to_torch(name):
    model = MODELS[name]
    module, (x, u) = rt.to_torch(model), point(model)
    step, y = own_values(model, x, u)
    with torch.no_grad():
        assert_allclose(module(torch.tensor(x), torch.tensor(u)), step, atol=1e-13)
        assert_allclose(module.emission(torch.tensor(x)), y, atol=1e-13)
    assert np.array_equal(module.x0, model.x0)


@pytest.mark.parametrize("name", ["dmm", "gated", "rnn", "lstm", "gru", "neural_ode"])
def test_there_and_back(name):
    model = MODELS[name]
    module, (x, u) = rt.to_torch(model), point(model)
    kind = "ode" if name in CONTINUOUS else None
    back = rt.from_torch(module, inputs=len(u), kind=kind, emission=module.emission, x0=module.x0)
    for found, expected in zip(own_values(back, x, u), own_values(model, x, u), strict=True):
        assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation(activation):
    mlp = random_mlp(np.random.default_rng(0), [2, 3, 2], activation).with_units((1, 2), (3, 4))
    x = np.array([0.3, -2.0])
    expressions, variables = mlp.to_sympy()
    assert_allclose(sympy.lambdify(variables, expressions)(*x), mlp(x), rtol=1e-14)
    assert_allclose(rt.to_torch(mlp)(torch.tensor(x)).detach(), mlp(x), rtol=1e-14)


@pytest.mark.parametrize("name", [n for n in DYNAMICAL if not hasattr(MODELS[n], "tensor")])
def test_to_sympy(name):
    model = MODELS[name]
    (step, variables, output), (x, u) = model.to_sympy(), point(model)
    for expressions, expected in zip((step, output), own_values(model, x, u), strict=True):
        listed = sympy.flatten(expressions)
        found = sympy.lambdify(variables, listed, cse=True)(*x, *u)
        assert_allclose(found, np.ravel(expected), atol=1e-13)


def test_to_sympy_can_be_differentiated():
    (rate,), (x, u), _ = rt.ODERNN([[-2]], [[1]]).to_sympy()
    assert rate.diff(x) == 2 * sympy.tanh(u - 2 * x, evaluate=False) ** 2 - 2


def test_an_activation_without_a_closed_form_is_refused():
    for convert in (rt.to_torch, type(CUSTOM).to_sympy):
        with pytest.raises(rt.InputError, match="embedding"):
            convert(CUSTOM)


def test_to_torch_with_the_time_and_an_emission_that_reads_the_input():
    x, u, t = sympy.symbols("x u t")
    model = rt.from_sympy(t * u - x, x, u, output=x * u).with_units(u=(1.0, 2.0), time=4.0)
    module, state, given = rt.to_torch(model), torch.tensor([[3.0]]), torch.tensor([[5.0]])
    assert module(state, given, 20.0).item() == (5 * 2 - 3) / 4
    assert module.emission(state.double(), given, 20.0).item() == 6
    with pytest.raises(rt.InputError, match="t is needed"):
        module(state, given)
