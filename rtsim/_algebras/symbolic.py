"""A graph as SymPy expressions."""

from typing import Any

import numpy as np

from .._errors import InputError, import_extra
from .._graph import nodes
from .._graph.activations import SELU_ALPHA, SELU_SCALE, ActivationLike, by_name_if_known
from .._graph.nodes import Graph, Node

MOST_WEIGHTS = 200_000


def symbols(letter: str, count: int) -> list[Any]:
    return [import_extra("sympy").Symbol(f"{letter}{i}", real=True) for i in range(count)]


def exactly(values: Any) -> list[Any]:
    """Whole numbers as such, and others with digits enough for `lambdify` to keep every bit."""
    sympy = import_extra("sympy")
    listed = np.asarray(values, float).tolist()
    return [sympy.Integer(v) if v.is_integer() else sympy.Float(v, 17) for v in listed]


def _activated(activation: ActivationLike, z: Any) -> Any:
    """Unevaluated, since SymPy would search each argument for its sign."""
    sympy = import_extra("sympy")

    def of(function: str, *arguments: Any) -> Any:
        return getattr(sympy, function)(*arguments, evaluate=False)

    match name := by_name_if_known(activation):
        case "identity":
            return z
        case "zero" | "one":
            return sympy.Integer(name == "one")
        case "tanh" | "exp" | "log":
            return of(str(name), z)
        case "abs":
            return of("Abs", z)
        case "sigmoid":
            return 1 / (1 + of("exp", -z))
        case "softplus":
            return of("log", 1 + of("exp", z))
        case "relu":
            return of("Max", z, 0)
        case "leaky_relu":
            return of("Max", z, z / 100)
        case "elu" | "selu":
            scale, alpha = exactly([SELU_SCALE, SELU_ALPHA] if name == "selu" else [1, 1])
            return scale * (of("Max", z, 0) + alpha * (of("exp", of("Min", z, 0)) - 1))
        case "normal_cdf":
            return (1 + of("erf", z / sympy.sqrt(2))) / 2
        case "silu" | "gelu":
            return z * _activated("sigmoid" if name == "silu" else "normal_cdf", z)
    raise InputError(f"{activation!r} has no closed form; convert the model's embedding.")


def _value(node: Node, sources: list[list[Any]]) -> list[Any]:
    add = import_extra("sympy").Add
    match node, sources:
        case nodes.Constant(), _:
            return exactly(node.values)
        case nodes.Affine(), [x]:
            rows = map(exactly, np.column_stack([node.weight, node.bias]))
            return [add(*(w * v for w, v in zip(row, [*x, 1], strict=True) if w)) for row in rows]
        case nodes.Activate(), [x]:
            return [_activated(node.activation, z) for z in x]
        case nodes.Sum(), [a, b]:
            return [one + node.sign * other for one, other in zip(a, b, strict=True)]
        case nodes.Product(), [a, b]:
            return [one * other for one, other in zip(a, b, strict=True)]
        case nodes.Gather(), _:
            joined = [value for source in sources for value in source]
            return [joined[i] for i in node.indices]
    raise InputError("It is built on a polynomial system; convert that system itself.")


def expressions_of(graph: Graph, state: list[Any], input: list[Any]) -> list[Any]:
    weights = graph.weight_count
    if weights > MOST_WEIGHTS:
        raise InputError(f"It has {weights:,} weights, and to_sympy takes {MOST_WEIGHTS:,}.")
    return graph.interpret(_value, state, input)
