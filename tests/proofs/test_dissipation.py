import numpy as np
import pytest
from scipy import linalg, stats

import rtsim as rt
from rtsim._stability.proofs.dissipation import Dissipation
from tests.proofs.claims import claim_by, inputs_in_unit_box, near_and_far, passes
from tests.proofs.families import FAMILIES, UNIT_BOX, reached, sized, steady_noise
from tests.support import ACTIVATIONS, linear_dmm, random_gated, random_mlp, weights


def assert_dissipates(model, rng):
    """The inequality itself, at points, from the model's own transition."""
    claim = claim_by(rt.certify(model, UNIT_BOX), Dissipation)

    def V(x):
        return np.einsum("ki,ij,kj->k", lifted := np.c_[np.ones(len(x)), x], claim.P, lifted)

    x = near_and_far(rng, 20_000, model.dim)
    mean, std = model.transition(x, inputs_in_unit_box(rng, len(x), model._inputs))
    assert (V(mean) + std**2 @ np.diag(claim.P)[1:] <= claim.rate * V(x) + claim.supply).all()
    assert (V(x) >= np.square(x).sum(axis=1)).all()


@pytest.mark.parametrize("activation", sorted(set(ACTIVATIONS) - {"exp", "zero"}))
def test_the_inequality_holds_at_points(activation):
    rng = np.random.default_rng(len(activation))
    gain = 3 if activation in ("tanh", "sigmoid") else 0.5
    mean = random_mlp(rng, [2, 2, 1], activation, gain=gain)
    assert_dissipates(rt.DMM(mean, random_mlp(rng, [2, 1], output=activation, gain=0.2)), rng)


def test_the_inequality_holds_with_a_variance_and_with_gates():
    rng = np.random.default_rng(0)
    networks = random_mlp(rng, [3, 4, 2]), random_mlp(rng, [3, 2], output="softplus")
    assert_dissipates(rt.DMM(*networks, noise="variance"), rng)
    gated = random_gated(2)
    assert_dissipates(gated.replace(proposal=random_mlp(rng, [3, 2], output="tanh")), rng)


@pytest.mark.parametrize("n", [1, 3, 12])
def test_a_linear_models_bound_is_near_its_stationary_moment(n):
    A = weights(np.random.default_rng(n), n, n)
    A *= 0.9 / abs(np.linalg.eigvals(A)).max()
    truth = linalg.solve_discrete_lyapunov(A, np.eye(n)).trace()
    claim = claim_by(rt.certify(linear_dmm(A)), Dissipation)
    assert truth <= claim.supply / (1 - claim.rate) < 4 * truth


@pytest.mark.parametrize(("name", "gain"), [("tanh", 0.9), ("tanh", 2), ("sigmoid", 6)])
def test_a_saturating_neuron_against_its_stationary_density(name, gain):
    """The bound by the activation's range alone would be the gain's square plus the variance."""
    x = np.linspace(-6, 6, 601)
    bias = -gain * ACTIVATIONS[name](0.0)
    kernel = stats.norm.pdf(x, gain * ACTIVATIONS[name](x)[:, None] + bias, 0.3)
    density = np.linalg.matrix_power(kernel / kernel.sum(axis=1, keepdims=True), 1024)[300]
    model = rt.DMM(rt.MLP([[[1]], [[gain]]], [[0], [bias]], name), steady_noise(1, std=0.3))
    assert density @ x**2 <= rt.certify(model).moment_bound < 2 * density @ x**2


@pytest.mark.parametrize(("family", "most"), FAMILIES.items())
def test_the_sized_families(family, most):
    ratios = []
    for n, seed in [(8, 0), (8, 1), (8, 2), (32, 0)]:
        found = rt.certify(model := sized(family, n, 0.9, seed), UNIT_BOX)
        assert found.check()
        ratios.append(found.moment_bound / reached(model))
    assert 1 < min(ratios) <= np.median(ratios) < most


def test_an_unstable_slope_pattern_needs_the_products_of_signs():
    found = rt.certify(sized("leaky relu", 8, 0.9, seed=3), UNIT_BOX)
    claim = claim_by(found, Dissipation)
    assert found.contraction_rate is None
    assert passes(found, Dissipation)
    assert not passes(found, Dissipation, of_signs=None)
    assert not passes(
        found, Dissipation, of_signs=claim.of_signs - 1e-9 * np.eye(len(claim.of_signs))
    )


def test_a_relu_draw_that_grows_is_not_proved():
    model = sized("leaky relu", 12, 0.9, seed=121)
    assert rt.sample(model, 1000, 10, [0], seed=0).second_moment[-1] > 1e9
    assert not rt.certify(model, UNIT_BOX).holds


def test_check_refuses_a_changed_inequality():
    found = rt.certify(sized("leaky tanh", 8, 0.9), UNIT_BOX)
    claim = claim_by(found, Dissipation)
    assert passes(found, Dissipation)
    for changes in (
        {"supply": 0.99 * claim.supply},
        {"rate": claim.rate - 0.05},
        {"rate": 1.0},
        {"of_facts": 0 * claim.of_facts},
        {"of_facts": np.r_[-1e-12, claim.of_facts[1:]]},
        {"P": claim.P / 4, "supply": claim.supply / 4, "of_facts": claim.of_facts / 4},
        {"model": sized("leaky tanh", 8, 1.1)},
    ):
        assert not passes(found, Dissipation, **changes)
