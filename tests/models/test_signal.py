import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import rtsim as rt


def test_quantize_to_letters_takes_the_nearest():
    signal = rt.Signal([0, 1, 2], [0.1, 0.7, -3]).quantize([1, 0, 9])
    assert signal.values.tolist() == [[0], [1], [0]]
    assert pickle.loads(pickle.dumps(signal)).alphabet.tolist() == [[1], [0], [9]]


def test_quantize_to_a_count_finds_the_lloyd_max_levels():
    values = stats.norm.ppf((np.arange(50_000) + 0.5) / 50_000)
    alphabet = rt.Signal(np.arange(len(values)), values).quantize(4).alphabet
    assert_allclose(alphabet[:, 0], [-1.510, -0.4528, 0.4528, 1.510], atol=2e-3)


def test_quantize_handles_batches_channels_and_few_values():
    values = np.random.default_rng(0).standard_normal((3, 40, 2))
    signal = rt.Signal(np.arange(40), values).quantize(5)
    assert signal.values.shape == values.shape
    assert np.array_equal(np.unique(signal.values.reshape(-1, 2), axis=0), signal.alphabet)
    assert np.array_equal(signal.quantize(9).values, signal.values)
    assert len(signal.alphabet) == 5


@pytest.mark.parametrize(
    ("t", "values", "message"),
    [
        ([0, 2, 1], [1, 2, 3], "t must increase, got 1.0 after 2.0 at index 2"),
        ([0, 1], [1, 2, 3], "values must have shape"),
        ([0, np.nan], [1, 2], "t must be finite"),
        ([], [], "at least one row"),
        ([[0], [1]], np.ones((3, 1, 1)), "batch of 2"),
    ],
)
def test_bad_signals_are_refused(t, values, message):
    with pytest.raises(rt.InputError, match=message):
        rt.Signal(t, values)
