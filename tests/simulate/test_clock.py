"""Inputs that run between their samples, time that runs backwards, and fields that read it."""

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import rtsim as rt

x, v, u, t = sp.symbols("x v u t")
LAG = rt.from_sympy(u - x, x, u, output=[x, u])
TIGHT = {"rtol": 1e-10, "atol": 1e-12}
every_method = pytest.mark.parametrize("method", ["auto", "dopri5", "vern8", "taylor", "radau"])


def ramp_response(time):
    late = np.maximum(time, 0)
    return late - 1 + np.exp(-late)


@every_method
def test_ramps_into_a_lag(method):
    """The input rises, falls, and then stays at its last value."""
    signal, times = rt.Signal([0, 2, 3], [0, 2, -1], hold="linear"), np.linspace(0, 5, 18)
    found = rt.simulate(LAG, times, signal, method=method, **TIGHT)
    expected = ramp_response(times) - 4 * ramp_response(times - 2) + 3 * ramp_response(times - 3)
    assert_allclose(found.y[:, 0], expected, atol=1e-8)
    assert_allclose(found.y[:, 1], np.interp(times, [0, 2, 3], [0, 2, -1]), atol=1e-14)


@every_method
def test_a_ramp_far_from_time_zero_and_in_units(method):
    start, lag = 1.7e9, LAG.with_units(u=(5.0, 2.0), time=4.0)
    signal = rt.Signal(start + np.array([-4, 40]), [3, 25], hold="linear")
    found = rt.simulate(lag, start + np.arange(0, 20, 4), signal, method=method, **TIGHT)
    assert_allclose(found.x[:, 0], ramp_response(np.arange(5)), atol=1e-5)


@every_method
@pytest.mark.parametrize("hold", ["constant", "linear"])
def test_forwards_and_back(method, hold):
    spring = rt.from_sympy([v, u - x - v / 5 + sp.cos(t)], [x, v], u, x0=[1, 0])
    signal = rt.Signal([0, 0.7, 1.5, 2.0], [1, -1, 0.5, 2], hold=hold)
    times = np.linspace(0, 3, 7)
    there = rt.simulate(spring, times, signal, method=method, **TIGHT)
    back = rt.simulate(spring, times[::-1], signal, x0=there.x[-1], method=method, **TIGHT)
    assert_array_equal(back.t, times[::-1])
    assert_allclose(back.x, there.x[::-1], atol=1e-8)


@every_method
def test_a_decay_grows_backwards_and_stops(method):
    found = rt.simulate(LAG, [3, 2, 0], 0.0, [1.0], method=method, stop=rt.Exceeds(np.e**2, [1]))
    assert found.x[1, 0] == pytest.approx(np.e, rel=1e-6)
    assert found.stop_time == pytest.approx(1, abs=1e-6)


@every_method
def test_a_field_reads_the_user_s_time(method):
    forced = rt.from_sympy(sp.cos(t), x).with_units(time=2.0)
    times = np.array([1.0, 4.0, 9.0])
    found = rt.simulate(forced, times, method=method, **TIGHT)
    assert_allclose(found.x[:, 0], np.sin(times / 2) - np.sin(0.5), atol=1e-8)


def test_each_member_has_its_own_ramp():
    slopes = np.linspace(-2, 2, 37)
    signals = [rt.Signal([0, 3 + k], [0, s * (3 + k)], hold="linear") for k, s in enumerate(slopes)]
    found = rt.simulate(LAG, [0, 1, 3], signals, **TIGHT)
    assert_allclose(
        found.x[..., 0], np.outer(slopes, ramp_response(np.array([0, 1, 3]))), atol=1e-8
    )


def test_a_stop_reads_an_output_that_reads_the_ramp():
    signal = rt.Signal([0, 4], [0, 8], hold="linear")
    found = rt.simulate(LAG, [0, 4], signal, stop=rt.Exceeds(3, [0, 1], of="output"))
    assert found.stop_time == pytest.approx(1.5)


def test_an_embedding_runs_backwards_and_keeps_a_clock():
    forced = rt.from_sympy(sp.sin(t) - sp.tanh(x), x, x0=[0.5])
    for times in ([0, 1, 2], [0, -1, -2]):
        expected = solve_ivp(
            lambda time, s: np.sin(time) - np.tanh(s), times[::2], [0.5], t_eval=times, **TIGHT
        )
        assert_allclose(rt.simulate(rt.embed(forced), times).y, expected.y.T, atol=1e-6)


def test_an_alphabet_has_nothing_between_its_letters():
    system = rt.embed(rt.from_sympy(u - sp.tanh(x), x, u), [0, 1])
    with pytest.raises(rt.InputError, match="linear"):
        rt.simulate(system, [0, 1], rt.Signal([0, 1], [0, 1], hold="linear"))


@pytest.mark.parametrize(
    ("hold", "expected"), [("constant", [3, 3, 3, 6, 6, 6]), ("linear", [3, 4, 5, 6, 4, 2])]
)
def test_a_signal_may_be_sparser_than_the_steps(hold, expected):
    delay = rt.from_sympy(u, x, u, kind="map").with_units(time=0.1)
    found = rt.sample(delay, 6, 2, rt.Signal([0, 0.3, 0.6], [3, 6, 0], hold=hold))
    assert_allclose(found.mean[1:, 0], expected)
    with pytest.raises(rt.InputError, match="multiple"):
        rt.sample(delay, 4, 2, rt.Signal([0, 0.25, 0.5], [3, 6, 0], hold=hold))


def test_a_discretised_field_reads_the_time_too():
    stepped = rt.discretize(rt.from_sympy(sp.cos(t), x), 0.05)
    assert_allclose(rt.sample(stepped, 40, 2).mean[1:, 0], np.cos(np.arange(40) / 20).cumsum() / 20)


def test_a_table_may_be_held_linearly(tmp_path):
    (tmp_path / "ramp.csv").write_text("t,u\n0,0\n4,4\n")
    signal = rt.read_signal(tmp_path / "ramp.csv", "u", time="t", hold="linear")
    assert rt.simulate(LAG, [0, 3], signal).x[-1, 0] == pytest.approx(ramp_response(3))


def test_a_pulse_in_time_is_not_stepped_over():
    pulses = rt.from_sympy(sp.Piecewise((1, sp.Mod(t, 1) < 0.25), (0, True)), x)
    assert rt.simulate(pulses, [0, 100]).x[-1, 0] == pytest.approx(25)


def test_times_keep_one_direction():
    with pytest.raises(rt.InputError, match="t must"):
        rt.simulate(LAG, [0, 2, 1], 0.0)
