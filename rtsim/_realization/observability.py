"""The four kinds of observability."""

import contextlib

import numpy as np

from .._algebras.modular import Residues, identity
from .._graph.functions import function_of
from .._models.embedding import Embedding
from .._models.network import Network
from .._models.odernn import ODERNN
from .._models.polynomial import PolynomialSystem
from . import algebra
from .finding import PROBABILISTIC, Finding, follows, undecided
from .inquiry import Inquiry
from .ranks.bounds import AT_START, GENERIC
from .ranks.budget import Overrun
from .ranks.flow import Flow
from .ranks.model_on_alphabet import Hull
from .ranks.search import Search
from .ranks.spans import Span

_DIRECTIONS_TRIED, _LETTERS_TRIED = 4, 2


def semi_algebraically_observable(inquiry: Inquiry) -> Finding:
    return inquiry.by_rank(
        GENERIC,
        "the output's Lie derivatives have full rank at a generic state",
        "near a generic state, a manifold of states gives the same outputs",
    )


def _linearly_observable(inquiry: Inquiry) -> Finding:
    """True where the state is an affine function of the output and its derivatives."""
    exact_model, rng = inquiry.exact_model, inquiry.rng
    system, tower = exact_model.system, exact_model.tower
    if system.is_affine(system.graph.result):
        cause = "it is linear, and the Lie derivatives' gradients are constant and span the space"
        return follows(True, cause, inquiry.findings[GENERIC])
    if system.is_affine(system.output) and system.output.size >= inquiry.dim:
        flow = Flow(
            system, tower, exact_model.start(tower), identity(inquiry.dim), 1, rng, inquiry.budget
        )
        flow.advance()
        if Span.of(tower.field, flow.tangent(system.output)).rank == inquiry.dim:
            return follows(True, "the output is an invertible affine function of the state")
    return undecided("it is not linear")


def _has_distinct_neurons(inquiry: Inquiry) -> bool:
    """Whether some input tells the activations of all neurons apart, whatever the state."""
    net = inquiry.model
    if not isinstance(net, ODERNN) or inquiry.letters is not None:
        return False
    rows = set(map(tuple, np.vstack([net.B, -net.B]).tolist()))
    return function_of(net.activation).name in ("tanh", "sigmoid") and len(rows) == 2 * net.dim


def _blind_dimension(inquiry: Inquiry, point: Residues, direction: Residues) -> int | None:
    """That of an invariant space through a point, if the system on it has a short generic rank."""
    exact_model, rng = inquiry.exact_model, inquiry.rng
    hull = Hull(exact_model.tower, point)
    hull.add(np.array([[direction]] * len(point)))
    if exact_model.invariant(hull, inquiry.budget).dim == inquiry.dim:
        return None
    search = Search(exact_model, hull.random_point(rng), rng, hull.directions[0].basis.T)
    seen = search.settle({"observed": hull.dim}, inquiry.budget).spans["observed"].rank
    return hull.dim if seen < hull.dim else None


def _has_blind_space(inquiry: Inquiry) -> Finding:
    """Look where the rank is likeliest to fall. Only coordinates are the same at every level."""
    exact_model, rng = inquiry.exact_model, inquiry.rng
    start = exact_model.start(exact_model.tower)
    points = {"the origin": 0 * start} | ({} if inquiry.is_full(AT_START) else {"the start": start})
    if inquiry.network:
        points["the state of all ones"] = 0 * start + np.uint64(1)
    for name, point in reversed(points.items()):
        search = Search(exact_model, point, rng).settle({"observed": inquiry.dim}, inquiry.budget)
        unseen = search.spans["observed"].kernel()
        unseen = unseen[(np.count_nonzero(unseen, axis=1) == 1) | (len(point) == 1)]
        for direction in [0 * start[0], *unseen[:_DIRECTIONS_TRIED]]:
            if dim := _blind_dimension(inquiry, point, direction):
                cause = (
                    f"within an invariant affine space of dimension {dim} through {name}, a "
                    "manifold of states gives the same outputs"
                )
                return Finding(True, PROBABILISTIC, cause)
    return undecided("none was found")


def _by_ranks(inquiry: Inquiry) -> Finding:
    """What settles observability and weak observability alike."""
    if not (generic := inquiry.ask(semi_algebraically_observable)).value:
        return generic
    if (linear := inquiry.ask(_linearly_observable)).value:
        return linear
    if _has_distinct_neurons(inquiry):
        cause = (
            "the generic rank is full, and B's rows are distinct up to sign and not 0 (Albertini "
            "and Sontag)"
        )
        return follows(True, cause, generic)
    if (blind := inquiry.ask(_has_blind_space)).value:
        return blind._replace(value=False)
    return undecided("the rank is full at a generic state")


def _of_network(inquiry: Inquiry, net: Network) -> Finding:
    """What a few letters tell apart, all do."""
    letters = inquiry.letters
    if letters is None:
        letters = net._units.users_input(np.arange(_LETTERS_TRIED)[:, None] * np.ones(net._inputs))
    if inquiry.by_algebra(algebra.tells_states_apart, Embedding(net, letters[:_LETTERS_TRIED])):
        return follows(True, "by a Gröbner basis, two states with the same outputs are equal")
    return undecided("the rank is full at a generic state, which says nothing of the others")


def observable(inquiry: Inquiry) -> Finding:
    if (found := inquiry.ask(_by_ranks)).value is not None or not inquiry.is_full(GENERIC):
        return found
    if isinstance(inquiry.model, Network):
        return _of_network(inquiry, inquiry.model)
    pairs = inquiry.by_algebra(algebra.confusion_of, inquiry.model, inquiry.letters)
    if pairs.are_equal:
        return follows(True, "by a Gröbner basis, two states with the same outputs are equal")
    if pairs.witness:
        return follows(False, "the states {} and {} give the same outputs".format(*pairs.witness))
    return undecided("no two real states with the same outputs were found, nor ruled out")


def weakly_observable(inquiry: Inquiry) -> Finding:
    if (found := inquiry.ask(_by_ranks)).value is not None or not inquiry.is_full(GENERIC):
        return found
    if (premise := inquiry.ask(observable)).value:
        return follows(True, "it is observable", premise)
    if isinstance(inquiry.model, Network):
        return premise
    if inquiry.by_algebra(algebra.confusion_of, inquiry.model, inquiry.letters).are_finitely_many:
        return follows(True, "by a Gröbner basis, finitely many states share a state's outputs")
    return undecided("the rank is full at a generic state, which says nothing of the others")


def algebraically_observable(inquiry: Inquiry) -> Finding:
    for rank in (GENERIC, AT_START):
        if inquiry.is_short(rank):
            return inquiry.by_rank(rank, "", "the state is no smooth function of the derivatives")
    if inquiry.is_full(GENERIC) and (linear := inquiry.ask(_linearly_observable)).value:
        return linear
    if (premise := inquiry.ask(observable)).value is False:
        return follows(False, "it is not observable", premise)
    model, letters = inquiry.model, inquiry.letters
    if not isinstance(model, PolynomialSystem):
        return undecided("its Lie derivatives are not polynomials; see .embedding")
    with contextlib.suppress(Overrun):
        if inquiry.by_algebra(algebra.confusion_of, model, letters).is_proper:
            return follows(False, "by a Gröbner basis, the outputs do not fix a complex state")
    if inquiry.by_algebra(algebra.generates_every_state, model, letters):
        return follows(True, "each state is a polynomial in the output's Lie derivatives")
    return follows(False, "the observation algebra is finitely generated, and lacks a state")
