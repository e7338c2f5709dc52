import json
import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest

import rtsim as rt
from tests.support import padded_rnn, random_dmm, random_rnn

TABLE = "--input data.csv --columns a b"
PNG = b"\x89PNG"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rt.save(random_rnn().with_units(time=2), "rnn")
    rt.save(random_dmm(m=2, outputs=1), "dmm")
    Path("data.csv").write_text("t,a,b,y\n0,1,0,3\n1,-1,2,4\n2,0,0,5\n")
    Path("cut").write_bytes(Path("rnn").read_bytes()[:-9])


def signal():
    return rt.read_signal("data.csv", ["a", "b"], time="t")


def test_demo(run):
    printed = run("demo").out
    assert "Verification: ok" in printed
    assert "sample-steps a second" in printed
    assert Path("rtsim-demo.png").read_bytes().startswith(PNG)


def test_info(run):
    assert "time: 2.0" in run("info rnn").out
    assert run("info dmm --json") == {
        "kind": "DMM",
        "dim": 3,
        "inputs": 2,
        "outputs": 1,
        "units": {},
    }


def test_simulate(run):
    expected = rt.simulate(rt.load("rnn"), [0, 1, 2], signal())
    assert run(f"simulate rnn {TABLE} --time t --json --out run.csv") == expected.to_dict()
    assert np.array_equal(rt.read_signal("run.csv", ["y_0", "y_1"], time="t").values, expected.y)
    found = run("simulate rnn --u -1 -.5 --x0 1 2 3 4 -5 --until 3 --points 4 --json")
    assert found == rt.simulate(rt.load("rnn"), range(4), [-1, -0.5], [1, 2, 3, 4, -5]).to_dict()


def test_sample(run):
    expected = rt.sample(rt.load("dmm"), 3, 50, signal(), seed=1, quantiles=[0.1, 0.9])
    line = "sample dmm --input data.csv --columns 1 2 --samples 50 --seed 1 --quantiles .1 .9"
    assert run(f"{line} --json --out runs.npz --report runs.png") == expected.to_dict()
    assert np.array_equal(np.load("runs.npz")["var"], expected.var)
    assert Path("runs.png").read_bytes().startswith(PNG)


def test_study(run):
    expected = rt.study(rt.load("dmm"), rt.Box([-1, 0], [1, 2]), steps=5, samples=50, seed=1)
    line = "study dmm --box -1 0 1 2 --steps 5 --samples 50 --seed 1"
    assert "Study: stable (proof)" in run(f"{line} --out study.json").out
    assert json.loads(Path("study.json").read_text()) == expected.to_dict()
    run(f"{line} --out study.csv")
    medians = rt.read_signal("study.csv", "y_quantile_0.5_0").values
    assert np.array_equal(medians, expected.ensemble.y_quantiles[2])


def test_study_of_an_ode(run):
    assert run(f"study rnn {TABLE} --time t --samples 9 --json --out s.npz")["verdict"] == "stable"
    with np.load("s.npz", allow_pickle=False) as stored:
        assert {name: stored[name].shape for name in stored}["equilibria.0.eigenvalues"] == (5,)
    run("study rnn --box -1 -1 1 1 --steps 5 --report s.png")
    assert Path("s.png").read_bytes().startswith(PNG)


def test_compare(run):
    expected = rt.compare(rt.load("dmm"), signal(), [3, 4, 5], seed=1)
    assert (
        run(f"compare dmm {TABLE} --measured y --seed 1 --json --out fit.csv") == expected.to_dict()
    )


def test_embed(run):
    assert run(f"embed rnn {TABLE} --levels 2 --out system --json")["ok"]
    assert np.array_equal(rt.load("system").alphabet, signal().quantize(2).alphabet)
    assert "3 letters" in run("embed rnn --alphabet 0 1 -1 0 2 2").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("info absent", "no such file"),
        ("info cut", "truncated"),
        ("simulate rnn --until 1 --out run.csv", "u is needed"),
        ("simulate rnn --u 1 1", "--until"),
        (f"simulate rnn {TABLE}", "--dt"),
        (f"simulate dmm {TABLE}", "continuous"),
        (f"sample dmm {TABLE} c", "no column 'c'"),
        (f"sample dmm {TABLE} --out data.csv", "would overwrite"),
        (f"sample dmm {TABLE} --out runs.xls", "--out must end in"),
        (f"sample dmm {TABLE} --out runs.csv --report absent/runs.png", "no folder"),
        ("sample dmm --input data.csv", "--columns"),
        ("embed rnn", "--alphabet"),
        ("embed rnn --alphabet 1 2 3", "2 numbers for each letter"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(run, line, message):
    before = sorted(os.listdir())
    printed = run(line, status=2)
    assert message in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert sorted(os.listdir()) == before


def test_running_out_of_memory_is_named(run, monkeypatch):
    def exhausted(_, kind):
        raise MemoryError

    monkeypatch.setattr("rtsim._cli.conversion.load", exhausted)
    assert run("info rnn", status=1).err == "Error: out of memory\n"


def test_a_warning_is_one_line_beside_the_json(run):
    printed = run("sample dmm --u 0 0 --samples 1")
    assert printed.err == "Warning: samples=1, and the variance of one sample is NaN.\n"


def test_a_long_run_shows_progress_on_a_terminal():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    line = [
        sys.executable,
        "-m",
        "rtsim",
        "sample",
        "dmm",
        "--u",
        "0",
        "0",
        "--samples",
        str(10**10),
    ]
    with subprocess.Popen(line, stderr=theirs) as process:
        os.close(theirs)
        shown = os.read(ours, 1000)
        process.kill()
    os.close(ours)
    assert b"%|" in shown


def test_analyze(run):
    found = run("analyze rnn --json --seed 1 --out found.json")
    assert (found["lie_rank"], found["minimal"], found["alphabet"]) == (5, True, None)
    assert json.loads(Path("found.json").read_text()) == found
    found = run(f"analyze rnn {TABLE} --time t --levels 2 --embedding --gramians --json")
    assert (found["embedding"]["dim"], found["gramians"]["horizon"]) == (15, 2)
    assert "Gramians to t" in run("analyze rnn --alphabet 0 1 -1 0 --gramians").out
    assert "--embedding needs letters" in run("analyze rnn --embedding", 2).err
    assert "model must be" in run("analyze dmm", 2).err


def test_reduce(run):
    rt.save(padded_rnn(random_rnn(2), 8), "padded")
    assert "8 to 2 states" in run("reduce padded --out small").out
    assert rt.load("small").dim == 2
    found = run(f"reduce padded --tol 5 {TABLE} --time t --json")
    assert (found["dim"], found["exact"]) == (1, False)
    assert "--tol needs" in run("reduce padded --tol 1", 2).err
    assert "would overwrite" in run("reduce padded --out padded", 2).err


def test_compare_fits_the_start_and_takes_noise(run):
    found = run(f"compare dmm {TABLE} --measured y --x0 fit --measurement-noise 2 --seed 0 --json")
    y = rt.read_signal("data.csv", "y")
    expected = rt.compare(rt.load("dmm"), signal(), y, x0="fit", measurement_noise=2, seed=0)
    assert found == expected.to_dict()
    assert "best" in run(f"compare dmm {TABLE} --measured y --x0 best", 2).err
