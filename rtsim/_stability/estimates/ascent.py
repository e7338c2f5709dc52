"""Search by gradients for the starts, and the switching of inputs, that grow most.

Far out a dead ReLU or a saturated gate has no slope to follow. So the search begins on a softened
map, which it sharpens as it goes. What it finds is only a candidate for a race on the true map.
"""

from typing import Any

import numpy as np

from ..._engine.tape import evaluate
from ..._graph import nodes
from ..._graph.autodiff import vjp
from ..._graph.graph import Graph
from ..._graph.nodes import Node
from ..._validation import Floats
from ..proofs.fit import unit_rows
from .inputs import Inputs, Schedules

# The slope that each gains at its bend.
_BENDS = dict.fromkeys(("relu", "leaky_relu", "elu", "selu", "softplus", "silu", "gelu"), 1)
_BENDS |= {"abs": 2, "maximum": 1, "minimum": -1}
_GATES = ("sigmoid", "tanh", "erf", "normal_cdf", "atan")
_SOFTEST, _SHARPEST, _LONGEST_MOVE, _SHORTEST_MOVE = 0.5, 0.003, 0.5, 0.02
_ITERATIONS, _MOST_LETTERS, _MOMENTUM = 24, 8, 0.5


def _softened(graph: Graph, x: Floats, u: Floats) -> Graph:
    """Each bend is rounded over the share "softness" of what its argument spans at (x, u)."""
    softness = nodes.argument(1, "direction", "softness")
    arguments = [graph.state, graph.input, softness]

    def rule(node: Node, sources: list[Node]) -> Node:
        made = nodes.with_sources(node, sources)
        if node.name not in _BENDS and node.name not in _GATES:
            return made
        z = sources[0] - sources[1] if sources[1:] else sources[0]
        values = np.nan_to_num(evaluate(Graph(arguments, z=z), x, u, np.array([_SOFTEST])))
        width: Node = (np.abs(values).mean(axis=0) + 1e-100) * nodes.spread(softness, z.size)
        if node.name in _GATES:
            return nodes.with_sources(node, [z / (1 + width)])
        return made + _BENDS[node.name] / 2 * ((z * z + width * width).map("sqrt") - z.map("abs"))

    return Graph(arguments, **graph.rewritten(rule).results)


class Ascent:
    """It raises the sum of log E‖x⁺‖² along paths of the mean that are held at one radius."""

    def __init__(
        self, transition: Graph, radius: float, inputs: Inputs, x: Floats, rng: np.random.Generator
    ) -> None:
        self._inputs, self._starts, self._rng = inputs, x, rng
        soft = _softened(transition, radius * x, inputs.drawn(len(x), rng))
        unit, n = nodes.argument(x.shape[1]), x.shape[1]
        moments = 1 / radius * soft(state=radius * unit)
        mean = moments[:n]
        following = mean / nodes.spread((nodes.dot(mean, mean) + 1e-200).map("sqrt"), n)
        gain = 0.5 * (nodes.dot(moments, moments) + 1e-200).map("log")
        arguments: Any = [unit, soft.input, soft.arguments["softness"]]
        self._forward = Graph(arguments, following=following, gain=gain)
        costate = nodes.argument(n, "direction")
        worth = gain + nodes.dot(costate, following)
        by_x, by_u = vjp(worth, worth.like(1), arguments[:2])
        self._worth = Graph([*arguments, costate], worth=worth)
        self._backward = Graph(
            [*arguments, costate], by_x=by_x, **{"by_u": by_u} if by_u.size else {}
        )

    def _paths(self, x: Floats, u: Floats, softness: Floats) -> tuple[Floats, Floats]:
        """The directions, and the log of the sizes, at each step."""
        rows = [np.hstack([x, np.zeros((len(x), 1))])]
        for held in u:
            rows.append(evaluate(self._forward, rows[-1][:, :-1], held, softness))
        table = np.nan_to_num(rows)
        return table[..., :-1], table[..., -1].cumsum(axis=0)

    def _better_letters(
        self, path: Floats, u: Floats, softness: Floats, costates: Floats
    ) -> Floats:
        """By the maximum principle; half of them, since all at once would overshoot."""
        best, worth = u, evaluate(self._worth, path, u, softness, costates)
        count = 0 if self._inputs.letters is None else len(self._inputs.letters)
        for letter in self._inputs.drawn(min(count, _MOST_LETTERS), self._rng):
            other = evaluate(self._worth, path, letter, softness, costates)
            best, worth = np.where(other > worth, letter, best), np.fmax(other, worth)
        return np.where(self._rng.random(worth.shape) < 0.5, best, u)

    def _climb(self, u: Floats) -> tuple[Floats, Floats, Floats]:
        """From inputs (steps, members, m): the paths, their log sizes, and the inputs."""
        x, inputs, heading = self._starts[: u.shape[1]], self._inputs, np.zeros(1)
        n, (low, high) = x.shape[1], inputs.corners
        moves = np.geomspace(_LONGEST_MOVE, _SHORTEST_MOVE, _ITERATIONS)
        for move, level in zip(moves, np.geomspace(_SOFTEST, _SHARPEST, _ITERATIONS), strict=True):
            softness = np.full((len(x), 1), level)
            path = self._paths(x, u, softness)[0][:-1]
            slopes = np.zeros((len(u) + 1, len(x), n + u.shape[2]))
            for k in reversed(range(len(u))):
                slopes[k] = evaluate(self._backward, path[k], u[k], softness, slopes[k + 1, :, :n])
            slopes = np.nan_to_num(slopes, posinf=0, neginf=0)
            across = slopes[0, :, :n] - x * (x * slopes[0, :, :n]).sum(axis=1, keepdims=True)
            heading = _MOMENTUM * heading + (1 - _MOMENTUM) * np.nan_to_num(unit_rows(across))
            x = unit_rows(x + move * heading)
            if inputs.letters is None:
                u = np.clip(u + move * (high - low) * np.sign(slopes[:-1, :, n:]), low, high)
            else:
                u = self._better_letters(path, u, softness, slopes[1:, :, :n])
        return *self._paths(x, u, softness), u

    def candidates(self, steps: int, members: int) -> tuple[Floats, Schedules]:
        """Starts and inputs: each path as it is, and the stretch of it that is best to repeat."""
        first = self._inputs.switched(members, self._rng).rows(0, steps)
        path, logs, u = self._climb(
            np.broadcast_to(first, (members, steps, first.shape[2])).transpose(1, 0, 2)
        )
        lengths = np.arange(steps + 1) - np.arange(steps + 1)[:, None]
        # A stretch gains again only as far as it ends in the direction in which it began.
        returns = np.log(np.abs(np.einsum("ami,bmi->mab", path, path)))
        rates = (logs.T[:, None] - logs.T[:, :, None] + returns) / lengths
        best = np.where(lengths > 0, np.nan_to_num(rates, nan=-np.inf), -np.inf)
        begin, end = np.divmod(best.reshape(members, -1).argmax(axis=1), steps + 1)
        begin, periods = np.r_[0 * begin, begin], np.r_[0 * end + steps, np.maximum(end - begin, 1)]
        owners = np.tile(np.arange(members), 2)
        values = u[(begin[:, None] + np.arange(steps)) % steps, owners[:, None]]
        return path[begin, owners], Schedules(values, periods, np.ones_like(periods))
