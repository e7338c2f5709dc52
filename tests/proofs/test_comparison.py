import numpy as np
import pytest
from scipy import linalg

import rtsim as rt
from rtsim._stability.proofs.certificate import SKELETONS
from rtsim._stability.proofs.comparison import Comparison, comparison_system
from rtsim._stability.proofs.skeleton import Obstacle
from tests.proofs.claims import boxed_in_unit, claim_by, passes
from tests.proofs.families import cascade, steady_noise
from tests.support import linear_dmm

each_skeleton = pytest.mark.parametrize("kind", ["differences", "far field"])


@np.errstate(all="ignore")
def compared(model, kind):
    return comparison_system(SKELETONS[kind](boxed_in_unit(model)))


def positive_matrix(seed, n, radius):
    matrix = np.random.default_rng(seed).random((n, n)) ** 4
    return radius * matrix / abs(np.linalg.eigvals(matrix)).max()


@each_skeleton
@pytest.mark.parametrize("n", [1, 3, 40])
def test_a_positive_system_reaches_its_limits(kind, n):
    def driven(radius):
        first = np.c_[np.eye(n), np.ones(n)]
        return rt.DMM(rt.MLP([first, positive_matrix(n, n, radius)]), steady_noise(n, 1, std=0))

    M, found = positive_matrix(n, n, 0.95), compared(driven(0.95), kind)
    truth = np.linalg.solve(np.eye(n) - M, M.sum(axis=1))
    assert (truth <= found.limits).all()
    assert found.limits == pytest.approx(truth, 1e-4)
    assert 0.95**2 <= found.rate < 0.95**2 + 1e-3
    with pytest.raises(Obstacle):
        compared(driven(1 + 1e-9), kind)


@each_skeleton
@pytest.mark.parametrize("seed", range(5))
def test_each_limit_is_above_the_stationary_deviation(kind, seed):
    rng = np.random.default_rng(seed)
    A, h = positive_matrix(seed, 4, 0.9) * rng.choice([-1, 1], (4, 4)), rng.random(4)
    variances = np.diag(linalg.solve_discrete_lyapunov(A, np.diag(h * h)))
    assert (variances <= compared(linear_dmm(A, h=h), kind).limits ** 2).all()


@each_skeleton
def test_noise_that_grows_with_the_state(kind):
    """E x² tends to h² / (1 - a² - g²), where the mean is zero."""
    found = compared(linear_dmm(0.6, 0.7, h=2), kind)
    assert 0.85 <= found.rate < 1
    assert found.bound >= 4 / 0.15
    with pytest.raises(Obstacle):
        compared(linear_dmm(0.6, 0.801), kind)


@pytest.mark.parametrize("n", [24, 48])
def test_a_long_cascade(n):
    found = rt.certify(model := cascade(n, 0.99, 0.015))
    assert (found.method, found.check()) == ("a comparison system", True)
    assert 0.99**2 <= found.rate == found.contraction_rate < 1
    assert rt.sample(model, 3000, 20, seed=0).second_moment.max() < found.moment_bound


def test_a_cascade_that_does_not_fade_is_not_proved():
    assert not rt.certify(cascade(2, 1, 0.015)).holds


def test_check_refuses_a_changed_comparison():
    found = rt.certify(cascade(24, 0.99, 0.015))
    claim = claim_by(found, Comparison)
    assert passes(found, Comparison)
    assert not passes(found, Comparison, limits=0.99 * claim.limits)
    assert not passes(found, Comparison, limits=-claim.limits)
    assert not passes(found, Comparison, weights=claim.weights[::-1])
    assert not passes(found, Comparison, rate=0.98)
    assert not passes(found, Comparison, rate=0.98, factor=0.989)
    assert not passes(found, Comparison, cascade(24, 1.001, 0.015))
