"""A model as a linear system with its nonlinearities in feedback, and lines that enclose those."""

from functools import cached_property

import numpy as np

from ..._algebras.balls import EPSILON, TINY, Ball, round_up
from ..._algebras.interval import Range
from ..._algebras.zonotopes import Zonotopes
from ..._engine import _enclosures
from ..._engine.tape import apply
from ..._graph.functions import KERNELS
from ..._validation import Floats, Integers
from ..proofs.skeleton import Obstacle

MOST_OPERANDS = 256
# As in csrc/enclosures/zonotopes.h.
_KERNEL_ERROR = 2.0**-44
_NAMES = list(KERNELS)


class Lure:
    """The `results` and the `operands` are linear in ``v = (x, u, 1, w)``.

    Each w is a function of the operand in its own place. A product's second operand comes later,
    and is its `partner`. An operand reads only the w of earlier layers, of which there are `depth`.
    """

    def __init__(self, steps: Zonotopes, states: int) -> None:
        program = steps.program
        nonlinear = np.flatnonzero(program.kinds != _enclosures.SUM)
        self.kinds, firsts = program.kinds[nonlinear], program.starts[nonlinear]
        (self.products,) = np.nonzero(self.kinds == _enclosures.PRODUCT)
        self.states, self.first_w, self.count = states, program.sides, len(nonlinear)
        if max(self.count + len(self.products), states) > MOST_OPERANDS:
            raise Obstacle(f"skipped as too large: it has over {MOST_OPERANDS} states or neurons")
        self.owner = np.r_[: self.count, self.products].astype(np.int64)
        self.partner = np.r_[: self.count, self.products].astype(np.int64)
        self.partner[self.products] = self.count + np.arange(len(self.products))
        self.is_factor = self.partner != np.arange(len(self.partner))
        self._numbers = program.numbers[
            np.minimum(np.array([firsts, firsts + 1]), len(program.numbers) - 1)
        ]
        places = program.sources[np.r_[firsts, firsts[self.products] + 1]]
        self.of_operands = steps._replace(program=program._replace(results=places))

        size, columns = program.sides + len(program.kinds), program.sides + self.count
        rows, layers = Ball.of(np.eye(size, columns)), np.zeros(size, int)
        rows.mid[program.sides :] = 0
        rows.mid[program.sides + nonlinear, program.sides + np.arange(self.count)] = 1
        for step, kind in enumerate(program.kinds):
            entries = slice(*program.starts[step : step + 2])
            sources, place = program.sources[entries], program.sides + step
            layers[place] = layers[sources].max(initial=0) + (kind != _enclosures.SUM)
            if kind == _enclosures.SUM and len(sources):
                row = Ball.of(program.numbers[entries]) @ rows[sources]
                # What is not read stays exactly zero, which keeps the layers apart.
                is_read = (rows.mid[sources] != 0).any(axis=0) | (rows.rad[sources] != 0).any(
                    axis=0
                )
                rows.mid[place], rows.rad[place] = row.mid, row.rad * is_read
        self.operands, self.results = rows[places], rows[program.results]
        self.depth = int(layers.max(initial=0))

    @cached_property
    def groups(self) -> list[tuple[Integers, int, float, float]]:
        """Functions that are alike, with their kind and their two numbers."""
        keys = np.column_stack([self.kinds, self._numbers.T])
        keys[self.kinds != _enclosures.CURVE, 2] = 0
        distinct, which = np.unique(keys, axis=0, return_inverse=True)
        return [
            (np.flatnonzero(which.ravel() == k), int(kind), first, second)
            for k, (kind, first, second) in enumerate(distinct)
            if kind != _enclosures.PRODUCT
        ]

    @staticmethod
    def _function(kind: int, number: float, z: Floats) -> Floats:
        if kind == _enclosures.CURVE:
            found = apply(name := _NAMES[int(number)], z)
            has_pole = name == "reciprocal" and (z.min(axis=0) * z.max(axis=0) <= 0)
            return np.where(has_pole, np.nan, found)
        return np.maximum(number * z, z) if kind == _enclosures.KINK else (z > 0).astype(float)

    def secants(self, base: Range, reach: Floats, knots: int) -> tuple[Floats, Floats]:
        """Middles and radii of slopes s for which ``Δw = Σ s Δz`` over w's operands.

        That holds from any point of the `base`, for changes within the `reach`.
        """
        middle, blur = base.low / 2 + base.high / 2, round_up((base.high - base.low) / 2)
        blur += 4 * EPSILON * (np.abs(middle) + reach)
        slopes, radii = middle[self.partner], (blur + reach / 2)[self.partner]
        for own, kind, number, curvature in self.groups:
            z, near, far = middle[own], blur[own], reach[own] + blur[own]
            if kind == _enclosures.JUMP:
                slopes[own], radii[own] = 0, np.where(np.abs(z) > far, 0, np.inf)
                continue
            if kind == _enclosures.CURVE and curvature < np.inf:
                # A secant's slope changes at half the curvature as its end moves.
                steps = np.r_[-knots:0, 1 : knots + 1][:, None] / knots
                starts, ends = z[None], z + steps * far
                pad = curvature * (far / knots / 2 + 2 * near)
            else:
                # Where it is convex or concave, the outermost secants are the extreme ones.
                far = far + near
                starts, ends, pad = z + [[-1], [1]] * near, z + [[-1], [1]] * far, 0 * far
            values = self._function(kind, number, np.vstack([starts, ends]))
            before, after = values[: len(starts)], values[len(starts) :]
            found = (after - before) / (ends - starts)
            error = _KERNEL_ERROR * ((abs(after) + abs(before)) / abs(ends - starts) + abs(found))
            low, high = (found - error).min(axis=0), (found + error).max(axis=0)
            slopes[own], radii[own] = (low + high) / 2, (high - low) / 2 + pad
        return slopes, round_up(radii)

    def samples(self, ranges: Range, knots: int) -> tuple[Floats, Floats, Floats]:
        """Operands ``(knots + 1, operands)``, each w there, and a pad for each w.

        On the ranges, any ``w - Σ s z`` lies within its pad of its extremes over the samples.
        """
        low, high = ranges.low, ranges.high
        z = np.linspace(low, high, knots + 1)
        w, pad = np.zeros((knots + 1, self.count)), np.zeros(self.count)
        for own, kind, number, curvature in self.groups:
            if kind != _enclosures.CURVE:
                z[1:3, own] = np.clip(0, low[own], high[own])
            w[:, own] = self._function(kind, number, z[:, own])
            if kind == _enclosures.JUMP:
                w[1:3, own] = np.where(z[1, own] == 0, [[0], [1]], w[1, own])
            elif kind == _enclosures.CURVE and curvature < np.inf:
                pad[own] = curvature / 8 * np.diff(z[:, own], axis=0).max(axis=0) ** 2
            elif kind == _enclosures.CURVE:
                pad[own] = 8 * np.abs(np.diff(w[:, own], 2, axis=0)).max(axis=0)
        # A product is extreme at a corner.
        first, second, turn = (
            self.products,
            self.partner[self.products],
            np.arange(knots + 1)[:, None],
        )
        z[:, first] = np.where(turn % 2, low[first], high[first])
        z[:, second] = np.where(turn // 2 % 2, low[second], high[second])
        w[:, first] = z[:, first] * z[:, second]
        return z, w, round_up(pad + _KERNEL_ERROR * np.abs(w).max(axis=0)) + TINY

    def summed(self, by_operand: Floats) -> Floats:
        """Over each w's operands, on the last axis."""
        found = by_operand[..., : self.count].copy()
        found[..., self.products] += by_operand[..., self.count :]
        return found
