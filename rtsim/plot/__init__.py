"""Pictures of results and of plain arrays, on matplotlib axes. Each returns its axes."""

from ._bounds import output_bounds
from ._maps import stability_map
from ._regions import attractors, basin, steady_states
from ._series import fan, trajectories
from ._states import moment_growth, phase_portrait
from ._structure import drift, sparsity
from ._values import value_map

__all__ = [
    "attractors",
    "basin",
    "drift",
    "fan",
    "moment_growth",
    "output_bounds",
    "phase_portrait",
    "sparsity",
    "stability_map",
    "steady_states",
    "trajectories",
    "value_map",
]
