"""What models without a state share."""

from functools import cached_property
from typing import Any

import numpy as np

from .._algebras.symbolic import expressions_of, symbols
from .._engine.tape import evaluate
from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._validation import ArrayLike, Floats, as_points, describe
from .base import Dynamical, Model
from .system import Parameters

SHALLOWER = "if it unrolls time, pass one step of it"


class Function(Model):
    """Callable on arrays ``(..., dim)``."""

    # Of its two arguments, which together have `dim` values.
    _sizes: tuple[int, int]

    def _value(self, p: Parameters, x: nodes.Node, u: nodes.Node) -> nodes.Node:
        """Of arguments that have its `_sizes`."""
        raise NotImplementedError

    def _applied(self, p: Parameters, x: nodes.Node, u: nodes.Node | None = None) -> nodes.Node:
        """Its value at ``concat(x, u)``."""
        u, first = u or nodes.constant(np.empty(0)), self._sizes[0]
        if x.size != first:
            joined = nodes.concatenate(x, u) if u.size else x
            x, u = joined if joined.size == first else joined[:first], joined[first:]
        if self._naming_origin(p):
            return self._lowered(p)(state=x, input=u)
        return self._value(p, x, u)

    def _equations(self, p: Parameters) -> Graph:
        x, u = nodes.argument(self._sizes[0]), nodes.argument(self._sizes[1], "input")
        return Graph([x, u], value=self._value(p, x, u))

    @cached_property
    def _graph(self) -> Graph:
        return self._system.bound_equations

    def __call__(self, x: ArrayLike) -> Floats:
        points = as_points(x, "x", self.dim)
        self._units.warn_if_untrained(points)
        return self._units.users_output(evaluate(self._graph, self._units.own_input(points)))

    def to_sympy(self) -> tuple[list[Any], list[Any]]:
        """``(expressions, variables)``, in the user's units."""
        variables, split = symbols("x", self.dim), self._sizes[0]
        scaled = self._own_symbols(variables)
        found = expressions_of(self._graph, scaled[:split], scaled[split:])
        return self._users_expressions(found), variables


def as_function(
    value: Any, name: str, inputs: int | None = None, outputs: int | None = None
) -> Function:
    """A function that serves inside another model; with `inputs`, of one argument."""
    if not isinstance(value, Function):
        raise InputError(
            f"{name} must be an rt.MLP, got {describe(value)}; rt.from_torch converts a "
            "torch.nn.Sequential."
        )
    if value._units.given():
        raise InputError(f"{name} has units of its own; give them to the whole model instead.")
    if inputs not in (None, width := value._sizes[0]) or (inputs and width != value.dim):
        raise InputError(f"{name} must read {inputs} values, but it reads {value.dim}.")
    if outputs not in (None, value._outputs):
        raise InputError(f"{name} must return {outputs} values, but it returns {value._outputs}.")
    return value


def as_emission(value: Any, states: int, inputs: int) -> Function | None:
    """It reads x, or x and u."""
    if value is None:
        return None
    reads_input = as_function(value, "emission").dim == states + inputs > states
    return (
        value
        if reads_input and value._sizes[0] in (states, value.dim)
        else as_function(value, "emission", states)
    )


def emitted(emission: Function, p: Parameters, x: nodes.Node, u: nodes.Node) -> nodes.Node:
    """The graphs' input u may end with the time, which no emission reads."""
    return emission._applied(p, x, u[: emission.dim - x.size] if emission.dim > x.size else None)


class Emitting(Dynamical):
    """A model whose output is its `emission`'s, or else its state."""

    emission: Function | None

    def _output(self, p: Parameters, x: nodes.Node, u: nodes.Node) -> nodes.Node:
        return x if self.emission is None else emitted(self.emission, p.within("emission"), x, u)
