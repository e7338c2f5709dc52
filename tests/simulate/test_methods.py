import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import rtsim as rt
from rtsim._simulate import methods
from tests.support import ACTIVATIONS, TIGHT, random_lstm, random_rnn, scalar_system, scipy_states

SIGNAL = rt.Signal([0, 0.4, 0.7, 1.1], [[1, 0], [-1, 0.5], [-1, 0.5], [0, -1]])
KINKED = {"relu", "leaky_relu", "elu", "selu", "abs"}
ANALYTIC = sorted(set(ACTIVATIONS) - KINKED)
ROTATION = rt.ODERNN([[0, 1], [-1, 0]], activation="identity", x0=[0, 1], C=[1, 0])
CLOSED_FORMS = {
    "logistic": (scalar_system(0, 1, -1, x0=[0.1]), lambda t: 1 / (1 + 9 * np.exp(-t))),
    "cubic": (scalar_system(0, 0, 0, -1, x0=[2]), lambda t: (0.25 + 2 * t) ** -0.5),
    "tanh": (rt.ODERNN([[-1]], x0=[3]), lambda t: np.arcsinh(np.sinh(3) * np.exp(-t))),
    "exp": (rt.ODERNN([[-1]], activation="exp"), np.log1p),
    "rotation": (ROTATION, np.sin),
}
every_method = pytest.mark.parametrize("method", methods.METHODS)


@every_method
@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_error_stays_within_a_small_multiple_of_the_tolerance(name, method):
    (model, exact), t = CLOSED_FORMS[name], np.linspace(0, 6, 301)
    for tolerance in 10.0 ** -np.arange(3, 13):
        run = rt.simulate(model, t, rtol=tolerance, atol=tolerance, method=method)
        multiple = np.abs(run.y[:, 0] - exact(t)) / (tolerance * (1 + np.abs(exact(t))))
        assert multiple[-1] < 3
        # Between its steps, dopri5 has only an interpolant of order 4.
        assert multiple.max() < (30 if method == "dopri5" else 5)


@pytest.mark.parametrize(("method", "order"), [("dopri5", 5), ("vern8", 8)])
def test_runge_kutta_order(method, order):
    """Switches of an unused input fix the step; errors are taken at and between them."""
    model, exact = CLOSED_FORMS["tanh"]

    def errors(steps):
        u = rt.Signal(np.linspace(0, 6, steps + 1), np.arange(steps + 1))
        t = np.linspace(0, 6, 3 * steps + 1)
        run = rt.simulate(model.replace(B=[0]), t, u, rtol=1, atol=1, method=method)
        assert run.steps == steps
        error = np.abs(run.y[:, 0] - exact(t))
        return np.array([error[::3].max(), error.max()])

    coarse = 12 if order == 8 else 48
    assert (np.log2(errors(coarse) / errors(2 * coarse)) > order - 0.5).all()


@pytest.mark.parametrize("order", [5, 7, 11])
def test_taylor_order(order, monkeypatch):
    monkeypatch.setattr(methods, "taylor_order", lambda _: order)
    runs = [
        rt.simulate(ROTATION, [0, 60], rtol=0, atol=atol, method="taylor") for atol in (1e-6, 1e-11)
    ]
    errors = [np.linalg.norm(run.x[-1] - [np.sin(60), np.cos(60)]) for run in runs]
    slope = np.log(errors[0] / errors[1]) / np.log(runs[1].steps / runs[0].steps)
    assert slope == pytest.approx(order, rel=0.1)


@pytest.mark.parametrize("activation", ANALYTIC)
def test_taylor_takes_every_analytic_activation(activation, isa):
    gates = [activation, "sigmoid", activation, "tanh", activation]
    t = np.linspace(0, 0.5, 4)
    for net in (random_rnn(activation=activation), random_lstm(activations=gates)):
        net = net.replace(x0=net.x0 / 4)
        run = rt.simulate(net, t, SIGNAL, method="taylor", **TIGHT)
        assert_allclose(run.x, scipy_states(net, t, SIGNAL, net.x0), atol=1e-10)
        # A wrong recurrence would still converge, but at a low order.
        assert run.steps < 25


@pytest.mark.parametrize("activation", sorted(KINKED))
def test_taylor_refuses_a_kink_and_auto_avoids_it(activation):
    net = random_rnn(activation=activation)
    with pytest.raises(rt.InputError, match=f"{activation} has a kink"):
        rt.simulate(net, [0, 1], SIGNAL, method="taylor")
    assert rt.simulate(net, [0, 1], SIGNAL, np.eye(5), rtol=1e-13, atol=1e-14).method == "vern8"


@every_method
@pytest.mark.parametrize("tolerance", [1e-4, 1e-8, 1e-12])
def test_no_step_leaps_over_a_bump(tolerance, method):
    """x' = tanh(s - 100) - tanh(s - 110) with s' = 1 is flat at both ends."""
    A = [[0, 0, 0], [1, 0, 0], [1, 0, 0]]
    net = rt.ODERNN(A, C=[0, 1, -1], bias=[50, -100, -110])
    run = rt.simulate(net, [0, 1000], rtol=tolerance, atol=tolerance, method=method)
    # The output is the difference of two states near 900.
    assert run.y[-1, 0] == pytest.approx(20, abs=5 * 900 * tolerance)


@every_method
@pytest.mark.parametrize("gain", [3, 100])
def test_a_steep_transition_is_resolved_wherever_it_falls(gain, method):
    """x' = tanh(gain s) with s' = 1."""
    net, s = rt.ODERNN([[0, 0], [gain, 0]], bias=[50, 0]), np.linspace(-9, -1, 2000)
    exact = np.diff([np.logaddexp(gain * a, -gain * a) for a in (s, s + 10)], axis=0)[0] / gain
    run = rt.simulate(net, [0, 10], x0=np.c_[s, 0 * s], rtol=1e-6, atol=1e-6, method=method)
    assert_allclose(run.x[:, -1, 1], exact, atol=5e-5 if method == "taylor" else 1e-3)


@pytest.mark.parametrize("scale", [1e-150, 1e-30, 1, 1e19, 1e40, 1e150])
def test_taylor_is_right_beyond_the_range_of_float32(scale, isa):
    large, fast = scalar_system(0, 1, -1 / scale), scalar_system(0, scale, -scale)
    x0, exact = np.full((20, 1), 0.1), CLOSED_FORMS["logistic"][1](6)
    run = rt.simulate(large, [0, 6], x0=scale * x0, atol=1e-10 * scale, method="taylor")
    assert_allclose(run.x[:, -1], scale * exact, 3e-7)
    assert_allclose(rt.simulate(fast, [0, 6 / scale], x0=x0, method="taylor").x[:, -1], exact, 3e-7)


@pytest.mark.parametrize("n", [3, 9, 18])
@pytest.mark.parametrize("tolerance", [1e-6, 1e-9, 1e-12])
def test_fused_equations_with_uneven_products(n, tolerance, isa):
    """Each state multiplies some linear forms of the others."""
    rng = np.random.default_rng(n)
    i, j = np.triu_indices(n + 1)
    exponents = (np.eye(n + 1)[i] + np.eye(n + 1)[j])[:, :n]
    reads = exponents[:, rng.integers(n, size=(2, n))].any(axis=1).T | (j == n)
    coefficients = (
        rng.standard_normal(reads.shape) * reads * (rng.random(reads.shape) < 0.6) / n**0.5
    )
    x0, system = rng.uniform(-0.5, 0.5, (20, n)), rt.PolynomialSystem([coefficients], exponents)
    field = lambda _, v: coefficients @ (v**exponents).prod(axis=1)  # noqa: E731
    exact = solve_ivp(field, [0, 0.6], x0[-1], "DOP853", [0, 0.21, 0.6], rtol=3e-14, atol=1e-15).y.T
    run = rt.simulate(
        system, [0, 0.21, 0.6], x0=x0, rtol=tolerance, atol=tolerance, method="taylor"
    )
    assert_allclose(run.x[-1], exact, atol=3 * tolerance)
    assert run.steps.max() < 10


@given(
    st.integers(1, 7), st.integers(1, 25), st.integers(1, 3), st.integers(1, 5), st.integers(0, 99)
)
def test_random_polynomial_systems_match_scipy(dim, monomials, letters, degree, seed):
    rng = np.random.default_rng(seed)
    exponents = np.array(
        [rng.multinomial(rng.integers(degree + 1), [1 / dim] * dim) for _ in range(monomials)]
    )
    shape = (letters, dim, monomials)
    coefficients = rng.standard_normal(shape) * (rng.random(shape) < 0.4) / monomials**0.5
    system = rt.PolynomialSystem(coefficients, exponents, alphabet=range(letters))
    starts, word = rng.uniform(-0.3, 0.3, (19, dim)), rng.integers(0, letters, (19, 1, 1))

    def field(_, v):
        return coefficients[word[-1].item()] @ (v**exponents).prod(axis=1)

    expected = solve_ivp(field, [0, 0.3], starts[-1], "DOP853", **TIGHT).y[:, -1]
    for method in ("vern8", "taylor"):
        run = rt.simulate(system, [0, 0.3], rt.Signal([0], word), starts, method=method, **TIGHT)
        assert_allclose(run.x[-1, -1], expected, atol=1e-10)
        assert run.steps.max() < 15


@every_method
def test_a_common_factor_is_taken_out_under_every_letter(method, isa):
    n, rng = 5, np.random.default_rng(0)
    own = np.eye(n)
    exponents = np.vstack([np.roll(own, k, 1) + np.roll(own, -1, 1) for k in (1, -2, 0)] + [own])
    coefficients = [np.hstack([np.diag(rng.uniform(-1, 1, n)) for _ in range(4)]) for _ in range(2)]
    x0 = expected = rng.uniform(-1, 1, n)
    for matrix in coefficients:
        field = lambda _, v, matrix=matrix: matrix @ (v**exponents).prod(axis=1)  # noqa: E731
        expected = solve_ivp(field, [0, 0.5], expected, "DOP853", **TIGHT).y[:, -1]
    system, u = rt.PolynomialSystem(coefficients, exponents), rt.Signal([0, 0.5], [0, 1])
    assert_allclose(
        rt.simulate(system, [0, 1], u, x0, method=method, **TIGHT).x[-1], expected, atol=1e-10
    )


@pytest.mark.parametrize("n", [1, 7, 8, 9, 16, 21])
def test_one_member_across_the_lanes_matches_a_batch(n, isa):
    t = np.linspace(0, 2, 7)
    custom = rt.Activation([1, 0, -2], 0.1)
    for net in (random_rnn(n, activation="relu"), random_rnn(n, activation=custom), random_lstm(n)):
        batch = rt.simulate(net, t, SIGNAL, [net.x0] * 20, **TIGHT)
        assert_allclose(rt.simulate(net, t, SIGNAL, **TIGHT).x, batch.x[19], atol=1e-9)


def test_one_member_reports_a_failure_in_any_component():
    net = rt.ODERNN(np.diag([0] * 10 + [1]), activation="exp")
    with pytest.warns(rt.Warning, match="1 of 1 member failed"):
        run = rt.simulate(net, [0, 0.5, 2])
    assert run.x[1, 10] == pytest.approx(np.log(2))
    assert np.isnan(run.x[2]).all()
    assert run.stop_time == pytest.approx(1)


@pytest.mark.parametrize(
    ("model", "tolerance", "expected"),
    [
        (ROTATION, 1e-3, "dopri5"),
        (ROTATION, 1e-8, "vern8"),
        (ROTATION, 1e-13, "taylor"),
        (CLOSED_FORMS["logistic"][0], 1e-12, "taylor"),
    ],
)
def test_auto_says_what_it_chose(model, tolerance, expected):
    run = rt.simulate(model, [0, 1], x0=[model.x0] * 2, rtol=tolerance, atol=tolerance)
    assert run.method == expected
