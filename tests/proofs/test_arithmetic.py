"""Every enclosure holds what exact or high-precision arithmetic gives."""

from fractions import Fraction

import flint
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import rtsim as rt
from rtsim._algebras.balls import (
    Ball,
    bound_product,
    is_positive_definite,
    least_eigenvalue,
    round_up,
    spectral_norm,
)
from rtsim._algebras.interval import INTERVALS, Range, bounds_of
from rtsim._engine._enclosures import KNOTS
from rtsim._graph import nodes
from rtsim._graph.functions import function_of
from rtsim._stability.proofs.boxed_model import BoxedModel
from rtsim._stability.proofs.enclosure import program_of, sides_of, values_at
from rtsim._stability.proofs.expansion import bounds
from rtsim._stability.proofs.far_field import FarField
from rtsim._stability.proofs.profiles import Profile
from rtsim._stability.proofs.ridges import Family, Ridges
from rtsim._stability.proofs.tables import tables
from tests.support import ACTIVATIONS, random_gated, random_mlp

seeds = st.integers(0, 2**32)
exact = np.vectorize(Fraction)
LINEAR_GROWTH = sorted(set(ACTIVATIONS) - {"exp"})


@given(seeds)
def test_balls_hold_the_exact_result(seed):
    rng = np.random.default_rng(seed)
    a, b, c = rng.standard_normal((3, 4, 4)) * 10.0 ** rng.integers(-9, 9, (3, 4, 4))
    found = (Ball.of(a) @ Ball.of(b) - Ball.of(a @ b)) * Ball.of(c) + Ball.of(1e-20)
    truth = (exact(a) @ exact(b) - exact(a @ b)) * exact(c) + Fraction(1e-20)
    assert (abs(truth - exact(found.mid)) <= exact(found.rad)).all()


def test_definiteness_is_never_claimed_wrongly():
    assert not is_positive_definite(Ball.of([[1, 1], [1, 1]]))
    assert not is_positive_definite(Ball.of([[1, 0.1], [0.1, 0.1 * 0.1]]))
    assert not is_positive_definite(Ball(np.eye(2), np.ones((2, 2))))
    assert is_positive_definite(Ball.of([[1e60, 0.999e30], [0.999e30, 1]]))
    assert 1 - 1e-9 < least_eigenvalue(Ball.of([[2, 1], [1, 2]])) <= 1


def test_spectral_norms_are_tight_upper_bounds():
    truth = mpmath.sqrt((100.5 + mpmath.sqrt(100.5**2 - 0.25)) / 2)
    assert truth <= spectral_norm(np.array([[0.5, 10], [0, 0.5]])) < truth + 1e-9
    assert 2 <= spectral_norm(np.tile([1.0, 0, 0, 0], (4, 1))) < 2 + 1e-9


@pytest.mark.parametrize("name", [*LINEAR_GROWTH, rt.Activation([1, 0, -0.5], 0.1)], ids=str)
def test_the_facts_of_each_activation(name):
    z, facts = np.linspace(-40, 40, 160_001), bounds_of(function_of(name))
    y = rt.MLP([[[1]]], output=name)(z[:, None])[:, 0]
    far = z * np.where(z < 0, *facts.far_slopes)
    for values, (low, high) in (
        (y, facts.values),
        (np.diff(y) / np.diff(z), facts.slopes),
        (y - far, facts.gap),
    ):
        assert low - 1e-9 <= values.min() <= values.max() <= high + 1e-9


@np.errstate(all="ignore")
def skeleton_of(model, **options):
    return FarField(BoxedModel(model, Range.between(-1, 2, model._inputs)), **options).skeleton()


@given(seeds, st.sampled_from(LINEAR_GROWTH), st.sampled_from(LINEAR_GROWTH))
def test_a_model_stays_within_the_gaps_of_its_far_field(seed, hidden, output):
    rng = np.random.default_rng(seed)
    model = rt.DMM(
        random_mlp(rng, [3, 4, 4, 2], hidden), random_mlp(rng, [3, 4, 2], hidden, output)
    )
    skeleton, x = (
        skeleton_of(model),
        rng.standard_normal((200, 2)) * np.geomspace(0.01, 1e4, 200)[:, None],
    )
    f, s, _ = np.hsplit(program_of(skeleton).enclose(np.eye(2), x, None).centre, 3)
    mean, std = model.transition(x, rng.uniform(-1, 2, (200, 1)))
    assert (abs(mean - f) <= skeleton.mean_gap + 1e-9).all()
    assert (abs(std - s) <= np.sqrt(skeleton.noise_gap) + 1e-9).all()


def test_a_gated_model_tends_to_its_far_field():
    model, x = random_gated(), np.random.default_rng(0).standard_normal((500, 3))
    skeleton = skeleton_of(model, decide_gates=True)
    points = np.hstack([x, np.zeros((500, 3))])
    f, _, unit = np.hsplit(values_at(skeleton, np.eye(3), points), 3)
    is_decided = (abs(model.gate(np.c_[1e9 * unit, np.zeros(500)]) - 0.5) == 0.5).all(axis=1)
    assert is_decided.mean() > 0.9
    gaps = abs(model.transition(1e9 * unit, [1])[0] - 1e9 * f)[is_decided]
    assert (gaps <= skeleton.mean_gap).mean() > 0.999


def expected_log(z):
    """E log|z + ε|."""
    half = mpmath.mpf(z) ** 2 / 2
    return half * mpmath.hyp2f2(1, 1, 1.5, 2, -half) - (mpmath.euler + mpmath.log(2)) / 2


def test_the_tables():
    (normal, density), (log, slope) = tables().transpose(0, 2, 1)
    z = np.arange(len(normal)) / KNOTS
    assert (
        abs(np.array([normal + 0.5 - stats.norm.cdf(z), density - stats.norm.pdf(z)])).max() < 1e-13
    )
    assert abs(slope - 2**0.5 * special.dawsn(z / 2**0.5)).max() < 1e-13
    assert max(abs(log[k] - expected_log(z[k])) for k in range(0, len(z), 997)) < 1e-13


def test_the_profiles_between_the_knots_and_past_them(isa):
    z = np.linspace(-40, 40, 100_003)
    found = {
        kind: kind.expected(np.ones((1, 1)), z[:, None], 1 + 0 * z[:, None]) for kind in Profile
    }
    size, dawson = 1 + z * z, 2**0.5 * special.dawsn(z / 2**0.5)
    truth = size * stats.norm.cdf(z) + z * stats.norm.pdf(z)
    assert abs((found[Profile.RECTIFIED][:, 0] - truth) / size).max() < 1e-11
    for k in (3, 30_000, 30_005, 45_678, 50_001, 70_000):
        truth = size[k] * (expected_log(z[k]) - 1.5) + 1 + z[k] * dawson[k]
        assert abs(found[Profile.LOGARITHMIC][k, 0] - truth) < 1e-11 * size[k]


def test_the_users_precision_changes_no_enclosure_and_is_kept(monkeypatch):
    x = nodes.argument(1)
    monkeypatch.setattr(flint.ctx, "prec", 8)
    found = INTERVALS(x.map("tanh"), [Range.between(0.3, 0.3, 1)])
    with mpmath.workdps(40):
        assert found.low[0] <= mpmath.tanh(0.3) <= found.high[0] < found.low[0] + 1e-15
    assert flint.ctx.prec == 8


def test_the_allowance_for_rounding_follows_the_width():
    """Each term is lost where it is added to the first."""
    terms = np.r_[1, np.full(2**19, 2.0**-53)]
    assert round_up(np.cumsum(terms)[-1], len(terms)) >= 1 + 2.0**-34 > round_up(1.0)
    assert bound_product(np.ones((1, len(terms))), terms)[0] >= 1 + 2.0**-34


@pytest.mark.parametrize(
    ("profile", "function"),
    [
        (Profile.RECTIFIED, lambda y: max(y, 0) ** 2),
        (Profile.LOGARITHMIC, lambda y: y * y * (np.log(abs(y)) - 1.5)),
    ],
)
def test_the_expectation_is_the_integral(profile, function):
    V = Ridges(np.array([[0.7]]), (Family(profile, np.array([[2.0]]), np.array([0.5])),))
    density = stats.norm(0.4, 1.5).pdf
    truth = integrate.quad(
        lambda y: (0.7 * y * y + function(2 * y) / 2) * density(y), -15, 15, points=[0]
    )
    assert V.expected(np.array([[0.4]]), np.array([[-1.5]])) == pytest.approx(truth[0], abs=1e-7)


@pytest.mark.parametrize("profile", Profile)
@pytest.mark.parametrize("width", [1, 0.1, 0.01])
@pytest.mark.parametrize("noise", [0, 0.01, 1])
def test_the_remainder_bounds_one_ridge(isa, profile, width, noise):
    """One ridge, in one dimension, leaves no cancellation to hide behind."""
    rng, count = np.random.default_rng(0), 4000
    terms = rng.standard_normal((3, count, 3)) * [
        [[1, noise, 1]],
        [[width, 0, width]],
        [[0, width * noise, 0]],
    ]
    for weight in (1.0, -1.0):
        V = Ridges(np.zeros((1, 1)), (Family(profile, np.ones((1, 1)), np.array([weight])),))
        found = bounds(V, np.dstack([np.zeros((count, 3)), *terms]), 0.9, noise > 0)
        for e in [(1, 1), (1, -1), (-1, 1), (-1, -1), (0.3, -0.6)]:
            samples = terms[0] + np.tensordot(e, terms[1:], 1)
            assert (-V.margins(samples, 0.9) <= found.most_excess).all()
            assert (V.expected(samples[:, 2:], 0 * samples[:, 2:]) >= found.least_value).all()


@given(seeds, st.sampled_from([1, 0.2, 0.01]), st.booleans())
def test_a_box_holds_all_its_points(seed, width, gated):
    rng = np.random.default_rng(seed)
    networks = (
        random_mlp(rng, [3, 6, 6, 3], "leaky_relu"),
        random_mlp(rng, [3, 5, 3], "abs", "selu"),
    )
    skeleton = skeleton_of(
        random_gated(seed=seed) if gated else rt.DMM(*networks), decide_gates=True
    )
    P, basis = rng.standard_normal((3, 3)), np.triu(rng.standard_normal((3, 3)))
    V = Ridges(
        P + P.T, tuple(Family(k, rng.normal(size=(9, 3)), rng.normal(size=9)) for k in Profile)
    )
    half = width * rng.random((100, sides_of(skeleton)))
    centre = (1 - half) * rng.uniform(-1, 1, half.shape)
    centre[:, 3:] = rng.choice([-0.5, 0, 0.5], centre[:, 3:].shape)
    half[:, 3:] = 1 - abs(centre[:, 3:])
    box = program_of(skeleton).enclose(basis, centre, half)
    found = bounds(V, box.forms, 0.9)
    for _ in range(20):
        point = program_of(skeleton).enclose(
            basis, centre + half * rng.choice([-1, 0.3, 1], half.shape), None
        )
        samples, real = point.centre, point.needed
        assert box.needed[real].all()
        assert (abs(samples - box.centre) <= box.spread + 1e-12)[real].all()
        assert (-V.margins(samples, 0.9) <= found.most_excess)[real].all()


def test_an_enclosure_holds_the_exact_value_despite_rounding(isa):
    rng = np.random.default_rng(0)
    first, second = rng.standard_normal((2, 7, 7)) * 10.0 ** rng.integers(-6, 6, (2, 7, 7))
    model = rt.DMM(rt.MLP([first, second]), rt.MLP([0 * first]))
    basis, centre = rng.standard_normal((7, 7)), rng.standard_normal((11, 7))
    box = program_of(skeleton_of(model)).enclose(basis, centre, 0 * centre)
    truth = np.maximum(exact(centre) @ exact(basis.T) @ exact(first.T), 0) @ exact(second.T)
    error = abs(truth - exact(box.centre[:, :7]))
    assert error.any()
    assert (error <= exact(box.spread[:, :7])).all()
