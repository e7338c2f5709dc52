"""Find a table's column by its name or its index."""

import re
import reprlib
from collections.abc import Sequence

from ..._errors import InputError
from ..._results import counted

Column = str | int


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


def _without_unit(name: str) -> str:
    return re.sub(r" ?\([^()]*\)$| \[[^][]*\]$|\[\D[^][]*\]$", "", _folded(name))


def places_named(column: str, names: Sequence[str]) -> list[int]:
    """Case, spacing and a unit in brackets count only where they tell names apart."""
    for form, wanted in (
        (str, column),
        (_folded, _folded(column)),
        (_without_unit, _folded(column)),
    ):
        if places := [i for i, name in enumerate(names) if form(name) == wanted]:
            return places
    return []


def index_of(column: Column, names: Sequence[str], width: int) -> int:
    if isinstance(column, str) and (places := places_named(column, names)):
        if len(places) > 1:
            raise InputError(f"the columns {places} are all named {column!r}; give an index.")
        return places[0]
    if not str(column).isdecimal() or int(column) >= width:
        listed = f", named {', '.join(map(reprlib.repr, names[:30]))}" if any(names) else ""
        raise InputError(
            f"it has no column {column!r}. It has {counted(width, 'column')}, numbered from "
            f"0{listed}."
        )
    return int(column)
