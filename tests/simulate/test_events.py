"""Kinks, jumps and stops within a step, and the worst member of a large batch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import rtsim as rt
from tests.support import formula_ode, in_tolerances, linear_ode, numpy_mlp, random_mlp

MEMBERS = 20_000
ROTATION = linear_ode([[0, 1], [-1, 0]], x0=[0, 1])
HAT = rt.MLP([[[1, 0]] * 3, [[0, 0, 0], [1, -2, 1]]], [[-49, -50, -51], [1, 0]])
for_kinks = pytest.mark.parametrize("method", ["auto", "dopri5", "radau"])
for_stops = pytest.mark.parametrize("method", ["dopri5", "vern8", "taylor", "radau"])


@pytest.mark.parametrize("gain", [2, 5, 40])
def test_the_worst_member_over_a_steep_tanh(gain):
    x0 = np.linspace(0.5, 6, MEMBERS)[:, None]
    exact = np.arcsinh(np.sinh(gain * x0) * np.exp(-3 * gain)) / gain
    assert in_tolerances(rt.simulate(rt.ODERNN([[-gain]]), [0, 3], x0=x0).x[:, -1], exact) < 30


def test_the_worst_member_over_a_sharp_peak():
    model, s = (
        formula_ode(lambda s, y: [1, (1 + 9 * s * s).map("reciprocal")], 2),
        np.linspace(-9, -1, MEMBERS),
    )
    exact = (np.arctan(3 * s + 30) - np.arctan(3 * s)) / 3
    assert in_tolerances(rt.simulate(model, [0, 10], x0=np.c_[s, 0 * s]).x[:, -1, 1], exact) < 10


# Each function of s, and its integral.
KINKS = {
    "relu": (lambda s: s.map("relu"), lambda s: np.maximum(s, 0) ** 2 / 2),
    "leaky_relu": (lambda s: s.map("leaky_relu"), lambda s: np.where(s > 0, 1, 0.01) * s**2 / 2),
    "abs": (lambda s: s.map("abs"), lambda s: s * abs(s) / 2),
    "elu": (lambda s: s.map("elu"), lambda s: np.where(s > 0, s**2 / 2, np.expm1(s) - s)),
    "selu": (
        lambda s: s.map("selu"),
        lambda s: (
            1.0507009873554805 * np.where(s > 0, s**2 / 2, 1.6732632423543772 * (np.expm1(s) - s))
        ),
    ),
    "step": (lambda s: s.map("step"), lambda s: np.maximum(s, 0)),
    "greater": (lambda s: s.map("greater", -s).map("where", 2, 1), lambda s: s + np.maximum(s, 0)),
    "greater_equal": (lambda s: s.map("greater_equal", 0), lambda s: np.maximum(s, 0)),
    "floor": (
        lambda s: (3 * s).map("floor"),
        lambda s: np.floor(3 * s) * (s - (np.floor(3 * s) + 1) / 6),
    ),
    "minimum": (lambda s: s.map("minimum", 3 * s), lambda s: np.where(s > 0, 1, 3) * s**2 / 2),
    "maximum": (lambda s: s.map("maximum", 3 * s), lambda s: np.where(s > 0, 3, 1) * s**2 / 2),
}


@for_kinks
@pytest.mark.parametrize("name", KINKS)
def test_the_worst_member_over_a_kink_or_a_jump(name, method):
    (function, integral), s = KINKS[name], -np.linspace(0.1, 2.9, MEMBERS // 4)
    model, exact = formula_ode(lambda s, y: [1, function(s)], 2), integral(s + 3) - integral(s)
    run = rt.simulate(model, [0, 3], x0=np.c_[s, 0 * s + 9], method=method)
    assert in_tolerances(run.x[:, -1, 1], exact + 9) < 3
    alone = rt.simulate(model, [0, 3], x0=[s[77], 9], method=method)
    assert in_tolerances(alone.x[-1, 1], exact[77] + 9) < 3


@pytest.mark.parametrize("activation", ["relu", "elu", "tanh"])
def test_the_worst_member_of_a_deep_network(activation):
    rng = np.random.default_rng(0)
    field = random_mlp(rng, [2, 13, 9, 2], activation, gain=1.5)
    x0, model = rng.standard_normal((3000, 2)), rt.NeuralODE(field)
    found, exact = (
        rt.simulate(model, [0, 2], x0=x0, rtol=r, atol=r / 100).x[:, -1] for r in (1e-8, 1e-13)
    )
    errors = abs(found - exact).max(axis=1) / (1e-10 + 1e-8 * abs(np.c_[x0, exact]).max(axis=1))
    assert errors.max() < 10
    worst = errors.argmax()
    by_scipy = solve_ivp(
        lambda _, x: numpy_mlp(field, x), [0, 2], x0[worst], rtol=1e-13, atol=1e-14
    )
    assert_allclose(exact[worst], by_scipy.y[:, -1], atol=1e-9)


def test_a_step_for_each_kink_and_no_bit_from_a_neighbour(isa):
    rng = np.random.default_rng(0)
    model, x0 = (
        rt.NeuralODE(random_mlp(rng, [3, 21, 3], gain=1.5, activation="relu")),
        rng.standard_normal((60, 3)),
    )
    run, t = rt.simulate(model, t := np.linspace(0, 2, 5), x0=x0), t
    assert np.array_equal(run.x[::-1], rt.simulate(model, t, x0=x0[::-1]).x)
    assert run.steps.max() < 40
    assert_allclose(rt.simulate(model, t, x0=x0[7]).x, run.x[7], atol=1e-7)


@for_kinks
def test_a_bump_between_kinks_is_seen(method):
    assert_allclose(rt.simulate(rt.NeuralODE(HAT), [0, 100], method=method).x[-1], [100, 1], 1e-8)


@for_kinks
def test_a_boundary_that_is_crossed_twice_within_a_step(method):
    model = formula_ode(lambda s, y: [1, (1 - 100 * (s - 37) * (s - 37)).map("relu")], 2)
    assert rt.simulate(model, [0, 100], method=method).x[-1, 1] == pytest.approx(0.4 / 3, rel=1e-7)


@for_kinks
def test_a_pulse_train(method):
    model = formula_ode(lambda s, y: [1, s.map("sin").map("greater", 0.999)], 2)
    found = rt.simulate(model, [0, 20 * np.pi], method=method).x[-1, 1]
    assert found == pytest.approx(20 * np.arccos(0.999), rel=1e-7)


@for_kinks
def test_a_tank_drains_although_its_root_has_no_other_side(method):
    model, t = formula_ode(lambda x: [-x.map("relu").map("sqrt")], 1, x0=[1]), np.linspace(0, 4, 9)
    run = rt.simulate(model, t, method=method)
    assert_allclose(run.x[:, 0], np.maximum(1 - t / 2, 0) ** 2, atol=1e-8)
    assert run.steps < 500


@pytest.mark.parametrize("start", [0, 1])
def test_an_equilibrium_on_every_kink(start):
    net = rt.ODERNN(np.random.default_rng(0).standard_normal((6, 6)) / 4, activation="relu", leak=1)
    run = rt.simulate(net, [0, 300], x0=np.full(6, start))
    assert (abs(run.x[-1]).max() < 1e-9, run.steps < 500) == (True, True)


def test_very_many_kinks_are_left_to_error_control():
    model = rt.NeuralODE(random_mlp(np.random.default_rng(0), [2, 3000, 2], "relu"), x0=[1, -1])
    loose, tight = (rt.simulate(model, [0, 9], rtol=r, atol=r) for r in (1e-4, 1e-10))
    assert (loose.steps < 50, tight.steps > 500) == (True, True)
    assert_allclose(loose.x, tight.x, rtol=3e-3)


@for_stops
@pytest.mark.parametrize("gap", [1e-2, 1e-4, 1e-7])
def test_a_stop_at_a_peak_that_barely_passes_the_level(gap, method):
    phases = np.linspace(-2, 1, 200)
    options = {
        "x0": np.c_[np.sin(phases), np.cos(phases)],
        "method": method,
        "rtol": 1e-10,
        "atol": 1e-12,
    }
    run = rt.simulate(ROTATION, [0, 5], stop=rt.Exceeds(1 - gap, [1, 0]), **options)
    assert_allclose(run.stop_time, np.arcsin(1 - gap) - phases, atol=1e-8 / gap**0.5)
    assert_allclose(run.stop_x[:, 0], 1 - gap, atol=1e-11)
    missed = rt.simulate(ROTATION, [0, 5], stop=rt.Exceeds(1 + gap, [1, 0]), **options)
    assert (missed.status == "ok").all()


def test_no_row_that_comes_back_is_past_the_level():
    run = rt.simulate(ROTATION, np.linspace(0, 3, 301), stop=rt.Exceeds(0.9999, [1, 0]))
    assert run.stop_time == pytest.approx(np.arcsin(0.9999), rel=1e-5)
    assert np.nanmax(run.x[:, 0]) <= 0.9999


@for_stops
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_stop_on_a_narrow_bump_of_the_output(activation, method):
    """The state is the time, so nothing but the output limits the steps."""
    bump = {
        "relu": rt.MLP([[[1]] * 3, [[1, -2, 1]]], [[-49, -50, -51], [0]]),
        "tanh": rt.MLP([[[50], [50]], [[0.5, -0.5]]], [[-2475, -2525], [0]], "tanh"),
    }[activation]
    clock = rt.NeuralODE(rt.MLP([[[0]]], [[1]]), emission=bump)
    run = rt.simulate(clock, [0, 1000], stop=rt.Exceeds(0.5, of="output"), method=method)
    assert run.stop_time == pytest.approx(49.5, rel=1e-9)


@for_stops
def test_a_score_that_rests_on_its_level_ends_no_run(method):
    still = linear_ode([[0, 1, 0], [-1, 0, 0], [0, 0, 0]], x0=[0, 1, 0.3])
    assert rt.simulate(still, [0, 9], stop=rt.Exceeds(0.3, [0, 0, 1]), method=method).status == "ok"
