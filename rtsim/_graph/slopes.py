"""The slopes of analytic activations that have no P, as polynomials in further activations."""

import math
from collections.abc import Iterable

import numpy as np

from . import nodes
from .nodes import Node, activate, add, multiply, scale, subtract


def companion_slopes(among: Iterable[Node]) -> dict[Node, Node]:
    """σ' for each such activation, and for those that these slopes bring in."""
    slopes: dict[Node, Node] = {}
    for node in among:
        match node:
            case nodes.Activate(activation="softplus", sources=(a,)):
                slopes[node] = activate(a, "sigmoid")
            case nodes.Activate(activation="silu", sources=(a,)):
                gate = activate(a, "sigmoid")
                shut = subtract(nodes.constant(np.ones(a.size)), gate)
                slopes[node] = add(gate, multiply(node, shut))
            case nodes.Activate(activation="gelu", sources=(a,)):
                share = activate(a, "normal_cdf")
                slopes[share] = normal_density(a)
                slopes[node] = add(share, multiply(a, slopes[share]))
            case nodes.Activate(activation="normal_cdf", sources=(a,)):
                slopes[node] = normal_density(a)
            case nodes.Activate(activation="log"):
                slopes[node] = activate(scale(-1, node), "exp")
    return slopes


def normal_density(a: Node) -> Node:
    return scale((2 * math.pi) ** -0.5, activate(scale(-0.5, multiply(a, a)), "exp"))
