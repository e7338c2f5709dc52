"""The verb that makes a model of SymPy expressions."""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from ..._errors import InputError, import_extra
from ..._graph import nodes
from ..._graph.functions import FUNCTIONS
from ..._graph.graph import Graph
from ..._models.formula import Formula
from ..._validation import ArrayLike, as_choice, as_shaped, describe
from ..files import failing_as
from . import operations as ops
from .assembly import KINDS, dynamics_of, function_of, model_of
from .origin import Imported, keep_skips
from .trace import Symbols, Trace, Value, call

# By the name of SymPy's class.
_RULES: dict[str, Callable[..., Value]] = {
    row.sympy: partial(call, name)
    for name, row in FUNCTIONS.items()
    if isinstance(row.sympy, str) and name != "floored_log"
} | {
    "Add": lambda *terms: reduce(partial(call, "add"), terms),
    "Max": lambda *given: reduce(partial(call, "maximum"), given),
    "Min": lambda *given: reduce(partial(call, "minimum"), given),
    "Pow": ops.power,
    "sinh": ops.sinh,
    "cosh": ops.cosh,
    "asinh": ops.asinh,
    "atanh": ops.atanh,
    "asin": ops.asin,
    "acos": ops.acos,
    "erfc": ops.erfc,
    "sec": lambda x: call("reciprocal", x.map("cos")),
    "csc": lambda x: call("reciprocal", x.map("sin")),
    "cot": lambda x: ops.divide(x.map("cos"), x.map("sin")),
    "sech": lambda x: call("reciprocal", ops.cosh(x)),
    "sign": ops.sign,
    "ceiling": ops.ceil,
    "Mod": ops.remainder,
    "Heaviside": lambda x, at_zero=0.5: ops.where(call("equal", x, 0), at_zero, x.map("step")),
    "StrictGreaterThan": partial(call, "greater"),
    "GreaterThan": partial(call, "greater_equal"),
    "StrictLessThan": lambda a, b: call("greater", b, a),
    "LessThan": lambda a, b: call("greater_equal", b, a),
    "Equality": partial(call, "equal"),
    "Unequality": lambda a, b: 1 - call("equal", a, b),
    "And": lambda *given: reduce(partial(call, "multiply"), given),
    "Or": lambda *given: reduce(partial(call, "maximum"), given),
    "Not": lambda x: 1 - x,
    "ITE": ops.where,
    # Symbols that were not declared real are so here.
    **dict.fromkeys(("re", "conjugate", "UnevaluatedExpr"), lambda x: x),
    "im": lambda x: 0.0,
}


class _Translation:
    """`known` has the value of each variable."""

    def __init__(self, trace: Trace, known: dict[Any, Value]) -> None:
        self._trace, self._known, self._sympy = trace, known, import_extra("sympy")

    def __call__(self, expression: Any) -> Value:
        if expression not in self._known:
            self._known[expression] = self._value(expression)
        return self._known[expression]

    def all(self, expressions: Any) -> Symbols:
        numbers = [self._trace.symbols(self(part)).numbers for part in np.ravel(expressions)]
        return Symbols(self._trace, np.reshape(numbers, np.shape(expressions)))

    def _value(self, expression: Any) -> Value:
        sympy, name = self._sympy, type(expression).__name__
        if expression in (sympy.true, sympy.false):
            return float(bool(expression))
        if expression.is_Symbol and expression.name == "t":
            return self._trace.symbols(self._trace.time)[0]
        if expression.is_Symbol:
            raise InputError(
                f"the symbol {expression} is none of its states, inputs and parameters, nor the "
                "time t. Symbols with different assumptions, such as real=True, are different."
            )
        if getattr(expression, "is_number", False):
            if not (expression.is_extended_real and not math.isnan(value := float(expression))):
                raise InputError(f"{expression} is not a real number.")
            return value
        if expression.is_Mul:
            # One true quotient, where SymPy has a product with negative powers.
            below = [f for f in expression.args if f.is_Pow and f.exp.is_Number and f.exp < 0]
            above = [self(factor) for factor in expression.args if factor not in below]
            product = reduce(partial(call, "multiply"), above or [1.0])
            divisors = (ops.power(self._symbols(f.base), -float(f.exp)) for f in below)
            return reduce(ops.divide, divisors, product)
        if name == "Piecewise":
            return self._choice(*expression.args)
        if name not in _RULES:
            raise InputError(
                f"its function {name}, in {describe(str(expression))}, is not supported."
            )
        first, *others = expression.args
        return _RULES[name](self._symbols(first), *map(self, others))

    def _symbols(self, expression: Any) -> Symbols:
        return self._trace.symbols(self(expression))

    def _choice(self, first: Any, *later: Any) -> Value:
        """Where no condition holds it is NaN, as in SymPy."""
        if first.cond is self._sympy.true:
            return self(first.expr)
        condition = self._symbols(first.cond)
        if not later:
            return ops.where(condition, self(first.expr), ops.divide(condition, condition))
        return ops.where(condition, self(first.expr), self._choice(*later))


def _as_expressions(value: Any, name: str) -> np.ndarray:
    sympy = import_extra("sympy")
    listed = value.tolist() if hasattr(value, "tolist") else value
    array = np.array(listed if isinstance(listed, list | tuple) else [listed], object)
    try:
        # Strict, because SymPy would otherwise evaluate a string as Python.
        found = [sympy.sympify(item, strict=True) for item in array.flat]
    except sympy.SympifyError as error:
        raise InputError(f"{name} must hold SymPy expressions, got {describe(value)}.") from error
    if not all(isinstance(item, sympy.Expr) and not item.is_Matrix for item in found):
        raise InputError(f"{name} must hold SymPy expressions, got {describe(value)}.")
    return np.fromiter(found, object).reshape(array.shape)


def _as_variables(value: Any, name: str) -> list[Any]:
    """Symbols, or functions of the time such as ``theta(t)`` and their derivatives."""
    found, sympy = list(_as_expressions(value, name).flat), import_extra("sympy")
    kinds = sympy.Symbol, sympy.core.function.AppliedUndef, sympy.Derivative, sympy.Indexed
    if not all(isinstance(variable, kinds) for variable in found):
        raise InputError(f"{name} must list SymPy symbols, got {describe(found)}.")
    return found


def _as_parameters(values: Any, expressions: list[np.ndarray]) -> dict[Any, float]:
    """A name stands for the symbols that have it."""
    if not isinstance(values := {} if values is None else values, Mapping):
        raise InputError(f"parameters must map symbols to numbers, got {describe(values)}.")
    read = {symbol for part in expressions for item in part.flat for symbol in item.free_symbols}
    found: dict[Any, float] = {}
    for key, value in values.items():
        named = [symbol for symbol in read if key in (symbol, str(symbol))]
        if not named:
            raise InputError(f"parameters has {key}, which the expressions do not read.")
        found |= dict.fromkeys(sorted(named, key=str), float(as_shaped(value, f"parameter {key}")))
    return found


def _as_parts(field: Any, kind: str, states: int) -> list[np.ndarray]:
    if kind not in ("dmm", "sde"):
        return [_as_expressions(field, "field").ravel()]
    if not isinstance(field, list | tuple) or len(field) != 2:
        pair = "(mean, std)" if kind == "dmm" else "(drift, diffusion)"
        raise InputError(f"with kind={kind!r}, field must be a pair {pair}.")
    first, second = (_as_expressions(part, "field") for part in field)
    is_matrix = kind == "sde" and second.ndim == 2 and len(second) == states
    return [first.ravel(), second if is_matrix else second.ravel()]


def _of_state_if_possible(y: Symbols) -> Graph:
    return y.trace.graph(y).without_unread_input()


def from_sympy(
    field: Any,
    states: Any,
    inputs: Any = (),
    *,
    kind: str = "ode",
    output: Any = None,
    parameters: Mapping[Any, float] | None = None,
    x0: ArrayLike | None = None,
) -> Any:
    """A model from SymPy expressions, without torch. A further symbol named t is an ODE's time.

    Parameters
    ----------
    field : sequence of expressions, or a pair of them
        The derivative, or with ``kind="map"`` the next state. "dmm" takes ``(mean, std)``. "sde"
        takes Itô's ``(drift, diffusion)``, with a vector for diagonal noise or else a matrix.
        "function" gives a function of the states and inputs, such as a controller.
    states, inputs : sequence of symbols
    kind : {"ode", "map", "dmm", "sde", "function"}
    output : sequence of expressions, optional
        Of the states and the inputs; the states themselves by default.
    parameters : dict, optional
        The value of each other symbol. The model's `parameters` have those symbols' names.
    x0 : array_like, shape (states,), optional
    """
    kind = as_choice(kind, "kind", KINDS)
    x, u = _as_variables(states, "states"), _as_variables(inputs, "inputs")
    with failing_as("Cannot import field"):
        parts = _as_parts(field, kind, len(x))
    observed = [] if output is None else [_as_expressions(output, "output").ravel()]
    values = _as_parameters(parameters, parts + observed)
    if not x or len({*x, *u, *values}) < len(x) + len(u) + len(values):
        raise InputError("states, inputs and parameters must be distinct, with at least one state.")
    if not all(part.size for part in parts + observed):
        raise InputError("field and output must each hold at least one expression.")

    def traced(as_symbols: bool) -> tuple[list[Symbols], Symbols | None]:
        trace = Trace(len(x), len(u))
        given = [*trace.symbols(trace.state).numbers, *trace.symbols(trace.input).numbers]
        known: dict[Any, Value] = {v: Symbols(trace, n) for v, n in zip(x + u, given, strict=True)}
        named = {str(key): nodes.argument(1, "parameter", str(key)) for key in values}
        known |= {
            k: trace.symbols(named[str(k)])[0] if as_symbols else v for k, v in values.items()
        }
        translate = _Translation(trace, known)
        results = list(map(translate.all, parts))
        if kind == "sde":
            g = results[1]
            shock = (
                g * trace.draw([len(x)]) if g.ndim == 1 else ops.matmul(g, trace.draw(g.shape[1:]))
            )
            results[1] = shock
        return results, translate.all(observed[0]) if observed else None

    def named(graph: Graph) -> Imported:
        arrays = {str(key): np.array(value) for key, value in values.items()}
        is_read = any(getattr(node, "role", None) == "parameter" for node in graph.nodes)
        return Imported(Formula.of(graph, arrays) if is_read else None)

    with failing_as("Cannot import field"):
        (results, y), (with_symbols, y_with_symbols) = traced(False), traced(True)
        if kind == "function":
            if observed or x0 is not None:
                raise InputError("kind='function' has no state, and so no output and no x0.")
            function = function_of(results[0].trace.graph(results[0]))
            function._set(_origin=named(with_symbols[0].trace.graph(with_symbols[0])))
            return function
        model = model_of(results, kind, "std")
        model._set(_origin=named(dynamics_of(with_symbols, kind)))
        keep_skips(model, dynamics_of(results, kind))
    if y is None or y_with_symbols is None:
        return model.replace(x0=x0)
    with failing_as("Cannot import output"):
        emission = function_of(_of_state_if_possible(y))
        emission._set(_origin=named(_of_state_if_possible(y_with_symbols)))
    (model := model.replace(emission=emission, x0=x0))._set(
        _origin=cast(Imported, model._origin)._replace(shares_names=True)
    )
    return model
