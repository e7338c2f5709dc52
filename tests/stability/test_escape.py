import numpy as np
import pytest
from scipy import stats

import rtsim as rt
from tests.support import case_model, linear_dmm, load_cases, scalar_dmm

CASES = load_cases("stability")


def assert_near(found, truth):
    assert found.value == pytest.approx(truth, rel=0.25)
    assert found.low / 1.1 < truth < 1.1 * found.high < 2 * truth


@pytest.mark.parametrize("name", ["ar1_escape_1e-6", "ar1_escape_1e-9"])
def test_known_probabilities(name, isa):
    model, known = case_model(CASES[name]), CASES[name]["truth"]["escape"]
    found = rt.escape_probability(model, known["horizon"], rt.Exceeds(known["radius"]), seed=0)
    assert_near(found, known["probability"])


def test_intervals_cover_the_truth():
    model, event = scalar_dmm(0, 1), rt.Exceeds(5.5, [1])
    found = [rt.escape_probability(model, 5, event, seed=seed) for seed in range(200)]
    assert np.mean([e.low <= 5 * stats.norm.sf(5.5) <= e.high for e in found]) >= 0.9


def test_an_output_in_the_users_units_with_a_random_start():
    model = linear_dmm([[0.6, 1]], h=0.8, emission=rt.MLP([[[-1]]])).with_units((1, 2), (10, 3))
    event = rt.Exceeds(22, [1], of="output")
    found = rt.escape_probability(model, 1, event, [3], rt.Gaussian(0, 1), seed=0)
    assert_near(found, stats.norm.sf(5))


def test_the_norm_a_variance_and_a_box():
    plane = linear_dmm(np.zeros((2, 2)), h=4, noise="variance")
    assert_near(rt.escape_probability(plane, 3, rt.Exceeds(12), seed=0), 3 * np.exp(-18))
    adder = linear_dmm([[1, 1]], h=0)
    found = rt.escape_probability(adder, 4, rt.Exceeds(3.9, [1]), rt.Box(0, 1), seed=0)
    assert_near(found, 0.1**4 / 24)


def test_a_start_near_the_level_does_not_draw_the_clones():
    # The first step is certain, and nearer the level than the second is likely to be.
    delay = linear_dmm([[0, 1], [0, 0]], h=[0, 1], x0=[0, 4.9])
    assert_near(rt.escape_probability(delay, 2, rt.Exceeds(5, [1, 0]), seed=0), stats.norm.sf(5))


def test_common_certain_and_impossible_events():
    common = rt.escape_probability(scalar_dmm(0, 1), 1, rt.Exceeds(1), seed=0)
    assert common.low < 2 * stats.norm.sf(1) < common.high < common.low + 0.01
    assert (
        rt.escape_probability(scalar_dmm(2, 0, x0=1), 2000, rt.Exceeds(1e200), runs=8).low > 0.999
    )
    with pytest.warns(rt.Warning, match="No path reached"):
        never = rt.escape_probability(scalar_dmm(0.5, 0, x0=3), 9, rt.Exceeds(2))
    assert never.value == never.low == 0 < never.high < 1e-4
    assert 0 < rt.escape_probability(scalar_dmm(0, 1), 2, rt.Exceeds(99), seed=0).high < 1e-40


def test_a_negative_variance_is_reported():
    with pytest.warns(rt.Warning, match="negative variance"):
        rt.escape_probability(linear_dmm(0.5, 1, noise="variance"), 9, rt.Exceeds(9), seed=0)


def test_threads_change_no_bit():
    run = lambda **options: rt.escape_probability(scalar_dmm(0.5, 1), 9, rt.Exceeds(5), **options)  # noqa: E731
    assert run(seed=1, threads=1) == run(seed=1, threads=3) != run(seed=2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"event": 3}, "event must be an rt.Exceeds"),
        ({"event": rt.Exceeds(1, [1, 2])}, "2 weights, but the model has 1 state"),
        ({"steps": 0}, "steps must be"),
        ({"steps": 10**12}, "lower steps"),
        ({"x0": [[0], [1]]}, "x0 must not be a batch"),
        ({"dmm": rt.ODERNN([[1]])}, "rt.discretize"),
    ],
)
def test_bad_input(changes, message):
    arguments = {"dmm": scalar_dmm(0.5, 1), "steps": 5, "event": rt.Exceeds(1)} | changes
    with pytest.raises(rt.InputError, match=message):
        rt.escape_probability(**arguments)
