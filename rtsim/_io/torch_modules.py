"""Read a torch.nn.Sequential as an MLP."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._errors import InputError, import_extra
from .._models.mlp import MLP
from .._validation import as_array, describe

# A module's class: the activation, and the settings under which the two are the same.
_ACTIVATIONS: dict[str, tuple[str, dict[str, object]]] = {
    "Tanh": ("tanh", {}),
    "Sigmoid": ("sigmoid", {}),
    "Softplus": ("softplus", {"beta": 1, "threshold": 20}),
    "ReLU": ("relu", {}),
    "LeakyReLU": ("leaky_relu", {"negative_slope": 0.01}),
    "ELU": ("elu", {"alpha": 1}),
    "SELU": ("selu", {}),
    "SiLU": ("silu", {}),
    "GELU": ("gelu", {"approximate": "none"}),
}
_PROBES = 32
# Above torch's own error: its softplus is off by up to 2.1e-9.
_TOLERANCE = 1e-6


def _leaves(module: Any, place: str, nn: Any) -> Iterator[tuple[str, Any]]:
    """The modules that do something, in order, each with its place."""
    if isinstance(module, nn.Sequential):
        for index, child in enumerate(module):
            yield from _leaves(child, f"{place}[{index}]", nn)
    elif isinstance(module, nn.Dropout | nn.AlphaDropout):
        if module.training and module.p:
            raise InputError(f"{place} is {module} in training mode; call module.eval() first.")
    elif not isinstance(module, nn.Identity):
        yield place, module


def _activation(place: str, module: Any, nn: Any) -> str:
    for kind, (name, settings) in _ACTIVATIONS.items():
        if isinstance(module, getattr(nn, kind)):
            for setting, value in settings.items():
                if getattr(module, setting) != value:
                    raise InputError(f"{place} is {module}, but {name} has {setting}={value!r}.")
            return name
    raise InputError(
        f"{place} is a {type(module).__name__}, which is not supported. from_torch takes a "
        f"Sequential of Linear, Dropout, Identity, {', '.join(_ACTIVATIONS)}."
    )


def _read_layers(module: Any, nn: Any) -> MLP:
    leaves = list(_leaves(module, "module", nn))
    weights, biases, activations = [], [], []
    for place, leaf in leaves:
        if isinstance(leaf, nn.Linear):
            weights.append(as_array(leaf.weight, f"{place}.weight"))
            biases.append(None if leaf.bias is None else as_array(leaf.bias, f"{place}.bias"))
            activations.append("identity")
            continue
        name = _activation(place, leaf, nn)
        if not activations or activations[-1] != "identity":
            # An activation that follows no Linear gets an identity matrix for a layer.
            widths = [m.in_features for _, m in leaves if isinstance(m, nn.Linear)]
            if not widths:
                break
            weights.append(np.eye(len(weights[-1]) if weights else widths[0]))
            biases.append(None)
            activations.append(name)
        activations[-1] = name
    if not weights:
        raise InputError("module has no Linear layer, so its size is unknown.")
    *hidden, output = activations
    return MLP(weights, biases, hidden if len(set(hidden)) > 1 else (*hidden, "relu")[0], output)


def from_torch(module: Any) -> MLP:
    """Convert a ``torch.nn.Sequential`` of linear layers and activations, or one ``Linear``.

    The result is checked against the module on random probes, so a hook or an overridden
    ``forward`` that changes the function is refused.
    """
    torch = import_extra("torch")
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"module must be a torch.nn.Module, got {describe(module)}.")
    network = _read_layers(module, torch.nn)

    like = next(module.parameters())
    probes = torch.tensor(np.random.default_rng(0).standard_normal((_PROBES, network.dim))).to(like)
    with torch.no_grad():
        found, expected = network(probes), as_array(module(probes), "The module's result")
    tolerance = max(_TOLERANCE, torch.finfo(like.dtype).eps ** 0.5)
    allowed = tolerance * max(1, np.abs(expected).max())
    if expected.shape != found.shape or not np.abs(expected - found).max() <= allowed:
        raise InputError("module does not compute what its layers say; has it a hook or a forward?")
    return network
