"""What a sweep costs beyond its studies, on one core, on two workers and at ten times the size."""

import contextlib
import tempfile
import time

import pytest
from distributed import Client, LocalCluster

from benches.processes import peak_megabytes, printed, start
from benches.sweeps import echo, failing, one_by_one, swept
from benches.timing import best_times, seconds
from rtsim._simulate.cluster import Cluster

PRELUDE = "from benches.sweeps import *\nfrom benches.timing import seconds\n"


@pytest.fixture(scope="module")
def client():
    layout = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        LocalCluster(**layout, dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as made,
    ):
        swept(8, client=made)
        yield made


def stored(points, **where):
    with tempfile.TemporaryDirectory() as folder:
        return swept(points, out=folder, **where)


def test_a_sweep_costs_little_more_than_its_studies(benchmark, tiny):
    points = 2 if tiny else 40
    table = benchmark.pedantic(stored, [points], {"threads": 1})
    assert table["verdict"].tolist() == one_by_one(range(points))
    runs = {"loop": lambda: one_by_one(range(points)), "sweep": lambda: stored(points, threads=1)}
    times = best_times(runs)
    ratio = times["sweep"] / times["loop"]
    print(f"\n{1e3 * times['loop'] / points:.1f} ms a study; the sweep takes {ratio:.3f} as long")
    assert tiny or ratio <= 1.1


@pytest.mark.parametrize("workers", ["local", "dask"])
def test_two_workers_beside_two_processes(request, tiny, workers):
    points = 4 if tiny else 400
    where = {"client": request.getfixturevalue("client")} if workers == "dask" else {"threads": 2}
    code = "one_by_one([0]); print(seconds(lambda: one_by_one(range({}, {}, 2))))"
    apart, together = [], []
    for _ in range(1 if tiny else 2):
        halves = [start(code.format(first, points), prelude=PRELUDE) for first in (0, 1)]
        apart.append(max(map(printed, halves)))
        together.append(seconds(lambda: stored(points, **where)))
    share = min(apart) / min(together)
    print(f"\n{workers}: {share:.0%} of the throughput of two processes")
    assert tiny or share >= 0.85


@pytest.mark.parametrize(("sweep", "size"), [("swept", 60), ("failing", 10_000)])
def test_ten_times_the_points(tiny, tmp_path, sweep, size):
    """Failing points cost next to nothing, so the table and the store show at a larger size."""
    sizes, times, peaks = (1, 10) if tiny else (size, 10 * size), [], []
    for points in sizes:
        log = tmp_path / f"{points}.txt"
        run = f"lambda: {sweep}({points}, threads=1, out={str(tmp_path / str(points))!r})"
        timed = f"{sweep}(1); open({str(log)!r}, 'w').write(str(seconds({run})))"
        peaks.append(peak_megabytes(PRELUDE + timed))
        times.append(float(log.read_text()))
    ratio, growth, added = times[1] / times[0], peaks[1] - peaks[0], sizes[1] - sizes[0]
    print(f"\n{ratio:.2f} times as long; {peaks[0]:.0f} MB, and {growth:.1f} more for {added} rows")
    assert tiny or ratio <= 11
    # The allocator moves the peak by some megabytes either way.
    assert tiny or growth <= 10 + 1.5e-3 * added


def test_the_cost_of_a_task_and_of_a_row(client, tiny, tmp_path):
    """The scheduler runs in this process, so its time is counted with the client's."""
    count = 20 if tiny else 2000
    with contextlib.closing(Cluster(client, echo, None)) as cluster:
        began = time.process_time()
        assert list(cluster.in_order(range(count))) == list(range(count))
        task = (time.process_time() - began) / count
    began = time.process_time()
    failed = failing(50 * count, client=client, out=tmp_path)
    row = (time.process_time() - began) / (50 * count)
    assert failed["error"].count() == 50 * count
    print(f"\n{1e3 * task:.2f} ms a task, and {1e6 * row:.0f} µs a row, in client and scheduler")
