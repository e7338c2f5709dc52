"""Coordinates that suit the set which a map reaches."""

from typing import NamedTuple

import numpy as np

from ..._algebras.balls import Ball, round_up
from ..._algebras.interval import Range
from ..._algebras.zonotopes import Zonotopes
from ..._graph import nodes
from ..._graph.graph import Graph
from ..._validation import Floats
from ..proofs.skeleton import Obstacle
from .system import Plant, enclosing

# States whose spreads are within this factor of each other are taken to share a unit.
_ALIKE = 30


class Frame(NamedTuple):
    """The coordinates are ``ξ = M (x - centre)``."""

    centre: Floats
    M: Floats

    @staticmethod
    def round(reached: Floats) -> "Frame":
        """The states lie within a distance of about 1 from its centre."""
        centre, spread = reached.mean(axis=0), np.ptp(reached, axis=0)
        spread = np.where(spread > 1e-9 * np.abs(centre), spread, spread.max() or 1e-3)
        units = np.where(_ALIKE * spread > spread.max(), spread.max(), spread)
        radius = np.linalg.norm(np.ptp(reached, axis=0) / units) / 2 or 1
        return Frame(centre, np.diag(1 / (radius * units)))

    def of(self, x: Floats) -> Ball:
        return (Ball.of(x) - Ball.of(self.centre)) @ Ball.of(self.M.T)

    def states(self, coordinates: Floats) -> Floats:
        return np.asarray(self.centre + coordinates @ np.linalg.inv(self.M).T)

    def steps(self, plant: Plant, reach: float) -> Zonotopes:
        """From ξ, no larger than `reach`, to the next ξ and the output.

        Further inputs make up for the rounding of M's inverse.
        """
        n, m, inverse = plant.dim, plant.graph.input.size, np.linalg.inv(self.M)
        defect = (Ball.of(self.M) @ Ball.of(inverse) - Ball.of(np.eye(n))).size.sum(axis=1).max()
        if not defect < 1e-6:
            raise Obstacle("its states are too badly scaled")
        lacking = np.full(n, round_up(2 * defect * reach))
        coordinates, given = nodes.argument(n), nodes.argument(m + n, "input")
        x = nodes.affine(coordinates + given[m:], inverse, self.centre)
        following, y = (graph(state=x, input=given[:m]) for graph in (plant.graph, plant.readout))
        both = nodes.concatenate(nodes.affine(following - self.centre, self.M), y)
        inputs = Range(np.r_[plant.inputs.low, -lacking], np.r_[plant.inputs.high, lacking])
        return enclosing(Graph([coordinates, given], both=both), inputs)
