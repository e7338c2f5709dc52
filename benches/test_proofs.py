"""Proofs at the size of real models: their processor time, and how near their bounds come."""

import time

import numpy as np
import pytest

import rtsim as rt
from tests.proofs.families import FAMILIES, UNIT_BOX, cascade, reached, sized

MOST_SECONDS = 30


def certified(model, u=None):
    start = time.process_time()
    return rt.certify(model, u), time.process_time() - start


@pytest.mark.parametrize("n", [8, 32, 128])
@pytest.mark.parametrize("family", FAMILIES)
def test_sized(benchmark, tiny, family, n):
    models = [sized(family, 8 if tiny else n, 0.9, seed) for seed in range(1 if tiny else 5)]
    runs = benchmark.pedantic(lambda: [certified(model, UNIT_BOX) for model in models])
    found, times = zip(*runs, strict=True)
    ratios = [c.moment_bound / reached(model) for c, model in zip(found, models, strict=True)]
    median = benchmark.extra_info["median bound over the value reached"] = np.median(ratios)
    print(f"\nbound over the value reached: median {median:.3g}, most {max(ratios):.3g}")
    print(f"the slowest took {max(times):.1f} s")
    assert all(certificate.check() for certificate in found)
    assert tiny or (median < FAMILIES[family] and max(times) < MOST_SECONDS)


def test_cascade(benchmark, tiny):
    found, taken = benchmark.pedantic(certified, (cascade(4 if tiny else 128, 0.99, 0.015),))
    print(f"\n{taken:.1f} s")
    assert found.check()
