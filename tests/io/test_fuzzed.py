"""The fuzzer starts from valid files, and what it has found stays fixed."""

import pytest

import rtsim as rt
from fuzz.readers import READERS

FOUND = [
    ("study", b"models.random = {n = 2, inputs = 4294967296}", "weights would take"),
    ("study", b'models.random.n = 5960\naxes.factorisation = ["elu"]', "has no 'elu'"),
]


@pytest.mark.filterwarnings("ignore::rtsim.Warning")
@pytest.mark.parametrize("name", READERS)
def test_examples_are_read_and_nonsense_is_refused(name, tmp_path):
    for example in READERS[name].examples():
        READERS[name].read(example, tmp_path)
    with pytest.raises(rt.InputError):
        READERS[name].read(b"\0nonsense", tmp_path)


@pytest.mark.parametrize(("name", "data", "message"), FOUND)
def test_a_finding_is_refused(name, data, message, tmp_path):
    with pytest.raises(rt.InputError, match=message):
        READERS[name].read(data, tmp_path)
