"""Questions that Gröbner bases answer for small systems. Each runs in a process of its own."""

import contextlib
import math
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from flint import fmpq_mpoly_ctx, nmod_poly

from .._algebras.modular import residues, zeros
from .._algebras.rational import rationals
from .._graph.nodes import Map
from .._models.embedding import Embedding
from .._models.polynomial import PolynomialSystem
from .._validation import Floats
from .ideals import Ideal, Polynomial, expanded, fields_and_output, lie_derivatives, ring_of, whole
from .ranks.budget import Budget, Overrun
from .ranks.flow import Flow
from .ranks.model_on_alphabet import ModelOnAlphabet
from .ranks.rational import rational_span
from .ranks.spans import Span

_PAIRS_TRIED, _MOST_MONOMIALS, _MOST_DEGREE = 5000, 130, 6


class Confusion(NamedTuple):
    """What is known of the pairs of states that give the same outputs."""

    are_equal: bool
    are_finitely_many: bool
    # Whether some distinct pair exists over the complex numbers, or to first order.
    is_proper: bool = False
    witness: tuple[list[int], list[int]] | None = None


def _on_letters(model: PolynomialSystem, letters: Floats) -> ModelOnAlphabet:
    # The answers are exact, whatever the generator draws.
    return ModelOnAlphabet(model, letters, np.random.default_rng(0))


def _essential(polynomial: Polynomial, nonzero: list[Polynomial]) -> Polynomial:
    """With the same zeros, where none of `nonzero` vanishes."""
    factors = [factor for factor, _ in polynomial.factor()[1] if factor not in nonzero]
    return math.prod(factors, start=polynomial.context().constant(1))


def _witness(ideal: Ideal, n: int) -> tuple[list[int], list[int]] | None:
    """Try small integer states against their mirror images, swaps and neighbours."""
    rng, basis = np.random.default_rng(0), ideal.basis
    for _ in range(_PAIRS_TRIED):
        one, (i, j) = rng.integers(-2, 3, n), rng.integers(n, size=2)
        mirror, swap, neighbour = one * rng.choice([-1, 1], n), one.copy(), one.copy()
        swap[[i, j]], neighbour[[i, j]] = one[[j, i]], rng.integers(-2, 3, 2)
        for other in (mirror, swap, neighbour):
            if (one != other).any() and not any(g(*one.tolist(), *other.tolist()) for g in basis):
                return one.tolist(), other.tolist()
    return None


def confusion_of(model: PolynomialSystem, letters: Floats) -> Confusion:
    """Every polynomial in the ideal vanishes on the pairs, and in the end on no others."""
    n, ring = model.dim, ring_of(2 * model.dim)
    fields, (y, twin) = fields_and_output(_on_letters(model, letters).system, ring, copies=2)
    ideal, gaps = Ideal(ring), [ring.gen(i) - ring.gen(n + i) for i in range(n)]

    def is_finite() -> bool:
        """A leading power of each x makes it integral over its twin's coordinates."""
        leading = np.reshape([g.monomial(0) for g in ideal.basis], (-1, 2 * n)) != 0
        return bool(leading[leading.sum(axis=1) == 1, :n].any(axis=0).all())

    def roots() -> list[Polynomial]:
        return [g for g in gaps if g**4 in ideal] + [_essential(g, []) for g in ideal.basis]

    outputs = [a - b for a, b in zip(y, twin, strict=True)]
    try:
        for _ in ideal.grow(outputs, fields, roots):
            if all(gap in ideal for gap in gaps):
                return Confusion(are_equal=True, are_finitely_many=True)
    except Overrun:
        if not is_finite():
            raise
        return Confusion(are_equal=False, are_finitely_many=True)
    return Confusion(False, is_finite(), is_proper=True, witness=_witness(ideal, n))


def tells_states_apart(embedding: Embedding) -> bool:
    """Whether the outputs fix the network's state; False proves nothing.

    The embedding's ideal also uses that each v is σ(a): σ is monotone, and P(v) is never 0.
    """
    n, ring, lifting = embedding.dim, ring_of(2 * embedding.dim), embedding._lifting
    system, graph = _on_letters(embedding, embedding.alphabet).system, lifting.arguments
    fields, (y, twin) = fields_and_output(system, ring, copies=2)
    a = np.concatenate([expanded(graph, range(k, k + n), ring)[graph.result] for k in (0, n)])
    v = fmpq_mpoly_ctx.get(ring.names(), ring.ordering()).gens()
    facts, nonzero, implications = [one - other for one, other in zip(y, twin, strict=True)], [], []
    for node, places in lifting.layout.items():
        assert isinstance(node, Map)
        # Only an activation with a P is known to be monotone.
        function = node.function
        if function.arity > 1:
            continue
        for i in places.ravel().tolist():
            value_gap, argument_gap = whole([v[i] - v[n + i], a[i] - a[n + i]], ring)
            implications.append((argument_gap, value_gap))
            if not (function.is_activation and function.P):
                continue
            start, *P = rationals(np.array([function.at_zero, *function.P], float))
            if len(P) == 1:
                facts = whole([v[j] - start - P[0] * a[j] for j in (i, n + i)], ring) + facts
            elif sum(c * start**k for k, c in enumerate(P)):
                implications.append((value_gap, argument_gap))
                slopes = whole(
                    [sum(c * v[j] ** k for k, c in enumerate(P)) for j in (i, n + i)], ring
                )
                nonzero += [factor for slope in slopes for factor, _ in slope.factor()[1]]

    def consequences() -> list[Polynomial]:
        implied = [then for given, then in implications if given in ideal]
        return [_essential(g, nonzero) for g in ideal.basis] + implied

    ideal = Ideal(ring)
    gaps = [ring.gen(i) - ring.gen(n + i) for i in range(n - embedding.network.dim, n)]
    return any(all(g in ideal for g in gaps) for _ in ideal.grow(facts, fields, consequences))


def generates_every_state(model: PolynomialSystem, letters: Floats) -> bool:
    """Whether the observation algebra holds each coordinate, by Shannon and Sweedler's test.

    With a tag t for each generator g, a polynomial is in the algebra exactly when its remainder by
    all t - g, with the state eliminated first, has tags alone.
    """
    n, tags = model.dim, 4 * model.dim + 4
    ring = ring_of(n + tags, "lex")
    fields, (pending,) = fields_and_output(_on_letters(model, letters).system, ring)
    ideal, unused, missing = Ideal(ring), list(ring.gens()[n:]), list(ring.gens()[:n])

    def is_member(polynomial: Polynomial) -> bool:
        return all(degree <= 0 for degree in ideal.remainder(polynomial).degrees()[:n])

    while pending and missing:
        if not is_member(generator := pending.pop(0)):
            if not unused:
                raise Overrun(f"its observation algebra needs more than {tags} generators")
            ideal.add(unused.pop(0) - generator)
            pending += lie_derivatives(fields, [generator])
            missing = [x for x in missing if not is_member(x)]
    return not missing


def _relations(model: PolynomialSystem, letters: Floats, monomials: list[Any], rng: Any) -> Span:
    """The combinations of monomials whose series vanish along random paths."""
    exact_model, orders = ModelOnAlphabet(model, letters, rng), 2 * len(monomials)
    field, tower = exact_model.tower.field, exact_model.tower
    span, grew = Span(field, len(monomials)), True
    while grew and span.rank < span.size:
        flow = Flow(
            exact_model.system,
            tower,
            exact_model.start(tower),
            zeros(model.dim, 0),
            orders,
            rng,
            Budget(np.inf),
        )
        for _ in range(orders):
            flow.advance()
        x = [
            nmod_poly(row.tolist(), field.prime) for row in flow.values[exact_model.system.state].T
        ]
        series = [math.prod((x[i] for i in term), start=x[0] ** 0) for term in monomials]
        grew = span.add(residues([[int(path[k]) for path in series] for k in range(orders)])) > 0
    return Span.of(field, span.kernel())


def vanishing_polynomial(model: PolynomialSystem, letters: Floats) -> str | None:
    """One that is zero on every reachable state. Series suggest it, and its ideal proves it."""
    n, ring, rng = model.dim, ring_of(model.dim), np.random.default_rng(0)
    fields, _ = fields_and_output(_on_letters(model, letters).system, ring)
    rational, start = fmpq_mpoly_ctx.get(ring.names(), ring.ordering()), rationals(model.x0)
    monomials: list[Any] = [()]
    for degree in range(1, _MOST_DEGREE + 1):
        monomials += combinations_with_replacement(range(n), degree)
        if len(monomials) > _MOST_MONOMIALS:
            break
        rows = rational_span(
            partial(_relations, model, letters, monomials, rng), Budget(np.inf)
        ).rows
        powers = [tuple(term.count(i) for i in range(n)) for term in monomials]
        for row in rows:
            (guess,) = whole([rational.from_dict(dict(zip(powers, row, strict=True)))], ring)
            with contextlib.suppress(Overrun):
                generators = Ideal(ring).grow([guess], fields)
                if not any(rational.from_dict(g.to_dict())(*start) for g in generators):
                    return str(guess)
    return None
