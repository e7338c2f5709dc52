import numpy as np
import pytest
from scipy.integrate import solve_ivp

import rtsim as rt
from rtsim._stability.proofs.dissipation import Dissipation
from tests.proofs.claims import certify_flow, claim_by, inputs_in_unit_box, near_and_far, passes
from tests.support import random_cells, random_rnn, weights


def linear_flow(A):
    """Further columns read the input."""
    return rt.NeuralODE(rt.MLP([A]))


@pytest.mark.parametrize("speed", [1e-4, 1, 1e4])
@pytest.mark.parametrize("n", [1, 2, 9])
def test_a_linear_flow_follows_its_eigenvalues(n, speed):
    A = weights(np.random.default_rng(n), n, n)
    A -= np.linalg.eigvals(A).real.max() * np.eye(n)
    stable, unstable = (
        certify_flow(linear_flow(speed * (A + e * np.eye(n)))) for e in (-1e-3, 1e-3)
    )
    assert stable.check()
    assert np.exp(-2e-3 * speed) <= stable.rate <= np.exp(-1.9e-3 * speed)
    assert (unstable.holds, unstable.unbounded) == (False, True)


def test_a_spring_needs_its_damping():
    """An Euler step would call the first one unstable."""
    assert certify_flow(linear_flow([[0, 1], [-9, -0.02]])).check()
    assert not certify_flow(linear_flow([[0, 1], [-9, 0]])).holds


def test_the_rate_is_in_the_users_time():
    found = certify_flow(linear_flow([[-0.5]]).with_units(time=10))
    assert np.exp(-0.1) <= found.rate < np.exp(-0.0999)


@pytest.mark.parametrize("a", [1e-3, 1, 1e3])
def test_a_held_input_reaches_the_bound(a):
    assert (
        (2 / a) ** 2 <= certify_flow(linear_flow([[-a, 1]]), 2).moment_bound < 1.001 * (2 / a) ** 2
    )


def test_the_bound_covers_resonance():
    """A square wave's first harmonic has the amplitude 4/π, and the gain there is 1/0.1."""
    found = certify_flow(linear_flow([[0, 1, 0], [-1, -0.1, 1]]))
    assert (40 / np.pi) ** 2 <= found.moment_bound < 2 * (40 / np.pi) ** 2


@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "relu", "softplus"])
def test_the_inequality_holds_at_points(activation):
    rng = np.random.default_rng(0)
    net = random_rnn(3, activation=activation).replace(leak=np.full(3, 1.5))
    claim = claim_by(found := certify_flow(net), Dissipation)
    for u in inputs_in_unit_box(rng, 8, 2):
        x, field = near_and_far(rng, 200, 3), net.rhs(u)
        lifted, velocity = np.c_[np.ones(len(x)), x], np.array([field(0, row) for row in x])
        pulled = lifted @ claim.P
        rise, V = 2 * (pulled[:, 1:] * velocity).sum(axis=1), (pulled * lifted).sum(axis=1)
        assert (found._boxed.tick * rise <= claim.supply + (claim.rate - 1) * V).all()
    assert passes(found, Dissipation)
    assert not passes(found, Dissipation, supply=0.9 * claim.supply)
    assert not passes(found, Dissipation, net.replace(leak=np.zeros(3)))


@pytest.mark.parametrize("kind", [rt.GRUODE, rt.LEM])
def test_gated_flows_end_within_the_bound(kind):
    found = certify_flow(net := random_cells(kind))
    assert (found.method, found.check()) == ("convex gates", True)
    path = solve_ivp(net.rhs([1, -1]), (0, 300), np.full(net.dim, 2.0))
    assert np.square(path.y[:, -1]).sum() <= found.moment_bound <= 1.001 * net.dim


@pytest.mark.parametrize("gain", [0.999, 1, 1.001])
def test_a_relu_flow_at_its_threshold(gain):
    """From a positive start, x' = (gain - 1) x + 1."""
    A = gain * np.full((3, 3), 1 / 4) + gain * np.eye(3) / 4
    net = rt.ODERNN(A, bias=np.ones(3), leak=np.ones(3), activation="relu")
    found = certify_flow(net)
    assert found.holds is (gain < 1)
    assert gain >= 1 or found.moment_bound >= 3 / (1 - gain) ** 2


def test_a_quadratic_field_is_not_proved():
    model = rt.PolynomialSystem([[[-1, 1e-7]]], [[1], [2]])
    assert not rt.study(model, samples=2, seed=0).certificate.holds
