"""The ODE-RNN."""

import numpy as np

from .._graph import nodes
from .._graph.activations import ActivationLike
from .._graph.functions import as_activation
from .._graph.graph import Graph
from .._graph.lifting import Layout
from .._validation import ArrayLike, Floats, as_shaped, as_vector, frozen, read_array
from .base import as_start
from .recurrent import Recurrent, as_readout, as_square
from .system import Parameters


class ODERNN(Recurrent):
    """``x' = -leak ⊙ x + σ(A x + B u + bias)``, with the output ``y = C x + offset``.

    Parameters
    ----------
    A : array_like, shape (n, n)
    B : array_like, shape (n, m), optional
        Without it the model has no input. A vector is one column.
    C : array_like, shape (p, n), optional
        Without it the output is the state. A vector is one row.
    bias, leak : float or array_like, shape (n,), optional
    offset : float or array_like, shape (p,), optional
    activation : str or Activation
    x0 : array_like, shape (n,), optional
        The start; zero by default.
    """

    A: Floats
    B: Floats
    bias: Floats
    leak: Floats
    offset: Floats
    activation: ActivationLike

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike | None = None,
        C: ArrayLike | None = None,
        *,
        bias: ArrayLike | None = None,
        leak: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        activation: ActivationLike = "tanh",
        x0: ArrayLike | None = None,
    ) -> None:
        A = as_square(A, "A")
        n = len(A)
        if B is not None:
            is_column = read_array(B, "B").ndim == 1
            B = as_shaped(B, "B", n)[:, None] if is_column else as_shaped(B, "B", n, "m")
        C = as_readout(C, n)
        outputs = n if C is None else len(C)
        self._keep(
            A=A,
            B=B,
            C=C,
            bias=None if bias is None else as_vector(bias, "bias", n),
            leak=None if leak is None else as_vector(leak, "leak", n),
            offset=None if offset is None else as_vector(offset, "offset", outputs),
            activation=as_activation(activation, "activation"),
            x0=as_start(x0, n),
        )
        for name, shape in {"B": [n, 0], "bias": [n], "leak": [n], "offset": [outputs]}.items():
            if self._arguments[name] is None:
                self._set(**{name: frozen(np.zeros(shape))})
        self._set_sizes(n, self.B.shape[1], outputs)

    def _equations(self, p: Parameters) -> Graph:
        x, u = self._graph_arguments()
        argument = nodes.matvec(p["A"], x, p.get("bias"))
        if self._inputs:
            argument += nodes.matvec(p["B"], u)
        velocity, leak = argument.map(self.activation), p.get("leak")
        return Graph([x, u], velocity=velocity if leak is None else -leak * x + velocity)

    def _layout(self, letters: int) -> Layout:
        (neurons,) = self._field.maps
        return {neurons: np.arange(self.dim * letters).reshape(self.dim, letters).T}

    def _details(self) -> list[str]:
        return [*super()._details(), f"activation={self.activation!r}"]
