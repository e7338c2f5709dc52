"""The verb that builds an embedding."""

from .._models.embedding import Embedding
from .._models.network import Network
from .._validation import ArrayLike


def embed(net: Network, alphabet: ArrayLike | None = None) -> Embedding:
    """The polynomial system with a network's outputs, on inputs from a finite alphabet.

    Each activation becomes a state v with ``v' = P(v) a'``, where a is its argument and
    ``σ' = P(σ)``. With K letters, an ODE-RNN of n neurons gets ``K n + n`` states, and an
    ODE-LSTM of n cells ``4 K n + 3 n``.

    Parameters
    ----------
    net : ODERNN, ODELSTM, GRUODE, LEM or NeuralODE
        Its activations must be analytic. Softplus and SiLU add a further state each, and GELU two.
    alphabet : array_like, shape (K, m)
        Distinct inputs, in the user's units. A network without input needs none.
    """
    return Embedding(net, alphabet)
