import itertools
import json
import math
import pickle
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._engine import targets
from rtsim._simulate import sampling_job as chains
from tests.support import (
    case_model,
    linear_dmm,
    load_cases,
    numpy_mlp,
    random_dmm,
    random_gated,
    random_rnn,
    scalar_dmm,
)


def has_fourth_moment(case):
    """Only noise that grows with the state can remove it: x+ = (A + diag(noise) G) x + ..."""
    if case["noise"] != "std" or case["scale"]["output"] != "identity":
        return case["truth"].get("tail_index", 5) > 4
    A, G = (np.array(case[part]["weights"][0]) for part in ("mean", "scale"))
    if not G.any():
        return True
    rule = {-(3**0.5): 1 / 6, 0: 2 / 3, 3**0.5: 1 / 6}  # Gauss-Hermite, exact to degree 5
    operator = sum(
        math.prod(map(rule.get, noise)) * reduce(np.kron, [A + np.diag(noise) @ G] * 4)
        for noise in itertools.product(rule, repeat=len(A))
    )
    return np.abs(np.linalg.eigvals(operator)).max() < 1


STATIONARY = {
    name: case
    for name, case in load_cases("stability").items()
    if "stationary_second_moment" in case["truth"] and has_fourth_moment(case)
}
ECHO = rt.DMM(rt.MLP([[[0, 1]]]), rt.MLP([[[0, 0]]]))  # x+ = u


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", STATIONARY)
def test_stationary_moments(name, dtype):
    case, samples = STATIONARY[name], 50_000
    dmm, truth = case_model(case), case["truth"]
    runs = rt.sample(dmm, 600, samples, seed=0, dtype=dtype)
    margin = runs.second_moment_high[-1] - runs.second_moment[-1]
    assert abs(runs.second_moment[-1] - truth["stationary_second_moment"]) < 2 * margin
    assert margin < 0.05 * truth["stationary_second_moment"]
    if "stationary_mean" in truth:
        error = np.abs(runs.mean[-1] - truth["stationary_mean"])
        assert (error < 4 * np.sqrt(runs.var[-1] / samples)).all()
    if "stationary_covariance" in truth:
        assert_allclose(runs.var[-1], np.diag(truth["stationary_covariance"]), rtol=0.05)


def test_statistics_are_those_of_the_paths(isa, monkeypatch):
    monkeypatch.setattr(chains, "_VALUES_PER_CHUNK", 10_000)
    dmm, levels, start = random_dmm(m=1, outputs=2), [0, 0.3, 1], rt.Gaussian([1, 2, 3], 0.5)
    runs = rt.sample(dmm, 9, 1003, rt.Box(-1, 1), start, seed=0, keep=1003, quantiles=levels)
    x, y = runs.paths, numpy_mlp(dmm.emission, runs.paths)
    for prefix, values in (("", x), ("y_", y)):
        assert_allclose(getattr(runs, f"{prefix}mean"), values.mean(axis=0), atol=1e-13)
        assert_allclose(getattr(runs, f"{prefix}var"), values.var(axis=0, ddof=1), rtol=1e-12)
        expected = np.quantile(values, levels, axis=0)
        assert_allclose(getattr(runs, f"{prefix}quantiles"), expected, atol=1e-13)
    squares = (x**2).sum(axis=2)
    assert_allclose(runs.second_moment, squares.mean(axis=0), rtol=1e-13)
    margin = 1.959964 * squares.std(axis=0, ddof=1) / np.sqrt(1003)
    assert_allclose(runs.second_moment_high - runs.second_moment_low, 2 * margin, rtol=1e-6)
    assert_allclose(runs.mean[0], [1, 2, 3], atol=0.07)
    assert_allclose(runs.var[0], 0.25, rtol=0.2)


@pytest.mark.parametrize("count", [1, 2, 5, 64, 9001])
def test_quantiles_are_those_of_numpy(count):
    rng, levels = np.random.default_rng(0), np.array([0.5, 0, 1, 0.05, 0.999, 0.5])
    z = rng.standard_normal(count)
    rows = [z, np.sort(z), z.round(), 0 * z, np.exp(90 * z), 1 + 1e-15 * z, 1e-320 * z, 1e307 * z]
    values = np.array([[*rows, np.where(z > z[0], np.nan, z)]])
    assert_allclose(
        chains.quantiles_of(values, levels), np.nanquantile(values, levels, 2), 1e-12, 1e-322
    )
    assert np.isnan(chains.quantiles_of(np.nan * values, levels)).all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_quantiles_change_no_bit_of_the_moments(dtype, monkeypatch):
    monkeypatch.setattr(chains, "_VALUES_PER_CHUNK", 100_000)
    options = {"u": rt.Box(-1, 1), "seed": 0, "keep": 3, "dtype": dtype}
    plain, ranked = (
        rt.sample(random_dmm(m=1), 301, 7001, quantiles=q, **options) for q in ([], [0.5])
    )
    for name in ("mean", "var", "second_moment_high", "paths"):
        assert np.array_equal(getattr(plain, name), getattr(ranked, name))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-4)])
def test_instruction_sets_agree_to_rounding(dtype, tolerance, monkeypatch):
    def paths(isa):
        monkeypatch.setattr(targets, "isa", isa)
        return rt.sample(random_gated(), 20, 99, [1], seed=0, keep=99, dtype=dtype).paths

    for isa in targets.AVAILABLE:
        assert_allclose(paths(isa), paths("baseline"), atol=tolerance)


def test_a_member_is_the_same_in_any_ensemble(isa):
    largest = rt.sample(random_dmm(), 6, 700, seed=5, keep=700).paths
    for size in (7, 9, 17):
        runs = rt.sample(random_dmm(), 6, size, seed=5, keep=size)
        assert np.array_equal(runs.paths, largest[:size])
        assert_allclose(runs.mean, largest[:size].mean(axis=0), atol=1e-14)


@pytest.mark.parametrize("copies", [1, 999])
def test_a_large_mean_costs_no_variance(copies):
    starts = 1e9 + np.repeat([4, 7, 13, 16], copies)[:, None]
    runs = rt.sample(scalar_dmm(1, 0), 2, len(starts), x0=starts)
    assert_allclose(runs.var, 90 * copies / (4 * copies - 1), rtol=1e-8)


def test_without_noise_the_path_is_deterministic():
    runs = rt.sample(scalar_dmm(0.5, 0, x0=8), 3, 50)
    assert runs.mean[:, 0].tolist() == [8, 4, 2, 1]
    assert not runs.var.any()


def test_inputs_pair_with_steps():
    def run(steps, u):
        return rt.sample(ECHO, steps, 2, u, keep=2).paths[..., 1:, 0].tolist()

    assert run(2, [7]) == [[7, 7]] * 2
    assert run(3, [[1], [2], [3]]) == run(3, [1, 2, 3]) == [[1, 2, 3]] * 2
    assert run(3, rt.Signal([0, 5], [1, 2])) == [[1, 2, 2]] * 2
    assert run(2, rt.Signal([0, 1, 2], [[[1], [2], [3]], [[4], [5], [6]]])) == [[1, 2], [4, 5]]
    assert rt.sample(ECHO, 2, 2, rt.Signal([10, 15], [1, 2])).t.tolist() == [10, 15, 20]
    drawn = rt.sample(ECHO, 1, 100_000, rt.Box(2, 8), seed=0)
    assert_allclose([drawn.mean[1, 0], drawn.var[1, 0]], [5, 3], rtol=0.02)


def test_diverged_members_are_counted_and_left_out(isa):
    with pytest.warns(rt.Warning, match="1 of 3 members diverged") as caught:
        runs = rt.sample(scalar_dmm(2, 0), 1100, 3, x0=[[0], [1], [0]], keep=2, quantiles=[1])
    assert len(caught) == 1
    assert (runs.diverged, runs.count[1023], runs.count[1024]) == (1, 3, 2)
    assert runs.mean[-1] == runs.var[-1] == runs.quantiles[0, -1] == 0
    assert np.isnan(runs.paths[1, 1024:]).all()
    assert runs.second_moment[1000] == np.inf
    json.dumps(runs.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("dmm", "samples", "cause"),
    [
        (scalar_dmm(2, 0, x0=1), 5, "5 of 5 members diverged"),
        (scalar_dmm(0.5, 1), 1, "samples=1"),
        (scalar_dmm(0.5, -1, noise="variance"), 5, "negative variance"),
    ],
)
def test_missing_statistics_are_nan_with_one_warning(dmm, samples, cause):
    with pytest.warns(rt.Warning, match=cause) as caught:
        runs = rt.sample(dmm, 1100, samples, quantiles=[0.5])
    assert len(caught) == 1
    assert np.isnan([runs.var[-1, 0], runs.second_moment_high[-1]]).all()
    assert np.isnan(runs.mean[-1, 0]) == np.isnan(runs.quantiles[0, -1, 0]) == (samples > 1)
    assert runs.plot().lines


def test_a_drawn_seed_repeats_the_run_and_results_pickle():
    runs = rt.sample(random_dmm(), 3, 9)
    assert rt.sample(random_dmm(), 3, 9, seed=runs.seed).to_dict() == runs.to_dict()
    assert pickle.loads(pickle.dumps(runs)).to_dict() == runs.to_dict()
    assert rt.sample(random_dmm(), 0, 9, quantiles=[0.5]).quantiles.tolist() == [[[1, 1, 1]]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dmm": random_rnn()}, "rt.simulate runs it"),
        ({"u": None}, "u is needed"),
        ({"u": np.ones((5, 1))}, r"u must have shape \(1,\) or \(4, 1\)"),
        ({"u": rt.Signal([0, 1, 3], [1, 2, 3])}, "evenly spaced"),
        ({"u": rt.Signal([0, 1], [1, 2]), "dmm": ECHO.with_units(time=4)}, "spacing 1.*time is 4"),
        ({"u": rt.Signal([0], [[1, 2]])}, "2 channels"),
        ({"x0": np.ones((2, 1))}, "batch of 2, but samples is 3"),
        ({"x0": [np.nan]}, "x0 must be finite"),
        ({"steps": -1}, "steps must be"),
        ({"samples": 2.5}, "samples must be"),
        ({"keep": 4}, "keep must be"),
        ({"seed": -1}, "seed must be"),
        ({"dtype": "float16"}, "dtype must be"),
        ({"quantiles": [50]}, "quantiles must list"),
        ({"threads": 0}, "threads must be"),
        ({"steps": 10**6, "samples": 10**9, "keep": 10**9}, "would take 8,000,00.*GB"),
        ({"steps": 10**6, "samples": 10**9}, "1.0e.15 sample-steps"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(rt.InputError, match=message):
        rt.sample(**{"dmm": ECHO, "steps": 4, "samples": 3, "u": [1]} | changes)


@pytest.mark.parametrize(("steps", "dtype"), [(100, "float64"), (1000, "float32")])
def test_the_interval_under_heavy_tails(steps, dtype):
    """E x² is 1.62 to the power of the step, while nearly every path decays, or underflows."""
    dmm = linear_dmm([[0.9]], [[0.9]], h=0, x0=[1])
    runs = rt.sample(dmm, steps, 10**7 // steps, seed=0, dtype=dtype)
    assert (runs.second_moment_high >= 1.62 ** np.arange(steps + 1))[5:].all()
    assert runs.second_moment_high[1] < 1.1 * 1.62


@pytest.mark.parametrize(
    ("a", "g", "samples", "widest"),
    [(0.5, 0, 200, 1.5), (0.5, 0.4, 5000, 1.4), (0.5, 0.8, 1000, np.inf), (0, 1.05, 200, np.inf)],
)
def test_the_interval_covers_the_second_moment(a, g, samples, widest):
    truth, dmm = sum((a**2 + g**2) ** k for k in range(40)), linear_dmm([[a]], [[g]])
    runs = [rt.sample(dmm, 40, samples, seed=seed) for seed in range(100)]
    low, high = np.array([(r.second_moment_low[-1], r.second_moment_high[-1]) for r in runs]).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.9
    assert np.sort(high)[90] <= widest * truth


@pytest.mark.parametrize(
    ("a", "g", "h", "samples", "widest"),
    [
        (0.9, 0.9, 0, 1000, np.inf),
        (0, 1.05, 1, 200, np.inf),
        (0.5, 0.8, 1, 1000, np.inf),
        (0.5, 0.4, 1, 5000, 1.1),
    ],
)
def test_light_states_do_not_hide_a_heavy_one(a, g, h, samples, widest):
    A, G, start = np.diag([a] + [0] * 15), np.diag([g] + [0] * 15), [1e-3] + [0] * 15
    dmm, rate = linear_dmm(A, G, [h] + [1] * 15, x0=start), a**2 + g**2
    mean, truth = start[0], start[0] ** 2
    for _ in range(40):
        mean, truth = a * mean, rate * truth + 2 * g * h * mean + h**2
    runs = [rt.sample(dmm, 40, samples, seed=seed) for seed in range(100)]
    low, high = np.array([(r.second_moment_low[-1], r.second_moment_high[-1]) for r in runs]).T
    assert np.mean((low <= truth + 15) & (truth + 15 <= high)) >= 0.9
    assert np.sort(high)[90] <= widest * (truth + 15)


def test_the_interval_has_no_upper_end_once_members_diverge():
    with pytest.warns(rt.Warning, match="diverged"):
        runs = rt.sample(scalar_dmm(1e100, 0), 2, 3, x0=[[0], [0], [1e150]])
    assert runs.second_moment_high[-1] == np.inf
