"""What `simulate` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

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
    t : ndarray, shape (len(t),) or (batch, len(t))
        A member with fewer times than others is padded with NaN.
    x, y : ndarray, shape (len(t), ·) or (batch, len(t), ·)
        States and outputs. A member that failed or stopped is NaN from there on.
    status : str, or ndarray of them for a batch
        "ok", "stopped", "max_steps", "step_underflow" or "non_finite".
    stop_time, steps : scalar, or ndarray for a batch
        How far each member got, and how many steps it tried.
    ok : bool
        Whether every member reached the end, or a stop condition.
    method : str
    drift : float or None
        For an embedding, the largest distance of a state from the lift of its own projection.
    stop_x : ndarray or None
        With stop conditions, each member's state at its `stop_time`.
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
    stop_x: Floats | None = None

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the outputs over time."""
        return plot.trajectories(self.t, self.y, ax=ax)

    def _series(self) -> dict[str, Any]:
        if self.x.ndim == 2:
            return super()._series()
        t = np.broadcast_to(self.t, self.x.shape[:2])
        given = ~np.isnan(t)
        return {
            "member": np.nonzero(given)[0],
            "t": t[given],
            "x": self.x[given],
            "y": self.y[given],
        }

    def __repr__(self) -> str:
        members = len(self.x) if self.x.ndim == 3 else 1
        stopped = np.count_nonzero(self.status == "stopped")
        failed = np.count_nonzero(self.status != "ok") - stopped
        first, last = np.nanmin(self.t), np.nanmax(self.t)
        lines = [
            f"Solution: {counted(members, 'member')} from t = {first:g} to {last:g} by "
            f"{self.method}, {f'{failed:,} failed' if failed else 'ok'}"
            + (f", {stopped:,} stopped" if stopped else "")
        ]
        if self.x.ndim == 2 and stopped:
            lines.append(f"  stopped at    t = {self.stop_time:g}")
        elif self.x.ndim == 2:
            lines.append(f"  final output  {brief(self.y[-1])}")
        if self.drift is not None:
            lines.append(f"  drift         {self.drift:.2g}")
        return "\n".join(lines)
