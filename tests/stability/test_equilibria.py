"""Textbook models, whose equilibria are known."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import optimize

import rtsim as rt
from tests.modules import Wrapped
from tests.support import linear_dmm, scalar_system


def imported(formula, states=1, kind="ode"):
    def function(self, x, u):
        return torch.stack(formula(*x.unbind(-1)), -1)

    return rt.from_torch(Wrapped(function), states=states, inputs=1, kind=kind)


def points(formula, states=1, kind="ode"):
    return rt.equilibria(imported(formula, states, kind), [0])


def kepler(x, y, v, w):
    cube = (x**2 + y**2) ** 1.5
    return [v, w, -x / cube, -y / cube]


@pytest.mark.parametrize("kind", ["ode", "map"])
@pytest.mark.parametrize(
    "field",
    [
        lambda x: (10 * x).sigmoid(),
        lambda x: 1 + (40 * x).tanh(),
        lambda x: (-(x**2)).exp(),
        lambda x: 1 / (1 + x**2),
        lambda x: 1 / (1 + x**6),
        lambda x: x / (1 + x**2).sqrt() - 1,
        lambda x: x.atan() + np.pi / 2,
        lambda x: x**2 + 1e-14,
        lambda x: 2 + x.sin(),
        lambda x: 0 * x + 1e-9,
    ],
)
def test_a_field_that_never_vanishes(field, kind):
    assert points(lambda x: [field(x) + x if kind == "map" else field(x)], 1, kind) == ()


def test_fields_that_only_decay_far_out():
    assert rt.equilibria(rt.ODERNN([[10]], activation="sigmoid")) == ()
    weights = 5 * np.random.default_rng(0).standard_normal((3, 3))
    assert rt.equilibria(rt.ODERNN(weights, activation="sigmoid")) == ()
    assert rt.equilibria(rt.discretize(rt.ODERNN(weights, activation="softplus"), 0.1)) == ()
    assert points(kepler, 4) == ()


@pytest.mark.parametrize(
    ("field", "expected", "attracts"),
    [
        (lambda x: [x * (5e4 / x).log()], [[5e4]], [True]),
        (lambda x: [x * (1 - x / 1e6)], [[0], [1e6]], [False, True]),
        (lambda x: [x * (1 - x / 1e-8)], [[0], [1e-8]], [False, True]),
        (lambda x: [x * (-(x**2)).exp()], [[0]], [False]),
        (lambda x: [1 - x.sqrt()], [[1]], [True]),
        (lambda x: [x.tanh() - x], [[0]], [None]),
        (lambda x: [-(x**5)], [[0]], [None]),
        (lambda x: [(x - 1) ** 2 * (x + 50) ** 2], [[1], [-50]], [None, None]),
        (lambda x: [(2 - x) ** 3], [[2]], [None]),
        (lambda x: [(x + 0.3) ** 5], [[-0.3]], [None]),
        (lambda x: [(x - 1) * (x - 1.00001)], [[1], [1.00001]], [True, False]),
        (lambda x, y: [x * (1 - y), y * (x - 2)], [[0, 0], [2, 1]], [False, None]),
        (lambda x, y: [x**2, -y], [[0, 0]], [None]),
        (lambda r, v: [v, 1 / r**3 - 1 / r**2], [[1, 0]], [None]),
        (lambda x, y: [1 - x, (-60 * x).sigmoid() - y], [[1, np.exp(-60)]], [True]),
        (lambda x, y: [1e9 * (y - 1e-9 * x), 1e-3 * (2 - y)], [[2e9, 2]], [True]),
    ],
)
def test_isolated_equilibria(field, expected, attracts):
    found = points(field, len(expected[0]))
    assert_allclose([e.x for e in found], expected, rtol=1e-6)
    assert [e.attracts for e in found] == attracts
    assert all(e.isolated for e in found)


def test_the_equilibrium_of_two_time_scales():
    model = rt.ODERNN([[-1e4, 0], [0, -1e-4]], bias=[0, 0.01], activation="identity")
    for found in (rt.equilibria(model), rt.equilibria(rt.discretize(model, 1e-5))):
        assert [(e.x.round(6).tolist(), e.attracts) for e in found] == [([0, 100], True)]


@pytest.mark.parametrize("roots", [(3, 3), (20, 20, -1), (2, 2, 2), (1, 1, 4, 4), range(1, 8)])
def test_multiple_roots_of_an_expanded_polynomial(roots):
    found = rt.equilibria(scalar_system(*np.polynomial.polynomial.polyfromroots(list(roots))))
    assert_allclose([e.x[0] for e in found], sorted(set(roots), key=abs), rtol=1e-4)
    assert all(e.isolated for e in found)


@pytest.mark.parametrize(
    ("field", "gap"),
    [
        (lambda x, y: [y - x, x - y], lambda x, y: x - y),
        (lambda x, y: [500 - x, 0 * y], lambda x, y: x - 500),
        (lambda x, y: [-x * y, x * y - y], lambda x, y: y),
        (lambda x, y: [(x - y) ** 2, 0 * y], lambda x, y: x - y),
        (lambda x, y: [(y - x) ** 3, (x - y) ** 3], lambda x, y: x - y),
        (lambda x, y: [-(x**2), x**2], lambda x, y: x),
        (lambda x, y: [(x + 30).tanh() - x, 0 * y], lambda x, y: x - 1),
        (lambda x, y: [(x + 20).relu(), -y], lambda x, y: max(x + 20, 0) + y),
    ],
)
def test_one_of_a_continuum_is_listed(field, gap):
    (found,) = points(field, 2)
    assert not found.isolated
    assert gap(*found.x) == pytest.approx(0, abs=1e-7)


def test_robertsons_reactions_end_anywhere_on_a_line():
    def reactions(a, b, c):
        first, second = 0.04 * a - 1e4 * b * c, 3e7 * b**2
        return [-first, first - second, second]

    (found,) = points(reactions, 3)
    assert (found.isolated, *found.x[:2]) == (False, 0, 0)


def test_a_point_within_a_ring():
    centre, ring = points(lambda x, y: [x * (4 - x**2 - y**2), y * (4 - x**2 - y**2)], 2)
    assert (centre.isolated, centre.attracts, ring.isolated) == (True, False, False)
    assert_allclose([np.hypot(*centre.x), np.hypot(*ring.x)], [0, 2])


def test_a_slow_map_and_a_wide_network():
    (slow,) = rt.equilibria(linear_dmm([[1 - 1e-9, 1e-6]]), [1])
    assert (slow.x[0], slow.attracts) == (pytest.approx(1000, rel=1e-4), True)
    rng = np.random.default_rng(0)
    A, bias = rng.standard_normal((100, 100)) / 8, 2 * rng.standard_normal(100)
    found = rt.equilibria(rt.ODERNN(A, bias=bias, leak=1))
    known = optimize.fixed_point(lambda x: np.tanh(A @ x + bias), np.zeros(100), method="iteration")
    assert_allclose(found[0].x, known, atol=1e-7)


def test_every_combination_of_bistable_units():
    found = rt.equilibria(rt.ODERNN(3 * np.eye(4), leak=1))
    assert (len(found), sum(e.attracts for e in found)) == (3**4, 2**4)
