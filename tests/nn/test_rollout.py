import copy
import pickle

import numpy as np
import pytest
import torch
from scipy.linalg import expm
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, parametrize

import rtsim as rt

pytestmark = pytest.mark.usefixtures("in_double")


def mlp(n=3, m=2, hidden=7):
    return nn.Sequential(nn.Linear(n + m, hidden), nn.Tanh(), nn.Linear(hidden, n))


def batch(count=5, steps=6, n=3, m=2):
    return torch.randn(count, n, requires_grad=True), torch.randn(count, steps, m).requires_grad_()


def loop(step, x0, u):
    path = [x0]
    for row in u.unbind(1):
        path.append(step(path[-1], row))
    return torch.stack(path, 1)


def on_joined(network):
    return lambda x, u: network(torch.cat([x, u], -1))


def assert_same(found, expected, *tensors, tolerance=1e-9):
    """In values, and in the gradient of a random loss."""
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)
    weights = torch.randn_like(expected)
    gradients = (
        torch.autograd.grad(path, tensors, weights, retain_graph=True, materialize_grads=True)
        for path in (found, expected)
    )
    torch.testing.assert_close(*gradients, rtol=tolerance, atol=tolerance)


class Stepping(nn.Module):
    def __init__(self, rule):
        super().__init__()
        self.rule, self.net = rule, mlp()
        self.A, self.gain = nn.Parameter(torch.randn(3, 3) / 3), nn.Parameter(torch.rand(3))
        self.register_buffer("shift", torch.randn(3))

    def forward(self, x, u):
        return self.rule(self, x, self.net(torch.cat([x, u], -1)))


def written(self, x, y):
    found = torch.zeros(len(x), 3)
    found[:, 0] = y[:, 1] * self.gain[2]
    found[:, 1] += x[:, 2].sin()
    found[:, 2].copy_(found[:, 0] + x[:, 0].cos())
    return found


def partly_without_gradient(self, x, y):
    with torch.no_grad():
        factor, view = x.tanh() * self.gain, y[:, :1]
    return factor * y + view * x.cos() + y.detach() * x.data.sin()


def down_a_potential(self, x, y):
    (slope,) = torch.autograd.grad((y.tanh() * self.gain).sum(), x, create_graph=True)
    return x - slope / 2


RULES = {
    "exponential": lambda self, x, y: x @ torch.matrix_exp(self.A - self.A.T) + y * self.shift,
    "solved": lambda self, x, y: torch.linalg.solve(self.A + 2 * torch.eye(3), (x + y).T).T,
    "broadcast": lambda self, x, y: (
        torch.broadcast_tensors(self.gain, x)[0] * y * self.gain.exp() + self.shift.to(x)
    ),
    "indexed": lambda self, x, y: torch.where(self.shift > 0, y[:, torch.tensor([2, 0, 1])], x),
    "normed": lambda self, x, y: nn.functional.layer_norm(y, [3], self.gain) + x.softmax(-1),
    "transformed": lambda self, x, y: torch.func.grad(lambda z: (z @ self.A).sin().sum())(y),
    "frozen": lambda self, x, y: y * self.gain.detach() + self.gain,
    "written": written,
    "without gradient": partly_without_gradient,
    "potential": down_a_potential,
}


@pytest.mark.parametrize("name", RULES)
def test_a_map_has_the_gradient_of_a_loop(name):
    module, (x0, u) = Stepping(RULES[name]), batch()
    rollout = rt.nn.Rollout(module, states=3, inputs=2, kind="map")
    for _ in range(2):
        assert_same(rollout(x0, u), loop(module, x0, u), x0, u, *module.parameters())
        for tensor in (*module.parameters(), module.shift):
            tensor.data += 0.1 * torch.randn_like(tensor)


@pytest.mark.parametrize("count", [1, 3, 37])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_batch_in_both_types(count, dtype):
    network = mlp().to(dtype)
    x0, u = (part.to(dtype) for part in batch(count))
    found = rt.nn.Rollout(network, states=3, inputs=2, kind="map")(x0, u)
    tolerance = 1e-9 if dtype == torch.float64 else 1e-4
    expected = loop(on_joined(network), x0, u)
    assert_same(found, expected, x0, u, *network.parameters(), tolerance=tolerance)


def test_a_start_or_an_input_may_be_shared():
    network, (x0, u) = mlp(), batch()
    rollout, step = rt.nn.Rollout(network, states=3, inputs=2, kind="map"), on_joined(network)
    assert_same(rollout(x0[0], u), loop(step, x0[0].expand(5, -1), u), x0, u)
    assert_same(rollout(x0, u[0]), loop(step, x0, u[:1].expand(5, -1, -1)), x0, u)
    assert_same(rollout(x0, u[:, :0]), x0[:, None], x0)
    assert rollout(x0.tolist(), np.zeros((4, 2))).shape == (5, 5, 3)


def test_parametrisations_are_read_live():
    network, (x0, u) = mlp(), batch()
    parametrize.register_parametrization(network[0], "weight", rt.nn.SVD(0, 0.9, columns=3))
    parametrizations.spectral_norm(network[2])
    rollout = rt.nn.Rollout(network, states=3, inputs=2, kind="map")
    optimiser = torch.optim.SGD(rollout.parameters(), 0.1)
    for _ in range(2):
        with parametrize.cached():
            found = rollout(x0, u)
            assert_same(found, loop(on_joined(network), x0, u), *network.parameters())
        found.square().mean().backward()
        optimiser.step()


def test_a_changed_attribute_or_layer_is_traced_again():
    module, (x0, u) = Stepping(lambda self, x, y: self.share * x + y), batch()
    rollout = rt.nn.Rollout(module, states=3, inputs=2, kind="map")
    for module.share, module.net[1] in [(0.5, nn.Tanh()), (0.2, nn.Tanh()), (0.2, nn.GELU())]:
        assert_same(rollout(x0, u), loop(module, x0, u), *module.parameters())


@pytest.mark.parametrize(
    "change",
    [
        lambda module: setattr(module, "gain", nn.Parameter(torch.rand(3))),
        lambda module: setattr(module, "shift", torch.rand(1)),
        lambda module: setattr(module.shift, "data", torch.rand(1)),
        lambda module: setattr(module, "rule", lambda self, x, y: y * self.gain),
        lambda module: setattr(module, "rule", lambda self, x, y: -x),
        lambda module: module.net.register_forward_hook(lambda _, __, y: y.sin()),
        lambda module: module.net[0].__setattr__("forward", torch.no_grad(module.net[0].forward)),
        lambda module: parametrizations.weight_norm(module.net[0]),
    ],
)
def test_a_change_after_equal_calls_is_seen(change):
    module, (x0, u) = Stepping(lambda self, x, y: y * self.gain + self.shift), batch()
    rollout = rt.nn.Rollout(module, states=3, inputs=2, kind="map")
    assert torch.equal(rollout(x0, u), rollout(x0, u))
    change(module)
    assert_same(rollout(x0, u), loop(module, x0, u), x0, *module.parameters())


def test_a_changed_index_is_seen():
    order, x0 = torch.tensor([0, 1]), torch.tensor([1.0, 2.0])
    rollout = rt.nn.Rollout(lambda x: 2 * x[:, order], states=2, kind="map")
    assert rollout(x0, steps=1)[0, 1].tolist() == [2, 4]
    order[0] = 1
    assert rollout(x0, steps=1)[0, 1].tolist() == [4, 4]


def test_one_trace_serves_new_weights(monkeypatch):
    network, (x0, u) = mlp(), batch()
    rollout = rt.nn.Rollout(network, states=3, inputs=2, kind="map")
    with torch.inference_mode():
        rollout(x0, u)
    monkeypatch.setattr("rtsim.nn._recursions.cache.traced", None)
    network.load_state_dict(mlp().state_dict())
    assert_same(rollout(x0, u), loop(on_joined(network), x0, u), *network.parameters())


def test_a_copy_has_its_own_weights():
    rollout, (x0, u) = rt.nn.Rollout(mlp(), states=3, inputs=2, kind="map").float(), batch()
    rollout(x0.float(), u)
    for other in (copy.deepcopy(rollout), pickle.loads(pickle.dumps(rollout))):
        other.double().module[0].weight.data *= 2
        assert_same(other(x0, u), loop(on_joined(other.module), x0, u), *other.parameters())


def test_a_tensor_with_a_row_for_each_member():
    network, (x0, u) = mlp(), batch(7)
    rates = torch.rand(7, 1, requires_grad=True)

    def step(x, u):
        return rates.sqrt() * x + network(torch.cat([x, u], -1))

    found = rt.nn.Rollout(step, states=3, inputs=2, kind="map")(x0, u)
    assert_same(found, loop(step, x0, u), x0, rates, *network.parameters())


def test_cells_and_single_vectors():
    (x0, u), lstm, gru = batch(n=6), nn.LSTMCell(2, 3), nn.GRU(2, 6)
    expected = loop(lambda x, u: torch.cat(lstm(u, x.chunk(2, 1)), 1), x0, u)
    found = rt.nn.Rollout(lstm, states=6, inputs=2, kind="map")(x0, u)
    assert_same(found, expected, x0, u, *lstm.parameters())
    found = rt.nn.Rollout(gru, states=6, inputs=2, kind="map")(x0, u)[:, 1:]
    assert_same(found, gru(u.transpose(0, 1), x0[None])[0].transpose(0, 1), *gru.parameters())

    def henon(x):
        return torch.stack([1 - a * x[0] ** 2 + x[1], 0.3 * x[0]])

    a, x0 = torch.tensor(1.4, requires_grad=True), torch.rand(4, 2) / 4
    found = rt.nn.Rollout(henon, states=2, kind="map")(x0, steps=6)
    assert_same(found, loop(lambda x, _: henon(x.T).T, x0, torch.empty(4, 6, 0)), a)


def test_slopes_at_a_start_of_zero_are_those_of_torch():
    def step(x):
        return x.clamp(min=0) + nn.functional.leaky_relu(x, 0.2) + x.asinh() + x.abs() + x.relu()

    x0 = torch.zeros(1, 2, requires_grad=True)
    assert_same(rt.nn.Rollout(step, states=2, kind="map")(x0, steps=1)[:, 1], step(x0), x0)


def runge_kutta(field, x0, u, dt):
    path = [x0]
    for k, row in enumerate(u.unbind(1)):
        x, t = path[-1], torch.tensor(k * dt)
        a = field(t, x, row)
        b = field(t + dt / 2, x + dt / 2 * a, row)
        c = field(t + dt / 2, x + dt / 2 * b, row)
        path.append(x + dt / 6 * (a + 2 * b + 2 * c + field(t + dt, x + dt * c, row)))
    return torch.stack(path, 1)


def test_classical_steps_of_a_field_that_reads_the_time():
    network, (x0, u) = mlp(), batch()

    def field(t, x, u):
        return network(torch.cat([x, u], -1)) * t.cos() - x

    found = rt.nn.Rollout(field, states=3, inputs=2, kind="ode", dt=0.3, method="rk4")(x0, u)
    assert_same(found, runge_kutta(field, x0, u, 0.3), x0, u, *network.parameters())


@pytest.mark.parametrize(
    "make",
    [
        lambda: rt.nn.ODERNN(4, 2, leak=1.0),
        lambda: rt.nn.ODERNN(4, 2, activation=rt.Activation((1, 0, -0.5), 0.1)),
        lambda: rt.nn.ODELSTM(2, 2),
    ],
)
def test_the_packages_flows(make):
    module, (x0, u) = make(), batch(n=4)
    found = rt.nn.Rollout(module, states=4, inputs=2, kind="ode", dt=0.2, method="rk4")(x0, u)
    expected = runge_kutta(lambda _, x, u: module(x, u), x0, u, 0.2)
    assert_same(found, expected, x0, u, *module.parameters())


def test_adaptive_steps_match_the_matrix_exponential():
    layer, x0 = nn.Linear(3, 3, bias=False), batch()[0]
    rollout = rt.nn.Rollout(layer, states=3, kind="ode", dt=2, rtol=1e-10, atol=1e-12)
    flow = torch.matrix_exp(2 * layer.weight)
    assert np.allclose(flow.detach(), expm(2 * layer.weight.detach().numpy()))
    expected = loop(lambda x, _: x @ flow.T, x0, torch.empty(5, 2, 0))
    assert_same(rollout(x0, steps=2), expected, x0, layer.weight, tolerance=1e-7)


@pytest.mark.parametrize(
    "make", [lambda: rt.nn.DMM(3, 2, noise="logvar"), lambda: rt.nn.StableDMM(3, 2, hidden=5)]
)
def test_a_dmm_holds_the_noise_that_torch_draws(make):
    module, (x0, u) = make(), batch()
    rollout = rt.nn.Rollout(module, states=3, inputs=2, kind="dmm")
    torch.manual_seed(1)
    found = rollout(x0, u)
    torch.manual_seed(1)
    deviates = torch.randn(5, 6, 3)

    def step(x, row):
        mean, std = module(x, row[:, :2])
        return mean + std * row[:, 2:]

    assert_same(found, loop(step, x0, torch.cat([u, deviates], -1)), x0, u, *module.parameters())
    assert torch.equal(rollout(x0, u, deviates=deviates), found)
    assert_same(rollout(x0, u, deviates=0), loop(lambda x, u: module(x, u)[0], x0, u), x0)


@pytest.mark.parametrize(
    ("noise", "step"),
    [
        ("std", lambda x, s: torch.distributions.Normal(x.sin(), s)),
        ("std", lambda x, s: torch.distributions.Normal(x.sin(), s).rsample()),
        ("std", lambda x, s: x.sin() + s * torch.randn(x.shape)),
        ("variance", lambda x, s: (x.sin(), s**2)),
        ("logvar", lambda x, s: torch.cat([x.sin(), 2 * s.log().expand_as(x)], -1)),
    ],
)
def test_the_ways_to_write_noise(noise, step):
    std, (x0, deviates) = torch.rand(3, requires_grad=True), batch(m=3)
    rollout = rt.nn.Rollout(lambda x: step(x, std), states=3, kind="dmm", noise=noise)
    expected = loop(lambda x, row: x.sin() + std * row, x0, deviates)
    assert_same(rollout(x0, steps=6, deviates=deviates), expected, x0, std, deviates)


def test_an_sde_takes_euler_maruyama_steps():
    class Growth(nn.Module):
        def f(self, t, y):
            return self.rate * y + t

        def g(self, t, y):
            return 0.3 * y

    sde, (x0, deviates) = Growth(), batch(m=3)
    sde.rate = nn.Parameter(torch.tensor(-0.5))
    rows = torch.cat([deviates, torch.arange(6.0).expand(5, 6)[..., None] / 4], -1)
    expected = loop(lambda x, r: x + sde.f(r[:, 3:], x) / 4 + 0.15 * x * r[:, :3], x0, rows)
    found = rt.nn.Rollout(sde, states=3, kind="sde", dt=0.25)(x0, steps=6, deviates=deviates)
    assert_same(found, expected, x0, sde.rate)


class Clipped(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: gradient.clamp(-100, 100))


def remembering(self, x, y):
    before, self.last = getattr(self, "last", 0), y.detach().mean(0)
    return y + before


def clamped_unseen(self, x, y):
    y.data.clamp_(-100, 100)
    return y


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda self, x, y: y - x.mean(0), "mix the members"),
        (lambda self, x, y: y + torch.zeros(3) * x.mean(0), "mix the members"),
        (lambda self, x, y: y + torch.tensor(np.random.default_rng().random(3)), "outside torch"),
        (remembering, "next|keep a state"),
        (lambda self, x, y: y if x.sum() > 0 else x, "depend on the state's value"),
        (lambda self, x, y: Clipped.apply(y), "Function Clipped"),
        (clamped_unseen, "writes in place"),
        (lambda self, x, y: nn.functional.dropout(y), "draws random numbers"),
        (lambda self, x, y: y.sort().values, "'sort'.* is not supported"),
        (lambda self, x, y: y[:, :2], "needs 3 values"),
    ],
)
def test_what_cannot_be_followed_is_refused(rule, message):
    with pytest.raises(rt.InputError, match=message):
        rt.nn.Rollout(Stepping(rule), states=3, inputs=2, kind="map")(*batch())


def test_a_change_of_shape_is_refused():
    network, (x0, u) = mlp(), batch()
    rollout = rt.nn.Rollout(network, states=3, inputs=2, kind="map")
    rollout(x0, u)
    network[0] = nn.Linear(5, 9)
    with pytest.raises(rt.InputError, match=r"'0.weight' has changed its shape from \(7, 5\)"):
        rollout(x0, u)
    network[2] = nn.Linear(9, 3)
    with pytest.raises(rt.InputError, match="has changed its shape"):
        rollout(x0, u)


@pytest.mark.parametrize("loss", [nn.L1Loss(), lambda x, y: (x - y).abs().max(), torch.dist])
@pytest.mark.parametrize("differentiate", [lambda loss, _: loss.backward(), torch.autograd.grad])
def test_a_loss_of_nan_is_refused_whatever_its_slope(loss, differentiate):
    step = nn.Linear(1, 1)
    path = rt.nn.Rollout(step, states=1, kind="map")([0.5], steps=2)
    measured = torch.tensor([[[0.0], [torch.nan], [1.0]]])
    with pytest.raises(FloatingPointError, match=r"loss .*NaN"):
        differentiate(loss(path, measured), step.weight)
    assert step.weight.grad is None


def test_gaps_that_the_loss_leaves_out_do_no_harm():
    path = rt.nn.Rollout(lambda x: x / 2, states=1, kind="map")(
        start := torch.ones(1, requires_grad=True), steps=2
    )
    (path - torch.tensor([[0.0], [torch.nan], [1.0]])).abs().nansum().backward()
    assert start.grad == 1 - 1 / 4


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_other_modes_of_autograd_are_refused_by_name():
    rollout, x = rt.nn.Rollout(torch.tanh, states=1, kind="map"), torch.ones(1)
    with pytest.raises(rt.Error, match="vectorize must be False"):
        torch.autograd.functional.jacobian(lambda x: rollout(x, steps=2), x, vectorize=True)
    with pytest.raises(rt.Error, match="reverse mode only"), forward_ad.dual_level():
        rollout(forward_ad.make_dual(x, x), steps=2)


def test_no_gradient_is_silently_wrong():
    gain = torch.tensor(1.0, requires_grad=True)
    rollout = rt.nn.Rollout(lambda x: gain * x**2, states=1, kind="map")
    with pytest.raises(FloatingPointError, match="member 1 diverges"):
        rollout([[0.5], [2]], steps=20)
    with pytest.raises(FloatingPointError, match=r"loss .* NaN"):
        (rollout([0.5], steps=3) - torch.nan).square().sum().backward()
    with pytest.raises(FloatingPointError, match="gradient is NaN or infinite"):
        rollout([1.0], steps=1100).sum().backward()
    with pytest.raises(rt.Error, match="first derivatives only"):
        torch.autograd.grad(rollout([0.5], steps=3).sum(), gain, create_graph=True)
    with pytest.raises(RuntimeError, match="inplace"):
        rollout([0.5], steps=3).mul_(2).sum().backward()
    assert gain.grad is None
    gain.data *= torch.nan
    with pytest.raises(FloatingPointError, match="weights are NaN"):
        rollout([0.5], steps=3)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"kind": "ode"}, (), "needs dt"),
        ({"dt": 1}, (), "has no dt"),
        ({"kind": "ode", "dt": 1, "method": "rk45"}, (), "method must be one of"),
        ({"states": None}, (), "states must be"),
        ({}, (torch.ones(4, 2), torch.ones(4, 6, 2)), r"x0 must .*\(batch, 3\)"),
        ({}, (torch.ones(4, 3), torch.ones(5, 6, 2)), "4 in x0, 5 in u"),
        ({}, (torch.ones(4, 3),), "Give u"),
        ({}, (torch.ones(4, 3, device="meta"),), "only the CPU"),
        ({}, (torch.ones(4, 3).half(),), "float32 or float64"),
    ],
)
def test_bad_arguments(settings, arguments, message):
    with pytest.raises(rt.InputError, match=message):
        rt.nn.Rollout(mlp(), **{"states": 3, "inputs": 2, "kind": "map"} | settings)(*arguments)


def test_a_bare_squeeze_keeps_the_members():
    force = nn.Linear(2, 1)

    def step(x, u):
        return torch.stack([x[:, 1], force(x).squeeze().sin() + u.squeeze()], 1)

    x0, u = batch(n=2, m=1)
    rollout = rt.nn.Rollout(step, states=2, inputs=1, kind="map")
    for _ in range(3):
        assert_same(rollout(x0, u), loop(step, x0, u), x0, u, force.weight)
