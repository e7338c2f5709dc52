"""The particle filter, against Kalman's on linear models and against a grid on others."""

import json
import warnings

import numpy as np
import pytest
import scipy.stats
import torch

import rtsim as rt
from tests.support import linear_dmm, scalar_dmm

A, B = np.array([[0.9, 0.2], [-0.1, 0.8]]), np.array([[0.0], [0.5]])
C, STD, SENSOR = np.array([[1.0, 0.0], [1.0, 1.0]]), np.array([0.2, 0.3]), np.array([0.5, 0.7])
MODEL = linear_dmm(np.hstack([A, B]), h=STD, emission=rt.MLP([C]), x0=[1, -1])


def record(rows, seed=0, missing=0.2):
    rng = np.random.default_rng(seed)
    u = rng.standard_normal((rows, 1))
    (x,) = rt.sample(MODEL, rows - 1, 2, u[:-1], seed=seed, keep=1).paths
    y = x @ C.T + SENSOR * rng.standard_normal((rows, 2))
    y[rng.random(y.shape) < missing] = np.nan
    return u, y


def kalman(u, y, Q=None, D=0 * B, start_std=0.0, sensor=SENSOR):
    mean, P, total, means, variances = MODEL.x0, start_std**2 * np.eye(2), 0, [], []
    for row, measured in zip(u, y, strict=True):
        if (seen := ~np.isnan(measured)).any():
            H, innovation = C[seen], (measured - C @ mean - D @ row)[seen]
            S = H @ P @ H.T + np.diag(sensor[seen] ** 2)
            total += scipy.stats.multivariate_normal.logpdf(innovation, cov=S)
            gain = P @ H.T @ np.linalg.inv(S)
            mean, P = mean + gain @ innovation, P - gain @ H @ P
        means.append(mean)
        variances.append(P.diagonal())
        mean, P = A @ mean + B @ row, A @ P @ A.T + (np.diag(STD**2) if Q is None else Q)
    return total, np.array(means), np.array(variances)


def assert_matches(found, expected):
    total, means, variances = expected
    estimate = found.log_likelihood
    assert abs(estimate.value - total) < estimate.high - estimate.low < 1
    np.testing.assert_allclose(found.mean, means, atol=0.05)
    np.testing.assert_allclose(found.var, variances, rtol=0.25, atol=1e-12)


@pytest.mark.parametrize("start_std", [0, 1])
def test_it_matches_kalman_with_gaps(isa, start_std):
    u, y = record(60)
    y[20:30] = np.nan
    x0 = rt.Gaussian(MODEL.x0, start_std) if start_std else None
    found = rt.particle_filter(
        MODEL, u, y, measurement_noise=SENSOR, particles=20_001, x0=x0, seed=1
    )
    assert_matches(found, kalman(u, y, start_std=start_std))
    np.testing.assert_allclose(found.y, found.mean @ C.T, atol=1e-12)


def test_correlated_noise_and_feedthrough():
    G, D = np.array([[0.3, 0.0], [0.2, 0.1]]), np.array([[0.5], [0.0]])
    a, b, c, d, g = map(torch.tensor, (A, B, C, D, G))
    model = rt.from_torch(
        lambda x, u: x @ a.T + u @ b.T + torch.randn_like(x) @ g.T,
        states=2,
        inputs=1,
        emission=lambda x, u: x @ c.T + u @ d.T,
        x0=MODEL.x0,
    )
    u, y = record(40)
    y += u @ D.T
    found = rt.particle_filter(model, u, y, measurement_noise=SENSOR, particles=30_000, seed=2)
    assert_matches(found, kalman(u, y, G @ G.T, D))


def test_units_and_times_change_only_the_densitys_scale():
    u, y = record(30, missing=0)
    y[1::2] = np.nan
    plain = rt.particle_filter(MODEL, u, y, measurement_noise=SENSOR, seed=3)
    scale, t = np.array([100, 0.5]), 7 + 0.25 * np.arange(30)
    found = rt.particle_filter(
        MODEL.with_units(u=(3, 2), y=([5, 6], scale), time=0.25),
        rt.Signal(t, 3 + 2 * u),
        rt.Signal(t[::2], ([5, 6] + scale * y)[::2]),
        measurement_noise=scale * SENSOR,
        seed=3,
    )
    shifted = plain.log_likelihood.value - 15 * np.log(scale).sum()
    assert found.log_likelihood.value == pytest.approx(shifted, abs=1e-8)
    np.testing.assert_allclose(found.mean, plain.mean[::2], atol=1e-9)
    np.testing.assert_allclose(found.y_var, scale**2 * plain.y_var[::2], atol=1e-9)
    assert np.array_equal(found.t, t[::2])


@pytest.mark.parametrize(("rows", "particles"), [(30, 2000), (300, 500)])
def test_the_interval_covers_the_likelihood(rows, particles):
    u, y = record(rows)
    total = kalman(u, y)[0]
    with warnings.catch_warnings(action="ignore"):
        estimates = [
            rt.particle_filter(
                MODEL, u, y, measurement_noise=SENSOR, particles=particles, seed=seed
            ).log_likelihood
            for seed in range(100)
        ]
    assert sum(own.low <= total <= own.high for own in estimates) >= 90
    widths = np.median([own.high - own.low for own in estimates])
    assert widths < 6 * np.std([own.value for own in estimates])


def test_a_bistable_model_matches_a_filter_on_a_grid():
    model = rt.DMM(rt.MLP([[[2.0]]], output="tanh"), rt.MLP([[[0.0]]], [[0.5]]))
    (x,) = rt.sample(model, 49, 2, seed=0, keep=1).paths
    y = x[:, 0] + np.random.default_rng(0).standard_normal(50)
    grid = np.linspace(-5, 5, 501)
    moves, mass = (
        0.02 * scipy.stats.norm.pdf(grid[:, None], np.tanh(2 * grid), 0.5),
        np.eye(501)[250],
    )
    total, means = 0, []
    for measured in y:
        mass = mass * scipy.stats.norm.pdf(measured, grid)
        total, mass = total + np.log(mass.sum()), mass / mass.sum()
        means.append(mass @ grid)
        mass = moves @ mass
    found = rt.particle_filter(model, None, y, measurement_noise=1, particles=20_000, seed=0)
    assert found.log_likelihood.value == pytest.approx(total, abs=0.15)
    np.testing.assert_allclose(found.mean[:, 0], means, atol=0.05)


def test_a_model_without_noise_has_an_exact_likelihood():
    y = np.array([1.1, np.nan, 0.2])
    found = rt.particle_filter(scalar_dmm(0.5, 0, x0=1), None, y, measurement_noise=0.1)
    exact = scipy.stats.norm.logpdf([1.1, 0.2], [1, 0.25], 0.1).sum()
    assert list(vars(found.log_likelihood).values()) == pytest.approx([exact] * 3, abs=1e-6)


@pytest.mark.parametrize("outlier", [30, 1e6])
def test_a_collapse_is_reported_and_its_interval_still_holds(outlier):
    u, y = record(20)
    y[12, 0] = outlier
    with pytest.warns(rt.Warning, match="collapsed.*first at t = 12"):
        found = rt.particle_filter(MODEL, u, y, measurement_noise=SENSOR, seed=0)
    assert found.collapsed
    assert found.log_likelihood.low <= kalman(u, y)[0] <= found.log_likelihood.high
    assert np.isfinite(found.mean).all()


def test_particles_that_fail_get_no_weight():
    model = rt.DMM(rt.MLP([[[0.0]]]), rt.MLP([[[1.0]]], [[1.0]]), noise="variance")
    with pytest.warns(rt.Warning, match="met a negative variance"):
        found = rt.particle_filter(model, None, [0, np.nan, np.nan], measurement_noise=1, seed=0)
    alive = scipy.stats.norm.logcdf(1) + scipy.stats.norm.logpdf(0)
    assert found.log_likelihood.value == pytest.approx(alive, abs=0.03)
    with pytest.raises(rt.InputError, match="No particle is left at step 2"):
        rt.particle_filter(scalar_dmm(1e200, 0, x0=1), None, [1, np.nan, 1], measurement_noise=1)


def test_a_seed_repeats_and_the_result_is_plain_data():
    u, y = record(10)
    first = rt.particle_filter(MODEL, u, y, measurement_noise=1)
    again = rt.particle_filter(MODEL, u, y, measurement_noise=1, seed=first.seed)
    assert json.dumps(first.to_dict(), allow_nan=False) == json.dumps(again.to_dict())
    assert {"t", "mean_1", "y_var_0", "measured_1"} <= set(first.to_pandas())
    assert first.plot().has_data()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"measurement_noise": 0}, "must be positive"),
        ({"measurement_noise": [1, 2, 3]}, "measurement_noise"),
        ({"particles": 3}, "particles"),
        ({"x0": "fit"}, "Gaussian"),
        ({"u": np.zeros((5, 1))}, "10 rows, but u has 5"),
        ({"u": rt.Box(0, 1)}, "the one input"),
        ({"y": np.full((10, 2), np.inf)}, "y"),
        ({"model": rt.ODERNN([[1.0]])}, "discretize"),
    ],
)
def test_bad_input_is_refused(changes, cause):
    u, y = record(10)
    with pytest.raises(rt.InputError, match=cause):
        rt.particle_filter(**{"model": MODEL, "u": u, "y": y, "measurement_noise": 1} | changes)
