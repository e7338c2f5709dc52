import pytest
import torch
from torch import nn

import rtsim as rt

torchdiffeq = pytest.importorskip("torchdiffeq")
TIGHT = {"rtol": 1e-10, "atol": 1e-12}

pytestmark = pytest.mark.usefixtures("in_double")


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.nfe = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 3)), 0

    def forward(self, t, y):
        self.nfe += 1
        return self.net(y) * torch.cos(t) - y / 2


def assert_as_torchdiffeq(func, y0, t, tensors, tolerance=1e-7, **settings):
    outcomes = []
    for solve in (rt.nn.odeint, torchdiffeq.odeint):
        found = solve(func, y0, t, **settings)
        parts = found if isinstance(y0, tuple) else [found]
        loss = sum((part + 0.3).sin().sum() for part in parts)
        outcomes.append((found, torch.autograd.grad(loss, tensors, retain_graph=True)))
    torch.testing.assert_close(*outcomes, rtol=tolerance, atol=tolerance)


def times(*values):
    return torch.tensor(values, requires_grad=True)


@pytest.mark.parametrize("method", ["euler", "midpoint", "heun2", "heun3", "rk4"])
def test_fixed_methods(method):
    func, y0 = Field(), torch.randn(4, 3, requires_grad=True)
    for t in (times(0.2, 0.45, 0.6, 1.33), times(1.0, 0.5, -0.3)):
        for options in (None, {"step_size": 0.25}):
            tensors = [y0, t, *func.parameters()]
            assert_as_torchdiffeq(func, y0, t, tensors, 1e-11, method=method, options=options)


@pytest.mark.parametrize("shape", [(3,), (1, 3), (5, 3), (2, 4, 3)])
def test_adaptive_steps(shape):
    func, y0, t = Field(), torch.randn(shape, requires_grad=True), times(1.0, 0.7, -0.2)
    assert_as_torchdiffeq(func, y0, t, [y0, t, *func.parameters()], **TIGHT)


@pytest.mark.parametrize("method", [None, "bosh3", "adaptive_heun"])
def test_float32_has_the_accuracy_of_its_type(method):
    y0, t = torch.tensor(2.0).float().requires_grad_(), torch.linspace(0, 2, 5).float()
    found = rt.nn.odeint(lambda t, y: -y * y, y0, t, method=method)
    torch.testing.assert_close(found, y0 / (1 + y0 * t))
    torch.testing.assert_close(
        torch.autograd.grad(found[-1], y0)[0].item(), 1 / 25, rtol=1e-5, atol=0
    )


def test_a_tuple_of_tensors():
    gain = torch.tensor(1.3, requires_grad=True)
    y0 = torch.randn(4, 2, requires_grad=True), torch.randn(4, requires_grad=True)

    def func(t, y):
        return -gain * y[0] * y[1][:, None].cos(), y[0].square().sum(1)

    assert_as_torchdiffeq(func, y0, times(0.0, 0.5), [*y0, gain], **TIGHT)
    y0 = torch.randn(2, 3, requires_grad=True), torch.tensor(0.5)
    assert_as_torchdiffeq(
        lambda t, y: (y[0] * y[1], -gain * y[0].mean()), y0, times(0.0, 0.5), [gain], method="rk4"
    )


@pytest.mark.parametrize(
    "func",
    [
        lambda y, K: K @ y,
        lambda y, K: K[0] * (y.mean(0) - y),
        lambda y, K: torch.stack([y[1], -K[0, 0] * y[0].sin(), y[0] * y[2]]),
        lambda y, K: K * y,
        lambda y, K: K[0] * y + K[:, :1],
        lambda y, K: K.sum() * y.sum().cos(),
    ],
)
def test_members_that_are_coupled_or_have_their_own_numbers(func):
    y0, K = torch.randn(3, 3, requires_grad=True), torch.ones(3, 3, requires_grad=True)
    assert_as_torchdiffeq(lambda t, y: func(y, K), y0, times(0.0, 0.3, 0.5), [y0, K], method="rk4")


def test_a_large_batch_with_a_context():
    encoder, layer = nn.Linear(4, 2), nn.Linear(5, 3)
    context, y0 = encoder(torch.randn(500, 4)), torch.randn(500, 3)

    def func(t, y):
        return layer(torch.cat([y, context], 1)).tanh() * t

    tensors = [*encoder.parameters(), *layer.parameters()]
    assert_as_torchdiffeq(func, y0, times(0.0, 0.5, 1.0), tensors, method="rk4")
    with pytest.raises(rt.InputError, match=r"1,500 values.* mix the members"):
        rt.nn.odeint(lambda t, y: y.mean() - y, y0, times(0.0, 1.0))


def test_new_lambdas_share_a_trace_but_no_numbers(monkeypatch):
    for rate in torch.tensor([1.0, 2.0]):
        found = rt.nn.odeint(lambda t, y, rate=rate: -rate * y, torch.ones(2000), times(0.0, 1.0))
        torch.testing.assert_close(found[1], (-rate).exp().expand(2000), rtol=1e-6, atol=0)
        monkeypatch.setattr("rtsim.nn._recursions.cache.traced", None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "dopri8"}, "'dopri8' is not supported"),
        ({"event_fn": lambda t, y: y}, "event_fn"),
        ({"options": {"jump_t": torch.ones(1)}}, "'jump_t' is not supported"),
        ({"rtol": torch.ones(2)}, "rtol must be one number"),
        ({"t": torch.tensor([0.0, 1.0, 1.0])}, "strictly increasing"),
        ({"y0": torch.ones(2, dtype=torch.complex64)}, "float32 or float64"),
        ({"func": lambda t, y: y if t < 1 else -y}, "depend on .* the time"),
        ({"func": lambda t, y: torch.randn_like(y)}, "draws random numbers"),
        ({"func": lambda t, y: y.repeat(2)}, r"returns the shape \(4,\)"),
        ({"func": lambda t, y: y * y}, "diverges"),
        ({"options": {"max_num_steps": 2}}, "more than 2 steps"),
    ],
)
def test_refusals(changes, message):
    arguments = {"func": lambda t, y: -y, "y0": torch.ones(2), "t": torch.tensor([0.0, 2.0])}
    with pytest.raises(rt.InputError, match=message):
        rt.nn.odeint(**arguments | changes)


@pytest.mark.parametrize("centre", [2.0, 5.0, 11.3, 17.0])
def test_a_pulse_in_a_long_interval_is_not_missed(centre):
    height, t = torch.tensor(1.0, requires_grad=True), torch.tensor([0, 20.0, 21])

    def pulse(t, y):
        return height * torch.exp(-4 * (t - centre) ** 2) + 0 * y

    found = rt.nn.odeint(pulse, torch.zeros(1), t)
    found[1].backward()
    area = torch.tensor(torch.pi / 4).sqrt()
    torch.testing.assert_close([found[1, 0], height.grad], [area, area], rtol=1e-5, atol=0)
