"""The options that commands share."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import click

from .._errors import InputError
from .._io.loading import load
from .._io.tables.dialect import Dialect
from .._io.tables.read_signal import read_signal
from .._models.base import Dynamical
from .._models.distributions import box_from_ends
from .._models.signal import Signal
from .._simulate.devices import DEVICES

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _is_option(word: str) -> bool:
    return word.startswith("-") and not word.lstrip("-.")[:1].isdecimal()


class Command(click.Command):
    """A command whose repeatable options also take a list: ``--columns a b``."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["words"] = list(args)
        options = [p for p in self.params if isinstance(p, click.Option) and p.multiple]
        lists = {name for option in options for name in option.opts if option.nargs == 1}
        spelt_out: list[str] = []
        current = None
        for word in args:
            if _is_option(word):
                current = word.split("=")[0] if word.split("=")[0] in lists else None
            elif current and spelt_out[-1] != current:
                spelt_out.append(current)
            spelt_out.append(word)
        return super().parse_args(ctx, spelt_out)


def together(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def numbers(name: str, help: str) -> Decorator:
    return click.option(name, type=float, multiple=True, metavar="NUMBER...", help=help)


model = click.argument("model")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON alone.")
seed = click.option("--seed", type=int, help="Makes the run repeatable.")
threads = click.option("--threads", type=int, help="All cores by default.")
device = click.option(
    "--device", type=click.Choice(DEVICES), default="cpu", help="cuda runs the paths on a GPU."
)
start = numbers("--x0", "The start; the model's own by default.")
measured = click.option(
    "--measured", multiple=True, required=True, metavar="NAME...", help="The outputs."
)
box = numbers("--box", "The low ends of a box of inputs, then its high ends.")


def _lines(_: click.Context, option: click.Parameter, word: str | None) -> Any:
    """A count, or a list as the messages spell it: [3] or [3,7]."""
    if word is None or word.lower() == "none":
        return word
    numbers = [click.INT(part, option) for part in word.strip("[]").split(",")]
    return numbers if "," in word or word.startswith("[") else numbers[0]


_dialect = together(
    click.option("--header", metavar="N|none", callback=_lines, help="The line of names, from 0."),
    click.option("--skiprows", metavar="N|[N,...]", callback=_lines, help="Lines to leave out."),
    click.option("--skipfooter", type=int, metavar="N", help="Lines to leave out at the end."),
    click.option("--delimiter", metavar="SIGN", help="Between the cells; also 'tab' or 'space'."),
    click.option("--decimal", metavar="SIGN", help="The decimal mark."),
    click.option("--comment", metavar="SIGN", help="What begins a comment; '' for nothing."),
    click.option("--encoding", metavar="NAME", help="Of the table's text, such as cp1252."),
    click.option("--sheet", metavar="NAME", help="Of a workbook."),
    click.option("--time-format", metavar="FORM", help="A pattern, a unit, or 'number'."),
    click.option("--transposed/--not-transposed", default=None, help="A column for each time."),
)
table = together(
    click.option("--input", "table", metavar="TABLE", help="A table that holds the input."),
    click.option("--columns", multiple=True, metavar="NAME...", help="Names, or indices from 0."),
    click.option("--time", metavar="NAME", help="The table's column of times."),
    click.option("--dt", type=float, metavar="STEP", help="The time between the table's rows."),
    _dialect,
)
source = together(table, numbers("--u", "A constant input, in place of a table."))
report = click.option(
    "--report", metavar="FILE", help="Write a page, .html, or a picture: .png, .svg or .pdf."
)
outputs = together(
    as_json,
    click.option("--out", metavar="FILE", help="Write the result: .csv, .parquet, .json or .npz."),
    report,
)


_OPTION = re.compile(rf"\b({'|'.join(field.name for field in fields(Dialect))})=(True|False)?")


def _as_option(keyword: re.Match[str]) -> str:
    """A message's keyword, as the command line spells it."""
    name = keyword[1].replace("_", "-")
    return {"True": f"--{name}", "False": f"--not-{name}"}.get(keyword[2], f"--{name}=")


def load_dynamical(path: str) -> Dynamical:
    loaded = load(path)
    if not isinstance(loaded, Dynamical):
        raise InputError(f"{path} holds {loaded!r}, which has no state to advance.")
    return loaded


@dataclass(frozen=True)
class Source:
    """Where a command's input comes from."""

    table: str | None
    columns: tuple[str, ...]
    time: str | None
    dt: float | None
    u: tuple[float, ...]
    dialect: dict[str, Any]

    @staticmethod
    def take(options: dict[str, Any]) -> "Source":
        given = {field.name: options.pop(field.name) for field in fields(Dialect)}
        dialect = {name: value for name, value in given.items() if value is not None}
        table, columns, time, dt = map(options.pop, ("table", "columns", "time", "dt"))
        return Source(table, columns, time, dt, options.pop("u", ()), dialect)

    def read(self, columns: tuple[str, ...], gaps: bool = False) -> Signal:
        if self.table is None:
            raise InputError("--input TABLE is needed, to read the columns from.")
        try:
            return read_signal(
                self.table, columns, time=self.time, dt=self.dt, gaps=gaps, **self.dialect
            )
        except InputError as error:
            raise InputError(_OPTION.sub(_as_option, str(error))) from error

    def input(self, model: Dynamical) -> Signal | tuple[float, ...] | None:
        if self.u and self.columns:
            raise InputError("--u and --columns cannot both be given.")
        if self.columns:
            return self.read(self.columns)
        if self.table is not None and model._inputs and not self.u:
            raise InputError("--columns is needed, to say which of the table's are the input.")
        return self.u or None

    def input_or_box(self, model: Dynamical, ends: tuple[float, ...]) -> Any:
        u = self.input(model)
        if ends and u is not None:
            raise InputError("--box replaces other inputs, so it cannot be given with them.")
        return box_from_ends(ends, "--box") or u
