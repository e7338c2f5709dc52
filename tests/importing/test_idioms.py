"""Other ways in which people write the kinds of model in architectures.py."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from torch import distributions as D
from torch import nn
from torch.nn import functional as F

import rtsim as rt
from tests.importing.architectures import RSSM, mlp

torch.manual_seed(0)
ENERGY = mlp(4, 8, 1, act=nn.Softplus).double()
LAYER = nn.Linear(4, 4).double()
MATRIX = torch.randn(4, 4).double()
POINTS = torch.randn(6, 4).double()


def gradient(x):
    x = x.detach().requires_grad_(True)
    return torch.autograd.grad(ENERGY(x).sum(), x)[0]


def gradient_with_outputs(x):
    with torch.set_grad_enabled(True):
        x.requires_grad = True
        energy = ENERGY(x)
        return torch.autograd.grad(energy, x, torch.ones_like(energy), create_graph=True)[0]


def lagrangian_network(state):
    """Cranmer et al.: accelerations from the Hessian of a learnt Lagrangian."""

    def lagrangian(q, speed):
        return ENERGY(torch.cat([q, speed])).sum() + 5 * speed @ speed

    q, speed = state.chunk(2)
    momentum = torch.func.grad(lagrangian, 1)
    mass, mixed = (torch.func.jacrev(momentum, k)(q, speed) for k in (1, 0))
    force = torch.func.grad(lagrangian)(q, speed) - mixed @ speed
    return torch.cat([speed, torch.linalg.inv(mass) @ force])


def attention(x):
    tokens = x.unflatten(-1, (2, 2))
    return F.scaled_dot_product_attention(tokens, tokens, tokens).flatten(-2)


def filled_in(x):
    rate = torch.zeros_like(x)
    rate[:, :2] = x[:, 2:]
    rate[:, 2:] = -torch.sin(x[:, :2] - x[:, :2].roll(1, -1))
    return rate


def mass_matrix(x):
    factor = LAYER(x).view(-1, 2, 2).tril()
    return factor @ factor.transpose(1, 2) + torch.eye(2)


FIELDS = {
    "gradient": gradient,
    "gradient with outputs": gradient_with_outputs,
    "func.grad": torch.func.grad(lambda x: ENERGY(x).sum()),
    "vmap of func.grad": lambda x: torch.func.vmap(torch.func.grad(lambda v: ENERGY(v)[0]))(x),
    "lagrangian": lagrangian_network,
    "attention": attention,
    "filled in": filled_in,
    "kuramoto": lambda x: (MATRIX * (x[..., None, :] - x[..., None]).sin()).sum(-1),
    "rigid body": lambda x: torch.cat([torch.linalg.cross(x[:, :3], x[:, 1:]), x[:, :1]], 1),
    "quaternion": lambda x: F.normalize(x @ MATRIX, dim=-1) - x / x.norm(dim=-1, keepdim=True),
    "inverse": lambda x: torch.inverse(mass_matrix(x)).flatten(1),
    "determinant": lambda x: x * torch.linalg.det(mass_matrix(x))[:, None],
    "cholesky": lambda x: torch.cholesky_solve(
        x.view(-1, 2, 2), torch.linalg.cholesky(mass_matrix(x))
    ).flatten(1),
    "bilinear": lambda x: F.bilinear(x, x, MATRIX[:, :, None] * MATRIX),
    "radial basis": lambda x: torch.exp(-(torch.cdist(x, MATRIX) ** 2)),
    "replicator": lambda x: x.softmax(-1) * (x - x.logsumexp(-1, keepdim=True)) + x.cumsum(-1),
    "products": lambda x: x.prod(-1, keepdim=True) - torch.hypot(x, x.flip(-1)),
    "friction": lambda x: torch.where(x.abs() > 0.5, -x.sign(), -2 * x) * (x > -1).float(),
    "masked": lambda x: x.masked_fill(x < 0, 0.3) + torch.heaviside(x, torch.zeros_like(x)),
    "arcs": lambda x: x.tanh().asin() + x.tanh().acos() + x.asinh() + x.square().rsqrt(),
    "wrapped angle": lambda x: (3 * x + torch.pi) % (2 * torch.pi) - torch.pi,
    "quantised": lambda x: (3 * x).round() + (2 * x).floor() - x.ceil() + torch.fmod(x, 0.7),
    "stencil": lambda x: F.conv1d(
        F.pad(x[:, None], (1, 1), mode="circular"), MATRIX[None, :1, :3]
    ).flatten(1),
    "transposed stencil": lambda x: F.conv_transpose2d(
        x.view(-1, 2, 2, 1), MATRIX.view(2, 2, 2, 2), LAYER.bias, stride=2, groups=2
    ).flatten(1)[:, 1::8],
    "neighbours": lambda x: torch.zeros_like(x).index_add(
        1, torch.tensor([0, 0, 2, 3]), x[:, [1, 2, 3, 0]].tanh()
    ),
}


@pytest.mark.parametrize("name", FIELDS)
def test_a_field(name):
    field, rhs = FIELDS[name], rt.from_torch(FIELDS[name], states=4, kind="ode").rhs()
    for x in POINTS:
        expected = field(x.clone()) if name == "lagrangian" else field(x[None].clone())[0]
        assert_allclose(rhs(0, x.numpy()), expected.detach(), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    "field",
    [
        lambda t, x, u: u * t.sin() - x,
        lambda x, u, t: u * t.sin() - x,
        lambda x, t, u: u * torch.sin(t) - x,
        lambda time, state, action: action * time.sin() - state,
        lambda t, x, u: u * t.expand(len(x), 1).sin() - x,
        lambda t, x, u: u * torch.ones(len(x), 1).mul(t).sin() - x,
        lambda t, x, u: u * torch.full((len(x), 1), t).sin() - x,
    ],
)
def test_the_time_may_stand_anywhere(field):
    model = rt.from_torch(field, states=1, inputs=1, kind="ode")
    expected = np.sin(2) - np.cos(2) + np.exp(-2)
    assert rt.simulate(model, [0, 2], 2.0).x[-1, 0] == pytest.approx(expected, rel=1e-6)


LAYERS = {
    "rnn": lambda: nn.RNN(2, 3, 3, nonlinearity="relu", batch_first=True),
    "gru": lambda: nn.GRU(2, 2, 2, bias=False, dropout=0.5),
    "lstm": lambda: nn.LSTM(2, 3, 2),
    "projected lstm": lambda: nn.LSTM(2, 4, 2, proj_size=3),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", LAYERS)
def test_torch_s_layers_follow_a_sequence(name):
    layer, u = LAYERS[name]().double().eval(), torch.randn(9, 2).double()
    _, last = layer(u)
    expected = torch.cat([part.flatten() for part in (last if "lstm" in name else [last])])
    found = rt.sample(rt.from_torch(layer, kind="map"), 9, 2, u)
    assert_allclose(found.mean[-1], expected.detach(), atol=1e-13)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 3, 2, batch_first=True), nn.Linear(3, 1)

    def forward(self, u, h, c):
        h, c = (part.view(-1, 2, 3).transpose(0, 1).contiguous() for part in (h, c))
        _, state = self.lstm(u[:, None], (h, c))
        return tuple(part.transpose(0, 1).flatten(1) for part in state)


def test_a_layer_within_a_module():
    module, u = Forecaster().double(), torch.randn(5, 1).double()
    options = {"states": (6, 6), "inputs": 1, "emission": lambda x: module.head(x[:, 3:6])}
    found = rt.sample(rt.from_torch(module, kind="map", **options), 5, 2, u)
    assert_allclose(found.y_mean[1:], module.head(module.lstm(u)[0]).detach(), atol=1e-13)


def test_a_bidirectional_layer_is_refused():
    with pytest.raises(rt.InputError, match="bidirectional"):
        rt.from_torch(nn.GRU(2, 3, bidirectional=True), kind="map")


def test_a_state_may_be_a_dictionary():
    model = rt.from_torch(RSSM(), states={"deter": 6, "stoch": 2}, inputs=1, kind="dmm")
    spread = rt.sample(model, 1, 100, 0.0, seed=0).var[-1]
    assert_allclose(spread[:6], 0, atol=1e-30)
    assert spread[6:].min() > 0.1


def covariance(x):
    return x[..., :, None] * x[..., None, :] + torch.eye(2)


DRAWS = {
    "randn": lambda x: x + torch.randn(x.shape) * x.flip(-1),
    "shared": lambda x: x * torch.randn(len(x), 1),
    "in place": lambda x: torch.empty_like(x).normal_(1, 2).mul(x),
    "normal": lambda x: torch.normal(x, x.exp()).tanh(),
    "two draws": lambda x: x + torch.randn_like(x) - torch.randn_like(x),
    "a product of draws": lambda x: x + torch.randn_like(x) * torch.randn_like(x),
    "sample": lambda x: D.Normal(x, 0.5).sample().relu(),
    "uniform": lambda x: x * torch.rand_like(x),
    "laplace": lambda x: D.Laplace(x, 1),
    "log-normal": lambda x: D.LogNormal(x, 0.5),
    "squashed": lambda x: D.TransformedDistribution(D.Normal(x, 1), D.TanhTransform()),
    "independent": lambda x: D.Independent(D.Normal(x, x.exp()), 1),
    "covariance": lambda x: D.MultivariateNormal(x, covariance(x)),
    "precision": lambda x: D.MultivariateNormal(x, precision_matrix=covariance(x)).rsample(),
    "constant covariance": lambda x: D.MultivariateNormal(x, covariance(POINTS[0, :2])),
    "low rank": lambda x: D.LowRankMultivariateNormal(x, x[..., None], torch.ones_like(x)),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw(name):
    torch.manual_seed(0)
    model, start = rt.from_torch(DRAWS[name], states=2, kind="dmm"), [0.8, -1.1]
    found = rt.sample(model, 1, 30_000, x0=start, keep=30_000, seed=0).paths[:, 1]
    drawn = DRAWS[name](torch.tensor([start] * 30_000).double())
    expected = (drawn if torch.is_tensor(drawn) else drawn.sample()).numpy()
    for direction in ([1, 0], [0, 1], [1, 1], [1, -1]):
        assert stats.ks_2samp(found @ direction, expected @ direction).pvalue > 1e-4


def test_noise_that_is_diagonal_keeps_the_stream_of_a_dmm():
    mean, scale = mlp(2, 4, 2).double(), nn.Sequential(nn.Linear(2, 2), nn.Softplus()).double()
    plain = rt.DMM(rt.from_torch(mean), rt.from_torch(scale))
    expected = rt.sample(plain, 5, 9, keep=9, seed=0).paths
    for step in (
        lambda x: mean(x) + scale(x) * torch.randn_like(x),
        lambda x: D.Independent(D.Normal(mean(x), scale(x)), 1).rsample(),
    ):
        found = rt.sample(rt.from_torch(step, states=2, kind="dmm"), 5, 9, keep=9, seed=0)
        np.testing.assert_array_equal(found.paths, expected)


class Growth(NamedTuple):
    """Geometric Brownian motion, by each of torchsde's shapes of g."""

    noise_type: str
    sde_type: str

    def f(self, t, y):
        return -0.5 * y

    def g(self, t, y):
        if self.noise_type == "general":
            return y[..., None] * torch.tensor([0.36, 0.48])
        return 0.6 * (y if self.noise_type == "diagonal" else y[..., None])


@pytest.mark.parametrize("noise_type", ["diagonal", "scalar", "general"])
@pytest.mark.parametrize(("sde_type", "rate"), [("ito", -0.5), ("stratonovich", -0.32)])
def test_an_sde_has_its_calculus(noise_type, sde_type, rate):
    sde = rt.from_torch(Growth(noise_type, sde_type), states=2, kind="sde", x0=[1, 2])
    found = rt.sample(rt.discretize(sde, 0.01), 100, 50_000, seed=0)
    assert_allclose(found.mean[-1], np.exp(rate) * np.array([1, 2]), rtol=0.015)


class Coin(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.Identity(), nn.Dropout(0.5))

    def forward(self, x):
        return self.inner(x)


@pytest.mark.parametrize(
    ("step", "kind", "message"),
    [
        (Coin(), "dmm", r"inner\[1\]"),
        (lambda x: x + torch.poisson(x.exp()), "dmm", "poisson"),
        (lambda x: x + torch.randn_like(x), "ode", "kind='sde'"),
        (lambda x: x + np.random.default_rng().normal(), "dmm", "."),
        (lambda x: torch.linalg.eigvalsh(covariance(x)), "map", "eig"),
    ],
)
def test_what_is_refused_is_named(step, kind, message):
    with pytest.raises(rt.InputError, match=message):
        rt.from_torch(step, states=2, kind=kind)
