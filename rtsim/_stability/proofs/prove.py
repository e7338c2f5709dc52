"""Try each method of proof, the cheapest first."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from .boxed_model import BoxedModel
from .certificate import SKELETONS, Certificate, OnSkeleton, Proof, conclusions
from .comparison import comparison_system
from .cover import Piecewise
from .drift import Verified, moment_bound
from .exponential import scale_explodes
from .first_order import least_bounds
from .gates import Gated
from .inequality import matrix_inequality
from .linear import linear_test
from .norms import bounded_networks, norm_products
from .piecewise import branch_and_bound
from .relaxation import Relaxation
from .skeleton import Obstacle, Skeleton
from .sublevel import sublevel_bound

# Up to here, boxes cost less than a matrix inequality.
_FEW_STATES = 4
# Up to here the solver is quick. Once boundedness is proved, contraction is worth no more.
_SMALL_SIDE = 40
_ROOM = 1e-9


class _Unbounded(Exception):
    """A method has proved the opposite."""


class _Attempt(NamedTuple):
    name: str
    search: Callable[[], list[Proof]]
    # What it may add once boundedness is proved: "contraction", a better "bound", or nothing.
    adds: str = ""


class _Searches:
    def __init__(self, boxed: BoxedModel, proofs: Sequence[Proof] = ()) -> None:
        self.boxed, self.proofs = boxed, list(proofs)

    def skeleton(self, kind: str) -> Skeleton:
        return self.boxed.derived(SKELETONS[kind])

    def by_function(
        self, kind: str, search: Callable[[Skeleton], Sequence[Verified]]
    ) -> list[Proof]:
        found = search(skeleton := self.skeleton(kind))
        if any(V.rate >= 1 and V.is_negative_somewhere() for V, _ in found):
            raise _Unbounded
        bounds = [(V, moment_bound(skeleton, V.rate, envelope)) for V, envelope in found]
        if not (
            proofs := [Proof(OnSkeleton(kind, V), bound) for V, bound in bounds if bound < inf]
        ):
            raise Obstacle("its function gives no finite bound")
        return proofs

    def by_comparison(self, kind: str) -> list[Proof]:
        claim = OnSkeleton(kind, found := comparison_system(self.skeleton(kind)))
        return [Proof(claim, found.bound)]

    def by_gates(self) -> list[Proof]:
        return [Proof(Gated(), Gated().moment_bound(self.boxed))]

    def by_sublevel(self) -> list[Proof]:
        for claim, _ in self.proofs:
            if isinstance(claim, OnSkeleton) and isinstance(claim.function, Piecewise):
                to_beat = min(proof.bound for proof in self.proofs)
                found = sublevel_bound(self.boxed, claim.function, to_beat)
                return [Proof(found, found.bound)]
        raise Obstacle

    def by_dissipation(self) -> list[Proof]:
        # Where only gates hold a model, a shut gate leaves no quadratic function room to fall.
        if self.proofs and isinstance(self.proofs[0].claim, Gated):
            raise Obstacle
        claims = least_bounds(relaxation := Relaxation(self.boxed), is_needed=not self.proofs)
        proofs = (Proof(claim, claim.bound_for(relaxation)) for claim in claims)
        return [next(proof for proof in proofs if proof.bound < inf)]

    def is_small(self, kind: str) -> bool:
        try:
            return self.skeleton(kind).side <= _SMALL_SIDE
        except Obstacle:
            return True


def _attempts(searches: _Searches) -> list[_Attempt]:
    def on(kind: str, name: str, search: Callable[[Skeleton], Sequence[Verified]]) -> _Attempt:
        is_worthwhile = kind == "differences" and (
            search is not matrix_inequality or searches.is_small(kind)
        )
        return _Attempt(
            name, partial(searches.by_function, kind, search), "contraction" * is_worthwhile
        )

    kinds, steps = ("differences", "far field"), not searches.boxed.is_flow
    simple = [
        *[on("far field", "bounded networks", bounded_networks)] * steps,
        *[on(kind, "the linear test", linear_test) for kind in kinds],
        *[on(kind, "norm products", norm_products) for kind in kinds] * steps,
        _Attempt("a comparison system", partial(searches.by_comparison, kinds[0]), "contraction"),
        _Attempt("a comparison system", partial(searches.by_comparison, kinds[1])),
        _Attempt("convex gates", searches.by_gates, "bound"),
    ]
    by_solver = [
        on("differences", "the slope inequality", matrix_inequality),
        on("far field", "the far-field inequality", matrix_inequality),
    ]
    by_gradients = [_Attempt("the dissipation inequality", searches.by_dissipation, "bound")]
    boxes = [on("gated far field", "branch and bound", branch_and_bound)] * steps
    is_small = all(map(searches.is_small, kinds))
    quadratic = by_solver + by_gradients if is_small else by_gradients + by_solver
    is_flat = searches.boxed.dim <= _FEW_STATES
    last = _Attempt("branch and bound", searches.by_sublevel, "bound")
    return [*simple, *(boxes + quadratic if is_flat else quadratic + boxes), last]


def _explained(obstacles: dict[str, Obstacle]) -> tuple[str, ...]:
    by_cause: dict[str, list[str]] = {}
    for name, obstacle in obstacles.items():
        by_cause.setdefault(obstacle.cause, []).append(name)
    return tuple(f"{', '.join(names)}: {cause}" for cause, names in by_cause.items())


@np.errstate(all="ignore")
def prove(boxed: BoxedModel) -> Certificate:
    """It leaves the methods that could only lower the bound to `sharpened`."""
    without_proof = partial(Certificate, False, None, inf, inf, None, _boxed=boxed)
    if scale_explodes(boxed):
        reason = "The scale grows exponentially, so E|x|^2 is infinite by the third step."
        return without_proof(True, reason, _explodes=True)
    searches = _Searches(boxed)
    proofs = searches.proofs
    obstacles: dict[str, Obstacle] = {}
    method, postponed = None, []
    for place, (name, search, adds) in enumerate(_attempts(searches)):
        if proofs and (adds != "contraction" or any(proof.contracts for proof in proofs)):
            postponed += [place] * (adds == "bound")
            continue
        try:
            proofs += search()
            method = method or name
        except _Unbounded:
            return without_proof(True, f"E|x|^2 is unbounded from a distant start, by {name}.")
        except Obstacle as obstacle:
            obstacles |= {name: obstacle} if obstacle.cause else {}
        except np.linalg.LinAlgError:
            obstacles[name] = Obstacle("the model's numbers are too badly scaled")
    if not proofs:
        suspects = [o.suspects for o in obstacles.values() if o.suspects is not None]
        lines = _explained(obstacles)
        reason = "\n  ".join(["No method gave a proof.", *lines])
        return without_proof(False, reason, _obstacles=lines, _suspects=suspects)
    reason = f"E|x|^2 stays bounded from every start, by {method}."
    found = conclusions(proofs, boxed, _ROOM)
    return Certificate(True, method, *found, False, reason, boxed, proofs, _postponed=postponed)


@np.errstate(all="ignore")
def sharpened(certificate: Certificate) -> Certificate:
    """With the lowest bound that any method finds."""
    if not certificate._postponed:
        return certificate
    searches = _Searches(certificate._boxed, certificate._proofs)
    attempts, proofs = _attempts(searches), searches.proofs
    for place in certificate._postponed:
        with suppress(Obstacle, np.linalg.LinAlgError):
            proofs += attempts[place].search()
    rate, bound, _ = conclusions(proofs, searches.boxed, _ROOM)
    return replace(certificate, rate=rate, moment_bound=bound, _proofs=proofs, _postponed=[])
