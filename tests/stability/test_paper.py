"""The tools of Drgoňa et al.: affine forms, conditions, equilibria and factorised weights."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

import rtsim as rt
from tests.support import (
    ACTIVATIONS,
    case_model,
    linear_dmm,
    load_cases,
    numpy_mlp,
    random_mlp,
    scalar_system,
    two_slopes,
)

CASES = load_cases("stability")
STEADY = rt.MLP([[[0]]], [[1]])


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_affine_form_is_the_network(name):
    rng = np.random.default_rng(0)
    mlp, x = random_mlp(rng, [3, 5, 4, 2], name, name, 0.5), rng.standard_normal((2, 7, 3))
    A, b = rt.affine_form(mlp, x)
    assert_allclose(np.einsum("...ij,...j", A, x) + b, numpy_mlp(mlp, x), atol=1e-12, rtol=1e-12)
    scaled = mlp.with_units(([1, 2, 3], [4, 5, 6]), (7, 8))
    A, b = rt.affine_form(scaled, x[0, 0])
    assert_allclose(A @ x[0, 0] + b, scaled(x[0, 0]))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_it_is_a_secant_and_at_zero_the_left_slope(name):
    sigma = ACTIVATIONS[name]
    A, b = rt.affine_form(rt.MLP([[[1]]], output=name), [[2], [0], [-1e-14]])
    zero, left = sigma(np.array([0, -1e-7]))
    slopes = [(sigma(np.array(2.0)) - zero) / 2, *[(zero - left) / 1e-7] * 2]
    assert_allclose(A.ravel(), slopes, atol=1e-6)
    assert_allclose(b, zero)


def test_a_rotation_contracts_in_one_norm_only():
    form = rt.affine_form(rt.MLP([0.9 * np.array([[1, -1], [1, 1]]) / 2**0.5], [[3, -4]]), [1, 1])
    norms = [form.norms(p) for p in (1, 2, np.inf)]
    assert_allclose(norms, [(0.9 * 2**0.5, 7), (0.9, 5), (0.9 * 2**0.5, 4)])
    with pytest.raises(rt.InputError, match="p must be 1, 2 or"):
        form.norms(3)


def test_the_conditions_and_their_counterexamples():
    met = rt.norm_conditions(case_model(CASES["almost_sure_only"]), K=1)
    assert (met.theorem_3, met.corollary_5, met.applies) == (True, True, False)
    assert_allclose([met.mean_gain, met.noise_gain], 0.9)
    assert rt.norm_conditions(case_model(CASES["almost_sure_only_as_variance"])).applies
    assert not rt.norm_conditions(case_model(CASES["selu_contractive_weights"])).corollary_5
    steady = linear_dmm([[0.5, 7]], h=2)
    assert not rt.norm_conditions(steady, [1]).theorem_3
    away = rt.norm_conditions(steady, [1], [[4], [-8]], p=1)
    assert (away.theorem_3, away.corollary_5, away.noise_gain) == (True, True, 0.5)
    assert "reconstructed" in repr(away)


def test_three_equilibria_under_a_gain_below_one():
    model = rt.DMM(rt.MLP([[[1]], [[0.98]]], [None, [0.25]], "silu"), STEADY)
    residual = lambda x: 0.98 * ACTIVATIONS["silu"](x) + 0.25 - x  # noqa: E731
    roots = [optimize.brentq(residual, *span) for span in ((0, 1.3), (1.3, 5), (5, 50))]
    found = rt.equilibria(model)
    assert_allclose([e.x[0] for e in found], roots)
    assert [e.attracts for e in found] == [True, False, True]
    for e in found:
        assert e.norm_bounds[0] <= e.x[0] <= e.norm_bounds[1] + 1e-9
        assert e.eigenvalues == pytest.approx(1 + optimize.approx_fprime(e.x, residual), abs=1e-6)


def test_the_bounds_on_an_equilibrium():
    (found,) = rt.equilibria(linear_dmm([[0.5, 1]]).with_units(u=(3, 2)), [5])
    assert_allclose([*found.x, *found.norm_bounds], [2, 2 / 3, 2])
    assert rt.equilibria(linear_dmm([[2, 1]]), [1])[0].norm_bounds == (1 / 3, np.inf)


def test_equilibria_that_are_awkward():
    assert rt.equilibria(rt.DMM(rt.MLP([[[1]]], output="softplus"), STEADY)) == ()
    assert rt.equilibria(rt.DMM(two_slopes(-1.6, -0.5), STEADY))[0].attracts is None
    (line,) = rt.equilibria(linear_dmm(1))
    assert not line.isolated
    assert [e.x[0] for e in rt.equilibria(scalar_system(0, 0, 0, -1))] == [0]


def test_the_spectrum_of_an_ode_is_in_the_users_time():
    (found,) = rt.equilibria(rt.ODERNN([[-1, 2], [-2, -1]]).with_units(time=10))
    assert_allclose(sorted(found.eigenvalues, key=np.imag), [-0.1 - 0.2j, -0.1 + 0.2j])
    assert json.loads(json.dumps(found.to_dict()))["eigenvalues"][0][0] == pytest.approx(-0.1)


@given(
    st.integers(0, 2**32), st.integers(1, 9), st.integers(1, 9), st.floats(0, 2), st.floats(0, 2)
)
def test_each_factorisation_keeps_its_bound(seed, rows, columns, low, width):
    limits, high = {"low": low, "high": low + width, "seed": seed}, low + width + 1e-12
    singular = np.linalg.svd(rt.stable_weights((rows, columns), **limits))[1]
    assert low - 1e-12 <= singular.min() <= singular.max() <= high
    positive = rt.stable_weights((rows, columns), "perron_frobenius", **limits)
    assert positive.min() >= 0
    assert low - 1e-12 <= positive.sum(axis=1).min() <= np.linalg.norm(positive, np.inf) <= high
    square = rt.stable_weights(rows, "gershgorin", **limits)
    assert np.linalg.norm(square, np.inf) <= high
    assert abs(np.linalg.eigvals(square) - low - width / 2).max() <= width / 2 + 1e-9


@pytest.mark.parametrize(
    ("kind", "p"), [("svd", 2), ("gershgorin", np.inf), ("perron_frobenius", np.inf)]
)
def test_random_dmms_meet_corollary_5(kind, p):
    model, again = (rt.random_dmm(3, kind, inputs=2, seed=5) for _ in range(2))
    assert rt.norm_conditions(model, [0, 1], p=p).corollary_5
    assert rt.certify(model, rt.Box(-1, 1)).check()
    assert_allclose(model.transition([1, 2, 3], [4, 5]), again.transition([1, 2, 3], [4, 5]), 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rt.stable_weights((2, 3), "gershgorin"), "needs square weights"),
        (lambda: rt.stable_weights(2, low=2), "low must not exceed high"),
        (lambda: rt.stable_weights(2, "qr"), "factorisation must be one of"),
        (lambda: rt.stable_weights((2, 3, 4)), "shape must list"),
        (lambda: rt.stable_weights(10**7), "would take"),
        (lambda: rt.affine_form(linear_dmm(1), [1]), "mlp must be an rt.MLP"),
        (lambda: rt.affine_form(STEADY, [1, 2]), "x must have shape"),
        (lambda: rt.norm_conditions(rt.ODERNN([[1]])), "dmm must be an rt.DMM"),
        (lambda: rt.equilibria(linear_dmm([[1, 1]])), "u is needed"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(rt.InputError, match=message):
        call()
