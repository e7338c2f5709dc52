"""The search for an output's extremes, against closed forms and torch."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import rtsim as rt
from rtsim._stability.regions.extremes import search_extremes
from tests.regions.cases import BOUNDS, Linear, driven, linear, rotation
from tests.tanks import needs_real, tank_model_in_volts

UNIT = rt.Box(-1, 1)
pytestmark = pytest.mark.filterwarnings("error")


def linear_model(A, B, C, kind):
    sizes = {"states": len(A), "inputs": len(B[0])}
    return rt.from_torch(Linear(A, B), **sizes, kind=kind, emission=linear(C))


def last_state(module, kind, x0, signal):
    def step(x, u):
        return module(torch.tensor(x[None]), torch.tensor(u[None]))[0].numpy()

    x = np.array(x0, float)
    for length, u in zip(np.diff(signal.t), signal.values, strict=False):
        if kind == "map":
            x = step(x, u)
        else:
            x = solve_ivp(lambda _, x, u=u: step(x, u), [0, length], x, rtol=1e-9, atol=1e-11)
            x = x.y[:, -1]
    return x


@pytest.mark.parametrize("case", BOUNDS, ids=lambda case: case["name"])
def test_the_cases_are_attained_by_their_witnesses(case):
    sizes = {name: case[name] for name in ("states", "inputs", "kind")}
    model = rt.from_torch(case["module"], **sizes, emission=linear([case["output"]]))
    found = search_extremes(model, box := rt.Box(*case["u"]), case["x0"])
    assert found.low[0] <= case["attained"][0] < case["attained"][1] <= found.high[0]
    for u, extreme in zip(found.witnesses, [*found.low, *found.high], strict=True):
        assert u.t[0] == 0
        assert ((box.low <= u.values) & (u.values <= box.high)).all()
        x = last_state(case["module"], case["kind"], case["x0"], u)
        assert x @ case["output"] == pytest.approx(extreme, abs=1e-6)


@needs_real
def test_the_tanks_in_volts():
    model = tank_model_in_volts("tanks_dmm")
    found = search_extremes(model, rt.Box(0.4, 6.5))
    assert found.low[0] <= 2.32 < 22.55 <= found.high[0]
    x, u = model.x0, found.witnesses[1]
    assert_allclose(np.diff(u.t), 4)
    for value in u.values[:-1]:
        x = model.transition(x, value)[0]
    assert rt.sample(model, 0, 2, [1], x).y_mean[0] == pytest.approx(found.high)


def test_several_inputs_and_outputs_reach_the_sum_of_the_impulse_response():
    draw = np.random.default_rng(0).standard_normal
    A, B, C = draw((6, 6)), draw((6, 7)), draw((3, 6))
    A *= 0.97 / np.abs(np.linalg.eigvals(A)).max()
    exact = sum(np.abs(C @ np.linalg.matrix_power(A, k) @ B).sum(axis=1) for k in range(1000))
    found = search_extremes(linear_model(A, B, C, "map"), UNIT)
    assert_allclose([found.low, found.high], [-exact, exact], rtol=1e-6)
    assert len(found.witnesses) == 6


def test_a_slow_pole_and_a_sharp_resonance():
    slow = search_extremes(linear_model([[0.9999]], [[1e-4]], [[1]], "map"), UNIT)
    assert slow.high == pytest.approx(1)
    k = np.arange(10**4)
    sharp = search_extremes(linear_model(rotation(0.997, 2), [[0], [1]], [[1, 0]], "map"), UNIT)
    assert sharp.high == pytest.approx(np.abs(0.997**k * np.sin(2 * k)).sum())


@pytest.mark.parametrize("frequency", [1e-3, 1, 1e3])
def test_an_oscillator_at_any_time_scale(frequency):
    A, damping = frequency * np.array([[0, 1], [-1, -0.1]]), 0.05
    found = search_extremes(linear_model(A, [[0], [frequency]], [[1, 0]], "ode"), UNIT)
    exact = 1 / np.tanh(np.pi / 2 * damping / np.sqrt(1 - damping**2))
    assert exact * (1 - 3e-4) < found.high[0] <= exact


@pytest.mark.parametrize(("kind", "pole", "most"), [("map", 0.5, 5), ("ode", -1, 4)])
def test_feedthrough_in_the_users_units(kind, pole, most):
    model = rt.from_torch(
        lambda x, u: pole * x + u, states=1, inputs=1, kind=kind, emission=lambda x, u: x - 3 * u
    ).with_units(u=(10, 2), y=(1, 3), time=0.25)
    found = search_extremes(model, rt.Box(8, 12))
    assert_allclose([found.low, found.high], [[1 - 3 * most], [1 + 3 * most]], rtol=1e-5)
    u = found.witnesses[1]
    y = rt.simulate(model, u.t, u).y if kind == "ode" else rt.sample(model, len(u.t), 2, u).y_mean
    assert y[len(u.t) - 1] == pytest.approx(found.high, rel=1e-9)


def test_the_best_input_may_lie_inside_the_box():
    model = rt.from_torch(lambda x, u: x / 2 - (u - 0.3) ** 2, states=1, inputs=1, kind="map")
    found = search_extremes(model, UNIT, [-1])
    assert_allclose([found.low, found.high], [[-2 * 1.3**2], [0]], atol=1e-6)


def test_a_transient_without_inputs_peaks_between_the_grids_times():
    model = rt.from_torch(linear([[0, 1], [-1, -0.2]]), states=2, kind="ode")
    found, frequency = search_extremes(model, None, [0, 1]), np.sqrt(0.99)
    assert found.high == pytest.approx(
        [np.exp(-np.arctan(10 * frequency) / 10 / frequency), 1], 1e-3
    )


@pytest.mark.parametrize("kind", ["map", "ode"])
@pytest.mark.parametrize("step", [lambda x, u: 1.5 * x + u, lambda x, u: x * x + u])
def test_a_runaway_ends_quietly_with_finite_extremes(step, kind):
    found = search_extremes(rt.from_torch(step, states=1, inputs=1, kind=kind), UNIT)
    assert -np.inf < found.low[0] < -0.99
    assert 10 < found.high[0] < np.inf


def test_inputs_that_leave_the_models_domain_do_not_end_the_search():
    tank = rt.from_torch(lambda x, u: x + (u - x.sqrt()) / 50, states=1, inputs=1, kind="map")
    assert search_extremes(tank, rt.Box(-2, 2), [1]).high == pytest.approx(4, rel=1e-5)


def test_a_seed_repeats_and_bad_input_is_refused():
    model = rt.from_torch(driven(5, 2, seed=1, radius=1.5), states=5, inputs=2, kind="map")
    first, second = (search_extremes(model, UNIT, seed=3, effort=0.02) for _ in range(2))
    assert np.array_equal(first.high, second.high)
    with pytest.raises(rt.InputError, match="u is needed"):
        search_extremes(model, None)
    with pytest.raises(rt.InputError, match="x0"):
        search_extremes(model, UNIT, [1, 2])
