import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.support import ACTIVATIONS, numpy_mlp, random_dmm, random_gated, random_mlp

activations = st.sampled_from(sorted(set(ACTIVATIONS) - {"exp"}))


@given(
    st.lists(st.integers(1, 19), min_size=2, max_size=5),
    activations,
    activations,
    st.integers(0, 70),
)
def test_mlp_matches_numpy(sizes, activation, output, batch):
    rng = np.random.default_rng(batch)
    mlp, x = random_mlp(rng, sizes, activation, output), rng.standard_normal((2, batch, sizes[0]))
    assert_allclose(mlp(x), numpy_mlp(mlp, x), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(
    ("noise", "to_std"),
    [("std", np.abs), ("variance", np.sqrt), ("logvar", lambda s: np.exp(s / 2))],
)
def test_dmm_transition(noise, to_std, isa):
    dmm = random_dmm(m=2).replace(noise=noise)
    x = np.random.default_rng(0).standard_normal((13, 3))
    joined = np.hstack([x, np.tile([0.5, -1], (13, 1))])
    mean, std = dmm.transition(x, [0.5, -1])
    assert_allclose(mean, numpy_mlp(dmm.mean, joined), atol=1e-14)
    assert_allclose(std, to_std(numpy_mlp(dmm.scale, joined)), atol=1e-14)


def test_gated_transition(isa):
    dmm, joined = random_gated(), np.random.default_rng(0).standard_normal((13, 4))
    gate, proposal, linear = (numpy_mlp(n, joined) for n in (dmm.gate, dmm.proposal, dmm.linear))
    mean, std = dmm.transition(joined[:, :3], joined[:, 3:])
    assert_allclose(mean, (1 - gate) * linear + gate * proposal, atol=1e-14)
    assert_allclose(std, numpy_mlp(dmm.scale, np.maximum(proposal, 0)), atol=1e-14)
