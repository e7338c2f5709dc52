"""Fits of DMMs with noise, against regression and the joint Gaussian density."""

import numpy as np
import pytest
import sympy
import torch
from scipy.signal import lfilter
from scipy.stats import multivariate_normal

import rtsim as rt
from tests import tanks

a, b, s, x, v, w = sympy.symbols("a b s x v w")


def autoregression(slope, std):
    return rt.from_sympy(([a * x], [s]), [x], kind="dmm", parameters={a: slope, s: std})


def series(rows, seed=0):
    return lfilter([0, 0.5], [1, -0.8], np.random.default_rng(seed).standard_normal(rows))


@pytest.mark.parametrize("noise", [None, 0])
def test_without_sensor_noise_an_autoregression_is_a_regression(noise):
    y = series(1000)
    slope = y[1:] @ y[:-1] / (y[:-1] @ y[:-1])
    std = np.sqrt(np.mean((y[1:] - slope * y[:-1]) ** 2))
    found = rt.fit(autoregression(0.1, 3), None, y, free=["a", "s"], measurement_noise=noise)
    assert found.parameters == pytest.approx({"a": slope, "s": std}, rel=1e-3)
    assert found.measurement_noise < 0.01
    if noise == 0:
        expected = {"a": np.sqrt((1 - slope**2) / 1000), "s": std / np.sqrt(2000)}
        assert found.standard_errors == pytest.approx(expected, rel=0.15)


def test_sensor_noise_is_told_from_the_model_s_in_the_user_s_units():
    def record(seed):
        rng = np.random.default_rng(seed + 100)
        y = 50 + 10 * (series(1500, seed) + 0.4 * rng.standard_normal(1500))
        return np.where(rng.random(1500) < 0.2, np.nan, y)

    found = rt.fit(autoregression(0.1, 0.01).with_units(y=(50, 10)), None, record(0), seed=0)
    for name, value in {"a": 0.8, "s": 0.5}.items():
        assert abs(found.parameters[name] - value) < 3 * found.standard_errors[name] < 0.1
    assert found.measurement_noise == pytest.approx([4], rel=0.2)
    assert found.rmse == found.runs[0].rmse
    assert found.coverage == pytest.approx([0.9], abs=0.03)
    fresh = rt.compare(
        found.model, None, record(1), measurement_noise=found.measurement_noise, seed=0
    )
    assert fresh.coverage == pytest.approx([0.9], abs=0.04)


def test_the_likelihood_of_a_linear_model_is_exact():
    rows, rng, sensors = 25, np.random.default_rng(0), np.array([0.3, 0.1])
    y = np.where(rng.random((rows, 2)) < 0.3, np.nan, rng.standard_normal((rows, 2)))
    C, x0 = np.array([[1, 0.5], [-1, 2]]), np.array([1, -1])

    def loss(a, s):
        """The states are a linear map of the start and all the shocks."""
        A, shocks = np.array([[a, 0.3], [-0.2, 0.5]]), np.diag([0, s])
        powers = [C @ np.linalg.matrix_power(A, k) for k in range(rows)]
        blocks = [[powers[k - j - 1] @ shocks * (j < k) for j in range(rows)] for k in range(rows)]
        root, there = np.block(blocks), ~np.isnan(y.ravel())
        covariance = root @ root.T + np.diag(np.tile(sensors**2, rows))
        density = multivariate_normal((powers @ x0).ravel()[there], covariance[there][:, there])
        return -density.logpdf(y.ravel()[there]) / there.sum()

    step, options = ([a * x + 0.3 * v, 0.5 * v - 0.2 * x], [0, s]), {"kind": "dmm", "x0": x0}
    model = rt.from_sympy(step, [x, v], output=C @ [x, v], parameters={a: 0.9, s: 0.2}, **options)
    found = rt.fit(model, None, y, free=["a", "s"], measurement_noise=sensors)
    best = np.array([found.parameters[name] for name in "as"])
    assert found.history[[0, -1]] == pytest.approx([loss(0.9, 0.2), loss(*best)], rel=1e-8)
    assert all(loss(*best + 1e-3 * step) > loss(*best) for step in [*np.eye(2), *-np.eye(2)])


def nonlinear_record(seed, rows=800):
    rng, y = np.random.default_rng(seed), np.zeros(rows)
    u = np.repeat(rng.uniform(-1, 1, rows // 5), 5)
    for k in range(rows - 1):
        y[k + 1] = 0.3 * y[k] + 0.6 * np.sin(y[k]) + u[k] + (0.3 + 0.2 * u[k]) * rng.normal()
    return u, y


def test_a_network_s_bands_are_calibrated_on_fresh_data():
    rng = np.random.default_rng(0)

    def network(output):
        weights = [0.5 * rng.standard_normal(shape) for shape in [(6, 2), (1, 6)]]
        return rt.MLP(weights, [0, 0], "tanh", output)

    found = rt.fit(rt.DMM(network("identity"), network("softplus")), *nonlinear_record(0), seed=0)
    fresh = rt.compare(found.model, *nonlinear_record(1, 3000), seed=0)
    assert fresh.coverage == pytest.approx([0.9], abs=0.05)
    _, std = found.model.transition([[-1], [1]], [[-0.5], [0.5]])
    assert std[:, 0] == pytest.approx([0.2, 0.4], rel=0.3)


def test_an_sde_whose_noise_is_not_diagonal():
    values, drift = {a: 1.5, s: 0.4}, [-a * x, x - v]
    sde = rt.from_sympy(
        (drift, [[s, 0], [b * s, s]]), [x, v], kind="sde", parameters=values | {b: 1}
    )
    true = rt.discretize(sde, 0.1)
    y = rt.sample(true, 500, 2, keep=1, seed=0).paths[0]
    guess = true.with_parameters({"net.a": 0.5, "net.s": 1, "net.b": 0.1})
    found = rt.fit(guess, None, y, measurement_noise=0)
    for name, value in true.parameters.items():
        assert abs(found.parameters[name] - value) < 3 * found.standard_errors[name] < 0.6 * value


def test_a_deviation_that_the_constructor_checks_stays_positive():
    model = rt.discretize(rt.ODERNN([[0]], leak=0.2, activation="zero"), 1, noise=30)
    found = rt.fit(model, None, series(300), free=["noise"], measurement_noise=0)
    assert found.model.noise == found.parameters["noise"] == pytest.approx(0.5, rel=0.1)
    with pytest.raises(rt.InputError, match="start it above zero"):
        rt.fit(model.replace(noise=0), None, series(300), free=["noise"])


def test_a_model_too_large_to_filter():
    """Twenty equal lags, whose mean is one lag with a share of their noise."""
    states, rng = sympy.symbols("x:20"), np.random.default_rng(0)
    step, values = ([a * own + w for own in states], [s] * 20), {a: 0.1, s: 0.1}
    model = rt.from_sympy(
        step, states, [w], kind="dmm", output=[sum(states) / 20], parameters=values
    )
    u = rng.standard_normal(300)
    y = lfilter([0, 1], [1, -0.6], u + 1 / np.sqrt(20) * rng.standard_normal(300))
    found = rt.fit(model, u, y, free=["a", "s"], measurement_noise=0, seed=0)
    assert found.parameters["a"] == pytest.approx(0.6, abs=0.03)
    assert found.coverage == pytest.approx([0.9], abs=0.06)


def test_an_unstable_plant_is_found_in_a_closed_loop_with_a_warning():
    rng, x, u = np.random.default_rng(0), np.zeros(300), np.zeros(300)
    for k in range(299):
        u[k] = rng.standard_normal() - 0.7 * x[k]
        x[k + 1] = 1.1 * x[k] + u[k] + 0.1 * rng.standard_normal()
    guess = rt.DMM(rt.MLP([[[0.5, 0.5]]]), rt.MLP([[[0.0, 0.0]]], [[0.5]]))
    with pytest.warns(rt.Warning, match="free run strays"):
        found = rt.fit(guess, u, x, free=["mean.weights.0", "scale.biases.0"], seed=0)
    np.testing.assert_allclose(found.parameters["mean.weights.0"], [[1.1, 1]], atol=0.02)


@tanks.needs_real
def test_a_network_whose_likeliest_weights_run_away_stops_before_them():
    torch.manual_seed(1)
    u, y = rt.read_signal(tanks.TABLE, ["uEst", "yEst"]).values.T
    units = {"u": (u.mean(), u.std()), "y": (y.mean(), y.std())}
    guess = rt.nn.StableDMM(3, 1, 1, hidden=8).to_model().with_units(**units)
    assert rt.fit(guess, u, y, seed=0).rmse < y.std()
