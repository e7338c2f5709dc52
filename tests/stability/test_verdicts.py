"""Verdicts against the truth: traps, eigenvalues, and simulations that share no code with them."""

from unittest import mock

import numpy as np
import pytest
import scipy
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import rtsim as rt
from tests.proofs.families import cascade
from tests.stability.traps import STABLE, UNSTABLE, linear_flow, volatility
from tests.support import linear_dmm, numpy_mlp, random_mlp

pytestmark = pytest.mark.filterwarnings("ignore::rtsim.Warning")
seeds = st.integers(0, 2**32)


def estimated(model, u=None, seed=0):
    """A study that has to do without any proof."""
    with mock.patch("rtsim._stability.proofs.prove._attempts", return_value=[]):
        return rt.study(model, u, steps=20, samples=32, seed=seed)


def witnessed_growth(model, witness, length):
    if hasattr(model, "transition"):
        moments = rt.sample(model, length, 100, witness.u, x0=witness.x0, seed=0).second_moment
        return moments[-1] / moments[0]
    run = rt.simulate(model, [0, length], witness.u, x0=witness.x0)
    if run.status == "step_underflow":
        return np.inf
    return np.square(run.x[-1]).sum() / np.square(witness.x0).sum()


@pytest.mark.parametrize("name", UNSTABLE)
def test_an_unstable_trap_has_a_witness_that_grows(name):
    model, u = UNSTABLE[name]
    found = rt.study(model, u, samples=32, seed=0)
    assert found.verdict == "unstable"
    assert witnessed_growth(model, found.witness, 300 if model.dim == 64 else 30) > 100
    if u is not None:
        values = getattr(found.witness.u, "values", found.witness.u)
        assert ((u.low <= values) & (values <= u.high)).all()


@pytest.mark.parametrize("name", STABLE)
def test_a_stable_trap(name):
    found = rt.study(*STABLE[name], samples=32, seed=0)
    assert (found.verdict, found.witness) == ("stable", None)


def test_stochastic_volatility_is_not_called_unstable():
    assert rt.study(volatility(0.9), samples=32, seed=0).verdict != "unstable"


def test_an_undamped_spring_is_undecided():
    assert rt.study(linear_flow([[0, 1], [-0.0025, 0]]), seed=0).verdict == "inconclusive"


def test_a_study_of_one_polynomial_path():
    assert rt.study(rt.PolynomialSystem([[[-1]]], [[1]]), samples=1, seed=0).verdict == "stable"


def test_a_witness_is_in_the_users_units():
    model = UNSTABLE["a gate that opens at 0.5"][0].with_units(u=(100, 40), time=0.25)
    witness = rt.study(model, rt.Box(100, 140), samples=32, seed=0).witness
    assert np.abs(getattr(witness.u, "values", witness.u) - 120).max() < 10
    assert witnessed_growth(model, witness, 30) > 100


def test_a_transient_does_not_narrow_the_interval():
    far = rt.study(cascade(12, 0.99, 0.05), samples=32, seed=0).far_field
    assert far.low <= 2 * np.log(0.99) <= far.high < 0


def matrix_with(abscissa, n, decades, rng):
    """Rotations and decays, mixed, in units that span some decades. The first mode leads."""
    decays = np.r_[abscissa, abscissa - 10 ** rng.uniform(-3, 0, n)]
    turns = 10 ** rng.uniform(-1.5, 0.5, n + 1) * rng.integers(2, size=n + 1)
    blocks = [[[a, w], [-w, a]] if w else [[a]] for a, w in zip(decays, turns, strict=True)]
    A = scipy.linalg.block_diag(*blocks[:n])
    T = 10 ** rng.uniform(0, decades, (len(A), 1)) * rng.standard_normal(A.shape)
    return T @ A @ np.linalg.inv(T)


@given(seeds, st.booleans(), st.sampled_from([-1, 1]), st.integers(1, 5), st.integers(0, 6))
def test_a_linear_model_gets_the_verdict_of_its_eigenvalues(seed, is_flow, sign, n, decades):
    rng = np.random.default_rng(seed)
    abscissa = sign * 10 ** rng.uniform(-6, -0.5)
    A = matrix_with(abscissa, n, decades, rng)
    model = linear_flow(A) if is_flow else linear_dmm(scipy.linalg.expm(A))
    found = rt.study(model, steps=5, samples=8, seed=seed)
    assert found.verdict == ("stable" if sign < 0 else "unstable")
    assert found.far_field.value == pytest.approx(2 * abscissa, rel=1e-2)


def simulated_growth(mean, rng, starts=500, steps=600):
    """Of log |x|^2, on the fastest of many NumPy paths that are kept far out."""
    x, logs = rng.standard_normal((starts, mean.dim)), []
    for _ in range(steps):
        x = numpy_mlp(mean, 1e9 * x / np.linalg.norm(x, axis=1, keepdims=True)) / 1e9
        logs.append(np.log(np.square(x).sum(axis=1)))
    return np.mean(logs[steps // 2 :], axis=0).max()


@settings(max_examples=6)
@given(seeds, st.integers(2, 10), st.sampled_from(["relu", "elu", "gelu"]), st.floats(0.01, 0.2))
def test_an_estimate_agrees_with_a_long_simulation(seed, n, activation, margin):
    rng = np.random.default_rng(seed)
    mean = random_mlp(rng, [n, 3 * n, n], activation)
    growth = simulated_growth(mean, rng)
    assume(growth > -10)
    for target, opposite in ((-margin, "unstable"), (margin, "stable")):
        first, second = mean.weights
        scaled = mean.replace(weights=[first, np.exp((target - growth) / 2) * second])
        found = estimated(rt.DMM(scaled, rt.MLP([np.zeros((n, n))], [np.full(n, 0.1)])), seed=seed)
        # The search may find a start that the simulation missed, and must then show it.
        if found.verdict == opposite:
            assert opposite == "unstable"
            x = found.witness.x0
            for _ in range(2000):
                x = numpy_mlp(scaled, x)
            assert np.linalg.norm(x) > 10 * np.linalg.norm(found.witness.x0)
