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
