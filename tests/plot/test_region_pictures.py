from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim.plot._bounds import limit_text
from tests.plot.test_pictures import line
from tests.support import formula_ode, linear_dmm, linear_ode, random_rnn, scipy_states


def labels(ax):
    return [text.get_text() for text in ax.get_legend().texts]


def test_starts_take_the_tint_of_their_attractor(ax):
    """The sign of the last state decides the end."""
    model = formula_ode(lambda a, b, c: [-a, -b, c - c * c * c], 3)
    found = rt.attractors(model, rt.Box([-1, -1, -1], [1, 1, 3]), starts=400, seed=0)
    rt.plot.attractors(found, ax, states=(2, 0))
    (starts,), (larger, smaller, _) = ax.collections, ax.lines
    assert_allclose([larger.get_xydata(), smaller.get_xydata()], [[[1, 0]], [[-1, 0]]], atol=1e-6)
    is_positive = starts.get_offsets()[:, 0] > 0
    assert larger.get_label() == f"equilibrium: {is_positive.mean():.1%}"
    full = np.where(is_positive[:, None], to_rgb(larger.get_color()), to_rgb(smaller.get_color()))
    assert_allclose(1 - starts.get_facecolors()[:, :3], 0.4 * (1 - full), atol=1e-9)
    for states in ((1, 1), (0, 3), (0,)):
        with pytest.raises(rt.InputError, match="states must"):
            rt.plot.attractors(found, ax, states=states)


def test_a_cycle_is_a_closed_curve(ax):
    """The unit circle, once in 2π."""
    model = formula_ode(lambda a, b: [a - b - a * (a * a + b * b), a + b - b * (a * a + b * b)], 2)
    rt.attractors(model, rt.Box(-2, 2), starts=20, seed=0).plot(ax)
    curve = line(ax, "cycle of period 6.283: 100%")
    assert_allclose(np.hypot(*curve), 1, atol=1e-3)
    assert_allclose(np.ptp(np.unwrap(np.arctan2(*curve))), 2 * np.pi)


def test_escapes_alone(ax):
    rt.attractors(linear_dmm([[2]]), rt.Box(1, 2), starts=20, seed=0).plot(ax)
    assert labels(ax) == ["escape: 100%", "region"]


def test_a_curve_with_two_folds(ax):
    """x' = u + x - x³ rests where u = x³ - x, and attracts where 3 x² > 1."""
    rt.equilibria(formula_ode(lambda x, u: [u + x - x * x * x], 1, 1), rt.Box(-1, 1)).plot(ax)
    for label, sign in (("attracting", 1), ("repelling or marginal", -1)):
        u, x = (curve := line(ax, label))[:, np.isfinite(curve[0])]
        assert_allclose(u, x**3 - x, atol=0.01)
        assert (sign * (3 * x**2 - 1) > -0.1).all()
        assert np.ptp(x) > 1
    assert_allclose(np.abs(line(ax, "fold")), [[2 / 27**0.5] * 2, [3**-0.5] * 2], atol=1e-4)


def test_a_curve_along_one_of_two_inputs(ax):
    found = rt.equilibria(linear_dmm([[0.5, 0, 1, 3], [0, 0, 0, -1]]), rt.Box([0, 0], [2, 4]))
    u, y = line(rt.plot.steady_states(found, ax, input=1), "attracting")
    assert_allclose([u.min(), u.max(), *y], [0, 4, *(2 + 6 * u)], atol=1e-9)


def test_no_steady_state(ax):
    rt.equilibria(formula_ode(lambda x, u: [u + x * x], 1, 1), rt.Box(1, 2)).plot(ax)
    assert ax.texts[0].get_text() == "No equilibrium was found."


def test_a_slice_shows_the_set_that_it_is_given(ax):
    """An ellipsoid with a different axis for each state, off the region's centre."""
    centre, axes = np.array([1.0, 2, 3]), np.array([0.5, 0.1, 2])
    found = SimpleNamespace(
        model=linear_dmm(np.eye(3) / 2), u=None, holds=True, share=0.1, region=rt.Box(-4, 6)
    )
    found.equilibrium, found.contains = centre, lambda x: (((x - centre) / axes) ** 2).sum(-1) < 1
    (image,) = rt.plot.basin(found, ax, states=(2, 0)).images
    rows, columns = np.nonzero(~image.get_array().mask)
    left, right, bottom, top = image.get_extent()
    across = left + (right - left) * (columns + 0.5) / image.get_array().shape[1]
    up = bottom + (top - bottom) * (rows + 0.5) / image.get_array().shape[0]
    assert_allclose([across.min(), across.max(), up.min(), up.max()], [1, 5, 0.5, 1.5], atol=0.03)
    assert_allclose(line(ax, "equilibrium").ravel(), [3, 1])


def test_a_basin_on_a_line(ax):
    """x' = x³ - x, in units of 2 seconds, converges from -1 to 1."""
    model = formula_ode(lambda x: [x * x * x - x], 1).with_units(time=2)
    rt.basin(model, rt.Box(-2, 2)).plot(ax)
    edges = np.vstack([path.vertices for path in ax.collections[0].get_paths()])[:, 0]
    assert -1 < edges.min() < -0.9
    assert 0.9 < edges.max() < 1
    x, velocity = max(ax.lines, key=lambda drawn: len(drawn.get_xdata())).get_data()
    assert_allclose(velocity, (x**3 - x) / 2, atol=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        linear_ode(np.eye(2)),
        linear_dmm(1e9 * np.eye(3)),
        formula_ode(lambda a, b: [1 + a * a, -b], 2),
    ],
)
def test_a_basin_without_a_proof(ax, model):
    rt.basin(model, rt.Box(-1, 1)).plot(ax)
    assert "no start is proved\nto converge" in labels(ax)
    assert not ax.images
    assert_allclose(ax.get_xlim(), [-1.1, 1.1])


def test_bounds_in_the_users_units(ax):
    """x+ = -x / 2 + u stays within ±2, which takes an input that alternates."""
    model = linear_dmm([[-0.5, 1]]).with_units((3, 2), (10, 5), 4)
    rt.output_bounds(model, rt.Box(1, 5)).plot(ax)
    for name, side, limit in (("highest", "upper", 20), ("lowest", "lower", 0)):
        t, y = line(ax, name)
        assert_allclose(np.diff(t), 4)
        assert_allclose(
            [y[0], y[-1], line(ax, f"proved {side}")[1, 0]], [10, limit, limit], atol=0.1
        )
    for strip in ax.child_axes:
        assert strip.texts[0].get_text() == "u0: 1 to 5"
        assert_allclose(np.abs(np.diff(strip.lines[0].get_ydata()[-6:-1])), 1)
    with pytest.raises(rt.InputError, match="output must be"):
        rt.plot.output_bounds(rt.output_bounds(model, rt.Box(1, 5)), ax, output=1)


def test_bounds_without_a_proof(ax):
    rt.output_bounds(linear_dmm([[3, 1]]), rt.Box(-1, 1)).plot(ax)
    assert labels(ax)[2:] == ["no upper limit proved", "no lower limit proved"]
    assert np.nanmax(line(ax, "highest")[1]) > 1e6


def drawn_run(ax, model, signal, output=0):
    zeros = np.zeros(model._outputs)
    ends = {"low": zeros, "high": zeros, "attained": (zeros, zeros)}
    found = SimpleNamespace(model=model, x0=model.x0, witnesses=[signal] * 2 * len(zeros), **ends)
    return line(rt.plot.output_bounds(found, ax, output=output), "highest")


def test_a_flows_run_follows_its_input(ax):
    net, signal = (
        random_rnn(),
        rt.Signal([0, 1, 1.3, 2, 5], [[1, 0], [1, 0], [-1, 2], [0, 0], [9, 9]]),
    )
    t, y = drawn_run(ax, net, signal, output=1)
    assert (t[0], t[-1]) == (0, 5)
    assert_allclose(y[::20], scipy_states(net, t[::20], signal, net.x0) @ net.C[1] - 1, atol=1e-4)


def test_a_stiff_run(ax):
    t, y = drawn_run(ax, linear_ode([[-1e7]], B=[[1e7]]), rt.Signal([0, 1, 2], [3, -1, -1]))
    assert_allclose(y[1:], np.where(t[1:] <= 1, 3, -1), atol=1e-4)


def test_a_run_that_slides(ax):
    """x' = u - sign(x) comes to rest on the jump."""
    model = formula_ode(lambda x, u: [u - (2 * x.map("step") - 1)], 1, 1, x0=[1])
    t, y = drawn_run(ax, model, rt.Signal([0, 4], [0.5, 0.5]))
    assert_allclose(y, np.maximum(1 - t / 2, 0), atol=1e-3)


def test_printed_limits_are_rounded_outwards():
    shown = [
        limit_text(limit, sign) for limit in (1.00001, -2.99999, 0.5, np.inf) for sign in (-1, 1)
    ]
    assert shown == ["1", "1.001", "-3", "-2.999", "0.5", "0.5", "none", "none"]
