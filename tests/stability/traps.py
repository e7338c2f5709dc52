"""Models on which a verdict is easily wrong."""

import numpy as np

import rtsim as rt
from tests.proofs.families import cascade, steady_noise


def affine(weight, bias=0.0, output="identity"):
    weight = np.atleast_2d(weight)
    return rt.MLP([weight], [np.full(len(weight), bias)], output=output)


def linear_flow(A):
    return rt.ODERNN(A, activation="identity")


def gated(gate, inputs):
    """x+ = (0.3 + 0.9 g) x + noise, which grows wherever the gate g is open."""
    opened, shut = (affine([slope] + [0] * inputs) for slope in (1.2, 0.3))
    return rt.GatedDMM(gate, opened, shut, affine(0, -2, "softplus"))


def bump_gate(middle, half_width):
    """It opens around one value of the input."""
    bends = [half_width - middle, -middle, -half_width - middle]
    layers = [[[0, 1]] * 3, 12 / half_width * np.array([[1, -2, 1]])]
    return gated(rt.MLP(layers, [bends, [-6]], output="sigmoid"), 1)


def corner_gate(inputs):
    """It opens at the corner (1, 0, 1, 0, ...) of the unit cube."""
    signs = np.resize([1, -1], inputs)
    return gated(affine([0, *60 * signs], 20 - 60 * (signs > 0).sum(), "sigmoid"), inputs)


def cone(n, narrowness, seed):
    """x+ = 1.2 v relu(v.x - narrowness |x across v|_1) + noise, which grows along v alone."""
    v, *across = np.linalg.qr(np.random.default_rng(seed).standard_normal((n, n)))[0].T
    first = np.vstack([v, across, np.negative(across)])
    layers = [first, [[1] + [-narrowness] * (2 * n - 2)], 1.2 * v[:, None]]
    return rt.DMM(rt.MLP(layers), steady_noise(n))


def volatility(a):
    """h+ = a h + e and x+ = x/2 + exp(h/2) e, whose moments are all bounded."""
    return rt.DMM(affine([[a, 0], [0, 0.5]]), affine([[0, 0], [1, 0]]), noise="logvar")


def switched(*matrices):
    n, letters = len(matrices[0]), range(len(matrices))
    return rt.PolynomialSystem(matrices, np.eye(n, dtype=int), alphabet=letters, x0=np.ones(n))


def unit_box(inputs):
    return rt.Box([0] * inputs, [1] * inputs)


# Each is a model and its input.
UNSTABLE = {
    "only the middle letter grows": (switched([[-3]], [[0.5]], [[-3]]), rt.Box(0, 2)),
    "two Hurwitz letters": (switched([[-4, 20], [0, -4]], [[-4, 0], [20, -4]]), unit_box(1)),
    "a gate that opens at 0.5": (bump_gate(0.5, 0.5), unit_box(1)),
    "a gate that opens at 0.31": (bump_gate(0.31, 0.05), unit_box(1)),
    "a gate that opens at 1 corner of 16": (corner_gate(4), unit_box(4)),
    "a gate that opens at 1 corner of 4096": (corner_gate(12), unit_box(12)),
    "a narrow cone": (cone(8, 3, 8), None),
    "a tiny square": (rt.PolynomialSystem([[[-1, 1e-7]]], [[1], [2]]), None),
    "one growing mode among slow ones": (linear_flow(np.diag([-0.02] * 63 + [0.01])), None),
}
STABLE = {
    "a long cascade": (cascade(32, 0.99, 0.015), None),
    "a large excursion": (
        rt.PolynomialSystem([[[-1, 0, 1], [0, -1, 0]]], [[1, 0], [0, 1], [1, 1]]),
        None,
    ),
    "a damped spring": (linear_flow([[0, 1], [-9, -0.02]]), None),
}
