"""A batch with parameters by member is each member's own model."""

import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ellipk

import rtsim as rt
from tests.importing.architectures import cases

CASES = {case.name: case for case in cases()}
x, v, u, g, a, s = sp.symbols("x v u g a s")
PENDULUM = rt.from_sympy([v, -g * sp.sin(x)], [x, v], parameters={g: 9.81}, x0=[1, 0])


def imported(name):
    return rt.from_torch(CASES[name].module, **CASES[name].options)


def scattered(model, members, names=None):
    rng, known = np.random.default_rng(0), model.parameters
    return {
        name: known[name] * rng.uniform(0.7, 1.3, (members, *known[name].shape))
        for name in names or known
    }


def member(model, values, k):
    return model.with_parameters({name: value[k] for name, value in values.items()})


@pytest.mark.parametrize("method", ["auto", "dopri5", "vern8", "taylor", "radau"])
def test_each_pendulum_has_its_own_period(method):
    gravity = np.linspace(1, 20, 101)
    stop = rt.Exceeds(0, [-1, 0])
    found = rt.simulate(PENDULUM, [0, 3], parameters={"g": gravity}, stop=stop, method=method)
    assert_allclose(found.stop_time, ellipk(np.sin(0.5) ** 2) / np.sqrt(gravity), rtol=1e-6)


ODES = {
    "imported": lambda: imported("pendulum"),
    "a gradient": lambda: imported("hamiltonian"),
    "with time": lambda: imported("forced"),
    "ode-rnn": lambda: rt.ODERNN(np.eye(2)[::-1], np.ones((2, 1)), np.ones((1, 2)), leak=0.5),
    "neural": lambda: rt.NeuralODE(
        rt.MLP([np.ones((3, 3)), -np.ones((2, 3))], activation="tanh"),
        emission=rt.MLP([np.ones((1, 2))]),
    ).with_units(y=(1.0, 2.0), time=3.0),
}


@pytest.mark.parametrize("name", ODES)
def test_every_parameter_of_an_ode(name):
    model = ODES[name]().replace(x0=[0.5, -0.2])
    values, given = scattered(model, 19), None if name in ("a gradient", "with time") else 0.3
    found = rt.simulate(model, [0, 1, 2], given, parameters=values)
    for k in (0, 7, 18):
        alone = rt.simulate(member(model, values, k), [0, 1, 2], given)
        assert_allclose(found.y[k], alone.y, atol=1e-7)


DMMS = {
    "dmm": lambda: rt.random_dmm(3, inputs=1, seed=0),
    "subnet": lambda: imported("subnet"),
    "pets": lambda: imported("pets"),
    "loop": lambda: rt.feedback(
        rt.random_dmm(2, inputs=1, seed=0), rt.MLP([np.ones((1, 3))]), sensor_noise=0.2
    ),
    "sde": lambda: rt.discretize(
        rt.from_sympy((u - a * x, s * x), x, u, kind="sde", parameters={a: 1, s: 0.5}), 0.1
    ),
}


@pytest.mark.parametrize("name", DMMS)
def test_every_parameter_of_a_dmm(name):
    model = DMMS[name]()
    values, options = scattered(model, 70), {"seed": 0, "keep": 70}
    found = rt.sample(model, 5, 70, 0.4, parameters=values, quantiles=[0.5], **options)
    for k in (0, 33, 69):
        alone = rt.sample(member(model, values, k), 5, 70, 0.4, **options)
        assert_allclose(found.paths[k], alone.paths[k], atol=1e-12)
    assert_allclose(found.quantiles[0], np.median(found.paths, axis=0), atol=1e-12)
    again = rt.sample(pickle.loads(pickle.dumps(model)), 5, 70, 0.4, parameters=values, **options)
    assert_array_equal(again.paths, found.paths)


def test_the_output_has_each_member_s_parameter_and_threads_do_not_matter():
    model = rt.from_sympy(a * x, x, kind="map", output=s * x, parameters={a: 1, s: 1}, x0=[1])
    rates, scales = np.random.default_rng(0).uniform(0.5, 1, (2, 100_001))
    values = {"a": rates, "s": scales}
    one, two = (rt.sample(model, 3, 100_001, parameters=values, threads=k) for k in (1, 2))
    assert one.y_mean[-1] == pytest.approx(np.mean(scales * rates**3), rel=1e-12)
    assert_array_equal(one.y_var, two.y_var)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"G": [1.0, 2.0]}, "g"),
        ({"g": 1.0}, "row for each member"),
        ({"g": [1.0, np.nan]}, "finite"),
        ({"g": np.ones((3, 2))}, "row for each member"),
        ({"g": np.ones(3)}, "batch"),
        ([1.0, 2.0], "map names"),
    ],
)
def test_bad_values_are_named(values, message):
    with pytest.raises(rt.InputError, match=message):
        rt.simulate(PENDULUM, [0, 1], x0=np.zeros((2, 2)), parameters=values)


def test_samples_must_match_the_values():
    with pytest.raises(rt.InputError, match="samples"):
        rt.sample(DMMS["sde"](), 2, 10, 0.0, parameters={"net.a": np.ones(4)})


def test_a_parameter_is_an_axis_of_a_sweep():
    model = rt.from_sympy((a * x, 1), x, kind="dmm", parameters={a: 0.5})
    table = rt.sweep(model, {"a": [0.5, 0.9, 1.1]}, seed=0).to_pandas()
    assert list(table["verdict"]) == ["stable", "stable", "unstable"]
    with pytest.raises(rt.InputError, match="gain"):
        rt.sweep(model, {"b": [1.0]})
