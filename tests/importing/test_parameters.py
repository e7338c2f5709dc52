"""An imported model keeps torch's names, and follows new values as the module would."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils._pytree import tree_leaves

import rtsim as rt
from tests.modules import (
    STEPS,
    M,
    N,
    Tanks,
    Wrapped,
    plain_dmm,
    step_module,
    stored_modules,
    torch_results,
)

X, U = np.random.default_rng(0).standard_normal((5, N)), np.full((5, M), 0.3)
SIZES = {"states": N, "inputs": M}


def retrained(module, model):
    """The model, with the new values that the module is given."""
    torch.manual_seed(1)
    with torch.no_grad():
        for tensor in module.parameters():
            tensor += 0.3 * torch.randn_like(tensor)
    tensors = dict(module.named_parameters())
    return model.with_parameters({name: tensors[name] for name in model.parameters})


@pytest.mark.parametrize("name", STEPS)
def test_new_values_act_as_in_torch(name):
    module = step_module(name)
    model = rt.from_torch(module, **SIZES, kind="map")
    changed = retrained(module, model)
    assert type(changed) is type(model)
    assert_allclose(changed.transition(X, U)[0], torch_results(module, X, U), 1e-7, 1e-8)


def test_a_recognised_model_keeps_its_kind_names_start_and_units(tmp_path):
    module, emission = plain_dmm(), nn.Linear(N, 1)
    dmm = rt.from_torch(module, **SIZES, emission=emission, x0=X[0]).with_units(y=(1, 2))
    rt.save(dmm.replace(x0=X[1]), tmp_path / "dmm")
    dmm = pickle.loads(pickle.dumps(rt.load(tmp_path / "dmm")))
    module.emission = emission
    assert dmm.parameters.keys() == dict(module.named_parameters()).keys()
    changed = retrained(module, dmm)
    fresh = rt.from_torch(module, **SIZES, emission=emission, x0=X[1]).with_units(y=(1, 2))
    assert isinstance(changed, rt.DMM)
    assert np.array_equal(*(rt.sample(m, 4, 9, U[0], seed=0).y_mean for m in (changed, fresh)))
    assert "mean.weights.0" in dmm.replace(scale=dmm.scale).parameters


@pytest.mark.parametrize("name", stored_modules())
def test_imports_in_format_2_still_open_with_their_parameters(name):
    module, options = stored_modules()[name]
    model = rt.load(Path(__file__).parents[1] / "fixtures" / "format_2" / f"{name}.safetensors")
    module.emission = options.get("emission")
    for change in (lambda: model, lambda: retrained(module, model)):
        found = np.hstack(change().transition(X, U))
        expected = torch.hstack(tree_leaves(torch_results(module, X, U)))
        assert_allclose(found[:, : expected.shape[1]], expected, 1e-7, 1e-8)


def test_parameters_that_are_zero_or_one_are_not_folded_away():
    gain, shift, C = (nn.Parameter(torch.tensor(value)) for value in (1.0, 0.0, [2.0]))
    module = Wrapped(lambda s, x, u: (u - s.gain * x + s.shift) / s.C, gain=gain, shift=shift, C=C)
    net = rt.from_torch(module, states=1, inputs=1, kind="ode", emission=rt.MLP([[[3]]]))
    assert (type(net), net.parameters["gain"].shape) == (rt.ODERNN, ())
    net = net.with_parameters({"gain": 4, "shift": 1, "C": [8], "emission.weights.0": 5})
    assert_allclose(
        [net.A, net.B, net.C, [net.bias]], np.reshape([-1 / 2, 1 / 8, 5, 1 / 8], (4, 1, 1))
    )
    step = rt.discretize(net, 1).with_parameters({"net.C": 4})
    assert step.transition([1], [0])[0] == 0.25


def test_tied_weights_change_together():
    module = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2))
    module[2].weight = module[0].weight
    changed = retrained(module, rt.from_torch(module))
    assert_allclose(changed(X[:, :2]), module.double()(torch.tensor(X[:, :2])).detach())


def test_only_listed_or_trainable_parameters_are_kept():
    module = plain_dmm()
    module.scale.requires_grad_(False)
    module.unused = nn.Linear(2, 2)
    assert all(name.startswith("mean.") for name in rt.from_torch(module, **SIZES).parameters)
    listed = rt.from_torch(module, **SIZES, parameters=["scale.0.bias"])
    assert list(listed.parameters) == ["scale.0.bias"]
    assert not rt.from_torch(module, **SIZES, parameters=[]).parameters
    for names, message in [
        (["k"], "no parameter 'k'"),
        (["unused.bias"], "not depend"),
        ("k", "list"),
    ]:
        with pytest.raises(rt.InputError, match=message):
            rt.from_torch(module, **SIZES, parameters=names)


def test_a_parameter_that_cannot_be_followed_stays_as_it_is():
    module = nn.Sequential(parametrizations.orthogonal(nn.Linear(3, 3)), nn.Tanh())
    assert list(rt.from_torch(module).parameters) == ["0.bias"]
    with pytest.raises(rt.InputError, match=r"original' cannot be kept.*matrix_exp"):
        rt.from_torch(module, parameters=["0.parametrizations.weight.original"])


def test_a_physical_constant_sets_the_level():
    tanks = rt.from_torch(Tanks(), states=2, inputs=1, kind="ode")
    changed = tanks.with_parameters({"k": [0.5, 0.5, 0.25, 1]})
    assert_allclose(rt.simulate(changed, [0, 2000], [1]).x[-1], [4, 16], 1e-6)
