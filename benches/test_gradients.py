"""rtsim alone on the workloads of gradients and filtering, and a long record's memory."""

import sys
from dataclasses import replace

import numpy as np
import pytest

import rtsim as rt
from benches.estimations import SENSOR, filtering, gradients
from benches.processes import peak_megabytes

GRADIENTS = gradients()
LONG_RECORD = """
from benches.estimations import Gradient
Gradient((5, 128, 128, 4), 16, {}, 0, {!r}).prepare("float64")()
"""


@pytest.mark.parametrize("name", [name for name in GRADIENTS if "odd" not in name])
def test_gradient(benchmark, tiny, name):
    work = replace(GRADIENTS[name], steps=8) if tiny else GRADIENTS[name]
    _, found = benchmark(work.prepare("float32"))
    for single, double in zip(found, work.prepare("float64")()[1], strict=True):
        np.testing.assert_allclose(single, double, atol=1e-3 * double.abs().max())


def test_particle_filter(benchmark, tiny):
    model, _, _, u, y = filtering((4, 32, 16), 8 if tiny else 256, 0)
    found = benchmark(
        rt.particle_filter, model, u, y, measurement_noise=SENSOR, particles=8192, seed=0
    )
    # The record is the model's own, so its errors lie between the sensor's and none.
    assert 0.5 * SENSOR < (found.y - y).std() < 1.2 * SENSOR


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_gradients_memory_grows_with_its_output_alone(tiny):
    """Keeping the stages' neurons would take 250 times the output."""
    if tiny:
        pytest.skip("it needs long records")
    few, many = (peak_megabytes(LONG_RECORD.format(steps, "rk4")) for steps in (2000, 42_000))
    assert many - few < 8 * (16 * 40_000 * 4 * 8 / 1e6)
