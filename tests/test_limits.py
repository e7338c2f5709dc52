"""Past each limit of docs/limits.md comes a refusal, also where little memory may be taken."""

import json
import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.unsanitized
CASES = {
    "rt.MLP([zeros(2**21, 1)])": "side of 2,097,152, and the limit is 1,048,576; narrow",
    "rt.ODERNN(zeros(10**5, 10**5))": "would take 80.0 GB, but the memory size is 3.0 GB",
    "rt.MLP([zeros(8500, 8500)])(zeros(8500))": "Packing 72,250,000 weights would take 3.5 GB",
    "rt.MLP([[[1]]] * 10**6)": "1,000,000 layers, and the limit is 10,000; if it unrolls",
    "Formula([1, 0], [('add', [0, 0])] * 10**6)": "1,000,000 operations, and the limit is 100,000",
    "rt.embed(net, np.arange(5000))": "5,000 letters, and the most is 4,096; signal.quantize",
    "rt.embed(random_lstm(128, 1), np.arange(8)).coefficients": "terms, and the limit is 20,0",
    "rt.PolynomialSystem([[[1]]], [[256]])": "degree 256; the most is 255",
    "rt.simulate(net, np.arange(10**6), [1], zeros(10**9, 1))": "GB; ask for fewer times",
    "rt.simulate(wide, [0, 1], method='radau')": "Jacobian of 10,000 states would take",
    "rt.sample(dmm, 10**6, 10**9, keep=10**9)": "GB; lower keep or steps",
    "rt.sample(dmm, 10**4, 10**11)": "1.0e.15 sample-steps, and the limit is 1e.14",
    "rt.load(hollow('model.safetensors', 2e9))": "would take 6.0 GB",
    "rt.load(hollow('model.onnx', 2e9))": "would take 6.0 GB",
    "read_tensors(hollow('model.pt', 2e9))": "would take 6.0 GB",
    "rt.read_signal(hollow('log.csv', 2e8), 0)": "would take 6.0 GB.*split the table",
    "read_study_file(hollow('study.toml', 2e7))": "20,000,000 bytes, and the limit is 16,777,216",
    "rt.sweep(dmm, {'seed': range(10**9)})": "got 1,000,000,000; split the sweep",
    "rt.sweep(dmm, {'seed': range(10**4), 'gain': range(10**4)})": "100,000,000 points.*split",
    "rt.MLP([zeros(500, 500)]).to_sympy()": "250,000 weights, and to_sympy takes 200,000",
}
SCRIPT = """
import json, os, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9, 3 * 10**9))
import numpy as np, scipy.sparse, rtsim as rt
from rtsim._io.importing.checkpoints import read_tensors
from rtsim._models.formula import Formula
from rtsim._sweep.study_file import read_study_file
from tests.support import random_lstm, scalar_dmm

def zeros(*shape):
    return np.broadcast_to(0.0, shape)

def hollow(name, size):
    with open(path := os.path.join(sys.argv[1], name), "wb") as stream:
        stream.truncate(int(size))
    return path

net, dmm, unit = rt.ODERNN([[-1]], [[1]]), scalar_dmm(0.5, 1), scipy.sparse.eye_array(10**4)
wide, said = rt.PolynomialSystem([-unit], unit), {}
for code in sys.argv[2:]:
    try:
        said[code] = repr(eval(code))
    except Exception as error:
        said[code] = f"{type(error).__name__}: {error}"
print(json.dumps(said))
"""


@pytest.fixture(scope="module")
def said(tmp_path_factory, pytestconfig):
    command = [sys.executable, "-c", SCRIPT, tmp_path_factory.mktemp("limits"), *CASES]
    return json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))


@pytest.mark.parametrize("code", CASES)
def test_a_refusal_gives_the_size(said, code):
    assert re.match(f"InputError: .*{CASES[code]}", said[code])
