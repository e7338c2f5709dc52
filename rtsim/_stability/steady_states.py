"""The equilibria under each constant input in a box: the steady-state curve."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import plot
from .._models.base import Dynamical
from .._models.distributions import Box
from .._results import Result, brief, counted
from .._simulate.arguments import box_corners
from .._validation import Floats, Integers
from .equilibria import Equilibrium, described, equilibria_under
from .residual import Residual
from .roots import Root, regular_radii, size
from .steady_continuation import Point, Tracer

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Where on the input's range branches are looked for. The inner ones avoid round numbers, at which
# textbook models have their bifurcations.
_SEARCHED = (0.0, 0.137, 0.291, 0.433, 0.571, 0.719, 0.859, 1.0)
# Of more equilibria than the first number, as a periodic field has, only the smallest are followed.
_MANY, _SMALLEST = 32, 6
_MOST_LISTED, _BISECTIONS = 12, 16
_KINDS = {True: "attracting", False: "repelling", None: "marginal"}


def _tidied(columns: Floats) -> Floats:
    """For a summary: a fold at zero is found only to about this share of the range."""
    return np.where(np.abs(columns) < 1e-7 * np.ptp(columns, axis=0), 0, columns)


@dataclass(frozen=True, repr=False, eq=False)
class SteadyStates(Result, Sequence[Equilibrium]):
    """A sequence of `Equilibrium`, in order along each branch. There may be other branches.

    Attributes
    ----------
    u, x, y : ndarray, shapes (k, m), (k, n) and (k, p)
    attracting : ndarray of bool, shape (k,)
        False also where the Jacobian cannot tell, as at a fold.
    branch : ndarray of int, shape (k,)
    channel : ndarray of int, shape (k,)
        The input that moves along the point's branch. The others stay at the middle of the box.
    fold : ndarray of bool, shape (k,)
        Where the branch turns back, so that a slow change of the input makes the state jump.
    """

    u: Floats
    x: Floats
    y: Floats
    attracting: NDArray[np.bool_]
    branch: Integers
    channel: Integers
    fold: NDArray[np.bool_]
    _points: tuple[Equilibrium, ...]

    def __len__(self) -> int:
        return len(self._points)

    def __getitem__(self, index: Any) -> Any:
        return self._points[index]

    def __iter__(self) -> Iterator[Equilibrium]:
        return iter(self._points)

    def _series(self) -> dict[str, Any]:
        return self._public()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the first output against the first input that moves."""
        return plot.steady_states(self, ax)

    def _stretches(self) -> Iterator[str]:
        """A line for each part of a branch between its folds and its changes of stability."""
        kinds, u, y = [point.attracts for point in self], _tidied(self.u), _tidied(self.y)
        for rows in np.split(np.arange(len(self)), np.flatnonzero(np.diff(self.branch)) + 1):
            cuts = [
                row
                for row in rows[1:-1]
                if self.fold[row] or (kinds[row] is None and kinds[row - 1] != kinds[row + 1])
            ]
            for first, last in pairwise([rows[0], *cuts, rows[-1]]):
                channel, kind = self.channel[first], _KINDS[kinds[(first + last) // 2]]
                name = "u" if self.u.shape[1] == 1 else f"u[{channel}]"
                if last > first + 1 or len(rows) < 3:
                    yield (
                        f"  branch {self.branch[first]}: {kind} for {name} from "
                        f"{u[first, channel]:.4g} to {u[last, channel]:.4g}, "
                        f"output from {brief(y[first])} to {brief(y[last])}"
                    )

    def __repr__(self) -> str:
        if not len(self):
            return "SteadyStates: no equilibrium was found"
        branches, lines = int(self.branch[-1]) + 1, list(self._stretches())
        folds = _tidied(self.u)[self.fold, self.channel[self.fold]]
        head = f"SteadyStates: {branches} branch{'es' * (branches > 1)}"
        head += f", with {counted(len(folds), 'fold')} at u = {brief(folds)}" * bool(len(folds))
        more = [f"  and {len(lines) - _MOST_LISTED} more"] * (len(lines) > _MOST_LISTED)
        return "\n".join([head, *lines[:_MOST_LISTED], *more])


def _known_points(
    model: Dynamical, first: Floats, last: Floats, starts: Floats
) -> list[tuple[float, Equilibrium]]:
    """Equilibria from searches at a few positions on the line."""
    own, known = model._graph_input(np.array([first, last])), []
    # An integrator rests only at an input of zero, which a search must hit exactly.
    zeros = [
        low / (low - high)
        for ends in ((first, last), own)
        for low, high in zip(*ends, strict=True)
        if low < 0 < high
    ]
    for position in (*_SEARCHED, *dict.fromkeys(zeros)):
        u = own[0] + position * (own[1] - own[0])
        u = np.where((own[0] != own[1]) & (np.abs(u) < 1e-15 * (own[1] - own[0])), 0, u)
        found = equilibria_under(model, u, starts)
        known += [(position, point) for point in found[: _SMALLEST if found[_MANY:] else None]]
    return known


def _on_line(
    model: Dynamical, first: Floats, last: Floats, starts: Floats, p: float, step: float
) -> Iterator[list[tuple[Equilibrium, bool]]]:
    """Each branch's equilibria, and whether each is a fold."""
    if not (known := _known_points(model, first, last, starts)):
        return
    seeds = np.array([np.append(point.x, position) for position, point in known])
    residual = Residual.of(model, own_first := model._graph_input(first))
    tracer = Tracer(residual, own_first, model._graph_input(last), seeds, step)

    def equilibrium(point: Point, isolated: bool) -> Equilibrium:
        z = np.where(np.abs(point.z) < 1e-30 * tracer.spreads, 0, point.z)
        x, position = z[:-1], z[-1]
        held = residual.under(u := tracer.input_at(position))
        radius = np.nan_to_num(regular_radii(held, x[None])[0], nan=1e-6 * float(size(x)))
        found = described(model, held, Root(x, radius, isolated), u, p)
        users = last if position == 1 else np.clip(first + position * (last - first), first, last)
        return replace(found, u=users, attracts=None if point.is_fold else found.attracts)

    def change_between(a: Floats, b: Floats, attracts: bool) -> Equilibrium:
        """Where the stability changes, from that at a."""
        for _ in range(_BISECTIONS):
            if (middle := tracer.corrected((a + b) / 2)) is None:
                break
            is_as_before = equilibrium(Point(middle), True).attracts == attracts
            a, b = (middle, b) if is_as_before else (a, middle)
        return replace(equilibrium(Point(a), True), attracts=None)

    def along(branch: list[Point], isolated: bool) -> Iterator[tuple[Equilibrium, bool]]:
        before, attracted = branch[0], None
        for point in branch:
            found = equilibrium(point, isolated)
            if attracted is not None and found.attracts == (not attracted):
                yield change_between(before.z, point.z, attracted), False
            yield found, point.is_fold
            before, attracted = point, found.attracts

    curves: list[Floats] = []
    has_continuum = False
    # A branch is best begun where it is regular, and away from the line's ends.
    order = sorted(
        range(len(known)), key=lambda i: (known[i][1].attracts is None, known[i][0] in (0, 1))
    )
    for seed, point in ((seeds[i], known[i][1]) for i in order):
        if any(tracer.passes(curve, seed) for curve in curves):
            continue
        if not point.isolated:
            is_upright = abs(tracer.tangent(seed, np.eye(len(seed))[-1])[-1]) < 1e-9
            if is_upright:
                yield [(replace(point, u=equilibrium(Point(seed), False).u), False)]
            if is_upright or has_continuum:
                continue
            has_continuum = True
        branch = tracer.branch(seed)
        curves.append(np.array([seed, *(point.z for point in branch)])[len(branch) > 1 :])
        yield list(along(branch, point.isolated))


@np.errstate(all="ignore")
def steady_states(model: Dynamical, u: Box, starts: Floats, p: float, points: int) -> SteadyStates:
    low, high = corners = box_corners(model, u)
    model._units.warn_if_untrained(corners)
    rows: list[tuple[Equilibrium, bool, int, int]] = []
    for channel in np.flatnonzero(low < high).tolist():
        first, last = np.where(np.arange(len(low)) == channel, corners, low / 2 + high / 2)
        branches = _on_line(model, first, last, starts, p, 1 / (points - 1))
        for branch in sorted(branches, key=lambda on: (on[0][0].u[channel], *on[0][0].y)):
            number = rows[-1][2] + 1 if rows else 0
            rows += [(point, is_fold, number, channel) for point, is_fold in branch]
    if (low == high).all():
        found = equilibria_under(model, model._graph_input(low), starts, p)
        rows = [(replace(point, u=low), False, number, 0) for number, point in enumerate(found)]
    found = tuple(row[0] for row in rows)
    folds, numbers, channels = np.array([row[1:] for row in rows], np.int64).reshape(-1, 3).T
    sizes = {"u": model._inputs, "x": model.dim, "y": model._outputs}
    held, x, y = (
        np.reshape([getattr(e, name) for e in found], (-1, k)) for name, k in sizes.items()
    )
    attracting = np.array([bool(point.attracts) for point in found], bool)
    return SteadyStates(held, x, y, attracting, numbers, channels, folds > 0, found)
