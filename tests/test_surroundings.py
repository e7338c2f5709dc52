import importlib.metadata
import re
from pathlib import Path

import pytest

import rtsim as rt
from rtsim import _quotas
from tests.support import linear_dmm


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job/step",
            {
                "slurm/job/step/cpu.max": "max 100000",
                "slurm/job/cpu.max": "150000 100000",
                "slurm/job/step/memory.max": "max",
                "slurm/memory.max": "1000",
                "other/memory.max": "10",
            },
        ),
        (
            "4:memory:/job\n2:cpu,cpuacct:/job\n0::/",
            {
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/job/cpu.cfs_quota_us": "150000",
                "cpu/job/cpu.cfs_period_us": "100000",
                "memory/job/memory.limit_in_bytes": "1000",
            },
        ),
    ],
)
def test_quotas_of_the_own_control_group(tmp_path, monkeypatch, membership, files):
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(_quotas, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(_quotas, "_HIERARCHY", tmp_path)
    assert (_quotas.core_quota.__wrapped__(), _quotas.memory_quota.__wrapped__()) == (1.5, 1000)


def test_a_plain_install_can_end_its_workers():
    """loky needs psutil or pgrep for that."""
    assert any(re.fullmatch("psutil[^;]*", need) for need in importlib.metadata.requires("rtsim"))


def test_only_the_command_line_sets_warning_filters():
    setting = re.compile("catch_warnings\\(|filterwarnings|simplefilter")
    package = Path(rt.__file__).parent
    found = [file for file in package.rglob("*.py") if setting.search(file.read_text())]
    assert found == [package / "_cli" / "__init__.py"]


@pytest.mark.parametrize(
    "build", [lambda: linear_dmm([[0.5, 1]]), lambda: rt.ODERNN([[-1]], [[1]])]
)
def test_the_widest_box(build):
    with pytest.raises(rt.InputError, match="within ±1e"):
        rt.study(build(), rt.Box(-1e308, 1e308), samples=10, seed=0)
