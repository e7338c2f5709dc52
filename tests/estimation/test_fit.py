"""Fits without process noise, against closed forms and SciPy's integrator."""

import json
import subprocess
import sys

import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit
from scipy.signal import lfilter

import rtsim as rt
from rtsim._simulate.threads import progress_to
from tests.tanks import TABLE, needs_real

a, b, c, g, length, x, v, z, w, time = sympy.symbols("a b c g l x v z w t")


def pendulum(guess=9.81, x0=(1, 0)):
    field, values = [v, -g / length * sympy.sin(x) - b * v], {g: guess, length: 1, b: 0.02}
    return rt.from_sympy(field, [x, v], output=[x], parameters=values, x0=x0)


def solved(field, t, x0, method="DOP853"):
    return solve_ivp(field, t[[0, -1]], x0, method, t, rtol=1e-10, atol=1e-13).y.T


def swing(t, x0=(1, 0)):
    return solved(lambda _, s: [s[1], -9.81 * np.sin(s[0]) - 0.02 * s[1]], t, x0)[:, 0]


def measured(t, y, noise, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    y = y + noise * rng.standard_normal(y.shape)
    return rt.Signal(t, np.where(rng.random(y.shape) < missing, np.nan, y), gaps=True)


def assert_recovers(found, **true):
    for name, value in true.items():
        error = found.standard_errors[name]
        assert abs(found.model.parameters[name] - value) < 4 * error < 0.2 * abs(value), found


@pytest.mark.parametrize(("guess", "periods"), [(4.9, 5), (19.6, 5), (4.9, 50), (19.6, 50)])
def test_a_pendulum_with_a_fifth_missing(guess, periods):
    t = np.linspace(0, 2.1 * periods, 20 * periods)
    y = measured(t, swing(t), 0.05, 0.2)
    found = rt.fit(pendulum(guess, x0=[0, 0]), None, y, free=["g", "x0"])
    assert_recovers(found, g=9.81)
    assert found.model.parameters["l"] == 1
    assert found.converged
    assert found.model.x0 == pytest.approx([1, 0], abs=0.15)
    assert found.rmse == rt.compare(found.model, None, y).rmse == pytest.approx(0.05, rel=0.2)
    assert found.history[-1] == pytest.approx(found.rmse**2 / np.nanvar(y.values), rel=1e-2)
    assert found.history[0] > 50 * found.history[-1]


def test_exact_data_on_coarse_rows_converge_tightly():
    t = np.linspace(0, 20, 50)
    found = rt.fit(pendulum(6), None, rt.Signal(t, swing(t)), free=["g", "b"])
    assert found.parameters == pytest.approx({"g": 9.81, "b": 0.02}, rel=1e-6)
    assert found.model.x0.tolist() == [1, 0]


def test_what_the_data_cannot_tell_apart_is_named():
    t = np.linspace(0, 20, 200)
    y = measured(t, swing(t), 0.05)
    both, one = (rt.fit(pendulum(8), None, y, free=free) for free in (None, ["g", "b", "x0"]))
    assert sorted(both.unidentifiable) == ["g", "l"]
    assert one.unidentifiable == ()
    assert both.standard_errors["g"] == both.standard_errors["l"] == np.inf
    assert both.standard_errors["b"] == pytest.approx(one.standard_errors["b"], rel=1e-3)
    assert both.parameters["g"] / both.parameters["l"] == pytest.approx(one.parameters["g"], 1e-5)
    assert "do not determine" in repr(both)
    assert json.loads(json.dumps(both.to_dict()))["standard_errors"]["g"] == "Infinity"
    assert both.to_pandas().set_index("name").value["b"] == both.parameters["b"]


def test_estimates_and_errors_are_those_of_the_closed_form():
    t = np.linspace(0, 2e6, 500)

    def charge(t, a, b, x0):
        return b / a + (x0 - b / a) * np.exp(-a * t)

    y = measured(t, charge(t, 2e-6, 1e3, 1e8), 1e7)
    expected, covariance = curve_fit(charge, t, y.values[:, 0], [2e-6, 1e3, 1e8])
    found = rt.fit(rt.from_sympy([b - a * x], [x], parameters={a: 1e-5, b: 0}), None, y)
    assert [*(found.parameters[k] for k in "ab"), *found.x0[0]] == pytest.approx(expected, 1e-4)
    errors = [found.standard_errors[name] for name in "ab"]
    assert errors == pytest.approx(np.sqrt(np.diag(covariance))[:2], rel=0.15)


def test_correlated_residuals_widen_the_errors():
    """The mean of N values of an AR(1) has the deviation 1 / ((1 - a) sqrt(N))."""
    noise = lfilter([1], [1, -0.9], np.random.default_rng(0).standard_normal(8000))
    level = rt.from_sympy([0 * x], [x], kind="map", output=[x + a], parameters={a: 1})
    found = rt.fit(level, None, 5 + noise, free=["a"])
    assert found.parameters["a"] == pytest.approx(5 + noise.mean())
    assert found.standard_errors["a"] == pytest.approx(10 / np.sqrt(8000), rel=0.3)


def test_a_chaotic_record():
    def lorenz(_, s, a=10, b=28, c=8 / 3):
        return [a * (s[1] - s[0]), s[0] * (b - s[2]) - s[1], s[0] * s[1] - c * s[2]]

    t, guess = np.linspace(0, 10, 500), {a: 5, b: 56, c: 5}
    model = rt.from_sympy(lorenz(0, [x, v, z], a, b, c), [x, v, z], parameters=guess, x0=[-9, 4, 9])
    found = rt.fit(model, None, measured(t, solved(lorenz, t, [-8, 7, 27]), 0.4))
    assert_recovers(found, a=10, b=28, c=8 / 3)
    assert found.rmse == pytest.approx([0.4] * 3, rel=0.1)


def test_stiff_kinetics_whose_outputs_differ_in_scale():
    def robertson(_, s, a=0.04, b=3e7, c=1e4):
        slow, fast = a * s[0] - c * s[1] * s[2], b * s[1] ** 2
        return [-slow, slow - fast, fast]

    t, field = np.r_[0, np.geomspace(1e-4, 4e4, 40)], robertson(0, [x, v, z], a, b, c)
    y = measured(t, solved(robertson, t, [1, 0, 0], "LSODA"), np.array([0.01, 1e-7, 0.01]))
    model = rt.from_sympy(field, [x, v, z], parameters={a: 0.1, b: 1e7, c: 3e4}, x0=[1, 0, 0])
    found = rt.fit(model, None, y, free=["a", "b", "c"])
    assert_recovers(found, a=0.04, b=3e7, c=1e4)
    assert found.rmse == pytest.approx([0.01, 1e-7, 0.01], rel=0.3)


def test_the_time_of_a_jump():
    t = np.linspace(1, 10, 100)
    y = measured(t, 2 * (1 - np.exp(-np.maximum(t - 3.33, 0))), 0.01)
    model = rt.from_sympy([a * sympy.Heaviside(time - b) - x], [x], parameters={a: 1, b: 5})
    assert_recovers(rt.fit(model, None, y), a=2, b=3.33)


def test_a_start_at_the_edge_of_a_domain():
    t = np.linspace(0, 30, 60)
    y = measured(t, solved(lambda _, s: 1 - 0.5 * np.sqrt(np.abs(s)), t, [0])[:, 0], 0.02, seed=4)
    model = rt.from_sympy([1 - a * sympy.sqrt(x)], [x], parameters={a: 0.2})
    assert_recovers(rt.fit(model, None, y), a=0.5)


@pytest.mark.parametrize("hold", ["constant", "linear"])
def test_units_feedthrough_and_two_clocks(hold):
    rng = np.random.default_rng(0)
    field, values = [-a * x + w + sympy.sin(time)], {a: 0.7, c: 0.4}
    true = rt.from_sympy(field, [x], [w], output=[x + c * w], parameters=values, x0=[2])
    true = true.with_units(u=(3, 2), y=(100, 10), time=5)
    u = rt.Signal(np.arange(2, 60, 4.0), rng.uniform(0, 6, 15), hold)
    t = np.sort(rng.uniform(5, 70, 30))
    y = rt.Signal(t, rt.simulate(true, np.r_[2, t], u).y[1:])
    found = rt.fit(true.with_parameters({"a": 2, "c": 0}).replace(x0=[0]), u, y)
    assert found.parameters == pytest.approx({"a": 0.7, "c": 0.4}, rel=1e-5)
    assert found.model.x0 == pytest.approx([2], rel=1e-5)
    assert rt.compare(found.model, u, y).rmse < 1e-5


def test_records_of_unequal_length_have_their_own_starts():
    starts, clocks = [[1, 0], [-0.5, 1], [0.2, -2]], [np.linspace(0, 5, n) for n in (40, 71, 40)]
    y = [rt.Signal(t, swing(t, x0)) for t, x0 in zip(clocks, starts, strict=True)]
    found = rt.fit(pendulum(5), None, y, free=["g", "x0"])
    assert found.parameters["g"] == pytest.approx(9.81, rel=1e-6)
    assert found.x0 == pytest.approx(np.array(starts), abs=1e-5)
    assert [len(run.t) for run in found.runs] == [40, 71, 40]


@pytest.mark.parametrize("form", [np.array, list, lambda a: rt.Signal(np.arange(30), a)])
def test_a_batch_of_records_of_a_map(form):
    u = np.random.default_rng(0).standard_normal((4, 30, 1))
    y = lfilter([0, 2], [1, -0.8], u, axis=1) + np.arange(4)[:, None, None] * 0.8 ** np.c_[:30]
    model = rt.from_sympy([a * x + b * w], [x], [w], kind="map", parameters={a: 0.1, b: 1})
    found = rt.fit(model, form(u), form(y))
    assert found.parameters == pytest.approx({"a": 0.8, "b": 2}, rel=1e-9)
    assert found.x0[:, 0] == pytest.approx(np.arange(4), abs=1e-8)


def test_a_large_network_learns_a_lag():
    rng = np.random.default_rng(0)
    u = rng.standard_normal(100)
    y = lfilter([0, 1 - np.exp(-0.5)], [1, -np.exp(-0.5)], u)
    weights = [0.2 * rng.standard_normal(shape) for shape in [(20, 2), (20, 20), (1, 20)]]
    model = rt.NeuralODE(rt.MLP(weights, activation="tanh"))
    found = rt.fit(model, rt.Signal(0.5 * np.arange(100), u), y, iterations=40)
    assert found.rmse < 0.02 * y.std()
    assert found.standard_errors is None
    assert len(found.history) <= 41


@needs_real
def test_a_small_network_on_the_tanks():
    u, y = (rt.read_signal(TABLE, name, dt=4) for name in ("uEst", "yEst"))
    A, B, C = (0.3 * np.random.default_rng(0).standard_normal(s) for s in [(4, 4), (4, 1), (1, 4)])
    scalings = [(signal.values.mean(), signal.values.std()) for signal in (u, y)]
    found = rt.fit(rt.ODERNN(A, B, C, bias=0, leak=1, offset=0).with_units(*scalings, 40), u, y)
    assert found.rmse == rt.compare(found.model, u, y).rmse < 0.12


def test_progress_rises_and_the_iterations_are_capped():
    t, shares = np.linspace(0, 20, 200), []
    with progress_to(shares.append):
        found = rt.fit(pendulum(5), None, rt.Signal(t, swing(t)), iterations=2)
    assert len(found.history) <= 3
    assert len(shares) > 2
    assert shares == sorted(shares)
    assert 0 < shares[0] < shares[-1] <= 1


Y = rt.Signal([0, 1, 2], [1, 2, 3])


@pytest.mark.parametrize(
    ("model", "u", "y", "options", "message"),
    [
        (pendulum(), None, Y, {"free": ["mass"]}, "no parameter 'mass'; it has .*x0"),
        (pendulum(), None, Y, {"free": []}, "at least one"),
        (pendulum(), None, Y, {"free": 3}, "free must list"),
        (pendulum(), None, Y, {"iterations": 0}, "iterations must"),
        (pendulum(), None, Y, {"measurement_noise": -1}, "must not be negative"),
        (pendulum(), None, [1, 2, 3], {}, "needs times"),
        (pendulum(), None, [Y, rt.Signal([0], [1])], {}, "In record 1: .* two rows"),
        (pendulum(), None, rt.Signal([0, 1], [np.nan] * 2, gaps=True), {}, "no measurement"),
        (rt.ODERNN([[1]], [1]), [Y, Y, Y], [Y, Y], {}, "u holds 3 records, but y holds 2"),
        (rt.ODERNN([[1]], [1]), None, Y, {}, "u is needed"),
        (rt.from_sympy([x * x], [x], x0=[2]), None, Y, {}, "diverges in row 0"),
        (rt.from_sympy([sympy.sqrt(x)], [x], kind="map"), None, Y, {}, "no finite gradient"),
        (rt.embed(rt.ODERNN([[1]])), None, Y, {}, "cannot be fitted"),
        (rt.MLP([[[1]]]), None, Y, {}, "model with a state"),
    ],
)
def test_bad_input(model, u, y, options, message):
    with pytest.raises(rt.InputError, match=message):
        rt.fit(model, u, y, **options)


def test_it_needs_no_torch():
    code = (
        "import sys, rtsim as rt; rt.fit(rt.ODERNN([[1]]), None, rt.Signal([0, 1, 2], [1, 2, 3]));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_network_learns_a_limit_cycle():
    t, rng = np.linspace(0, 20, 200), np.random.default_rng(1)
    y = solved(lambda _, s: [s[1], (1 - s[0] ** 2) * s[1] - s[0]], t, [2, 0])
    weights = [0.3 * rng.standard_normal(shape) for shape in [(12, 2), (2, 12)]]
    found = rt.fit(rt.NeuralODE(rt.MLP(weights, [0, 0], "tanh")), None, measured(t, y, 0.03))
    assert found.rmse.max() < 0.035
