"""The compiled enclosures, against points within them."""

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

import rtsim as rt
from rtsim._algebras.interval import Range
from rtsim._algebras.zonotopes import Zonotopes, boxes
from rtsim._engine.tape import evaluate
from rtsim._graph.functions import FUNCTIONS
from tests.graph.test_functions import exactly, graph_of

NO_INPUT = Range(np.empty(0), np.empty(0))
CURVES = [name for name, row in FUNCTIONS.items() if row.curvature is not None]


@pytest.mark.parametrize(
    "name", [n for n in FUNCTIONS if n not in ("floored_log", "atan2", "floor")]
)
@pytest.mark.parametrize("spare", [0, 3])
def test_each_function_stays_within_its_form(name, spare, isa):
    rng, graph = np.random.default_rng(0), graph_of(name)
    n = graph.state.size
    centres = rng.normal(size=(300, n)) * 10 ** rng.uniform(-2, 1.3, (300, 1))
    halves = 10 ** rng.uniform(-9, 1.5, (300, n))
    forms = Zonotopes.of(graph, NO_INPUT).images(
        boxes(Range(centres - halves, centres + halves), n), spare
    )[:, 0]
    e = np.clip(rng.uniform(-1.2, 1.2, (200, 300, n)), -1, 1)
    values = evaluate(graph, centres + (1 - 1e-6) * e * halves)[..., 0]
    line = forms[:, 1] + (1 - 1e-6) * (e * forms[:, 2 : 2 + n]).sum(axis=2)
    radius = forms[:, 0] + np.abs(forms[:, 2 + n :]).sum(axis=1)
    is_known = np.isfinite(line + radius).all(axis=0)
    assert is_known.mean() > 0.2
    assert (np.abs(values - line) <= radius + 1e-14 * np.abs(forms).sum(axis=1))[:, is_known].all()


@pytest.mark.parametrize("name", CURVES)
def test_the_stated_curvature(name):
    bound = FUNCTIONS[name].curvature
    points = np.linspace(0.01 if bound == np.inf else -6, 6, 400)
    with mp.workdps(30):
        bends = np.array([float(mp.diff(lambda z: exactly(name, z), z, 2)) for z in points])
    assert (
        np.ptp(np.sign(bends)) == 0 if bound == np.inf else 0.98 < np.abs(bends).max() / bound <= 1
    )


@pytest.mark.parametrize("h", [0.1, 0.01])
def test_validated_steps_hold_scipy_s_paths(h, isa):
    x, v = sp.symbols("x v")
    model = rt.from_sympy([v, -sp.sin(x) - sp.Max(v, 0) * x**2], [x, v])
    rng = np.random.default_rng(0)
    centres, half = rng.uniform(-1, 1, (13, 2)), 1e-3
    forms = boxes(Range(centres - half, centres + half), 7)
    found = Zonotopes.of(model._field, NO_INPUT).carried(forms, range(round(2 / h)), h, 2)
    radii = np.abs(found[..., 4:]).sum(axis=2) + found[..., 0]
    assert radii.max() < 2 * h
    for centre, form, radius in zip(centres, found, radii, strict=True):
        e = rng.choice([-1, 1], 2)
        end = solve_ivp(model.rhs(), [0, 2], centre + half * e, rtol=1e-11, atol=1e-12).y[:, -1]
        assert (np.abs(end - form[:, 1] - form[:, 2:4] @ e) <= radius).all()


def test_a_step_past_a_blow_up_proves_nothing():
    model = rt.from_sympy(sp.Symbol("x") ** 2, sp.Symbol("x"))
    forms = boxes(Range(np.ones(1), np.ones(1)), 3)
    assert np.isnan(Zonotopes.of(model._field, NO_INPUT).carried(forms, range(11), 0.1, 1)[0, 0, 0])
