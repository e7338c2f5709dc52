import numpy as np
import pytest
from numpy.testing import assert_allclose

import rtsim as rt
from rtsim._graph.functions import ACTIVATIONS as TABLE
from tests.support import ACTIVATIONS


def apply(activation, x):
    return rt.MLP([[[1]]], output=activation)(np.asarray(x, float)[:, None])[:, 0]


@pytest.mark.parametrize("name", TABLE)
def test_agrees_with_numpy(name, isa):
    x = np.concatenate([np.linspace(-30, 30, 1001), [-700, 700, 1e-20, -1e-20]])
    assert_allclose(apply(name, x), ACTIVATIONS[name](x), rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("activation", [*TABLE, rt.Activation([1, 0, -2], 0)], ids=str)
def test_nan_passes_through_and_spares_its_neighbours(activation, isa):
    found = apply(activation, [0.5, np.nan, -0.5])
    assert np.isnan(found[1])
    assert np.array_equal(found[[0, 2]], apply(activation, [0.5, -0.5]))


def test_extreme_arguments(isa):
    expected = [1000, 4.248354255292e-18, 21.000000000758]
    assert_allclose(apply("softplus", [1000, -40, 21]), expected, rtol=1e-12)
    assert apply("sigmoid", [-1000, 1000]).tolist() == [0, 1]
    assert apply("tanh", [1000, 1e-20, -np.inf]).tolist() == [1, 1e-20, -1]
    assert apply("exp", [-1000, 1000]).tolist() == [0, np.inf]


@pytest.mark.parametrize(
    ("P", "at_zero", "closed_form"),
    [
        ([1, 0, -4], 0, lambda x: np.tanh(2 * x) / 2),
        ([0, 1, -1], 0.2, lambda x: 1 / (1 + 4 * np.exp(-x))),
        ([0, -2], 3, lambda x: 3 * np.exp(-2 * x)),
        ([2], 1, lambda x: 1 + 2 * x),
        ([0, 1, -1], 1, np.ones_like),
    ],
)
def test_own_activation_matches_its_closed_form(P, at_zero, closed_form):
    x = np.linspace(-40, 40, 642)
    assert_allclose(apply(rt.Activation(P, at_zero), x), closed_form(x), rtol=1e-13, atol=1e-15)


def test_own_activation_is_nan_past_a_pole():
    tan, x = rt.Activation([1, 0, 1], 0), np.linspace(-1.5, 1.5, 100)
    assert_allclose(apply(tan, x), np.tan(x), rtol=1e-13)
    assert np.isnan(apply(tan, [1.6, -2])).all()
