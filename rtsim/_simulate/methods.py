"""Choose how to step: the method, its order, and the layout of members in lanes."""

import math
import os
from typing import NamedTuple

from .._engine import _kernels
from .._engine.across import across_tape
from .._engine.series import MOST_ORDER, taylor_tapes
from .._engine.tape import stages_tape, tape_of
from .._errors import InputError
from .._models.base import Continuous
from .._models.embedding import Embedding
from .._models.polynomial import PolynomialSystem

METHODS = ("dopri5", "vern8", "taylor")  # rt_method in csrc/rtsim.h
_NARROW_LANES = 8


class Stepping(NamedTuple):
    """The first arguments of an Integrator."""

    field: _kernels.Tape
    lift: _kernels.Tape | None
    series: _kernels.Tape | None
    most_order: int
    across: bool
    relift: bool
    method: int


def _quickest(model: Continuous, digits: float) -> str:
    if model._field.kinks or digits < 3.5:
        return "dopri5"
    return "vern8"


def choose_stepping(
    model: Continuous, method: str, rtol: float, atol: float, members: int, relift: bool
) -> Stepping:
    graph, digits = model._field, -math.log10(max(rtol, atol))
    kind = os.environ.get("KIND") or ("narrow" if members <= _NARROW_LANES else "ode")
    if method == "auto":
        method = _quickest(model, digits)

    series, order, across = None, 0, False
    if method == "taylor":
        if graph.kinks:
            raise InputError(
                f"method='taylor' needs analytic activations, but {min(graph.kinks)} has a kink; "
                "use 'auto' or 'dopri5'."
            )
        field, series = taylor_tapes(graph, kind)
        order = min(MOST_ORDER, max(6, round(float(os.environ.get("AL", 1.4)) * digits + float(os.environ.get("BE", 4)))))
    else:
        across = members == 1 and not isinstance(model, PolynomialSystem)
        field = (across_tape if across else stages_tape)(graph, kind)

    lift = None
    if isinstance(model, Embedding):
        lift = tape_of(model._lifting.guarded_relift if relift else model._lifting.relift, kind)
    return Stepping(field, lift, series, order, across, relift, METHODS.index(method))
