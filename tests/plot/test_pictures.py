from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose

import rtsim as rt
from tests.support import linear_dmm, random_rnn, scalar_system

DMM = linear_dmm([[0.5, 0.3], [-0.3, 0.5]], x0=[3, 4])


@pytest.fixture(scope="module")
def study():
    return rt.study(DMM, steps=20, samples=200, seed=0)


def line(ax, label):
    (found,) = (own for own in ax.lines if own.get_label().startswith(label))
    return np.array(found.get_data())


def test_a_fan_under_measurements(ax, study):
    assert study.plot(ax, measured=np.ones((20, 2))) is ax
    labels = [text.get_text() for text in ax.get_legend().texts]
    assert labels == ["mean", "5% to 95%", "25% to 75%", "measured"]
    assert_allclose(line(ax, "measured")[1], [1] * 20 + [np.nan])


def test_phase_portraits(ax, study):
    runs = rt.sample(DMM, 9, 99, keep=3, seed=0)
    rt.plot.phase_portrait(runs, (1, 0), equilibria=study.equilibria, ax=ax)
    assert_allclose(line(ax, "paths"), runs.paths[0].T[::-1])
    assert_allclose(line(ax, "attracting"), 0, atol=1e-9)
    ax.clear()
    run = rt.simulate(random_rnn(m=0), np.arange(9))
    assert_allclose(line(rt.plot.phase_portrait(run, ax=ax), "paths"), run.x.T[:2])
    with pytest.raises(rt.InputError, match="states must be"):
        rt.plot.phase_portrait(run, (0, 5), ax=ax)


def test_moment_growth_shows_the_bound(ax, study):
    rt.plot.moment_growth(study, ax=ax)
    assert_allclose(line(ax, "sample")[1], study.ensemble.second_moment)
    assert_allclose(line(ax, "proved")[1], study.certificate.moment_bound)


@pytest.mark.filterwarnings("ignore::rtsim.Warning")
@pytest.mark.parametrize("dmm", [linear_dmm([[0]], h=0), linear_dmm([[1e9]], x0=[1])])
def test_moments_that_vanish_or_overflow(ax, dmm):
    found = rt.study(dmm, samples=9, seed=0)
    assert rt.plot.moment_growth(found, ax=ax) is ax
    assert "<img" in found._repr_html_()


def test_a_map_shows_each_cells_shares(ax):
    verdicts, bases = ["stable"] * 3 + ["unstable", None], ["proof"] * 3 + ["estimate", None]
    table = pd.DataFrame(
        {"a": [2, 2, 2, 2, 1], "$b^$": r"$\bad$", "verdict": verdicts, "basis": bases}
    )
    rt.plot.stability_map(table, "a", "$b^$", ax=ax)
    boxes = {own.get_label(): own.get_paths()[0].get_extents() for own in ax.collections}
    assert list(boxes) == ["stable, proved", "unstable, estimated", "error"]
    assert_allclose([box.width / boxes["error"].width for box in boxes.values()], [0.75, 0.25, 1])
    assert boxes["error"].x0 < 0 < boxes["error"].x1
    with pytest.raises(rt.InputError, match="has no 'c'"):
        rt.plot.stability_map(table, "a", "c", ax=ax)


def test_one_axis_gives_the_growth_rates(ax):
    found = rt.sweep(DMM, {"gain": [0, 1, 2]}, steps=5, samples=9, seed=0)
    found.plot(ax)
    assert_allclose(line(ax, "unstable").ravel(), [2, np.log(4 * 0.34)], atol=1e-3)
    assert "<table" in found._repr_html_()


@pytest.mark.filterwarnings("ignore::rtsim.Warning")
def test_drift(ax):
    system = rt.embed(random_rnn(m=0), None)
    run = rt.simulate(system, np.linspace(0, 9, 30), rtol=1e-5, relift=False)
    drawn = rt.plot.drift(system, run, ax=ax).lines[0].get_ydata()
    assert run.drift / 10 < drawn.max() < 10 * run.drift


def test_sparsity(ax):
    rt.plot.sparsity(scalar_system(1, 0, 2, 3), ax=ax)
    assert [own.get_label() for own in ax.lines] == ["degree 0: 1", "degree 2: 1", "degree 3: 1"]
    ax.clear()
    system = rt.embed(random_rnn(), [[0, 1], [1, 0]])
    dots = sum(len(own.get_xdata()) for own in rt.plot.sparsity(system, 1, ax=ax).lines)
    assert dots == system.coefficients[1].count_nonzero()


@pytest.mark.parametrize(("degrees", "states"), [(7, 1), (9, 1), (14, 3), (15, 1), (60, 1500)])
def test_degrees_have_their_own_colours_and_labels_their_own_room(ax, degrees, states):
    exponents = scipy.sparse.kron(np.arange(1, degrees + 1)[:, None], scipy.sparse.eye(states))
    field = scipy.sparse.hstack([scipy.sparse.eye(states)] * degrees)
    system = rt.PolynomialSystem([field], exponents.astype(int))
    ax.figure.set_size_inches(5, 3.5)
    rt.plot.sparsity(system, ax=ax).figure.draw_without_rendering()
    assert len({to_hex(dots.get_color()) for dots in ax.lines}) == degrees
    texts = [ax.xaxis.label, ax.yaxis.label, *(ax.get_legend().texts if ax.get_legend() else [])]
    for axis in (ax.xaxis, ax.yaxis, *(bar.yaxis for bar in ax.child_axes)):
        low, high = sorted(axis.get_view_interval())
        ticks = zip(axis.get_ticklabels(), axis.get_ticklocs(), strict=True)
        texts += [text for text, place in ticks if low <= place <= high]
    boxes = [text.get_window_extent() for text in texts]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
