"""A graph as SymPy expressions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .._errors import InputError, import_extra
from .._graph import nodes
from .._graph.graph import Algebra, Graph

MOST_WEIGHTS = 200_000


def symbol(name: str) -> Any:
    return import_extra("sympy").Symbol(name, real=True)


def symbols(letter: str, count: int) -> list[Any]:
    return [symbol(f"{letter}{i}") for i in range(count)]


def exactly(values: Any) -> list[Any]:
    """Whole numbers as such, and others with digits enough for `lambdify` to keep every bit."""
    sympy = import_extra("sympy")
    listed = np.asarray(values, float).tolist()
    return [sympy.Integer(v) if v.is_integer() else sympy.Float(v, 17) for v in listed]


class _Unevaluated:
    """SymPy's functions, left as they are, since SymPy would search each argument for its sign."""

    def number(self, value: float) -> Any:
        return exactly([value])[0]

    def __getattr__(self, name: str) -> Any:
        sympy = import_extra("sympy")
        from sympy.codegen import cfunctions

        return partial(getattr(sympy, name, None) or getattr(cfunctions, name), evaluate=False)


class _Expressions(Algebra[Any]):
    description = "to_sympy"

    def constant(self, node: nodes.Constant) -> Any:
        return np.fromiter(exactly(node.values), object)

    def affine(self, node: nodes.Affine, x: Any) -> Any:
        rows = map(exactly, np.column_stack([node.weight, node.bias]))
        terms = ([w * v for w, v in zip(row, [*x, 1], strict=True) if w] for row in rows)
        return np.fromiter((import_extra("sympy").Add(*row) for row in terms), object)

    def function(self, node: nodes.Map, *operands: Any) -> Any:
        if (rule := node.function.sympy) is None:
            raise InputError(f"{node.name} has no closed form; convert the model's embedding.")
        library = _Unevaluated()
        each = getattr(library, rule) if isinstance(rule, str) else partial(rule, library)
        return np.fromiter(map(each, *operands), object)


def expressions_of(
    graph: Graph, state: list[Any], input: list[Any], noise: Sequence[Any] = ()
) -> list[Any]:
    weights = graph.weight_count
    if weights > MOST_WEIGHTS:
        raise InputError(f"It has {weights:,} weights, and to_sympy takes {MOST_WEIGHTS:,}.")
    x, u, deviates = (np.fromiter(variables, object) for variables in (state, input, noise))
    return list(graph.interpret(_Expressions(), state=x, input=u, noise=deviates))
