"""Linearisations, against closed forms, torch's derivatives and python-control."""

import json
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rtsim as rt
from tests.formulas import model_of
from tests.regions.cases import GRU


def pendulum():
    def field(angle, speed, torque):
        return [speed, torque - angle.sin() - 0.5 * speed]

    return model_of(field, 2, inputs=1, emission=lambda x, u: x[..., :1].sin() + 3 * u)


def test_a_pendulum_in_the_users_units():
    model = pendulum().with_units(u=(10, 4), y=(1, 5), time=2)
    found = rt.linearize(model, [np.pi / 6, 0], 12)
    assert_allclose(found.A, np.array([[0, 1], [-np.cos(np.pi / 6), -0.5]]) / 2)
    assert_allclose(found.B, [[0], [1 / 8]])
    assert_allclose(found.C, [[5 * np.cos(np.pi / 6), 0]])
    assert_allclose(found.D, [[15 / 4]])
    assert_allclose([found.dt, *found.y, *found.drift], [0, 11, 0, 0], atol=1e-14)
    assert "no equilibrium" not in repr(found)
    assert "no equilibrium" in repr(rt.linearize(model, [1, 0], 12))
    assert json.loads(json.dumps(found.to_dict()))["B"] == [[0], [0.125]]


def test_a_gru_has_torchs_jacobians():
    module, x, u = GRU(4, seed=0), torch.linspace(-1, 1, 4).double(), torch.ones(1).double()
    model = rt.from_torch(module, states=4, inputs=1, kind="map").with_units(time=0.1)
    found, (A, B) = rt.linearize(model, x, u), torch.autograd.functional.jacobian(module, (x, u))
    assert_allclose(np.hstack([found.A, found.B]), np.hstack([A, B]), atol=1e-14)
    assert_allclose(np.hstack([found.C, found.D]), np.eye(4, 5))
    assert_allclose(found.drift, module(x, u) - x, atol=1e-14)
    assert found.dt == 0.1


def test_noise_is_left_out():
    model = rt.from_torch(lambda x: (0.5 * x + torch.randn_like(x)).tanh(), states=1, kind="map")
    found = rt.linearize(model, 0)
    assert (found.A.item(), found.B.shape, found.D.shape, found.dt) == (0.5, (1, 0), (1, 0), 1)


def test_the_gain_at_rest_is_the_slope_of_the_steady_state_curve():
    control = pytest.importorskip("control")
    model = pendulum().with_units(u=(10, 4), y=(1, 5), time=2)
    below, rest, above = (rt.equilibria(model, 11 + shift)[0] for shift in (-1e-4, 0, 1e-4))
    system = rt.linearize(model, rest).to_control()
    assert control.isctime(system, strict=True)
    assert_allclose(control.dcgain(system), (above.y - below.y).item() / 2e-4)
    assert_allclose(np.sort_complex(system.poles()), np.sort_complex(rest.eigenvalues))


@pytest.mark.parametrize("states", [1, 2])
def test_a_map_without_an_input_goes_to_python_control(states):
    pytest.importorskip("control")
    model = rt.from_torch(lambda x: 0.5 * x, states=states, kind="map").with_units(time=4)
    system = rt.linearize(model, 0).to_control()
    assert system.dt == 4
    assert_allclose(system.poles(), [0.5] * states)


def test_the_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "control", None)
    with pytest.raises(ImportError, match="pip install control"):
        rt.linearize(pendulum(), 0, 0).to_control()


def test_a_kink_gets_a_warning():
    model = model_of(lambda x: [-x.abs()], 1)
    assert rt.linearize(model, 1e-30).A.item() == -1
    with pytest.warns(rt.Warning, match="kink"):
        rt.linearize(model, 0)


def test_refusals():
    with pytest.raises(rt.InputError, match="not finite at x = -1"):
        rt.linearize(model_of(lambda x: [x.log()], 1), -1)
    with pytest.raises(rt.InputError, match="not finite at x = 0"):
        rt.linearize(model_of(lambda x: [x.sqrt()], 1), 0)
    with pytest.raises(rt.InputError, match=r"x must have shape \(2,\)"):
        rt.linearize(pendulum(), [0, 0, 0], 0)
    with pytest.raises(rt.InputError, match="u is needed"):
        rt.linearize(pendulum(), [0, 0])
    with pytest.raises(rt.InputError, match="reads the time"):
        rt.linearize(rt.from_torch(lambda t, x: t - x, states=1, kind="ode"), 0)
