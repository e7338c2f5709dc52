"""Bound the five ranks: from below by series at the start, and from above at generic points."""

from collections.abc import Mapping

import numpy as np

from .budget import Budget, Overrun
from .model_on_alphabet import Lifted, ModelOnAlphabet
from .search import Search
from .spans import Span

RANKS = GENERIC, AT_START, ACCESSIBILITY, SPAN, LIE = (
    "observability_rank",
    "observability_rank_x0",
    "accessibility_rank",
    "span_rank",
    "lie_rank",
)
_SPACES = {AT_START: "observed", ACCESSIBILITY: "reached"}


class Ranks:
    """`ceilings` are known upper bounds. `limit` says why the search ended early, if it did.

    An embedding's brackets are its network's, so they are not sought again.
    """

    def __init__(
        self,
        exact_model: ModelOnAlphabet,
        ceilings: Mapping[str, int],
        rng: np.random.Generator,
        budget: Budget,
    ) -> None:
        self.exact_model, self._rng, self.limit = exact_model, rng, ""
        self._high = dict(ceilings) | (
            {ACCESSIBILITY: 0} if isinstance(exact_model, Lifted) else {}
        )
        self._start = exact_model.start(exact_model.tower)
        self.at_start = Search(exact_model, self._start, rng)
        self._generic = self.at_start
        try:
            self._search(budget)
        except Overrun as limit:
            self.limit = str(limit)
        self.spaces = self._spaces()
        low, high = {name: space.rank for name, space in self.spaces.items()}, self._high
        doubt = sum(max(high[name] - low[name], 0) for name in _SPACES)
        high[LIE] = min(high[LIE], high[AT_START], high[ACCESSIBILITY], low[LIE] + doubt)
        self.bounds = {name: (low[name], max(low[name], high[name])) for name in RANKS}

    def _spaces(self) -> dict[str, Span]:
        spans, field = self.at_start.spans, self.exact_model.tower.field
        observed, reached = spans["observed"], spans["reached"]
        return {
            GENERIC: max(self._generic.spans["observed"], observed, key=lambda span: span.rank),
            AT_START: observed,
            ACCESSIBILITY: reached,
            SPAN: self._with_start(spans["moved"]),
            LIE: Span.of(field, field.matmul(observed.basis, reached.basis.T)),
        }

    def _with_start(self, directions: Span) -> Span:
        if directions.rank == directions.size:
            return directions
        return Span.of(directions.field, np.vstack([directions.basis, self._start[:1]]))

    def _open_goals(self) -> dict[str, int]:
        return self.at_start.short_of({space: self._high[name] for name, space in _SPACES.items()})

    def _lower(self, name: str, bound: int) -> None:
        self._high[name] = min(self._high[name], bound)

    def _search(self, budget: Budget) -> None:
        exact_model, high, at_start = self.exact_model, self._high, self.at_start
        moved = at_start.settle(self._open_goals(), budget).spans["moved"]
        moved.add(at_start.spans["reached"].basis)
        if self._with_start(moved).rank < high[SPAN]:
            at_start.settle({"moved": high[SPAN]}, budget)
        if at_start.spans["observed"].rank < high[GENERIC]:
            self._generic = Search(exact_model, exact_model.random_point(self._rng), self._rng)
            self._generic.settle({"observed": high[GENERIC]}, budget)
            high[GENERIC] = self._generic.spans["observed"].rank
            self._lower(AT_START, high[GENERIC])
        if not self._open_goals() and self._with_start(moved).rank == high[SPAN]:
            return

        hull, point = exact_model.hull_with_point(budget)
        self._lower(SPAN, self._with_start(hull.directions[0]).rank)
        self._lower(ACCESSIBILITY, hull.dim)
        goals = self._open_goals()
        if hull.dim == exact_model.dim and not isinstance(exact_model, Lifted):
            goals.pop("observed", None)
        within = Search(exact_model, point, self._rng).settle(goals, budget)
        for name, space in _SPACES.items():
            if space in goals:
                self._lower(name, within.spans[space].rank)
        is_span_open = self._with_start(moved).rank < high[SPAN]
        at_start.insist(self._open_goals() | {"moved": hull.dim * is_span_open}, budget)
