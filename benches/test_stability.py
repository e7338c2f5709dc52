"""Verdicts, proofs and rare events. Times are set against two million plain samples."""

import numpy as np
import pytest

import rtsim as rt
from benches.boundary import boundary_models
from benches.timing import seconds
from benches.whole_jobs import studies
from tests.stability.test_escape import hidden_trigger, two_routes
from tests.support import case_model, load_cases
from tests.tanks import needs_real, tank_model_in_volts

pytestmark = pytest.mark.filterwarnings("ignore::rtsim.Warning")


@pytest.fixture
def against_sampling(benchmark, tiny):
    def measure(run, model, steps, u=None):
        found = benchmark.pedantic(run, warmup_rounds=1)
        plain = seconds(lambda: rt.sample(model, steps, 2000 if tiny else 2_000_000, u))
        share = benchmark.extra_info["share of plain sampling"] = seconds(run) / plain
        print(f"\n{share:.2f} of the time of plain sampling")
        assert tiny or share < 1
        return found

    return measure


@needs_real
@pytest.mark.parametrize("name", ["tanks_dmm", "tanks_gated_dmm"])
def test_default_study(against_sampling, name):
    model, u = tank_model_in_volts(name), rt.Box(0.4, 6.5)
    assert against_sampling(lambda: rt.study(model, u, seed=0), model, 200, u).verdict == "stable"


def test_small_studies(benchmark):
    found = benchmark(studies()["24 small DMMs"])
    assert {(study.verdict, study.basis) for study in found} == {("stable", "proof")}


@pytest.mark.parametrize("name", ["ar1_escape_1e-6", "ar1_escape_1e-9"])
def test_escape_probability(against_sampling, tiny, name):
    case = load_cases("stability")[name]
    model, known = case_model(case), case["truth"]["escape"]
    steps, truth = known["horizon"], known["probability"]

    def run(seed=0):
        return rt.escape_probability(model, steps, rt.Exceeds(known["radius"]), seed=seed)

    found = [against_sampling(run, model, steps), *map(run, range(1, 1 if tiny else 200))]
    error = max(abs(estimate.value / truth - 1) for estimate in found)
    coverage = np.mean([estimate.low <= truth <= estimate.high for estimate in found])
    print(f"worst error {error:.0%}, coverage {coverage:.1%}")
    assert error < 0.25
    assert tiny or coverage >= 0.9


@pytest.mark.parametrize(
    "case",
    [two_routes(7, 5), two_routes(5, 5), hidden_trigger(8, 5.5, 20), hidden_trigger(5.5, 5.4, 10)],
    ids=["a likelier route", "two alike", "a trigger", "a trigger and a rival"],
)
def test_hidden_routes(tiny, case):
    *arguments, truth = case
    found = [rt.escape_probability(*arguments, seed=seed) for seed in range(1 if tiny else 100)]
    coverage = np.mean([estimate.low <= truth <= estimate.high for estimate in found])
    highest = max(estimate.high for estimate in found) / truth
    print(f"truth {truth:.2g}, coverage {coverage:.0%}, highest end {highest:.2f} times the truth")
    assert highest < 100
    assert tiny or coverage >= 0.9


@pytest.mark.parametrize(("low", "high"), [(0.8, 0.97), (1.03, 1.2)], ids=["stable", "unstable"])
def test_boundary_models(benchmark, tiny, low, high):
    rates, models = zip(*boundary_models(2 if tiny else 120, low, high), strict=True)
    found = benchmark.pedantic(lambda: [rt.study(model, samples=1000, seed=0) for model in models])
    proved = np.mean([study.basis == "proof" for study in found])
    errors = abs(np.array([study.far_field.value for study in found]) - np.log(rates))
    gaps = np.quantile(errors, [0.5, 0.95], method="higher").round(4)
    print(f"\n{proved:.1%} proved; median and 95% gap of the far field from NumPy's {gaps}")
    assert {study.verdict for study in found} == {"stable" if high < 1 else "unstable"}
    assert tiny or low > 1 or proved >= 0.85
