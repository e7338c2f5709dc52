"""The verb that builds an embedding."""

import numpy as np

from .._graph import nodes
from .._graph.graph import Graph
from .._models.embedding import Embedding
from .._models.formula import Formula
from .._models.network import Network
from .._models.neural_ode import NeuralODE
from .._validation import ArrayLike


def _with_clock(net: Network) -> Network:
    state, u = nodes.argument(net.dim + 1), nodes.argument(net._inputs, "input")
    given = {"state": state[:-1], "input": nodes.concatenate(u, state[-1])}
    velocity = nodes.concatenate(net._field(**given), nodes.constant(np.ones(1)))
    output = net._readout(**given) if net._readout else state[:-1]
    field = Formula.of(Graph([state, u], velocity=velocity))
    emission = Formula.of(Graph([state, u], output=output).without_unread_input())
    return NeuralODE(field, emission=emission, x0=np.append(net.x0, 0))._in_units(net._units)


def embed(net: Network, alphabet: ArrayLike | None = None) -> Embedding:
    """The polynomial system with a network's outputs, on inputs from a finite alphabet.

    Each activation becomes a state v with ``v' = P(v) a'``, where a is its argument and
    ``σ' = P(σ)``. With K letters, an ODE-RNN of n neurons gets ``K n + n`` states, and an
    ODE-LSTM of n cells ``4 K n + 3 n``.

    Parameters
    ----------
    net : ODERNN, ODELSTM, GRUODE, LEM or NeuralODE
        Its activations must be analytic. Softplus and SiLU add a further state each, and GELU two.
        A field that reads the time first gets a clock, from zero, as its last state.
    alphabet : array_like, shape (K, m)
        Distinct inputs, in the user's units. A network without input needs none.
    """
    is_timed = isinstance(net, Network) and net._reads_time
    return Embedding(_with_clock(net) if is_timed else net, alphabet)
