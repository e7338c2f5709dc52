"""The GRU-ODE."""

from functools import cached_property

import numpy as np

from .._graph import nodes
from .network import Gated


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

    @cached_property
    def _field(self) -> nodes.Graph:
        h, u = nodes.argument(self.dim), nodes.argument(self._inputs)
        reset, update = nodes.split([self._layer([0, 1], h, u, "sigmoid")], 2)
        candidate = self._layer([2], nodes.multiply(reset, h), u, "tanh")
        rate = nodes.subtract(nodes.constant(np.ones(self.dim)), update)
        return nodes.Graph(h, u, nodes.multiply(rate, nodes.subtract(candidate, h)))
