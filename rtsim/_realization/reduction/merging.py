"""Merge cells that move alike, fold those that stay still, and drop those that nothing reads."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from ..._algebras.rational import floats, product, rationals
from ..._models.odernn import ODERNN
from ..._models.recurrent import Recurrent
from ..._validation import Floats, Integers
from ..ranks.budget import Budget
from .cells import NONE, Wiring, arguments_of, restricted, wiring_of
from .reduction import Removal


def _whole(weights: Floats) -> Any:
    """Python integers that are the weights times one power of two."""
    mantissas, exponents = np.frexp(weights)
    whole = np.ldexp(mantissas, 53).astype(np.int64).astype(object)
    return whole << (exponents - exponents.min()).astype(object)


class Partition:
    """Each cell's `leader`, and the `signs` by which its parts follow the leader's; 0 is still."""

    def __init__(self, leader: Integers, signs: dict[int, Integers]) -> None:
        self.leader, self.signs = leader, signs
        self._order = np.argsort(leader, kind="stable")
        self.leaders, self._firsts = np.unique(leader[self._order], return_index=True)
        self.moving = sum(np.count_nonzero(of_part[self.leaders]) for of_part in signs.values())

    def _signed(self, weights: Any, source: int) -> Any:
        signs = np.prod([of_part for part, of_part in self.signs.items() if part & source], axis=0)
        return (weights * signs.astype(weights.dtype))[:, self._order]

    def exact_sums(self, whole: Any, source: int) -> Any:
        """A column for each class."""
        return np.add.reduceat(self._signed(whole, source), self._firsts, axis=1)

    def rounded_sums(self, weights: Floats, source: int) -> Floats:
        classes = np.split(self._signed(weights, source), self._firsts[1:], axis=1)
        return np.column_stack([list(map(math.fsum, members.tolist())) for members in classes])


def _sign_of(entries: Iterable[Any], part: int, wiring: Wiring) -> int:
    first = next(filter(None, entries), 0)
    if not first:
        return 0 if wiring.rests & part else 1
    return -1 if first < 0 and wiring.flips & part else 1


def _coarsest(wiring: Wiring, arguments: dict[str, Any], budget: Budget) -> Partition:
    """Begin with all cells still and alike, and tell apart those that are pushed differently."""
    cells = len(wiring.drives[NONE])
    wholes: list[Any] = []
    pushes, before = wiring.drives, (0, 0)
    while True:
        budget.check()
        signs = {
            part: np.array([_sign_of(row, part, wiring) for row in pushes[part]])
            for part in wiring.parts
        }
        turned = [pushes[part] * signs[part][:, None].astype(object) for part in wiring.parts]
        leaders: dict[tuple[Any, ...], int] = {}
        signatures = map(tuple, np.hstack([pushes[NONE], *turned]))
        leader = np.array([leaders.setdefault(key, cell) for cell, key in enumerate(signatures)])
        found = Partition(
            leader, {part: of_part * of_part[leader] for part, of_part in signs.items()}
        )
        if (len(leaders), found.moving) == before or found.moving == cells * len(signs):
            return found
        before = len(leaders), int(found.moving)
        wholes = wholes or [_whole(coupling.weights(arguments)) for coupling in wiring.couplings]
        pushes = dict(wiring.drives)
        for coupling, whole in zip(wiring.couplings, wholes, strict=True):
            sums = found.exact_sums(whole, coupling.source)
            pushes[coupling.target] = np.hstack([pushes[coupling.target], sums])


def _needed(wiring: Wiring, arguments: dict[str, Any]) -> np.ndarray:
    """Whether each cell has a path to the output."""
    cells = arguments["C"].shape[1] // len(wiring.parts)
    reads = np.zeros((cells, cells), bool)
    for coupling in wiring.couplings:
        reads |= coupling.weights(arguments) != 0
    needed = fresh = arguments["C"].reshape(-1, cells).any(axis=0)
    while fresh.any():
        fresh = reads[fresh].any(axis=0) & ~needed
        needed = needed | fresh
    return np.asarray(needed)


class Merging:
    """Once is enough: a cell that stays reads none that is dropped, so no more can merge."""

    def __init__(self, net: Recurrent, letters: Floats | None, budget: Budget) -> None:
        self._net, self._original = net, arguments_of(net)
        own_letters = None if letters is None else net._units.own_input(letters)
        self._wiring = wiring = wiring_of(net, own_letters)
        self._partition = partition = _coarsest(wiring, self._original, budget)

        self._merged = merged = restricted(net, partition.leaders)[0]
        for coupling in wiring.couplings:
            rows = coupling.weights(self._original)[partition.leaders]
            merged[coupling.name][coupling.index] = partition.rounded_sums(rows, coupling.source)
        blocks = zip(np.split(net.C, len(wiring.parts), axis=1), wiring.parts, strict=True)
        merged["C"] = np.hstack([partition.rounded_sums(block, part) for block, part in blocks])
        self._is_needed = _needed(wiring, merged)
        # A model has at least one cell.
        self._kept = np.flatnonzero(self._is_needed) if self._is_needed.any() else np.zeros(1, int)
        self.dim = len(self._kept) * len(wiring.parts)
        gone = np.setdiff1d(np.arange(len(partition.leader)), partition.leaders[self._kept])
        self.removed = tuple(map(self._removal, gone.tolist()))

    def _removal(self, cell: int) -> Removal:
        leader = int(self._partition.leader[cell])
        signs = [of_part[cell] for of_part in self._partition.signs.values()]
        if not any(signs):
            return Removal(cell, "dead", "it never moves")
        if leader == cell:
            return Removal(cell, "unobserved", "it has no path to the output")
        if min(signs) < 0:
            return Removal(cell, "sign flip", f"it mirrors {leader}")
        return Removal(cell, "duplicate", f"it moves as {leader} does")

    @cached_property
    def _shift(self) -> Any:
        """c in ``x = M x̃ + c``. Gated cells merge only if it is 0."""
        partition, starts = (
            self._partition,
            rationals(self._net.x0).reshape(len(self._wiring.parts), -1),
        )
        signs = np.array(list(partition.signs.values())).astype(object)
        return (starts - signs * starts[:, partition.leader]).ravel()

    @cached_property
    def rank_bounds(self) -> dict[str, int]:
        """What the merged, dead and unread cells leave of each rank."""
        moving = int(self._partition.moving)
        read = int(_needed(self._wiring, self._original).sum()) * len(self._wiring.parts)
        return {
            "observability_rank": read,
            "observability_rank_x0": read,
            "accessibility_rank": moving,
            "span_rank": moving + any(self._shift),
            "lie_rank": int(self._is_needed.sum()) * len(self._wiring.parts),
        }

    def build(self) -> tuple[Recurrent, Floats]:
        net, leaders, merged = self._net, self._partition.leaders, dict(self._merged)
        if isinstance(net, ODERNN):
            for name, weights, previous in (
                ("bias", net.A[leaders], net.bias[leaders]),
                ("offset", net.C, net.offset),
            ):
                folded = product(rationals(weights), self._shift[:, None])[:, 0]
                merged[name] = floats(folded + rationals(previous))
        arguments = restricted(net.replace(**merged), self._kept)[0]
        state_map = np.eye(net.dim)[restricted(net, leaders[self._kept])[1]]
        if not self._is_needed.any():
            # The output is constant, and the one cell that stays is cut off from everything.
            arguments = {k: v if k == "offset" else 0 * v for k, v in arguments.items()}
            state_map[:] = 0
        return net.replace(**arguments), state_map
