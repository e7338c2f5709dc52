"""`sample`, `escape_probability` and `study` on a card, against the CPU and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import rtsim as rt
from rtsim._simulate import sampling_job
from rtsim._simulate.cuda import sampler, splitter
from rtsim._stability import splitting
from tests.support import every_model, random_dmm, random_gated, random_mlp, scalar_dmm

FIELDS = ("paths", "mean", "var", "y_mean", "y_var", "second_moment_high", "quantiles", "count")


def wide_dmm(n, hidden, m=0, outputs=0):
    rng = np.random.default_rng(0)
    return rt.DMM(
        random_mlp(rng, [n + m, *hidden, n]),
        random_mlp(rng, [n + m, 19, n], "relu", "softplus", gain=0.3),
        emission=random_mlp(rng, [n, 40, outputs]) if outputs else None,
    )


MODELS = {
    "narrow": lambda: every_model()["dmm"],
    "gated": random_gated,
    "wide": lambda: wide_dmm(13, [50, 21], 1, 3),
    "more_columns_than_lanes": lambda: wide_dmm(37, [45], 1),
    "in_scratch": lambda: wide_dmm(222, [301], 1, 2),
}


def assert_same_on_both(tolerance, *arguments, **options):
    wanted, found = (rt.sample(*arguments, **options, device=name) for name in ("cpu", "cuda"))
    for name in FIELDS:
        assert_allclose(
            getattr(found, name), getattr(wanted, name), tolerance, tolerance, True, name
        )
    return found


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 2e-4)])
@pytest.mark.parametrize("name", MODELS)
def test_paths_and_statistics_are_the_cpus(card, name, dtype, tolerance):
    dmm, rng = MODELS[name](), np.random.default_rng(0)
    options = {"seed": 2**63 + 5, "dtype": dtype, "keep": 41, "quantiles": [0.1, 0.5]}
    each = rt.Signal(np.arange(3) * (dmm._units.time or 1), rng.standard_normal((77, 3, 1)))
    assert_same_on_both(tolerance, dmm, 11, 77, rt.Uniform(-1, 2), rt.Gaussian(1, 0.5), **options)
    assert_same_on_both(tolerance, dmm, 5, 77, each, rng.standard_normal((77, dmm.dim)), **options)
    assert_same_on_both(tolerance, dmm, 0, 41, [1], **options)


@pytest.mark.parametrize("u", [rt.Uniform(-1, 1), np.linspace(0, 1, 23)])
def test_pieces_change_no_path_and_spans_of_steps_no_bit(card, monkeypatch, u):
    def run(**options):
        return rt.sample(dmm, 23, 1300, u, starts, seed=0, keep=700, device="cuda", **options)

    dmm, starts = MODELS["narrow"](), np.random.default_rng(0).standard_normal((1300, 3))
    monkeypatch.setattr(sampler, "_MOST_SCRATCH_BYTES", 7)
    whole = run()
    monkeypatch.setattr(sampling_job, "_VALUES_PER_CHUNK", 40_000)
    assert np.array_equal(run(quantiles=[0.5]).var, whole.var)
    monkeypatch.setattr(sampler, "MOST_PIECE_BYTES", 80_000)
    assert run().to_dict() == whole.to_dict()
    monkeypatch.setattr(sampler, "WORK_PER_STEP", 1)
    parts = run()
    assert np.array_equal(parts.paths, whole.paths)
    assert_allclose(parts.var, whole.var, 1e-12)


def test_a_seed_repeats_bit_for_bit(gpu):
    for dmm in (random_dmm(m=1), MODELS["wide"]()):
        first, *others = (
            rt.sample(dmm, 50, 1_000_003, [1], seed=0, threads=threads, device="cuda").to_dict()
            for threads in (1, 1, 7)
        )
        assert others == [first] * 2


def test_the_closed_form_variance_from_a_billion_steps(gpu):
    runs = rt.sample(scalar_dmm(0.9, 1), 10, 10**8, seed=0, device="cuda")
    assert_allclose(runs.var[:, 0], (1 - 0.81 ** np.arange(11)) / 0.19, 5 * np.sqrt(2e-8))
    assert runs.count.tolist() == [10**8] * 11


def test_memory_does_not_grow_with_the_samples(host):
    peaks = []
    for samples in (2000, 20_000):
        host.most_bytes = 0
        rt.sample(scalar_dmm(0.5, 1), 9, samples, device="cuda")
        peaks.append(host.most_bytes)
    assert peaks[0] == peaks[1]


def test_a_large_mean_costs_no_variance_and_no_noise_gives_none(card):
    starts = 1e9 + np.repeat([4, 7, 13, 16], 999)[:, None]
    runs = rt.sample(scalar_dmm(1, 0), 2, len(starts), x0=starts, device="cuda")
    assert_allclose(runs.var, 90 * 999 / (4 * 999 - 1), rtol=1e-8)
    assert not rt.sample(scalar_dmm(0.3, 0, x0=8), 30, 5000, device="cuda").var.any()


def test_diverged_members_are_counted_and_left_out(card, monkeypatch):
    monkeypatch.setattr(sampler, "MOST_PIECE_BYTES", 50_000)
    starts = np.resize([1, 0, 1e-30, 0, 0], 70)[:, None]
    with pytest.warns(rt.Warning, match="14 of 70 members diverged, the first at step 1024"):
        runs = rt.sample(scalar_dmm(2, 0), 1100, 70, x0=starts, keep=2, device="cuda")
    assert (runs.count[1023], runs.count[1024], runs.second_moment[1000]) == (70, 56, np.inf)
    assert runs.mean[-1] == pytest.approx(1e-30 * 2.0**1000 * 2.0**100 / 4)
    assert np.isnan(runs.paths[0, 1024:]).all()


def test_a_negative_variance_is_named(card):
    with pytest.warns(rt.Warning, match="45 members met a negative variance"):
        runs = rt.sample(scalar_dmm(0.5, -1, noise="variance"), 3, 45, device="cuda")
    assert np.isnan(runs.mean[1:]).all()


def test_the_closed_form_probability_of_escape(card):
    found = rt.escape_probability(
        scalar_dmm(0, 1), 3, rt.Exceeds(5.5, [1]), seed=0, runs=12, device="cuda"
    )
    assert found.low < 3 * norm.sf(5.5) < found.high < 2.5 * found.low


@pytest.mark.parametrize(("name", "level"), [("narrow", 8), ("wide", 5.5)])
def test_splitting_takes_the_cpus_draws(card, name, level, monkeypatch):
    monkeypatch.setattr(splitter, "MOST_BYTES_AT_ONCE", 1_000_000)
    monkeypatch.setattr(splitting, "MOVES", 4)
    monkeypatch.setattr(splitting, "_PATHS", 4 * splitting.CHAINS)
    monkeypatch.setattr(splitting, "_MOST_TEMPERED", 1)
    arguments = MODELS[name](), 2, rt.Exceeds(level), rt.Uniform(0, 1), rt.Gaussian(0, 0.1)
    wanted, found = (
        rt.escape_probability(*arguments, seed=1, runs=8, device=name) for name in ("cpu", "cuda")
    )
    assert 1e-11 < wanted.value < 1e-3
    assert_allclose([found.low, found.high], [wanted.low, wanted.high], 1e-9)


def test_the_worst_input_in_a_box(card):
    dmm = rt.DMM(rt.MLP([[[0, 1]]]), rt.MLP([[[0, 0]]], [[1]]))
    found = rt.escape_probability(
        dmm, 1, rt.Exceeds(4, [1]), rt.Box(-1, 1), seed=0, runs=8, device="cuda"
    )
    assert found.worst_input.tolist() == [[1]]
    assert found.low < norm.sf(3) < found.high


def test_a_study_and_a_sweep_that_compiles_once(card):
    def study(gain, device):
        return rt.study(scalar_dmm(gain, 0.3), steps=9, samples=99, seed=0, device=device)

    found, wanted = study(0.5, "cuda"), study(0.5, "cpu")
    assert (found.verdict, found.basis, found.lyapunov) == ("stable", "proof", wanted.lyapunov)
    assert_allclose(found.ensemble.var, wanted.ensemble.var, 1e-12)

    grid, options = {"gain": [0.3, 0.6, 1.2]}, {"steps": 9, "samples": 99, "seed": 0, "threads": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(card, "load", lambda text: pytest.fail("new weights were compiled"))
        on_cpu, on_card = (
            rt.sweep(lambda gain: scalar_dmm(gain, 0.3), grid, device=name, **options).to_pandas()
            for name in ("cpu", "cuda")
        )
    assert list(on_card["verdict"]) == ["stable", "stable", "unstable"]
    assert_allclose(on_card["y_var"], on_cpu["y_var"], 1e-12)


def test_a_loop_with_sensor_noise_and_parameters_by_member(card):
    controller = rt.MLP([np.ones((1, 3))], output="tanh")
    loop = rt.feedback(rt.random_dmm(2, inputs=1, seed=0), controller, sensor_noise=0.2)
    values = {"controller.weights.0": np.random.default_rng(0).normal(size=(77, 1, 3))}
    options = {"seed": 0, "keep": 41, "quantiles": [0.5], "parameters": values}
    assert_same_on_both(1e-11, loop, 7, 77, 0.3, **options)
    arguments = loop, 5, rt.Leaves(rt.Box(-2.5, 2.5)), 0.3
    wanted, found = (rt.escape_probability(*arguments, seed=0, device=d) for d in ("cpu", "cuda"))
    assert max(wanted.low, found.low) < min(wanted.high, found.high)
