"""Restrict a system to the affine space that its paths keep to, and lump what is left.

For a linear system, that is Kalman's decomposition.
"""

from typing import Any

import numpy as np
import scipy

from ..._algebras import polynomial as expansion
from ..._algebras.rational import Rationals, floats, product, rationals
from ..._errors import InputError
from ..._graph import nodes
from ..._graph.graph import Graph
from ..._graph.monomials import to_exponents
from ..._models.base import restore
from ..._models.embedding import MAX_TERMS, Embedding
from ..._models.odernn import ODERNN
from ..._models.polynomial import PolynomialSystem
from ..._models.reduced_embedding import ReducedEmbedding
from ..._validation import Floats, Integers
from ..ranks.budget import Budget
from ..ranks.lumping import lumped_space
from ..ranks.model_on_alphabet import on_alphabet
from ..ranks.rational import Echelon, rational_span
from ..ranks.spans import Span
from .reduction import Removal

_LARGEST_ENTRY = 16


def _well_pivoted(space: Echelon, budget: Budget) -> Echelon:
    """Large entries would magnify the rounding. Each swap grows the pivots' volume, so it ends."""
    rows, pivots = space.rows, space.pivots.copy()
    while rows.size and abs(rows).max() > _LARGEST_ENTRY:
        budget.check()
        row, column = np.unravel_index(abs(rows).argmax(), rows.shape)
        scaled = rows[row] / rows[row, column]
        rows = rows - np.outer(rows[:, column], scaled)
        rows[row], pivots[row] = scaled, column
    return Echelon(rows[np.argsort(pivots)], np.sort(pivots))


class Projection:
    """On every path ``x = M w + c``, where w is some of x. The new state is ``L w``."""

    def __init__(
        self,
        model: ODERNN | PolynomialSystem,
        letters: Floats | None,
        rng: np.random.Generator,
        budget: Budget,
    ) -> None:
        self._model, self._letters, self._rng, self._budget = model, letters, rng, budget
        # Of equal coordinates the first stays, and in an embedding that is the network's own.
        order = np.roll(
            np.arange(model.dim), model.network.dim if isinstance(model, Embedding) else 0
        )
        rows, pivots = rational_span(lambda: self._draw_hull(order), budget)
        self._hull = _well_pivoted(Echelon(rows[:, np.argsort(order)], order[pivots]), budget)
        self._lumps = _well_pivoted(rational_span(self._draw_lumps, budget), budget)
        self._kept = self._hull.pivots[self._lumps.pivots]
        self.dim = max(len(self._kept), 1)
        gone = np.setdiff1d(np.arange(model.dim), self._kept if len(self._kept) else [0])
        self.removed = tuple(map(self._removal, gone.tolist()))

    def _draw_hull(self, order: Integers) -> Span:
        exact_model = on_alphabet(self._model, self._letters, self._rng)
        span = exact_model.hull(self._budget, rational=True).directions[0]
        return Span.of(span.field, span.basis[:, order])

    def _draw_lumps(self) -> Span:
        exact_model = on_alphabet(self._model, self._letters, self._rng)
        return lumped_space(exact_model, self._rng, self._budget, self._hull)

    def _removal(self, state: int) -> Removal:
        rows, pivots = self._hull
        if state in pivots:
            if any(self._lumps.rows[:, np.searchsorted(pivots, state)]):
                return Removal(state, "lumped", "it matters only within a sum of states")
            return Removal(state, "unobserved", "it never affects the output")
        others = pivots[np.flatnonzero(rows[:, state] != 0)]
        if len(others) == 1:
            return Removal(state, "repeated", f"it is an affine function of {others[0]}")
        if len(others):
            return Removal(state, "dependent", f"it is an affine function of {len(others)} others")
        return Removal(state, "constant", "it never moves")

    def build(self) -> tuple[Any, Floats]:
        model, (rows, pivots), lumps = self._model, self._hull, self._lumps
        x0 = rationals(model.x0)
        shift = x0 - product(rows.T, x0[pivots, None])[:, 0]
        gather, spread = rationals(np.zeros((2, self.dim, model.dim)))
        if len(self._kept):
            gather[:, pivots], spread = lumps.rows, rows[lumps.pivots]
        start = floats(product(gather, x0[:, None])[:, 0])
        if isinstance(model, ODERNN):
            return _linear(model, gather, spread.T, shift, start), floats(gather)
        return self._polynomial(floats(gather), floats(spread.T), floats(shift), start), floats(
            gather
        )

    def _polynomial(self, gather: Floats, spread: Floats, shift: Floats, start: Floats) -> Any:
        system = on_alphabet(self._model, self._letters, self._rng).system
        z, size = nodes.argument(self.dim), self._model.dim
        whole = system.graph(state=nodes.affine(z, spread, shift))
        blocks = [scipy.sparse.csr_array(gather)] * len(system.fields)
        blocks.append(scipy.sparse.eye_array(whole.size - size * len(blocks), format="csr"))
        graph = Graph([z], all=nodes.affine(whole, scipy.sparse.block_diag(blocks, format="csr")))
        if (terms := expansion.measure(graph)[0]) > MAX_TERMS:
            raise InputError(
                f"The system reduces to {self.dim:,} states, but with about {terms:,} terms, and "
                f"the limit is {MAX_TERMS:,}; reduce the network first, and embed the result."
            )
        expanded = expansion.expand(graph, 0)
        ends = self.dim * np.arange(len(system.fields) + 1)
        arguments = {
            "coefficients": [expanded.coefficients[end - self.dim : end] for end in ends[1:]],
            "exponents": to_exponents(expanded.factors, self.dim),
            "alphabet": self._letters,
            "output": expanded.coefficients[ends[-1] :],
            "x0": start,
        }
        model = self._model
        if isinstance(model, ReducedEmbedding):
            shift = model.spread @ shift + model.shift
            gather, spread = gather @ model.state_map, model.spread @ spread
        elif not isinstance(model, Embedding):
            return restore(PolynomialSystem, arguments, model._units)
        embedding = model if isinstance(model, Embedding) else model.embedding
        links = {"embedding": embedding, "state_map": gather, "spread": spread, "shift": shift}
        return restore(ReducedEmbedding, arguments | links, model._units)


def _linear(
    net: ODERNN, gather: Rationals, spread: Rationals, shift: Rationals, x0: Floats
) -> ODERNN:
    drift, C = rationals(net.A) - rationals(np.diag(net.leak)), rationals(net.C)
    bias = product(drift, shift[:, None]) + rationals(net.bias[:, None])
    return net.replace(
        A=floats(product(gather, product(drift, spread))),
        B=floats(product(gather, rationals(net.B))),
        C=floats(product(C, spread)),
        bias=floats(product(gather, bias)[:, 0]),
        leak=None,
        offset=floats(product(C, shift[:, None])[:, 0] + rationals(net.offset)),
        x0=x0,
    )
