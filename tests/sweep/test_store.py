import errno
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import onnx
import pandas as pd
import psutil
import pytest
import torch
from pandas.testing import assert_frame_equal

import rtsim as rt
from tests.builds import GRID, QUICK, calls, logged, scalar, stalling
from tests.modules import export, plain_dmm
from tests.support import linear_dmm

ROOT = Path(__file__).parents[2]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "results"


def assert_whole(found, out, unbroken):
    assert_frame_equal(found.to_pandas(), unbroken, check_exact=True)
    assert_frame_equal(pd.read_parquet(out), unbroken, check_exact=True)
    assert [own.name for own in out.glob("[!_]*")] == ["table.parquet"]


def interrupted(out, **options):
    def build(a, g):
        if a > 1:
            raise KeyboardInterrupt
        return scalar(a, g)

    with pytest.raises(KeyboardInterrupt):
        rt.sweep(build, GRID, **QUICK | options, out=out, threads=1)


def test_a_finished_folder_is_only_checked(out, unbroken):
    built = []

    def build(a, g):
        built.append(a)
        return scalar(a, g)

    for _ in range(2):
        assert_whole(rt.sweep(build, GRID, **QUICK, out=out, threads=1), out, unbroken)
    assert len(built) == 2 * len(unbroken)
    manifest = json.loads((out / "_manifest.json").read_text())
    assert (manifest["format"], manifest["seed"], manifest["versions"]["rtsim"]) == (
        1,
        7,
        rt.__version__,
    )


def test_ctrl_c_loses_no_row_and_the_seed_is_remembered(out, unbroken):
    interrupted(out)
    assert sorted(pd.read_parquet(out).point) == list(range(8))
    assert_whole(rt.sweep(scalar, GRID, **QUICK | {"seed": None}, out=out), out, unbroken)


@pytest.mark.parametrize("threads", [1, 2])
def test_sigkill_and_a_second_writer(out, unbroken, threads):
    log = out.with_name("log")
    script = f"""
import functools, rtsim as rt
from tests.builds import *
rt._sweep.dispatch._SECONDS_WORTH_WORKERS = -1
build = functools.partial(stalling, log={str(log)!r})
rt.sweep(build, GRID, **QUICK, out={str(out)!r}, threads={threads})
"""
    resume = partial(rt.sweep, partial(stalling, log=str(log)), GRID, **QUICK, out=out)
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT, env=os.environ | {"STALL": ""}
    ) as process:
        try:
            for _ in range(600):
                if list(out.glob("part-*")) and len(pd.read_parquet(out)) == 8:
                    break
                time.sleep(0.1)
            with pytest.raises(rt.InputError, match="second writer"):
                resume()
            workers = psutil.Process(process.pid).children()
        finally:
            process.kill()
    assert_whole(resume(), out, unbroken)
    assert len(calls(log)) == len(unbroken) + 8
    assert all(own.status() == "zombie" for own in psutil.wait_procs(workers, 2)[1])


@pytest.mark.parametrize("writes", [0, 1, 2])
def test_a_full_disk(out, unbroken, monkeypatch, writes):
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(rt.Error, match="No space left"):
            rt.sweep(scalar, GRID, **QUICK, out=out, threads=1)
    assert_whole(rt.sweep(scalar, GRID, **QUICK, out=out), out, unbroken)


def test_a_kill_while_merging(out, unbroken):
    interrupted(parts := out.with_name("parts"))
    rt.sweep(scalar, GRID, **QUICK, out=out)
    (out / "table.parquet").rename(out / "_merged.parquet")
    shutil.copy(next(parts.glob("part-*")), out)
    (out / ".rtsim-0.tmp").write_bytes(b"PAR1")
    assert_whole(rt.sweep(scalar, GRID, **QUICK, out=out), out, unbroken)


def test_a_damaged_part_is_run_again(out, unbroken):
    interrupted(out)
    part = next(out.glob("part-*"))
    part.write_bytes(part.read_bytes()[:-20])
    with pytest.warns(rt.Warning, match="is damaged"):
        assert_whole(rt.sweep(scalar, GRID, **QUICK, out=out), out, unbroken)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 8}, "seed"),
        ({"samples": 51}, "samples"),
        ({"x0": [1]}, "x0"),
        ({"escape": rt.Exceeds(1)}, "escape"),
        ({"grid": GRID | {"a": [0.3, 0.6, 1.3]}}, "axis a"),
        ({"grid": dict(reversed(GRID.items()))}, "order of axes"),
        ({"build": lambda a, g: scalar(a / 2, g)}, "another model"),
    ],
)
def test_another_configuration_is_refused(out, changes, message):
    interrupted(out)
    before = {own: own.read_bytes() for own in out.iterdir()}
    with pytest.raises(rt.InputError, match=f"different configuration.*{message}"):
        rt.sweep(**{"build": scalar, "grid": GRID, **QUICK, "out": out} | changes)
    assert before == {own: own.read_bytes() for own in out.iterdir()}


def test_every_row_is_checked_against_its_model(out):
    gains, grid = out.with_name("gains"), {"k": range(40)}

    def build(k):
        return linear_dmm([[float(gains.read_text().split()[k])]])

    gains.write_text("0.5 " * 40)
    rt.sweep(build, grid, **QUICK, out=out, threads=1)
    gains.write_text("0.5 " * 17 + "5 " + "0.5 " * 22)
    with pytest.raises(rt.InputError, match="another model at point 17"):
        rt.sweep(build, grid, **QUICK, out=out, threads=1)


def test_weights_beside_an_onnx_file_are_checked(out):
    for seed in (0, 1):
        torch.manual_seed(seed)
        export(plain_dmm(), path := out.with_name("a.onnx"))
        out.with_name("data").unlink(missing_ok=True)
        onnx.save(
            onnx.load(path), path, save_as_external_data=True, location="data", size_threshold=0
        )
        with pytest.raises(rt.InputError, match="another model") if seed else nullcontext():
            rt.sweep(path, **QUICK, u=[0, 0], out=out)


def test_a_failed_point_is_tried_again(out):
    (folder := out.with_name("models")).mkdir()
    rt.save(linear_dmm([[0.5]]), folder / "a.safetensors")
    (folder / "b.safetensors").write_bytes(b"half")
    assert rt.sweep(folder, **QUICK, out=out).to_pandas().error.notna().tolist() == [False, True]
    rt.save(linear_dmm([[0.6]]), folder / "b.safetensors")
    assert_whole(rt.sweep(folder, **QUICK, out=out), out, rt.sweep(folder, **QUICK).to_pandas())


def test_a_changed_model_file_is_refused(out):
    rt.save(linear_dmm([[0.5]]), path := out.with_name("model.safetensors"))
    rt.sweep(path, **QUICK, out=out)
    rt.save(linear_dmm([[0.6]]), path)
    with pytest.raises(rt.InputError, match="differ in models"):
        rt.sweep(path, **QUICK, out=out)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("thesis.tex", "", "holds other files"),
        ("_manifest.json", '{"format": 2}', "format 2.*upgrade"),
        ("_manifest.json", '{"format": 1', "damaged"),
        ("_manifest.json", "[]", "damaged"),
    ],
)
def test_other_folders_are_left_alone(out, name, content, message):
    out.mkdir()
    (out / name).write_text(content)
    with pytest.raises(rt.InputError, match=message):
        rt.sweep(scalar, GRID, out=out)
    assert (out / name).read_text() == content
    with pytest.raises(rt.InputError, match="cannot be a sweep's folder"):
        rt.sweep(scalar, GRID, out=out / name)


@pytest.mark.parametrize("is_built", [False, True])
def test_another_release_may_have_written_a_model_another_way(out, is_built):
    def swept(*weights):
        model = rt.DMM(rt.MLP(weights, activation="identity"), rt.MLP([[[0]]], [[1]]))
        build = (lambda noise: model) if is_built else model
        return rt.sweep(build, {"noise": [1, 2]}, **QUICK, out=out, threads=1).to_pandas()

    stored = swept([[0.25]], [[2]])
    with pytest.raises(rt.InputError, match="different configuration"):
        swept([[0.5]])
    manifest = json.loads((out / "_manifest.json").read_text())
    manifest["versions"]["rtsim"] = "0.1.0"
    (out / "_manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(rt.InputError, match="different configuration"):
        swept([[0.5001]])
    assert_frame_equal(swept([[0.5]]), stored)


@pytest.mark.filterwarnings("ignore:.*may differ by rounding")
def test_format_1_still_resumes(out):
    shutil.copytree(ROOT / "tests" / "fixtures" / "sweep_format_1", out)
    stored, log = pd.read_parquet(out).sort_values("point", ignore_index=True), out.with_name("log")
    found = rt.sweep(
        partial(logged, log=log), GRID, **QUICK, x0=rt.Gaussian(0, 1), out=out
    ).to_pandas()
    assert_frame_equal(found[:8], stored, check_exact=True)
    assert found.verdict[8:11].tolist() == ["unstable"] * 3
    assert len(calls(log)) == 4 + 8


def pushed(a):
    return linear_dmm([[a, 1]], h=0.1)


def test_escapes_of_the_first_release_keep_their_meaning(out):
    """Version 0.1.0 wrote the fixture, whose last point is missing, under a Box."""
    shutil.copytree(ROOT / "tests" / "fixtures" / "sweep_escape_0_1_0", out)
    stored = pd.read_parquet(out).sort_values("point", ignore_index=True)
    swept = partial(rt.sweep, pushed, {"a": [0.8, 0.85, 0.9]}, **QUICK, escape=rt.Exceeds(4, [1]))
    with pytest.warns(rt.Warning) as caught:
        resumed = swept(u=rt.Box(-1, 1), out=out).to_pandas()
    assert any("uniform draws" in str(warning.message) for warning in caught)
    assert_frame_equal(resumed[:2], stored, check_exact=True)
    assert_frame_equal(swept(u=rt.Uniform(-1, 1), out=out).to_pandas(), resumed)

    drawn = swept(u=rt.Uniform(-1, 1), out=out.with_name("drawn")).to_pandas()
    assert resumed.escape.tolist() == pytest.approx(drawn.escape.tolist(), rel=0.3)
    assert swept(u=rt.Box(-1, 1)).to_pandas().escape.min() > 0.9 > 0.01 > drawn.escape.max()
    with pytest.raises(rt.InputError, match="different configuration"):
        swept(u=rt.Box(-1, 1), out=out.with_name("drawn"))
