from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import rtsim as rt
from tests.cli.test_sweep import Page
from tests.support import formula_ode, linear_dmm

NAMED = "<b>wells.safetensors"
WELLS = f"'{NAMED}' --region -1 3 --region -1 1 --u 0"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """The wells lie at a = ±1. The filter's output is at most twice its greatest input."""
    monkeypatch.chdir(tmp_path)
    rt.save(formula_ode(lambda a, b, u: [a - a * a * a, u - b], 2, 1), NAMED)
    rt.save(linear_dmm([[0.5, 1]]), "filter.safetensors")
    rt.save(linear_dmm([[2, 1]]), "runaway.safetensors")
    Path("data.csv").write_text("pump\n1\n-2\n3\n")


def test_attractors(run):
    found = run(f"attractors {WELLS} --starts 2000 --json --out table.csv --report page.html")
    assert_allclose([a["share"]["value"] for a in found["attractors"]], [0.75, 0.25], atol=0.06)
    assert_allclose(pd.read_csv("table.csv").y_low_0, [1, -1])
    page = Page("page.html")
    assert page.first("h1") == "Of the starts, 100% settle at one of 2 equilibria"
    assert "b" not in page.tags
    again = page.first("pre").removeprefix("rtsim ")
    assert run(again) == found


def test_basin(run):
    left = f"basin '{NAMED}' --region -1.5 -0.5 --region 0 1 --u 0.25 --json --report page.html"
    found = run(f"{left} --states 1 0")
    assert_allclose([*found["equilibrium"], found["share"]], [-1, 0.25, 1], atol=1e-6)
    assert Page("page.html").first("h1") == "100% of the region is proved to converge"
    saddle = run(f"{left} --near 0.1 0")
    assert_allclose(saddle["equilibrium"], [0, 0.25], atol=1e-6)
    assert not saddle["holds"]


@pytest.mark.parametrize(
    ("given", "ends"),
    [
        ("--box -1 2", [-2, 4]),
        ("--input data.csv --columns pump", [-4, 6]),
        ("--u 1 --x0 5", [2, 5]),
    ],
)
def test_bounds(run, given, ends):
    found = run(f"bounds filter.safetensors {given} --json --report page.html")
    assert_allclose(found["low"] + found["high"], ends, atol=0.05)
    low, _, high = Page("page.html").first("h1").split("is proved to stay between ")[1].split()
    assert float(low) <= found["low"][0] <= found["high"][0] <= float(high)


@pytest.mark.parametrize(
    ("line", "title"),
    [
        ("attractors --region 1 2 --u 0 --starts 9", "Of the starts, 100% escape"),
        ("basin --region 1 2 --u 0", "No start is proved to converge"),
        ("bounds --box 0 1", "No limits on the output were proved"),
    ],
)
def test_a_runaway_is_an_answer_in_every_format(run, line, title):
    command, options = line.split(" ", 1)
    for out in ("out.npz --report page.html", "out.csv --report picture.png"):
        run(f"{command} runaway.safetensors {options} --out {out}")
    assert Page("page.html").first("h1") == title
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")
    assert len(pd.read_csv("out.csv")) == 1
    assert dict(np.load("out.npz", allow_pickle=False))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("attractors filter.safetensors --u 0", "Missing option '--region'"),
        (f"attractors '{NAMED}' --u 0 --region -2 -1 1 2", "extra arguments"),
        (f"basin {WELLS} --region 0 1", "given 3 times, but the model has 2 states"),
        ("basin filter.safetensors --u 0 --region 1 -1", "LOW and then HIGH"),
        ("basin filter.safetensors --u 0 --region nan 1", "LOW and then HIGH"),
        ("basin filter.safetensors --region -1 1", "--u is needed"),
        (f"basin {WELLS} --states 0 2", "--states must be"),
        (f"attractors {WELLS} --states 1 1", "two different"),
        (f"attractors {WELLS} --starts 0", "starts must be"),
        ("bounds filter.safetensors", "--box LOW HIGH is needed"),
        ("bounds filter.safetensors --box 0 1 --u 1", "--box replaces"),
        ("bounds filter.safetensors --box 0 1 2", "as many high ends"),
    ],
)
def test_bad_input(run, line, message):
    assert message in run(line, 2).err


@pytest.mark.parametrize(
    "line",
    [
        "attractors filter.safetensors --region 0 1 --u 0 --report model.html",
        "basin filter.safetensors --region 0 1 --u 0 --report model.html",
        "bounds filter.safetensors --input data.csv --columns pump --out data.csv",
    ],
)
def test_no_input_is_overwritten(run, line):
    Path("model.html").symlink_to("filter.safetensors")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    run(line, 2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
