import numpy as np
import pytest

import rtsim as rt
from tests.support import padded_cells, padded_rnn, random_cells, random_lstm, random_rnn

TIMES = np.arange(100) / 4


def inputs(seed, *batch):
    return rt.Signal(TIMES[::2], np.random.default_rng(seed).uniform(-1, 1, (*batch, 50, 2)))


def jittered(net):
    rng = np.random.default_rng(0)
    arrays = {k: v for k, v in net._arguments.items() if isinstance(v, np.ndarray)}
    return net.replace(
        **{k: v * (1 + 1e-4 * rng.standard_normal(v.shape)) for k, v in arrays.items()}
    )


def rms_error(net, smaller, u):
    gaps = rt.simulate(net, TIMES, u).y - rt.simulate(smaller, TIMES, u).y
    return np.sqrt(np.mean(gaps**2, axis=-2)).max(axis=-1)


@pytest.mark.parametrize(
    ("net", "dim"),
    [
        (padded_rnn(random_rnn(2), 8).with_units(y=(3, 2)), 2),
        (padded_cells(random_lstm(1), [0, 0]), 2),
        (padded_cells(random_cells(rt.GRUODE, 1), [0, 0]), 1),
        (padded_cells(random_cells(rt.LEM, 1), [0, 0]), 2),
    ],
    ids=repr,
)
def test_near_redundancy_is_removed(net, dim):
    net = jittered(net)
    found, fresh = rt.reduce(net, tol=0.01, u=inputs(0), seed=0), inputs(1, 32)
    errors = rms_error(net, found.model, fresh)
    assert found.dim <= dim < rt.reduce(net).dim
    assert (found.exact, found.verification) == (False, None)
    assert errors.max() < 0.01
    assert 0.5 < found.error / np.sqrt(np.mean(errors**2)) < 2
    assert found.state_map.shape == (found.dim, net.dim)
    assert "approximate" in repr(found)
    assert "exact" not in repr(found)


@pytest.mark.parametrize(
    "options", [{"u": rt.Box(-1, 1)}, {"u": inputs(0, 3)}, {"alphabet": [[-1, 1], [1, 1], [0, -1]]}]
)
def test_other_ways_to_give_the_inputs(options):
    net = jittered(padded_rnn(random_rnn(1), 4))
    found = rt.reduce(net, tol=0.02, seed=0, **options)
    assert found.dim == 1
    assert rms_error(net, found.model, inputs(2)) < 0.02
    assert found.error == rt.reduce(net, tol=0.02, seed=0, **options).error


def test_a_tight_tolerance_removes_nothing_and_is_still_not_called_exact():
    found = rt.reduce(random_rnn(2), tol=1e-12, u=inputs(0), seed=0)
    assert (found.dim, found.exact, found.removed) == (2, False, ())
    assert found.error <= 1e-12
