import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._simulate.methods import METHODS
from tests.support import (
    ACTIVATIONS,
    TIGHT,
    random_dmm,
    random_lstm,
    random_rnn,
    scalar_system,
    scipy_states,
)

DECAY, BLOW_UP = scalar_system(0, -1, x0=[1]), scalar_system(0, 0, 1, x0=[1])
INTEGRAL = rt.ODERNN([[0]], [[1]], activation="identity")
SWITCHING = rt.Signal([-1, 0.4, 1.1, 1.15], [[1, 0], [-1, 0.5], [2, 2], [0, -1]])
every_method = pytest.mark.parametrize("method", METHODS)


@every_method
@pytest.mark.parametrize("net", [random_rnn(), random_rnn(13), random_lstm()], ids=repr)
def test_networks_match_scipy(net, method, isa):
    t = np.linspace(0, 2, 14)
    starts = np.random.default_rng(0).standard_normal((35, net.dim))
    run = rt.simulate(net, t, SWITCHING, starts, method=method, **TIGHT)
    for member in (0, 34):
        expected = scipy_states(net, t, SWITCHING, starts[member])
        assert_allclose(run.x[member], expected, atol=1e-10)
        alone = rt.simulate(net, t, SWITCHING, starts[member], method=method, **TIGHT)
        assert_allclose(alone.x, expected, atol=1e-10)
    assert_allclose(run.y, run.x @ net.C.T + getattr(net, "offset", 0), atol=1e-14)
    assert (run.ok, run.method, run.drift) == (True, method, None)
    assert (run.status == "ok").all()
    assert (run.stop_time == 2).all()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_matches_scipy(activation):
    net, t = random_rnn(activation=activation), np.linspace(0, 1.5, 4)
    run = rt.simulate(net, t, SWITCHING, **TIGHT)
    assert_allclose(run.x, scipy_states(net, t, SWITCHING, net.x0), atol=1e-8)


@every_method
def test_each_member_follows_its_own_signal(method):
    switches = np.sort(np.random.default_rng(0).uniform(0, 1, (40, 3)), axis=1) * [0, 1, 1]
    values = np.random.default_rng(1).standard_normal((40, 3, 1))
    run = rt.simulate(INTEGRAL, [0, 1], rt.Signal(switches, values), method=method)
    expected = (np.diff(switches, append=1) * values[..., 0]).sum(axis=1)
    assert_allclose(run.x[:, -1, 0], expected, atol=1e-14)


@every_method
def test_a_blow_up_fails_alone(method, isa):
    with pytest.warns(rt.Warning, match="1 of 2 members failed") as caught:
        run = rt.simulate(BLOW_UP, [0, 0.5, 2], x0=[[1], [-1]], method=method, **TIGHT)
    assert len(caught) == 1
    assert_allclose(run.x[..., 0], [[1, 2, np.nan], [-1, -2 / 3, -1 / 3]], atol=1e-8)
    assert_allclose(run.stop_time, [1, 2], atol=1e-6)
    assert run.status[0] != "ok" == run.status[1]
    assert not run.ok
    json.dumps(run.to_dict(), allow_nan=False)


@every_method
def test_nan_in_one_member_changes_no_bit_of_another(method, isa):
    starts = -np.linspace(0.1, 2, 41)[:, None]
    clean = rt.simulate(BLOW_UP, [0, 0.3, 1], x0=starts, method=method)
    starts[5] = 1e200
    with pytest.warns(rt.Warning, match="not finite"):
        run = rt.simulate(BLOW_UP, [0, 0.3, 1], x0=starts, method=method)
    assert np.array_equal(np.delete(run.x, 5, 0), np.delete(clean.x, 5, 0))
    assert run.status[5] == "non_finite"


@every_method
def test_zero_atol_with_a_zero_state(method):
    run = rt.simulate(DECAY, [0, 1], x0=[[0], [1]], rtol=1e-12, atol=0, method=method)
    assert_allclose(run.x[:, -1, 0], [0, np.exp(-1)], atol=1e-10)
    assert rt.simulate(INTEGRAL, [0, 1], [1], atol=0, method=method).x[-1] == pytest.approx(1)


@pytest.mark.parametrize("method", ["dopri5", "vern8", "taylor"])
def test_a_stiff_system_stops_at_the_step_limit(method):
    with pytest.warns(rt.Warning, match=r"max_steps.*stiff: a mode that decays within 1e-12"):
        run = rt.simulate(scalar_system(0, -1e12, x0=[1]), [0, 1], max_steps=500, method=method)
    assert (run.status, run.steps) == ("max_steps", 500)


@every_method
def test_steps_land_on_switches(method):
    def end(net, t, *signal):
        return rt.simulate(net, t, rt.Signal(*signal), method=method, **TIGHT).x[1, 0]

    lag = INTEGRAL.replace(A=[[-1]])
    assert end(lag, [0, 1, 2], [0, 1], [1, 0.5]) == pytest.approx(1 - np.exp(-1), abs=1e-11)
    assert end(INTEGRAL, [0, 10], [0, 5, 5 + 2**-20], [0, 2**20, 0]) == pytest.approx(1, abs=1e-12)
    assert end(INTEGRAL, [0, 3 * 0.1], [0, 0.3], [1, 2]) == pytest.approx(0.3, abs=1e-15)


@every_method
def test_awkward_times(method):
    def states(t):
        return rt.simulate(DECAY, t, method=method, **TIGHT).x[:, 0]

    assert states([1, 1]).tolist() == [1, 1]
    assert states([3]).tolist() == [1]
    repeated = states([0, 0.5, 0.5, 1])
    assert repeated[1] == repeated[2] == pytest.approx(np.exp(-0.5), abs=1e-11)
    assert states([1.7e9, 1.7e9 + 1])[1] == pytest.approx(np.exp(-1), abs=1e-11)


@every_method
def test_error_control_is_per_member(method):
    starts = np.zeros((10_000, 1))
    starts[77] = 1
    run = rt.simulate(scalar_system(0, 5), [0, 1], x0=starts, method=method, **TIGHT)
    assert run.x[77, -1, 0] == pytest.approx(np.exp(5), abs=1e-8)


@every_method
def test_a_saturated_start_does_not_leap_over_the_transition(method):
    run = rt.simulate(rt.ODERNN([[-1]], x0=[30]), [0, 30], method=method, **TIGHT)
    assert run.x[-1, 0] == pytest.approx(0.481211825060, abs=1e-8)


@every_method
def test_vanishing_derivatives_hide_no_growth(method):
    system = rt.PolynomialSystem([[[1, 0], [0, 1]]], [[0, 30], [0, 0]])
    run = rt.simulate(system, [0, 1], method=method, **TIGHT)
    assert run.x[-1, 0] == pytest.approx(1 / 31, abs=1e-10)


def test_a_kink_is_not_missed():
    net = rt.ODERNN([[0, 1], [0, 0]], bias=[0, 1], activation="relu", x0=[0, -1])
    assert rt.simulate(net, [0, 2], **TIGHT).x[-1, 0] == pytest.approx(0.5, abs=1e-8)


def test_solution_prints_and_plots():
    run = rt.simulate(random_rnn(), np.linspace(0, 1, 9), [0, 0], np.eye(5))
    assert "5 members" in repr(run)
    assert np.array_equal(run.plot().lines[0].get_ydata(), run.y[0, :, 0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": random_dmm()}, "rt.sample runs a DMM"),
        ({"t": [0, 1, 0.5]}, "t must not decrease"),
        ({"t": [0, np.nan]}, "t must be finite"),
        ({"t": 5}, "t must have shape"),
        ({"u": None}, "u is needed"),
        ({"u": [1, 2]}, "u must have shape"),
        ({"u": rt.Signal([0.5], [1])}, "u must start by"),
        ({"u": rt.Signal([0], np.ones((3, 1, 1))), "x0": np.ones((2, 1))}, "batch of 2.*of 3"),
        ({"x0": [1, 2]}, "x0 must have shape"),
        ({"x0": rt.Gaussian(0, 1)}, "only sample and study"),
        ({"rtol": np.nan}, "rtol must be finite"),
        ({"atol": -1}, "atol must be"),
        ({"rtol": 0, "atol": 0}, "both be zero"),
        ({"method": "euler"}, "method must be one of"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"relift": True}, "relift applies only"),
        ({"t": np.arange(10**6), "x0": np.broadcast_to(0.0, (10**9, 1))}, "would take.*GB"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(rt.InputError, match=message):
        rt.simulate(**{"model": INTEGRAL, "t": [0, 1], "u": [1]} | changes)
