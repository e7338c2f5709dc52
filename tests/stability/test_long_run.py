"""Long-run averages, and the parts of a study that stop early."""

import pickle

import numpy as np
import pytest

import rtsim as rt
from rtsim._stability.intervals import long_run_mean


@pytest.mark.parametrize("start_up", [0, 0.3, 1, 3, 30])
def test_the_interval_covers_the_mean_despite_a_start_up(start_up):
    rng, fading = np.random.default_rng(0), start_up / np.arange(1, 257)
    found = [long_run_mean(fading + rng.standard_normal((32, 256))) for _ in range(300)]
    assert np.mean([estimate.low <= 0 <= estimate.high for estimate in found]) >= 0.92


def test_the_exponent_of_a_product_of_normals():
    """E log |ε| = -(γ + log 2) / 2."""
    model = rt.DMM(rt.MLP([[[0]]]), rt.MLP([[[1.8]]]), x0=[1])
    with pytest.warns(rt.Warning, match="heavy tails"):
        found = rt.study(model, steps=50, samples=50, seed=0).lyapunov
    assert found.low < np.log(1.8) - (np.euler_gamma + np.log(2)) / 2 < found.high
    assert found.high - found.low < 0.03


def test_a_study_lowers_its_bound_to_that_of_certify():
    model = rt.random_dmm(3, seed=1)
    found, wanted = rt.study(model, steps=5, samples=9, seed=0), rt.certify(model)
    for study in (pickle.loads(pickle.dumps(found)), found):
        assert study.certificate.moment_bound == wanted.moment_bound
        assert study.to_dict()["certificate"] == wanted.to_dict()
    assert wanted.moment_bound < found._proof.moment_bound / 2
    assert found.certificate.check()


def test_a_contraction_has_its_one_equilibrium():
    model = rt.random_dmm(4, activation="tanh", bias=1, seed=0)
    x = np.zeros(4)
    for _ in range(3000):
        x = model.mean(x)
    (found,) = rt.equilibria(model, x0=[1e6, -1e6, 0, 3])
    assert (found.x, found.attracts) == (pytest.approx(x, abs=1e-12), True)
