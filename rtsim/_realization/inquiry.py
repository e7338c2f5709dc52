"""One model on one alphabet, with all that has been computed about it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from .._algebras.modular import identity
from .._models.embedding import Embedding
from .._models.network import Network
from .._models.polynomial import PolynomialSystem
from .._validation import Floats
from .exponentials import assumptions_at_start, generic_assumptions
from .finding import CONDITIONAL, PROBABILISTIC, PROOF, Finding, follows, undecided
from .isolation import call_within
from .missing_directions import MissingDirections, missing_directions
from .ranks.bounds import ACCESSIBILITY, GENERIC, LIE, RANKS, Ranks
from .ranks.budget import Budget, Overrun
from .ranks.model_on_alphabet import Hull, on_alphabet
from .reduction.cells import WIRED
from .reduction.merging import Merging
from .reduction.plans import plan_for
from .reduction.reduction import Plan

T = TypeVar("T")
_FEW_LETTERS, _MOST_ALGEBRAIC_STATES, _ALGEBRA_SHARE = 4, 12, 1 / 8


class Inquiry:
    """An embedding's inquiry rests on that of its `network`."""

    def __init__(
        self,
        model: Network | PolynomialSystem,
        letters: Floats | None,
        seed: int,
        seconds: float,
        network: "Inquiry | None" = None,
    ) -> None:
        self.model, self.letters, self.seed, self.seconds = model, letters, seed, seconds
        self.dim, self.rng = model.dim, np.random.default_rng(seed)
        self.exact_model = on_alphabet(model, letters, self.rng)
        if network is None and isinstance(model, Embedding):
            network = Inquiry(model.network, letters, seed, seconds / 2)
        self.network = network
        self.findings: dict[str, Finding] = {}
        self.bounds: dict[str, tuple[int, int]] = {}
        self.lost: dict[str, MissingDirections] = {}
        self._kept: dict[Any, Any] = {}
        self._budget: Budget | None = None
        self._within_budget(self._find_ranks)

    @property
    def budget(self) -> Budget:
        """That of the question now being answered."""
        assert self._budget is not None
        return self._budget

    def _within_budget(self, task: Callable[[], T]) -> T:
        """Questions that one question asks share its time."""
        outer = self._budget
        self._budget = outer or Budget(self.seconds)
        try:
            return task()
        finally:
            self._budget = outer

    def ask(self, rule: Callable[["Inquiry"], Finding]) -> Finding:
        if rule.__name__ not in self.findings:
            try:
                self.findings[rule.__name__] = self._within_budget(lambda: rule(self))
            except Overrun as limit:
                self.findings[rule.__name__] = undecided(str(limit))
        return self.findings[rule.__name__]

    def by_algebra(self, function: Callable[..., T], *arguments: Any) -> T:
        """The answer of a function from `algebra`, whose first argument is a polynomial system."""
        if (states := arguments[0].dim) > _MOST_ALGEBRAIC_STATES:
            raise Overrun(
                f"no rank decides it, and Gröbner bases are tried up to {_MOST_ALGEBRAIC_STATES} "
                f"polynomial states, not {states:,}"
            )
        if function not in self._kept:
            try:
                self._kept[function] = call_within(
                    _ALGEBRA_SHARE * self.seconds, function, *arguments
                )
            except Overrun as limit:
                self._kept[function] = limit
        answer: T = self._kept[function]
        if isinstance(answer, Overrun):
            raise answer
        return answer

    def is_full(self, rank: str) -> bool:
        return self.bounds[rank][0] == self.dim

    def is_short(self, rank: str) -> bool:
        return self.bounds[rank][1] < self.dim

    def by_rank(self, rank: str, if_full: str, if_short: str) -> Finding:
        """A property that holds exactly when a rank is full."""
        found, (low, high) = self.findings[rank], self.bounds[rank]
        if low == self.dim:
            return follows(True, if_full, found)
        if high < self.dim:
            premise = found if low == high else Finding(None, PROBABILISTIC, "")
            return follows(False, f"{if_short}: {rank} is at most {high} of {self.dim}", premise)
        return undecided(f"{rank} is undecided, and {found.cause}")

    @cached_property
    def plan(self) -> Plan | None:
        return plan_for(self.model, self.letters, self.rng, self.budget)

    def rational_hull(self, budget: Budget) -> Hull:
        if not self.is_full(ACCESSIBILITY):
            return self.exact_model.hull(budget, rational=True)
        hull = Hull(self.exact_model.tower, self.exact_model.start(self.exact_model.tower))
        hull.add(np.array([identity(self.dim)] * len(hull.origin)))
        return hull

    def _ceilings(self) -> dict[str, tuple[int, str]]:
        """For each rank, a bound that the model's form proves, and why."""
        found = dict.fromkeys(RANKS, (self.dim, "the rank is full modulo a prime"))
        if self.letters is not None and len(self.letters) == 1 < self.dim:
            found[ACCESSIBILITY] = found[LIE] = 1, "with one letter the reachable set is a curve"
        if isinstance(self.model, WIRED):
            for name, bound in Merging(self.model, self.letters, self.budget).rank_bounds.items():
                if bound < found[name][0]:
                    found[name] = bound, "merged, dead or unobserved neurons explain the gap"
        return found

    def _search(self, ceilings: dict[str, int]) -> Ranks:
        """What a few letters reach and see, all do."""
        if self.letters is not None and len(self.letters) > 2 * _FEW_LETTERS and not self.network:
            few = self.rng.choice(self.letters, _FEW_LETTERS, replace=False)
            ranks = Ranks(on_alphabet(self.model, few, self.rng), ceilings, self.rng, self.budget)
            if all(ranks.bounds[name][0] == ceilings[name] for name in RANKS):
                return ranks
        return Ranks(self.exact_model, ceilings, self.rng, self.budget)

    def _find_ranks(self) -> None:
        try:
            ceilings = self._ceilings()
            ranks = self._search({name: bound for name, (bound, _) in ceilings.items()})
            source = self.network.exact_model if self.network else ranks.exact_model
            at_start = assumptions_at_start(source, self.rng)
        except Overrun as limit:
            self.bounds = dict.fromkeys(RANKS, (0, self.dim))
            self.findings = dict.fromkeys(RANKS, undecided(str(limit)))
        else:
            for name in RANKS:
                assumed = (
                    generic_assumptions(ranks.exact_model.system) if name == GENERIC else at_start
                )
                self._record(name, ranks, *ceilings[name], assumed)
        for name in (ACCESSIBILITY, LIE) if self.network else ():
            assert self.network is not None
            inherited = self.network.findings[name]
            self.bounds[name] = self.network.bounds[name]
            self.findings[name] = inherited._replace(
                cause=f"it is the network's, where {inherited.cause}"
            )
            self.lost.pop(name, None)

    def _record(
        self, name: str, ranks: Ranks, ceiling: int, why: str, assumed: frozenset[str]
    ) -> None:
        low, high = self.bounds[name] = ranks.bounds[name]
        if low < high:
            self.findings[name] = undecided(f"it lies between {low} and {high}; {ranks.limit}")
            return
        if low < ceiling:
            cause = "series modulo a random prime meet the bound from a generic state"
            self.findings[name] = Finding(low, PROBABILISTIC, cause, assumed)
        else:
            self.findings[name] = Finding(low, CONDITIONAL if assumed else PROOF, why, assumed)
        if low < self.dim and name != LIE:
            self.lost[name] = missing_directions(ranks.spaces[name])
