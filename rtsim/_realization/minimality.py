"""Minimality, and the transcendence degree that bounds a polynomial system's size."""

from .._models.polynomial import PolynomialSystem
from .exponentials import observed_degree
from .finding import PROBABILISTIC, PROOF, Finding, follows, undecided
from .inquiry import Inquiry
from .observability import algebraically_observable
from .ranks.bounds import ACCESSIBILITY, LIE
from .reachability import algebraically_reachable
from .reduction.plans import is_linear_network
from .reduction.projection import Projection


def trdeg_io(inquiry: Inquiry) -> Finding:
    if inquiry.network:
        return inquiry.network.ask(trdeg_io)
    lie, reach = inquiry.findings[LIE], inquiry.findings[ACCESSIBILITY]
    if lie.value == 0:
        return follows(0, "the output is constant", lie)
    hull = inquiry.rational_hull(inquiry.budget)
    if reach.value != hull.dim:
        return undecided("no method applies: the reachable set is not open in an affine space")
    degree = observed_degree(inquiry.exact_model, hull, inquiry.rng, inquiry.budget)
    cause = "it is the Lie derivatives' rank, with the state and the free exponentials independent"
    is_certain = degree == inquiry.dim and isinstance(inquiry.model, PolynomialSystem)
    return follows(degree, cause, reach, Finding(None, PROOF if is_certain else PROBABILISTIC, ""))


def _is_reducible(inquiry: Inquiry) -> Finding:
    if (plan := inquiry.plan) is None:
        return undecided("reduce does not take this kind of model")
    if plan.dim == inquiry.dim:
        return follows(False, "reduce finds no smaller model")
    basis = PROBABILISTIC if isinstance(plan, Projection) else PROOF
    return Finding(
        True, basis, f"reduce gives a model of dimension {plan.dim} with the same outputs"
    )


def minimal(inquiry: Inquiry) -> Finding:
    if inquiry.is_full(LIE):
        cause = "lie_rank is full, so no analytic system with these outputs is smaller (Fliess)"
        return follows(True, cause, inquiry.findings[LIE])
    if (reducible := inquiry.ask(_is_reducible)).value:
        return reducible._replace(value=False)
    if isinstance(inquiry.model, PolynomialSystem):
        if (degree := inquiry.ask(trdeg_io)).value == inquiry.dim:
            cause = "trdeg_io is its dimension, so no polynomial system is smaller"
            return follows(True, cause, degree)
        reached = inquiry.ask(algebraically_reachable)
        if reached.value and (seen := inquiry.ask(algebraically_observable)).value:
            cause = "being algebraically reachable and observable, it is a least polynomial system"
            return follows(True, cause, reached, seen)
    return undecided(f"lie_rank is not full, which refutes nothing, and {reducible.cause}")


def sigma_minimal(inquiry: Inquiry) -> Finding:
    found, low = inquiry.ask(minimal), inquiry.bounds[LIE][0]
    if found.value is not None or isinstance(inquiry.model, PolynomialSystem):
        return found
    if low > inquiry.dim - getattr(inquiry.model, "_PARTS", 1):
        premise = inquiry.findings[LIE]
        return follows(
            premise.value and True, "one cell fewer has fewer states than lie_rank", premise
        )
    if low and is_linear_network(inquiry.model) and inquiry.ask(_is_reducible).value is False:
        return Finding(True, PROBABILISTIC, "Kalman's decomposition leaves all of its states")
    return found
