"""Long Expressive Memory."""

from .._graph import nodes
from .._graph.graph import Graph
from .recurrent import Gated
from .system import Parameters


class LEM(Gated):
    """The ODE of Rusch et al., "Long Expressive Memory for Sequence Modeling".

    The state is ``concat(x, z)``, where x is the paper's y::

        z' = sigmoid(U₁ x + W₁ u + b₁) ⊙ (tanh(U₃ x + W₃ u + b₃) - z)
        x' = sigmoid(U₂ x + W₂ u + b₂) ⊙ (tanh(U₄ z + W₄ u + b₄) - x),    y = C concat(x, z)

    Parameters
    ----------
    U, W, b : array_like, shapes (4, n, n), (4, n, m) and (4, n)
        `W` is None for a model without input.
    C : array_like, shape (p, 2 n), optional
        Without it the output is the state. A vector is one row.
    x0 : array_like, shape (2 n,), optional
        The start; zero by default.
    """

    _GATES, _PARTS = 4, 2

    def _equations(self, p: Parameters) -> Graph:
        state, u = self._graph_arguments()
        x, z = nodes.split([state], 2)
        z_rate, x_rate = nodes.split([self._layer(p, [0, 1], x, u, "sigmoid")], 2)
        dz = z_rate * (self._layer(p, [2], x, u, "tanh") - z)
        dx = x_rate * (self._layer(p, [3], z, u, "tanh") - x)
        return Graph([state, u], velocity=nodes.concatenate(dx, dz))
