"""Find a table's columns by name or by index."""

import re
import reprlib
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from ..._errors import InputError
from ..._results import counted

Column = str | int
_UNIT = re.compile(r" ?\([^()]*\)$| \[[^][]*\]$|\[\D[^][]*\]$")


class NoColumn(InputError):
    """A table lacks a column that was asked for."""


class NoRows(InputError):
    """A text or a sheet holds no table at all."""

    def __init__(self, hint: str = "") -> None:
        super().__init__(f"it has no rows of numbers.{hint}")


@dataclass(frozen=True)
class Cells:
    """A column as it was found: a list of texts, or a pandas Series of another type."""

    name: str
    values: Any
    # Names a row for a message, and says how to leave it out.
    place: Callable[[int], str]
    remedy: Callable[[int], str] = lambda _: ""

    def refuse(self, row: int, problem: str) -> NoReturn:
        raise InputError(f"{self.place(row)}: {problem}.{self.remedy(row)}")


def _spaced(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def has_unit(name: str) -> bool:
    return _UNIT.search(name) is not None


def is_name(column: Column) -> bool:
    """Digits may also be an index, as the command line gives it."""
    return isinstance(column, str) and not column.isdecimal()


class Names:
    """A name's spacing, unit and case, in that order, count only where they tell names apart."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._places: list[dict[str, list[int]]] = [{} for _ in range(5)]
        for place, name in enumerate(names):
            bare = _UNIT.sub("", spaced := _spaced(name))
            forms = name, spaced, bare, spaced.casefold(), bare.casefold()
            for places, form in zip(self._places, forms, strict=True):
                places.setdefault(form, []).append(place)

    def places(self, name: str) -> list[int]:
        spaced = _spaced(name)
        forms = name, spaced, spaced, spaced.casefold(), spaced.casefold()
        found = (places.get(form) for places, form in zip(self._places, forms, strict=True))
        return next(filter(None, found), [])

    def index(self, column: Column, width: int) -> int:
        if isinstance(column, str) and (places := self.places(column)):
            if len(places) > 1:
                raise InputError(f"the columns {places} are all named {column!r}; give an index.")
            return places[0]
        if is_name(column) or len(str(column)) > 16 or int(column) >= width:
            names = ", ".join(map(reprlib.repr, self.names[:30]))
            raise NoColumn(
                f"it has no column {column!r}. It has {counted(width, 'column')}, numbered from "
                f"0{f', named {names}' if any(self.names) else ''}."
            )
        return int(column)

    def require_distinct(self, columns: Sequence[Column]) -> None:
        """Whoever asks for both t and T means two columns."""
        asked: dict[int, str] = {}
        for column in columns:
            if isinstance(column, str) and (places := self.places(column)):
                other = asked.setdefault(places[0], column)
                if other != column and other.casefold() == column.casefold():
                    raise InputError(
                        f"{other!r} and {column!r} both match only its column "
                        f"{self.names[places[0]]!r}; spell each name as the table does."
                    )
