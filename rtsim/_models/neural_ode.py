"""The neural ODE with an MLP or an imported formula for its field."""

from functools import cached_property

from .._errors import InputError
from .._graph import nodes
from .._validation import ArrayLike
from .base import as_start
from .formula import Formula
from .function import Function, as_function
from .mlp import MLP
from .network import Network


def _graph_of(function: Function, states: int) -> nodes.Graph:
    """Without an MLP's identity activations, which an embedding would turn into states."""
    if not isinstance(function, MLP):
        return function._graph
    x, u = nodes.argument(states), nodes.argument(function.dim - states)
    value = nodes.concatenate(x, u) if u.size else x
    for weight, bias, activation in function._layers:
        value = nodes.affine(value, weight, bias)
        value = value if activation == "identity" else nodes.activate(value, activation)
    return nodes.Graph(x, u, value)


class NeuralODE(Network):
    """``x' = field(concat(x, u))``, with the output ``y = emission(x)``.

    Parameters
    ----------
    field : MLP
        It returns n values, and whatever it reads beyond n is the input.
    emission : MLP, optional
        Without it the output is the state.
    x0 : array_like, shape (n,), optional
        The start; zero by default.
    """

    field: Function
    emission: Function | None

    def __init__(
        self, field: Function, *, emission: Function | None = None, x0: ArrayLike | None = None
    ) -> None:
        n = as_function(field, "field")._outputs
        if field.dim < n or (isinstance(field, Formula) and field.sizes[0] != n):
            raise InputError(f"field returns {n} values, so it must read as many; got {field.dim}.")
        outputs = n if emission is None else as_function(emission, "emission", n)._outputs
        self._keep(field=field, emission=emission, x0=as_start(x0, n))
        self._set_sizes(n, field.dim - n, outputs)

    @cached_property
    def _field(self) -> nodes.Graph:
        return _graph_of(self.field, self.dim)

    @cached_property
    def _readout(self) -> nodes.Graph | None:
        return None if self.emission is None else _graph_of(self.emission, self.dim)
