"""Checkpoints as training scripts save them."""

import argparse
import collections
import datetime
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import rtsim as rt


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def weights(**layers):
    return nn.ModuleDict(layers).state_dict()


def adam():
    optimiser = torch.optim.Adam([weight := nn.Parameter(torch.ones(2, 2))])
    weight.grad = weight.detach()
    optimiser.step()
    return optimiser.state_dict()


PLAIN = {
    "arguments": argparse.Namespace(rate=0.01, folder=Path("runs")),
    "loss": np.float64(0.25),
    "history": collections.defaultdict(list, loss=[torch.tensor(1.0)]),
    "recent": collections.deque([1, 2]),
    "when": datetime.datetime(2024, 1, 1),
    "torch": torch.__version__,
    "rng": (torch.get_rng_state(), np.random.RandomState(0).get_state()),
    "opt": adam(),
}


@pytest.mark.parametrize(
    ("name", "wrapped"),
    [
        ("model.pkl", lambda w: w),
        ("last", lambda w: w),
        ("pair.pt", lambda w: (w, adam(), 3)),
        ("all.pt", lambda w: {"model": w, **PLAIN}),
        ("arrays.pt", lambda w: {k: np.asfortranarray(v) for k, v in w.items()}),
    ],
)
def test_weights_are_found(run, name, wrapped):
    allowed = torch.serialization.get_safe_globals()
    torch.save(wrapped(stored := weights(f=nn.Linear(2, 2))), name)
    assert list(run(f"info {name} --json")["tensors"]) == ["f.weight", "f.bias"]
    run(f"convert {name} --out m --kind map --mean f --no-units")
    assert np.array_equal(rt.load("m").mean.weights[0], stored["f.weight"])
    assert set(torch.serialization.get_safe_globals()) == set(allowed)


def test_a_refusal_gives_the_true_cause(run):
    torch.save(stored := weights(f=nn.Linear(2, 2)), "new.pt", pickle_protocol=4)
    Path("plain.pkl").write_bytes(pickle.dumps(stored))
    with pytest.warns(DeprecationWarning, match="jit"):
        torch.jit.script(nn.Linear(2, 2)).save("script.pt")
    for name, cause in {
        "new.pt": "protocol 4",
        "plain.pkl": "plain",
        "script.pt": "Script",
    }.items():
        assert cause in run(f"info {name}", 2).err


def test_no_layer_is_hidden_for_its_name(run):
    names = "scheduling", "optimal_gain", "rng_net", "loops", "scaler"
    torch.save(weights(**{name: nn.Linear(2, 2, bias=False) for name in names}), "a.pt")
    assert list(run("info a.pt --json")["tensors"]) == [f"{name}.weight" for name in names]


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
@pytest.mark.parametrize("names", ["layer head", "hidden out", "encoder decoder", "z m a"])
def test_the_draft_keeps_the_order_of_the_layers(run, save, names):
    names = names.split()
    sizes = [3, *[16, 8][: len(names) - 1], 2]
    save(weights(**{name: nn.Linear(*sizes[i : i + 2]) for i, name in enumerate(names)}), "f.pt")
    assert f"--field '{' ACT '.join(names)} ACT'" in run("info f.pt --json")["command"]


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
@pytest.mark.parametrize(
    "middle", [nn.BatchNorm1d(4), nn.LayerNorm(4), nn.Linear(4, 4), nn.PReLU()]
)
def test_a_layer_in_the_middle_is_not_left_out(run, save, middle):
    save(weights(fc1=nn.Linear(2, 4), mid=middle, fc2=nn.Linear(4, 2), aux=nn.Linear(4, 1)), "g.pt")
    line = "convert g.pt --out g --kind map --mean 'fc1 relu fc2' --no-units"
    assert "'mid." in run(line, 2).err
    assert "not used: aux." in run(f"{line} --unused mid").err
