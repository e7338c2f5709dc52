"""torch's random operators, written in terms of standard normal deviates."""

from collections.abc import Callable
from typing import Any

import torch

# From a shape to that many deviates.
Deviates = Callable[[Any], torch.Tensor]


def _normal(deviates: Deviates, given: dict[str, Any]) -> torch.Tensor:
    mean, std = given["mean"], given["std"]
    shapes = (part.shape for part in (mean, std) if isinstance(part, torch.Tensor))
    shape = given["size"] if "size" in given else torch.broadcast_shapes(*shapes)  # type: ignore[no-untyped-call]
    return deviates(shape) * std + mean  # type: ignore[no-any-return]


def _uniform(deviates: torch.Tensor, low: float = 0, high: float = 1) -> torch.Tensor:
    return low + (high - low) / 2 * (1 + torch.erf(deviates * 0.5**0.5))


# Each takes the operator's arguments by name.
DRAWS: dict[str, Callable[[Deviates, dict[str, Any]], torch.Tensor]] = {
    "randn": lambda draw, given: draw(given["size"]),
    "randn_like": lambda draw, given: draw(given["self"].shape),
    "normal": _normal,
    "normal_": lambda draw, given: given["self"].copy_(
        _normal(draw, given | {"size": given["self"].shape})
    ),
    "rand": lambda draw, given: _uniform(draw(given["size"])),
    "rand_like": lambda draw, given: _uniform(draw(given["self"].shape)),
    "uniform_": lambda draw, given: given["self"].copy_(
        _uniform(draw(given["self"].shape), given["from"], given["to"])
    ),
}
