"""The ODE-LSTM."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from .._errors import InputError
from .._graph import nodes
from .._graph.activations import ActivationLike
from .._graph.functions import as_activations
from .._graph.graph import Graph
from .._graph.lifting import Layout
from .._validation import ArrayLike, Floats, describe
from .base import restore
from .odernn import ODERNN
from .recurrent import Gated, as_square
from .system import Parameters


class ODELSTM(Gated):
    """The ODE-LSTM of Gonzalez et al., with the state ``concat(x, z)``.

    With ``h = z ⊙ σ₅(x)`` and the gates ``g_l = σ_l(U_l h + W_l u + b_l)``::

        x' = U0 x + g₂ ⊙ x + g₃ ⊙ g₁,    z' = g₄,    y = C concat(x, z)

    Parameters
    ----------
    U0 : array_like, shape (n, n)
    U, W, b : array_like, shapes (4, n, n), (4, n, m) and (4, n)
        The gates in the order candidate, forget, input, rate of z, which is not torch's.
        `W` is None for a model without input.
    C : array_like, shape (p, 2 n), optional
        Without it the output is the state. A vector is one row.
    activations : five of str or Activation
        σ₁ to σ₅.
    x0 : array_like, shape (2 n,), optional
        The start of ``concat(x, z)``; zero by default.
    """

    U0: Floats
    activations: tuple[ActivationLike, ...]
    _GATES, _PARTS = 4, 2

    def __init__(
        self,
        U0: ArrayLike,
        U: ArrayLike,
        W: ArrayLike | None,
        b: ArrayLike | None,
        C: ArrayLike | None = None,
        *,
        activations: Sequence[ActivationLike] = ("tanh", "sigmoid", "sigmoid", "sigmoid", "tanh"),
        x0: ArrayLike | None = None,
    ) -> None:
        U0, activations = as_square(U0, "U0"), as_activations(activations, "activations", 5)
        self._keep_cells(len(U0), U, W, b, C, x0, U0=U0, activations=activations)

    @staticmethod
    def from_rnn(net: ODERNN) -> "ODELSTM":
        """An ODE-LSTM with an ODE-RNN's outputs and units. Its z stays 1, and carries the offset.

        A linear system is the ODE-RNN with ``activation="identity"``.
        """
        if not isinstance(net, ODERNN):
            raise InputError(f"net must be an ODERNN, got {describe(net)}.")
        U, W, b = (np.stack([part, *[0 * part] * 3]) for part in (net.A, net.B, net.bias))
        arguments = {
            "U0": -np.diag(net.leak),
            "U": U,
            "W": W,
            "b": b,
            "C": np.hstack([net.C, np.outer(net.offset, np.eye(net.dim)[0])]),
            "activations": (net.activation, "zero", "one", "zero", "identity"),
            "x0": np.r_[net.x0, np.ones(net.dim)],
        }
        model: ODELSTM = restore(ODELSTM, arguments, net._units)
        return model

    def _equations(self, p: Parameters) -> Graph:
        state, u = self._graph_arguments()
        x, z = nodes.split([state], 2)
        h = z * x.map(self.activations[4])
        runs = groupby(range(4), self.activations.__getitem__)
        layers = [self._layer(p, list(gates), h, u, activation) for activation, gates in runs]
        candidate, forget, admit, z_rate = nodes.split(layers, 4)
        x_rate = admit * candidate + (forget * x + nodes.matvec(p["U0"], x))
        return Graph([state, u], velocity=nodes.concatenate(x_rate, z_rate))

    def _layout(self, letters: int) -> Layout:
        squashed, *layers = self._field.maps
        places = np.arange(letters * 4 * squashed.size).reshape(letters, -1)
        ends = np.cumsum([layer.size for layer in layers])
        layout = dict[nodes.Node, Any](
            zip(layers, np.split(places, ends[:-1], axis=1), strict=True)
        )
        return layout | {squashed: places.size + np.arange(squashed.size)[None]}
