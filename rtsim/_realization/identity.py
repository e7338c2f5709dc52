"""The derivative DF·f of the lift F along the network's field f, in exact arithmetic.

It is found from the network's graph by the chain rule, and shares no code with the embedding.
Activations count as unknowns, so the identity DF·f = P∘F is one between polynomials, and can be
tried at any rational point.
"""

import numpy as np

from .._algebras.rational import Dual, Evaluator, Rationals, rationals
from .._graph.nodes import Node
from .._models.embedding import Embedding


def lifted_velocity(
    embedding: Embedding, point: Rationals, active: int, evaluator: Evaluator
) -> Rationals:
    network, lifting, layout = embedding.network, embedding._lifting, embedding._lifting.layout
    letters = [rationals(letter) for letter in network._units.own_input(embedding.alphabet)]
    x = point[-network.dim :]

    def differentiate(letter: int, state: Dual) -> tuple[Rationals, dict[Node, Rationals]]:
        copies = {node: point[places[letter % len(places)]] for node, places in layout.items()}
        return evaluator.differentiate(
            lifting.network, state, letters[letter], copies, lifting.slopes
        )

    velocity = differentiate(active, Dual.still(x))[0][: network.dim]
    result = np.empty(embedding.dim, object)
    result[-network.dim :] = velocity
    for letter in range(len(letters)):
        for node, rate in differentiate(letter, Dual(x, velocity))[1].items():
            result[layout[node][letter % len(layout[node])]] = rate
    return result
