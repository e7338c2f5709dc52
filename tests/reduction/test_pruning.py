import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import rtsim as rt
from tests.support import TIGHT, random_mlp

U = rt.Signal(np.arange(30), np.random.default_rng(0).standard_normal(30))


def padded(coupling=0.0):
    """States 0 and 1 matter; 2 follows them, and is read by `coupling`; 3 never moves."""
    rng = np.random.default_rng(0)
    first = np.vstack([np.eye(5)[:3], rng.standard_normal((4, 5))])
    first[3:6, 2] = coupling
    second = np.hstack(
        [-2 * np.eye(4, 3), block_diag(0.3 * rng.standard_normal((2, 3)), [[0.3], [0]])]
    )
    emission = random_mlp(rng, [4, 3, 1])
    emission = emission.replace(weights=[emission.weights[0] * [1, 1, 0, 1], emission.weights[1]])
    field = rt.MLP([first, second], activation="tanh")
    return rt.NeuralODE(field, emission=emission, x0=[0.1, 0.2, 0.3, 0.4]).with_units(
        (0, 2), (1, 3)
    )


def as_formula(net):
    module = rt.to_torch(net)
    module.register_forward_hook(lambda _, given, rate: rate * (1 + given[0][..., :1] ** 2))
    return rt.from_torch(module, inputs=1, kind="ode", emission=module.emission, x0=net.x0)


def outputs(net):
    return rt.simulate(net, U.t, U, **TIGHT).y


@pytest.mark.parametrize("convert", [lambda net: net, as_formula])
def test_dead_and_unobserved_states_go(convert):
    net = convert(padded())
    found = rt.reduce(net, seed=0)
    assert [(own.index, own.kind) for own in found.removed] == [(2, "unobserved"), (3, "dead")][
        : 4 - found.dim
    ]
    assert found.dim == (2 if isinstance(net.field, rt.MLP) else 3)
    assert_allclose(outputs(found.model), outputs(net), atol=1e-10)
    assert rt.analyze(net, seed=0).minimal is False


@pytest.mark.parametrize("convert", [lambda net: net, as_formula])
def test_a_weak_coupling_goes_only_within_a_tolerance(convert):
    net = convert(padded(coupling=1e-3))
    found = rt.reduce(net, tol=0.01, u=U, seed=0)
    assert found.dim <= 2 < rt.reduce(net, seed=0).dim
    assert not found.exact
    assert 0 < np.sqrt(np.mean((outputs(found.model) - outputs(net)) ** 2)) < 0.01


def test_a_constant_output_leaves_one_state():
    net = padded().replace(emission=rt.MLP([np.zeros((1, 4))], [[2]]))
    assert rt.reduce(net, seed=0).dim == 1
