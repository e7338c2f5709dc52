"""For each reader: valid examples, and a way to hand it any bytes."""

import argparse
import functools
import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.parser
import pandas as pd
import safetensors.numpy
import scipy

import rtsim as rt
from rtsim._cli.suggestion import suggested_command
from rtsim._io.importing.checkpoints import metadata_of, read_tensors
from rtsim._sweep.study_file import read_study_file

ROOT = Path(__file__).parents[1]
MODELS = sorted((ROOT / "tests" / "fixtures").glob("format_*/*.safetensors"))
# A larger model is valid, and would only be slow.
_MOST_RUN = 100


class Reader(NamedTuple):
    examples: Callable[[], Iterator[bytes]]
    read: Callable[[bytes, Path], Any]


def _written(data: bytes, file: Path) -> Path:
    file.write_bytes(data)
    return file


def _run(model: Any) -> None:
    """Whatever loads must be safe to hand to the kernels."""
    repr(model)
    if max(model.dim, model._inputs, model._outputs) > _MOST_RUN:
        return
    u = model.alphabet[0] if hasattr(model, "alphabet") else np.ones(model._inputs)
    if callable(model):
        model(u)
    elif hasattr(model, "transition"):
        rt.sample(model, 2, 2, u, seed=0, threads=1)
    else:
        rt.simulate(model, [0, 0.1], u, max_steps=20)


@functools.cache
def _tensors(number: int) -> dict[str, np.ndarray]:
    return safetensors.numpy.load_file(MODELS[number % len(MODELS)])


def _descriptions() -> Iterator[bytes]:
    for number, file in enumerate(MODELS):
        description = json.loads((metadata_of(file) or {})["rtsim"])
        # A checksum would refuse every mutation before the model is run.
        description |= {"format": 1, "xxh3_64": None}
        yield bytes([number]) + json.dumps(description, separators=",:").encode()


def _read_description(data: bytes, folder: Path) -> None:
    """The first byte picks the tensors. Mutating a whole file would seldom get past its header."""
    whole = safetensors.numpy.save(_tensors(sum(data[:1])), {"rtsim": data[1:].decode("latin-1")})
    _read_model(whole, folder)


def _read_model(data: bytes, folder: Path) -> None:
    _run(rt.load(_written(data, folder / "model.safetensors")))


_BODIES = (
    "h = Gemm<transB=1, alpha=0.5>(v, W, b) mean = Tanh(h) scale = Softplus(h)",
    "T = Transpose(W) h = MatMul(v, T) mean = Add(h, b) scale = Clip(h, low, high)",
    "mean = Slice(v, zero, two, last) p = Gather<axis=1>(v, pair) scale = Mul(p, mean)",
    "s = Shape(x) c = ConstantOfShape(s) mean = Sub(c, x) scale = Reshape(x, s)",
    "mean = LayerNormalization(x, b, b) g = Greater(x, high) p = Softplus(x) scale=Where(g,x,p)",
)


def _graph_texts() -> Iterator[bytes]:
    for body in _BODIES:
        yield (
            """<ir_version: 8, opset_import: ["": 17]>
            g (float[1, 2] x, float[1, 1] u) => (float[1, 2] mean, float[1, 2] scale)
            <float[2, 3] W = {1, 2, 3, 4, 5, 6}, float[2] b = {1, 2}, float low = {0},
             float high = {20}, int64[1] zero = {0}, int64[1] two = {2}, int64[1] last = {-1},
             int64[2] pair = {2, 0}>
            { v = Concat<axis=1>(x, u) BODY }""".replace("BODY", body)
        ).encode()


def _compiled(text: bytes) -> bytes:
    try:
        return bytes(onnx.parser.parse_model(text.decode("latin-1")).SerializeToString())
    except Exception:  # The parser of ONNX's text form is not under test.
        return b""


def _read_graph(data: bytes, folder: Path) -> None:
    _run(rt.load(_written(data, folder / "model.onnx")))


_SUFFIXES = ("csv", "csv", "csv", "npy", "npz", "mat", "xlsx")


def _tables() -> Iterator[bytes]:
    texts = [
        "t,u\n0,1.5\n1,-2e3\n",
        'Log\r\n"t";"u (V)";note\r\ns;V;\r\n0,5;1.234,5;"a\nb"\r\n\r\n1;2;\r\n',
        "# made by a logger\n0 1\n2\t3\n",
        "t|u\n2024-01-31T13:00:00+01:00|1\n2024-01-31T13:00:01.5Z|2\n",
        "t,u\n31.01.2024 13:00,1\n1.02.2024 1:00,2\n",
        "t,u\n1/31/24 1:00 PM,1\n2/1/24 1:00 AM,2\n",
        "t,u\n13:59:59,1\n14:00:01,2\n",
        "t,u,n\n0:58.5,1,a\n1:00,True,#NV\n,,\n1:01,2\n\nTotal,3,\n",
        "date,u\n20240131,1\n20240201,2\n",
        "   t  tank u\n45.5     1.5\n45.5     2.5\n",
        "t,u\n0 days 00:00:01,1\n1 days 00:00:00.5,2\n",
    ]
    yield from (b"\0" + text.encode() for text in texts)
    yield b"\0" + texts[0].encode("utf-16")
    np.save(single := io.BytesIO(), np.eye(2)[::-1])
    np.savez(several := io.BytesIO(), t=[0, 1], u=[2, 3])
    yield from (b"\3" + single.getvalue(), b"\4" + several.getvalue())
    scipy.io.savemat(matlab := io.BytesIO(), {"run": {"t": [0, 1], "u": [2, 3]}})
    pd.DataFrame({"t": [0, 1], "u": [2.5, 3]}).to_excel(workbook := io.BytesIO(), engine="openpyxl")
    yield from (b"\5" + matlab.getvalue(), b"\6" + workbook.getvalue())


def _read_table(data: bytes, folder: Path) -> None:
    """The first byte picks the file's suffix, and how the columns are named."""
    choice, suffix = divmod(sum(data[:1]), len(_SUFFIXES))
    file = _written(data[1:], folder / f"table.{_SUFFIXES[suffix]}")
    column, time = [(1, 0), ("u", "t"), (0, None)][choice % 3]
    options = [{}, {}, {"gaps": True}, {"header": 0}, {"transposed": True}, {"time_format": "days"}]
    rt.read_signal(file, column, time=time, **options[choice // 3 % len(options)])


def _checkpoints() -> Iterator[bytes]:
    import torch

    weights = {"f.weight": torch.ones(2, 2), "g": np.ones(2), "args": argparse.Namespace(a=[1])}
    for is_zipped in (False, True):
        torch.save((weights, 3), stream := io.BytesIO(), _use_new_zipfile_serialization=is_zipped)
        yield stream.getvalue()


def _read_checkpoint(data: bytes, folder: Path) -> None:
    suggested_command("a.pt", read_tensors(_written(data, folder / "a.pt")))


def _studies() -> Iterator[bytes]:
    yield (ROOT / "examples" / "random_map.toml").read_bytes()
    yield b"""models.files = "model.safetensors"
    structure = {mean = "a tanh b", u_mean = [1.0], u_std = 2, time_unit = 4}
    input = {table = "log.csv", columns = ["u"], measured = 1, dt = 4}
    axes = {gain = {from = 0.5, to = 2, count = 3, log = true}, noise = [1, 2], u = [[1], 2]}
    study = {steps = 3, x0 = [1, 2]}
    escape = {level = 10, weights = [1], of = "output"}"""
    yield b'out = "rows"\nmodels.random = {n = 2, inputs = 1}\ninput = {low = 0, high = [1]}'


def _read_study(data: bytes, folder: Path) -> None:
    _written(MODELS[0].read_bytes(), folder / "model.safetensors")
    _written(b"t,u\n0,1\n1,2\n", folder / "log.csv")
    read_study_file(_written(data, folder / "study.toml"))


READERS = {
    "model": Reader(lambda: map(Path.read_bytes, MODELS), _read_model),
    "description": Reader(_descriptions, _read_description),
    "onnx": Reader(lambda: map(_compiled, _graph_texts()), _read_graph),
    "graph": Reader(_graph_texts, lambda text, folder: _read_graph(_compiled(text), folder)),
    "checkpoint": Reader(_checkpoints, _read_checkpoint),
    "table": Reader(_tables, _read_table),
    "study": Reader(_studies, _read_study),
}
