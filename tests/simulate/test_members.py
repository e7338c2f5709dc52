"""Times, inputs and stop conditions that differ by member."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import rtsim as rt
from rtsim._simulate.methods import METHODS
from tests.support import TIGHT, numpy_field, random_dmm, random_rnn, scalar_system, scipy_states

DECAY = rt.ODERNN([[-1]], activation="identity", x0=[1])
ROTATION = rt.ODERNN([[0, 1], [-1, 0]], activation="identity", x0=[0, 1])
pytestmark = pytest.mark.parametrize("method", METHODS)


@pytest.mark.parametrize("members", [1, 3, 37])
def test_each_member_has_its_own_times(method, members, isa):
    t = np.sort(np.random.default_rng(0).uniform(-3, 3, (members, 6)))
    found = rt.simulate(DECAY, t, method=method, **TIGHT)
    assert_allclose(found.x[..., 0], np.exp(t[:, :1] - t), atol=1e-10)
    assert np.array_equal(found.stop_time, t[:, -1])


def test_records_of_different_lengths(method):
    net, rng = random_rnn(), np.random.default_rng(0)
    times = [np.sort(rng.uniform(0, 3, count)) for count in (2, 7, 1, 4)]
    signals = [
        rt.Signal(t[0] + np.arange(rows) / 2, rng.standard_normal((rows, 2)))
        for t, rows in zip(times, (5, 1, 2, 3), strict=True)
    ]
    found = rt.simulate(net, times, signals, method=method, **TIGHT)
    for member, (t, u) in enumerate(zip(times, signals, strict=True)):
        assert_allclose(found.x[member, : len(t)], scipy_states(net, t, u, net.x0), atol=1e-9)
        assert np.isnan([found.t[member, len(t) :], found.y[member, len(t) :, 0]]).all()
    assert found.ok
    assert len(found.plot().lines) == 8
    assert len(found.to_pandas()) == 14


@pytest.mark.parametrize("members", [1, 5, 50])
def test_each_member_stops_at_its_own_level(method, members, isa):
    levels, t = np.linspace(0.1, 1.2, members), np.linspace(0, 4, 9)
    found = rt.simulate(
        ROTATION, t, stop=rt.Exceeds(levels, [1, 0]), x0=[[0, 1]], method=method, **TIGHT
    )
    expected = np.where(levels < 1, np.arcsin(np.minimum(levels, 1)), 4)
    assert_allclose(found.stop_time, expected, atol=1e-9)
    assert_allclose(found.stop_x, np.column_stack([np.sin(expected), np.cos(expected)]), atol=1e-9)
    assert found.status.tolist() == np.where(levels < 1, "stopped", "ok").tolist()
    assert_allclose(found.x[..., 0], np.where(t <= expected[:, None], np.sin(t), np.nan), atol=1e-9)
    assert found.ok


def test_the_first_of_several_conditions_matches_scipy(method):
    net, u = random_rnn().with_units(y=(1, 2), time=3), np.array([1, -2])
    free = rt.simulate(net, [0, 4], u)
    level, sign = free.y[:, 0].mean(), np.sign(np.diff(free.y[:, 0])[0])

    def event(_, x):
        return 1 + 2 * (net.C @ x + net.offset)[0] - level

    expected = solve_ivp(
        lambda _, x: numpy_field(net, x, u) / 3,
        [0, 4],
        net.x0,
        "DOP853",
        events=event,
        rtol=1e-12,
        atol=1e-13,
    )
    stop = [rt.Exceeds(100), rt.Exceeds(sign * level, [sign, 0], of="output")]
    for model in (net, rt.embed(net, [u])):
        found = rt.simulate(model, [0, 4], u, stop=stop, method=method, **TIGHT)
        assert (found.status, found.stop_time) == (
            "stopped",
            pytest.approx(expected.t_events[0][0], abs=1e-8),
        )
    assert "stopped at" in repr(found)


def test_a_brief_excursion_a_blow_up_and_a_start_past_the_level(method):
    brief = rt.simulate(ROTATION, [0, 3], stop=rt.Exceeds(0.999, [1, 0]), method=method)
    assert brief.stop_time == pytest.approx(np.arcsin(0.999), abs=1e-5)
    found = rt.simulate(
        scalar_system(0, 0, 1), [0, 2], x0=[[1], [200]], stop=rt.Exceeds(100), method=method
    )
    assert_allclose(found.stop_time, [0.99, 0], atol=1e-7)
    assert found.x[:, 0, 0].tolist() == [1, 200]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"t": [[0, 1], [1, 0]]}, "index 1 of member 1"),
        ({"t": [[0, 1], []]}, r"t\[1\] must hold"),
        (
            {"t": np.zeros((3, 2)), "x0": np.zeros((2, 5))},
            "x0 has a batch of 2, but t has one of 3",
        ),
        ({"t": [[0, 1], [-1, 1]], "u": rt.Signal([0], [[1, 1]])}, r"start by t\[0\] = -1"),
        ({"stop": 3}, "stop must be"),
        ({"stop": rt.Exceeds(1, [1, 2])}, "2 weights"),
        ({"stop": [rt.Exceeds([1, 2]), rt.Exceeds([1, 2, 3])]}, "batch of 2"),
    ],
)
def test_bad_input(method, options, message):
    with pytest.raises(rt.InputError, match=message):
        rt.simulate(random_rnn(), **{"t": [0, 1], "u": [0, 0], "method": method} | options)
    with pytest.raises(rt.InputError, match="one level"):
        rt.escape_probability(random_dmm(), 5, rt.Exceeds([1, 2]))
