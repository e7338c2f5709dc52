"""A ReLU layer that stays in registers for the narrow layer after it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import numpy_mlp, random_mlp


@pytest.mark.parametrize("outputs", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("hidden", [1, 4, 7, 23])
def test_any_sizes_agree_with_numpy(hidden, outputs, isa):
    rng = np.random.default_rng(0)
    mlp, x = random_mlp(rng, [3, 5, hidden, outputs], "relu"), rng.standard_normal((70, 3))
    x[9, 1] = np.nan
    assert_allclose(mlp(x), numpy_mlp(mlp, x), atol=1e-14)
