from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.signal import lfilter

import rtsim as rt

TABLE = "--input data.csv --columns u --measured y"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, s, x, w = sympy.symbols("<b>a s x w")
    step, values = ([a * x + w], [s]), {a: 0.3, s: 0.5}
    rt.save(rt.from_sympy(step, [x], [w], kind="dmm", parameters=values), "dmm")
    rt.save(rt.ODERNN([[0]], [1], leak=2, activation="identity"), "ode")
    u = np.random.default_rng(0).standard_normal(40)
    y = lfilter([0, 1 - np.exp(-0.5)], [1, -np.exp(-0.5)], u)
    y[7] = np.nan
    pd.DataFrame({"t": 0.5 * np.arange(40), "u": u, "y": y}).to_csv("data.csv", index=False)


def test_fit_saves_the_model(run):
    found = run(f"fit ode {TABLE} --time t --free leak x0 --x0 3 --out fitted --json")
    assert rt.load("fitted").leak == found["parameters"]["leak"] == pytest.approx([1], 1e-6)
    assert run(f"compare fitted {TABLE} --time t --json")["rmse"] == found["rmse"]


def test_fit_reports_the_noise(run):
    assert (
        "measurement noise 0.1;"
        in run(f"fit dmm {TABLE} --measurement-noise 0.1 --report r.html").out
    )
    assert "--seed" in Path("r.html").read_text()
    assert "<b>" not in Path("r.html").read_text()


def test_filter(run):
    found = run(f"filter dmm {TABLE} --measurement-noise 0.5 --seed 1 --json --out states.csv")
    u, y = rt.read_signal("data.csv", "u"), rt.read_signal("data.csv", "y", gaps=True)
    expected = rt.particle_filter(rt.load("dmm"), u, y, measurement_noise=0.5, seed=1)
    assert found == expected.to_dict()
    assert np.allclose(pd.read_csv("states.csv").mean_0, expected.mean[:, 0])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"fit dmm {TABLE} --out dmm", "would overwrite"),
        (f"fit dmm {TABLE} --out fitted.onnx", "safetensors"),
        (f"fit dmm {TABLE} --free mass", "no parameter 'mass'"),
        (f"filter dmm {TABLE}", "--measurement-noise"),
        (f"filter ode {TABLE} --measurement-noise 1", "must be a DMM"),
    ],
)
def test_bad_input(run, line, message):
    assert message in run(line, 2).err
