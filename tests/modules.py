"""Seeded torch modules of many shapes, and a comparison of a model with its module."""

import copy
import warnings
from itertools import pairwise

import numpy as np
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations

N, M = 4, 2


class Wrapped(nn.Module):
    """``function(self, x, u)``, with the parts as attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x, u):
        return self.function(self, x, u)


class Gated(nn.Module):
    """The gated transition of Krishnan, Shalit and Sontag, with Pyro's names and no input."""

    def __init__(self, size, hidden):
        super().__init__()
        for branch in ("gate", "proposed_mean"):
            setattr(self, f"lin_{branch}_z_to_hidden", nn.Linear(size, hidden))
            setattr(self, f"lin_{branch}_hidden_to_z", nn.Linear(hidden, size))
        self.lin_sig, self.lin_z_to_loc = nn.Linear(size, size), nn.Linear(size, size)

    def forward(self, z_t_1):
        g = self.lin_gate_hidden_to_z(self.lin_gate_z_to_hidden(z_t_1).relu()).sigmoid()
        p = self.lin_proposed_mean_hidden_to_z(self.lin_proposed_mean_z_to_hidden(z_t_1).relu())
        return (1 - g) * self.lin_z_to_loc(z_t_1) + g * p, F.softplus(self.lin_sig(p.relu()))


def joined(x, u):
    return torch.cat([x, u], -1)


def stack(*sizes, activation=nn.Tanh, last=()):
    layers = [part for a, b in pairwise(sizes) for part in (nn.Linear(a, b), activation())]
    return nn.Sequential(*layers[:-1], *last)


def plain_dmm():
    return Wrapped(
        lambda s, x, u: (s.mean(joined(x, u)), s.scale(joined(x, u))),
        mean=stack(N + M, 8, 8, N, activation=nn.ReLU),
        scale=stack(N + M, 5, N, last=[nn.Softplus()]),
    )


def _trained_norm(size):
    norm = nn.BatchNorm1d(size)
    norm(3 * torch.randn(20, size) + 1)
    norm.weight.data, norm.bias.data = torch.randn(2, size)
    return norm


def _in_place(s, x, u):
    h = s.a(joined(x, u))
    h[:, :2] *= x[:, 2:]
    h += x
    out = torch.zeros_like(x)
    out[:, ::2], out[:, 1::2] = h[:, :2].relu_(), h[:, 2:]
    return out


def _gate(s, x, u):
    value, gate = s.wide(joined(x, u)).chunk(2, -1)
    return torch.lerp(x, value.tanh(), gate.sigmoid())


def _through(function):
    return lambda s, x, u: s.b(function(s.a(joined(x, u))))


# name: the next state, from the parts that `step_module` provides.
STEPS = {
    **{
        function.__name__: _through(function)
        for function in (
            *(torch.tanh, torch.sigmoid, F.softplus, torch.relu, F.leaky_relu, F.elu, F.selu),
            *(F.silu, F.gelu, torch.abs, F.mish, F.celu, F.relu6, F.hardtanh, F.softsign),
            *(F.tanhshrink, F.hardsigmoid, F.hardswish, torch.erf, torch.square),
        )
    },
    "log_sigmoid": _through(F.logsigmoid),
    "exp": _through(lambda h: torch.exp(0.1 * h)),
    "leaky_slope": _through(lambda h: F.leaky_relu(h, 0.2)),
    "elu_alpha": _through(lambda h: F.elu(h, 0.5)),
    "gelu_tanh": _through(lambda h: F.gelu(h, approximate="tanh")),
    "softplus_beta": _through(lambda h: F.softplus(h, 2)),
    "prelu": lambda s, x, u: s.prelu(s.a(joined(x, u))),
    "clamp": _through(lambda h: h.clamp(-0.5, 0.7)),
    "clamp_below": _through(lambda h: h.clamp(min=1e-3)),
    "clamp_far": _through(lambda h: h.clamp(-1e6, 1e6)),
    "maximum": lambda s, x, u: torch.maximum(x, s.b(x)) - torch.minimum(x, u[:, :1]),
    "where": _through(lambda h: torch.where(h > 0, h, 0.3 * h)),
    "quotient": _through(lambda h: h / (1 + h**2).sqrt() / 3),
    "sine": _through(lambda h: h.sin() * h.cos()),
    "tangent": _through(lambda h: h.tanh().tan().atan()),
    "angle": lambda s, x, u: torch.atan2(s.a(joined(x, u)), 2 + x.sin()),
    "logarithms": _through(lambda h: h.square().log1p() - (1 + h.exp()).log()),
    "powers": _through(lambda h: (1 + h * h) ** 0.3 + (2 + h * h) ** -2 + 2 ** h.tanh()),
    "softmax": _through(lambda h: h.softmax(-1)),
    "log_softmax": _through(lambda h: h.log_softmax(-1)),
    "extremes": lambda s, x, u: (
        x - s.a(joined(x, u)).amax(-1, keepdim=True) + x.min(-1, keepdim=True)[0]
    ),
    "norms": _through(lambda h: h / h.norm(dim=-1, keepdim=True) + h.norm(1, -1, keepdim=True)),
    "cube": _through(lambda h: h - h**3 / 7),
    "residual": lambda s, x, u: x + 0.1 * s.b(s.a(joined(x, u)).tanh() + x),
    "skip": lambda s, x, u: s.a(joined(s.b(x).relu(), u)) - s.narrow(joined(x, s.b(x))),
    "product": lambda s, x, u: s.b(x) * s.a(joined(x, u)).sigmoid() * u[:, :1],
    "gate": _gate,
    "glu": lambda s, x, u: F.glu(s.wide(joined(x, u))),
    "split": lambda s, x, u: torch.cat(s.a(joined(x, u)).split([1, 3], -1)[::-1], -1),
    "slices": lambda s, x, u: torch.stack([x[:, 1], -x[..., 0], u[:, -1], x[:, 1:].sum(1)], 1),
    "picked": lambda s, x, u: x[:, [3, 0, 0, 1]] + x.flip(-1) - u.mean(-1, keepdim=True),
    "matmul": lambda s, x, u: x @ s.b.weight + u @ s.a.weight[:, :2].T + s.b.bias,
    "einsum": lambda s, x, u: torch.einsum("bi,ij->bj", x, s.b.weight),
    "bilinear": lambda s, x, u: (s.eight(u).view(-1, N, M) @ u.unsqueeze(-1)).squeeze(-1) + x,
    "in_place": _in_place,
    "dropout": lambda s, x, u: s.b(s.dropout(s.a(joined(x, u)).tanh())),
    "batch_norm": lambda s, x, u: s.b(s.batch_norm(s.a(joined(x, u))).relu()),
    "layer_norm": lambda s, x, u: s.b(s.layer_norm(s.a(joined(x, u)))),
    "spectral_norm": lambda s, x, u: s.spectral(joined(x, u)).tanh(),
    "weight_norm": lambda s, x, u: s.normed(joined(x, u)).tanh(),
    "rnn_cell": lambda s, x, u: s.rnn(u, x),
    "gru_cell": lambda s, x, u: s.gru(u, x),
    "lstm_cell": lambda s, x, u: torch.cat(s.lstm(u, x.chunk(2, -1)), -1),
}


def step_module(name):
    torch.manual_seed(0)
    layer_norm = nn.LayerNorm(N)
    layer_norm.weight.data, layer_norm.bias.data = torch.randn(2, N)
    return Wrapped(
        STEPS[name],
        a=nn.Linear(N + M, N),
        b=nn.Linear(N, N),
        wide=nn.Linear(N + M, 2 * N),
        narrow=nn.Linear(2 * N, N),
        eight=nn.Linear(M, N * M),
        prelu=nn.PReLU(N),
        dropout=nn.Dropout(),
        batch_norm=_trained_norm(N),
        layer_norm=layer_norm,
        spectral=parametrizations.spectral_norm(nn.Linear(N + M, N)),
        normed=parametrizations.weight_norm(nn.Linear(N + M, N)),
        rnn=nn.RNNCell(M, N),
        gru=nn.GRUCell(M, N),
        lstm=nn.LSTMCell(M, N // 2),
    ).eval()


def probes(n=N, m=M):
    points = (
        np.random.default_rng(5).standard_normal((30, n + m)) * np.geomspace(0.1, 30, 30)[:, None]
    )
    return points[:, :n], points[:, n:]


def torch_results(module, *arguments):
    with torch.no_grad():
        return copy.deepcopy(module).double()(*map(torch.tensor, arguments))


def assert_same_step(model, module, tolerance=1e-8):
    x, u = probes(model.dim, model._inputs)
    expected = torch_results(module, *((x, u) if u.size else (x,)))
    expected = expected if isinstance(expected, tuple) else (expected, torch.zeros_like(expected))
    for found, wanted in zip(model.transition(x, u), expected, strict=True):
        assert_allclose(found, wanted.expand(found.shape), rtol=tolerance, atol=tolerance)


def export(module, path, shapes=((3, N), (3, M)), **options):
    with warnings.catch_warnings(action="ignore"):
        # A list of shapes is one argument of several tensors.
        examples = tuple(
            tuple(map(torch.ones, s)) if isinstance(s, list) else torch.ones(s) for s in shapes
        )
        torch.onnx.export(
            module.eval(), examples, path, **{"dynamo": False, "verbose": False} | options
        )
    return path


class Tanks(nn.Module):
    """Torricelli's law: the root's slope is infinite where a tank is empty."""

    def __init__(self):
        super().__init__()
        self.k = nn.Parameter(torch.tensor([0.05, 0.05, 0.06, 0.04]))

    def forward(self, x, u):
        upper, lower = x.clamp(min=0).sqrt().split(1, -1)
        inflow = torch.cat([self.k[3] * u, self.k[1] * upper], -1)
        return inflow - torch.cat([self.k[0] * upper, self.k[2] * lower], -1)


def module_of(function):
    """A module without parameters or input."""
    return type("Model", (nn.Module,), {"forward": lambda self, x: function(x)})()


def stored_modules():
    """The sources of the imported models in fixtures/format_2, with `from_torch`'s options."""

    def ramp(*shape):
        return nn.Parameter(torch.linspace(-1, 1.5, int(np.prod(shape))).reshape(shape))

    def every_step(s, x, u):
        mixed = torch.softmax(x @ s.W, -1) * torch.sin(x) / (2 + s.gain * u[:, :1] ** 2)
        return torch.where(x > 0, mixed, torch.atan2(x, s.gain).clamp(min=-1))

    def recognised(s, x, u):
        return torch.tanh(joined(x, u) @ s.W), s.log_std.exp().expand_as(x)

    emission = nn.Linear(N, 1, bias=False)
    emission.weight = ramp(1, N)
    sizes = {"states": N, "inputs": M}
    return {
        "imported_map": (
            Wrapped(every_step, W=ramp(N, N), gain=nn.Parameter(torch.tensor(1.5))),
            sizes | {"kind": "map"},
        ),
        "imported_dmm": (
            Wrapped(recognised, W=ramp(N + M, N), log_std=ramp(N)),
            sizes | {"emission": emission},
        ),
    }
