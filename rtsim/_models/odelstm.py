"""The ODE-LSTM."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby

import numpy as np

from .._graph import nodes
from .._graph.activations import ActivationLike, as_activations
from .._graph.lifting import Layout
from .._validation import ArrayLike, Floats, as_shaped
from .base import as_start
from .network import Network, as_readout, as_square


class ODELSTM(Network):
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
    U: Floats
    W: Floats
    b: Floats
    activations: tuple[ActivationLike, ...]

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
        U0 = as_square(U0, "U0")
        n = len(U0)
        C = as_readout(C, 2 * n)
        self._keep(
            U0=U0,
            U=as_shaped(U, "U", 4, n, n),
            W=as_shaped(np.zeros((4, n, 0)) if W is None else W, "W", 4, n, "m"),
            b=as_shaped(np.zeros((4, n)) if b is None else b, "b", 4, n),
            C=C,
            activations=as_activations(activations, "activations", 5),
            x0=as_start(x0, 2 * n),
        )
        self._set_sizes(2 * n, self.W.shape[2], 2 * n if C is None else len(C))

    @cached_property
    def _lowered(self) -> tuple[nodes.Graph, list[nodes.Node], nodes.Node]:
        """The field, the layers that hold its gates in order, and σ₅(x)."""
        n = len(self.U0)
        state, u = nodes.argument(2 * n), nodes.argument(self._inputs)
        x, z = nodes.split([state], 2)
        squashed = nodes.activate(x, self.activations[4])
        h = nodes.multiply(z, squashed)
        layers = []
        # Neighbouring gates with one activation make one layer, which runs faster.
        for activation, run in groupby(range(4), self.activations.__getitem__):
            gates = list(run)
            argument = nodes.affine(h, np.concatenate(self.U[gates]), self.b[gates].ravel())
            if self._inputs:
                argument = nodes.add(argument, nodes.affine(u, np.concatenate(self.W[gates])))
            layers.append(nodes.activate(argument, activation))
        candidate, forget, admit, z_rate = nodes.split(layers, 4)
        x_rate = nodes.add(nodes.multiply(forget, x), nodes.affine(x, self.U0))
        x_rate = nodes.add(nodes.multiply(admit, candidate), x_rate)
        return nodes.Graph(state, u, nodes.concatenate(x_rate, z_rate)), layers, squashed

    @cached_property
    def _field(self) -> nodes.Graph:
        return self._lowered[0]

    def _layout(self, letters: int) -> Layout:
        _, layers, squashed = self._lowered
        places = np.arange(letters * 4 * squashed.size).reshape(letters, -1)
        ends = np.cumsum([layer.size for layer in layers])
        layout = dict(zip(layers, np.split(places, ends[:-1], axis=1), strict=True))
        return layout | {squashed: places.size + np.arange(squashed.size)[None]}
