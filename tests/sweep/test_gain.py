"""The gain of an imported model, against torch with the same weights multiplied."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import rtsim as rt
from rtsim._models.variations import with_gain
from rtsim._sweep.families import OfModel
from tests.modules import Wrapped
from tests.support import every_model

N = 3


def both(x, u):
    return torch.cat([x, u], -1)


def runge_kutta(self, x, u):
    def field(z):
        return self.out(self.joint(both(z, u)).tanh()) - z

    a = field(x)
    b = field(x + 0.05 * a)
    return x + 0.1 * field(x + 0.05 * b)


def own_gru(self, x, u):
    gate = self.joint(both(x, u)).sigmoid()
    return (1 - gate) * x + gate * self.own(gate * x).tanh()


FORMS = {
    "leak": lambda self, x, u: self.out(self.joint(both(x, u)).relu()) - x,
    "residual": lambda self, x, u: x + 0.1 * self.out(self.joint(both(x, u)).tanh()),
    "linear with a leak": lambda self, x, u: self.joint(both(x, u)) - 0.5 * x,
    "skip inside": lambda self, x, u: (x + self.joint(both(x, u))).tanh(),
    "rnn": lambda self, x, u: self.joint(both(x, u)).tanh() - 0.7 * x,
    "hopfield": lambda self, x, u: self.own(x.tanh()) - x + u,
    "plain": lambda self, x, u: self.out(self.joint(both(x, u)).tanh()),
    "linear part": lambda self, x, u: self.own(x) + self.out(self.joint(both(x, u)).tanh()),
    "cubic damping": lambda self, x, u: self.own(x) - x * (x * x).sum(-1, keepdim=True) + u,
    "normalised": lambda self, x, u: x + self.own(nn.functional.layer_norm(x, [N])) + u,
    "runge-kutta": runge_kutta,
    "gru": own_gru,
}


def module_of(form):
    torch.manual_seed(0)
    layers = {"joint": nn.Linear(N + 1, N), "own": nn.Linear(N, N), "out": nn.Linear(N, N)}
    return Wrapped(form, **layers).double()


def drift(model, x, u):
    return model.rhs(u)(0, x) if hasattr(model, "rhs") else model.transition(x, u)[0]


def assert_gain(model, module, gain=1.7):
    scaled, x, u = copy.deepcopy(module), np.array([0.3, -1, 0.8]), np.array([0.5])
    scaled.joint.weight.data[:, :N] *= gain
    scaled.own.weight.data *= gain
    expected = scaled(torch.tensor(x)[None], torch.tensor(u)[None])[0].detach()
    assert_allclose(drift(with_gain(model, gain), x, u), expected, rtol=1e-6)


@pytest.mark.parametrize(("kind", "is_frozen"), [("ode", False), ("map", False), ("ode", True)])
@pytest.mark.parametrize("name", FORMS)
def test_only_the_weights_that_read_the_state(name, kind, is_frozen, tmp_path):
    module = module_of(FORMS[name]).requires_grad_(not is_frozen)
    rt.save(
        rt.from_torch(module, states=N, inputs=1, kind=kind), path := tmp_path / "m.safetensors"
    )
    assert_gain(rt.load(path), module)


def test_a_layer_of_ones_is_no_sum():
    module = module_of(FORMS["residual"])
    module.joint.weight.data.fill_(1)
    assert_gain(rt.from_torch(module, states=N, inputs=1, kind="map"), module)


def test_beside_an_axis_of_activations():
    module = module_of(FORMS["skip inside"])
    model = rt.from_torch(module, states=N, inputs=1, kind="ode")
    varied, point = OfModel(model)(gain=2, activation="tanh"), (np.ones(N), [1])
    assert_allclose(drift(varied, *point), drift(with_gain(model, 2), *point))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["linear with a leak", "residual"])
def test_an_onnx_file(name, tmp_path):
    module, path = module_of(FORMS[name]).eval(), tmp_path / "model.onnx"
    example = torch.zeros(1, N).double(), torch.zeros(1, 1).double()
    torch.onnx.export(module, example, path, dynamo=False)
    rt.save(model := rt.load(path, kind="map"), path := tmp_path / "model.safetensors")
    assert_gain(rt.load(path), module)
    assert rt.load(path).parameters.keys() == model.replace(noise="std").parameters.keys()


@pytest.mark.parametrize("cell", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_a_cell_has_the_gain_of_its_recurrent_weights(cell):
    model = rt.from_torch(cell(1, 2).double(), kind="map")
    expected = model.with_parameters({"weight_hh": 2 * model.parameters["weight_hh"]})
    point = np.linspace(-1, 2, model.dim), [0.5]
    assert_allclose(drift(with_gain(model, 2), *point), drift(expected, *point))


def test_units_the_start_and_the_output_stay():
    module, emission = module_of(FORMS["linear with a leak"]), nn.Linear(N, 1).double()
    model = rt.from_torch(module, states=N, inputs=1, kind="ode", emission=emission, x0=[1, 2, 3])
    model = rt.discretize(model.with_units((1, 2), (3, 4), 5), 1, noise=0.1)
    runs = [rt.sample(m, 5, 2, [1], seed=0).y_mean for m in (model, with_gain(model, 1 + 1e-12))]
    assert_allclose(*runs)


@pytest.mark.parametrize("name", ["dmm", "bare_rnn", "neural_ode"])
def test_a_plain_network_reads_a_multiple_of_its_state(name):
    model = every_model()[name]
    x, u = np.linspace(0.2, 1, model.dim), np.ones(model._inputs)
    assert_allclose(drift(with_gain(model, 1.5), x, u), drift(model, 1.5 * x, u))


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda self, x, u: 0.9 * x + u, "no layer of weights reads its state"),
        (lambda self, x, u: self.out((x + self.own(x).tanh()).tanh()), "the sum of its state"),
        (lambda self, x, u: self.own(x).tanh() - x @ torch.eye(N).double(), "may be a leak"),
    ],
)
def test_what_is_in_doubt_is_refused(form, message):
    model = rt.from_torch(module_of(form), states=N, inputs=1, kind="map")
    with pytest.raises(rt.InputError, match=f"has no gain: .*{message}"):
        rt.stability_boundary(model, u=[0], low=2)


def test_gain_leaves_an_imported_leak_alone():
    """With its first layer's weight times 4, x' = relu(x)/2 - x is x' = x for x > 0."""
    net = nn.Sequential(nn.Linear(1, 1, bias=False), nn.ReLU(), nn.Linear(1, 1, bias=False))
    net[0].weight.data.fill_(1), net[2].weight.data.fill_(0.5)
    module = Wrapped(lambda self, x, u: self.net(x) - x, net=net)
    ode = rt.from_torch(module, states=1, inputs=1, kind="ode")
    rows = rt.sweep(ode, {"gain": [4]}, u=[0], seed=0, samples=50).to_pandas()
    assert rows.verdict[0] == "unstable"


def test_gain_leaves_a_cell_bounded():
    """Whatever its weights are, a GRU's state ends within [-1, 1]."""
    torch.manual_seed(0)
    cell = rt.from_torch(nn.GRUCell(1, 2), states=2, inputs=1, kind="map")
    rows = rt.sweep(cell, {"gain": [1.01, 2]}, u=[0], seed=0, samples=50).to_pandas()
    assert rows.error.isna().all()
    assert "unstable" not in set(rows.verdict)
