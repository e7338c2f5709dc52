"""The vector functions against mpmath. docs/performance.md states these bounds."""

from functools import cache

import mpmath as mp
import numpy as np
import pytest

import rtsim as rt
from rtsim._engine import _kernels
from rtsim._engine.tape import tape_of

SELU_SCALE, SELU_ALPHA = "1.0507009873554804934193349852946", "1.6732632423543772848170429916717"
# name: (the exact function, the largest error in ulps)
FUNCTIONS = {
    "exp": (mp.exp, 2),
    "tanh": (mp.tanh, 4),
    "sigmoid": (lambda x: 1 / (1 + mp.exp(-x)), 4),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), 5),
    "elu": (lambda x: x if x > 0 else mp.expm1(x), 4),
    "selu": (lambda x: mp.mpf(SELU_SCALE) * (x if x > 0 else mp.mpf(SELU_ALPHA) * mp.expm1(x)), 5),
    "silu": (lambda x: x / (1 + mp.exp(-x)), 5),
    "gelu": (lambda x: x * mp.ncdf(x), 8),
}
pytestmark = pytest.mark.parametrize("dtype", ["float64", "float32"])


@cache
def exact_values(name, dtype):
    """Arguments, and the exact values as the sum of two floats."""
    rng, reach = np.random.default_rng(0), np.log(np.finfo(dtype).max)
    tiny = 10 ** rng.uniform(-30, 0, 500) * rng.choice([-1, 1], 500)
    spans = [rng.uniform(-end, end, 2000) for end in (1, 4, 20, reach)]
    x = np.concatenate([*spans, tiny]).astype(dtype).astype(float)
    with mp.workdps(40):
        exact = [FUNCTIONS[name][0](mp.mpf(value)) for value in x]
        return x, *np.array([(float(value), float(value - float(value))) for value in exact]).T


def largest_error(name, dtype):
    x, high, low = exact_values(name, dtype)
    found = np.empty_like(x)
    tape_of(rt.MLP([[[1]]], output=name)._graph, dtype).evaluate(x, found)
    # Subnormals are flushed, so near them the error is absolute.
    floor = 2**12 * float(np.finfo(dtype).tiny)
    normal = np.abs(high) > floor
    assert (np.abs(found - high)[~normal] <= floor).all()
    return np.max(
        np.abs(found - high - low)[normal] / np.spacing(np.abs(high[normal]).astype(dtype))
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_in_ulps(name, dtype, isa):
    assert largest_error(name, dtype) <= FUNCTIONS[name][1]


def largest_deviate_error(dtype, isa):
    """In ulps of the radius. This covers log, sqrt, sine and cosine."""
    rng, target, worst = np.random.default_rng(0), _kernels.Target(isa, dtype), 0
    for first, second in zip(
        2 ** rng.uniform(0, 31, 1500), rng.integers(0, 2**30, 1500), strict=True
    ):
        words = [int(first), int(second)]
        with mp.workdps(40):
            radius = mp.sqrt(-2 * mp.log((words[0] + mp.mpf(0.5)) / 2**32))
            exact = radius * mp.expjpi((words[1] + mp.mpf(0.5)) / 2**31 - 0.25)
            error = abs(mp.mpc(*target.normal_pair(words)) - exact)
        worst = max(worst, float(error) / np.spacing(np.array(float(radius), dtype)))
    return worst


def test_normal_deviates_error_in_ulps(dtype, isa):
    assert largest_deviate_error(dtype, isa) <= 4
