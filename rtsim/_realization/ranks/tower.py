"""Values of functions modulo primes, with the algebraic relations that the true values have.

Each prime of the tower divides the one above it, less 1, and a number has a residue at each level.
exp(a) is a fixed element of that order, raised to a's residue one level down. So exp(a + b) is
exp(a) exp(b), and every addition theorem follows.
"""

import copy
import hashlib
import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import cache
from itertools import pairwise

import numpy as np

from ..._algebras.modular import Field, Residues, Values, residues
from ..._graph.activations import is_odd_about
from ..._graph.functions import Function
from ..._graph.graph import Graph
from ..._graph.nodes import Map, Node
from ..._validation import Floats
from .budget import Overrun
from .system import LetterSystem

# Each level's prime is about 7 bits shorter than the one above.
MOST_DEPTH, _TOP_BITS, _STEP_BITS = 4, 61, 7


@cache
def discriminant(function: Function) -> Fraction | None:
    """For a P of degree 1 or 2, the d for which σ is a Möbius function of exp(a √d)."""
    if not 0 < len(function.P) <= 3:
        return None
    c0, c1, c2 = map(Fraction, (*function.P, 0, 0)[:3])
    return c1 * c1 - 4 * c0 * c2


def _rational_root(square: Fraction) -> Fraction | None:
    root = Fraction(math.isqrt(abs(square.numerator)), math.isqrt(square.denominator))
    return root if root * root == square else None


def radicands(functions: Iterable[Function]) -> list[Fraction]:
    """Discriminants of which every other is a rational square's multiple."""
    found: list[Fraction] = []
    for d in filter(None, map(discriminant, functions)):
        if not any(_rational_root(d / known) for known in found):
            found.append(d)
    return found


def depth_of(system: LetterSystem) -> int:
    """How deeply exponentials nest."""

    def rule(node: Node, sources: list[int]) -> int:
        is_exponential = node in system.functions and discriminant(system.functions[node])
        return max(sources, default=0) + bool(is_exponential)

    return system.with_slopes.interpret(rule)


def _inverse(number: int, prime: int) -> int:
    if not number % prime:
        raise Overrun("a function has a pole at a state that it needs")
    return pow(number, -1, prime)


def _draw_primes(depth: int, squares: list[Fraction], rng: np.random.Generator) -> list[int]:
    """The largest first; modulo each, the `squares` have roots."""
    from flint import fmpz

    def suits(number: int) -> bool:
        return bool(fmpz(number).is_prime()) and all(
            fmpz(square.numerator * square.denominator).jacobi(number) == 1 for square in squares
        )

    while True:
        limit = 2 ** (_TOP_BITS - _STEP_BITS * depth)
        primes = list(filter(suits, [int(rng.integers(limit // 2, limit)) | 1]))
        while 0 < len(primes) <= depth:
            limit <<= _STEP_BITS
            candidates = range(2 * primes[0] + 1, limit, 2 * primes[0])[::-1]
            above = next(filter(suits, candidates), None)
            primes = [above, *primes] if above else []
        if primes:
            return primes


class Tower:
    """A point has a row of residues for each level; the first alone serves a polynomial."""

    def __init__(self, system: LetterSystem, rng: np.random.Generator) -> None:
        self._radicands = radicands(system.functions.values())
        primes = _draw_primes(min(depth_of(system), MOST_DEPTH), self._radicands, rng)
        self.fields = list(map(Field, primes))
        self.field = self.fields[0]
        self._draw(rng)

    def _draw(self, rng: np.random.Generator) -> None:
        self._key = rng.bytes(16)
        self._bases = [
            {d: pow(int(rng.integers(2, p)), (p - 1) // order, p) for d in self._radicands}
            for p, order in pairwise(field.prime for field in self.fields)
        ]

    def redrawn(self, rng: np.random.Generator) -> "Tower":
        """With the same primes: rational numbers keep their residues, and others get new ones."""
        other = copy.copy(self)
        other._draw(rng)
        return other

    def of(self, values: Floats) -> Residues:
        return np.array([field.of(values) for field in self.fields])

    def random(self, rng: np.random.Generator, size: int) -> Residues:
        return np.array([field.random(rng, size) for field in self.fields])

    def values(self, graph: Graph, point: Residues, input: Residues) -> dict[Node, Residues]:
        """Every node of one of a `LetterSystem`'s graphs."""

        levels = list(map(Values, self.fields[: len(point)]))

        def at_level(level: int, node: Node, sources: list[Residues]) -> Residues:
            if not isinstance(node, Map) or node.rule != "function":
                return levels[level](node, [source[level] for source in sources])
            operands = (source[level:].T.tolist() for source in sources)
            return residues(list(map(self._function(node.function, level), *operands)))

        def rule(node: Node, sources: list[Residues]) -> Residues:
            return np.array([at_level(level, node, sources) for level in range(len(point))])

        return graph.values(rule, state=point, input=input[: len(point)])

    def _random_function(self, name: object, prime: int) -> Callable[..., int]:
        keyed = hashlib.blake2b(f"{name} ".encode(), key=self._key, digest_size=16)

        def function(*operands: int) -> int:
            digest = keyed.copy()
            for operand in operands:
                digest.update((operand % prime).to_bytes(8))
            return int.from_bytes(digest.digest()) % (prime - 1) + 1

        return function

    def _function(self, function: Function, level: int) -> Callable[..., int]:
        """At one level, from each operand's residues at that level and below."""
        field, P, start = self.fields[level], function.P, function.at_zero
        if function.name == "reciprocal":
            return lambda a: _inverse(a[0], field.prime)
        if (d := discriminant(function)) is not None:
            return self._moebius(function, d, level)
        # A function with no addition theorem is a random one with the same symmetry.
        h, p = self._random_function(function.name, field.prime), field.prime
        if function.parity is not None:
            constant, slope, sign = (field.of_fraction(Fraction(c)) for c in function.parity)
            return lambda a: (constant + slope * a[0] + h(a[0]) + sign * h(-a[0])) % p
        if start is None:
            return lambda *operands: h(*(a[0] for a in operands))
        moves = not P or any([sum(Fraction(c) * Fraction(start) ** k for k, c in enumerate(P))])
        first, mirror = field.of_fraction(Fraction(start)), -bool(P and is_odd_about(P, start))
        return lambda a: (first + moves * (h(a[0]) - h(mirror * a[0]))) % p

    def _exponential(self, d: Fraction, level: int) -> tuple[int, Callable[[list[int]], int]]:
        """√d, and the function exp(a √d)."""
        from flint import fmpz

        field = self.fields[level]
        radicand, ratio = next((r, q) for r in self._radicands if (q := _rational_root(d / r)))
        p, factor = field.prime, field.of_fraction(ratio)
        root = factor * int(fmpz(field.of_fraction(radicand)).sqrtmod(p)) % p
        if level == len(self._bases):
            h = self._random_function(radicand, p)
            return root, lambda a: h(factor * a[0]) * pow(h(-factor * a[0]), -1, p) % p
        below = self.fields[level + 1]
        base = pow(self._bases[level][radicand], below.of_fraction(ratio), p)
        return root, lambda a: pow(base, a[1], p)

    def _moebius(self, known: Function, d: Fraction, level: int) -> Callable[[list[int]], int]:
        """The solution of σ' = c₀ + c₁ σ + c₂ σ²."""
        field, numbers = self.fields[level], (known.at_zero or 0, *known.P, 0)[:4]
        p, (start, c0, c1, c2) = field.prime, (field.of_fraction(Fraction(c)) for c in numbers)
        root, exponential = self._exponential(d, level) if d else (2, lambda a: 0)

        def function(a: list[int]) -> int:
            e = exponential(a)
            even, odd = (root * (e + 1), e - 1) if d else (root, a[0])
            above, below = (
                even * start + odd * (c1 * start + 2 * c0),
                even - odd * (2 * c2 * start + c1),
            )
            return above * _inverse(below, p) % p

        return function
