import functools
import json
import warnings
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import rtsim as rt
from tests.support import case_model, linear_dmm, load_cases, random_dmm, scalar_dmm


def test_an_autoregression_has_its_closed_form():
    found = rt.study(scalar_dmm(0.6, 0.8), samples=40_000, seed=0)
    assert (found.verdict, found.basis) == ("stable", "proof")
    assert found.second_moment.low < 1 < found.second_moment.high < 1.03
    runs = found.ensemble
    assert_allclose(runs.quantiles[:, -1, 0], stats.norm.ppf(runs.levels), atol=0.05)
    assert runs.quantile_members == 20_000
    assert json.loads(json.dumps(found.to_dict()))["ensemble"]["seed"] == 0
    assert "stable (proof)" in repr(found)


def test_the_diverged_share_has_an_exact_interval():
    starts = (np.arange(50) < 7)[:, None]
    with pytest.warns(rt.Warning, match="7 of 50"):
        share = rt.study(scalar_dmm(1e10, 0), x0=starts, samples=50).diverged_share
    expected = stats.binomtest(7, 50).proportion_ci()
    assert_allclose([float(share), share.low, share.high], [0.14, *expected], rtol=1e-8)


def test_steps_default_to_the_inputs_rows():
    for u, steps in ((rt.Signal(np.arange(7), np.ones(7)), 7), (rt.Box(0, 1), 200), ([1], 200)):
        assert len(rt.study(random_dmm(m=1), u, samples=10).ensemble.t) == steps + 1


CASES = load_cases("stability") | load_cases("boundary")
anything_may_warn = pytest.mark.filterwarnings("ignore::rtsim.Warning")


@functools.cache
def studied(name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return rt.study(case_model(CASES[name]), seed=0), [str(w.message) for w in caught]


@pytest.mark.parametrize("name", CASES)
def test_cases(name):
    (found, _), truth = studied(name), CASES[name]["truth"]
    rate = truth.get("second_moment_rate")
    right = "stable" if truth["mean_square_bounded"] else "unstable"
    assert found.verdict == ("inconclusive" if name == "random_walk" else right)
    assert (found.basis == "proof") == (found.certificate.holds or found.certificate.unbounded)
    if rate is not None:
        assert np.exp(found.far_field.value) == pytest.approx(rate, rel=0.01)
        error = truth.get("rate_error", 0) + 1e-4
        assert np.exp(found.far_field.low) - error <= rate <= np.exp(found.far_field.high) + error
    if "lyapunov_exponent" in truth:
        assert found.lyapunov.low - 1e-8 <= truth["lyapunov_exponent"] <= found.lyapunov.high + 1e-8
        assert found.lyapunov.high - found.lyapunov.low < 0.06
    if "stationary_second_moment" in truth:
        assert found.moment_lyapunov.low <= 0 <= found.moment_lyapunov.high
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["verdict"] == found.verdict


def test_growth_that_sampling_misses():
    found, _ = studied("almost_sure_only")
    assert found.second_moment.value < 1
    assert found.moment_lyapunov.value == pytest.approx(np.log(1.62), abs=0.02)
    assert found.conditions.theorem_3
    assert "almost every sampled path decays to 0, yet rare ones" in repr(found)


def test_heavy_tails_get_a_warning():
    for name in ("almost_sure_only", "scalar_multiplicative_inside"):
        assert "heavy tails" in studied(name)[1][0]
    for name in ("linear_gaussian", "linear_unstable", "bistable_tanh", "metastable_relu"):
        assert not studied(name)[1]


def test_the_summary_tells_the_properties_apart():
    assert "forgets its start   yes, proved" in repr(studied("linear_gaussian")[0])
    assert "forgets its start   not proved" in repr(studied("bistable_tanh")[0])
    assert studied("metastable_relu")[0].unstable_beyond == pytest.approx(8, abs=0.2)
    assert studied("linear_unstable")[0].unstable_beyond is None
    assert studied("exp_scale")[0].far_field.value == np.inf


def estimated(model, u=None, **options):
    """A study that has to do without any proof."""
    with mock.patch("rtsim._stability.proofs.prove._attempts", return_value=[]):
        return rt.study(model, u, samples=100, seed=0, **options)


@anything_may_warn
def test_a_decaying_moment_keeps_its_rate():
    found = rt.study(linear_dmm(0.3, 0.4, h=0, x0=[1]), samples=100, seed=0)
    assert found.moment_lyapunov.value == pytest.approx(np.log(0.25), abs=1e-3)


@anything_may_warn
@pytest.mark.parametrize("n", [5, 30])
def test_a_transient_is_not_taken_for_growth(n):
    found = estimated(linear_dmm(0.9 * np.eye(n) + 5 * np.eye(n, k=1)))
    assert found.verdict != "unstable"
    assert found.far_field.low <= np.log(0.81) <= found.far_field.high


@anything_may_warn
def test_growth_in_a_region_that_leaks():
    # A path that turns negative stays so, and decays. E[(0.5 + 2 e)^2; e > -1/4] survives.
    model = rt.DMM(rt.MLP([[[0.5]]]), rt.MLP([[[2]]], output="relu"))
    truth = stats.norm.expect(lambda e: (0.5 + 2 * e) ** 2, lb=-0.25)
    assert estimated(model).far_field.value == pytest.approx(np.log(truth), abs=0.01)


def test_growth_in_a_narrow_cone():
    # Only where |x_1| < 0.007 x_0, turned away from the axes, does x_0 gain more than it loses.
    turn = np.array([[0.8, 0.6], [-0.6, 0.8]])
    first = np.array([[1, -50], [1, 50], [1, 0], [-1, 0], [0, 1], [0, -1]]) @ turn
    second = [[0, 0, 1, 0, -50, -50], [0, 0, 1, -1, 0, 0], [0, 0, -1, 1, 0, 0]]
    mean = rt.MLP([first, second, turn.T @ [[0.7, 0.5, -0.5], [0, 0, 0]]])
    found = estimated(rt.DMM(mean, rt.MLP([np.zeros((2, 2))], [[0.001, 0.001]])))
    assert found.far_field.value == pytest.approx(np.log(1.44), abs=1e-6)


def test_an_input_that_shuts_a_gate():
    gate = rt.MLP([[[0, 9]]], output="sigmoid")
    model = rt.GatedDMM(gate, rt.MLP([[[0.1, 0]]]), rt.MLP([[[1.1, 0]]]), rt.MLP([[[0]]], [[1]]))
    assert rt.study(model, rt.Box(-1, 1), samples=100, seed=0).verdict == "unstable"
    assert rt.study(model, rt.Box(0, 1), samples=100, seed=0).certificate.check()


@anything_may_warn
def test_what_one_rate_cannot_decide():
    volatility = rt.DMM(rt.MLP([0.5 * np.eye(2)]), rt.MLP([[[0, 1], [0, 0]]]), noise="logvar")
    assert rt.study(volatility, seed=0).verdict == "inconclusive"
    assert rt.study(linear_dmm(0.5, 1, noise="variance"), seed=0).verdict == "inconclusive"
    explosive = rt.DMM(rt.MLP([[[1]], [[0.01]]], activation="exp"), rt.MLP([[[0]]], [[0.1]]))
    found = rt.study(explosive, seed=0)
    assert found.verdict == "unstable"
    assert 0.01 * np.exp(found.unstable_beyond) == pytest.approx(found.unstable_beyond, rel=0.1)


def test_outputs_reached_are_in_the_users_units():
    model = linear_dmm([[0.9, 1]], h=0).with_units(y=(5, 2))
    found = rt.study(model, rt.Box(0, 1), samples=100, seed=0)
    assert_allclose(found.held_output_range, [[5], [25]])
    assert_allclose(found.output_range, [[5], [25]])
    assert_allclose(rt.study(model, [1] * 20, seed=0).output_range, [[5], [25 - 20 * 0.9**20]])
    assert_allclose(found.equilibria[0].y, [15])


def test_threads_change_no_bit(isa):
    model = case_model(CASES["boundary_01"])
    one, three = (rt.study(model, samples=100, seed=3, threads=k).to_dict() for k in (1, 3))
    assert one == three
    assert one["far_field"]["value"] == pytest.approx(np.log(0.8), abs=0.01)


@anything_may_warn
def test_odd_but_valid_arguments():
    batch = rt.Signal([0, 1], np.ones((3, 2, 1)))
    for options in (
        {"u": batch, "x0": np.eye(3), "samples": 3},
        {"u": [1], "x0": rt.Gaussian(0, 2), "steps": 0, "samples": 1},
    ):
        assert rt.study(random_dmm(m=1), **options).verdict == "stable"
    with pytest.raises(rt.InputError, match="a model with a state"):
        rt.study(rt.MLP([[[1]]]))
