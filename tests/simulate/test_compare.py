from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rtsim as rt
from tests.support import random_dmm, random_lstm, random_rnn, scalar_dmm

LAG = rt.ODERNN([[-1]], [[1]], activation="identity")


def test_rmse_is_that_of_the_noise_free_run():
    fit = rt.compare(scalar_dmm(0.5, 1, x0=8), None, [8, 4 + 3, 2, 1 - 4], seed=0)
    assert fit.y[:, 0].tolist() == [8, 4, 2, 1]
    assert fit.rmse == pytest.approx([2.5])
    assert fit.coverage.tolist() == [0.5]


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_the_band_covers_the_models_own_data(level):
    dmm = random_dmm(m=1, outputs=2).with_units(y=(3, 2))
    u = np.sin(np.arange(2000) / 9)
    y = 3 + 2 * dmm.emission(rt.sample(dmm, 2000, 2, u, seed=1, keep=1).paths[0])
    fit = rt.compare(dmm, u, y, level=level, seed=2)
    assert_allclose(fit.coverage, level, atol=0.04)
    assert len(fit.plot().collections) == 2


def test_a_continuous_model_is_read_at_the_signals_times():
    t = np.array([0, 0.5, 2])
    exact = 1 - np.exp(-t)
    for u, y in ((rt.Signal(t, [1, 1, 1]), exact + 0.25), ([1], rt.Signal(t, exact - 0.25))):
        fit = rt.compare(LAG, u, y)
        assert fit.rmse == pytest.approx([0.25])
        assert fit.coverage is None


def test_rmse_does_not_overflow():
    fit = rt.compare(scalar_dmm(0, 0), None, [3e200, 4e200])
    assert fit.rmse == pytest.approx([5e200 / np.sqrt(2)])


def test_a_diverging_run_warns_once():
    with pytest.warns(rt.Warning, match="diverged at row 1024") as caught:
        assert np.isnan(rt.compare(scalar_dmm(2, 0, x0=1), None, np.zeros(1100)).rmse)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((LAG, [1], [0, 1]), "needs times"),
        ((LAG, rt.Signal([0, 1], [1, 1]), [0, 1, 2]), "y has 3 rows, but u has 2"),
        ((random_dmm(1, 1), np.ones(9), np.ones(5)), "y has 5 rows, but u has 9"),
        ((random_dmm(1, 1), rt.Signal([0, 1], [1, 1]), rt.Signal([2, 3], [1, 1])), "u serves only"),
        ((random_dmm(1, 1), rt.Box(0, 1), np.ones(5)), "the one input"),
        ((random_dmm(), None, np.ones(5)), r"y must have shape \(rows, 3\)"),
        ((random_dmm(1), None, [1, np.inf]), "y must be finite"),
        ((random_dmm(1), None, [np.nan]), "no measurement"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(rt.InputError, match=message):
        rt.compare(*arguments)


def record(model, start, rows=60):
    """An input, and the noise-free outputs from `start`."""
    u = rt.Signal(np.arange(rows) / 4, np.sin(np.arange(rows) * [[1], [0.3]]).T[:, : model._inputs])
    return u, rt.compare(model, u, np.zeros((rows, model._outputs)), x0=start, seed=0).y


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("build", [random_rnn, random_lstm, partial(random_dmm, m=1, outputs=2)])
def test_a_start_is_recovered(build, seed):
    model = build(n=2, seed=seed).with_units(y=(5, 0.01))
    start = model.x0 + np.random.default_rng(seed).standard_normal(model.dim)
    u, y = record(model, start)
    fit = rt.compare(model, u, y, x0="fit", seed=0)
    assert (fit.rmse < 1e-4 * rt.compare(model, u, y, seed=0).rmse).all()
    assert fit.x0 == pytest.approx(start, abs=1e-2)
    assert "fitted to the first 20" in repr(fit)


def test_only_the_first_rows_are_read_and_a_hidden_state_stays():
    model = rt.ODERNN(-np.eye(2), C=[1, 0], activation="identity", x0=[0, 7])
    t = np.arange(30) / 10
    y = rt.Signal(t, np.where(t < 0.45, 3 * np.exp(-t), 100))
    assert rt.compare(model, None, y, x0="fit", fit_rows=5).x0 == pytest.approx([3, 7])


def test_an_embedding_is_fitted_in_its_networks_state():
    net, t = random_rnn(n=2, m=0), np.arange(30) / 10
    y = rt.Signal(t, rt.simulate(net, t, x0=[1, -1]).y)
    assert rt.compare(rt.embed(net, None), None, y, x0="fit").x0 == pytest.approx([1, -1])


def test_measurement_noise_widens_the_band():
    dmm = scalar_dmm(0, 0.3).with_units(y=(1, 10))
    fit = rt.compare(dmm, None, np.zeros(50), measurement_noise=4, seed=0)
    assert np.mean(fit.high[1:] - 1) == pytest.approx(1.644854 * 5, rel=0.01)
    assert fit.high[0] - 1 == pytest.approx(1.644854 * 4, rel=0.07)
    y = rt.Signal(np.arange(4), [0, 1, -1.9, 2])
    fit = rt.compare(rt.ODERNN([[-1]]), None, y, level=0.95, measurement_noise=1)
    assert (fit.coverage, fit.high[0]) == (0.75, pytest.approx(1.959964))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x0": "best"}, "'fit'"),
        ({"fit_rows": 3}, "without x0='fit'"),
        ({"x0": "fit", "fit_rows": 6}, "from 1 to 5"),
        ({"measurement_noise": -1}, "negative"),
        ({"measurement_noise": [1, 2]}, "shape"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(rt.InputError, match=message):
        rt.compare(scalar_dmm(0.5, 1), None, np.zeros(5), **options)


def test_a_model_without_noise_has_no_band():
    halving, y = scalar_dmm(0.5, 0, x0=1), [1, 0.5, 0.3]
    fit = rt.compare(halving, None, y, seed=0)
    assert (fit.coverage, fit.low, fit.level) == (None, None, None)
    assert rt.compare(halving, None, y, measurement_noise=0.1, seed=0).coverage == [1]
    assert rt.compare(halving, None, y, x0=rt.Gaussian(1, 1), seed=0).coverage == [1]
