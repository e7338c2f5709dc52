"""`analyze` at the size of real networks, and `reduce` on the tank ODE-RNN."""

import numpy as np
import pytest

import rtsim as rt
from benches.timing import seconds
from rtsim._realization.ranks.bounds import RANKS
from tests.support import padded_cells, padded_rnn, random_lstm, random_rnn
from tests.tanks import TABLE, needs_real, tank_model_in_volts

LETTERS = np.random.default_rng(0).standard_normal((4, 2))


def rnn(n):
    net = random_rnn(n)
    return net.replace(C=net.C[:1], offset=None)


def singular(n):
    """Two columns are equal, which costs a rank that no reduction explains."""
    net, columns = rnn(n), np.r_[0, 0, 2:n]
    return net.replace(A=net.A[:, columns], C=net.C[:, columns], leak=None)


# The network for a size, that size, its letters, and the seconds that its ranks may take.
NETWORKS = {
    "rnn-64": (rnn, 64, 4, 5),
    "rnn-64-padded": (lambda n: padded_rnn(rnn(n * 5 // 8), n), 64, 4, 5),
    "rnn-64-singular": (singular, 64, 4, 5),
    "lstm-16": (random_lstm, 16, 2, 1),
    "lstm-16-padded": (
        lambda n: padded_cells(random_lstm(n * 3 // 4), np.arange(n) % (n * 3 // 4)),
        16,
        2,
        1,
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_analyze(benchmark, tiny, name):
    build, n, letters, goal = NETWORKS[name]
    net = build(n // 8 if tiny else n)

    def run():
        return rt.analyze(net, LETTERS[:letters], seed=0)

    found = benchmark.pedantic(run, warmup_rounds=1)
    times = {"ranks": seconds(run)}
    for part in ("trdeg_io", "reasons", "gramians", "embedding"):
        times[part] = seconds(lambda part=part: getattr(found, part))
    times["its properties"] = seconds(lambda: found.embedding.reasons)
    benchmark.extra_info.update(times)
    print("\n" + ", ".join(f"{part} {time:.2g} s" for part, time in times.items()))
    assert None not in [
        getattr(analysis, rank) for analysis in (found, found.embedding) for rank in RANKS
    ]
    assert (found.lie_rank == net.dim) is (name.count("-") == 1)
    assert tiny or (times["ranks"] < goal and max(times.values()) < 60)


@needs_real
@pytest.mark.parametrize("tol", [0.01, 0.03, 0.1, 1])
def test_tank_rnn_within_a_tolerance(benchmark, tiny, tol):
    net, tol = tank_model_in_volts("tanks_odernn"), tol + tiny
    fitted, unseen = (rt.read_signal(TABLE, column, dt=4) for column in ("uEst", "uVal"))
    found = benchmark.pedantic(lambda: rt.reduce(net, tol=tol, u=fitted, seed=0))
    gap = rt.simulate(net, unseen.t, unseen).y - rt.simulate(found.model, unseen.t, unseen).y
    error = np.sqrt(np.mean(gap**2))
    print(f"\n{found.dim} neurons; error {found.error:.2g} held out, and {error:.2g} on uVal")
    assert max(found.error, error) <= tol
