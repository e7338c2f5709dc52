"""Choose how to step: the method, its order, and the layout of members in lanes."""

import math
from typing import NamedTuple

from .._engine import _kernels
from .._engine.across import across_tape
from .._engine.series import MOST_ORDER, taylor_tapes
from .._engine.stages import stages_tape
from .._engine.tape import tape_of
from .._errors import InputError
from .._graph import nodes
from .._models.base import Continuous
from .._models.embedding import Embedding
from .._models.polynomial import PolynomialSystem

METHODS = ("dopri5", "vern8", "taylor")  # rt_method in csrc/rtsim.h
_NARROW_LANES = 8
_SPARSE_FACTORS = 16


class Stepping(NamedTuple):
    """The first arguments of an Integrator."""

    field: _kernels.Tape
    lift: _kernels.Tape | None
    series: _kernels.Tape | None
    most_order: int
    across: bool
    relift: bool
    method: int


def _may_end_a_series(node: nodes.Node) -> bool:
    """By a pole or a branch point, or in a softmax by overflow."""
    return node.name == "softmax" or (isinstance(node, nodes.Map) and node.function.is_singular)


def _quickest(model: Continuous, digits: float, interpolates: bool, across: bool) -> str:
    """The thresholds are where measured times cross."""
    result = model._field.result
    if model._field.kinks or digits < 3.5:
        return "dopri5"
    is_plain = isinstance(result, nodes.Polynomial)
    # A Taylor step brings its own interpolant, where a Runge-Kutta step needs more stages.
    taylor_from = 9.5 if interpolates else 11.5 if is_plain else 12.5
    if digits < taylor_from or across or any(map(_may_end_a_series, model._field.nodes)):
        return "vern8"
    if isinstance(result, nodes.Polynomial):
        # Each product costs Taylor a whole convolution, so only a sparse system gains.
        factors = max(matrix.nnz for matrix in result.coefficients) * result.factors.shape[1]
        return "taylor" if factors <= _SPARSE_FACTORS * model.dim else "vern8"
    return "taylor"


def taylor_order(digits: float) -> int:
    """The highest order that a step may use; time varies little around this choice."""
    return min(max(round(1.3 * digits + 3), 6), MOST_ORDER)


def kind_for(members: int) -> str:
    return "narrow" if members <= _NARROW_LANES else "ode"


def choose_stepping(
    model: Continuous,
    method: str,
    rtol: float,
    atol: float,
    members: int,
    times: int,
    relift: bool,
    stops: bool = False,
) -> Stepping:
    graph, digits = model._field, -math.log10(max(rtol, atol))
    kind = kind_for(members)
    across = (
        members == 1 and method != "taylor" and not (stops or isinstance(model, PolynomialSystem))
    )
    if method == "auto":
        method = _quickest(model, digits, times > 2 or stops, across)

    series, order = None, 0
    if method == "taylor":
        if graph.kinks:
            raise InputError(
                f"method='taylor' needs analytic functions, but {min(graph.kinks)} has a kink or "
                "a jump; use 'auto' or 'dopri5'."
            )
        field, series = taylor_tapes(graph, kind)
        order = taylor_order(digits)
    else:
        field = (across_tape if across else stages_tape)(graph, kind)

    lift = None
    if isinstance(model, Embedding):
        lift = tape_of(model._lifting.guarded_relift if relift else model._lifting.relift, kind)
    return Stepping(field, lift, series, order, across, relift, METHODS.index(method))
