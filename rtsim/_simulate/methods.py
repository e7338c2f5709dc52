"""Choose how to step: the method, its order, and the layout of members in lanes."""

from typing import Any, NamedTuple

from .._engine import _kernels
from .._engine.across import across_tape
from .._engine.linearization import linearization_tapes
from .._engine.series import MOST_ORDER, taylor_tapes
from .._engine.stages import stages_tape
from .._errors import InputError
from .._graph import nodes
from .._graph.autodiff import directional
from .._graph.graph import Graph, once_per_graph
from .._validation import require_memory
from .events import Events, events_of, has_dense_kinks
from .problem import Control
from .schedule import Stops

METHODS = ("dopri5", "vern8", "taylor", "radau")  # rt_method in csrc/rtsim.h
NARROW_LANES = 8
_SPARSE_FACTORS = 16
# LAPACK overtakes the kernels' own LU factors here, for one member; for a full tile it is later.
_LAPACK_STATES = 32

derivative_of = once_per_graph(directional)


class Stepping(NamedTuple):
    """How an Integrator advances; csrc/rtsim.h describes the fields."""

    method: int
    field: _kernels.Tape
    across: bool = False
    events: Events | None = None
    series: _kernels.Tape | None = None
    orders: tuple[int, int] = (0, 0)
    linearization: list[_kernels.Tape] | None = None
    lapack: tuple[Any, Any] | None = None
    radau_cost: float = 0


def _may_end_a_series(node: nodes.Node) -> bool:
    """By a pole or a branch point, or in a softmax by overflow."""
    return node.name == "softmax" or (isinstance(node, nodes.Map) and node.function.is_singular)


def quickest(field: Graph, control: Control, across: bool, interpolates: bool) -> str:
    """Among the explicit methods. The thresholds are where measured times cross."""
    result, digits = field.result, control.digits
    if field.kinks:
        return "dopri5" if digits < 5.5 or has_dense_kinks(field, control.tolerance) else "vern8"
    if digits < 3.5:
        return "dopri5"
    taylor_from = 12.5
    if isinstance(result, nodes.Polynomial):
        is_fused = len(result.coefficients) == 1 and result.factors.shape[1] <= 2
        taylor_from = 7.5 if is_fused else 9.5
    if interpolates:
        # A Taylor step brings its own interpolant, where a Runge-Kutta step needs more stages.
        taylor_from = min(taylor_from - 1, 9.5)
    if digits < taylor_from or across:
        return "vern8"
    if any(map(_may_end_a_series, field.nodes)):
        return "vern8"
    if isinstance(result, nodes.Polynomial):
        # Each product costs Taylor a whole convolution, so only a sparse system gains.
        factors = max(matrix.nnz for matrix in result.coefficients) * result.factors.shape[1]
        return "taylor" if factors <= _SPARSE_FACTORS * field.state.size else "vern8"
    return "taylor"


def taylor_order(digits: float) -> int:
    """The highest order that a step may use; time varies little around this choice."""
    return min(max(round(1.3 * digits + 3) | 1, 7), MOST_ORDER)


def _taylor_orders(digits: float) -> tuple[int, int]:
    """The highest, and the last in float64: later terms need under seven digits."""
    most = taylor_order(digits)
    return most, max(round(most * (1 - 6.5 / max(digits, 1))), 3)


def has_letters(field: Graph) -> bool:
    return any(isinstance(node, nodes.Polynomial | nodes.Select) for node in field.nodes)


def _uses_lapack(states: int, members: int) -> bool:
    return states**2 > _LAPACK_STATES**2 * min(members, NARROW_LANES)


def radau_memory(states: int, members: int) -> int:
    """The bytes of one thread's LU factors."""
    lanes = min(members, NARROW_LANES) if _uses_lapack(states, members) else 4 * NARROW_LANES
    return 16 * _kernels.RADAU_PAIRS * states**2 * lanes


def _radau_cost(tape: _kernels.Tape, states: int, across: bool) -> float:
    """The work of a Radau step, in explicit ones."""
    evaluation = tape.cost * (NARROW_LANES if across else 1) + 8 * states
    factors = states**3 * min(3, 100 / states + 0.3)
    return ((16 + states) * evaluation + 40 * states**2 + factors) / (13 * evaluation)


def _lapack_routines() -> tuple[Any, Any]:
    """SciPy publishes these for compiled code."""
    from scipy.linalg import cython_lapack

    return cython_lapack.__pyx_capi__["zgetrf"], cython_lapack.__pyx_capi__["zgetrs"]


def choose_stepping(
    graph: Graph, method: str, control: Control, members: int, across: bool, stops: Stops | None
) -> Stepping:
    """With `across`, a Runge-Kutta method lays the one member across the lanes."""
    states, number = graph.state.size, METHODS.index(method)
    uses_lapack = method == "radau" and _uses_lapack(states, members)
    kind = "narrow" if members <= NARROW_LANES or uses_lapack else "ode"
    across = across and method in ("dopri5", "vern8")
    if method == "taylor" and graph.kinks:
        raise InputError(
            f"method='taylor' needs analytic functions, but {min(graph.kinks)} has a kink or "
            "a jump; use 'auto'."
        )
    lower = across_tape if across else stages_tape
    graph, events = events_of(graph, stops, control, lambda g: lower(g, kind))
    field, series = taylor_tapes(graph, kind) if method == "taylor" else (lower(graph, kind), None)
    orders = (0, 0) if series is None else _taylor_orders(control.digits)

    linearization = None
    if method == "radau":
        size = radau_memory(states, members)
        require_memory(size, f"The Jacobian of {states:,} states", "use an explicit method")
        linearization = linearization_tapes(derivative_of(graph), kind)
    lapack = _lapack_routines() if uses_lapack else None
    cost = _radau_cost(field, states, across)
    return Stepping(number, field, across, events, series, orders, linearization, lapack, cost)
