"""The neural ODE with an MLP for its field."""

from functools import cached_property

from .._errors import InputError
from .._graph import nodes
from .._validation import ArrayLike
from .base import as_start
from .mlp import MLP, as_part
from .network import Network


def _applied(mlp: MLP, x: nodes.Node) -> nodes.Node:
    """Without its identity activations, which an embedding would turn into states."""
    for weight, bias, activation in mlp._layers:
        x = nodes.affine(x, weight, bias)
        x = x if activation == "identity" else nodes.activate(x, activation)
    return x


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

    field: MLP
    emission: MLP | None

    def __init__(
        self, field: MLP, *, emission: MLP | None = None, x0: ArrayLike | None = None
    ) -> None:
        n = as_part(field, "field")._outputs
        if field.dim < n:
            raise InputError(f"field returns {n} values, so it must read as many; got {field.dim}.")
        outputs = n if emission is None else as_part(emission, "emission", n)._outputs
        self._keep(field=field, emission=emission, x0=as_start(x0, n))
        self._set_sizes(n, field.dim - n, outputs)

    @cached_property
    def _field(self) -> nodes.Graph:
        x, u = nodes.argument(self.dim), nodes.argument(self._inputs)
        return nodes.Graph(x, u, _applied(self.field, nodes.concatenate(x, u) if u.size else x))

    @cached_property
    def _readout(self) -> nodes.Graph | None:
        if self.emission is None:
            return None
        x = nodes.argument(self.dim)
        return nodes.Graph(x, nodes.argument(0), _applied(self.emission, x))
