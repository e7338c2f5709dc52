"""Steady-state curves of textbook models, whose folds and changes of stability are known."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rtsim as rt
from tests.formulas import model_of


def curve(formula, low, high, states=1, kind="ode"):
    model = model_of(formula, states, kind, inputs=np.size(low))
    return rt.equilibria(model, rt.Box(low, high), points=31)


def changes(found):
    """The inputs where a branch gains or loses its stability away from a fold."""
    return found.u[[point.attracts is None for point in found] & ~found.fold, 0]


@pytest.mark.parametrize(("gain", "reach"), [(1, 1), (1, 1000), (0.01, 1)])
def test_hysteresis(gain, reach):
    found = curve(lambda x, u: [u + gain * x - x**3], -reach, reach)
    x, u, edge = found.x[:, 0], found.u[:, 0], np.sqrt(gain / 3)
    assert_allclose(x**3 - gain * x, u, atol=1e-9 * reach)
    assert not found.branch.any()
    assert (np.diff(x) > 0).all()
    assert (u[0], u[-1]) == (-reach, reach)
    assert_allclose(u[found.fold], [2 * edge**3, -2 * edge**3], rtol=1e-6)
    assert_array_equal(found.attracting, (np.abs(x) > edge) & ~found.fold)
    assert "2 folds" in repr(found)


def test_branches_that_join_outside_the_box_are_apart():
    found = curve(lambda x, u: [u + x - x**3], -0.2, 0.2)
    assert_array_equal(found.branch, np.digitize(found.x[:, 0], [-0.5, 0.5]))
    assert_array_equal(found.attracting, found.branch != 1)


@pytest.mark.parametrize("gain", [3, 100])
def test_a_fold_at_a_kink(gain):
    found = curve(lambda x, u: [(gain * x + u).clamp(-1, 1) - x], -3 * gain, 3 * gain)
    assert_allclose(found.u[found.fold, 0], [gain - 1, 1 - gain], rtol=1e-6)
    assert not found.branch.any()


def test_a_closed_branch():
    found = curve(lambda x, u: [0.25 - x * x - u * u], -1, 1)
    angles = np.unwrap(np.arctan2(found.x[:, 0], found.u[:, 0]))
    assert_allclose(np.hypot(found.x, found.u), 0.5)
    assert_allclose(abs(angles[-1] - angles[0]), 2 * np.pi)
    assert found.fold.sum() == 2


def test_the_pitchfork_and_the_hopf_bifurcation_of_lorenz():
    found = curve(lambda x, y, z, u: [10 * (y - x), x * (u - z) - y, x * y - 8 / 3 * z], 0, 30, 3)
    assert found.branch.max() == 1
    assert_allclose(np.sort(changes(found)), [1, 470 / 19, 470 / 19], rtol=1e-4)


def test_the_logistic_map():
    found = curve(lambda x, u: [u * x * (1 - x)], 0.5, 4, kind="map")
    assert found.branch.max() == 1
    assert_allclose(np.sort(changes(found)), [1, 1, 3], rtol=1e-4)


def test_a_branch_that_runs_to_infinity_ends():
    found = curve(lambda x, u: [1 - u * x], -1, 1)
    assert_allclose(found.x * found.u, 1)
    assert_array_equal(found.attracting, found.u[:, 0] > 0)


def test_an_integrator_rests_at_one_input_or_at_none():
    (rest,) = curve(lambda x, u: [u + 0 * x], -1, 2)
    assert rest.u == 0
    assert not rest.isolated
    empty = curve(lambda x, u: [u + 0 * x], 1, 2)
    assert empty.x.shape == (0, 1)
    assert "no equilibrium" in repr(empty)


def test_each_channel_moves_in_turn_and_in_the_users_units():
    model = model_of(lambda x, a, b, c: [a + 2 * b + 4 * c - x], 1, inputs=3)
    model = model.with_units(u=([1, 2, 3], 10), y=(5, 2), time=4)
    found = rt.equilibria(model, rt.Box([0, 7, 10], [2, 7, 30]), points=11)
    assert_allclose(found.y[:, 0], 5 + (found.u - [1, 2, 3]) @ [0.2, 0.4, 0.8])
    assert_array_equal(found.channel, 2 * found.branch)
    assert (found.u[found.branch == 0, 1:] == [7, 20]).all()
    assert_allclose([point.eigenvalues for point in found], -0.25)
    assert_array_equal([point.u for point in found], found.u)
    assert len(found.to_pandas()) == len(json.loads(json.dumps(found.to_dict()))["u"]) == len(found)


def test_a_box_without_width_gives_its_equilibria():
    assert_allclose(np.sort(curve(lambda x, u: [u + x - x**3], 0, 0).x[:, 0]), [-1, 0, 1])


def test_refusals():
    with pytest.raises(rt.InputError, match="no input"):
        rt.equilibria(model_of(lambda x: [-x], 1), rt.Box(0, 1))
    model = model_of(lambda x, u: [u - x], 1, inputs=1)
    with pytest.raises(rt.InputError, match="must be finite"):
        rt.equilibria(model, rt.Box(0, np.inf))
    with pytest.raises(rt.InputError, match="points must be"):
        rt.equilibria(model, rt.Box(0, 1), points=2)
