"""rtsim alone on every workload. Each answer is checked against NumPy or SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import rtsim as rt
from benches.equations import error_of, exact_ends, first_members, loosest_tolerance
from benches.peers.markov import make_transition
from benches.whole_jobs import Stiff
from benches.workloads import ACCURACIES, Integration, integrations, lstm, samplings

SAMPLINGS, INTEGRATIONS = samplings(), integrations()
NUMPY = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "sigmoid": expit,
    "softplus": lambda x: np.logaddexp(x, 0),
}
searches_tolerances = pytest.mark.filterwarnings("ignore::rtsim.Warning")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", SAMPLINGS)
def test_sample(benchmark, tiny, name, dtype):
    work = replace(SAMPLINGS[name], samples=2000, steps=3) if tiny else SAMPLINGS[name]
    mean, var = benchmark(work.prepare(dtype))
    transition, rng = make_transition(work, np.asarray, NUMPY), np.random.default_rng(0)
    x = np.ones((work.model.dim, 2000))
    for _ in range(3):
        centre, std = transition(x)
        x = centre + std * rng.standard_normal(x.shape)
    assert (np.abs(x.mean(axis=1) - mean[3]) < 5 * np.sqrt(var[3] / 1000)).all()
    assert x.var(axis=1) == pytest.approx(var[3], rel=0.25)


@searches_tolerances
@pytest.mark.parametrize("members", [None, 1], ids=["batch", "one"])
@pytest.mark.parametrize("level", ACCURACIES)
@pytest.mark.parametrize("name", INTEGRATIONS)
def test_simulate(benchmark, tiny, name, level, members):
    work = first_members(INTEGRATIONS[name], members or (3 if tiny else None))
    exact = exact_ends(work)
    tolerance = loosest_tolerance(Integration.prepare, work, exact, ACCURACIES[level])
    assert error_of(benchmark(work.prepare(tolerance)), exact) <= ACCURACIES[level]


def test_stiff(benchmark, tiny):
    work = Stiff.drawn(8, 2 if tiny else 256, seed=0)
    found = benchmark(work.accurate(Stiff.with_rtsim))
    assert error_of(found, work.with_lsoda(1e-10)()) <= 2 * ACCURACIES["loose"]


@pytest.mark.parametrize("form", ["factored", "expanded"])
def test_polynomial_field(benchmark, tiny, form):
    rng = np.random.default_rng(0)
    system = rt.embed(lstm(rng, 2 if tiny else 8), rng.standard_normal((4, 2)))
    points = rng.uniform(-1, 1, (1024, system.dim))
    timed = system if form == "factored" else system.replace(output=system.output)
    monomials = (points[0] ** system.exponents.toarray()).prod(axis=1)
    assert benchmark(timed.field, points)[0] == pytest.approx(system.coefficients[0] @ monomials)


def test_embed(benchmark, tiny):
    rng, n = np.random.default_rng(0), 4 if tiny else 64
    net, letters = lstm(rng, n), rng.standard_normal((8, 2))
    ready = benchmark(lambda: rt.simulate(rt.embed(net.replace(), letters), [0, 0], letters[0]))
    assert ready.x.shape == (2, 4 * 8 * n + 3 * n)
