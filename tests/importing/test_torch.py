import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.distributions import Independent, Normal
from torch.nn import functional as F

import rtsim as rt
from tests.modules import (
    STEPS,
    Gated,
    M,
    N,
    Wrapped,
    assert_same_step,
    joined,
    plain_dmm,
    probes,
    stack,
    step_module,
    torch_results,
)

KINDS = [nn.Tanh, nn.Sigmoid, nn.Softplus, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.SELU, nn.SiLU, nn.GELU]
SIZES = {"states": N, "inputs": M}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_same(module):
    x = torch.randn(9, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    before = [parameter.clone() for parameter in module.parameters()]
    function = rt.from_torch(module)
    assert all(
        a.dtype == b.dtype and a.equal(b) for a, b in zip(before, module.parameters(), strict=True)
    )
    assert_allclose(function(x), module.double()(x).detach(), atol=1e-14)
    return function


@pytest.mark.parametrize("kind", KINDS)
def test_each_activation(kind):
    module = nn.Sequential(nn.Linear(3, 5), kind(), nn.Linear(5, 2, bias=False), kind())
    assert isinstance(assert_same(module), rt.MLP)


def test_irregular_stacks():
    shared = nn.Linear(4, 4)
    inner = nn.Sequential(nn.Linear(3, 4), nn.ReLU(inplace=True), nn.Dropout(), nn.Tanh())
    module = nn.Sequential(nn.SiLU(), inner, shared, nn.Identity(), shared).eval()
    assert isinstance(assert_same(module), rt.MLP)


@pytest.mark.parametrize(
    "last", [nn.LeakyReLU(0.2), nn.GELU("tanh"), nn.Softplus(2), nn.LayerNorm(3)]
)
def test_layers_with_settings(last):
    assert_same(nn.Sequential(nn.Linear(3, 3), last))


def test_hooks_are_followed():
    module = nn.Sequential(nn.Linear(3, 3))
    module.register_forward_hook(lambda _, __, result: 2 * result)
    assert_same(module)


def test_weights_are_not_transposed():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.tensor([[1.0, 2], [3, 4]])
    assert rt.from_torch(layer)([1, 0]).tolist() == [1, 3]


@pytest.mark.parametrize("name", STEPS)
def test_each_operation(name, tmp_path):
    module = step_module(name)
    rt.save(rt.from_torch(module, **SIZES, kind="map"), tmp_path / "model")
    assert_same_step(pickle.loads(pickle.dumps(rt.load(tmp_path / "model"))), module)


@pytest.mark.parametrize("name", STEPS)
def test_each_operation_in_a_field(name):
    module, (x, u) = step_module(name), probes()
    net = rt.from_torch(module, **SIZES, kind="ode")
    found = [net.rhs(own)(0, state) for state, own in zip(x, u, strict=True)]
    assert_allclose(found, torch_results(module, x, u), rtol=1e-8, atol=1e-8)


def test_a_plain_dmm_is_recognised_with_its_own_weights():
    module, emission = plain_dmm(), stack(N, 3, 1)
    dmm = rt.from_torch(module, inputs=M, emission=emission, x0=nn.Parameter(torch.ones(1, N)))
    assert (type(dmm), dmm.mean.activation, dmm.scale.output) == (rt.DMM, "relu", "softplus")
    for weight, layer in zip(dmm.mean.weights, module.mean[::2], strict=True):
        assert np.array_equal(weight, layer.weight.detach())
    assert dmm.x0.tolist() == [1] * N
    assert_allclose(dmm.emission(probes()[0]), torch_results(emission, probes()[0]), atol=1e-14)


def test_a_shared_trunk_still_gives_a_plain_dmm():
    def forward(s, x, u):
        mean, raw = s.net(joined(x, u)).chunk(2, -1)
        return mean, F.softplus(raw)

    module = Wrapped(forward, net=stack(N + M, 9, 2 * N))
    assert_same_step(dmm := rt.from_torch(module, **SIZES), module)
    assert isinstance(dmm, rt.DMM)


def test_pyros_transition_at_its_own_sizes():
    module = Gated(100, 200)
    assert_same_step(dmm := rt.from_torch(module), module)
    assert (type(dmm), dmm.dim) == (rt.GatedDMM, 100)


@pytest.mark.parametrize(
    "blend",
    [
        torch.lerp,
        lambda a, b, g: g * b + a * (1.0 - g),
        lambda a, b, g: a + g * (b - a),
        lambda a, b, g: (-g + 1) * a + g * b,
        lambda a, b, g: a - (a - b) * g,
        lambda a, b, g: (torch.ones_like(g) - g) * a + g * b,
    ],
)
def test_every_spelling_of_the_gate(blend):
    def forward(s, x, u):
        v = joined(x, u)
        p = s.p(v)
        return blend(s.a(v), p, s.g(v).sigmoid()), F.softplus(s.s(F.relu(p)))

    parts = {"p": stack(N + M, 5, N), "g": stack(N + M, 5, N), "a": stack(N + M, N)}
    module = Wrapped(forward, **parts, s=stack(N, N))
    assert_same_step(dmm := rt.from_torch(module, **SIZES), module)
    assert isinstance(dmm, rt.GatedDMM)


@pytest.mark.parametrize("wrap", [lambda normal: normal, lambda normal: Independent(normal, 1)])
def test_a_normal(wrap):
    inner = plain_dmm()
    module = Wrapped(lambda s, x, u: wrap(Normal(*s.inner(x, u))), inner=inner)
    assert_same_step(rt.from_torch(module, **SIZES), inner)
    with pytest.raises(rt.InputError, match="Normal's scale is its standard deviation"):
        rt.from_torch(module, **SIZES, noise="logvar")
    with pytest.raises(ValueError, match="scale"):
        Normal(0.0, -1.0)


@pytest.mark.parametrize("shape", [(), (1,), (N,), (1, N)])
def test_a_scale_that_is_a_parameter(shape):
    raw = nn.Parameter(torch.randn(shape))
    module = Wrapped(lambda s, x, u: (s.a(joined(x, u)), s.raw.exp()), a=stack(N + M, N), raw=raw)
    assert_same_step(dmm := rt.from_torch(module, **SIZES), module)
    assert isinstance(dmm, rt.DMM)


def test_what_the_scale_is():
    module = Wrapped(lambda s, x, u: s.net(joined(x, u)).chunk(2, -1), net=stack(N + M, 5, 2 * N))
    with pytest.warns(rt.Warning, match='"logvar"'):
        rt.from_torch(module, **SIZES)
    std = rt.from_torch(module, **SIZES, noise="logvar").transition(*probes())[1]
    assert_allclose(std, (torch_results(module, *probes())[1] / 2).exp())
    positive = plain_dmm()
    std = rt.from_torch(positive, **SIZES, noise="variance").transition(*probes())[1]
    assert_allclose(std, torch_results(positive, *probes())[1].sqrt())


def test_a_single_tensor_needs_its_kind():
    with pytest.raises(rt.InputError, match="kind='ode' or kind='map'"):
        rt.from_torch(step_module("tanh"), **SIZES)
    with pytest.raises(rt.InputError, match="kind='ode' or kind='map'"):
        rt.from_torch(stack(3, 3), states=3)


class Timed(nn.Module):
    def __init__(self, forcing=0):
        super().__init__()
        self.net, self.forcing, self.evaluations = stack(2, 8, 2), forcing, 0

    def forward(self, t, y):
        self.evaluations += 1
        return self.net(y**3) + (t if self.forcing else 0)


def test_torchdiffeqs_signature():
    module = Timed()
    net = rt.from_torch(module, kind="ode")
    assert module.evaluations == 0
    assert_allclose(net.rhs()(0, [1, 2]), torch_results(module, 0.0, np.array([1.0, 2])))
    forced = Timed(forcing=1)
    expected = torch_results(forced, 0.7, np.array([1.0, 2]))
    assert_allclose(rt.from_torch(forced, kind="ode").rhs()(0.7, [1, 2]), expected)


def test_an_ode_rnn_is_recognised():
    def forward(s, x, u):
        return torch.tanh(s.a(x) + s.b(u)) - x / 2

    module = Wrapped(forward, a=nn.Linear(N, N), b=nn.Linear(M, N))
    net = rt.from_torch(module, **SIZES, kind="ode", emission=(C := nn.Linear(N, 1)))
    assert (type(net), net.leak.tolist(), net.offset) == (rt.ODERNN, [0.5] * N, C.bias.item())


def test_an_lstm_cells_gates_are_in_torchs_order_and_its_biases_add():
    cell = nn.LSTMCell(1, 1)
    for parameter in cell.parameters():
        parameter.data.zero_()
    cell.bias_ih.data, cell.bias_hh.data = torch.tensor([[0.5, 3, 1, 1], [0.5, -1, 2, 3]])
    (h, _), _ = rt.from_torch(cell, kind="map").transition([0, 1], [0])
    assert h == pytest.approx(0.906300113508, abs=1e-11)


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell])
def test_bare_cells(kind):
    module = Wrapped(lambda s, x, u: s.cell(u, x), cell=kind(M, N))
    assert_same_step(rt.from_torch(module.cell, kind="map"), module)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_types(dtype):
    module = plain_dmm().to(dtype)
    assert_same_step(rt.from_torch(module, **SIZES), module)


def test_in_inference_mode():
    with torch.inference_mode():
        module = step_module("gru_cell")
        assert_same_step(rt.from_torch(module, **SIZES, kind="map"), module)


def test_the_module_and_torchs_generator_stay_as_they_were():
    module = step_module("spectral_norm")
    module.spectral.train()
    before, state = {k: v.clone() for k, v in module.state_dict().items()}, torch.get_rng_state()
    rt.from_torch(module, **SIZES, kind="map")
    assert all(value.equal(before[name]) for name, value in module.state_dict().items())
    assert state.equal(torch.get_rng_state())


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (nn.Conv1d(1, 1, 1), r"module\[1\] is a Conv1d"),
        (nn.Sequential(nn.Unflatten(1, (1, 3)), nn.MaxPool1d(2)), r"\[1\]\[1\] is a MaxPool1d"),
        (nn.Softplus(threshold=2), "threshold"),
        (nn.Dropout(), r"module\[1\].*eval"),
        (nn.BatchNorm1d(3), r"module\[1\].*eval"),
        (nn.Linear(5, 1), "shapes cannot be multiplied"),
    ],
)
def test_layers_that_are_refused(last, message):
    with pytest.raises(rt.InputError, match=message):
        rt.from_torch(nn.Sequential(nn.Linear(3, 3), last))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s, x, u: torch.lgamma(x), r"module\.inner is a Wrapped.*'lgamma'.*line \d+"),
        (lambda s, x, u: x.sort()[0], "'sort'"),
        (lambda s, x, u: x if x.sum() > 0 else -x, "depend on the state's value"),
        (lambda s, x, u: x + torch.bernoulli(x.sigmoid()), "random numbers"),
        (lambda s, x, u: x - x.mean(0), "differs from it"),
        (lambda s, x, u: torch.tensor(np.sin(x.numpy())), "operation .numpy."),
        (lambda s, x, u: x * torch.nan, "finite"),
        (lambda s, x, u: x[:, :3], "needs 4 values"),
        (lambda s, x, u: {"next": x}, "must return a tensor"),
    ],
)
def test_steps_that_are_refused(step, message):
    module = Wrapped(lambda s, x, u: s.inner(x, u), inner=Wrapped(step))
    with pytest.raises(rt.InputError, match=message):
        rt.from_torch(module, **SIZES, kind="map")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 3, "inputs": M}, "Called with states=3 and inputs=2"),
        ({"states": N}, "inputs="),
        ({**SIZES, "kind": "pde"}, "kind must be one of"),
        ({**SIZES, "noise": "var"}, "noise must be one of"),
        ({**SIZES, "emission": nn.Linear(3, 1)}, "Cannot import emission"),
        ({**SIZES, "emission": np.eye(N)}, "emission must be a torch.nn.Module"),
        ({**SIZES, "x0": [1, 2]}, "x0 must have shape"),
    ],
)
def test_arguments_that_are_refused(options, message):
    with pytest.raises(rt.InputError, match=message):
        rt.from_torch(plain_dmm(), **options)
