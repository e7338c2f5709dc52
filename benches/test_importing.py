"""Imported models beside those built by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import rtsim as rt
from benches.timing import best_times
from benches.workloads import samplings


class Plain(torch.nn.Module):
    def __init__(self, dmm):
        super().__init__()
        self.mean, self.scale = rt.to_torch(dmm.mean), rt.to_torch(dmm.scale)

    def forward(self, x):
        return self.mean(x), self.scale(x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["dmm-medium", "dmm-gated"])
def test_an_imported_dmm_samples_as_fast(benchmark, tiny, name, dtype):
    work = replace(samplings()[name], samples=64, steps=3) if tiny else samplings()[name]
    module = Plain(work.model) if name == "dmm-medium" else rt.to_torch(work.model)
    imported = replace(work, model=benchmark(rt.from_torch, module, x0=work.model.x0))
    runs = {"by hand": work.prepare(dtype), "imported": imported.prepare(dtype)}
    times = best_times(runs)
    print(f"\n{name}, {dtype}: imported takes {times['imported'] / times['by hand']:.3f} as long")
    assert np.array_equal(*(run() for run in runs.values()))
