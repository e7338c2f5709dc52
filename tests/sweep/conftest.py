import pytest

import rtsim as rt
from tests.builds import GRID, QUICK, scalar


@pytest.fixture(scope="session")
def unbroken():
    return rt.sweep(scalar, GRID, **QUICK, threads=1).to_pandas()


@pytest.fixture
def eager(monkeypatch):
    """Even the shortest sweep starts workers."""
    monkeypatch.setattr("rtsim._sweep.dispatch._SECONDS_WORTH_WORKERS", -1)
