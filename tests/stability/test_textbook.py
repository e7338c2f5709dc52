"""Small models whose stability is known on paper, written as a user would write them."""

import pytest
import torch
from torch import exp, log1p, sin, tanh
from torch.distributions import Normal

import rtsim as rt
from tests.regions.cases import Pendulum

pytestmark = pytest.mark.filterwarnings("ignore::rtsim.Warning")


def study_of(kind, states, box, equations):
    """`equations` takes each state, and then the input."""

    class Module(torch.nn.Module):
        def forward(self, x, u=None):
            made = equations(*x.split(1, -1), *([] if u is None else [u]))
            return torch.cat(made, -1) if isinstance(made, tuple) else made

    model = rt.from_torch(Module(), states=states, inputs=int(bool(box)), kind=kind)
    return rt.study(model, box and rt.Box(*box), steps=20, samples=32, seed=0)


STABLE = {
    "friction beats the push": ("map", 1, (-0.08, 0.05), lambda x, u: x - 0.1 * tanh(x) + u),
    "ARCH below 1": ("dmm", 1, None, lambda x: Normal(0 * x, (1 + 0.9 * x * x).sqrt())),
    "a large root": ("map", 1, None, lambda x: 0.5 * x + 30 * x.abs() ** 0.9),
    "quadratic drag": ("ode", 1, (-1, 1), lambda v, u: u - v * v.abs()),
    "Van der Pol": ("ode", 2, None, lambda x, y: (x - x**3 / 3 - y, x)),
    "FitzHugh-Nagumo": (
        "ode",
        2,
        (0, 1),
        lambda v, w, u: (v - v**3 / 3 - w + u, 0.08 * (v + 0.7 - 0.8 * w)),
    ),
}
UNSTABLE = {
    "an integrator": ("map", 1, (-1, 1), lambda x, u: x + u),
    "a double integrator": ("ode", 2, None, lambda x, v: (v, 0 * x)),
    "the push beats friction": ("map", 1, (-0.11, 0.05), lambda x, u: x - 0.1 * tanh(x) + u),
    "a flip in step with its input": ("map", 1, (-0.5, 0.5), lambda x, u: 0.1 * tanh(x) - x + u),
    "a drift that only switching feeds": (
        "map",
        2,
        (-1, 1),
        lambda x, y, u: (x - 0.1 * tanh(x) + 0.15 * (u - tanh(y)).abs(), 5 * u),
    ),
    "a pendulum driven round": ("ode", 2, (0, 1.5), lambda x, v, u: (v, u - sin(x) - v / 2)),
    "Mathieu's equation": ("ode", 2, (-0.1, 0.1), lambda x, v, u: (v, -0.02 * v - (1 + u) * x)),
    "ARCH above 1": ("dmm", 1, None, lambda x: Normal(0 * x, (1 + 1.1 * x * x).sqrt())),
    "noise that grows as a square": ("dmm", 1, None, lambda x: Normal(x / 2, 0.1 * x * x + 0.01)),
    "the logistic map": ("map", 1, None, lambda x: 3.7 * x * (1 - x)),
    "Ricker's map": ("map", 1, None, lambda x: x * exp(2 * (1 - x))),
    "a power just above 1": ("map", 1, None, lambda x: 0.5 * x + 1e-3 * x.abs() ** 1.1),
    "a brake just below linear": ("map", 1, None, lambda x: 1.1 * x - 3 * tanh(x) * x.abs() ** 0.9),
}
# No estimate shows their growth, so they must at least not be called stable.
HARDLY_UNSTABLE = {
    "a spring with dry friction, at resonance": (
        "ode",
        2,
        (-0.3, 0.3),
        lambda x, v, u: (v, u - x - 0.1 * tanh(v)),
    ),
    "a gain that grows as a logarithm": ("map", 1, None, lambda x: x * (0.5 + log1p(x * x) / 200)),
    "a weak pull on a walk": ("dmm", 1, None, lambda x: Normal(x - x / (1 + x * x), 1 + 0 * x)),
}


@pytest.mark.parametrize("name", STABLE)
def test_stable(name):
    assert study_of(*STABLE[name]).verdict == "stable"


@pytest.mark.parametrize("name", UNSTABLE)
def test_unstable(name):
    assert study_of(*UNSTABLE[name]).verdict == "unstable"


@pytest.mark.parametrize("name", HARDLY_UNSTABLE)
def test_growth_that_is_hard_to_show(name):
    assert study_of(*HARDLY_UNSTABLE[name]).verdict != "stable"


def test_a_pendulum_that_is_pulled_back_from_far_away_is_not_called_unstable():
    model = rt.from_torch(Pendulum(), states=2, kind="ode")
    assert rt.study(model, seed=0).verdict != "unstable"
