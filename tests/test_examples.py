import re
import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import torch

import rtsim as rt
from tests.tanks import REAL, TABLE, needs_real

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_figure_1(tmp_path):
    command = [sys.executable, EXAMPLES / "figure_1.py", "--models", "1"]
    table = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert "| svd | tanh | 1 | 0 | 0 | 1 | 0.00 |" in table
    assert "| gershgorin | selu | 0 | 1 | 0 |" in table
    assert (tmp_path / "figure-1.png").read_bytes().startswith(b"\x89PNG")


def test_gonzalez_examples():
    command = [sys.executable, EXAMPLES / "gonzalez_examples.py"]
    parts = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split("== ")
    assert [part[:3] for part in parts[1:]] == ["4.2", "4.2", "4.3", "4.4", "4.5"]
    assert "ReducedEmbedding(4 states" in parts[3]
    assert "accessible=False" in parts[4]
    assert re.search(r"\n  minimal +True", parts[5])


@needs_real
def test_the_tank_map(tmp_path):
    checkpoint = REAL / "models" / "tanks_dmm.safetensors"
    command = [sys.executable, EXAMPLES / "tank_map.py", checkpoint, "--count", "2"]
    text = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert "2 stable, 2 by a proof\n  2 unstable" in text
    assert (tmp_path / "tank-map.png").read_bytes().startswith(b"\x89PNG")


@needs_real
def test_the_closed_loop():
    command = [sys.executable, EXAMPLES / "closed_loop.py", "--band", "0.5"]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert abs(float(re.search(r"settles at (\S+) V", text)[1]) - 6) < 0.05
    assert "stays bounded" in text
    assert 0.01 < float(re.search(r"5.5 to 6.5 V within ten minutes is (\S+)", text)[1]) < 0.9


def test_the_random_map(tmp_path):
    text = (EXAMPLES / "random_map.toml").read_text()
    (tmp_path / "study.toml").write_text(text.replace("count = 100", "count = 1"))
    command = [sys.executable, "-m", "rtsim", "sweep", "study.toml", "--out", "rows.csv"]
    subprocess.run(command, cwd=tmp_path, check=True)
    verdicts = pd.read_csv(tmp_path / "rows.csv", index_col=["factorisation", "activation"]).verdict
    assert len(verdicts) == 10
    assert (verdicts["svd", "tanh"], verdicts["gershgorin", "selu"]) == ("stable", "unstable")


@needs_real
def test_the_training_experiment(tmp_path):
    options = ["--seeds", "1", "--iterations", "40", "--methods", "(20) and (21)", "StableDMM"]
    command = [sys.executable, EXAMPLES / "train_tanks.py", TABLE, *options, "--out", tmp_path]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert re.search(r"\| StableDMM \| \*\*[01]\.\d+\*\* .* 1 of 1 \| 0 \|", text)
    assert rt.certify(rt.load(tmp_path / "StableDMM 0.safetensors"), rt.Box(0, 10)).check()


def test_the_experiment_calibrates_its_noise():
    torch.manual_seed(0)
    script, u = runpy.run_path(EXAMPLES / "train_tanks.py"), torch.randn(200, 1)
    for method in ("unconstrained", "StableDMM"):
        module = script["new_module"](method)
        rollout = rt.nn.Rollout(module, states=3, inputs=1, kind="dmm")
        script["calibrate"](rollout, u, torch.full_like(u, 100), 0.05)
        found = rt.sample(module.to_model(), 199, 2000, u[:-1], seed=0)
        assert 0.04 < found.y_var.mean() ** 0.5 < 0.06
