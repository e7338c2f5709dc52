"""The verb that proves from which starts a model comes to an equilibrium."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._algebras.interval import Range
from ..._models.base import Dynamical
from ..._models.distributions import Box
from ..._models.units import as_box
from ..._results import Result, brief, counted
from ..._simulate.arguments import require_dynamical
from ..._validation import ArrayLike, Floats, Mask, as_vector, read_array, refuse_shape
from ..equilibria import equilibria_under
from ..proofs.skeleton import Obstacle
from ..steady_input import held_input
from .cell_search import MOST_STATES, grown_basin
from .cells import Grid, Level, are_proved, marked_by
from .ellipsoid import Ellipsoid
from .ellipsoid_search import widest_ellipsoid
from .lure import MOST_OPERANDS
from .system import Plant

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STARTS, _SHARE_NUMBERS = 2048, 2**22
# An iteration's cost grows as the cube of the states and neurons.
_MOST_ITERATIONS, _FEW_ITERATIONS, _SHAPING_WORK = 2500, 300, 3e9


def _domain(region: Box) -> Range:
    """A grid needs some width on every side."""
    low, high = region.low, region.high
    margin = (high - low <= 1e-9 * np.abs(high)) * ((high - low).max() / 2 + 1e-3 * (1 + abs(high)))
    return Range(low - margin, high + margin)


@dataclass(frozen=True, repr=False, eq=False)
class Basin(Result):
    """Starts from which the model, without its noise, is proved to tend to one equilibrium.

    Attributes
    ----------
    holds : bool
        Whether any such set is proved. False says nothing about the model.
    equilibrium : ndarray of shape (n,), or None
        The one nearest to `near`, to rounding.
    share : float
        Of the region's volume. For cells it is exact, and else counted on fixed random points.
    reason : str
        What was proved, or why nothing was.
    region : Box
    u : ndarray of shape (m,), or None
    """

    holds: bool
    equilibrium: Floats | None
    share: float
    reason: str
    region: Box
    u: Floats | None
    _plant: Plant
    _core: Ellipsoid | None = None
    _levels: tuple[Level, ...] = ()

    @property
    def model(self) -> Dynamical:
        return self._plant.model

    @cached_property
    def _marked(self) -> Mask:
        return marked_by(self._levels, self._plant.dim)

    def _public(self) -> dict[str, Any]:
        return super()._public() | {"region": {"low": self.region.low, "high": self.region.high}}

    def contains(self, x: ArrayLike) -> Any:
        """Whether each start ``(..., n)`` is in the stored set. False says nothing about it."""
        points, n = np.asarray(read_array(x, "x"), float), self._plant.dim
        points = points[..., None] if n == 1 and points.shape[-1:] != (1,) else points
        if points.shape[-1:] != (n,):
            refuse_shape("x", f"({n},) or (..., {n})", points.shape)
        flat = points.reshape(-1, n)
        found = np.zeros(len(flat), bool) if self._core is None else self._core.contains(flat)
        if self._levels:
            domain = _domain(self.region)
            found |= Grid(domain.low, domain.high, len(self._marked)).holds(self._marked, flat)
        return found.reshape(points.shape[:-1]) if points.ndim > 1 else bool(found[0])

    def check(self) -> bool:
        """Verify the stored proof again, with no search, optimiser or simulation."""
        if not self.holds or self._core is None or self.equilibrium is None:
            return False
        plant, core = self._plant, self._core
        held = self.model._graph_input(np.empty(0) if self.u is None else self.u)
        try:
            return (
                np.array_equal(self.equilibrium, core.centre)
                and np.array_equal(plant.corners, [held, held])
                and core.is_proved(plant)
                and are_proved(plant, core, _domain(self.region), self._levels)
                and (
                    not self._levels
                    or np.array_equal(self._marked, marked_by(self._levels, plant.dim))
                )
            )
        except (Obstacle, ValueError, IndexError):
            return False

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """See `rt.plot.basin`."""
        from ... import plot

        return plot.basin(self, ax, **options)

    def __repr__(self) -> str:
        if not self.holds:
            return f"Basin: none is proved. {self.reason}"
        return (
            f"Basin: {self.share:.1%} of the region tends to {brief(self.equilibrium)} (proof)\n"
            f"  {self.reason}"
        )


def _share(found: Basin) -> float:
    region, n = found.region, len(found.region.low)
    if found._levels and np.array_equal(_domain(region).low, region.low):
        return float(found._marked.mean())
    x = np.random.default_rng(1).uniform(region.low, region.high, (_SHARE_NUMBERS // (n + 16), n))
    return float(found.contains(x).mean())


def _proved(plant: Plant, centre: Floats, region: Box) -> tuple[Ellipsoid, tuple[Level, ...]]:
    n, domain, has_grid = plant.dim, _domain(region), plant.dim <= MOST_STATES
    starts = np.random.default_rng(0).uniform(region.low, region.high, (_STARTS, n))
    iterations = int(_SHAPING_WORK / (n + len(plant.lure.owner)) ** 3)
    iterations = min(iterations, _FEW_ITERATIONS if has_grid else _MOST_ITERATIONS)
    core = widest_ellipsoid(plant, centre, (domain.high - domain.low) / 2, starts, iterations)
    return core, grown_basin(plant, core, domain) if has_grid else ()


def basin(
    model: Dynamical, region: Box, u: ArrayLike | None = None, *, near: ArrayLike | None = None
) -> Basin:
    """Prove that a set of starts tends to one equilibrium, without noise and with the input held.

    Parameters
    ----------
    model : any model with a state
    region : Box
        The starts of interest. Paths may leave it.
    u : array_like, shape (m,), optional
    near : array_like, shape (n,), optional
        The equilibrium is the one nearest to this. By default it is the attracting one that is
        nearest to the region's middle.

    Notes
    -----
    Budgets count work, not seconds, and nothing is random, so the answer is repeatable.
    """
    require_dynamical(model)
    model._require_time_invariance("it need have no equilibria")
    region, held = as_box(region, "region", model.dim), held_input(model, u)
    point = (region.low + region.high) / 2 if near is None else as_vector(near, "near", model.dim)
    own = model._graph_input(held)
    plant = Plant(model, np.array([own, own]))
    given = region, held if held.size else None, plant
    if model.dim > MOST_OPERANDS:
        return Basin(False, None, 0.0, f"It has over {MOST_OPERANDS} states.", *given)

    guesses = np.random.default_rng(0).uniform(region.low, region.high, (32, model.dim))
    found = equilibria_under(model, own, np.vstack([point, guesses]))
    if not found:
        return Basin(False, None, 0.0, "No equilibrium was found.", *given)
    rest = min(found, key=lambda e: (near is None and not e.attracts, np.linalg.norm(e.x - point)))
    try:
        if rest.attracts is False:
            raise Obstacle("it repels")
        core, levels = _proved(plant, rest.x, region)
    except (Obstacle, np.linalg.LinAlgError) as error:
        cause = error.cause if isinstance(error, Obstacle) else "its numbers are too badly scaled"
        return Basin(
            False, rest.x, 0.0, f"For the equilibrium at {brief(rest.x)}: {cause}.", *given
        )
    cells = counted(sum(len(level.cells) for level in levels), "cell")
    reason = (
        f"The set is an ellipsoid that contracts{f', and {cells} that reach it' * bool(levels)}."
    )
    proved = Basin(True, rest.x, 0.0, reason, *given, core, levels)
    return Basin(True, rest.x, _share(proved), reason, *given, core, levels)
