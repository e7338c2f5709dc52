import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import rtsim as rt
from tests.support import TIGHT, random_lstm, scalar_system

each_solver = pytest.mark.parametrize("method", ["radau", "lsoda"])
A = np.array([[-1e7, 1e7], [0.5, -1.5]])
STIFF = rt.ODERNN(A, [[0], [1]], activation="identity", x0=[1, 0]).with_units(time=2)
ROBERTSON = rt.PolynomialSystem(
    [[[-0.04, 1e4, 0], [0.04, -1e4, -3e7], [0, 0, 3e7]]],
    [[1, 0, 0], [0, 1, 1], [0, 2, 0]],
    x0=[1, 0, 0],
)


@each_solver
def test_a_stiff_linear_model_under_a_switch(method):
    run = rt.simulate(STIFF, [0, 1, 1, 4, 6], rt.Signal([0, 4], [0, 3]), method=method)
    rest = -np.linalg.solve(A, [0, 3])
    wanted = [expm(A * t / 2) @ STIFF.x0 for t in run.t[:4]]
    assert_allclose(run.x, [*wanted, rest + expm(A) @ (wanted[-1] - rest)], rtol=1e-6, atol=1e-8)
    assert (run.ok, run.method, run.stop_time) == (True, method, 6)
    assert run.steps < 2000


@each_solver
def test_robertsons_kinetics(method):
    """The values at t = 40 are those of Hairer and Wanner."""
    run = rt.simulate(ROBERTSON, [0, 40], method=method, atol=1e-14)
    assert_allclose(run.x[1], [0.7158270687, 9.185534765e-6, 0.2841637457], rtol=1e-6)


@each_solver
def test_the_fastest_decay_of_the_hazards(method):
    assert abs(rt.simulate(scalar_system(0, -1e12, x0=[1]), [0, 1], method=method).x[1, 0]) < 1e-9


@each_solver
def test_members_times_signals_and_stops_as_in_the_explicit_methods(method):
    net, times = random_lstm(), [[0, 1, 2.5], [1.7e9, 1.7e9 + 1], [3], [0, 2]]
    signals = [
        rt.Signal(t[0] + np.arange(3) / 2, [[1, 0], [1, 0], [-2, i]]) for i, t in enumerate(times)
    ]
    level = rt.simulate(net, [0, 0.7], signals[0]).x[:, 3].mean()
    stop = rt.Exceeds([level, 99, 99, -99], np.eye(6)[3])
    found, wanted = (
        rt.simulate(net, times, signals, stop=stop, method=own, rtol=1e-10, atol=1e-12)
        for own in (method, "vern8")
    )
    assert found.status.tolist() == wanted.status.tolist() == ["stopped", "ok", "ok", "stopped"]
    for name in ("x", "y", "stop_time", "stop_x"):
        assert_allclose(getattr(found, name), getattr(wanted, name), atol=1e-7)


@each_solver
def test_failures_are_statuses(method):
    with pytest.warns(rt.Warning, match="2 of 3 members failed"):
        run = rt.simulate(
            scalar_system(0, 0, 1), [0, 0.5, 2], x0=[[1], [-1], [1e200]], method=method, rtol=1e-6
        )
    assert_allclose(run.x[:2, :, 0], [[1, 2, np.nan], [-1, -2 / 3, -1 / 3]], rtol=1e-4)
    assert run.stop_time == pytest.approx([1, 2, 0], abs=1e-3)
    with pytest.warns(rt.Warning, match="max_steps"):
        assert rt.simulate(ROBERTSON, [0, 40], method=method, max_steps=9).steps == 9


@each_solver
def test_an_embedding_reports_its_drift(method):
    system = rt.embed(rt.ODERNN([[-1]], x0=[1]), None)
    run = rt.simulate(system, [0, 1], method=method, **TIGHT)
    assert run.y[1, 0] == pytest.approx(np.arcsinh(np.sinh(1) / np.e), abs=1e-9)
    with pytest.warns(rt.Warning, match="drift"):
        rt.simulate(system, [0, 30], x0=[30], method=method)
    with pytest.raises(rt.InputError, match="cannot relift"):
        rt.simulate(system, [0, 1], method=method, relift=True)


@pytest.mark.parametrize("method", ["auto", "dopri5", "taylor"])
def test_stiffness_that_sets_in_later_is_named(method):
    with pytest.warns(rt.Warning, match="is stiff.*method='radau'"):
        rt.simulate(ROBERTSON, [0, 1e5], x0=[[0, 0, 0], [1, 0, 0]], method=method, max_steps=5000)


def test_a_run_that_ends_slowly_is_named_stiff_too():
    with pytest.warns(rt.Warning, match="^The model is stiff: a mode that decays within 2e-07"):
        assert rt.simulate(STIFF, [0, 0.3], [1]).ok


def test_a_large_model_is_named_stiff():
    net = rt.ODERNN(-np.eye(300), leak=np.geomspace(1, 1e9, 300), x0=np.ones(300))
    with pytest.warns(rt.Warning, match="is stiff"):
        rt.simulate(net, [0, 1], max_steps=300)


@pytest.mark.parametrize("damping", [0, 1e-3])
def test_a_fast_oscillation_is_not_called_stiff(damping):
    net = rt.ODERNN([[-damping, 1e6], [-1e6, 0]], activation="identity", x0=[1, 0])
    with pytest.warns(rt.Warning, match=r"\(raise max_steps\)\.$"):
        rt.simulate(net, [0, 1], max_steps=1000)
