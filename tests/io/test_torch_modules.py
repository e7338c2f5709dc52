import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import rtsim as rt

KINDS = [nn.Tanh, nn.Sigmoid, nn.Softplus, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.SELU, nn.SiLU, nn.GELU]


def assert_same(module):
    x = torch.randn(9, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    before = [parameter.clone() for parameter in module.parameters()]
    found = rt.from_torch(module)(x)
    assert all(
        a.dtype == b.dtype and a.equal(b) for a, b in zip(before, module.parameters(), strict=True)
    )
    assert_allclose(found, module.double()(x).detach(), atol=1e-14)


@pytest.mark.parametrize("kind", KINDS)
def test_each_activation(kind):
    assert_same(nn.Sequential(nn.Linear(3, 5), kind(), nn.Linear(5, 2, bias=False), kind()))


def test_irregular_stacks():
    shared = nn.Linear(4, 4)
    inner = nn.Sequential(nn.Linear(3, 4), nn.ReLU(inplace=True), nn.Dropout(), nn.Tanh())
    assert_same(nn.Sequential(nn.SiLU(), inner, shared, nn.Identity(), shared).eval())


def test_weights_are_not_transposed():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.tensor([[1.0, 2], [3, 4]])
    assert rt.from_torch(layer)([1, 0]).tolist() == [1, 3]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (nn.Conv1d(1, 1, 1), r"module\[1\] is a Conv1d"),
        (nn.LeakyReLU(0.2), "negative_slope=0.01"),
        (nn.GELU("tanh"), "approximate"),
        (nn.Softplus(2), "beta=1"),
        (nn.Dropout(), "eval"),
        (nn.Linear(5, 1), "must have shape"),
    ],
)
def test_what_would_be_misread_is_refused(last, message):
    with pytest.raises(rt.InputError, match=message):
        rt.from_torch(nn.Sequential(nn.Linear(3, 3), last))


def test_a_hook_is_noticed():
    module = nn.Sequential(nn.Linear(3, 3))
    module.register_forward_hook(lambda _, __, result: 2 * result)
    with pytest.raises(rt.InputError, match="does not compute what its layers say"):
        rt.from_torch(module)
