"""What models without a state share."""

from functools import cached_property
from typing import Any

from .._algebras.symbolic import expressions_of, symbols
from .._engine.tape import evaluate
from .._errors import InputError
from .._graph import nodes
from .._validation import ArrayLike, Floats, as_points, describe
from .base import Model

SHALLOWER = "if it unrolls time, pass one step of it"


class Function(Model):
    """Callable on arrays ``(..., dim)``."""

    @cached_property
    def _graph(self) -> nodes.Graph:
        """Its two arguments together have `dim` values."""
        raise NotImplementedError

    def __call__(self, x: ArrayLike) -> Floats:
        points = as_points(x, "x", self.dim)
        self._units.warn_if_untrained(points)
        return self._units.users_output(evaluate(self._graph, self._units.own_input(points)))

    def to_sympy(self) -> tuple[list[Any], list[Any]]:
        """``(expressions, variables)``, in the user's units."""
        variables, split = symbols("x", self.dim), self._graph.state.size
        own = self._own_symbols(variables)
        found = expressions_of(self._graph, own[:split], own[split:])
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
    if inputs not in (None, width := value._graph.state.size) or (inputs and width != value.dim):
        raise InputError(f"{name} must read {inputs} values, but it reads {value.dim}.")
    if outputs not in (None, value._outputs):
        raise InputError(f"{name} must return {outputs} values, but it returns {value._outputs}.")
    return value
