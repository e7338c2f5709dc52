"""Pictures of plain arrays, on matplotlib axes. Results' `.plot` methods draw with these."""

from ._series import fan, trajectories

__all__ = ["fan", "trajectories"]
