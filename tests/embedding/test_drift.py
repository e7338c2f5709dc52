"""By default no embedding drifts, and neither does a reduced one."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rtsim as rt
from tests.support import TIGHT, random_rnn

SINK = rt.embed(rt.ODERNN([[-1]], x0=[30]))
# x' = tanh(u - x), twice over. It rises to 10 within 1e-8, and then sinh x decays.
TWINS = rt.ODERNN(np.full((2, 2), -0.5), [[1], [1]], C=[1, 0])
PULSE = rt.Signal([0, 10], [20, 0])


def sunk(x, t):
    return np.arcsinh(np.sinh(x) * np.exp(-t))


def test_each_member_stays_a_lift_if_it_starts_as_one():
    starts = np.vstack([SINK.lift([[30], [12]]), [[0.5, 0]]])
    with pytest.warns(rt.Warning, match="drift"):
        run = rt.simulate(SINK, [0, 30], x0=starts)
    assert_allclose(run.y[:2, -1, 0], sunk([30, 12], 30), 1e-6, 1e-9)
    # Off the lifted states, v' = -(1 - v^2) v still holds.
    assert run.y[2, -1, 0] == pytest.approx(np.arctanh(0.5), rel=1e-7)
    assert rt.simulate(SINK, [0, 30], x0=starts, relift=True).y[2, -1, 0] == 0


def test_a_stop_reads_the_lifted_state():
    run = rt.simulate(SINK, [0, 20, 40], stop=rt.Exceeds(-0.5, [1, 0]))
    assert_allclose(run.stop_x, [-0.5, np.arctanh(0.5)], 1e-9)
    assert sunk(30, run.stop_time) == pytest.approx(np.arctanh(0.5), rel=1e-6)
    assert (np.isnan(run.x[2]).all(), run.drift) == (True, 0)


def test_units_and_a_letter_for_each_member():
    net = random_rnn().with_units(u=(1, 2), y=(3, 4), time=5)
    letters = np.array([[1, 0], [-2, 3], [0, 1]])
    u, system = rt.Signal([0, 2], letters[[[0, 1], [2, 0]]]), rt.embed(net, letters)
    found, raw = (rt.simulate(system, [0, 3, 6], u, relift=r, **TIGHT) for r in (None, False))
    assert_allclose(found.x, raw.x, atol=1e-10)
    assert_allclose(found.y, raw.y, atol=1e-10)


def test_a_reduced_embedding_survives_saving_units_and_a_second_reduction(tmp_path):
    small = rt.reduce(rt.embed(TWINS, [0, 20, 3]), seed=0).model
    rt.save(small, tmp_path / "model")
    smaller = rt.reduce(small, [0, 20], seed=0).model
    assert (small.dim, smaller.dim) == (4, 2)
    copies = (
        rt.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(small)),
        small.with_units(time=1),
    )
    for model in (small, smaller, *copies):
        assert rt.simulate(model, [0, 25], PULSE).y[-1, 0] == pytest.approx(sunk(10, 15), rel=1e-6)


def test_a_reduced_embedding_goes_on_from_where_it_stopped():
    small = rt.reduce(rt.embed(TWINS, [0, 20]), seed=0).model
    top = rt.simulate(small, [0, 10], [20]).x[-1]
    for run in (
        rt.simulate(small, [0, 15], [0], top),
        rt.simulate(small.replace(x0=top), [0, 15], [0]),
    ):
        assert run.y[-1, 0] == pytest.approx(sunk(10, 15), rel=1e-6)


def test_a_reduction_that_drops_a_state_of_the_network():
    """Only tanh of the second state matters, and that rounds to 1."""
    net = rt.ODERNN([[0, 1], [0, -1]], C=[1, 0], x0=[0, 30])
    small = rt.reduce(rt.embed(net), seed=0).model
    assert rt.simulate(small, [0, 40]).y[-1, 0] == pytest.approx(30 - sunk(30, 40), rel=1e-7)


def test_other_coefficients_end_the_link_to_the_network():
    small = rt.reduce(rt.embed(TWINS, [0, 1]), seed=0).model
    faster = small.replace(coefficients=[2 * matrix for matrix in small.coefficients])
    assert type(faster) is rt.PolynomialSystem
    assert_allclose(
        rt.simulate(faster, [0, 1], [1]).x, rt.simulate(small, [0, 2], [1]).x, atol=1e-7
    )
    assert small.parameters.keys() == faster.parameters.keys()
