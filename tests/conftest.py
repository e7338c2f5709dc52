import matplotlib
import pytest
from hypothesis import settings

from rtsim._engine import targets

matplotlib.use("Agg")
settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(params=targets.AVAILABLE)
def isa(request, monkeypatch):
    """Run a test on each instruction set that this processor has."""
    monkeypatch.setattr(targets, "isa", request.param)
    return request.param
