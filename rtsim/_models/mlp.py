"""The multilayer perceptron."""

from collections.abc import Sequence
from typing import Any

from .._errors import InputError
from .._graph import nodes
from .._graph.activations import ActivationLike
from .._graph.functions import as_activation, as_activations
from .._validation import (
    ArrayLike,
    Floats,
    as_list,
    as_shaped,
    as_vector,
    describe,
    read_array,
    refuse_shape,
    require_within,
)
from .function import SHALLOWER, Function, as_function
from .system import Parameters

MOST_LAYERS, WIDEST = 10_000, 2**20


class MLP(Function):
    """``output(W_L σ(... σ(W_1 x + b_1) ...) + b_L)``, callable on arrays ``(..., in)``.

    Parameters
    ----------
    weights : sequence of array_like
        A matrix for each layer, out × in as in ``torch.nn.Linear``.
    biases : sequence of array_like, optional
        A vector, or None, for each layer.
    activation : str, Activation or a sequence of them
        Follows every layer but the last; a sequence has an entry for each.
    output : str or Activation
        Follows the last layer.
    """

    weights: tuple[Floats, ...]
    biases: tuple[Floats, ...]
    activation: ActivationLike | tuple[ActivationLike, ...]
    output: ActivationLike

    def __init__(
        self,
        weights: Sequence[ArrayLike],
        biases: Sequence[ArrayLike | None] | None = None,
        activation: ActivationLike | Sequence[ActivationLike] = "relu",
        output: ActivationLike = "identity",
    ) -> None:
        matrices: list[Floats] = []
        layers = as_list(weights, "weights", "a matrix for each layer")
        require_within(len(layers), MOST_LAYERS, "weights has {} layers", SHALLOWER)
        for i, given in enumerate(layers):
            weight = read_array(given, f"weights[{i}]")
            side = max(weight.shape, default=0)
            require_within(side, WIDEST, f"weights[{i}] has a side of {{}}", "narrow the layer")
            columns = len(matrices[-1]) if matrices else "in"
            matrices.append(as_shaped(weight, f"weights[{i}]", "out", columns))
            if not matrices[-1].size:
                refuse_shape(f"weights[{i}]", "(out, in), neither of them 0", matrices[-1].shape)
        depth = len(matrices)
        listed = [None] * depth if biases is None else biases
        vectors = tuple(
            as_vector(0 if bias is None else bias, f"biases[{i}]", len(matrices[i]))
            for i, bias in enumerate(as_list(listed, "biases", "a vector for each layer", depth))
        )
        self._keep(
            weights=tuple(matrices),
            biases=None if biases is None else vectors,
            activation=as_activations(activation, "activation", depth - 1)
            if isinstance(activation, list | tuple)
            else as_activation(activation, "activation"),
            output=as_activation(output, "output"),
        )
        width = matrices[0].shape[1]
        self._set(biases=vectors, dim=width, _inputs=width, _outputs=len(matrices[-1]))
        self._set(_sizes=(width, 0))

    @property
    def _layers(self) -> list[tuple[Floats, Floats, ActivationLike]]:
        hidden = self.activation
        hidden = hidden if isinstance(hidden, tuple) else (hidden,) * (len(self.weights) - 1)
        return list(zip(self.weights, self.biases, (*hidden, self.output), strict=True))

    def _value(self, p: Parameters, x: nodes.Node, u: nodes.Node) -> nodes.Node:
        for i, (_, _, activation) in enumerate(self._layers):
            x = nodes.matvec(p[f"weights.{i}"], x, p.get(f"biases.{i}"))
            # An embedding would give an identity states of its own.
            x = x if activation == "identity" else x.map(activation)
        return x

    def _details(self) -> list[str]:
        sizes = "-".join(map(str, [self.dim, *map(len, self.weights)]))
        hidden = [f"activation={self.activation!r}"] if len(self.weights) > 1 else []
        return [sizes, *hidden, f"output={self.output!r}"]


def as_part(value: Any, name: str, inputs: int | None = None, outputs: int | None = None) -> MLP:
    """An MLP that serves inside another model."""
    if not isinstance(value, MLP):
        raise InputError(
            f"{name} must be an rt.MLP, got {describe(value)}; rt.from_torch converts a "
            "torch.nn.Sequential."
        )
    as_function(value, name, inputs, outputs)
    return value
