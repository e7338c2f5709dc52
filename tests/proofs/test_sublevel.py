from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import rtsim as rt
from rtsim._stability.proofs.enclosure import program_of, sides_of
from rtsim._stability.proofs.homogeneous import homogeneous
from rtsim._stability.proofs.sublevel import Sublevel
from tests.proofs.claims import boxed_in_unit, claim_by, inputs_in_unit_box, near_and_far, passes
from tests.proofs.families import UNIT_BOX, reached
from tests.support import ACTIVATIONS, random_mlp
from tests.tanks import needs_real, tank_model_in_volts


def alternating(activation="relu", left=-1.6):
    """One side expands, but sends the state to the other. No quadratic function sees that."""
    mean = rt.MLP([[[1, 0.3], [-1, 0.2]], [[-0.5, -left]]], [[0.4, -0.1], [0.2]], activation)
    return rt.DMM(mean, rt.MLP([[[0.05, 0.1]]], [[0.3]]))


def expected(W, mean, std):
    """E W(x, 1) for a Gaussian x, by the closed form."""
    f, s = np.c_[mean, np.ones(len(mean))], np.c_[std, np.zeros(len(mean))]
    ((_, ridges, weights),) = W.families
    m, spread = f @ ridges.T, np.sqrt(s**2 @ ridges.T**2) + 1e-100
    squares = (m * m + spread**2) * stats.norm.cdf(m / spread) + m * spread * stats.norm.pdf(
        m / spread
    )
    return ((f @ W.P) * f).sum(axis=1) + s**2 @ np.diag(W.P) + squares @ weights


def assert_decreases(found, model, box):
    rng, claim = np.random.default_rng(0), claim_by(found, Sublevel)
    x = near_and_far(rng, 5000, model.dim)
    u = box.low + (box.high - box.low) * (1 + inputs_in_unit_box(rng, len(x), 1)) / 2
    now = expected(claim.W, x, 0 * x)
    assert (expected(claim.W, *model.transition(x, u)) < claim.rate * now).all()
    assert (now > claim.weight * (np.square(x).sum(axis=1) - claim.bound)).all()


@pytest.mark.parametrize("activation", sorted(set(ACTIVATIONS) - {"exp"}))
@pytest.mark.parametrize(("m", "noise"), [(1, "std"), (4, "std"), (1, "variance")])
@np.errstate(all="ignore")
def test_the_homogeneous_form_encloses_the_model(activation, m, noise):
    rng = np.random.default_rng(m)
    networks = (
        random_mlp(rng, [2 + m, 3, 2], activation, last) for last in ("identity", "softplus")
    )
    skeleton = homogeneous(boxed_in_unit(model := rt.DMM(*networks, noise=noise)))
    x, t = near_and_far(rng, 500, 2), rng.random((500, 1))
    centre, half = np.zeros((2, 500, sides_of(skeleton)))
    centre[:, :3], half[:, 3:] = t * np.c_[x, np.ones(500)], 1
    box = program_of(skeleton).enclose(np.eye(3), centre, half)
    truth = t * np.hstack(model.transition(x, inputs_in_unit_box(rng, 500, m)))
    assert (abs(truth - box.centre[:, [0, 1, 3, 4]]) <= box.spread[:, [0, 1, 3, 4]] + 1e-9).all()


@pytest.mark.parametrize("activation", ["relu", "softplus"])
def test_the_function_decreases_on_the_model_itself(activation):
    found = rt.certify(model := alternating(activation), UNIT_BOX)
    assert_decreases(found, model, UNIT_BOX)
    assert 1 < found.moment_bound / reached(model) < 1000


def test_a_variance_that_grows_with_the_state():
    scale = rt.MLP([[[0.3, 0.1]]], output="softplus")
    found = rt.certify(model := alternating().replace(scale=scale, noise="variance"), UNIT_BOX)
    assert_decreases(found, model, UNIT_BOX)
    assert 1 < found.moment_bound / reached(model) < 1000


def test_check_refuses_a_changed_sublevel():
    found = rt.certify(alternating(), UNIT_BOX)
    claim = claim_by(found, Sublevel)
    assert passes(found, Sublevel)
    for changes in (
        {"depth": claim.depth / 4},
        {"weight": claim.weight * 4},
        {"rate": 0.5},
        {"W": replace(claim.W, P=claim.W.P + np.diag([0, claim.depth]))},
        {"basis": claim.basis * [0, 1]},
        {"model": alternating(left=-2.1)},
    ):
        assert not passes(found, Sublevel, **changes)


@needs_real
def test_the_tank_dmms_bound_is_near_the_value_reached():
    model, box = tank_model_in_volts("tanks_dmm"), rt.Box(0.4, 6.5)
    found = rt.certify(model, box)
    assert found.check()
    assert_decreases(found, model, box)
    assert 1 < found.moment_bound / reached(model, box) < 1000
