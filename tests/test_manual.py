"""Every code block of the manual runs, after those of the tutorial."""

import contextlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

from rtsim._sweep.study_file import read_study_file

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [own for own in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")] if own != TUTORIAL]
SHELL = f"""
rtsim() {{ "{sys.executable}" -m rtsim "$@"; }}
make() {{ command make --dry-run --directory "{ROOT}" "$1"; }}
pip() {{ test "$*" = "install ."; }}
"""
# torch's exporter warns of its own internals.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def run_blocks(page, names):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M)
    for language, code in blocks:
        assert language in ("python", "sh", "toml", "text", "mermaid")
        if language == "python":
            compiled = compile(code, page, "exec")
            if "SLURMCluster" not in code:
                exec(compiled, names)
        elif language == "sh":
            subprocess.run(["sh", "-ec", SHELL + code], check=True)
        elif language == "toml":
            Path("study.toml").write_text(code)
            assert read_study_file("study.toml").arguments["grid"]
    pyplot.close("all")


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("tutorial"), {"__name__": "tutorial"}
    with contextlib.chdir(folder):
        run_blocks(TUTORIAL, names)
    return folder, names


@pytest.mark.parametrize(
    "page", sorted(own for own in PAGES if "```" in own.read_text()), ids=lambda own: own.stem
)
def test_a_page(page, tutorial, tmp_path):
    folder, names = tutorial
    with contextlib.chdir(shutil.copytree(folder, tmp_path / "copy")):
        run_blocks(page, dict(names))
