"""What `simulate` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import plot
from .._results import Result, brief, counted
from .._validation import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, eq=False)
class Solution(Result):
    """The trajectories of a continuous model.

    Attributes
    ----------
    t : ndarray
    x, y : ndarray, shape (len(t), ·) or (batch, len(t), ·)
        States and outputs. A member that failed is NaN from there on.
    status : str, or ndarray of them for a batch
        "ok", "max_steps", "step_underflow" or "non_finite".
    stop_time, steps : scalar, or ndarray for a batch
        How far each member got, and how many steps it tried.
    ok : bool
        Whether every member reached the end.
    method : str
    drift : float or None
        For an embedding, the largest distance of a state from the lift of its own projection.
    """

    t: Floats
    x: Floats
    y: Floats
    status: Any
    stop_time: Any
    steps: Any
    ok: bool
    method: str
    drift: float | None

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the outputs over time."""
        return plot.trajectories(self.t, self.y, ax=ax)

    def __repr__(self) -> str:
        members = len(self.x) if self.x.ndim == 3 else 1
        failed = members - (self.status == "ok").sum() if self.x.ndim == 3 else int(not self.ok)
        lines = [
            f"Solution: {counted(members, 'member')} from t = {self.t[0]:g} to {self.t[-1]:g} by "
            f"{self.method}, {f'{failed:,} failed' if failed else 'ok'}"
        ]
        if self.x.ndim == 2:
            lines.append(f"  final output  {brief(self.y[-1])}")
        if self.drift is not None:
            lines.append(f"  drift         {self.drift:.2g}")
        return "\n".join(lines)
