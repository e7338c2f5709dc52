"""Long Expressive Memory."""

from functools import cached_property

from .._graph import nodes
from .network import Gated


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

    @cached_property
    def _field(self) -> nodes.Graph:
        state, u = nodes.argument(self.dim), nodes.argument(self._inputs)
        x, z = nodes.split([state], 2)
        z_rate, x_rate = nodes.split([self._layer([0, 1], x, u, "sigmoid")], 2)
        dz = nodes.multiply(z_rate, nodes.subtract(self._layer([2], x, u, "tanh"), z))
        dx = nodes.multiply(x_rate, nodes.subtract(self._layer([3], z, u, "tanh"), x))
        return nodes.Graph(state, u, nodes.concatenate(dx, dz))
