"""Basins and output bounds at their full budgets, each within 20 seconds of one core."""

import time
import tracemalloc

import numpy as np
import pytest

import rtsim as rt
from tests.regions.cases import BASINS, BOUNDS
from tests.tanks import needs_real, tank_model_in_volts

_SECONDS, _BYTES = 20, 1e9


def measured(benchmark, verb, *arguments, seconds=_SECONDS, **options):
    tracemalloc.start()
    verb(*arguments, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    began = time.process_time()
    found = benchmark.pedantic(verb, arguments, options)
    took = time.process_time() - began
    assert took < seconds
    assert peak < _BYTES
    return found, f"{took:.1f} | {peak / 1e6:.0f} |"


def model_of(case, tiny, **options):
    if tiny and case["name"] not in ("good_gain", "light_damping"):
        pytest.skip("It has no small form.")
    sizes = {name: case[name] for name in ("states", "inputs", "kind")}
    return rt.from_torch(case["module"], **sizes, **options)


def by_name(cases):
    return pytest.mark.parametrize("case", cases, ids=[case["name"] for case in cases])


@by_name(BASINS)
def test_a_census(benchmark, tiny, case):
    arguments = model_of(case, tiny), rt.Box(*case["region"]), case["u"]
    found, _ = measured(benchmark, rt.attractors, *arguments, seed=0, threads=1)
    for kind, _ in case["attractors"]:
        wanted = sum(share for own, share in case["attractors"] if own == kind)
        assert abs(sum(own.share.value for own in found if own.kind == kind) - wanted) < 0.02


@by_name([case for case in BASINS if case["prototype"]])
def test_a_basin(benchmark, tiny, case):
    arguments = model_of(case, tiny), rt.Box(*case["region"]), case["u"]
    found, costs = measured(benchmark, rt.basin, *arguments, near=case["equilibrium"])
    share = found.share / case["attractors"][0][1]
    print(f"\n| {case['name']} | {case['states']} | {min(share, 1):.0%} | {costs}")
    assert share >= 0.97 * case["prototype"]
    assert found.check()


@by_name(BOUNDS)
def test_bounds(benchmark, tiny, case):
    model = model_of(case, tiny, x0=case["x0"], emission=rt.MLP([[case["output"]]]))
    found, costs = measured(benchmark, rt.output_bounds, model, rt.Box(*case["u"]))
    width = (found.high - found.low)[0] / np.ptp(case["attained"])
    print(f"\n| {case['name']} | {case['states']} | {width:.2f} | {costs}")
    assert width <= 1.03 * case["prototype"]
    assert found.attained[0] <= case["attained"][0]
    assert found.attained[1] >= case["attained"][1]
    assert found.check()


@needs_real
def test_the_tanks(benchmark, tiny):
    if tiny:
        pytest.skip("It has no small form.")
    model, pump = tank_model_in_volts("tanks_dmm"), rt.Box(0.4, 6.5)
    found, costs = measured(benchmark, rt.output_bounds, model, pump, seconds=60)
    width = (found.high - found.low)[0] / np.ptp(found.attained)
    volts = f"from {found.low[0]:.2f} to {found.high[0]:.2f} V"
    print(f"\n| tanks_dmm, {volts} | 3 | {width:.2f} | {costs}")
    assert width <= 1.4
    assert found.check()
