"""Try each method of proof, the cheapest first."""

from collections.abc import Callable
from functools import cache, partial
from math import inf
from typing import NamedTuple

import numpy as np

from .boxed_model import BoxedModel
from .certificate import SKELETONS, Certificate, Proof, conclusions
from .drift import Verified, moment_bound
from .exponential import scale_explodes
from .inequality import matrix_inequality
from .linear import linear_test
from .norms import bounded_networks, norm_products
from .piecewise import branch_and_bound
from .skeleton import Obstacle, Skeleton

# Up to here, boxes cost less than a matrix inequality.
_FEW_STATES = 4
# Once boundedness is proved, contraction is worth only a small inequality.
_SMALL_SIDE = 40
# Lets another machine's rounding confirm a moment bound.
_ROOM = 1 + 1e-9


class _Attempt(NamedTuple):
    name: str
    skeleton: str
    search: Callable[[Skeleton], list[Verified]]


def _attempts(dim: int, convex: bool) -> list[_Attempt]:
    simple = [
        _Attempt("bounded networks", "far field", bounded_networks),
        _Attempt("the linear test", "differences", linear_test),
        _Attempt("the linear test", "far field", linear_test),
        _Attempt("norm products", "differences", norm_products),
        _Attempt("norm products", "far field", norm_products),
    ]
    inequalities = [
        _Attempt("the slope inequality", "differences", matrix_inequality),
        _Attempt("the far-field inequality", "far field", matrix_inequality),
    ]
    boxes = [] if convex else [_Attempt("branch and bound", "gated far field", branch_and_bound)]
    return simple + (boxes + inequalities if dim <= _FEW_STATES else inequalities + boxes)


def _explained(obstacles: dict[str, Obstacle]) -> tuple[str, ...]:
    by_cause: dict[str, list[str]] = {}
    for name, obstacle in obstacles.items():
        by_cause.setdefault(obstacle.cause, []).append(name)
    return tuple(f"{', '.join(names)}: {cause}" for cause, names in by_cause.items())


@np.errstate(all="ignore")
def prove(boxed: BoxedModel, convex: bool = False) -> Certificate:
    """With `convex`, only quadratic Lyapunov functions are tried."""
    without_proof = partial(Certificate, False, None, inf, inf, None, _boxed=boxed)
    if scale_explodes(boxed):
        reason = "The scale grows exponentially, so E|x|^2 is infinite by the third step."
        return without_proof(True, reason, _explodes=True)
    skeleton_of = cache(lambda kind: SKELETONS[kind](boxed))
    proofs: list[Proof] = []
    obstacles: dict[str, Obstacle] = {}
    method = None
    for name, kind, search in _attempts(boxed.model.dim, convex):
        if proofs and (kind != "differences" or proofs[-1].skeleton == kind):
            continue
        try:
            skeleton = skeleton_of(kind)
            if proofs and search is matrix_inequality and skeleton.side > _SMALL_SIDE:
                continue
            found = search(skeleton)
        except Obstacle as obstacle:
            obstacles |= {name: obstacle} if obstacle.cause else {}
            continue
        except np.linalg.LinAlgError:
            obstacles[name] = Obstacle("the model's numbers are too badly scaled")
            continue
        for V, envelope in found:
            if V.rate >= 1 and V.is_negative_somewhere():
                return without_proof(True, f"E|x|^2 is unbounded from a distant start, by {name}.")
            if (bound := _ROOM * moment_bound(skeleton, V.rate, envelope)) < inf:
                proofs.append(Proof(kind, V, bound))
                method = method or name
        if not proofs:
            obstacles[name] = Obstacle("its function gives no finite bound")
    if not proofs:
        suspects = next((o.suspects for o in obstacles.values() if o.suspects is not None), None)
        lines = _explained(obstacles)
        reason = "\n  ".join(["No method gave a proof.", *lines])
        return without_proof(False, reason, _obstacles=lines, _suspects=suspects)
    reason = f"E|x|^2 stays bounded from every start, by {method}."
    return Certificate(True, method, *conclusions(proofs), False, reason, boxed, proofs)
