import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LogNorm, to_rgba
from numpy.testing import assert_allclose
from scipy import stats

import rtsim as rt
from tests.support import linear_dmm


def colours_at(ax, *places):
    """Of the rendered pixels."""
    (canvas := FigureCanvasAgg(ax.figure)).draw()
    x, y = ax.transData.transform(places).astype(int).T
    return np.asarray(canvas.buffer_rgba())[::-1][y, x] / 255


def legend(ax):
    return {patch.get_label(): patch.get_facecolor() for patch in ax.get_legend().legend_handles}


def white_noise(mean, std):
    if mean > 1 and std > 1:
        raise ValueError("not this one")
    return rt.DMM(rt.MLP([[[0]]], [[mean]]), rt.MLP([[[0]]], [[std]]))


def test_an_escape_probability_on_a_log_scale(ax):
    grid, event = {"mean": [0, 2], "std": [0.1, 1, 2]}, rt.Exceeds(4, weights=[1])
    found = rt.sweep(white_noise, grid, escape=event, floor=1e-6, steps=1, samples=9, seed=0)
    assert found.plot(ax, column="escape") is ax
    scale, key = ax.images[0], legend(ax)
    assert isinstance(scale.norm, LogNorm)
    expected = [
        *scale.to_rgba(stats.norm.sf([4, 2, 2])),
        key["below the floor, 1e-06"],
        key["error"],
    ]
    assert_allclose(colours_at(ax, (0, 1), (1, 1), (0, 2), (1, 0), (1, 2)), expected, atol=0.05)


def test_whatever_is_no_number_has_its_own_colour(ax):
    values = [0, np.inf, -np.inf, np.nan, np.nan, 1e-320, 1e308]
    table = pd.DataFrame({"a": [*"abcdefg"], "$v^$": values, "error": [None] * 4 + ["!"] * 3})
    key = legend(rt.plot.value_map(table, "$v^$", "a", ax=ax))
    seen = colours_at(ax, *[(i, 0) for i in range(7)])
    names = ["zero", "infinite", "minus infinity", "no value", "error"]
    assert_allclose(seen[:5], [key[name] for name in names], atol=0.01)
    assert len(np.unique(seen, axis=0)) == 7


def test_a_cell_of_many_points_hides_no_extreme(ax):
    table = pd.DataFrame({"a": [1] * 500 + [2], "b": [1] * 500 + [2], "rmse": 2.0})
    table.loc[[7, 99], "rmse"] = 1, 3
    scale = rt.plot.value_map(table, "rmse", "a", "b", ax=ax).images[0]
    seen = colours_at(ax, (-0.47, 0), (0, 0), (0.47, 0), (1, 1), (1, 0))
    assert_allclose(seen, [*scale.to_rgba(np.array([1.0, 2, 3, 2])), to_rgba("white")], atol=0.01)


@pytest.mark.parametrize(
    ("values", "options", "ends"),
    [
        ([-1, 3], {}, (-3, 3)),
        ([0, 0], {}, (-1, 1)),
        ([4, 4], {"log": True}, (2, 6)),
        ([1, 9], {"limits": (2, 5)}, (2, 5)),
    ],
)
def test_the_ends_of_the_scale(ax, values, options, ends):
    table = pd.DataFrame({"a": ["p", "q"], "v": values})
    assert rt.plot.value_map(table, "v", "a", ax=ax, **options).images[0].get_clim() == ends


def test_one_axis_gives_a_curve(ax):
    """x+ = gain x / 2 from 1, without noise."""
    found = rt.sweep(linear_dmm([[0.5]], h=0, x0=[1]), {"gain": [1.5, 0, 1]}, steps=2, samples=9)
    curve, zeros = found.plot(ax, column="second_moment", log=True).lines
    assert_allclose(curve.get_data(), [[0, 1, 1.5], [np.nan, 0.5**4, 0.75**4]])
    assert (zeros.get_label(), *zeros.get_xdata(), ax.get_yscale()) == ("zero", 0, "log")
    for options, message in (
        ({"column": "y_maen"}, "Did you mean 'y_mean'"),
        ({"column": "verdict"}, "holds no numbers"),
        ({"column": ["y_mean"]}, "must be a name"),
        ({"log": True}, "log needs a column"),
    ):
        with pytest.raises(rt.InputError, match=message):
            found.plot(ax, **options)
    with pytest.raises(rt.InputError, match="limits must increase"):
        rt.plot.value_map(found, "y_mean", log=True, limits=(0, 1), ax=ax)
