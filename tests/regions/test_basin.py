import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
import torch
from scipy.integrate import solve_ivp

import rtsim as rt
from rtsim._stability.regions import cell_search
from tests.models.test_loops import saturated_pi
from tests.regions.cases import BASINS

CASES = {case["name"]: case for case in BASINS}
x, y, u = sp.symbols("x y u")


@pytest.fixture(autouse=True)
def _small_budget(monkeypatch):
    monkeypatch.setattr(cell_search, "_WORK", 1e10)


def basin_of(case):
    sizes = {name: case[name] for name in ("states", "inputs", "kind")}
    model = rt.from_torch(case["module"], **sizes)
    return rt.basin(model, rt.Box(*case["region"]), case["u"], near=case["equilibrium"])


def starts_in(found, count=4000, beyond=0.2):
    low, high = found.region.low, found.region.high
    shares = np.random.default_rng(0).uniform(-beyond, 1 + beyond, (count, len(low)))
    starts = low + shares * (high - low)
    return starts[found.contains(starts)]


@pytest.mark.parametrize("name", [name for name in CASES if name != "tanh_32"])
def test_the_cases_hold_only_starts_that_the_module_takes_home(name, monkeypatch):
    monkeypatch.setattr(cell_search, "_WORK", 7e10 if name == "residual_mlp" else 1e10)
    case, found = CASES[name], basin_of(CASES[name])
    if case["prototype"] is None:
        assert (found.holds, found.share, found.check()) == (False, 0, False)
        assert "repels" in found.reason
        assert not found.contains(case["equilibrium"])
        return
    assert found.check()
    least = 0.1 if name == "residual_mlp" else 0.85
    assert found.share > least * case["prototype"] * case["attractors"][0][1]
    state = torch.tensor(starts_in(found, 1500, 0.02))
    given = [torch.tensor([case["u"]]).double()] if case["u"] else []

    def f(state):
        return case["module"](state, *given)

    for _ in range(1200):
        state = state + 0.04 * f(state + 0.02 * f(state)) if case["kind"] == "ode" else f(state)
    assert np.abs(state.numpy() - found.equilibrium).max() < 1e-3


@pytest.mark.parametrize("kind", ["map", "ode"])
def test_a_circular_basin_is_filled_and_not_passed(kind):
    turn, square = (0.6 * x - 0.8 * y, 0.8 * x + 0.6 * y), x**2 + y**2
    flow = [-3 * y + x * (square - 1), 3 * x + y * (square - 1)]
    field = flow if kind == "ode" else [(1 + square) / 2 * part for part in turn]
    found = rt.basin(rt.from_sympy(field, [x, y], kind=kind), rt.Box(-1.2, 1.2))
    assert 0.95 < found.share / (np.pi / 2.4**2) < 1
    angles = np.linspace(0, 2 * np.pi, 20_000)
    assert not found.contains(np.c_[np.cos(angles), np.sin(angles)]).any()


@pytest.mark.parametrize("kind", ["map", "ode"])
@pytest.mark.parametrize("dim", [1, 2, 6])
def test_a_second_attractor_too_small_for_a_census_is_left_out(dim, kind):
    states, trap = sp.symbols(f"x:{dim}"), np.linspace(0.7, 0.3, dim)
    well = sp.exp(-sum((s - at) ** 2 for s, at in zip(states, trap, strict=True)) / 1e-8)
    moves = [-s / 2 + well * at / 2 for s, at in zip(states, trap, strict=True)]
    field = moves if kind == "ode" else [s + move for s, move in zip(states, moves, strict=True)]
    found = rt.basin(rt.from_sympy(field, states, kind=kind), rt.Box(-1, 1), near=0 * trap)
    assert not found.contains(trap)
    assert found.check()
    assert found.share > (0.5 if dim < 3 else 0)


@pytest.mark.parametrize("seed", range(12))
def test_random_networks(seed):
    rng, n, is_flow = np.random.default_rng(seed), (1, 2, 3, 6)[seed % 4], seed % 3 == 0
    activation = ("tanh", "relu", "silu", "softplus", "elu")[seed % 5]
    W, V, b = rng.normal(size=(7, n)), rng.normal(size=(n, 7)) / 3, rng.normal(size=7)
    net = rt.MLP([W, V], [b, rng.normal(size=n) / 3], activation)
    leaky = rt.MLP(
        [np.r_[W, np.eye(n), -np.eye(n)], np.c_[V, -np.eye(n), np.eye(n)]], None, activation
    )
    model = rt.NeuralODE(leaky) if is_flow else rt.DMM(net, rt.MLP([0 * np.eye(n)], [np.ones(n)]))
    found = rt.basin(model, rt.Box(-3, 3))
    assert found.check() == found.holds
    ends = starts_in(found, 600)
    if is_flow and len(ends):
        run = solve_ivp(
            lambda _, s: leaky(s.reshape(-1, n)).ravel(), [0, 400], ends.ravel(), rtol=1e-7
        )
        ends = run.y[:, -1].reshape(-1, n)
    for _ in range(0 if is_flow else 3000):
        ends = net(ends)
    assert not found.holds or np.abs(ends - found.equilibrium).max(initial=0) < 1e-3


def test_units_a_held_input_and_a_slice():
    model = rt.from_sympy([u + x - x**3, -y], [x, y], u).with_units(u=(3.0, 2.0), time=60.0)
    found = rt.basin(model, rt.Box([-2, 0], [2, 0]), 3.0, near=[0.8, 0])
    assert found.equilibrium == pytest.approx([1, 0])
    assert 0.48 < found.share < 0.505
    assert found.contains([[0.05, 0], [0, 0], [np.nan, 0]]).tolist() == [True, False, False]


def test_a_loop_with_anti_windup():
    found = rt.basin(
        rt.feedback(rt.from_sympy(u - x, x, u), saturated_pi("ode")), rt.Box(-1, 1), 0.3
    )
    assert found.check()
    assert found.share > 0.5
    ends = rt.simulate(found.model, [0, 60], 0.3, starts_in(found, 300)).x[:, -1]
    assert np.abs(ends - 0.3).max() < 1e-6


def test_a_damaged_proof_fails_its_check():
    found = pickle.loads(pickle.dumps(basin_of(CASES["reversed_van_der_pol"])))
    core, (*coarse, last) = found._core, found._levels
    assert found.check()
    other = rt.from_sympy([-y, x + (2 * x**2 - 0.5) * y], [x, y])
    for changes in (
        {"_core": core._replace(L=core.L / 4, reach=4 * core.reach)},
        {"_core": core._replace(reach=core.reach / 2)},
        {"_core": core._replace(centre=core.centre + 0.01), "equilibrium": core.centre + 0.01},
        {"equilibrium": core.centre + 1},
        {"region": rt.Box(2 * found.region.low, 2 * found.region.high)},
        {"_levels": (last,)},
        {"_levels": (*coarse, last._replace(steps=0 * last.steps))},
        {"_levels": (*coarse, last._replace(cells=np.r_[0, last.cells[1:]]))},
        {"_plant": replace(found._plant, model=other)},
    ):
        assert not replace(found, **changes).check()


@pytest.mark.parametrize(
    ("field", "reason"),
    [
        (x**2 + 1, "No equilibrium"),
        (-(x**3), "attract|contracts"),
        (-sp.atan2(x, 2 + x**2), "atan2"),
    ],
)
def test_without_a_proof_it_says_why(field, reason):
    found = rt.basin(rt.from_sympy(field, x), rt.Box(-1, 1))
    assert not found.holds
    assert re.search(reason, str(found))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([-1, 1], 0.0), {}, "region"),
        ((rt.Box([0] * 3, [1] * 3), 0.0), {}, "region"),
        ((rt.Box(-np.inf, 1), 0.0), {}, "region"),
        ((rt.Box(0, 1),), {}, "u"),
        ((rt.Box(0, 1), rt.Box(0, 1)), {}, "u"),
        ((rt.Box(0, 1), 0.0), {"near": [1, 2]}, "near"),
    ],
)
def test_bad_arguments_are_named(arguments, options, message):
    with pytest.raises(rt.InputError, match=message):
        rt.basin(rt.from_sympy(u - x, x, u), *arguments, **options)
