"""A Markov model's transition for any array library, state-major as that is the faster."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..workloads import Sampling


def make_transition(
    work: Sampling, array: Callable[[Any], Any], activations: dict[str, Any]
) -> Callable[[Any], Any]:
    def convert(mlp: Any) -> Callable[[Any], Any]:
        names = [mlp.activation] * (len(mlp.weights) - 1) + [mlp.output]
        layers = [
            (array(weight.copy()), array(bias[:, None].copy()), activations.get(name))
            for weight, bias, name in zip(mlp.weights, mlp.biases, names, strict=True)
        ]

        def apply(x: Any) -> Any:
            for weight, bias, activation in layers:
                x = weight @ x + bias
                x = x if activation is None else activation(x)
            return x

        return apply

    *parts, scale = map(convert, work.networks)
    if len(parts) == 1:
        return lambda x: (parts[0](x), scale(x))

    def gated(x: Any) -> Any:
        gate, proposal, linear = (part(x) for part in parts)
        return linear + gate * (proposal - linear), scale(activations["relu"](proposal))

    return gated


def pool(chunks: list[Any]) -> Any:
    """The mean and the variance over equal chunks, each given as (mean, variance)."""
    means, variances = np.array(chunks).swapaxes(0, 1)
    return means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0)
