"""Name the directions that a short rank misses."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from .._results import Result
from .._validation import Floats
from .ranks.rational import as_fraction
from .ranks.spans import Span

_MOST_NAMED, _MOST_TERMS = 6, 6


@dataclass(frozen=True, repr=False, eq=False)
class MissingDirections(Result):
    """`count` directions, which involve the `states`.

    `directions` has a row for each whose entries are small rationals. The others depend on the
    state or on the weights' last digits, and `names` says which states they mix.
    """

    count: int
    states: tuple[int, ...]
    directions: Floats
    names: tuple[str, ...]

    def __repr__(self) -> str:
        rest = f"; and {self.count - _MOST_NAMED:,} more" if self.count > _MOST_NAMED else ""
        return "; ".join(self.names[:_MOST_NAMED]) + rest


def _name(states: list[int], entries: list[Fraction]) -> str:
    if len(states) > _MOST_TERMS:
        return f"a mix of {len(states)} states"
    if not entries:
        return f"a mix of {', '.join(f'x[{state}]' for state in states)}"
    terms = (
        f"{'-' if entry < 0 else '+'} {'' if abs(entry) == 1 else f'{abs(entry)} '}x[{state}]"
        for state, entry in zip(states, entries, strict=True)
    )
    return " ".join(terms).removeprefix("+ ")


def missing_directions(space: Span) -> MissingDirections:
    """What the rows of `space` annihilate."""
    kernel, directions, names = space.kernel(), [], []
    for row in kernel:
        states = np.flatnonzero(row).tolist()
        entries: list[Fraction] = []
        for state in states:
            if (entry := as_fraction(int(row[state]), space.field.prime)) is None:
                entries = []
                break
            entries.append(entry)
        if entries:
            entries = [entry if entries[0] > 0 else -entry for entry in entries]
            directions.append(np.zeros(space.size))
            directions[-1][states] = entries
        names.append(_name(states, entries))
    involved = tuple(np.flatnonzero(kernel.any(axis=0)).tolist())
    return MissingDirections(
        len(kernel), involved, np.reshape(directions, (-1, space.size)), tuple(names)
    )
