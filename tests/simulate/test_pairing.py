"""Inputs and measurements on real clocks."""

import numpy as np
import pandas as pd
import pytest

import rtsim as rt
from tests.support import linear_dmm, scalar_dmm

STEPPED = linear_dmm([[0.5, 1]], h=0.1).with_units(time=2)
FLOWING = rt.ODERNN([[-1]], [[1]], activation="identity")
ONES = rt.Signal(2 * np.arange(12), np.ones(12))


def stepped(steps):
    return 2 - 2 * 0.5 ** np.asarray(steps)


@pytest.mark.parametrize("late", [0.1 * 3, float(np.float32(0.3))])
def test_a_signal_may_start_a_rounding_late(late):
    run = rt.simulate(FLOWING, [0.3, 0.9], rt.Signal([late], [1]))
    assert run.x[-1] == pytest.approx([1 - np.exp(-0.6)])
    with pytest.raises(rt.InputError, match="must start by"):
        rt.simulate(FLOWING, [0.3, 0.9], rt.Signal([0.3001], [1]))


@pytest.mark.parametrize("rows", [5, 3000])
def test_a_clock_may_jitter_and_wander(rows):
    rng = np.random.default_rng(0)
    for t in (
        np.arange(rows) + rng.uniform(-0.05, 0.05, rows),
        np.cumsum(rng.uniform(0.99, 1.03, rows)),
    ):
        u, y = rt.Signal(2 * t, np.ones(rows)), rt.Signal(2 * t, stepped(range(rows)))
        assert rt.compare(STEPPED, u, y, seed=0).rmse < 1e-12


@pytest.mark.parametrize(
    "t", [np.delete(np.arange(500), 3), np.r_[:50, 50:110:1.2], [0, 1, 2.5], 1.05 * np.arange(50)]
)
def test_it_may_not_skip_or_change_its_rate(t):
    with pytest.raises(rt.InputError, match="spacing"):
        rt.sample(STEPPED, 2, 2, rt.Signal(2 * np.array(t), np.ones(len(t))))


@pytest.mark.parametrize("steps", [[0, 1, 5, 6], [0, 3, 6, 9], [2, 3, 12]])
def test_measurements_at_steps_of_their_own(steps):
    y = rt.Signal(2 * np.array(steps) + 0.01, stepped(steps))
    fit = rt.compare(STEPPED, ONES, y, seed=0)
    assert fit.rmse < 1e-12
    assert fit.t.tolist() == y.t.tolist()
    assert (fit.low[1:] < fit.y[1:]).all()
    assert (fit.y[1:] < fit.high[1:]).all()
    assert rt.compare(STEPPED, ONES, y, x0="fit", seed=0).x0 == pytest.approx(y.values[0], abs=1e-6)


def test_without_an_input_the_first_measurement_is_the_start():
    halving, t = scalar_dmm(0.5, 0.1, x0=1), np.array([0, 1, 5, 6])
    assert rt.compare(halving.with_units(time=3), None, rt.Signal(3 * t + 7, 0.5**t)).rmse < 1e-12
    assert rt.compare(halving, None, rt.Signal(t, 0.5**t)).rmse < 1e-12
    with pytest.raises(rt.InputError, match="length of a step"):
        rt.compare(halving, None, rt.Signal(3 * t, 0.5**t))


@pytest.mark.parametrize(
    ("u", "t", "message"),
    [
        (ONES, [0, 1, 2], "t = 1, which is no step"),
        ([1], [0, 3], "t = 3, which is no step"),
        (ONES, [-2, 0], "u serves only 0 to 24"),
        (np.ones(3), [0, 2, 10], "3 rows over 5 steps"),
        ([1], [0, 2e15], "check their unit"),
    ],
)
def test_measurements_that_fit_no_step(u, t, message):
    with pytest.raises(rt.InputError, match=message):
        rt.compare(STEPPED, u, rt.Signal(t, np.ones(len(t))))


def test_a_late_measurement_of_a_flow():
    t = np.array([0.5, 1.25, 3])
    y = rt.Signal(t, 1 - np.exp(-t))
    assert rt.compare(FLOWING, ONES, y).rmse < 1e-7
    assert rt.compare(FLOWING, ONES, y, x0=y.values[0]).rmse < 1e-7


def test_two_logs_keep_their_offset():
    def log(begin, values):
        stamps = pd.date_range(begin, periods=len(values), freq="2s")
        return rt.read_signal(pd.Series(values, stamps), 0, time="index")

    u, y = log("2024-01-01 12:00", np.ones(9)), stepped([3, 4, 5])
    assert rt.compare(STEPPED, u, log("2024-01-01 12:00:06", y)).rmse < 1e-12
    with pytest.raises(rt.InputError, match="time zone"):
        rt.compare(STEPPED, u, log("2024-01-01 12:00:06Z", y))


def test_nan_is_a_missing_measurement():
    y = stepped(np.arange(12) + 1.0)
    y[[0, 4]], y[7] = np.nan, y[7] + 3
    fit = rt.compare(STEPPED, ONES, y, x0=[1], seed=0)
    assert (fit.rmse, fit.coverage) == (pytest.approx([3 / np.sqrt(10)]), pytest.approx([0.9]))
    assert rt.compare(STEPPED, ONES, y, x0="fit", fit_rows=6).x0 == pytest.approx([1])
