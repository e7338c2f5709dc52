"""The census, against closed forms, SciPy and plain simulation in torch."""

import json
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import rtsim as rt
from tests.formulas import model_of
from tests.regions.cases import BASINS, network


def census(formula, states, kind, low, high, starts=400, **options):
    model = model_of(formula, states, kind)
    return rt.attractors(model, rt.Box(low, high), starts=starts, seed=1, **options)


def only(found, kind):
    assert [(attractor.kind, attractor.share.value) for attractor in found] == [(kind, 1)]
    return found[0]


def kinds_of_starts(found):
    return np.array([*(attractor.kind for attractor in found), "undecided"])[found.labels]


def turned(x, y, angle):
    return [np.cos(angle) * x - np.sin(angle) * y, np.sin(angle) * x + np.cos(angle) * y]


def van_der_pol(mu, size=1.0, offset=0.0, rate=1.0):
    def field(x, y):
        x, y = x - offset, y - offset
        return [rate * y, rate * (mu * (1 - (x / size) ** 2) * y - x)]

    return field


def lorenz(rho):
    return lambda x, y, z: [10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z]


@pytest.mark.parametrize("case", BASINS, ids=lambda case: case["name"])
def test_the_shares_of_each_case(case):
    model = rt.from_torch(case["module"], **{k: case[k] for k in ("states", "inputs", "kind")})
    found = rt.attractors(model, rt.Box(*case["region"]), case["u"], seed=0)
    expected = sorted(entry for entry in case["attractors"] if entry[1])
    measured = sorted((attractor.kind, attractor.share.value) for attractor in found)
    assert [kind for kind, _ in measured] == [kind for kind, _ in expected]
    assert_allclose([part for _, part in measured], [part for _, part in expected], atol=0.02)
    assert found.undecided.value == 0


@pytest.mark.parametrize("seed", range(6))
def test_each_start_of_a_random_network_ends_where_torch_takes_it(seed):
    module = network(6, seed, gain=2.0)
    model = rt.from_torch(module, states=6, kind="map")
    found = rt.attractors(model, rt.Box(-1, 1), starts=200, seed=0)
    x = torch.tensor(found.starts)
    for _ in range(3000):
        x = module(x)
    assert found.undecided.value == 0
    for index, attractor in enumerate(found):
        gaps = torch.cdist(x[found.labels == index], torch.tensor(attractor.points)).min(1).values
        assert gaps.max() < (0.2 if attractor.kind == "other" else 1e-5)


@pytest.mark.parametrize(
    ("formula", "kind", "rest"),
    [
        (lambda x: [0.999 * x + 0.001], "map", 1),
        (lambda x: [0.999999 * x + 1], "map", 1e6),
        (lambda x: [-0.9999 * x.tanh()], "map", 0),
        (lambda x: [-(x**3)], "ode", 0),
        (lambda x: [-x.sign()], "ode", 0),
        (lambda x: [0.9 * x.relu()], "map", 0),
    ],
    ids=["slow", "slow and far", "alternating", "cubic", "sliding", "kink"],
)
def test_an_equilibrium_that_is_hard_to_reach(formula, kind, rest):
    attractor = only(census(formula, 1, kind, -2, 2), "equilibrium")
    assert_allclose(attractor.points, [[rest]], atol=1e-6)
    assert attractor.period is None


@pytest.mark.parametrize(
    ("formula", "kind", "low", "high"),
    [
        (lambda x, y: [y - y**3, -1e6 * (y - x)], "ode", [-1, -1], [3, 1]),
        (lambda x, y: [x + 1e-3 * ((2 * x).tanh() - x), 0.5 * y], "map", [-1, -1], [3, 1]),
        (lambda x, y: [x - x**3, -y], "ode", [-1e8, -1], [3e8, 1]),
        (lambda x, y: [1e-6 * (2e6 * x).tanh() - x, 1e6 - y], "ode", [-1e-6, 0], [3e-6, 2e6]),
    ],
    ids=["stiff", "slow", "huge box", "mixed units"],
)
def test_a_bistable_state_keeps_its_sign(formula, kind, low, high):
    found = census(formula, 2, kind, low, high)
    assert [np.sign(attractor.points[0, 0]) for attractor in found] == [1, -1]
    assert_array_equal(found.labels, found.starts[:, 0] < 0)


@pytest.mark.parametrize(("rate", "period"), [(3.001, 2), (3.449, 2), (3.569, 32), (3.83, 3)])
def test_a_cycle_is_one_attractor_at_every_phase_and_has_its_least_period(rate, period):
    cycle = only(census(lambda x: [rate * x * (1 - x)], 1, "map", 0, 1), "cycle")
    x = cycle.points[:, 0]
    assert cycle.period == period == len(x)
    assert_allclose(rate * x * (1 - x), np.roll(x, -1), atol=1e-5)
    assert_allclose(np.ravel(cycle.output_range), [x.min(), x.max()])


def test_a_cycle_of_a_thousand_steps():
    def step(x, y):
        angle = torch.atan2(y, x)
        angle = angle + (2 * np.pi - 0.5 * (1000 * angle).sin()) / 1000
        return [angle.cos(), angle.sin()]

    assert only(census(step, 2, "map", -1, 1), "cycle").period == 1000


def test_nested_cycles_of_a_flow():
    def field(x, y):
        square = x * x + y * y
        growth = -0.1 * (square - 1) * (square - 4) * (square - 9) / (1 + square**2)
        return [growth * x - (1 + square / 9) * y, growth * y + (1 + square / 9) * x]

    outer, inner = found = census(field, 2, "ode", -3, 3)
    assert_allclose([outer.period, inner.period], [np.pi, 1.8 * np.pi], rtol=1e-7)
    assert_allclose([outer.output_range[1], inner.output_range[1]], [[3, 3], [1, 1]], rtol=1e-4)
    assert_array_equal(found.labels, np.hypot(*found.starts.T) < 2)


@pytest.mark.parametrize(("mu", "end"), [(0.05, 400), (1, 60), (200, 1200)])
def test_the_period_of_van_der_pol(mu, end):
    def upwards(t, x):
        return x[0]

    upwards.direction, field = 1, van_der_pol(mu)
    options = {"events": upwards, "rtol": 1e-10, "atol": 1e-12}
    run = solve_ivp(lambda t, x: field(*x), [0, end], [2, 0], "LSODA", **options)
    cycle = only(census(field, 2, "ode", -3, 3), "cycle")
    assert_allclose(cycle.period, np.diff(run.t_events[0])[-1], rtol=1e-6)
    assert_allclose(cycle.output_range[1], run.y[:, run.t > end / 2].max(axis=1), rtol=2e-3)


@pytest.mark.parametrize(
    ("size", "offset", "rate", "box"),
    [(1e-9, 0, 1, 3e-9), (1e9, 0, 1e-6, 3e9), (1, 1e6, 1e6, 3), (1, 0, 1, 1e-6), (1, 0, 1, 1e3)],
)
def test_scales_do_not_matter(size, offset, rate, box):
    field = van_der_pol(1, size, offset, rate)
    cycle = only(census(field, 2, "ode", offset - box, offset + box, 100), "cycle")
    assert_allclose(cycle.period * rate, 6.6632869, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "states", "kind", "low", "high", "highest"),
    [
        (lambda x: [3.9 * x * (1 - x)], 1, "map", 0, 1, 3.9 / 4),
        (lambda x: [3.6 * x * (1 - x)], 1, "map", 0, 1, 3.6 / 4),
        (lambda x, y: [1 - 1.4 * x * x + y, 0.3 * x], 2, "map", -0.2, 0.2, 1.273),
        (lorenz(28), 3, "ode", -20, 20, 19),
        (
            lambda x, y, *z: van_der_pol(1)(x, y) + van_der_pol(1, rate=2**0.5)(*z),
            4,
            "ode",
            -2,
            2,
            2,
        ),
    ],
    ids=["logistic", "two bands", "Hénon", "Lorenz", "torus"],
)
def test_motion_that_never_repeats_is_one_attractor(formula, states, kind, low, high, highest):
    attractor = only(census(formula, states, kind, low, high), "other")
    assert attractor.isolated
    assert attractor.period is None
    assert_allclose(attractor.output_range[1][0], highest, rtol=0.08)


def test_two_chaotic_attractors_are_told_apart():
    found = census(lambda x, y: [3.9 * x * (1 - x), (2 * y).tanh()], 2, "map", [0, -1], [1, 3])
    assert [attractor.kind for attractor in found] == ["other", "other"]
    assert_array_equal(found.labels, found.starts[:, 1] < 0)


def test_transient_chaos_is_no_attractor():
    found = census(lorenz(21), 3, "ode", -20, 20, 200)
    assert [attractor.kind for attractor in found] == ["equilibrium", "equilibrium"]


@pytest.mark.parametrize(
    ("formula", "kind", "edge"),
    [
        (lambda x: [x * x - 1], "ode", 1),
        (lambda x: [x.exp() / (2 + x.cos() ** 2) - np.e / (2 + np.cos(1) ** 2)], "ode", 1),
        (lambda x: [x + 1e-3 * (x - 1).tanh() * (x + 3).tanh()], "map", 1),
        (lambda x: [x + (x.exp() - np.e) * (x + 3) / (20 + x * x)], "map", 1),
    ],
    ids=["finite time", "finite time with a quotient", "slow drift", "overflow"],
)
def test_escapes(formula, kind, edge):
    found = census(formula, 1, kind, -2, 2)
    assert (kinds_of_starts(found)[found.starts[:, 0] > edge] == "escape").all()
    is_held = [attractor.kind for attractor in found] != ["escape"]
    assert (kinds_of_starts(found)[found.starts[:, 0] < edge] != "escape").all() == is_held
    assert found.undecided.value == 0


def test_a_pendulum_swings_or_whirls_by_its_energy():
    found = census(lambda x, y: [y, -x.sin()], 2, "ode", -3, 3)
    energy = found.starts[:, 1] ** 2 / 2 - np.cos(found.starts[:, 0])
    assert_array_equal(kinds_of_starts(found), np.where(energy > 1, "escape", "cycle"))
    assert [attractor.isolated for attractor in found if attractor.kind == "cycle"] == [False]


@pytest.mark.parametrize("friction", [0.1, 0.003])
def test_a_pendulum_that_whirls_far_before_friction_stops_it_has_not_escaped(friction):
    found = census(lambda x, y: [y, -x.sin() - friction * y], 2, "ode", -4, 4, 40, effort=0.3)
    assert {attractor.kind for attractor in found} == {"equilibrium"}
    assert friction < 0.1 or found.undecided.value == 0


def test_an_undamped_oscillator_has_a_continuum_of_cycles_and_a_damped_one_has_none():
    family = only(census(lambda x, y: [y, -4 * x], 2, "ode", -1, 1), "cycle")
    assert not family.isolated
    assert_allclose(family.period, np.pi, rtol=1e-8)
    only(census(lambda x, y: [y, -4 * x - 1e-5 * y], 2, "ode", -1, 1), "equilibrium")
    assert not only(census(lambda x, y: turned(x, y, 1), 2, "map", -1, 1), "other").isolated


@pytest.mark.parametrize(
    ("formula", "kind", "edge"),
    [
        (lambda x, y: [x - 0.5 * (x - x.clamp(-1, 1)), 0.5 * y], "map", 1),
        (lambda x, y: [0 * x, -y], "ode", 2),
        (lambda x, y: [y, -x - 0.3 * y.sign()], "ode", 0.3),
    ],
    ids=["dead zone", "integrator", "dry friction"],
)
def test_a_continuum_of_equilibria_is_one_entry(formula, kind, edge):
    continuum = only(census(formula, 2, kind, -2, 2), "equilibrium")
    assert not continuum.isolated
    assert_allclose(continuum.output_range, [[-edge, 0], [edge, 0]], atol=0.05)


def test_robertsons_reaction_runs_to_its_end():
    def rates(a, b, c):
        return [1e4 * b * c - 0.04 * a, 0.04 * a - 1e4 * b * c - 3e7 * b * b, 3e7 * b * b]

    found = census(rates, 3, "ode", 0, [1, 1e-4, 1], 50)
    totals = found.starts.sum(axis=1)
    expected = [[0, 0, totals.min()], [0, 0, totals.max()]]
    assert_allclose(only(found, "equilibrium").output_range, expected, atol=1e-5)


def test_a_flat_region_can_end_at_a_saddle():
    only(census(lambda x, y: [-x, y], 2, "ode", [-1, 0], [1, 0]), "equilibrium")


def test_leaving_a_functions_domain_is_no_escape():
    found = census(lambda x: [1 - x.sqrt()], 1, "ode", -1, 3)
    assert_array_equal(found.labels, np.where(found.starts[:, 0] < 0, -1, 0))
    assert found.undefined.value == found.undecided.value > 0.2
    assert "became undefined" in repr(found)


def test_more_effort_decides_more():
    def step(x):
        return [x + 1e-4 * ((2 * x).tanh() - x)]

    hasty = census(step, 1, "map", -3, 3, effort=0.01)
    assert hasty.undecided.value > 0.2
    assert "raise effort" in repr(hasty)
    assert census(step, 1, "map", -3, 3, effort=10).undecided.value == 0


def test_units_noise_and_feedthrough():
    def step(x, u):
        return -(2 * x).tanh() + 0 * u + x * torch.randn_like(x)

    model = rt.from_torch(step, states=1, inputs=1, kind="map", emission=lambda x, u: x + u)
    model = model.with_units(u=(10, 2), y=(100, 5), time=0.25)
    cycle = only(rt.attractors(model, rt.Box(-1, 1), 14, starts=50), "cycle")
    assert cycle.period == 0.5
    assert_allclose(np.ravel(cycle.output_range), 110 + 5 * np.array([-1, 1]) * 0.957504024)


def test_the_result_is_reproducible_and_plain():
    model = model_of(lambda x: [x * x - 1], 1)
    first = rt.attractors(model, rt.Box(-2, 2), starts=3000, threads=1)
    again = rt.attractors(model, rt.Box(-2, 2), starts=3000, threads=2, seed=first.seed)
    assert json.dumps(first.to_dict(), allow_nan=False) == json.dumps(again.to_dict())
    assert first[0].share.low < first[0].share.value < first[0].share.high
    assert list(first.to_pandas()["kind"]) == ["equilibrium", "escape"]
    assert "an estimate from 3,000 starts" in repr(pickle.loads(pickle.dumps(first)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"region": [-1, 1]}, "region must be an rt.Box"),
        ({"region": rt.Box(0, np.inf)}, "region's box must be finite"),
        ({"region": rt.Box([0, 0], [1, 1])}, r"must have shape \(1,\)"),
        ({"u": None}, "u is needed"),
        ({"u": rt.Box(0, 1)}, "held constant"),
        ({"starts": 0}, "starts must be a whole number"),
        ({"starts": 10**13}, "lower starts"),
        ({"effort": -1}, "effort must be positive"),
        ({"model": "tanks"}, "a model with a state"),
    ],
)
def test_refusals(arguments, message):
    model = model_of(lambda x, u: [u - x], 1, inputs=1)
    with pytest.raises(rt.InputError, match=message):
        rt.attractors(**{"model": model, "region": rt.Box(-1, 1), "u": 0} | arguments)


def test_a_model_that_reads_the_time_is_refused():
    model = rt.from_torch(lambda t, x: t.sin() - x, states=1, kind="ode")
    with pytest.raises(rt.InputError, match="reads the time"):
        rt.attractors(model, rt.Box(-1, 1))


def test_a_start_without_an_output_does_not_escape():
    model = rt.from_torch(lambda x: x / 2 + 1, states=1, kind="map", emission=lambda x: x.log())
    (rest,) = rt.attractors(model, rt.Box(-1, 2), starts=200, seed=0)
    assert (rest.kind, rest.share.value) == ("equilibrium", 1)
