"""What `analyze` returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import InputError
from .._models.embedding import Embedding
from .._models.polynomial import PolynomialSystem
from .._results import Result, counted
from .._validation import Floats
from ..plot._structure import ranks
from . import minimality, observability, reachability
from .finding import PROBABILISTIC, PROOF, Finding, undecided
from .inquiry import Inquiry
from .missing_directions import MissingDirections
from .ranks.bounds import RANKS
from .ranks.budget import Overrun
from .ranks.lumping import lumped_space
from .ranks.search import Search
from .reduction.gramians import Gramians, gramians_of
from .reduction.inputs import Inputs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The order in which they are printed.
_RULES = (
    minimality.trdeg_io,
    reachability.accessible,
    reachability.algebraically_reachable,
    reachability.span_reachable,
    observability.observable,
    observability.weakly_observable,
    observability.algebraically_observable,
    observability.semi_algebraically_observable,
    minimality.minimal,
    minimality.sigma_minimal,
)


def affine_dim(inquiry: Inquiry) -> Finding:
    exact_model, budget = inquiry.exact_model, inquiry.budget
    goal = {"moved": exact_model.hull(budget).dim}
    Search(exact_model, exact_model.start(exact_model.tower), inquiry.rng).insist(goal, budget)
    return Finding(goal["moved"], PROBABILISTIC, "the paths fill an affine space that holds them")


def lumped_dim(inquiry: Inquiry) -> Finding:
    if inquiry.exact_model.system.functions:
        return undecided("only a polynomial system is lumped; see .embedding")
    dim = lumped_space(inquiry.exact_model, inquiry.rng, inquiry.budget).rank
    basis = PROOF if dim == inquiry.dim else PROBABILISTIC
    return Finding(
        dim, basis, "the output's gradients, closed under the Jacobians at random points"
    )


def _answer(rule: Callable[[Inquiry], Finding], meaning: str) -> Any:
    return property(lambda self: self._inquiry.ask(rule).value, doc=meaning)


@dataclass(frozen=True, repr=False, eq=False)
class Analysis(Result):
    """Ranks, and properties that are True, False, or None for undecided.

    All but the five ranks are computed on first use; printing uses all but `.embedding`,
    `.gramians`, `.affine_dim` and `.lumped_dim`.

    Attributes
    ----------
    observability_rank, observability_rank_x0 : int or None
        Of the gradients of the output's Lie derivatives, at a generic state and at the start.
    accessibility_rank : int or None
        Of the fields and their brackets, at the start.
    span_rank : int or None
        The dimension of the reachable set's linear span.
    lie_rank : int or None
        The generalised Hankel rank. No analytic system with these outputs has fewer states.
    rank_bounds : dict
        The least and the greatest value that each rank may have.
    lost : dict
        For each short rank, the directions that are not seen, or the functions that cannot move.
    """

    dim: int
    alphabet: Floats | None
    observability_rank: int | None
    observability_rank_x0: int | None
    accessibility_rank: int | None
    span_rank: int | None
    lie_rank: int | None
    rank_bounds: dict[str, tuple[int, int]]
    lost: dict[str, MissingDirections]
    seed: int
    _inquiry: Inquiry
    _inputs: Inputs

    @staticmethod
    def of(inquiry: Inquiry, inputs: Inputs) -> "Analysis":
        values = {name: inquiry.findings[name].value for name in RANKS}
        return Analysis(
            inquiry.dim,
            inquiry.letters,
            **values,
            rank_bounds=dict(inquiry.bounds),
            lost=dict(inquiry.lost),
            seed=inquiry.seed,
            _inquiry=inquiry,
            _inputs=inputs,
        )

    trdeg_io = _answer(minimality.trdeg_io, "No polynomial system with these outputs is smaller.")
    accessible = _answer(reachability.accessible, "The reachable set holds an open set.")
    algebraically_reachable = _answer(
        reachability.algebraically_reachable, "No polynomial is 0 on the reachable set."
    )
    span_reachable = _answer(reachability.span_reachable, "The reachable states span the space.")
    observable = _answer(observability.observable, "Some input tells any two states apart.")
    weakly_observable = _answer(
        observability.weakly_observable, "Inputs tell every state from those near it."
    )
    algebraically_observable = _answer(
        observability.algebraically_observable,
        "Each state is a polynomial in the output's Lie derivatives.",
    )
    semi_algebraically_observable = _answer(
        observability.semi_algebraically_observable,
        "As many of the output's Lie derivatives are independent as there are states.",
    )
    minimal = _answer(minimality.minimal, "No system with these outputs has fewer states.")
    sigma_minimal = _answer(minimality.sigma_minimal, "No network of its kind has fewer.")
    affine_dim = _answer(affine_dim, "The dimension of the reachable set's affine hull.")
    lumped_dim = _answer(lumped_dim, "The states that a polynomial system keeps, when lumped.")

    @cached_property
    def gramians(self) -> Gramians | None:
        """How close the model is to an unreachable or an unobservable one."""

        def gramians(inquiry: Inquiry) -> Finding:
            rng = np.random.default_rng(self.seed)
            found = gramians_of(inquiry.model, self._inputs, rng, inquiry.budget)
            return Finding(found, "estimate", "from simulated paths")

        return self._inquiry.ask(gramians).value  # type: ignore[no-any-return]

    @cached_property
    def embedding(self) -> "Analysis | None":
        """The same for the polynomial embedding, which needs an alphabet."""
        of_model = self._inquiry
        if isinstance(of_model.model, PolynomialSystem):
            return self
        try:
            if of_model.letters is None:
                raise Overrun("an embedding needs an alphabet")
            system = Embedding(of_model.model, of_model.letters)
        except (Overrun, InputError) as limit:
            of_model.findings["embedding"] = undecided(str(limit))
            return None
        inquiry = Inquiry(system, of_model.letters, of_model.seed, of_model.seconds, of_model)
        return Analysis.of(inquiry, Inputs(system, None, of_model.letters))

    @property
    def _findings(self) -> dict[str, Finding]:
        inquiry = self._inquiry
        usual = {name: inquiry.findings[name] for name in RANKS}
        usual |= {rule.__name__: inquiry.ask(rule) for rule in _RULES}
        return usual | {k: v for k, v in inquiry.findings.items() if not k.startswith("_")}

    @property
    def reasons(self) -> dict[str, str]:
        """For each answer, its basis, and the theorem, the witness or the limit behind it."""
        return {name: finding.reason for name, finding in self._findings.items()}

    @property
    def basis(self) -> dict[str, str]:
        """For each answer, "proof", "conditional", "probabilistic" or "undecided"."""
        return {name: finding.basis for name, finding in self._findings.items()}

    def _public(self) -> dict[str, Any]:
        answers = {rule.__name__: self._inquiry.ask(rule).value for rule in _RULES}
        return super()._public() | answers | {"basis": self.basis, "reasons": self.reasons}

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the ranks against the number of states."""
        return ranks(self.rank_bounds, self.dim, ax=ax)

    def __repr__(self) -> str:
        scope = "all inputs" if self.alphabet is None else counted(len(self.alphabet), "letter")
        lines = [f"Analysis of {counted(self.dim, 'state')} over {scope}, seed {self.seed}"]
        findings = self._findings
        for name in [*RANKS, *(rule.__name__ for rule in _RULES)]:
            found = findings[name]
            lines.append(f"  {name:<30}{found.value!s:<6} {found.basis}: {found.cause}")
            lines += [f"{'':<39}lost: {self.lost[name]!r}"] if name in self.lost else []
        assumed = frozenset().union(*(finding.assumptions for finding in findings.values()))
        return "\n".join([*lines, *(f"  Assumed: {assumption}" for assumption in sorted(assumed))])
