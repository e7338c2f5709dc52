"""The three kinds of reachability, from the strongest."""

from . import algebra
from .exponentials import argument_moves
from .finding import PROBABILISTIC, Finding, follows, undecided
from .inquiry import Inquiry
from .ranks.bounds import ACCESSIBILITY, SPAN


def _has_equation(inquiry: Inquiry) -> Finding:
    """Whether some polynomial is known to be 0 on a polynomial system's reachable set."""
    is_polynomial = inquiry.letters is not None and not inquiry.exact_model.system.functions
    if is_polynomial and (
        zero := inquiry.by_algebra(algebra.vanishing_polynomial, inquiry.model, inquiry.letters)
    ):
        return follows(True, f"{zero} and all its Lie derivatives are 0 at the start")
    return undecided("it is not known to be accessible, yet no polynomial was found to vanish")


def accessible(inquiry: Inquiry) -> Finding:
    found = inquiry.by_rank(
        ACCESSIBILITY,
        "the fields' brackets span the space at the start (Sussmann and Jurdjevic)",
        "the reachable set lies in a manifold of lower dimension",
    )
    if found.value is None and not inquiry.network and inquiry.ask(_has_equation).value:
        return inquiry.ask(_has_equation)._replace(value=False)
    return found


def span_reachable(inquiry: Inquiry) -> Finding:
    return inquiry.by_rank(
        SPAN, "the reachable states span the space", "a linear function is 0 on the reachable set"
    )


def _of_lift(inquiry: Inquiry, network: Inquiry) -> Finding:
    whole = network.rational_hull(inquiry.budget)
    free = whole.dim + argument_moves(network.exact_model, whole, inquiry.rng, inquiry.budget).rank
    if free < inquiry.dim:
        cause = f"addition theorems leave at most {free} of its {inquiry.dim} states independent"
        return Finding(False, PROBABILISTIC, cause)
    if (premise := network.ask(accessible)).value:
        cause = "the network is accessible, and its states and activations are independent (Risch)"
        return follows(True, cause, premise)
    return undecided("the network is not accessible, and no addition theorem relates the states")


def algebraically_reachable(inquiry: Inquiry) -> Finding:
    if (premise := inquiry.ask(accessible)).value:
        return follows(True, "it is accessible, and no polynomial is 0 on an open set", premise)
    if (premise := inquiry.ask(span_reachable)).value is False:
        return follows(False, "a linear function is 0 on the reachable set", premise)
    if (dim := inquiry.exact_model.hull(inquiry.budget).dim) < inquiry.dim:
        return Finding(
            False, PROBABILISTIC, f"its paths keep to an affine space of dimension {dim}"
        )
    if inquiry.network:
        return _of_lift(inquiry, inquiry.network)
    equation = inquiry.ask(_has_equation)
    return equation._replace(value=False) if equation.value else equation
