"""Peak memory of whole processes."""

import sys

import pytest

from benches.processes import peak_megabytes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
SHORT_RUNS = """
import warnings, rtsim as rt
warnings.simplefilter("ignore")
square, dmm = rt.PolynomialSystem([[[1]]], [[2]]), samplings()["dmm-small"].model
for i in range({}):
    rt.simulate(square, [0, 0.5], x0=[1e200 if i % 50 == 0 else 1], max_steps=20)
    rt.sample(dmm, 1, 1 + i % 2)
"""


def test_a_million_samples_stay_under_200_megabytes(tiny):
    code = "replace(samplings()['dmm-small'], samples=10**6, steps={}).prepare('float64', 2)()"
    assert peak_megabytes(code.format(5 if tiny else 200)) < 200


def test_short_runs_leave_nothing_behind(tiny):
    few, many = (peak_megabytes(SHORT_RUNS.format(n)) for n in (100, 2000 if tiny else 50_000))
    assert many < few + 2
