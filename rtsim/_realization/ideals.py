"""A small polynomial system with integer coefficients, and ideals that its fields keep."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq_mpoly_ctx, fmpz_mpoly_ctx, fmpz_mpoly_vec

from .._algebras.rational import rationals
from .._graph import nodes
from .._graph.graph import Algebra, Graph
from .._graph.nodes import Node
from .._validation import is_sparse
from .ranks.budget import Overrun
from .ranks.system import LetterSystem

# A polynomial of python-flint, whose annotations are incomplete.
Polynomial: TypeAlias = Any
Field = list[Polynomial]
# Members of a basis, terms of a member, and bits of a coefficient. Past these it rarely ends.
_LIMITS = (120, 1500, 4000)


def ring_of(variables: int, order: str = "degrevlex") -> Any:
    return fmpz_mpoly_ctx.get(("x", variables), order)


class _Polynomials(Algebra[Any]):
    description = "polynomial algebra"

    def __init__(self, ring: Any) -> None:
        self.ring = fmpq_mpoly_ctx.get(ring.names(), ring.ordering())

    def constant(self, node: nodes.Constant) -> Any:
        return _vector(map(self.ring.constant, rationals(node.values)))

    def affine(self, node: nodes.Affine, x: Any) -> Any:
        dense = node.weight.toarray() if is_sparse(node.weight) else node.weight
        return self.constant(nodes.constant(node.bias)) + rationals(dense) @ x


def expanded(graph: Graph, places: range, ring: Any) -> dict[Node, Any]:
    """Each node as rational polynomials, with the ring's variables at `places` for the state."""
    algebra = _Polynomials(ring)
    return graph.values(algebra, state=_vector(map(algebra.ring.gen, places)))


def _vector(polynomials: Iterable[Polynomial]) -> Any:
    return np.fromiter(polynomials, object)


def whole(polynomials: Iterable[Polynomial], ring: Any) -> list[Polynomial]:
    """All times one number, which clears their denominators."""
    terms = [polynomial.to_dict() for polynomial in polynomials]
    factor = math.lcm(*(int(value.q) for part in terms for value in part.values()))
    return [
        ring.from_dict({key: (value * factor).p for key, value in part.items()}) for part in terms
    ]


def fields_and_output(
    system: LetterSystem, ring: Any, copies: int = 1
) -> tuple[list[Field], list[Any]]:
    """For copies of the system side by side: each letter's field, and each copy's outputs.

    Scaling a field or an output changes no ideal and no algebra that is formed from them.
    """
    n = system.dim
    values = [expanded(system.graph, range(k * n, (k + 1) * n), ring) for k in range(copies)]
    fields = [
        whole(np.concatenate([copy[node] for copy in values]), ring) for node in system.fields
    ]
    return fields, [whole(copy[system.output], ring) for copy in values]


def lie_derivatives(fields: list[Field], polynomials: Iterable[Polynomial]) -> list[Polynomial]:
    return [
        sum(polynomial.derivative(i) * rate for i, rate in enumerate(field))
        for polynomial in polynomials
        for field in fields
    ]


class Ideal:
    def __init__(self, ring: Any) -> None:
        self._ring, self._basis = ring, fmpz_mpoly_vec([], ring)

    @property
    def basis(self) -> list[Polynomial]:
        """A Gröbner basis."""
        return list(self._basis)

    def remainder(self, polynomial: Polynomial) -> Polynomial:
        """Up to a factor."""
        return polynomial.reduction_primitive_part(self._basis) if self.basis else polynomial

    def __contains__(self, polynomial: Polynomial) -> bool:
        return bool(self.remainder(polynomial).is_zero())

    def add(self, polynomial: Polynomial) -> None:
        generators: Any = fmpz_mpoly_vec([*self.basis, polynomial], self._ring)
        basis, is_complete = generators.buchberger_naive(limits=_LIMITS)
        if not is_complete:
            raise Overrun("its Gröbner basis outgrew the size that is allowed")
        self._basis = basis.autoreduction()

    def grow(
        self,
        polynomials: list[Polynomial],
        fields: list[Field],
        consequences: Callable[[], list[Polynomial]] = list,
    ) -> Iterator[Polynomial]:
        """Add polynomials and all their Lie derivatives; yields each new generator.

        The `consequences` of what it holds so far go first, since they are simpler.
        """
        pending = list(polynomials)
        while pending:
            if not (new := self.remainder(pending.pop(0))).is_zero():
                self.add(new)
                yield new
                pending = [*consequences(), *pending, *lie_derivatives(fields, [new])]
