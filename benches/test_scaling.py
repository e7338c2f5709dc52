"""Time and memory at ten times the usual size, in each direction that has a limit."""

import sys

import pytest

from benches.processes import printed, start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
PRELUDE = """
import os, signal, tempfile, time, tracemalloc
import numpy as np, scipy.sparse, rtsim as rt
rng, folder = np.random.default_rng(0), tempfile.TemporaryDirectory()
path = os.path.join(folder.name, "file")
def chain(*sizes):
    layers = [rng.normal(0, a**-0.5, (b, a)) for a, b in zip(sizes, sizes[1:])]
    return rt.DMM(rt.MLP(layers, activation="tanh"), rt.MLP([np.zeros((4, 4))]))
def ring(n):
    return rt.PolynomialSystem([-scipy.sparse.eye_array(n, k=1)], 2 * scipy.sparse.eye_array(n))
def quadratic(terms):
    variables = rng.integers(0, 2000, 2 * terms)
    powers = scipy.sparse.coo_array((np.ones(2 * terms), (np.arange(2 * terms) // 2, variables)))
    places = rng.integers(0, 2000, terms), np.arange(terms)
    weights = scipy.sparse.coo_array((rng.normal(size=terms), places), (2000, terms))
    powers.resize(terms, 2000)
    return rt.PolynomialSystem([weights], powers)
"""
# The usual size, what is made beforehand, and what is measured.
JOBS = {
    "states": (2000, "", "rt.simulate(ring(n), [0, 1], x0=np.ones((8, n)), threads=1)"),
    "width": (10_000, "", "rt.sample(chain(4, n, 4), 10, 256, threads=1)"),
    "depth": (300, "", "rt.sample(chain(4, *[16] * n, 4), 10, 256, threads=1)"),
    "monomials": (100_000, "", "quadratic(n).field(np.ones((64, 2000)))"),
    "output": (
        10_000,
        "",
        "rt.simulate(ring(8), np.arange(n) / n, x0=np.ones((64, 8)), threads=1)",
    ),
    "model file": (100_000, "rt.save(chain(4, n, 4), path)", "rt.load(path)"),
    "table": (20_000, "np.savetxt(path, rng.random((n, 4)))", "rt.read_signal(path, [0, 3])"),
    "named columns": (
        100,
        "names = [f'ch{i}' for i in range(n)]; "
        "np.savetxt(path, rng.random((200, n)), '%g', ',', header=' (V),'.join(names))",
        "rt.read_signal(path, names)",
    ),
    "letters": (
        100,
        "net = rt.ODERNN(rng.normal(size=(4, 4)), np.ones((4, 1)))",
        "rt.verify(rt.embed(net, np.linspace(-1, 1, max(n // 10, 1))), seed=0)",
    ),
}
MEASURE = """
def measure(n):
    {setup}
    times = []
    for _ in range(3):
        began = time.perf_counter()
        {job}
        times.append(time.perf_counter() - began)
    tracemalloc.start()
    {job}
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([min(times), peak])
usual, larger = measure({size}), measure(10 * {size})
print(*usual, *larger / usual)
"""


@pytest.mark.parametrize("name", JOBS)
def test_ten_times_the_size(tiny, name):
    """Memory is what Python and NumPy allocate; a kernel's own is a row for each live value."""
    size, setup, job = JOBS[name]
    code = MEASURE.format(size=size // 100 if tiny else size, setup=setup, job=job)
    seconds, peak, slower, larger = map(
        float, start(code, prelude=PRELUDE).communicate()[0].split()
    )
    print(
        f"\n{name}: {seconds:.3f} s and {peak / 1e6:.1f} MB, then {slower:.1f}× and {larger:.1f}×"
    )
    # A job that outgrows a cache slows by more than its size; a quadratic one would give 100.
    assert tiny or (slower < 25 and larger < 11)


def test_ctrl_c_stops_one_long_trajectory_within_a_second():
    code = """
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.5)
due = time.perf_counter() + 0.5
try:
    rt.simulate(rt.ODERNN([[0, 1], [-1, 0]], x0=[1, 0]), [0, 1e12], max_steps=10**15)
except KeyboardInterrupt:
    print(time.perf_counter() - due)
"""
    assert printed(start(code, prelude=PRELUDE)) < 1
