"""Models of any size whose stability is known, and the value that a bound is compared with."""

import numpy as np
from scipy.optimize import brentq

import rtsim as rt
from tests.support import weights

# For each, how many times the value reached its median bound may be.
FAMILIES = {"leaky tanh": 10, "tanh": 100, "leaky relu": 100}
UNIT_BOX = rt.Box(-1, 1)


def steady_noise(n, inputs=0, std=0.1):
    return rt.MLP([np.zeros((n, n + inputs))], [np.full(n, std)])


def cascade(n, diagonal, below):
    """|x⁺| <= M|x| + |noise|, and M's spectral radius is `diagonal`. Its transient is very long."""
    matrix = diagonal * np.eye(n) + below * np.eye(n, k=-1)
    return rt.DMM(rt.MLP([np.eye(n), matrix]), steady_noise(n))


def sized(family, n, radius, seed=0):
    """A "tanh" network of 2n neurons, or a discretised "leaky tanh" or "leaky relu" ODE-RNN.

    With every slope taken at the origin, and as 1 for the leaky families, the Jacobian's spectral
    radius is `radius`. The input lies in `UNIT_BOX`.
    """
    rng, activation = np.random.default_rng([seed, n]), family.split()[-1]

    def gain(jacobian):
        return brentq(lambda g: abs(np.linalg.eigvals(jacobian(g))).max() - radius, 1e-3, 5)

    if family.startswith("leaky"):
        A, B = weights(rng, n, n), 0.1 * weights(rng, n, 1)
        A *= gain(lambda g: 0.75 * np.eye(n) + 0.25 * g * A)
        net = rt.ODERNN(A, B, np.eye(n)[0], leak=np.ones(n), activation=activation)
        return rt.discretize(net, 0.25, noise=0.1)
    first, push = weights(rng, 2 * n, n), 0.1 * weights(rng, 2 * n, 1)
    second, bias = weights(rng, n, 2 * n), 0.3 * rng.standard_normal(2 * n)
    value, slope = np.tanh(bias), np.cosh(bias) ** -2
    second *= gain(lambda g: g * second * slope @ first)
    mean = rt.MLP([np.hstack([first, push]), second], [bias, -second @ value], activation)
    return rt.DMM(mean, steady_noise(n, 1))


def reached(model, box=UNIT_BOX):
    """The largest late E‖x‖² under white input in the box, and with either end held."""
    runs = (rt.sample(model, 600, 500, u, seed=1) for u in (box, box.low, box.high))
    return max(run.second_moment[-200:].mean() for run in runs)
