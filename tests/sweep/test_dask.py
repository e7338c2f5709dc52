import json
import os
from functools import partial

import distributed
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import rtsim as rt
from rtsim._cli import main
from tests.builds import GRID, QUICK, calls, killing, logged, scalar
from tests.support import random_dmm


@pytest.fixture(scope="module")
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_the_same_table_as_a_local_run(client, unbroken, tmp_path):
    build = partial(logged, log=tmp_path / "log")
    found = rt.sweep(build, GRID, **QUICK, client=client, out=tmp_path / "out")
    assert_frame_equal(found.to_pandas(), unbroken, check_exact=True)
    assert_frame_equal(pd.read_parquet(tmp_path / "out"), unbroken, check_exact=True)
    assert len({pid for pid, *_ in calls(tmp_path / "log")} - {str(os.getpid())}) == 2


def test_tasks_in_flight_are_bounded(client, monkeypatch):
    scheduler, submit, seen = client.cluster.scheduler, client.submit, []

    def counting(*arguments, **options):
        seen.append(
            sum(
                task.state in ("waiting", "queued", "processing")
                for task in [*scheduler.tasks.values()]
            )
        )
        return submit(*arguments, **options)

    monkeypatch.setattr(client, "submit", counting)
    found = rt.sweep(scalar, {"a": range(2000), "g": [-1]}, client=client).to_pandas()
    assert found.error.count() == 2000
    assert max(seen) <= 5 < len(seen) < 200


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_one_huge_sample_has_the_same_bits(client, dtype):
    dmm, starts = random_dmm(m=1, outputs=2), np.random.default_rng(0).normal(size=(200_003, 3))
    run = partial(
        rt.sample,
        dmm,
        30,
        len(starts),
        rt.Box(0, 1),
        starts,
        seed=1,
        dtype=dtype,
        keep=9,
        quantiles=[0.5],
    )
    assert run(client=client).to_dict() == run().to_dict()


def test_the_command_line(client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rt.save(scalar(0.5, 0.5), "dmm")
    (tmp_path / "study.toml").write_text('models.files = "dmm"\naxes.gain = [1, 2]')

    def printed(line):
        with pytest.raises(SystemExit, match="0"):
            main(f"{line} --seed 0 --json".split())
        return json.loads(capsys.readouterr().out)

    for line in ("sweep study.toml", "sample dmm"):
        assert printed(f"{line} --scheduler {client.scheduler.address}") == printed(line)
    assert printed("sweep study.toml --workers 1") == printed("sweep study.toml")


def test_a_worker_killed_midway(client, unbroken, tmp_path):
    build = partial(killing, mark=tmp_path / "mark", parent=os.getpid())
    found = rt.sweep(build, GRID, **QUICK, client=client)
    assert (tmp_path / "mark").exists()
    assert_frame_equal(found.to_pandas(), unbroken, check_exact=True)


def test_a_point_that_dask_gives_up_is_recorded(client, unbroken, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    build = partial(killing, mark=None, parent=os.getpid())
    found = rt.sweep(build, GRID, **QUICK, client=client).to_pandas()
    assert "workers died" in found.error[6]
    assert_frame_equal(found.drop(6), unbroken.drop(6), check_exact=True)
