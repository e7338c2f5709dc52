"""What models without a state share."""

from functools import cached_property
from typing import Any

from .._algebras.symbolic import expressions_of, symbols
from .._engine.tape import evaluate
from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._validation import ArrayLike, Floats, as_points, describe
from .base import Model
from .system import Parameters

SHALLOWER = "if it unrolls time, pass one step of it"


class Function(Model):
    """Callable on arrays ``(..., dim)``."""

    # Of its two arguments, which together have `dim` values.
    _sizes: tuple[int, int]

    def _applied(self, p: Parameters, x: nodes.Node, u: nodes.Node | None = None) -> nodes.Node:
        raise NotImplementedError

    def _equations(self, p: Parameters) -> Graph:
        x, u = nodes.argument(self._sizes[0]), nodes.argument(self._sizes[1], "input")
        return Graph([x, u], value=self._applied(p, x, u))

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
