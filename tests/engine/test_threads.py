import multiprocessing
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rtsim as rt
from rtsim._simulate.threads import progress
from tests.support import linear_ode, random_dmm, random_rnn


def sampled(threads, dtype="float64"):
    options = {"seed": 3, "keep": 5, "quantiles": [0.1], "dtype": dtype, "threads": threads}
    return rt.sample(random_dmm(outputs=1), 400, 30_001, **options).to_dict()


def simulated(threads, model=None):
    starts = np.random.default_rng(0).standard_normal((301, 5))
    return rt.simulate(model or random_rnn(), [0, 1, 3], [1, 0], starts, threads=threads).x


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_sample_has_the_same_bits_for_any_threads(dtype):
    assert sampled(1, dtype) == sampled(2, dtype) == sampled(7, dtype)


def test_simulate_has_the_same_bits_for_any_threads(isa):
    assert np.array_equal(simulated(1), simulated(2))
    assert np.array_equal(simulated(1), simulated(7))


def test_python_threads_share_a_model():
    model = random_rnn()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: simulated(2, model), range(8)))
    assert all(np.array_equal(result, simulated(1)) for result in results)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs():
    expected = simulated(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(simulated, [2]).get(timeout=120), expected)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("verb", ["sample", "simulate"])
def test_a_signal_interrupts_an_endless_run(verb, threads):
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    endless = {
        "sample": lambda: rt.sample(random_dmm(), 1000, 10**10, threads=threads),
        "simulate": lambda: rt.simulate(
            linear_ode([[0, 1], [-1, 0]]),
            [0, 1e12],
            x0=np.ones((99, 2)),
            max_steps=10**15,
            threads=threads,
        ),
    }[verb]
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            endless()
    finally:
        signal.signal(signal.SIGALRM, before)
    assert np.isfinite(simulated(threads)).all()


def test_progress_rises_to_one():
    shares = []
    token = progress.set(shares.append)
    sampled(2)
    progress.reset(token)
    assert len(shares) > 3
    assert (np.diff(shares) > -1e-12).all()
    assert shares[-1] == pytest.approx(1)


def test_the_callers_subnormals_survive():
    simulated(1)
    assert sys.float_info.min / 2 > 0
