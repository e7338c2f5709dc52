import pytest

import rtsim as rt
from rtsim._engine.cuda import card as cards
from rtsim._engine.cuda import compiler
from tests.cuda.host import HostCard


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    """Apart from the user's."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cubins")
        patch.setattr(compiler, "cache_folder", lambda: folder)
        yield folder


@pytest.fixture(scope="session")
def host_card(tmp_path_factory, kernel_cache):
    pytest.importorskip("cuda.bindings.nvrtc")
    return HostCard(tmp_path_factory.mktemp("host"))


@pytest.fixture
def host(host_card, monkeypatch):
    monkeypatch.setattr(cards, "open_card", lambda: host_card)
    return host_card


@pytest.fixture
def gpu(kernel_cache):
    try:
        return cards.open_card()
    except rt.Error as error:
        pytest.skip(str(error))


@pytest.fixture(params=["host", "gpu"])
def card(request):
    """Run a test with the CUDA text built for the host, and on a GPU if there is one."""
    return request.getfixturevalue(request.param)
