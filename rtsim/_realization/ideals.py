"""A small polynomial system with integer coefficients, and ideals that its fields keep."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq_mpoly_ctx, fmpz_mpoly_ctx, fmpz_mpoly_vec

from .._algebras.rational import rationals
from .._graph import nodes
from .._graph.nodes import Graph, Node
from .._validation import is_sparse
from .ranks.budget import Overrun
from .ranks.system import System

# A polynomial of python-flint, whose annotations are incomplete.
Polynomial: TypeAlias = Any
Field = list[Polynomial]
# Members of a basis, terms of a member, and bits of a coefficient. Past these it rarely ends.
_LIMITS = (120, 1500, 4000)


def ring_of(variables: int, order: str = "degrevlex") -> Any:
    return fmpz_mpoly_ctx.get(("x", variables), order)


def expanded(graph: Graph, places: range, ring: Any) -> dict[Node, Any]:
    """Each node as rational polynomials, with the ring's variables at `places` for the state."""
    rational = fmpq_mpoly_ctx.get(ring.names(), ring.ordering())

    def constants(values: Any) -> Any:
        return _vector(map(rational.constant, rationals(values)))

    def rule(node: Node, sources: list[Any]) -> Any:
        match node:
            case nodes.Constant():
                return constants(node.values)
            case nodes.Affine():
                weight: Any = node.weight
                dense = weight.toarray() if is_sparse(weight) else weight
                return constants(node.bias) + rationals(dense) @ sources[0]
            case nodes.Sum():
                return sources[0] + node.sign * sources[1]
            case nodes.Product():
                return sources[0] * sources[1]
            case nodes.Gather():
                return np.concatenate(sources)[node.indices]
        raise NotImplementedError(node)

    return graph.values(rule, _vector(map(rational.gen, places)), _vector([]))


def _vector(polynomials: Iterable[Polynomial]) -> Any:
    return np.fromiter(polynomials, object)


def whole(polynomials: Iterable[Polynomial], ring: Any) -> list[Polynomial]:
    """All times one number, which clears their denominators."""
    terms = [polynomial.to_dict() for polynomial in polynomials]
    factor = math.lcm(*(int(value.q) for own in terms for value in own.values()))
    return [
        ring.from_dict({key: (value * factor).p for key, value in own.items()}) for own in terms
    ]


def fields_and_output(system: System, ring: Any, copies: int = 1) -> tuple[list[Field], list[Any]]:
    """For copies of the system side by side: each letter's field, and each copy's outputs.

    Scaling a field or an output changes no ideal and no algebra that is formed from them.
    """
    n = system.dim
    values = [expanded(system.graph, range(k * n, (k + 1) * n), ring) for k in range(copies)]
    fields = [whole(np.concatenate([own[node] for own in values]), ring) for node in system.fields]
    return fields, [whole(own[system.output], ring) for own in values]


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
