"""Recurrent layers from ONNX files, against the specification's equations and against torch."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from onnx import helper
from scipy.special import expit
from torch import nn

import rtsim as rt
from tests.importing.test_onnx import written
from tests.modules import export

INPUTS, HIDDEN, STEPS = 2, 3, 6
U = np.random.default_rng(0).normal(size=(STEPS, INPUTS))


def specified(kind, weights, x, h, c, f, g=np.tanh, **options):
    """One step, with W, R and both halves of B in the order z, r, h or i, o, f, c."""
    gates, bound = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind], options.get("clip", np.inf)
    Wb, Rb = weights["B"].reshape(2, gates, -1)
    W, R = (weights[name].reshape(gates, HIDDEN, -1) for name in "WR")

    def gate(activation, k, state=h, more=0.0):
        return activation(np.clip(W[k] @ x + R[k] @ state + Wb[k] + Rb[k] + more, -bound, bound))

    if kind == "RNN":
        return gate(f, 0), c
    if kind == "GRU":
        z, r = gate(f, 0), gate(f, 1)
        if options.get("linear_before_reset"):
            new = gate(g, 2, more=(r - 1) * (R[2] @ h + Rb[2]))
        else:
            new = gate(g, 2, r * h)
        return (1 - z) * new + z * h, c
    P = weights["P"].reshape(3, -1)
    i = gate(f, 0, more=P[0] * c)
    c = (1 - i if options.get("input_forget") else gate(f, 2, more=P[2] * c)) * c + i * gate(g, 3)
    return gate(f, 1, more=P[1] * c) * np.tanh(c), c


@pytest.mark.parametrize("gives_state", [True, False])
@pytest.mark.parametrize(
    ("kind", "attributes", "f"),
    [
        ("RNN", {}, np.tanh),
        ("RNN", {"activations": ["Relu"], "clip": 0.75}, lambda z: np.maximum(z, 0)),
        (
            "RNN",
            {"activations": ["ScaledTanh"], "activation_alpha": [2.0], "activation_beta": [0.5]},
            lambda z: 2 * np.tanh(z / 2),
        ),
        ("GRU", {}, expit),
        ("GRU", {"linear_before_reset": 1, "layout": 1}, expit),
        ("GRU", {"activations": ["Softsign", "Tanh"]}, lambda z: z / (1 + abs(z))),
        ("LSTM", {}, expit),
        ("LSTM", {"input_forget": 1}, expit),
    ],
)
def test_an_operator_follows_the_specification(kind, attributes, f, gives_state, tmp_path):
    rng, rows = np.random.default_rng(1), HIDDEN * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    shapes = {"W": (rows, INPUTS), "R": (rows, HIDDEN), "B": (2 * rows,)}
    shapes |= {"P": (3 * HIDDEN,)} if kind == "LSTM" else {}
    weights = {name: rng.normal(size=(1, *shape)) for name, shape in shapes.items()}
    states = ["h", "c"][: 1 + (kind == "LSTM")]
    given = [name * gives_state for name in states]
    results = [f"next_{name}" for name in states]
    operands = ["X", "W", "R", "B", "", *given, *["P"] * (kind == "LSTM")]
    node = helper.make_node(kind, operands, ["", *results], hidden_size=HIDDEN, **attributes)
    arguments = {"X": [1, 1, INPUTS]} | dict.fromkeys(filter(None, given), (1, 1, HIDDEN))
    outputs = dict.fromkeys(results, (1, 1, HIDDEN))
    path = written(tmp_path / "cell.onnx", [node], arguments, outputs, **weights)
    h = c = np.zeros(HIDDEN)
    for x in U:
        h, c = specified(kind, weights, x, h, c, f, **attributes)
    found = rt.sample(rt.load(path, kind="map"), STEPS, 2, U).mean[-1]
    assert_allclose(found, np.r_[h, c][: len(found)], atol=1e-13)
    assert len(found) == HIDDEN * len(states)


def flat(state):
    parts = state if isinstance(state, tuple) else [state]
    return torch.cat([part.flatten() for part in parts]).detach()


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("layer", [nn.RNN, nn.GRU, nn.LSTM])
def test_torch_s_stacked_layers(layer, dynamo, tmp_path):
    torch.manual_seed(0)
    module, h = layer(INPUTS, HIDDEN, 2), (2, 1, HIDDEN)
    shapes = (1, 1, INPUTS), [h, h] if layer is nn.LSTM else h
    model = rt.load(export(module, tmp_path / "m.onnx", shapes, dynamo=dynamo), kind="map")
    expected = flat(module(torch.tensor(U).float())[1])
    assert_allclose(rt.sample(model, STEPS, 2, U).mean[-1], expected, atol=1e-6)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("cell", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_torch_s_cells(cell, dynamo, tmp_path):
    torch.manual_seed(0)
    module, h, state = cell(INPUTS, HIDDEN), (1, HIDDEN), None
    shapes = (1, INPUTS), [h, h] if cell is nn.LSTMCell else h
    path = export(module, tmp_path / "m.onnx", shapes, dynamo=dynamo)
    for x in torch.tensor(U).float():
        state = module(x[None], state)
    found = rt.sample(rt.load(path, kind="map"), STEPS, 2, U).mean[-1]
    assert_allclose(found, flat(state), atol=1e-6)


class Forecaster(nn.Module):
    """It takes a whole record, and starts from zeros."""

    def __init__(self, layer):
        super().__init__()
        self.rnn, self.head = layer(INPUTS, HIDDEN, 2, batch_first=True), nn.Linear(HIDDEN, 1)

    def forward(self, record):
        return self.head(self.rnn(record)[0])


@pytest.mark.parametrize("layer", [nn.GRU, nn.LSTM])
def test_a_head_becomes_the_emission(layer, tmp_path):
    """It reads the input, so that row k is what the file gives for row k."""
    module = Forecaster(layer)
    model = rt.load(export(module, tmp_path / "m.onnx", [(1, 1, INPUTS)]), kind="map")
    expected = module(torch.tensor(U).float()[None])[0].detach()
    assert_allclose(rt.sample(model, STEPS, 2, U).y_mean[:-1], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("module", "length", "message"),
    [(nn.GRU(2, 3, bidirectional=True), 1, "backwards"), (nn.GRU(2, 3), 5, "one step")],
)
def test_what_is_no_step_is_refused(module, length, message, tmp_path):
    path = export(module, tmp_path / "m.onnx", [(length, 1, 2)])
    with pytest.raises(rt.InputError, match=message):
        rt.load(path, kind="map")
