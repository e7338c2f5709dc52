"""A field that slides along a jump which pushes from both sides, as Filippov defines it.

At the start of a step, a point a few tolerances ahead shows whether a boundary lies just there. If
the field beyond it pushes back, the step follows the blend of the two fields that stays on it.
"""

from . import nodes
from .autodiff import jvp
from .branches import Locked
from .graph import Graph
from .nodes import Node

# How far ahead it looks, in tolerances.
_REACH = 4
_HUGE = 1e300


def _is_upper(thresholds: Node) -> Node:
    return (-thresholds).map("step")


def _lock(boundaries: Node) -> Node:
    return boundaries.map("step").map("where", -_HUGE, _HUGE)


def _quiet(thresholds: Node) -> Node:
    """A boundary that agrees with its lock, and so is no event."""
    return 2 * _is_upper(thresholds) - 1


def _choice(flag: Node, a: Node, b: Node) -> Node:
    return nodes.spread(flag, a.size).map("where", a, b)


def sliding(plain: Locked, rtol: float, atol: float) -> Locked:
    """Its thresholds lock this side, the far side, the boundaries between, and whether it slides.

    Where they are zero, its boundaries give the locks. Otherwise they show the end of the slide,
    a drift off the jump, and any other kink on either side.
    """
    field, x = plain.graph, plain.graph.state
    edges = field.giving(boundaries=nodes.concatenate(*plain.boundaries))
    count = edges.result.size
    thresholds = nodes.argument(3 * count + 1, "input", "thresholds")
    near, far, ahead = (thresholds[k * count : (k + 1) * count] for k in range(3))
    slides, is_start = _is_upper(thresholds[-1]), thresholds[-1].map("equal", 0)
    velocity, here = field(thresholds=near), edges(thresholds=near)
    approach = jvp(here, {x: velocity})

    def beyond(locks: Node, crossed: Node) -> tuple[Node, Node, Node, Node]:
        """The far field, its rates at the boundaries, and each side's speed towards the jump."""
        other = field(thresholds=locks)
        retreat = jvp(here, {x: other})
        speeds = (nodes.row_sums(crossed.map("masked_multiply", r)) for r in (approach, -retreat))
        return other, retreat, next(speeds), next(speeds)

    crossed = _is_upper(ahead) - _is_upper(near)
    other, _, push, push_back = beyond(far, crossed)
    share = push / slides.map("where", push + push_back, 1)
    blended = _choice(slides, velocity + nodes.spread(share, x.size) * (other - velocity), velocity)

    # By logarithms, since the integrator would take a quotient near zero for a pole.
    paces = (velocity.map("abs") + 1 / _HUGE).map("floored_log")
    paces -= (rtol * x.map("abs") + max(atol, 1 / _HUGE)).map("floored_log")
    time = _REACH * (-nodes.fold("maximum", paces)).map("minimum", 200).map("exp")
    probe = x + nodes.spread(time, x.size) * velocity
    there = edges(state=probe, thresholds=near.like(0))
    between = edges(state=probe, thresholds=_lock(here))
    locks = _choice(is_start, _lock(there), far)
    crossed = _choice(is_start, between.map("step") - here.map("step"), crossed)
    _, retreat, push, push_back = beyond(locks, crossed)

    is_on = nodes.spread(slides, count) * crossed
    band = nodes.spread(2 * time, count) * (approach.map("abs") + retreat.map("abs"))
    within = is_on.map("where", band * band - here * here, 1) * _quiet(ahead)
    of_far = _choice(slides, is_on.map("where", _quiet(far), edges(thresholds=locks)), _quiet(far))
    boundaries = [
        is_on.map("where", _quiet(near), here),
        _choice(is_start, there, of_far),
        _choice(is_start, between, within),
        (is_start + slides).map("where", push.map("minimum", push_back), -1),
    ]
    return Locked(Graph([x, field.input, thresholds], velocity=blended), boundaries, True)
