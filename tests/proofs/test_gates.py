import numpy as np
import pytest
import torch
from scipy.special import expit
from torch import nn

import rtsim as rt
from rtsim._stability.proofs.gates import Gated
from tests.modules import module_of
from tests.proofs.claims import passes
from tests.proofs.families import UNIT_BOX

each_cell = pytest.mark.parametrize("kind", [nn.GRUCell, nn.LSTMCell])


def torch_cell(kind, n, gain):
    torch.manual_seed(n)
    cell = kind(2, n).double().requires_grad_(False)
    for parameter in cell.parameters():
        parameter *= gain
    return cell


def scalar_map(function):
    return rt.from_torch(module_of(function), states=1, kind="map")


@each_cell
@pytest.mark.parametrize(("n", "gain"), [(1, 3), (5, 1e4), (40, 30), (130, 1)])
@pytest.mark.parametrize("u", [UNIT_BOX, [0, 7]], ids=["box", "held"])
def test_every_cell_is_bounded(kind, n, gain, u):
    found = rt.certify(rt.from_torch(torch_cell(kind, n, gain), kind="map"), u)
    assert found.check()
    assert kind is nn.LSTMCell or found.moment_bound <= n * (1 + 1e-6)


@each_cell
@pytest.mark.parametrize("n", [1, 4])
def test_torchs_own_paths_end_within_the_bound(kind, n):
    cell = torch_cell(kind, n, 2)
    found = rt.certify(model := rt.from_torch(cell, kind="map"), UNIT_BOX)
    x, u = 3 * torch.randn(200, model.dim).double(), torch.randn(200, 2).double().sign()
    for _ in range(600):
        u[::2] = torch.randn(100, 2).sign()
        x = cell(u, x) if kind is nn.GRUCell else torch.cat(cell(u, x.chunk(2, 1)), 1)
    assert x.square().sum(1).max() <= found.moment_bound


def test_an_lstm_that_saturates_reaches_its_bound():
    """With steady gates, c tends to i g / (1 - f)."""
    cell = torch_cell(nn.LSTMCell, 1, 0)
    cell.bias_ih[:] = torch.tensor([0.5, 3, 1, 2])
    cell.weight_hh[1] = 1e-9
    c = expit(0.5) * np.tanh(1) / expit(-3)
    truth = c * c + (expit(2) * np.tanh(c)) ** 2
    found = rt.certify(rt.from_torch(cell, kind="map"), UNIT_BOX)
    assert truth * (1 + 1e-9) <= found.moment_bound < truth * (1 + 1e-4)


def pulled(x):
    return x + x.sigmoid() * (x.tanh() - x)


# Each has a path that grows without end.
NEAR_MISSES = {
    "a share above 2": lambda x: x + 3 * (x * x).sigmoid() * (x.tanh() - x),
    "a gate that turns negative": lambda x: x + (-x).tanh() * x.sigmoid() * (x.tanh() - x),
    "a target without bounds": lambda x: x + x.sigmoid() * (2 * x - x),
    "a push": lambda x: x + x.sigmoid() * (x - x.tanh()),
    "a gate that the cell opens": lambda x: x.sigmoid() * x + x.tanh(),
    "two gates that differ": lambda x: x.sigmoid() * x + (1 - (-x).sigmoid()) * x.tanh(),
    "more than is kept": lambda x: (x.tanh() + 2).sigmoid() * (2 * x) + x.tanh(),
    "a push beside the blend": lambda x: x.sigmoid() * x + (1 - x.sigmoid()) * x.tanh() + 1,
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_cell_that_grows_is_not_proved(name):
    x = torch.tensor([5.0])
    for _ in range(40):
        x = NEAR_MISSES[name](x)
    assert abs(x) > 30
    assert not rt.certify(model := scalar_map(NEAR_MISSES[name])).holds
    assert not passes(rt.certify(scalar_map(pulled)), Gated, model)


def test_noise_behind_a_shut_gate_is_not_proved():
    """Far out the gate keeps the state, which then walks at random."""

    def kept(std):
        gate, proposal = rt.MLP([[[1], [-1]], [[-1, -1]]], output="sigmoid"), rt.MLP([[[0]]])
        return rt.GatedDMM(gate, proposal, rt.MLP([[[1]]]), rt.MLP([[[0]]], [[std]]))

    assert not rt.certify(kept(0.1)).holds
