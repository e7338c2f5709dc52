import json
import math
import os
import pickle
import threading
from functools import partial

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import rtsim as rt
from tests.builds import GRID, QUICK, calls, killing, logged, scalar
from tests.support import linear_dmm, random_dmm, random_rnn


def test_rows_follow_the_closed_form(unbroken):
    assert [*zip(unbroken.a, unbroken.g, strict=True)] == [
        (a, g) for a in GRID["a"] for g in GRID["g"]
    ]
    rows = unbroken[unbroken.g >= 0]
    rate = rows.a**2 + rows.g**2
    assert rows.verdict.tolist() == np.where(rate < 1, "stable", "unstable").tolist()
    assert set(rows.basis) == {"proof"}
    assert rows.error.isna().all()
    assert_allclose(rows.far_field, np.log(rate), atol=0.02)
    assert (rows.certified_rate[rate < 1] >= rate[rate < 1]).all()
    assert set(unbroken.error[unbroken.g < 0]) == {"RuntimeError: no such noise: -1"}


def test_a_row_is_its_study_in_any_grid(unbroken):
    row = unbroken.iloc[5]
    found = rt.study(scalar(row.a, row.g), steps=10, samples=50, seed=row.study_seed)
    assert (row.second_moment_high, row.lyapunov) == (
        found.second_moment.high,
        found.lyapunov.value,
    )
    alone = rt.sweep(scalar, {"g": [row.g], "a": [row.a]}, **QUICK).to_pandas().iloc[0]
    assert alone.drop("point").sort_index().equals(row.drop("point").sort_index())
    assert unbroken.study_seed.is_unique


def test_the_input_axis_escapes_and_fits():
    dmm, event, y = (
        linear_dmm([[0.5, 1]], h=0.1),
        rt.Exceeds(4.3, [1]),
        2 - 2 * 0.5 ** np.arange(11),
    )
    found = rt.sweep(lambda: dmm, {"u": [[1], [2]]}, **QUICK, escape=event, measured=y).to_pandas()
    assert found.u.tolist() == [1, 2]
    assert_allclose(found.y_mean, [2, 4], atol=0.06)
    assert_allclose(found.rmse, [0, np.sqrt(np.mean(y**2))], atol=1e-12)
    assert found.escape_high[0] < 1e-9 < 1e-3 < found.escape_low[1] < found.escape_high[1] < 0.1


def test_any_values_and_any_models():
    models = [random_rnn(n=2, m=0), scalar(0.5, 0.8), "no model"]
    found = rt.sweep(lambda model, shape: model, {"model": models, "shape": [(1, 2)]}, **QUICK)
    frame = found.to_pandas()
    assert (frame.model[0], frame["shape"][0]) == (repr(models[0]), "(1, 2)")
    assert "must be a model" in frame.error[2]
    rows = json.loads(json.dumps(found.to_dict(), allow_nan=False))["rows"]
    assert [row["verdict"] for row in rows] == ["stable", "stable", None]
    assert "1 with an error" in repr(pickle.loads(pickle.dumps(found)))


def test_warnings_go_in_their_row():
    dmm = linear_dmm([[0.5, 1]]).with_units(trained_on=rt.Box(0, 1))
    found = rt.sweep(dmm, {"u": [0.5, 3]}, **QUICK).to_pandas()
    assert found.warning.isna().tolist() == [True, False]
    assert "extrapolating" in found.warning[1]


def test_a_folder_of_models(tmp_path):
    for epoch, a in [(9, 0.5), (10, 1.5)]:
        rt.save(linear_dmm([[a]]), tmp_path / f"epoch_{epoch}.safetensors")
    (tmp_path / "epoch_11.safetensors").write_bytes(b"cut")
    (tmp_path / "notes.txt").write_text("not a model")
    found = rt.sweep(tmp_path, {"gain": [1, 0.5]}, **QUICK).to_pandas()
    assert found.file[::2].tolist() == [f"epoch_{i}.safetensors" for i in (9, 10, 11)]
    assert found.verdict[:4].tolist() == ["stable", "stable", "unstable", "stable"]
    assert found.error[4].startswith("Cannot load epoch_11.safetensors: it is truncated")


def test_raw_checkpoints_share_a_structure(tmp_path):
    for run, a in [("a", 0.5), ("b", 1.5)]:
        (tmp_path / run).mkdir()
        tensors = {"module.net.weight": np.array([[a]]), "module.std": np.ones(1)}
        safetensors.numpy.save_file(tensors, tmp_path / run / "last.safetensors")
    structure = {"mean": "net", "scale": "std", "no_units": True}
    found = rt.sweep(tmp_path / "*" / "last.*", structure=structure, **QUICK).to_pandas()
    assert found.verdict.tolist() == ["stable", "unstable"]


def test_workers_give_the_same_table(unbroken, eager, tmp_path):
    build = partial(logged, log=tmp_path / "log")
    assert_frame_equal(
        rt.sweep(lambda a, g: build(a, g), GRID, **QUICK, threads=2).to_pandas(),
        unbroken,
        check_exact=True,
    )
    assert str(os.getpid()) not in {pid for pid, *_ in calls(tmp_path / "log")}


def test_a_point_that_kills_its_worker_takes_no_other_with_it(unbroken, eager):
    build = partial(killing, mark=None, parent=os.getpid())
    found = rt.sweep(build, GRID, **QUICK, threads=2).to_pandas()
    assert "worker died" in found.error[6]
    assert_frame_equal(found.drop(6), unbroken.drop(6), check_exact=True)


def test_a_build_that_cannot_travel_runs_here(unbroken, eager):
    lock = threading.Lock()
    with pytest.warns(rt.Warning, match="in this process alone"):
        found = rt.sweep(lambda a, g: lock and scalar(a, g), GRID, **QUICK, threads=2)
    assert_frame_equal(found.to_pandas(), unbroken, check_exact=True)


@pytest.mark.parametrize(
    ("build", "grid", "options", "message"),
    [
        (scalar, {}, {}, "at least one axis"),
        (scalar, [1], {}, "must map names"),
        (scalar, {"a": 1, "g": [1]}, {}, "must list its values"),
        (scalar, {"a": [], "g": [1]}, {}, "from 1 to"),
        (scalar, {"a": range(10**12), "g": [1]}, {}, "from 1 to"),
        (scalar, {"a": range(10**5), "g": range(10**5)}, {}, "split the grid"),
        (scalar, {"a": [1], "gg": [1]}, {}, "does not take the grid's axes"),
        (scalar, GRID, {"sample": 5}, "Did you mean 'samples'"),
        (scalar, GRID, {"steps": -1}, "steps must be"),
        (scalar, GRID, {"client": "tcp://127.0.0.1:1"}, "distributed.Client"),
        (scalar, GRID, {"escape": 3}, "rt.Exceeds"),
        (scalar, GRID | {"u": [1]}, {"u": [1]}, "both"),
        (lambda error: None, {"error": [1]}, {}, "names a result"),
        (random_dmm(), {"gian": [1]}, {}, "Did you mean 'gain'"),
        ("no/such/folder", None, {}, "no such file"),
        (3, GRID, {}, "build must be"),
    ],
)
def test_bad_input(build, grid, options, message):
    with pytest.raises(rt.InputError, match=message):
        rt.sweep(build, grid, **options)


def test_a_list_of_escapes_and_a_floor():
    events = [rt.Exceeds(8, [1]), rt.Exceeds(8, [-1])]
    swept = partial(rt.sweep, linear_dmm([[0]]), {"noise": [1]}, **QUICK, escape=events)
    assert swept().to_pandas().escape_high[0] == 1e-12
    assert_allclose(swept(floor=1e-20).to_pandas().escape, 10 * math.erfc(8 / 2**0.5), rtol=0.25)
