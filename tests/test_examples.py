import re
import subprocess
import sys
from pathlib import Path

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
