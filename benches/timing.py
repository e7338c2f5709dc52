"""Time several runs fairly on a noisy machine."""

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from time import perf_counter

from .workloads import Run

_ROUNDS = 7


def seconds(run: Run) -> float:
    began = perf_counter()
    run()
    return perf_counter() - began


def best_times(runs: Mapping[str, Run], rounds: int = _ROUNDS) -> dict[str, float]:
    """The best of alternating repeats; runs far behind the third best are not repeated."""
    best = {name: seconds(run) for name, run in runs.items()}
    for _ in range(rounds - 1):
        cutoff = max(2 * sorted(best.values())[:3][-1], 0.1)
        for name in [name for name in runs if best[name] <= cutoff]:
            best[name] = min(best[name], seconds(runs[name]))
    return best


@cache
def peak_run() -> tuple[Run, float]:
    """A run at the core's multiply-add rate, and its operations in float64."""
    source = Path(__file__).with_name("multiply_add.c")
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(
            [os.environ.get("CC", "cc"), *flags, source, "-o", f"{folder}/so"], check=True
        )
        function = ctypes.CDLL(f"{folder}/so").multiply_add
    function.argtypes, function.restype = (ctypes.c_long, ctypes.c_double), ctypes.c_double
    return lambda: function(10**7, 0.5), function(10**7, 0.5)
