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


def test_the_norm_a_variance_and_uniform_draws():
    plane = linear_dmm(np.zeros((2, 2)), h=4, noise="variance")
    assert_near(rt.escape_probability(plane, 3, rt.Exceeds(12), seed=0), 3 * np.exp(-18))
    adder = linear_dmm([[1, 1]], h=0)
    found = rt.escape_probability(adder, 4, rt.Exceeds(3.9, [1]), rt.Uniform(0, 1), seed=0)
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


def two_routes(level, edge):
    """y = relu(x) + 100 relu(-x - edge) for white x. The slope leads to the less likely route."""
    emission = rt.MLP([[[1], [-1]], [[1, 100]]], [[0, -edge], [0]])
    truth = stats.norm.sf(level) + stats.norm.sf(edge + level / 100)
    return scalar_dmm(0, 1, emission=emission), 1, rt.Exceeds(level, [1], of="output"), truth


def hidden_trigger(level, edge, steps):
    """x1 is white, and x2+ = 100 relu(x1 - edge) + noise. The event reads x2 alone."""
    x, normal = np.linspace(edge, edge + 4, 400_001), stats.norm
    each = np.trapezoid(normal.pdf(x) * normal.sf(level - 100 * (x - edge)), x)
    each += normal.cdf(edge) * normal.sf(level)
    mean = rt.MLP([[[1, 0]], [[0], [100]]], [[-edge], [0, 0]])
    model = rt.DMM(mean, rt.MLP([np.zeros((2, 2))], [[1, 1]]))
    return (
        model,
        steps,
        rt.Exceeds(level, [0, 1]),
        1 - normal.cdf(level) * (1 - each) ** (steps - 1),
    )


@pytest.mark.parametrize(
    ("case", "seeds"),
    [
        (two_routes(7, 5), 20),
        (two_routes(5, 5.05), 20),
        (hidden_trigger(6, 4.5, 3), 10),
        (hidden_trigger(8, 5.5, 20), 2),
    ],
    ids=["a likelier route", "two alike", "a short trigger", "a long trigger"],
)
def test_routes_that_the_slope_does_not_show(case, seeds):
    *arguments, truth = case
    found = [rt.escape_probability(*arguments, seed=seed) for seed in range(seeds)]
    assert sum(e.low <= truth <= e.high for e in found) >= int(0.85 * seeds)
    assert all(truth / 3 < e.low and e.high < 3 * truth for e in found)


def test_an_escape_behind_a_dead_zone():
    white = scalar_dmm(0, 1, emission=rt.MLP([[[1]], [[1]]], [[-5], [0]]))
    found = rt.escape_probability(white, 1, rt.Exceeds(0.5, [1], of="output"), seed=0)
    assert_near(found, stats.norm.sf(5.5))


def test_a_list_means_any_event():
    either = [rt.Exceeds(4, [1]), rt.Exceeds(4.2, [-1])]
    found = rt.escape_probability(scalar_dmm(0, 1), 1, either, seed=0)
    assert_near(found, stats.norm.sf(4) + stats.norm.sf(4.2))
    # The events differ in their units, and the second state never moves.
    model = linear_dmm(np.zeros((3, 3)), h=[1, 0, 1e-6])
    events = [rt.Exceeds(6, [1, 0, 0]), rt.Exceeds(1e-9, [0, 1, 0]), rt.Exceeds(5e-6, [0, 0, 1])]
    assert_near(rt.escape_probability(model, 1, events, seed=0), stats.norm.sf([5, 6]).sum())


def test_the_floor_is_an_upper_bound():
    white, event = scalar_dmm(0, 1), rt.Exceeds(9, [1])
    found = rt.escape_probability(white, 1, event, seed=0)
    assert (found.value, found.low, found.high, found.below_floor) == (0, 0, 1e-12, True)
    assert repr(found) == "below the floor of 1e-12"
    assert_near(rt.escape_probability(white, 1, event, floor=1e-40, seed=0), stats.norm.sf(9))
    assert_near(rt.escape_probability(white, 1, rt.Exceeds(6.9, [1]), seed=0), stats.norm.sf(6.9))
    assert rt.escape_probability(*two_routes(12, 9)[:3], seed=0).below_floor


def test_a_box_is_any_input():
    """Held at 1, the input takes x to 10. White input within the box keeps it near 0."""
    slow, event = linear_dmm([[0.99, 0.1]], h=0.01), rt.Exceeds(5, [1])
    found = rt.escape_probability(slow, 100, event, rt.Box(-1, 1), seed=0)
    assert found.value > 0.99
    assert "search" in repr(found)
    drawn = rt.escape_probability(slow, 100, event, rt.Uniform(-1, 1), floor=1e-6, seed=0)
    assert drawn.below_floor
    assert drawn.worst_input is None


def test_a_held_corner_is_not_displaced_by_chance():
    for seed in range(4):
        event, box = rt.Exceeds(6, [1]), rt.Box(0, 1)
        found = rt.escape_probability(linear_dmm([[0, 1]]), 2, event, box, seed=seed)
        assert (found.worst_input == 1).all()


def test_the_worst_input_may_resonate():
    c, s = 0.95 * np.cos(0.5), 0.95 * np.sin(0.5)
    spring = linear_dmm([[c, -s, 0.2], [s, c, 0]], h=0.1).with_units(u=(10, 2))
    event, in_phase = rt.Exceeds(3.7, [1, 0]), 10 + 2 * np.sign(np.cos(0.5 * np.arange(60)))[::-1]
    found = rt.escape_probability(spring, 60, event, rt.Box(8, 12), seed=0)
    assert found.high > rt.escape_probability(spring, 60, event, in_phase, seed=1).low > 1e-6
    assert (found.worst_input.min(), found.worst_input.max()) == (8, 12)
    assert_near(rt.escape_probability(spring, 60, event, found.worst_input, seed=2), found.value)


def test_the_worst_input_may_lie_inside_the_box_or_set_the_noise():
    bump = rt.MLP([[[0, 1]] * 3, [[20, -40, 20]]], [[-0.27, -0.37, -0.47], [0]])
    model, event = rt.DMM(bump, rt.MLP([[[0, 0]]], [[1]])), rt.Exceeds(7, [1])
    found = rt.escape_probability(model, 5, event, rt.Box(0, 1), seed=0)
    assert_near(found, 5 * stats.norm.sf(5))
    loud = linear_dmm([[0, 0]], [[0, -0.4]], h=1)
    assert_near(rt.escape_probability(loud, 5, event, rt.Box(-1, 1), seed=0), 5 * stats.norm.sf(5))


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
        ({"event": []}, "or a list of them"),
        ({"event": [rt.Exceeds([1, 2])]}, "with one level"),
        ({"floor": 0}, "floor must be"),
        ({"floor": 1}, "floor must be"),
        ({"u": rt.Uniform(0, 1)}, "no input"),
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
