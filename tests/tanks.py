"""The trained Cascaded Tanks models, read in place from beside the repository."""

import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import rtsim as rt

REAL = Path(__file__).parents[2] / "shared" / "real"
TABLE = REAL / "data" / "dataBenchmark.csv"
needs_real = pytest.mark.skipif(not REAL.is_dir(), reason="../shared/real is absent")


def reference(name):
    return dict(np.load(REAL / "models" / f"{name}.reference.npz"))


def tank_module(name):
    """The torch module that the folder's README defines, with its weights."""
    import torch

    classes = {}
    exec(re.search(r"```python\n(.*?)```", (REAL / "README.md").read_text(), re.S)[1], classes)
    module = {key.lower(): own for key, own in classes.items()}[name.replace("_", "")]()
    module.load_state_dict(torch.load(REAL / "models" / f"{name}.pt", weights_only=True))
    return module


def tank_model(name):
    w = load_file(REAL / "models" / f"{name}.safetensors")

    def mlp(layers, activation="relu", output="identity"):
        weights, biases = (
            [w[f"{layer}.{kind}"] for layer in layers] for kind in ("weight", "bias")
        )
        return rt.MLP(weights, biases, activation, output)

    if name == "tanks_dmm":
        mean = mlp(["mean_net.0", "mean_net.2", "mean_net.4"])
        scale = mlp(["scale_net.0", "scale_net.2"], "tanh", "softplus")
        return rt.DMM(mean, scale, emission=mlp(["emission"]), x0=w["x0"])
    if name == "tanks_gated_dmm":
        return rt.GatedDMM(
            mlp(["trans.lin_gate_z_to_hidden", "trans.lin_gate_hidden_to_z"], output="sigmoid"),
            mlp(["trans.lin_proposed_mean_z_to_hidden", "trans.lin_proposed_mean_hidden_to_z"]),
            mlp(["trans.lin_z_to_loc"]),
            mlp(["trans.lin_sig"], output="softplus"),
            emission=mlp(["emission"]),
            x0=w["z_0"],
        )
    if name == "tanks_odernn":
        return rt.ODERNN(w["A.weight"], w["B.weight"], w["C.weight"], bias=w["A.bias"], x0=w["x0"])
    return rt.ODELSTM(
        w["U0.weight"],
        *([w[key.format(i)] for i in "1234"] for key in ("U{}.weight", "W{}.weight", "W{}.bias")),
        w["C.weight"],
        activations=("tanh", "sigmoid", "sigmoid", "tanh", "tanh"),
        x0=np.concatenate([w["x0"], w["z0"]]),
    )


def tank_model_in_volts(name):
    known = reference(name)
    u, y = ((known[f"{signal}_mean"], known[f"{signal}_std"]) for signal in "uy")
    return tank_model(name).with_units(u, y, time=4 if "dmm" in name else 40)
