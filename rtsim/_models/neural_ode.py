"""The neural ODE with an MLP or an imported formula for its field."""

from .._errors import InputError
from .._graph.graph import Graph
from .._validation import ArrayLike
from .base import as_start
from .formula import Formula
from .function import Emitting, Function, as_emission, as_function
from .network import Network
from .system import Parameters


class NeuralODE(Emitting, Network):
    """``x' = field(concat(x, u))``, with the output ``y = emission(x)``.

    Parameters
    ----------
    field : MLP
        It returns n values, and whatever it reads beyond n is the input.
    emission : MLP, optional
        It may also read ``concat(x, u)``. Without it the output is the state.
    x0 : array_like, shape (n,), optional
        The start; zero by default.
    """

    field: Function

    def __init__(
        self, field: Function, *, emission: Function | None = None, x0: ArrayLike | None = None
    ) -> None:
        n = as_function(field, "field")._outputs
        if field.dim < n or (isinstance(field, Formula) and field.sizes[0] != n):
            raise InputError(f"field returns {n} values, so it must read as many; got {field.dim}.")
        emission = as_emission(emission, n, field.dim - n)
        outputs = n if emission is None else emission._outputs
        self._keep(field=field, emission=emission, x0=as_start(x0, n))
        self._set_sizes(n, field.dim - n, outputs)

    def _equations(self, p: Parameters) -> Graph:
        x, u = self._graph_arguments()
        return Graph([x, u], velocity=self.field._applied(p.within("field"), x, u))
