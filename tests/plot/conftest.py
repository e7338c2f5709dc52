import io

import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    """Whatever a test draws is rendered, and has labelled axes."""
    figure = Figure(layout="constrained")
    yield (ax := figure.subplots())
    figure.savefig(io.BytesIO())
    assert ax.get_xlabel()
    assert ax.get_ylabel()
