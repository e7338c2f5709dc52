import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose
from torch import nn

import rtsim as rt
from tests.modules import Gated, M, N, Wrapped, assert_same_step, export, joined, plain_dmm, stack
from tests.tanks import REAL, TABLE, needs_real, reference

LAYERS = "--mean 'mean.0 relu mean.2 relu mean.4' --scale 'scale.0 tanh scale.2 softplus'"
WRITERS = {
    "bare.pt": torch.save,
    "old.pth": lambda w, path: torch.save(w, path, _use_new_zipfile_serialization=False),
    "nested.pt": lambda w, path: torch.save(
        {"epoch": 3, "model": w, "optimizer": {"m": torch.ones(2, 2)}}, path
    ),
    "parallel.ckpt": lambda w, path: torch.save(
        {"state_dict": {f"module.{k}": v for k, v in w.items()}}, path
    ),
    "bare.safetensors": safetensors.torch.save_file,
    "bare.npz": lambda w, path: np.savez(path, **{f"model/{k}": v for k, v in w.items()}),
}


@pytest.fixture(autouse=True)
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.save((module := plain_dmm()).state_dict(), "dmm.pt")
    return module


def completed(run, path, activations, units="--no-units"):
    """The model from the suggested command, with its blanks filled in."""
    command = run(f"info {path} --json")["command"].removeprefix("rtsim").split(" --u-mean")[0]
    run(f"{command.replace('ACT', '{}').format(*activations.split())} {units}")
    return rt.load(f"{Path(path).stem}.rtsim.safetensors")


@pytest.mark.parametrize("name", WRITERS)
def test_checkpoints_as_people_save_them(run, module, name):
    WRITERS[name](module.state_dict(), name)
    assert "mean.4.weight   (4, 8)" in run(f"info {name}").out
    assert_same_step(completed(run, name, "relu relu identity tanh softplus"), module)
    with pytest.raises(rt.InputError, match="rtsim convert"):
        rt.load(name)
    whole = Path(name).read_bytes()
    for length in (0, 9, len(whole) // 2, len(whole) - 5):
        Path(name).write_bytes(whole[:length])
        assert name in run(f"convert {name} --out cut {LAYERS} --no-units", 2).err
    assert not Path("cut").exists()


def test_pyros_names(run):
    safetensors.torch.save_file((module := Gated(5, 7)).state_dict(), "pyro.safetensors")
    dmm = completed(run, "pyro.safetensors", "identity softplus relu identity relu sigmoid")
    assert_same_step(dmm, module)


def test_a_cell_and_a_constant_scale(run):
    raw = nn.Parameter(torch.randn(N))
    module = Wrapped(lambda s, x, u: (s.cell(u, x), s.raw.exp()), cell=nn.RNNCell(M, N), raw=raw)
    torch.save(module.state_dict(), "cell.pt")
    layers = "--mean 'cell.weight_hh+cell.weight_ih tanh' --scale 'raw exp'"
    run(f"convert cell.pt --out cell {layers} --no-units")
    assert_same_step(rt.load("cell"), module)


def test_bfloat16(run):
    weight = torch.tensor([[0x3FC0]], dtype=torch.int16).view(torch.bfloat16)
    for name in ("bare.pt", "bare.safetensors"):
        WRITERS[name]({"a.weight": weight}, name)
        run(f"convert {name} --out half --kind map --mean a --no-units")
        assert rt.load("half").transition([1])[0] == 1.5


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_no_file_runs_code(run):
    torch.save({"model": Payload()}, "code.pt")
    np.savez("code.npz", model=np.array([Payload()]))
    assert "mkdir" in run("info code.pt", 2).err
    assert "more than tensors" in run("info code.npz", 2).err
    assert not Path("ran").exists()


def test_an_old_torch_reads_no_pickle(run, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    assert "2.10" in run("info dmm.pt", 2).err


@pytest.mark.parametrize("name", ["bare.safetensors", "bare.npz"])
def test_no_torch_is_needed(module, name):
    WRITERS[name](module.state_dict(), name)
    script = "import sys; sys.modules['torch'] = None; from rtsim._cli import main; main()"
    printed = subprocess.check_output([sys.executable, "-c", script, "info", name, "--json"])
    assert json.loads(printed)["tensors"]["scale.2.bias"] == [N]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (LAYERS, "holds no units"),
        ("--no-units", "needs --mean and --scale"),
        (LAYERS.replace("tanh", "ACT") + " --no-units", "activation in place of ACT"),
        (LAYERS.replace("tanh ", "") + " --no-units", "activation in place of scale.2"),
        (LAYERS.replace("mean.4", "mean.5") + " --no-units", "'mean.5', which is missing"),
        (LAYERS.replace("mean.2 relu ", "") + " --no-units", "'mean.2.weight' belongs to"),
        (LAYERS.replace("scale.2", "mean.4") + " --no-units", "--scale do not fit"),
        (LAYERS + " --u-mean 1", "together"),
        (LAYERS + " --time-unit 1 --no-units", "contradicts"),
        (LAYERS + " --x0 1 2 --no-units", "x0 must have shape"),
        (LAYERS + " --no-units --out dmm.pt", "overwrite"),
        (LAYERS + " --no-units --out other.onnx", "safetensors"),
    ],
)
def test_nothing_is_guessed(run, options, message):
    assert message in run(f"convert dmm.pt --out dmm {options}", 2).err
    assert not Path("dmm").exists()


@pytest.mark.filterwarnings("default")
def test_doubts_are_voiced(run):
    line = "convert dmm.pt --out dmm --no-units"
    assert '"logvar"' in run(f"{line} {LAYERS.replace(' softplus', '')}").err
    assert "not used: scale.0.weight" in run(f"{line} --kind map {LAYERS.split(' --scale')[0]}").err


def test_onnx_gets_its_read_out_start_and_units(run):
    field = Wrapped(lambda s, x, u: s.a(joined(x, u)).tanh(), a=nn.Linear(N + M, N))
    export(field, "field.onnx")
    export(emission := stack(N, 3, 1), "emission.onnx", [(1, N)])
    assert "--kind" in run("info field.onnx", 2).err
    units = "--u-mean 1 2 --u-std 3 --y-mean -4 --y-std 5 --time-unit 6 --trained-on -9 9"
    run(f"convert field.onnx --out net --kind ode --emission emission.onnx --x0 1 -2 3 4 {units}")
    expected = rt.from_torch(field, inputs=M, kind="ode", emission=emission, x0=[1, -2, 3, 4])
    models = rt.load("net"), expected.with_units(([1, 2], 3), (-4, 5), 6)
    assert_allclose(*(rt.simulate(own, [0, 9], [1, 0]).y for own in models))


@needs_real
@pytest.mark.parametrize(
    ("file", "activations"),
    [
        ("tanks_dmm.pt", "relu relu identity tanh softplus identity"),
        ("tanks_gated_dmm.safetensors", "identity softplus relu identity relu sigmoid identity"),
        ("tanks_odernn.safetensors", "tanh identity"),
        ("tanks_odelstm.pt", "tanh sigmoid sigmoid tanh tanh identity"),
        ("tanks_dmm.onnx", None),
    ],
)
def test_the_tanks(run, file, activations):
    name, path = Path(file).stem, REAL / "models" / file
    known = reference(name)
    units = " ".join(f"--{s}-{k} {known[f'{s}_{k}'].item()}" for s in "uy" for k in ("mean", "std"))
    units += f" --time-unit {4 if 'dmm' in name else 40}"
    if activations:
        completed(run, path, activations, units)
    else:
        parts = f"--weights {path.with_suffix('.pt')} --emission emission --x0 x0"
        run(f"convert {path} --out {name}.rtsim.safetensors {parts} {units}")
    table = f"--input {TABLE} --columns uVal --measured yVal --dt 4"
    assert_allclose(
        run(f"compare {name}.rtsim.safetensors {table} --json")["rmse"], known["rmse"], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("layer", "options", "activation"),
    [
        (nn.RNN, {"num_layers": 2, "nonlinearity": "relu"}, "relu"),
        (nn.GRU, {"num_layers": 3, "bias": False}, ""),
        (nn.LSTM, {"num_layers": 2}, ""),
        (nn.LSTM, {"num_layers": 2, "proj_size": 2}, ""),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_layers_and_their_head(run, layer, options, activation):
    parts = {"core": layer(3, 3, **options), "fc": nn.Linear(options.get("proj_size", 3), 1)}
    torch.save(nn.ModuleDict(parts).state_dict(), "rnn.pt")
    assert f"core is torch's {layer.__name__}" in run("info rnn.pt").out
    u = torch.randn(7, 3)
    found = rt.sample(completed(run, "rnn.pt", f"{activation} identity"), 7, 2, u).y_mean[1:]
    assert_allclose(found, parts["fc"](parts["core"](u)[0]).detach(), atol=1e-6)


@pytest.mark.parametrize("cell", [nn.GRUCell, nn.LSTMCell])
def test_a_bare_cell(run, cell):
    torch.save((module := cell(2, 3)).state_dict(), "cell.pt")
    models = completed(run, "cell.pt", ""), rt.from_torch(module, kind="map")
    assert_allclose(*(rt.sample(model, 5, 2, [0.3, -1]).mean for model in models), atol=1e-13)


def test_a_bidirectional_layer_is_refused(run):
    torch.save(nn.GRU(2, 3, bidirectional=True).state_dict(), "both.pt")
    refusal = run("convert both.pt --out m.safetensors --recurrent . --no-units", status=2)
    assert "bidirectional" in refusal.err
