"""What commands read and write."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import rtsim as rt
from rtsim._io.files import replacing
from tests.modules import export, plain_dmm
from tests.support import linear_dmm

QUICK = "[study]\nsamples = 20\nsteps = 3\n"
LOG = "t,u\n0,1\n1,2\n"


@pytest.fixture(autouse=True)
def _at_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    rt.save(linear_dmm([[0.5, 1]], h=0.1), "m.safetensors")
    Path("log.csv").write_text(LOG)


def test_no_command_overwrites_what_it_reads(run):
    np.savez("w.npz", readout=np.ones((1, 1)))
    os.symlink("log.csv", "link.csv")
    Path("s.toml").write_text(
        'models.files = "m.safetensors"\nstructure = {weights = "~/w.npz", emission = "readout"}'
    )
    export(plain_dmm(), "a.onnx")
    onnx.save(
        onnx.load("a.onnx"), "a.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    before = {file: file.read_bytes() for file in Path().iterdir()}
    for line in [
        "sample m.safetensors --input=~/log.csv --columns u --out log.csv",
        "sample m.safetensors --input log.csv --columns u --out link.csv",
        "sweep s.toml --out w.npz",
        "convert a.onnx --out w",
    ]:
        assert "which this command reads" in run(line, 2).err
    assert before == {file: file.read_bytes() for file in Path().iterdir()}


def test_a_killed_write_leaves_nothing_after_the_next():
    code = "import os, rtsim\nwith rtsim._io.files.replacing('a'): os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert len(os.listdir()) == 3
    with replacing("live") as stream:
        rt.save(rt.MLP([[[1]]]), "next")
        stream.write(b"kept")
    assert sorted(os.listdir()) == ["live", "log.csv", "m.safetensors", "next"]


def test_a_tables_options_and_gaps(run):
    Path("log.csv").write_text("rate;100\n0,0;1;0\n1,0;1;\n2,0;1;1,500\nRuns;1;1\n")
    line = "compare m.safetensors --input log.csv --columns 1 --measured 2 --json"
    assert "--skipfooter=1" in run(line, 2).err
    assert run(f"{line} --skipfooter=1 --skiprows=[0] --header=None --decimal ,")["rmse"] == [0]
    Path("s.toml").write_text(
        'models.files = "m.safetensors"\n[input]\ntable = "log.csv"\ncolumns = 1\nmeasured = 2\n'
        'skipfooter = 1\nheader = "none"\nskiprows = 1\ndecimal = ","\n'
    )
    run("sweep s.toml --out rows.csv")
    assert pd.read_csv("rows.csv").rmse.tolist() == [0]


@pytest.mark.parametrize("name", ["a\rb", "x₁x₂"])
def test_odd_names_stay_one_row(run, name):
    rt.save(linear_dmm([[0.5]]), f"{name}.safetensors")
    pattern = name.replace("\r", "?")
    Path("s.toml").write_text(f'[models]\nfiles = "{pattern}.safetensors"\n{QUICK}', "utf-8")
    run("sweep s.toml --out rows.csv")
    assert pd.read_csv("rows.csv").file.tolist() == [f"{name}.safetensors"]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (f'models.files = "{"a" * 300}"', "no such file"),
        (f"axes.gain = {{from = 0, to = {10**20}, count = 2}}", "64 bits"),
        ("axes.gain = {from = -1e308, to = 1e308, count = 2}", "finite ends"),
        (f"seed = {'9' * 5000}", "thousands of digits"),
        ("axes.gain = [[1], [1, 2]]", "must be a number"),
        ("seed = " + "[" * 5000, "nested"),
        (r'out = "C:\Users\rows"', "backslash"),
        (r'out = "runs\new"', "backslash"),
        ("out = “rows”", "straight"),
        ("out = rows", "needs quotes"),
        ("input.dt = 0,5", "decimal mark"),
        ("input.dt = .5", "digit on each side"),
        ("input.uniform = True", "small letters"),
        ("seed: 1", "colon"),
        ("seed = 1\nseed = 2", "twice"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_study_file_gets_advice(run, line, advice):
    models = "models.random.n = 1\n" * ("models" not in line)
    Path("s.toml").write_text(f"{models}{line}\n", "utf-8")
    assert advice in run("sweep s.toml", 2).err
