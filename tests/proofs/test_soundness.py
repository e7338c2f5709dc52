"""Whichever methods prove a random model, no long simulation in NumPy passes their bound."""

import numpy as np
import pytest

import rtsim as rt
from tests.proofs.families import UNIT_BOX
from tests.support import ACTIVATIONS, numpy_mlp, random_mlp

NAMES = sorted(set(ACTIVATIONS) - {"exp", "zero", "one"})
PATHS = 200


def drawn_model(rng):
    """Many are near the boundary, on either side."""
    n, hidden, of_scale = rng.integers(1, 3), *rng.choice(NAMES, 2)
    mean = random_mlp(rng, [n + 1, 4, n], hidden, gain=rng.uniform(0.9, 1.8))
    scale = random_mlp(rng, [n + 1, 2, n], of_scale, "softplus", rng.uniform(0, 0.8))
    return rt.DMM(mean, scale, noise=rng.choice(["std", "variance"]))


def late_moments(model, rng):
    """Under either end held, under the two in turn, and under white input."""
    x, total = rng.standard_normal((4, PATHS, model.dim)), 0
    for step in range(600):
        u = np.broadcast_to(
            [[[-1]], [[1]], [[(-1) ** step]], [[rng.choice([-1, 1])]]], (4, PATHS, 1)
        )
        mean, scale = (numpy_mlp(net, np.dstack([x, u])) for net in (model.mean, model.scale))
        x = mean + scale ** (1 if model.noise == "std" else 0.5) * rng.standard_normal(x.shape)
        total += (step >= 400) * np.square(x).sum(axis=2).mean(axis=1) / 200
    return total


@pytest.mark.parametrize("seed", range(12))
def test_a_random_model_stays_within_its_bound(seed):
    found = rt.certify(model := drawn_model(rng := np.random.default_rng(seed)), UNIT_BOX)
    assert found.check() is found.holds
    assert not found.holds or late_moments(model, rng).max() < 1.05 * found.moment_bound
