"""The options that settle how a table is read, where it can be read in several ways."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..._errors import InputError
from ..._validation import as_choice, as_count, describe

UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NAMED_FORMATS = ("number", "days", *UNITS_PER_SECOND)
_WIDE = 32
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "\\s+": " "}


@dataclass(frozen=True)
class Dialect:
    header: Any = "infer"
    skiprows: Any = ()
    skipfooter: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    comment: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    time_format: str | None = None
    transposed: bool | None = None

    def __post_init__(self) -> None:
        def keep(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        if isinstance(self.header, bool) or self.header in (None, "none", "None"):
            keep("header", 0 if self.header is True else None)
        elif self.header != "infer":
            keep("header", as_count(self.header, "header, if not None,", 0))
        if isinstance(self.skiprows, Iterable):
            keep("skiprows", {as_count(line, "skiprows", 0) for line in self.skiprows})
        else:
            keep("skiprows", range(as_count(self.skiprows, "skiprows", 0)))
        if self.skipfooter is not None:
            keep("skipfooter", as_count(self.skipfooter, "skipfooter", 0))
        for name in ("delimiter", "comment", "encoding", "time_format"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"{name} must be text, got {describe(value)}.")
        if self.delimiter is not None:
            keep("delimiter", _DELIMITER_NAMES.get(self.delimiter, self.delimiter))
            if len(self.delimiter) != 1 or self.delimiter in '"\r\n\0':
                raise InputError(f"delimiter must be one character, got {self.delimiter!r}.")
        if self.decimal is not None:
            as_choice(self.decimal, "decimal", (".", ","))
        if not isinstance(self.sheet, str | None):
            keep("sheet", as_count(self.sheet, "sheet, if no name,", 0))
        if self.time_format is not None and "%" not in self.time_format:
            as_choice(self.time_format, "time_format, if no pattern with %,", _NAMED_FORMATS)

    def require_upright(self, shape: tuple[int, ...], what: str) -> None:
        """A record seldom has many more channels than times."""
        if self.transposed is None and shape[1] >= max(_WIDE, 2 * shape[0]):
            raise InputError(
                f"{what}, of shape {shape}, may have a column for each time. If so, give "
                "transposed=True; if it has a row for each, transposed=False."
            )
