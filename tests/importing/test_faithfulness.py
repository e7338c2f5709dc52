"""Nothing escapes the trace, the state is told from the input, and the module is left alone."""

import contextlib
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F

import rtsim as rt
from tests.modules import export, module_of

X = torch.tensor([[0.5, -1.5, 2.0], [-300, 40, 0], [1e-4, -2e-4, 3e-4]], dtype=torch.float64)


def module(forward, **parts):
    made = type("Model", (nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        setattr(made, name, part)
    return made


def imported(function):
    return rt.from_torch(module_of(function), states=3, kind="map")


def swallowed(x):
    with contextlib.suppress(Exception):
        return x * (0.5 if x.numpy().max() < 100 else 2)
    return 0.5 * x


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("numpy", lambda x: x * (0.5 if np.abs(x.detach().numpy()).max() < 100 else 2)),
        ("numpy", swallowed),
        ("array", lambda x: x * (0.5 if np.asarray(x).max() < 100 else 2)),
        ("dlpack", lambda x: x * (0.5 if np.from_dlpack(x).max() < 100 else 2)),
        ("tolist", lambda x: x * (0.5 if max(x.flatten().tolist()) < 100 else 2)),
        ("item", lambda x: x * (0.5 if x.max().item() < 100 else 2)),
        ("float", lambda x: x + math.floor(float(x.sum()) / 1e6 + 0.5)),
        ("bool", lambda x: x if x.max() < 100 else -x),
        ("allclose", lambda x: -x if torch.allclose(x, x * 0 + 7) else x),
        ("torch.stack", lambda x: x * (torch.tensor([x.max()]) < 100)),
        ("nonzero", lambda x: x if (x > 100).nonzero().numel() else -x),
        ("index", lambda x: x if len(x[x > 100]) else -x),
        ("rounds", lambda x: x + torch.zeros_like(x, dtype=torch.int64).copy_(x / 100)),
        ("bits", lambda x: x * (x.view(torch.int64) != 7)),
    ],
)
def test_a_value_that_leaves_torch_is_refused_by_name(name, function):
    with pytest.raises(rt.InputError, match=name):
        imported(function)


def test_nor_may_the_time_leave():
    driven = module(lambda self, t, x: float(np.interp(t.detach().numpy(), [0, 5], [0, 5])) - x)
    with pytest.raises(rt.InputError, match="'numpy'"):
        rt.from_torch(driven, states=1, kind="ode")


def test_a_weight_may_leave_but_is_then_no_parameter():
    scaled = module(
        lambda self, x: x * float(self.a.numpy().sum()) + self.b,
        a=nn.Parameter(torch.ones(2) / 4),
        b=nn.Parameter(torch.ones(1)),
    )
    model = rt.from_torch(scaled, states=1, kind="map")
    assert (list(model.parameters), model.transition([4])[0]) == (["b"], [3])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.pad(x, (1, -1)),
        lambda x: F.pad(x, (-2, 2), value=3),
        lambda x: torch.addmm(x.new_full([3], np.nan), x, x.new_ones(3, 3), beta=0),
        lambda x: x.scatter(1, torch.ones(len(x), 1, dtype=torch.int64), 0.0),
        lambda x: torch.cat([x[:, :2], torch.ones(len(x), 1, dtype=torch.int64)], 1),
        lambda x: torch.cat([x[:, :1] > 0, x[:, 1:] < 1], 1) * x,
        lambda x: x.masked_fill(torch.tensor([True, False, True]), 2),
        lambda x: x.index_fill(1, torch.tensor([1]), 2),
        nn.CELU(-20.0),
        nn.RReLU().eval(),
        nn.RReLU(0.1, 0.5).eval(),
        nn.Softplus(-2),
        nn.Hardshrink(1),
        nn.Threshold(1, 7),
        lambda x: F.rms_norm(x, [3]),
        lambda x: x.clamp(1, -1),
        lambda x: x.roll(-4, 1),
    ],
)
def test_attributes_act_as_in_torch(function):
    assert_allclose(imported(function).transition(X)[0], function(X), rtol=1e-8, atol=1e-8)


def test_an_epsilon_is_that_of_the_modules_type():
    own = module(
        lambda self, x: self.a * x / (x.abs() + torch.finfo(x.dtype).eps),
        a=nn.Parameter(torch.ones(3)),
    )
    for layer in (nn.RMSNorm(3), own, nn.RMSNorm(3).double()):
        x = X.to(next(layer.parameters()).dtype)
        found = rt.from_torch(layer, states=3, kind="map").transition(x)[0]
        assert_allclose(found, layer(x).detach(), rtol=1e-5)


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, input, hidden: 0.5 * hidden + 2 * input,
        lambda self, x, h: 0.5 * h + 2 * x,
        lambda self, x_t, h_prev=None: 0.5 * h_prev + 2 * x_t,
        lambda self, action, z: 0.5 * z + 2 * action,
        lambda self, state, x: 0.5 * state + 2 * x,
        lambda self, x, a: 0.5 * x + 2 * a,
        lambda self, theta, u: 0.5 * theta + 2 * u,
    ],
)
def test_names_tell_the_state_from_the_input(forward):
    model = rt.from_torch(module(forward), states=1, inputs=1, kind="map")
    assert model.transition([1], [0])[0] == 0.5


def test_sizes_tell_them_too_and_else_it_asks():
    wrapped = module(lambda self, a, b: self.cell(a, b), cell=nn.GRUCell(1, 2))
    assert rt.from_torch(wrapped, states=2, inputs=1, kind="map").dim == 2
    lag = module(lambda self, a, b: 0.5 * b + 2 * a)
    with pytest.raises(rt.InputError, match="state_argument='b'"):
        rt.from_torch(lag, states=1, inputs=1, kind="map")
    model = rt.from_torch(lag, states=1, inputs=1, kind="map", state_argument="b")
    assert model.transition([1], [0])[0] == 0.5
    with pytest.raises(rt.InputError, match="inputs="):
        rt.from_torch(module(lambda self, x, h=None: x), states=1, kind="map")


def test_the_time_may_come_second():
    decay = rt.from_torch(module(lambda self, y, t: -y), states=1, kind="ode")
    assert decay.rhs()(0, [2]) == [-2]


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("inputs", [1, 2])
def test_an_exported_cell(tmp_path, dynamo, inputs):
    cell, x, u = nn.GRUCell(inputs, 2).eval(), X[:1, :2].float(), X[:1, -inputs:].float()
    export(cell, path := tmp_path / "cell.onnx", (u.shape, x.shape), dynamo=dynamo)
    try:
        model = rt.load(path, kind="map")
    except rt.InputError as error:
        assert (dynamo, inputs, "state_argument" in str(error)) == (False, 2, True)  # noqa: PT017
        model = rt.load(path, kind="map", state_argument=1)
    assert_allclose(model.transition(x, u)[0], cell(u, x).detach(), atol=1e-5)


def test_the_module_is_never_touched():
    def forward(self, x):
        assert vars(watched).keys() == before.keys()
        assert watched.net.weight is weight
        self.calls.append(1)
        self.count.add_(1)
        self.plain.add_(1)
        self.last = x
        return self.through(x)

    watched = module(forward, net=nn.Linear(3, 3), calls=[], plain=torch.zeros(1).double())
    watched.register_buffer("count", torch.zeros(1, dtype=torch.int64))
    watched.through = lambda x: F.layer_norm(watched.net(x), [3], watched.net.bias)
    before, weight = dict(vars(watched)), watched.net.weight
    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(lambda _: rt.from_torch(watched, states=3, kind="map"), range(6)))
    assert (watched.calls, watched.count.item(), watched.plain.item()) == ([], 0, 0)
    assert all(list(model.parameters) == ["net.weight", "net.bias"] for model in models)
