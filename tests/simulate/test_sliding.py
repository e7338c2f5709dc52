"""Paths that run along a jump of the field, against Filippov's solutions in closed form."""

import numpy as np
import pytest
import sympy as sp
import torch
from numpy.testing import assert_allclose

import rtsim as rt

x, v, u, t, mu = sp.symbols("x v u t mu")
every_method = pytest.mark.parametrize("method", ["auto", "dopri5", "vern8", "radau"])
SPRING = rt.from_sympy([v, -x - mu * sp.sign(v)], [x, v], parameters={mu: 0.3})


def resting_place(start, friction):
    """Each half swing mirrors the mass about the place where friction balances the spring."""
    while abs(start) > friction:
        start = 2 * friction * np.sign(start) - start
    return start


@every_method
@pytest.mark.parametrize("rtol", [1e-4, 1e-8, 1e-11])
def test_dry_friction_holds_a_mass(method, rtol):
    starts, frictions = np.linspace(-3, 3, 41), np.linspace(0.11, 0.7, 41)
    options = {"rtol": rtol, "atol": rtol / 100, "parameters": {"mu": frictions}}
    run = rt.simulate(SPRING, [0, 100], x0=np.c_[starts, 0 * starts], method=method, **options)
    expected = np.c_[list(map(resting_place, starts, frictions)), 0 * starts]
    assert_allclose(run.x[:, -1], expected, atol=100 * rtol)
    assert run.steps.max() < 3000


@every_method
def test_a_growing_force_breaks_it_loose(method):
    pulled, times = rt.from_sympy([v, u - sp.sign(v)], [x, v], u), np.linspace(0, 4, 9)
    run = rt.simulate(pulled, times, rt.Signal([0, 4], [0, 2], hold="linear"), method=method)
    assert_allclose(run.x[:, 0], np.maximum(times - 2, 0) ** 3 / 12, atol=1e-7)


@every_method
def test_a_curved_jump(method):
    """It spirals onto the unit circle from inside or outside, and turns at a steady rate."""
    inward = sp.Piecewise((1, x**2 + v**2 > 1), (-0.5, True))
    model, times = rt.from_sympy([-v - inward * x, x - inward * v], [x, v]), np.arange(0, 40, 5)
    run = rt.simulate(model, times, x0=[[2, 0], [0.5, 0]], method=method)
    assert_allclose(run.x[:, 1:], [np.c_[np.cos(times), np.sin(times)][1:]] * 2, atol=2e-6)
    assert run.steps.max() < 5000


def frozen_by_size(state):
    wanted = 2 * (error := 0.9 - state[:, :1]) + state[:, 1:]
    change = torch.where(wanted.abs() < 1, 5 * error, 0)
    return torch.cat([wanted.clamp(-1, 1) - state[:, :1], change], 1)


def frozen_by_equality(state):
    wanted = 2 * (error := 0.9 - state[:, :1]) + state[:, 1:]
    pump = wanted.clamp(-1, 1)
    return torch.cat([pump - state[:, :1], 5 * error * (pump == wanted)], 1)


@every_method
@pytest.mark.parametrize("field", [frozen_by_size, frozen_by_equality])
def test_anti_windup_holds_a_controller_at_its_limit(field, method):
    """The pump is at 1 until x = 5/6. From x = 0.4 on, the integral just keeps it there."""
    model = rt.from_torch(field, states=2, kind="ode")
    times = np.r_[np.linspace(0, np.log(6), 8), 30]
    level = 1 - np.exp(-times[:-1])
    expected = [*np.c_[level, np.maximum(2 * level - 0.8, 0)], [0.9, 0.9]]
    run = rt.simulate(model, times, method=method)
    assert_allclose(run.x, expected, atol=3e-7)
    assert run.steps < 500


def test_stops_are_met_while_it_slides():
    model = rt.from_sympy([0.5 - sp.Heaviside(x), 1], [x, v], x0=[0.2, 0])
    stop = rt.Leaves(rt.Box([-1, -1], [1, 3]))
    assert rt.simulate(model, [0, 9], stop=stop).stop_time == pytest.approx(3)


@pytest.mark.filterwarnings("ignore::rtsim.Warning")
@pytest.mark.parametrize("start", [[0, 0], [0.5, 1.3], [0.2, 0.2]])
def test_two_jumps_at_once_give_no_wrong_answer(start):
    model = rt.from_sympy([0.5 - sp.sign(x), -0.3 - sp.sign(v)], [x, v], x0=start)
    run = rt.simulate(model, [0, 3], max_steps=20_000)
    assert not run.ok or np.abs(run.x[-1]).max() < 1e-7


def test_a_small_state_is_not_taken_for_one_on_the_jump():
    model = rt.from_sympy(-sp.sign(x), x, x0=[1e-12])
    run = rt.simulate(model, [0, 4e-13, 1e-11], atol=1e-22)
    assert_allclose(run.x[:, 0], [1e-12, 6e-13, 0], atol=1e-19)
