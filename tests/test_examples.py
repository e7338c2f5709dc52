import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
from numpy.testing import assert_allclose

import rtsim as rt
from tests.tanks import REAL, needs_real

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
    assert "PolynomialSystem(4 states" in parts[3]
    assert "accessible=False" in parts[4]
    assert re.search(r"\n  minimal +True", parts[5])


def test_the_page_on_importing(tmp_path):
    page = (EXAMPLES.parent / "docs" / "importing.md").read_text()
    python, shell = (
        "".join(re.findall(f"```{kind}\n(.*?)```", page, re.S)) for kind in ("python", "sh")
    )
    checks = "assert np.allclose(stiff.y[:, -1], table[['x_0', 'x_1']].iloc[-1], atol=1e-5)"
    subprocess.run([sys.executable, "-c", python + checks], cwd=tmp_path, check=True)
    alias = f'rtsim() {{ "{sys.executable}" -m rtsim "$@"; }}\n'
    subprocess.run(["sh", "-ec", alias + shell], cwd=tmp_path, check=True)
    models = (rt.load(tmp_path / f"{name}.safetensors") for name in ("tank", "same"))
    assert_allclose(*(own.transition([1, 2], [u]) for own, u in zip(models, [3.8, 1], strict=True)))


@needs_real
def test_the_tank_map(tmp_path):
    checkpoint = REAL / "models" / "tanks_dmm.safetensors"
    command = [sys.executable, EXAMPLES / "tank_map.py", checkpoint, "--count", "2"]
    text = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert "2 stable, 2 by a proof\n  2 unstable" in text
    assert (tmp_path / "tank-map.png").read_bytes().startswith(b"\x89PNG")


def test_the_random_map(tmp_path):
    text = (EXAMPLES / "random_map.toml").read_text()
    (tmp_path / "study.toml").write_text(text.replace("count = 100", "count = 1"))
    command = [sys.executable, "-m", "rtsim", "sweep", "study.toml", "--out", "rows.csv"]
    subprocess.run(command, cwd=tmp_path, check=True)
    verdicts = pd.read_csv(tmp_path / "rows.csv", index_col=["factorisation", "activation"]).verdict
    assert len(verdicts) == 10
    assert (verdicts["svd", "tanh"], verdicts["gershgorin", "selu"]) == ("stable", "unstable")


def test_the_page_on_sweeps(tmp_path):
    page = (EXAMPLES.parent / "docs" / "sweeps.md").read_text()
    code = re.search("```python\n(.*?)```", page, re.S)[1]
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    rows = pd.read_parquet(tmp_path / "rows")
    assert (rows.verdict == "stable").equals(rows.a**2 + rows.g**2 < 1)
