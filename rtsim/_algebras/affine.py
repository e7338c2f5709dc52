"""Affine arithmetic over many boxes at once: an algebra writes a program, and C runs it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._engine import _enclosures, targets
from .._graph import nodes
from .._graph.graph import Algebra
from .._validation import Floats, Integers
from .balls import round_up


class AffineEnclosure(NamedTuple):
    """The values within a radius of ``centre + Σ e_k term_k``, for some e in [-1, 1]ᵏ.

    `forms` has the shape (boxes, size, 2 + symbols): the radius, the centre, and the terms. All
    forms of a box share its e. `needed` is false for a box that holds no point, because a gate is
    at a limit that the box leaves out.
    """

    forms: Floats
    needed: NDArray[np.bool_]

    @property
    def centre(self) -> Floats:
        return self.forms[..., 1]

    @property
    def spread(self) -> Floats:
        """A bound on the distance from the centre."""
        total = self.forms[..., 0] + np.abs(self.forms[..., 2:]).sum(axis=2)
        return np.asarray(round_up(total, self.forms.shape[2]))


def shaped(array: Floats, *shape: int) -> Floats:
    """The array as C reads it."""
    if np.shape(array) != shape:
        raise ValueError(f"An array must have the shape {shape}, got {np.shape(array)}.")
    return np.ascontiguousarray(array, float)


class Program(NamedTuple):
    """Steps as csrc/enclosures/enclosures.h describes them."""

    sides: int
    states: int
    kinds: Integers
    starts: Integers
    sources: Integers
    numbers: Floats
    results: Integers

    def before_kinks(self) -> "Program":
        """The same steps, with the kinks' arguments as the results."""
        return self._replace(results=self.sources[self.starts[:-1][self.kinds == _enclosures.KINK]])

    def enclose(
        self, basis: Floats, centre: Floats, half: Floats | None, widening: float = 1
    ) -> AffineEnclosure:
        """The results over boxes, given by their centres and half widths, or at points.

        A box's first coordinates are ξ, with x = basis ξ. Each of the others is a free value,
        or places one gate between its limits, at -1 and 1. `widening` multiplies the zones in which
        gates are free.
        """
        count, symbols = len(centre), 0 if half is None else self.sides
        forms, needed = np.empty((count, len(self.results), 2 + symbols)), np.empty(count, np.uint8)
        _enclosures.enclose(
            targets.isa,
            *self[1:],
            shaped(basis, self.states, self.states),
            widening,
            shaped(centre, count, self.sides),
            None if half is None else shaped(half, count, self.sides),
            forms,
            needed,
        )
        return AffineEnclosure(forms, needed.view(bool))


class ProgramWriter(Algebra[Integers]):
    """A value is the places of its entries. It takes maps that scale with x, so no bias."""

    description = "affine arithmetic"
    multiply = None  # type: ignore[assignment]

    def __init__(self, states: int, others: int) -> None:
        self._sides, self._taken = states + others, states
        self.state = self._sides + np.arange(states)
        # The first step is an empty sum. What is known to be zero shares its place.
        self.zero = self._sides + states
        self._kinds, self._lengths = [_enclosures.SUM], [np.zeros(1, np.int64)]
        self._sources, self._numbers = [np.empty(0, np.int64)], [np.empty(0)]

    def _steps(
        self, kind: int, sources: Integers, numbers: Floats, used: NDArray[np.bool_]
    ) -> Integers:
        """A step for each row that uses any entry."""
        sources, numbers, used = np.broadcast_arrays(sources, numbers, used)
        lengths, first = used.sum(axis=1), self.zero + len(self._kinds)
        self._kinds += [kind] * np.count_nonzero(lengths)
        self._lengths.append(lengths[lengths > 0])
        self._sources.append(sources[used])
        self._numbers.append(numbers[used])
        return np.where(lengths > 0, first + np.cumsum(lengths > 0) - 1, self.zero)

    def _sums(self, sources: Integers, weights: Floats) -> Integers:
        return self._steps(
            _enclosures.SUM, sources, weights, (weights != 0) & (sources != self.zero)
        )

    def constant(self, node: nodes.Constant) -> Integers:
        if node.values.any():
            raise ValueError("A constant other than zero does not scale with x.")
        return np.full(node.size, self.zero)

    def affine(self, node: nodes.Affine, x: Integers) -> Integers:
        return self._sums(x, node.weight)

    def add(self, node: nodes.Node, a: Integers, b: Integers) -> Integers:
        return self._sums(np.column_stack([a, b]), np.array([1.0, 1.0]))

    def subtract(self, node: nodes.Node, a: Integers, b: Integers) -> Integers:
        return self._sums(np.column_stack([a, b]), np.array([1.0, -1.0]))

    def coordinates(self, count: int) -> Integers:
        """The next of a box's coordinates after ξ."""
        self._taken += count
        return np.arange(self._taken - count, self._taken)

    def kinked(self, z: Integers, left: float) -> Integers:
        """``max(left z, z)``."""
        return self._steps(_enclosures.KINK, z[:, None], np.array(left), z[:, None] != self.zero)

    def gated(
        self, value: Integers, z: Integers, low: Floats, high: Floats, zone: Floats
    ) -> Integers:
        """``γ value``, for any γ from `low` to `high`, but a limit where ``|z| > zone ‖x‖∞``."""
        gates = self.coordinates(len(value))
        sources, numbers = np.column_stack([value, gates, z]), np.column_stack([low, high, zone])
        return self._steps(_enclosures.GATE, sources, numbers, value[:, None] != self.zero)

    def program(self, results: Integers) -> Program:
        if self._taken != self._sides:
            raise ValueError("Each coordinate of the box must be taken once.")
        return Program(
            self._sides,
            len(self.state),
            np.array(self._kinds, np.int64),
            np.cumsum(np.concatenate([[0], *self._lengths])),
            np.concatenate(self._sources),
            np.concatenate(self._numbers),
            results,
        )
