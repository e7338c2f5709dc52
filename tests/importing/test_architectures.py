"""Published and textbook models, as their authors write them, through every verb."""

import pickle
import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.integrate import solve_ivp

import rtsim as rt
from tests.importing.architectures import cases

CASES = {case.name: case for case in cases()}
SDE_STEP = 0.1


def of_kind(*kinds):
    names = [name for name, case in CASES.items() if case.options["kind"] in kinds]
    return pytest.mark.parametrize("name", names)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each has been through a file."""
    found = {}
    for name, case in CASES.items():
        path = tmp_path_factory.mktemp("model") / "model.npz"
        rt.save(rt.from_torch(case.module, **case.options), path)
        model = rt.load(path)
        found[name] = rt.discretize(model, SDE_STEP) if case.options["kind"] == "sde" else model
    return found


def reference(name, x, u, t=0.0):
    x, u = (torch.tensor(np.atleast_2d(part)) for part in (x, u))
    return CASES[name].reference(x, u, torch.tensor(t, dtype=torch.float64)).detach().numpy()


def start_and_input(model, name, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(0.5, 1.0, model.dim), rng.uniform(0.2, 0.6, CASES[name].options["inputs"])


def held(u):
    return u if u.size else None


@of_kind("ode")
@pytest.mark.parametrize("method", ["auto", "dopri5", "vern8", "radau", "taylor"])
def test_an_ode_follows_scipy_on_the_module(models, name, method):
    if (name, method) == ("tanks", "taylor"):
        with pytest.raises(rt.InputError, match="has a kink"):
            rt.simulate(models[name], [0, 1], 1.0, method=method)
        return
    x0, u = start_and_input(models[name], name)
    t = np.linspace(0.5, 2.5, 5)
    expected = solve_ivp(
        lambda time, x: reference(name, x, u, time)[0],
        t[[0, -1]], x0, "DOP853", t, rtol=1e-11, atol=1e-12,
    )  # fmt: skip
    found = rt.simulate(models[name], t, held(u), x0=x0, method=method, rtol=1e-10, atol=1e-11)
    assert_allclose(found.x, expected.y.T, rtol=1e-7, atol=1e-8)


@of_kind("map")
def test_a_map_follows_the_module(models, name):
    x, u = start_and_input(models[name], name)
    u = np.random.default_rng(1).normal(size=(6, u.size))
    found = rt.sample(models[name], 6, 2, u if u.size else None, x0=x, keep=1)
    for step in range(6):
        if output := CASES[name].output:
            y = output(torch.tensor(x[None]), torch.tensor(u[step, None])).detach()
            assert_allclose(found.y_mean[step], y[0], atol=1e-13)
        x = reference(name, x, u[step])[0]
        assert_allclose(found.paths[0, step + 1], x, atol=1e-13)


@of_kind("dmm", "sde")
def test_three_steps_have_the_module_s_distribution(models, name):
    x0, u = start_and_input(models[name], name)
    found = rt.sample(models[name], 3, 20_000, held(u), x0=x0, keep=20_000, seed=0).paths[:, -1]
    torch.manual_seed(0)
    expected = np.tile(x0, (20_000, 1))
    for _ in range(3):
        expected = reference(name, expected, np.tile(u, (20_000, 1)))
    # Sums and differences of entries show a wrong correlation.
    directions = np.r_[np.eye(len(x0)), np.random.default_rng(0).normal(size=(4, len(x0)))]
    for direction in directions:
        assert stats.ks_2samp(found @ direction, expected @ direction).pvalue > 1e-4


@of_kind("dmm", "sde")
def test_splitting_agrees_with_counting(models, name):
    x0, u = start_and_input(models[name], name)
    paths = rt.sample(models[name], 5, 100_000, held(u), x0=x0, keep=100_000, seed=1).paths
    level = np.quantile(paths[:, :, -1].max(axis=1), 0.99)
    event = rt.Exceeds(level, np.eye(len(x0))[-1])
    found = rt.escape_probability(models[name], 5, event, held(u), x0=x0, seed=0)
    assert found.low < 0.0115
    assert found.high > 0.0085


@of_kind("ode", "map", "dmm", "sde")
def test_a_study_ends_in_a_verdict(models, name):
    model = pickle.loads(pickle.dumps(models[name]))
    x0, u = start_and_input(model, name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rt.Warning)
        study = rt.study(model, held(u), x0=x0, steps=200, samples=64, seed=0)
    if name in ("elman", "stacked gru", "noisy sensor", "forced"):
        assert study.verdict == "stable"
    elif name in ("pets", "bicycle"):
        assert study.verdict != "stable"
    assert study.verdict in str(study)


@of_kind("ode", "map", "dmm")
def test_saving_changes_nothing(models, name):
    case = CASES[name]
    fresh = rt.from_torch(case.module, **case.options)
    assert list(fresh.parameters) == list(models[name].parameters)
    x0, u = start_and_input(fresh, name)
    if case.options["kind"] == "ode":
        paths = [rt.simulate(m, [0, 1], held(u), x0=x0).x for m in (fresh, models[name])]
    else:
        paths = [
            rt.sample(m, 4, 9, held(u), x0=x0, keep=9, seed=0).paths for m in (fresh, models[name])
        ]
    assert_array_equal(*paths)
