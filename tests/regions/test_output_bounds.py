import pickle
from dataclasses import replace

import numpy as np
import pytest
import sympy as sp
import torch

import rtsim as rt
from rtsim._algebras.interval import Range
from rtsim._stability.regions import dual
from rtsim._stability.regions import output_bounds as verb
from tests.regions.cases import BOUNDS

CASES = {case["name"]: case for case in BOUNDS}
x, v, u = sp.symbols("x v u")


@pytest.fixture(autouse=True)
def _small_budgets(monkeypatch):
    monkeypatch.setattr(verb, "_POLYTOPE_BUDGET", 1e9)
    monkeypatch.setattr(dual, "_WORK", 1.5e8)


def bounds_of(case):
    sizes = {name: case[name] for name in ("states", "inputs", "kind", "x0")}
    model = rt.from_torch(case["module"], emission=rt.MLP([[case["output"]]]), **sizes)
    return rt.output_bounds(model, rt.Box(*case["u"]))


def widths(found):
    """Over what is attained, which it must hold."""
    low, high = found.attained
    assert found.check()
    assert ((found.low <= low) & (high <= found.high)).all()
    return (found.high - found.low) / (high - low)


@pytest.mark.parametrize("name", CASES)
def test_the_cases(name):
    case, found = CASES[name], bounds_of(CASES[name])
    assert found.low <= case["attained"][0]
    assert found.high >= case["attained"][1]
    assert widths(found) < (3.5 if name == "gru_4" else 1.1 * case["prototype"])


@pytest.mark.parametrize(("damping", "frequency"), [(0.02, 1), (0.3, 1e3), (0.7, 1e-3)])
def test_a_spring_has_the_integral_of_its_impulse_response(damping, frequency):
    spring = rt.from_sympy(
        [v, frequency**2 * (u - x) - 2 * damping * frequency * v], [x, v], u, output=x
    )
    exact = 1 / np.tanh(np.pi * damping / (2 * np.sqrt(1 - damping**2)))
    found = rt.output_bounds(spring, rt.Box(-1, 1))
    assert exact <= found.high[0] < 1.01 * exact
    assert found.check()


@pytest.mark.parametrize("kind", ["map", "ode"])
def test_the_start_units_and_feedthrough(kind):
    field = u - x if kind == "ode" else (x + u) / 2
    model = rt.from_sympy(field, x, u, kind=kind, output=[x, x - u])
    model = model.with_units(u=(10.0, 2.0), y=([1.0, 0.0], [3.0, 1.0]), time=5.0)
    found = rt.output_bounds(model, rt.Box(10, 12), x0=[4])
    np.testing.assert_allclose([found.low, found.high], [[1, -1], [13, 4]], atol=0.03)
    assert (widths(found) < 1.01).all()


def test_an_overshoot_without_an_input():
    spring = rt.from_sympy([v, -x - v], [x, v], output=x, x0=[1, 0])
    found = rt.output_bounds(spring, None)
    assert -np.exp(-np.pi / np.sqrt(3)) - 0.01 < found.low[0] <= -np.exp(-np.pi / np.sqrt(3))


@pytest.mark.parametrize("seed", range(10))
def test_no_input_passes_the_bounds_of_a_random_network(seed):
    rng, n, is_flow = np.random.default_rng(seed), (1, 2, 3, 7)[seed % 4], seed % 3 == 0
    activation = ("tanh", "relu", "gelu", "sigmoid", "selu")[seed % 5]
    A, B, C, bias = (rng.normal(size=shape) / 2 for shape in ((n, n), (n, 2), (2, n), n))
    net = rt.ODERNN(A / np.linalg.norm(A, 2) * 0.7, B, C, bias=bias, leak=1, activation=activation)
    function, step = rt.MLP([np.c_[net.A, B]], [bias], output=activation), 0.02 if is_flow else 0.5
    found = rt.output_bounds(net if is_flow else rt.discretize(net, step, noise=1), rt.Box(-1, 2))
    assert widths(found).max() < 3
    state, given = np.zeros((300, n)), rng.choice([-1.0, 2.0], (300, 2))
    for _ in range(1500):
        given = np.where(
            rng.random((300, 2)) < np.geomspace(1e-3, 0.5, 300)[:, None], 1 - given, given
        )
        slope = function(np.c_[state, given]) - state
        middle = state + step / 2 * slope
        state = state + step * (function(np.c_[middle, given]) - middle if is_flow else slope)
        assert ((found.low - 1e-4 <= state @ C.T) & (state @ C.T <= found.high + 1e-4)).all()


@pytest.mark.parametrize("kind", ["map", "ode"])
def test_a_spike_that_no_search_finds_is_covered(kind):
    drive = u + 50 * sp.exp(-((u - 0.3217) ** 2) / 1e-12)
    model = rt.from_sympy(drive - x if kind == "ode" else (x + drive) / 2, x, u, kind=kind)
    assert rt.output_bounds(model, rt.Box(-1, 1)).high[0] > 50


@pytest.mark.parametrize("cell", [torch.nn.GRUCell, torch.nn.LSTMCell])
def test_gated_cells_of_any_size(cell):
    torch.manual_seed(0)
    found = rt.output_bounds(rt.from_torch(cell(2, 12), kind="map"), rt.Box(-3, 3))
    assert found.holds
    assert np.median(widths(found)[:12]) < 5


@pytest.mark.parametrize("field", [x + u, 1.5 * x + u, x**2 + u])
def test_what_is_unbounded_has_no_proof(field):
    found = rt.output_bounds(rt.from_sympy(field, x, u, kind="map"), rt.Box(-1, 1))
    assert (found.holds, found.high[0], found.check()) == (False, np.inf, False)
    assert "none" in str(found)


def test_a_damaged_proof_fails_its_check():
    found = pickle.loads(pickle.dumps(bounds_of(CASES["tanh_rnn_3"])))
    lines, polytope = found._proofs
    assumed = lines.first.assumed
    halved = lines.first._replace(assumed=Range(assumed.low / 2, assumed.high / 2))
    shrunk = polytope._replace(vertices=0.9 * polytope.vertices, normals=polytope.normals / 0.9)
    holed = polytope._replace(facets=polytope.facets[1:], normals=polytope.normals[1:])
    assert found.check()
    for changes in (
        {"high": found.high - 1e-3},
        {"x0": found.x0 + 2},
        {"_plant": replace(found._plant, corners=2 * found._plant.corners)},
        {"_proofs": [lines]},
        {"_proofs": [lines._replace(first=halved), polytope]},
        {"_proofs": [lines, shrunk]},
        {"_proofs": [lines, holed]},
        {"_proofs": [lines, polytope._replace(vertices=0.9 * polytope.vertices)]},
    ):
        assert not replace(found, **changes).check()


def test_what_is_shown_is_rounded_outwards():
    found = rt.output_bounds(rt.from_sympy(u, x, u, kind="map"), rt.Box(-1.00004, 1.00004))
    assert "-1.001 to 1.001 (proof)" in str(found)
    assert list(found.to_pandas()) == ["output", "low", "high", "attained_low", "attained_high"]
