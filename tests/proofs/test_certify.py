import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg

import rtsim as rt
from tests.support import case_model, linear_dmm, load_cases, random_mlp, two_slopes

CASES = load_cases("stability") | load_cases("boundary")
STEADY = rt.MLP([[[0]]], [[1]])


@pytest.fixture(scope="module")
def certificates():
    return {name: rt.certify(case_model(case)) for name, case in CASES.items()}


@pytest.mark.parametrize("name", CASES)
def test_no_certificate_is_false(certificates, name):
    found, truth = certificates[name], CASES[name]["truth"]
    assert found.check() is found.holds
    assert not (found.unbounded if truth["mean_square_bounded"] else found.holds)
    assert found.rate >= truth.get("second_moment_rate", 0) - truth.get("rate_error", 0)
    assert found.moment_bound >= truth.get("stationary_second_moment", 0)
    assert (found.rate < 1 and found.moment_bound < np.inf) is found.holds
    assert truth.get("mean_square_contraction", True) or found.contraction_rate is None
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["reason"] == found.reason


def test_most_cases_are_proved(certificates):
    undecided = {name for name, c in certificates.items() if not (c.holds or c.unbounded)}
    stable = {name for name, case in CASES.items() if case["truth"]["mean_square_bounded"]}
    assert undecided & stable <= {"boundary_06"}
    assert undecided & set(load_cases("stability")) == {"random_walk"}
    assert "its rate is about 1" in repr(certificates["random_walk"])
    bound = CASES["almost_sure_only_as_variance"]["truth"]["second_moment_upper_bound"]
    assert certificates["almost_sure_only_as_variance"].moment_bound == pytest.approx(bound, 1e-5)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([1, 2, 5, 26]), st.sampled_from([0, 0.5]))
def test_the_linear_test_is_exact(seed, n, gain):
    A, G = np.random.default_rng(seed).normal(0, n**-0.5, (2, n, n)) * [[[0.85]], [[gain]]]
    noise = np.zeros((n, n, n, n))
    noise[np.arange(n), np.arange(n)] = G[:, :, None] * G[:, None]
    truth = abs(np.linalg.eigvals(np.kron(A, A) + noise.reshape(n * n, -1))).max()
    found = rt.certify(linear_dmm(A, G))
    assert (found.holds, found.unbounded) == (truth < 1, truth > 1)
    assert truth > 1 or truth <= found.rate == found.contraction_rate < truth + 1e-3


@pytest.mark.parametrize("n", [2, 10, 30])
def test_a_huge_transient_is_still_bounded(n):
    found = rt.certify(linear_dmm(0.9 * np.eye(n) + 5 * np.eye(n, k=1)))
    assert found.check()
    assert found.moment_bound > 25.0 ** (n - 1)


def test_the_bound_covers_switching_inputs_in_the_users_units():
    model = linear_dmm([[-0.5, 1]], h=0).with_units(u=(100, 10))
    # Alternating between the ends reaches |x| = 2; holding one reaches only 2/3.
    for u in (rt.Box(90, 110), rt.Signal([0, 1], [90, 110]), [[90], [100], [110]]):
        assert rt.certify(model, u).moment_bound == pytest.approx(4, 1e-5)
    with pytest.raises(rt.InputError, match="u is needed"):
        rt.certify(model)


def skewed(n, activation, gain, seed=0):
    """Contracts in a skewed norm only."""
    rng, skew = np.random.default_rng(seed), np.geomspace(1, 5, n)
    turn = linalg.qr(rng.standard_normal((n, n)))[0]
    mean = rt.MLP([turn * skew, gain * turn.T / skew[:, None]], [np.ones(n), None], activation)
    return rt.DMM(mean, rt.MLP([np.zeros((n, n))], [np.ones(n)]))


@pytest.mark.parametrize(
    ("model", "method", "contracts"),
    [
        (rt.DMM(rt.MLP([[[9]], [[9]]], activation="tanh"), STEADY), "bounded networks", False),
        (skewed(3, "tanh", 0.9), "bounded networks", True),
        (rt.random_dmm(40, width=64, seed=0), "norm products", False),
        (skewed(8, "softplus", 0.9), "the slope inequality", True),
        (skewed(8, "silu", 0.95), "the far-field inequality", False),
        (rt.DMM(two_slopes(-1.6, -0.5), STEADY), "branch and bound", False),
    ],
)
def test_each_method(model, method, contracts):
    found = rt.certify(model)
    assert (found.method, found.contraction_rate is not None) == (method, contracts)
    assert pickle.loads(pickle.dumps(found)).check()
    assert rt.sample(model, 100, 500, seed=0).second_moment_low[-1] < found.moment_bound
    if contracts:
        apart = [rt.sample(model, 200, 2, x0=np.full(model.dim, x), seed=0).mean for x in (-9, 9)]
        assert np.square(apart[0] - apart[1])[-1].sum() < 1e6 * found.contraction_rate**200


@pytest.mark.parametrize("name", ["linear_gaussian", "bistable_tanh", "boundary_02"])
def test_check_refuses_what_was_not_proved(certificates, name):
    found = certificates[name]
    assert not replace(found, rate=found.rate - 1e-3).check()
    assert not replace(found, moment_bound=found.moment_bound / 2).check()
    assert not replace(found, contraction_rate=0.1).check()
    model = found._boxed.model
    louder = model.mean.replace(weights=[3 * weight for weight in model.mean.weights])
    assert not replace(
        found, _boxed=replace(found._boxed, model=model.replace(mean=louder))
    ).check()


def test_a_gate_can_hold_an_unstable_linear_part():
    def gated(opening, scale):
        gate = rt.MLP([[[1], [-1]], [opening]], output="sigmoid")
        return rt.GatedDMM(gate, rt.MLP([[[-0.5]]]), rt.MLP([[[1.5]]]), scale)

    assert rt.certify(gated([1, 1], STEADY)).check()
    assert rt.certify(gated([1, -1], STEADY)).unbounded


def test_an_exponential_scale_must_feed_itself():
    def volatile(reads):
        return rt.DMM(rt.MLP([0.5 * np.eye(2)]), rt.MLP([reads]), noise="logvar")

    assert rt.certify(volatile([[0.01, 0], [0, 0]])).unbounded
    assert rt.certify(volatile([[0, 1], [1, 0]])).unbounded
    # A Gaussian log-volatility has every exponential moment, so this one is bounded.
    assert not rt.certify(volatile([[0, 1], [0, 0]])).unbounded
    capped = rt.MLP([[[1], [-1]], [[-1, -1]]])
    assert rt.certify(rt.DMM(rt.MLP([[[0.5]]]), capped, noise="logvar")).check()


def test_what_stops_a_proof_is_named():
    rng = np.random.default_rng(0)
    large = rt.DMM(*(random_mlp(rng, [8, 64, 8], "relu") for _ in range(2)))
    tangent = rt.MLP([[[1]], [[0.1]]], activation=rt.Activation([1, 0, 1], 0), output="tanh")
    for model, cause in (
        (large, "skipped as too large for the solver: 136 states and neurons"),
        (linear_dmm(0.5, 1, noise="variance"), "the variance may be negative"),
        (rt.DMM(tangent, STEADY), "may have a pole"),
        (linear_dmm(0.5, h=1e200), "overflow"),
    ):
        found = rt.certify(model)
        assert not found.holds
        assert cause in repr(found)
