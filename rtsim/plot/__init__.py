"""Pictures of results and of plain arrays, on matplotlib axes. Each returns its axes."""

from ._maps import stability_map
from ._series import fan, trajectories
from ._states import moment_growth, phase_portrait
from ._structure import drift, sparsity
from ._values import value_map

__all__ = [
    "drift",
    "fan",
    "moment_growth",
    "phase_portrait",
    "sparsity",
    "stability_map",
    "trajectories",
    "value_map",
]
