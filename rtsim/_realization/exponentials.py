"""Count the activations that are algebraically independent, and name what the count assumes.

By Risch's structure theorem, exp(a) is algebraic over the state and the other exponentials exactly
when a is, up to a constant, a rational combination of their arguments.
"""

import numpy as np

from .._algebras.modular import Residues, zeros
from .._graph.nodes import Node
from .ranks.budget import Budget, Overrun
from .ranks.model_on_alphabet import Hull, ModelOnAlphabet
from .ranks.search import Search
from .ranks.spans import Span
from .ranks.system import LetterSystem
from .ranks.tower import MOST_DEPTH, Tower, depth_of, discriminant, radicands


def _exponentials(system: LetterSystem) -> list[Node]:
    return [node for node, function in system.functions.items() if discriminant(function)]


def _arguments(system: LetterSystem, tower: Tower, point: Residues, input: Residues) -> Residues:
    values = tower.values(system.with_slopes, point, input)
    return np.concatenate([zeros(0), *(values[n.sources[0]][0] for n in _exponentials(system))])


def generic_assumptions(system: LetterSystem) -> frozenset[str]:
    opaque = [row for row in system.functions.values() if discriminant(row) is None]
    is_network_like = [row.is_activation or row.name in ("normal_cdf", "erf") for row in opaque]
    needed = {
        "that activations with no addition theorem obey no relation but their symmetry": any(
            is_network_like
        ),
        "that the values of roots, logarithms and arctangents may be taken as free": not all(
            is_network_like
        ),
        f"that activations nested more than {MOST_DEPTH} deep are independent": depth_of(system)
        > MOST_DEPTH,
    }
    return frozenset(assumption for assumption, is_needed in needed.items() if is_needed)


def assumptions_at_start(exact_model: ModelOnAlphabet, rng: np.random.Generator) -> frozenset[str]:
    system, towers = exact_model.system, (exact_model.tower, exact_model.tower.redrawn(rng))
    input = exact_model.tower.random(rng, system.input.size)
    one, other = (_arguments(system, tower, exact_model.start(tower), input) for tower in towers)
    return generic_assumptions(system) | frozenset(
        ["Schanuel's conjecture"] * bool((one != other).any())
    )


def argument_moves(
    exact_model: ModelOnAlphabet, hull: Hull, rng: np.random.Generator, budget: Budget
) -> Span:
    """The rational span of how the exponentials' arguments differ between points of `hull`."""
    system, field = exact_model.system, exact_model.tower.field
    if generic_assumptions(system) or len(radicands(system.functions.values())) > 1:
        raise Overrun("no method applies to these activations")
    span = Span(field, sum(node.size for node in _exponentials(system)))
    while True:
        budget.check()
        tower, points = exact_model.tower.redrawn(rng), [hull.random_point(rng) for _ in range(2)]
        inputs = [tower.random(rng, system.input.size) for _ in range(1 + bool(system.input.size))]
        moves = np.array(
            [field.subtract(*(_arguments(system, tower, x, u) for x in points)) for u in inputs]
        )
        if (moves != moves[0]).any():
            raise Overrun("each further input brings new exponentials, so it needs an alphabet")
        if not span.add(moves[:1]):
            return span


def observed_degree(
    exact_model: ModelOnAlphabet, hull: Hull, rng: np.random.Generator, budget: Budget
) -> int:
    """The transcendence degree of the output's Lie derivatives, as functions on `hull`.

    It is their rank along tangents that vary the state and each free exponential separately.
    """
    moves, along = (
        argument_moves(exact_model, hull, rng, budget).basis.T,
        hull.directions[0].basis.T,
    )
    directions = np.hstack([along, zeros(exact_model.dim, moves.shape[1])])
    moves = np.hstack([zeros(len(moves), hull.dim), moves])
    layers = _exponentials(exact_model.system)
    ends = np.cumsum([node.size for node in layers], dtype=int)
    shifts = dict(zip(layers, np.split(moves, ends), strict=False))
    search = Search(exact_model, hull.random_point(rng), rng, directions, shifts)
    return search.settle({"observed": directions.shape[1]}, budget).spans["observed"].rank
