import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import rtsim as rt
from tests.support import TIGHT, formula_ode, in_tolerances, linear_ode, random_lstm, scalar_system

each_solver = pytest.mark.parametrize("method", ["radau", "lsoda"])
A = np.array([[-1e7, 1e7], [0.5, -1.5]])
STIFF = rt.ODERNN(A, [[0], [1]], activation="identity", x0=[1, 0]).with_units(time=2)
ROBERTSON = rt.PolynomialSystem(
    [[[-0.04, 1e4, 0], [0.04, -1e4, -3e7], [0, 0, 3e7]]],
    [[1, 0, 0], [0, 1, 1], [0, 2, 0]],
    x0=[1, 0, 0],
)
switching = pytest.mark.parametrize("method", ["radau", "auto"])


def hires(a, b, c, d, e, f, g, h):
    return [
        -1.71 * a + 0.43 * b + 8.32 * c + 0.0007,
        1.71 * a - 8.75 * b,
        -10.03 * c + 0.43 * d + 0.035 * e,
        8.32 * b + 1.71 * c - 1.12 * d,
        -1.745 * e + 0.43 * f + 0.43 * g,
        -280 * f * h + 0.69 * d + 1.71 * e - 0.43 * f + 0.69 * g,
        280 * f * h - 1.81 * g,
        -280 * f * h + 1.81 * g,
    ]


# From Mazzia and Magherini, "Test Set for Initial Value Problem Solvers".
# fmt: off
PUBLISHED = {
    "robertson": (
        ROBERTSON, 1e11, [2.083340149701255e-8, 8.333360770334713e-14, 0.999999979166505]
    ),
    "hires": (
        formula_ode(hires, 8, x0=[1, 0, 0, 0, 0, 0, 0, 0.0057]), 321.8122,
        [7.371312573325668e-4, 1.442485726316185e-4, 5.888729740967575e-5, 1.175651343283149e-3,
         2.386356198831331e-3, 6.238968252742796e-3, 2.849998395185769e-3, 2.850001604814231e-3],
    ),
    "van der pol": (
        formula_ode(lambda x, v: [v, 1000 * (1 - x * x) * v - x], 2, x0=[2, 0]), 2000,
        [1.706167732170469, -8.928097010248125e-4],
    ),
}
# fmt: on


@switching
@pytest.mark.parametrize("name", PUBLISHED)
@pytest.mark.parametrize("rtol", [1e-4, 1e-8, 1e-11])
def test_published_values(name, rtol, method, isa):
    model, end, wanted = PUBLISHED[name]
    for x0 in (None, [model.x0] * 9):
        run = rt.simulate(model, [0, end], x0=x0, method=method, rtol=rtol, atol=1e-10 * rtol)
        assert in_tolerances(run.x[..., -1, :], wanted, rtol, 1e-10 * rtol) < 30
        assert (run.method, np.max(run.steps) < 30_000) == ("radau", True)


def test_radau_has_order_7_at_its_steps_and_5_between():
    """Switches of an unused input fix the step."""
    rotation = linear_ode([[0, 1], [-1, 0]], B=[[0], [0]], x0=[0, 1])

    def errors(steps):
        u, t = np.linspace(0, 6, steps + 1), np.linspace(0, 6, 3 * steps + 1)
        run = rt.simulate(rotation, t, rt.Signal(u, u), rtol=1, atol=1, method="radau")
        assert run.steps == steps
        error = np.abs(run.x[:, 0] - np.sin(t))
        return [error[::3].max(), error.max()]

    assert_allclose(np.log2(np.divide(errors(12), errors(24))), [7, 5], atol=0.2)


@switching
def test_a_stiff_state_is_right_between_the_steps(method):
    """Prothero and Robinson's problem, which any step would solve at its end."""
    model = formula_ode(lambda t, y: [1, 1e9 * (t.map("sin") - y) + t.map("cos")], 2)
    run = rt.simulate(model, t := np.linspace(0, 20, 999), method=method)
    assert_allclose(run.x[:, 1], np.sin(t), atol=3e-8)
    assert run.steps < 1000


@switching
@pytest.mark.parametrize(("n", "members"), [(7, 30), (45, 1), (45, 3), (100, 11)])
def test_the_heat_equation(n, members, method):
    """The larger ones go to LAPACK."""
    A = 1e3 * n**2 * (np.eye(n, k=1) + np.eye(n, k=-1) - 2 * np.eye(n))
    rates, modes = np.linalg.eigh(A)
    x0, t = np.random.default_rng(0).random((members, n)), np.array([0, 1e-6, 1e-4, 1])
    run = rt.simulate(linear_ode(A), t, x0=x0, method=method)
    wanted = ((x0 @ modes)[:, None] * np.exp(t[:, None] * rates)) @ modes.T
    assert in_tolerances(run.x, wanted) < 10
    assert run.steps.max() < 1500


def test_members_that_need_different_pivots(isa):
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.standard_normal((5, 5)))[0] * np.geomspace(1, 1e3, 5)[:, None]
    A = turn @ np.diag(-np.geomspace(1, 1e6, 5)) @ np.linalg.inv(turn)
    x0, t = rng.standard_normal((30, 5)), np.c_[np.zeros(30), np.geomspace(1e-4, 3, 30)]
    run = rt.simulate(linear_ode(A), t, x0=x0, method="radau", atol=1e-7)
    wanted = [expm(A * end) @ x for x, end in zip(x0, t[:, 1], strict=True)]
    assert_allclose(run.x[:, -1], wanted, rtol=1e-6, atol=1e-5)
    assert run.steps.max() < 300


def test_only_stiff_members_are_moved_and_threads_change_no_bit():
    model = formula_ode(lambda k, x, v, y: [0, v, -x, k * (x - y)], 4)
    rates = np.where(np.arange(900) % 3, 1, np.geomspace(1e4, 1e9, 900))
    x0, t = np.c_[rates, np.tile([0, 1, 0], (900, 1))], np.linspace(0, 9, 7)
    run, other = (rt.simulate(model, t, x0=x0, threads=threads) for threads in (1, 3))
    assert np.array_equal(run.x, other.x)
    k = rates[:, None]
    wanted = k * (k * np.sin(t) - np.cos(t) + np.exp(-k * t)) / (k**2 + 1)
    assert_allclose(run.x[..., 3], wanted, atol=5e-8)
    explicit = rt.simulate(
        model, t, x0=x0[rates == 1], method=rt.simulate(model, t, x0=x0[1:3]).method
    )
    assert np.array_equal(run.x[rates == 1], explicit.x)


def test_a_member_goes_back_once_it_is_no_longer_stiff():
    model = formula_ode(lambda x, v, y, k: [v, -x, k * (x - y)], 3, 1, x0=[0, 1, 0])
    u = rt.Signal([0, 1], [1e8, 1])
    run, implicit = (rt.simulate(model, [0, 3000], u, method=own) for own in ("auto", "radau"))
    assert run.x[-1, 0] == pytest.approx(np.sin(3000), abs=1e-5)
    assert run.steps < implicit.steps / 2


def test_a_late_start_keeps_its_resolution_when_a_member_is_moved():
    run = rt.simulate(linear_ode([[-1e9, 1e9], [0, -1]], x0=[0, 1]), [1.7e9, 1.7e9 + 1])
    assert_allclose(run.x[-1], np.exp(-1), 1e-8)


@switching
def test_a_stiff_contact(method):
    """A ball bounces on a floor that is a stiff spring and damper, and comes to rest."""

    def velocity(x, v, below=lambda x: (-x).map("relu")):
        return [v, below(x) * (1e6 - 1e9 * v) - 1]

    run = rt.simulate(formula_ode(velocity, 2, x0=[0.5, 0]), [0, 0.5, 1.001, 50], method=method)
    field = lambda _, x: velocity(*x, lambda x: max(-x, 0))  # noqa: E731
    wanted = solve_ivp(field, [1, 1.001], [0, -1], "Radau", **TIGHT).y[:, -1]
    assert_allclose(run.x[1:], [[0.375, -0.5], wanted, [-1e-6, 0]], rtol=1e-5, atol=1e-9)


@each_solver
def test_a_smooth_bump_is_seen(method):
    bump = rt.MLP([[[5, 0], [5, 0]], [[0, 0], [0.5, -0.5]]], [[-245, -255], [1, 0]], "tanh")
    assert_allclose(rt.simulate(rt.NeuralODE(bump), [0, 100], method=method).x[-1], [100, 2], 1e-7)


@each_solver
def test_the_tightest_tolerance(method):
    decay = rt.ODERNN([[-1, 2], [-2, -1]], x0=[1, 0])
    run = rt.simulate(decay, [0, 5], method=method, rtol=1e-16, atol=0)
    assert_allclose(run.x, rt.simulate(decay, [0, 5], **TIGHT).x, atol=1e-12)


@switching
def test_a_growing_mode_below_the_tolerance_is_not_damped(method):
    pitchfork = formula_ode(lambda x, y: [x - x * x * x, 1e6 * (x - y)], 2)
    run = rt.simulate(pitchfork, [0, 25, 1e9], x0=[[1e-13, 1], [0, 1], [-1e-15, 0]], method=method)
    assert run.x[0, 1, 0] == pytest.approx(((1e26 - 1) * np.exp(-50) + 1) ** -0.5, rel=1e-5)
    assert_allclose(run.x[:, 2, 0], [1, 0, -1], atol=1e-9)
    spiral = linear_ode([[0.5, -5, 0], [5, 0.5, 0], [1e6, 0, -1e6]], x0=[1e-13, 0, 1])
    found = rt.simulate(spiral, [0, 60], method=method).x[-1, :2]
    assert_allclose(found, 1e-13 * np.exp(30) * np.array([np.cos(300), np.sin(300)]), atol=1e-4)


def test_an_infinite_slope_at_the_start():
    tank = formula_ode(lambda x: [1 - 1e3 * x.map("sqrt")], 1)
    assert rt.simulate(tank, [0, 10]).x[-1, 0] == pytest.approx(1e-6, rel=1e-4)


def test_threads_leave_the_warning_filters_alone():
    net = rt.ODERNN([[-1, 2], [-2, -1]], x0=[1, 0])
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda end: rt.simulate(net, [0, end], method="radau"), [2, 20, 5, 10] * 9))
    assert warnings.filters == before


def test_other_verbs_finish():
    net = rt.ODERNN([[-1e7, 1e7], [0, -1]], [[0], [1]], activation="identity", C=[1, 0])
    t = np.linspace(0, 5, 40)
    assert rt.compare(net, rt.Signal(t, 1 + 0 * t), 1 - np.exp(-t)).rmse < 1e-6
    found = rt.study(net, [1], samples=9, steps=20, seed=0)
    assert (found.verdict, found.ensemble.diverged) == ("stable", 0)
    assert found.lyapunov.value == pytest.approx(-1, abs=1e-3)
    leaky = rt.ODERNN(np.full((3, 3), 0.2), [[1], [2], [1e-3]], leak=[1, 2, 1e8], C=[1, 1, 1])
    assert rt.reduce(leaky, tol=1e-3, u=rt.Box(-1, 1), seed=0).dim == 2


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


@pytest.mark.parametrize("method", ["radau", "lsoda", "auto"])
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
    run = rt.simulate(system, [0, 1], method=method, relift=False, **TIGHT)
    assert run.y[1, 0] == pytest.approx(np.arcsinh(np.sinh(1) / np.e), abs=1e-9)
    with pytest.warns(rt.Warning, match="drift"):
        rt.simulate(system, [0, 30], x0=[30], method=method, relift=False)


@pytest.mark.parametrize("method", ["vern8", "dopri5", "taylor"])
def test_stiffness_that_sets_in_later_is_named(method):
    with pytest.warns(rt.Warning, match="is stiff.*method='radau'"):
        rt.simulate(ROBERTSON, [0, 1e5], x0=[[0, 0, 0], [1, 0, 0]], method=method, max_steps=5000)


def test_a_run_that_ends_slowly_is_named_stiff_too():
    with pytest.warns(rt.Warning, match="^The model is stiff: a mode that decays within 2e-07"):
        assert rt.simulate(STIFF, [0, 0.3], [1], method="vern8").ok


def test_a_large_model_is_named_stiff():
    net = rt.ODERNN(-np.eye(300), leak=np.geomspace(1, 1e9, 300), x0=np.ones(300))
    with pytest.warns(rt.Warning, match="is stiff"):
        rt.simulate(net, [0, 1], max_steps=300, method="vern8")


@pytest.mark.parametrize("damping", [0, 1e-3])
def test_a_fast_oscillation_is_not_called_stiff(damping):
    net = rt.ODERNN([[-damping, 1e6], [-1e6, 0]], activation="identity", x0=[1, 0])
    with pytest.warns(rt.Warning, match=r"\(raise max_steps\)\.$"):
        assert rt.simulate(net, [0, 1], max_steps=1000).method == "vern8"
    with pytest.warns(rt.Warning, match=r"\(raise max_steps\)\.$"):
        rt.simulate(net, [0, 1], max_steps=1000, method="dopri5")


def test_one_time_scale_is_not_called_stiff():
    with pytest.warns(rt.Warning, match=r"\(raise max_steps\)\.$"):
        rt.simulate(linear_ode([[-1]], x0=[1]), [0, 100], max_steps=3)
