"""The GRU-ODE."""

from .._graph import nodes
from .._graph.graph import Graph
from .recurrent import Gated
from .system import Parameters


class GRUODE(Gated):
    """The GRU-ODE of De Brouwer et al., without its jumps at observations.

    With ``r = sigmoid(U₁ h + W₁ u + b₁)`` and ``z = sigmoid(U₂ h + W₂ u + b₂)``::

        h' = (1 - z) ⊙ (tanh(U₃ (r ⊙ h) + W₃ u + b₃) - h),    y = C h

    Parameters
    ----------
    U, W, b : array_like, shapes (3, n, n), (3, n, m) and (3, n)
        In the order reset, update, candidate. `W` is None for a model without input.
    C : array_like, shape (p, n), optional
        Without it the output is the state. A vector is one row.
    x0 : array_like, shape (n,), optional
        The start; zero by default.
    """

    _GATES, _PARTS = 3, 1

    def _equations(self, p: Parameters) -> Graph:
        h, u = self._graph_arguments()
        reset, update = nodes.split([self._layer(p, [0, 1], h, u, "sigmoid")], 2)
        candidate = self._layer(p, [2], reset * h, u, "tanh")
        return Graph([h, u], velocity=(1 - update) * (candidate - h))
