"""Enclose the constants of the proofs, in ball arithmetic and for every z >= 0.

A ridge's argument is y = z + e. It changes by δ = m + t e + w e', with m² + t² + w² = 1, where e
and e' are independent and standard normal. Its size is √(1 + z²).
"""

import numpy as np
import pytest
from flint import arb

from rtsim._algebras.precision import fixed_precision
from rtsim._stability.proofs.relaxation import SATURATIONS

END, CELLS = 8, 4096
CENTRES = (np.arange(CELLS) + 0.5) * END / CELLS
RADIUS = END / CELLS / 2


@pytest.fixture(autouse=True)
def precision():
    with fixed_precision():
        yield


def density(z):
    return (-z * z / 2).exp() / (2 * arb.pi()).sqrt()


def test_the_third_order_of_a_rectified_ridge():
    """Both bounds fall beyond z = 8, where the slope of their logarithm is below 6/z - z."""
    for z in (arb(centre, RADIUS) for centre in CENTRES):
        third_order = arb(2).sqrt() / 3 * density(z) * (1 + z * z) ** 2
        assert third_order < 0.68
        assert third_order * z * z / 4.2 < 0.68


def test_the_share_of_a_change_beyond_the_kink():
    """E[δ²; y < 0] <= min(1, 1/z²). Beyond z = 8 its trace, below (z + 2/z) φ(z), shows that."""
    for z in (arb(centre, RADIUS) for centre in CENTRES):
        tail, half = (z / arb(2).sqrt()).erfc() / 2, z * density(z) / 2
        assert z * z * (tail + half + (half * half + density(z) ** 2).sqrt()) < 1


def moments(z):
    """The principal values a_k = E[e^k / (z + e)], for k up to 3."""
    first = arb.pi() * density(z) * (z / arb(2).sqrt()).erfi()
    second = 1 - z * first
    return first, second, -z * second, 1 + z * z * second


def most_on_the_sphere(a):
    """Bounds |E[δ³ / y]|, for rows of moments.

    On a great circle that is a trigonometric polynomial of degree 3. So within the angle θ of its
    maximum it keeps cos 3θ of it. It is odd in (m, t), and even in w.
    """
    steps = 100
    polar, azimuth = np.meshgrid(*[np.linspace(0, np.pi, steps + 1)] * 2)
    polar, azimuth = (angle[:, : steps // 2 + 1].ravel() for angle in (polar, azimuth))
    m, t, w = np.cos(polar), np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth)
    terms = np.array([m**3 + 3 * m * w * w, 3 * t * (m * m + w * w), 3 * t * t * m, t**3])
    on_grid = np.hstack([abs(rows @ terms).max(axis=1) for rows in np.array_split(a, 16)])
    return (on_grid + 1e-12) / np.cos(3 * np.pi / steps)


# Each moment's factor in that expectation is at most this on the sphere.
FACTORS = np.array([1.415, 1.155, 1.155, 1])


def test_the_third_order_of_a_logarithmic_ridge():
    balls = [moments(arb(centre)) for centre in CENTRES]
    assert all(ball.rad() < 1e-15 for row in balls for ball in row)
    # By its Fourier transform, derivative j of E log|z + e| is at most E|e|^(j-1) √(π/2). The slope
    # of a_k is derivative k + 2, plus k (k - 1) / 2 times derivative k.
    slopes = np.array([1, 1.26, 2 + 1, 3.76 + 3 * 1.26])
    most = most_on_the_sphere(np.array(balls, float)) + FACTORS @ slopes * RADIUS
    assert 1.25 < (most * np.hypot(1, CENTRES + RADIUS) / 3).max() < 1.3


def test_the_third_order_of_a_logarithmic_ridge_far_out():
    """Since a₃' = -3/z - (z - 3/z) a₃, the moment a₃ never leaves [-0.5/z, 0] beyond z = 8."""
    assert -0.5 / END < moments(arb(END))[3] < 0
    # From that, bounds on z |a_k|: by a₂ = (1 - a₃)/z, a₁ = -a₂/z and a₀ = (1 - a₁)/z.
    third = 1 + 0.5 / END
    sizes = np.array([1 + third / END**2, third / END, third, 0.5])
    assert FACTORS @ sizes * np.hypot(1, 1 / END) / 3 < 1.3


@pytest.mark.parametrize(("factor", "offset"), SATURATIONS)
def test_the_saturation_of_tanh(factor, offset):
    """The product is even, and positive once z passes the factor."""
    assert factor < END / 2
    for z in (arb(centre / 2, RADIUS / 2) for centre in CENTRES):
        assert z.tanh() * (z - factor * z.tanh()) + offset > 0
