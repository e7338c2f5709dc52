"""`simulate` on a card, against SciPy, closed forms and the CPU."""

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._simulate.cuda import pieces
from tests.support import (
    TIGHT,
    formula_ode,
    in_tolerances,
    linear_ode,
    random_lstm,
    random_mlp,
    random_rnn,
    scalar_system,
    scipy_states,
)

for_methods = pytest.mark.parametrize("method", ["dopri5", "vern8"])


def simulate(*arguments, **options):
    return rt.simulate(*arguments, **options, device="cuda")


@for_methods
@pytest.mark.parametrize("net", [random_rnn(3), random_lstm(9), random_rnn(45)], ids=repr)
def test_switches_and_dense_output(card, net, method):
    rng, t = np.random.default_rng(0), np.linspace(0, 2, 14)
    u = rt.Signal([0, 0.3, 0.8, 1.1], [[1, 0], [0, 1], [0, 1], [-1, 2]])
    x0 = rng.standard_normal((37, net.dim))
    found, wanted = (
        simulate(net, t, u, x0, method=method),
        rt.simulate(net, t, u, x0, method=method),
    )
    assert_allclose(found.x[36], scipy_states(net, t, u, x0[36]), atol=1e-7)
    assert_allclose(found.x, wanted.x, atol=1e-9)
    assert_allclose(found.y, wanted.y, atol=1e-9)
    assert abs(found.steps - wanted.steps).max() <= 1
    assert (found.method, found.ok, set(found.stop_time)) == (method, True, {2})


def test_each_member_has_its_own_times_and_input_in_any_piece(card, monkeypatch):
    net, rng = random_rnn(3).with_units(time=3), np.random.default_rng(0)
    t = [np.sort(rng.uniform(0, 9, count)) for count in rng.integers(1, 6, 99)]
    u = [rt.Signal(np.arange(k), rng.standard_normal((k, 2))) for k in rng.integers(1, 9, 99)]
    x0 = np.asfortranarray(rng.standard_normal((99, 3)), ">f4")
    whole = simulate(net, t, u, x0, method="vern8")
    assert_allclose(whole.x, rt.simulate(net, t, u, x0, **TIGHT).x, atol=1e-7)
    monkeypatch.setattr(pieces, "MOST_PIECE_BYTES", 9000)
    assert simulate(net, t, u, x0, method="vern8", threads=3).to_dict() == whole.to_dict()
    alone = simulate(net, t[7], u[7], x0[7], method="vern8")
    assert np.array_equal(alone.x, whole.x[7, : len(t[7])])
    assert (alone.status, alone.steps) == ("ok", whole.steps[7])


def test_awkward_times(card):
    ramp = formula_ode(lambda x, u: [u], 1, 1)
    pulse = rt.Signal([0, 5, 5 + 2.0**-20], [0, 2.0**20, 0])
    assert simulate(ramp, [0, 0.5, 0.5, 10], pulse).x[:, 0] == pytest.approx([0, 0, 0, 1])
    assert simulate(ramp, [1, 1, 1], [1], [3]).x.tolist() == [[3]] * 3
    sliver = simulate(ramp, [0, 3 * 0.1, 1], rt.Signal([0, 0.3], [1, 2]))
    assert sliver.x[:, 0] == pytest.approx([0, 0.3, 1.7])
    assert simulate(ramp, 1.7e9 + np.arange(3), [1]).x[-1] == pytest.approx(2)


def test_each_member_has_its_own_status(card):
    with pytest.warns(rt.Warning, match="1 of 2 members failed, the first at t = (1|0.99999)"):
        run = simulate(scalar_system(0, 0, 1), [0, 0.5, 2], x0=[[1], [-1]], **TIGHT)
    assert_allclose(run.x[..., 0], [[1, 2, np.nan], [-1, -2 / 3, -1 / 3]], 1e-9)
    assert run.status.tolist() == ["step_underflow", "ok"]
    with pytest.warns(rt.Warning, match="not finite"):
        run = simulate(formula_ode(lambda x: [x.map("sqrt")], 1), [0, 2], x0=[[-1], [1]])
    assert (run.status.tolist(), run.x[1, -1, 0]) == (["non_finite", "ok"], pytest.approx(4))


@for_methods
def test_the_guards_see_a_saturated_unit(card, method):
    x0 = np.linspace(0.5, 6, 500)[:, None]
    exact = np.arcsinh(np.sinh(40 * x0) * np.exp(-120)) / 40
    found = simulate(rt.ODERNN([[-40]]), [0, 3], x0=x0, method=method)
    assert in_tolerances(found.x[:, -1], exact) < 30


@for_methods
def test_kinks_jumps_and_pulses(card, method):
    model = formula_ode(
        lambda s, *_: [1, s.map("relu"), s.map("step"), s.map("sin").map("greater", 0.999)], 4
    )
    s = -np.linspace(0.1, 2.9, 70)
    found = simulate(model, [0, 20 * np.pi], x0=np.c_[s, 0 * s, 0 * s, 0 * s], method=method)
    end = s + 20 * np.pi
    assert_allclose(
        found.x[:, -1], np.c_[end, end**2 / 2, end, 0 * s + 20 * np.arccos(0.999)], 1e-7
    )


def test_a_tank_drains_although_its_root_has_no_other_side(card):
    model, t = formula_ode(lambda x: [-x.map("relu").map("sqrt")], 1, x0=[1]), np.linspace(0, 4, 9)
    run = simulate(model, t)
    assert_allclose(run.x[:, 0], np.maximum(1 - t / 2, 0) ** 2, atol=1e-8)
    assert run.steps < 500


@for_methods
def test_a_stop_at_a_peak_that_barely_passes_the_level(card, method):
    phases, levels = np.linspace(-2, 1, 40), np.resize([1 - 1e-4, 1 + 1e-4], 40)
    run = simulate(
        linear_ode([[0, 1], [-1, 0]]),
        [0, 5],
        x0=np.c_[np.sin(phases), np.cos(phases)],
        stop=rt.Exceeds(levels, [1, 0]),
        method=method,
        **TIGHT,
    )
    assert run.status.tolist() == ["stopped", "ok"] * 20
    assert_allclose(run.stop_time[::2], np.arcsin(1 - 1e-4) - phases[::2], atol=1e-7)
    assert_allclose(run.stop_x[:, 0], np.where(levels < 1, levels, np.sin(phases + 5)), atol=1e-10)


def test_a_stop_on_a_narrow_bump_of_the_output(card):
    bump = rt.MLP([[[50], [50]], [[0.5, -0.5]]], [[-2475, -2525], [0]], "tanh")
    clock = rt.NeuralODE(rt.MLP([[[0]]], [[1]]), emission=bump)
    run = simulate(clock, [0, 1000], stop=rt.Exceeds(0.5, of="output"))
    assert run.stop_time == pytest.approx(49.5, rel=1e-9)


def test_kinks_and_stops_of_a_wide_network(card):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 5)
    model = rt.NeuralODE(random_mlp(rng, [3, 41, 33, 3], ["relu", "tanh"], gain=1.5))
    options = {"x0": rng.standard_normal((35, 3)), "stop": rt.Exceeds(2)}
    found, wanted = simulate(model, t, **options), rt.simulate(model, t, **options, **TIGHT)
    assert set(found.status) == {"ok", "stopped"}
    for name in ("x", "stop_x", "stop_time"):
        assert_allclose(getattr(found, name), getattr(wanted, name), atol=1e-6)


def test_an_embedding_by_its_network_and_by_its_own_field(card):
    u, t = rt.Signal([0, 0.5], [[1, 0], [0, 1]]), [0, 0.4, 1]
    system = rt.embed(random_rnn(3), u.alphabet)
    x0 = system.lift(np.random.default_rng(0).standard_normal((5, 3)))
    x0[2, 0] += 0.1
    with pytest.warns(rt.Warning, match="drift"):
        found = simulate(system, t, u, x0, method="vern8")
    with pytest.warns(rt.Warning, match="drift"):
        wanted = rt.simulate(system, t, u, x0, method="vern8")
    assert_allclose(found.x, wanted.x, atol=1e-9)
    assert found.drift == pytest.approx(wanted.drift, rel=1e-3)


def test_stiffness_is_borne_if_mild_and_else_refused(card):
    def run(rate, **options):
        return simulate(linear_ode(np.diag([-1, -rate]), x0=[1, 1]), [0, 1], **options)

    assert run(1e4).x[-1] == pytest.approx([np.exp(-1), 0], abs=1e-8)
    with pytest.raises(rt.InputError, match=r"stiff: a mode that decays within 1e-12.*'cpu'"):
        run(1e12)
    with pytest.warns(rt.Warning, match="step limit.*is stiff.*on the CPU"):
        assert run(1e12, method="vern8", max_steps=5000).status == "max_steps"


def test_a_start_that_is_not_finite_is_refused_by_its_place(card):
    x0 = np.ones((50, 2))
    x0[40, 1] = np.nan
    with pytest.raises(rt.InputError, match=r"x0 must be finite, got NaN at index \[40, 1\]"):
        simulate(linear_ode(-np.eye(2)), [0, 1], x0=x0)


def test_the_study_of_a_flow(card):
    found, wanted = (
        rt.study(random_rnn(3), rt.Box(-1, 1), steps=9, samples=50, seed=0, device=name)
        for name in ("cuda", "cpu")
    )
    assert (found.verdict, found.basis) == (wanted.verdict, wanted.basis)
    assert_allclose(found.ensemble.mean, wanted.ensemble.mean, atol=1e-5)


def test_members_stick_under_their_own_friction_until_a_ramp_frees_them(card):
    x, v, u, friction = sympy.symbols("x v u friction")
    field = [v, u - friction * sympy.sign(v)]
    pulled, values = (
        rt.from_sympy(field, [x, v], u, parameters={friction: 1}),
        np.arange(1, 40) / 10,
    )
    ramp = rt.Signal([0, 3], [0, 3], hold="linear")
    run = simulate(pulled, [0, 3], ramp, parameters={"friction": values})
    assert_allclose(run.x[:, -1, 0], np.maximum(3 - values, 0) ** 3 / 6, atol=1e-7)
