"""Enclose a skeleton over many boxes at once, by affine arithmetic."""

from weakref import WeakKeyDictionary

import numpy as np

from ..._algebras.affine import Program, ProgramWriter
from ..._graph import nodes
from ..._validation import Floats, Integers
from .skeleton import Blend, Skeleton, kink_slopes

_PROGRAMS: WeakKeyDictionary[Skeleton, Program] = WeakKeyDictionary()


class _SkeletonWriter(ProgramWriter):
    def function(self, node: nodes.Map, z: Integers) -> Integers:
        return self.kinked(z, kink_slopes(node)[0])

    def blend(self, node: Blend, a: Integers, b: Integers, z: Integers) -> Integers:
        moved = self.gated(self.subtract(node, b, a), z, node.low, node.high, node.zone)
        return self.add(node, a, moved)


def sides_of(skeleton: Skeleton) -> int:
    """How many coordinates a box has."""
    return sum(node.size for node in [*skeleton.graph.arguments.values(), *skeleton.blends])


def program_of(skeleton: Skeleton) -> Program:
    """It encloses ``concat(f, s, x)``."""
    if skeleton not in _PROGRAMS:
        writer = _SkeletonWriter(skeleton.dim, sides_of(skeleton) - skeleton.dim)
        _, *others = skeleton.graph.arguments.values()
        free = {node.key: writer.coordinates(node.size) for node in others}
        result = skeleton.graph.interpret(writer, state=writer.state, **free)
        _PROGRAMS[skeleton] = writer.program(np.concatenate([result, writer.state]))
    return _PROGRAMS[skeleton]


def values_at(skeleton: Skeleton, basis: Floats, points: Floats, widening: float = 1) -> Floats:
    """``concat(f, s, x)`` for each point, scaled so that ξ has length 1."""
    lengths = np.linalg.norm(points[:, : skeleton.dim], axis=1, keepdims=True)
    return np.asarray(program_of(skeleton).enclose(basis, points, None, widening).centre / lengths)
