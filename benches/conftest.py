import pytest


def pytest_addoption(parser):
    parser.addoption("--tiny", action="store_true", help="shrink every benchmark to a check")


@pytest.fixture
def tiny(request):
    return request.config.getoption("--tiny")
