import pickle

import numpy as np
import pytest
import sympy as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats
from scipy.integrate import solve_ivp

import rtsim as rt

A, B, C = np.array([[1.1, 0.2], [0.0, 0.5]]), np.array([[1.0], [0.3]]), np.array([[1.0, 0.4]])
GAIN, PROCESS, SENSOR = -0.7, 0.1, 0.3
x, y, u, r, integral = sp.symbols("x y u r integral")


def linear(matrix, bias=None):
    return rt.MLP([np.atleast_2d(matrix)], None if bias is None else [np.atleast_1d(bias)])


def linear_dmm(matrix, std, **options):
    matrix = np.atleast_2d(matrix)
    return rt.DMM(linear(matrix), linear(0 * matrix, np.full(len(matrix), std)), **options)


def linear_plant():
    return linear_dmm(np.c_[A, B], PROCESS, emission=linear(C))


def saturated_pi(kind, gain=2.0, rate=1.0):
    """It stops integrating while it is saturated."""
    wanted = gain * (r - y) + integral
    change = sp.Piecewise((rate * (r - y), sp.Abs(wanted) < 1), (0, True))
    field = change if kind == "ode" else integral + change
    return rt.from_sympy(field, integral, [y, r], kind=kind, output=sp.Min(1, sp.Max(-1, wanted)))


CONTROLLERS = {
    "mlp": lambda: linear(GAIN),
    "function": lambda: lambda y: GAIN * y,
    "module": lambda: rt.to_torch(linear(GAIN)),
    "sympy": lambda: rt.from_sympy(GAIN * y, y, kind="function"),
}


@pytest.mark.parametrize("name", CONTROLLERS)
def test_a_linear_loop_has_lyapunov_s_variance_and_is_proved(name):
    loop = rt.feedback(linear_plant(), CONTROLLERS[name](), sensor_noise=SENSOR)
    shocks = PROCESS**2 * np.eye(2) + (GAIN * SENSOR) ** 2 * B @ B.T
    covariance = linalg.solve_discrete_lyapunov(A + GAIN * B @ C, shocks)
    found = rt.sample(loop, 60, 200_000, seed=0)
    assert_allclose(found.var[-1], np.diag(covariance), rtol=0.015)
    assert_allclose(found.y_var[-1], (C @ covariance @ C.T)[0], rtol=0.015)
    certificate = rt.certify(loop)
    assert certificate.holds
    assert certificate.moment_bound >= np.trace(covariance)
    assert "stable (proof)" in str(rt.study(loop, seed=0))


def test_the_open_loop_and_a_flipped_sign_are_not_proved():
    flipped = rt.feedback(linear_plant(), linear(-GAIN), sensor_noise=SENSOR)
    assert not rt.certify(flipped).holds
    assert rt.study(flipped, seed=0).verdict == "unstable"


def test_a_saturated_controller_cannot_hold_an_unstable_plant():
    loop = rt.feedback(linear_plant(), lambda y: (GAIN * y).clamp(-1, 1), sensor_noise=SENSOR)
    assert not rt.certify(loop).holds
    assert rt.study(loop, seed=0).verdict != "stable"


def test_a_saturated_controller_round_a_stable_plant_is_proved():
    plant = linear_dmm([0.9, 0.1], 0.1)
    loop = rt.feedback(plant, lambda y: (-30 * y).clamp(-1, 1), sensor_noise=SENSOR)
    assert (certificate := rt.certify(loop)).holds
    assert certificate.moment_bound >= rt.sample(loop, 200, 4096, seed=0).second_moment[-1]


def test_a_pi_controller_works_in_the_plant_s_units():
    plant = linear_dmm([0.9, 0.1], 0.0).with_units(u=(0.2, 3.0), y=(5.0, 2.0), time=4.0)
    loop = rt.feedback(plant, saturated_pi("map", rate=0.1))
    found = rt.sample(loop, 300, 2, 5.3, keep=1)
    state, stored, expected = 0.0, 0.0, []
    for _ in range(301):
        expected.append([state, stored, level := 5 + 2 * state])
        wanted = 2 * (5.3 - level) + stored
        stored += 0.1 * (5.3 - level) * (abs(wanted) < 1)
        state = 0.9 * state + 0.1 * (np.clip(wanted, -1, 1) - 0.2) / 3
    assert_allclose(np.c_[found.paths[0], found.y_mean], expected, atol=1e-12)
    assert found.y_mean[-1] == pytest.approx(5.3, abs=1e-3)
    assert found.t[1] == 4


@pytest.mark.parametrize("method", ["auto", "dopri5", "vern8", "radau"])
def test_the_jump_of_anti_windup_is_located(method):
    """x' = u and u = 1 until the error of 3 has fallen to 1/2; from there the loop is linear."""
    loop = rt.feedback(rt.from_sympy(u, x, u), saturated_pi("ode"))
    t = np.linspace(0, 8, 17)
    found = rt.simulate(loop, t, 3.0, method=method, rtol=1e-10, atol=1e-12)
    late = np.maximum(t - 2.5, 0)
    expected = np.where(t < 2.5, t, 3 - 0.5 * (1 - late) * np.exp(-late))
    assert_allclose(found.y[:, 0], expected, atol=1e-8)


def test_a_continuous_loop_keeps_each_part_s_time_unit():
    plant = rt.from_sympy(u - x, x, u).with_units(time=5.0, y=(1.0, 2.0))
    controller = rt.from_sympy(r - y, integral, [y, r]).with_units(time=20.0)
    t = np.linspace(0, 50, 6)
    expected = solve_ivp(
        lambda _, s: [(s[1] - s[0]) / 5, (4 - (1 + 2 * s[0])) / 20],
        [0, 50], [0, 0], t_eval=t, rtol=1e-11, atol=1e-12,
    )  # fmt: skip
    assert_allclose(rt.simulate(rt.feedback(plant, controller), t, 4.0).x, expected.y.T, atol=1e-7)


def test_a_continuous_loop_is_proved_and_has_its_equilibrium():
    loop = rt.feedback(rt.from_sympy(x + u, x, u), linear([-3.0, 2.0]))
    assert "stable (proof)" in str(rt.study(loop, rt.Box(-1, 1), seed=0))
    (rest,) = rt.equilibria(loop, 0.7)
    assert rest.x == pytest.approx(0.7)


def test_a_function_s_second_argument_is_the_set_point():
    loop = rt.feedback(linear_dmm([1.0, 1.0], 0.0), lambda y, r: 0.5 * (r - y))
    assert_allclose(rt.sample(loop, 5, 2, 2.0).y_mean[:, 0], 2 * (1 - 0.5 ** np.arange(6)))


def test_a_plant_with_feedthrough_takes_a_controller_without():
    plant = rt.from_sympy(x / 2 + u, x, u, kind="map", output=x + u)
    loop = rt.feedback(plant, rt.from_sympy(integral - y / 4, integral, y, kind="map", x0=[1]))
    step = np.array([[0.5, 1], [-0.25, 0.75]])
    expected = [np.linalg.matrix_power(step, k)[:, 1].sum() for k in range(7)]
    assert_allclose(rt.sample(loop, 6, 2).y_mean[:, 0], expected, atol=1e-14)
    with pytest.raises(rt.InputError, match="algebraic loop"):
        rt.feedback(plant, linear(-1.0))


def test_a_loop_is_a_plant_in_turn():
    inner = rt.feedback(linear_dmm([1.0, 1.0], 0.0), lambda y, r: r - y, sensor_noise=0.3)
    outer = rt.feedback(inner, linear(0.5), sensor_noise=0.8)
    # x+ = x / 2 + e2 / 2 - e1
    assert rt.sample(outer, 40, 200_000, seed=0).var[-1] == pytest.approx(0.25 / 0.75, rel=0.015)


def test_a_loop_survives_a_file_a_pickle_and_torch(tmp_path):
    plant = linear_plant().with_units(u=(0.2, 3.0), y=(0.5, 2.0), time=4.0)
    loop = rt.feedback(plant, saturated_pi("map"), sensor_noise=SENSOR)
    rt.save(loop, tmp_path / "loop.safetensors")
    expected = rt.sample(loop, 9, 20, 1.0, keep=20, seed=0)
    for other in (rt.load(tmp_path / "loop.safetensors"), pickle.loads(pickle.dumps(loop))):
        found = rt.sample(other, 9, 20, 1.0, keep=20, seed=0)
        assert_array_equal(found.paths, expected.paths)
        assert_array_equal(found.y_mean, expected.y_mean)
    torch.manual_seed(0)
    drawn = rt.to_torch(loop)(torch.zeros(50_000, 3).double(), torch.ones(50_000, 1).double())
    sampled = rt.sample(loop, 1, 50_000, 1.0, keep=50_000, seed=0).paths[:, 1]
    assert stats.ks_2samp(drawn.detach()[:, 0], sampled[:, 0]).pvalue > 1e-3


def test_a_controller_s_gain_is_a_parameter_of_the_loop():
    gain = sp.Symbol("gain")
    controller = rt.from_sympy(-gain * y, y, kind="function", parameters={gain: 1.0})
    loop = rt.feedback(rt.from_sympy(u, x, u, x0=[1]), controller)
    gains = np.array([0.5, 1.0, 2.0])
    found = rt.simulate(loop, [0, 1], parameters={"controller.gain": gains})
    assert_allclose(found.x[:, -1, 0], np.exp(-gains), rtol=1e-7)
    other = rt.simulate(loop.with_parameters({"controller.gain": 3}), [0, 1])
    assert other.x[-1, 0] == pytest.approx(np.exp(-3), rel=1e-7)


@pytest.mark.parametrize(
    ("plant", "controller", "options", "message"),
    [
        (linear_dmm(0.5, 1.0), linear(1.0), {}, "has an input"),
        (linear_plant(), linear([[1.0], [2.0]]), {}, "reads 1 and gives 2"),
        (linear_plant(), saturated_pi("ode"), {}, "must both be discrete"),
        (linear_plant(), 3.0, {}, "a model or a function"),
        (linear_plant(), linear(1.0), {"sensor_noise": -1}, "sensor_noise"),
        (linear_plant(), linear(1.0), {"sensor_noise": [1, 2]}, "sensor_noise"),
        (rt.from_sympy(u, x, u), linear(1.0), {"sensor_noise": 1}, "rt.discretize"),
    ],
)
def test_what_does_not_fit_is_named(plant, controller, options, message):
    with pytest.raises(rt.InputError, match=message):
        rt.feedback(plant, controller, **options)


@pytest.mark.parametrize(("low", "high"), [(-4, 4.5), (-np.inf, 4.5), (-4, np.inf)])
def test_leaving_a_band_has_the_normal_s_tails(low, high):
    white = linear_dmm(0.0, 1.0, emission=linear(1.0)).with_units(y=(3.0, 2.0))
    event = rt.Leaves(rt.Box(3 + 2 * low, 3 + 2 * high), of="output")
    exact = 1 - (stats.norm.cdf(high) - stats.norm.cdf(low)) ** 3
    found = rt.escape_probability(white, 3, event, seed=0)
    assert found.value == pytest.approx(exact, rel=0.25)
    assert found.low < exact < found.high


def test_a_run_stops_where_it_leaves_a_box():
    spiral = rt.from_sympy([1, -2], [x, y])
    found = rt.simulate(spiral, [0, 5], stop=rt.Leaves(rt.Box([-1, -3], [2, np.inf])))
    assert found.stop_time == pytest.approx(1.5)


@pytest.mark.parametrize("sensor_noise", [0, 0.1])
def test_a_plant_that_gives_a_variance_is_proved_with_a_filter(sensor_noise):
    smoothing = rt.from_sympy(
        integral / 2 + y, integral, [y, r], kind="map", output=sp.tanh(integral)
    )
    loop = rt.feedback(rt.random_dmm(2, inputs=1, seed=0), smoothing, sensor_noise=sensor_noise)
    assert (certificate := rt.certify(loop)).check()
    assert certificate.moment_bound >= rt.sample(loop, 100, 4096, seed=0).second_moment[-1]
