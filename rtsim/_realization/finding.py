"""An answer, with how it is known."""

from typing import Any, NamedTuple

# From the strongest. A conditional answer is proved under an assumption that its reason names.
PROOF, CONDITIONAL, PROBABILISTIC, UNDECIDED = BASES = (
    "proof",
    "conditional",
    "probabilistic",
    "undecided",
)


class Finding(NamedTuple):
    value: Any
    basis: str
    cause: str
    assumptions: frozenset[str] = frozenset()

    @property
    def reason(self) -> str:
        assumed = f"; assuming {' and '.join(sorted(self.assumptions))}" if self.assumptions else ""
        return f"{self.basis}: {self.cause}{assumed}"


def undecided(cause: str) -> Finding:
    return Finding(None, UNDECIDED, cause)


def follows(value: Any, cause: str, *premises: Finding) -> Finding:
    """A conclusion is as sure as its weakest premise."""
    basis = max((premise.basis for premise in premises), key=BASES.index, default=PROOF)
    return Finding(value, basis, cause, frozenset().union(*(p.assumptions for p in premises)))
