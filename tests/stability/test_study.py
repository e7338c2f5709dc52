import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import rtsim as rt
from tests.support import random_dmm, scalar_dmm


def test_an_autoregression_has_its_closed_form():
    found = rt.study(scalar_dmm(0.6, 0.8), samples=40_000, seed=0)
    assert (found.verdict, found.basis) == ("inconclusive", "estimate")
    assert found.second_moment.low < 1 < found.second_moment.high < 1.03
    runs = found.ensemble
    assert_allclose(runs.quantiles[:, -1, 0], stats.norm.ppf(runs.levels), atol=0.05)
    assert runs.quantile_members == 20_000
    assert json.loads(json.dumps(found.to_dict()))["ensemble"]["seed"] == 0
    assert "inconclusive" in repr(found)


def test_the_diverged_share_has_an_exact_interval():
    starts = (np.arange(50) < 7)[:, None]
    with pytest.warns(rt.Warning, match="7 of 50"):
        share = rt.study(scalar_dmm(1e10, 0), x0=starts, samples=50).diverged_share
    expected = stats.binomtest(7, 50).proportion_ci()
    assert_allclose([float(share), share.low, share.high], [0.14, *expected], rtol=1e-8)


def test_steps_default_to_the_inputs_rows():
    for u, steps in ((rt.Signal(np.arange(7), np.ones(7)), 7), (rt.Box(0, 1), 200), ([1], 200)):
        assert len(rt.study(random_dmm(m=1), u, samples=10).ensemble.t) == steps + 1
