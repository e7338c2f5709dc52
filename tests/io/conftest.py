import pytest

import rtsim as rt


@pytest.fixture
def read(tmp_path):
    def read(content, *arguments, **options):
        (tmp_path / "table.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return rt.read_signal(tmp_path / "table.csv", *arguments, **options)

    return read
