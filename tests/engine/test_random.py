import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import rtsim as rt
from rtsim._engine import _kernels

pytestmark = pytest.mark.parametrize("dtype", ["float64", "float32"])
ONES = 0xFFFFFFFF


def white_noise(n):
    zeros = np.zeros((n, n))
    return rt.DMM(rt.MLP([zeros]), rt.MLP([zeros], [np.ones(n)]))


def philox(key, counter):
    """Philox4x32-10, after Salmon et al."""
    k0, k1 = key & ONES, key >> 32
    c0, c1, c2, c3 = counter
    for _ in range(10):
        a, b = 0xD2511F53 * c0, 0xCD9E8D57 * c2
        c0, c1, c2, c3 = (b >> 32) ^ c1 ^ k0, b & ONES, (a >> 32) ^ c3 ^ k1, a & ONES
        k0, k1 = (k0 + 0x9E3779B9) & ONES, (k1 + 0xBB67AE85) & ONES
    return [c0, c1, c2, c3]


def documented_deviate(seed, member, index):
    words = philox(seed, [member, 0, index // 4, 0])
    first, second = words[index & 2 :][:2]
    radius = np.sqrt(-2 * np.log((first + 0.5) / 2**32)) * (-1 if second >> 31 else 1)
    angle = 2 * np.pi * ((second % 2**30 + 0.5) / 2**32 - 1 / 8)
    return radius * (np.sin if (second >> 30 & 1) != index % 2 else np.cos)(angle)


@pytest.mark.parametrize(
    ("key", "counter", "answer"),
    [
        (0, [0] * 4, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        (2**64 - 1, [ONES] * 4, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            0x299F31D0_A4093822,
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_philox_gives_the_answers_of_random123(isa, dtype, key, counter, answer):
    known = [int(word, 16) for word in answer.split()]
    assert _kernels.Target(isa, dtype).philox(key, counter) == known == philox(key, counter)


def drawn(dtype):
    """Paths that read the streams of the start, the input and the noise, each in its own states."""
    mean, scale = np.zeros((2, 3, 4))
    mean[0, 0] = mean[1, 3] = 1
    dmm = rt.DMM(rt.MLP([mean]), rt.MLP([scale], [[0, 0, 1]]))
    options = {"u": rt.Box(0, 1), "x0": rt.Gaussian(0, 1), "seed": 2**40 + 7, "dtype": dtype}
    return rt.sample(dmm, 5, 70, keep=70, **options).paths[[0, 1, 69]]


def test_version_1_of_the_stream_is_pinned(isa, dtype):
    pinned = json.loads((Path(__file__).parents[1] / "fixtures" / "stream_1.json").read_text())
    assert_allclose(drawn(dtype), pinned, atol=1e-13 if dtype == "float64" else 2e-5)


def test_extreme_bits_give_finite_deviates_beyond_six_and_a_half_sigma(isa, dtype):
    target = _kernels.Target(isa, dtype)
    assert np.isfinite([target.normal_pair([a, b]) for a in (0, ONES) for b in (0, ONES)]).all()
    assert target.normal_pair([0, 2**29])[0] > 6.5
    assert target.normal_pair([0, 2**31 + 2**29])[0] < -6.5


def test_stream_is_the_documented_one(isa, dtype):
    seed, n = 2**40 + 7, 3
    paths = rt.sample(white_noise(n), 5, 70, seed=seed, dtype=dtype, keep=70).paths[:, 1:]
    expected = [[documented_deviate(seed, i, k) for k in range(5 * n)] for i in range(70)]
    assert_allclose(paths.reshape(70, -1), expected, atol=1e-13 if dtype == "float64" else 2e-5)


def test_seeds_and_members_have_different_streams(dtype):
    runs = [rt.sample(white_noise(1), 8, 2, seed=s, dtype=dtype, keep=2) for s in (0, 1, 2**32)]
    deviates = np.array([run.paths[:, 1:] for run in runs])
    assert len(np.unique(deviates)) == deviates.size


def test_deviates_pass_moment_tail_and_kolmogorov_smirnov_tests(isa, dtype):
    paths = rt.sample(white_noise(3), 70, 20_000, seed=11, dtype=dtype, keep=20_000).paths
    z = paths[:, 1:].astype(float)
    for power in range(1, 7):
        expected, spread = stats.norm.moment(power), stats.norm.moment(2 * power) ** 0.5
        assert abs(np.mean(z**power) - expected) < 4 * spread / np.sqrt(z.size)
    for level in (2, 3, 4, 4.5):
        for beyond in (z > level, z < -level):
            assert stats.binomtest(int(beyond.sum()), z.size, stats.norm.sf(level)).pvalue > 1e-3
    assert stats.kstest(z[:4000].ravel(), "norm").pvalue > 1e-3
    for axis in range(3):
        for values in (z, (z**2 - 1) / np.sqrt(2)):
            assert abs(np.mean(values * np.roll(values, 1, axis))) < 4 / np.sqrt(z.size)
