import math
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import rtsim as rt
from tests.support import ACTIVATIONS, random_mlp

each_norm = pytest.mark.parametrize("p", [1, 2, math.inf])
tensor = partial(torch.tensor, dtype=torch.float64)


def affine(weight, bias):
    return rt.to_torch(rt.MLP([weight], [bias]))


@pytest.mark.parametrize("activation", [*ACTIVATIONS, rt.Activation([2, 0, -1], 0.3)])
def test_the_affine_form_is_the_numpy_version(activation):
    rng = np.random.default_rng(0)
    mlp = random_mlp(rng, [2, 5, 4, 2], activation)
    mlp = mlp.replace(biases=[None, *mlp.biases[1:]])
    x = rng.standard_normal((3, 6, 2)) * np.array([0, 1e-9, 1e-5, 1e-3, 1, 2])[:, None]
    network = rt.nn.DMM.from_model(rt.DMM(mlp, mlp)).mean
    for found, wanted in zip(
        rt.nn.affine_form(network, tensor(x)), rt.affine_form(mlp, x), strict=True
    ):
        assert_allclose(found.detach(), wanted, atol=1e-9)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad, torch.inference_mode])
def test_a_users_own_layers_with_an_input(mode):
    torch.manual_seed(0)
    inner = nn.Sequential(nn.Linear(6, 6), nn.Mish(), nn.Dropout().eval())
    network = nn.Sequential(nn.Linear(3, 6, False), nn.ELU(inplace=True), inner, nn.Linear(6, 2))
    x, u = torch.randn(9, 2), torch.randn(9, 1)
    x[0], u[0] = 0, 0
    with mode():
        A, b = rt.nn.affine_form(network, x, u)
        assert torch.allclose(
            (A @ x[..., None])[..., 0] + b, network(torch.cat([x, u], 1)), atol=1e-6
        )


@pytest.mark.parametrize(
    ("p", "gain", "size"), [(1, 6, 7), (2, math.sqrt(15 + math.sqrt(221)), 5), (math.inf, 7, 4)]
)
def test_20_by_hand(p, gain, size):
    mean, scale = affine([[1, 2], [3, 4]], [9, 9]), affine([[0.5, 0], [0, 0.25]], [0, -2])
    penalty = partial(rt.nn.stability_penalty, x=tensor([[3, -4], [300, -400]]), p=p, K=0.6)
    assert_allclose(penalty(mean, scale).detach(), [gain + 0.5 + 2 / size, gain + 0.6])
    assert penalty(scale, None).tolist() == [1, 1]
    assert penalty(scale, None, margin=0.25).tolist() == [0.75, 0.75]
    assert penalty(scale, None, margin=0.75).tolist() == [0.5, 0.5]


def test_20_follows_the_active_neurons():
    mean = rt.to_torch(rt.MLP([[[1], [-1]], [[3, 0.5]]]))
    assert rt.nn.stability_penalty(mean, None, tensor([[2], [-2]]), margin=1).tolist() == [3, 0.5]


@each_norm
def test_21_by_hand(p):
    penalty = partial(rt.nn.equilibrium_penalty, affine([[-0.5]], [1.5]), tensor([0.3]), p=p)
    assert penalty(low=2, high=4).item() == 1
    assert penalty(low=2, high=4, corrected=False).item() == 0
    assert penalty(low=0, high=2.5).item() == penalty(high=2.5, corrected=False).item() == 0.5
    assert penalty(low=3.5, high=4, corrected=False).item() == 0.5


PENALTIES = {
    "20": lambda f, g, x, p: rt.nn.stability_penalty(f, g, x, p=p, K=0.01, margin=0.99),
    "21": lambda f, g, x, p: rt.nn.equilibrium_penalty(f, x, low=0.09, high=0.1, p=p),
    "21 as printed": lambda f, g, x, p: rt.nn.equilibrium_penalty(
        f, x, low=5, high=5, p=p, corrected=False
    ),
}


@each_norm
@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("activation", ["tanh", "softplus", "relu", rt.Activation([1, 0, -2], 0)])
def test_gradcheck(p, name, activation):
    rng = np.random.default_rng(1)
    parts = (random_mlp(rng, [2, 4, 2], activation, gain=0.5) for _ in range(2))
    module = rt.nn.DMM.from_model(rt.DMM(*parts))
    x = tensor(rng.standard_normal((3, 2)), requires_grad=True)

    # gradcheck moves the parameters in place, so the module sees it.
    def penalty(x, *_):
        return PENALTIES[name](module.mean, module.scale, x, p)

    assert torch.autograd.gradcheck(penalty, (x, *module.parameters()))


def test_gradcheck_where_a_neuron_reads_zero():
    network = rt.to_torch(rt.MLP([[[1, 2], [3, 4]], [[1, -1]]], activation="softplus"))
    x = tensor([[0, 0], [2, -1]], requires_grad=True)
    assert torch.autograd.gradcheck(partial(rt.nn.affine_form, network), x)


@each_norm
@pytest.mark.parametrize("name", PENALTIES)
@pytest.mark.parametrize("gain", [0, 1, 30])
@pytest.mark.parametrize("activation", ["identity", "relu", "softplus"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_finite_at_the_origin_and_past_norm_one(p, name, gain, activation, dtype):
    mlp = rt.MLP([np.eye(2), gain * np.eye(2)], [None, [1, 0]], activation)
    network = rt.to_torch(mlp).to(dtype)
    x = torch.tensor([[0, 0], [1e-30, 0], [1, 2]], dtype=dtype, requires_grad=True)
    found = PENALTIES[name](network, network, x, p)
    gradients = torch.autograd.grad(found.sum(), [x, *network.parameters()], materialize_grads=True)
    assert all(own.isfinite().all() for own in (found, *gradients))


def test_a_diverged_point_spoils_only_itself():
    network = rt.to_torch(random_mlp(np.random.default_rng(0), [2, 3, 2]))
    found = rt.nn.stability_penalty(network, network, tensor([[math.nan, 0], [1, 1]]))
    assert found.isnan().tolist() == [True, False]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"p": 3}, "p must be 1, 2 or"),
        ({"margin": 2}, "margin must be from 0 to 1"),
        ({"x": torch.ones(4, 3)}, r"n \+ m = 2; got \(4, 3\)"),
        ({"x": torch.ones(4, 1), "u": torch.ones(3, 1)}, r"got \(4, 1\) and \(3, 1\)"),
        ({"x": None}, "x and u must be"),
        ({"mean": nn.Sequential(nn.Linear(2, 2), nn.Softmax(1))}, r"mean\[1\] must be"),
        ({"scale": nn.ReLU()}, "scale must have a Linear"),
    ],
)
def test_refusals(changes, message):
    arguments = {"mean": nn.Linear(2, 2), "scale": nn.Linear(2, 2), "x": torch.ones(2)}
    with pytest.raises(rt.InputError, match=message):
        rt.nn.stability_penalty(**arguments | changes)
