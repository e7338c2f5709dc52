"""The commands that embed, analyse and reduce a model over an alphabet."""

from typing import Any

import click
import numpy as np

from .._errors import Error, InputError
from .._io.files import replacing
from .._io.model_files import save
from .._models.signal import Signal
from .._realization.analyze import analyze
from .._realization.embed import embed
from .._realization.ranks.budget import SECONDS
from .._realization.reduction.reduce import reduce
from .._realization.verify import verify
from .._results import Result, to_json
from .._validation import Floats
from . import options
from .options import Command, Source, load_dynamical
from .output import REPORTS, check_target, dump_json, print_json, write_report

_DEFAULT_LEVELS = 8
_EITHER = "Give either --alphabet, or --input TABLE with --columns."

_shared = options.together(
    options.model,
    options.table,
    options.numbers("--alphabet", "The letters, one after another."),
    options.seed,
    options.as_json,
)
_levels = click.option(
    "--levels", type=int, default=_DEFAULT_LEVELS, help="Letters to fit to the table."
)
_budget = click.option(
    "--budget", type=float, default=SECONDS, show_default=True, help="Seconds for each question."
)


def _letters(
    model: Any, alphabet: tuple[float, ...], u: Any = None, levels: int = 0
) -> Floats | None:
    """Those listed, or else those that fit the table."""
    inputs = model._inputs
    if isinstance(u, Signal):
        if alphabet:
            raise InputError(_EITHER)
        return u.quantize(levels).alphabet if model._letters is None else u.alphabet
    if alphabet and (not inputs or len(alphabet) % inputs):
        raise InputError(f"--alphabet needs {inputs} numbers for each letter, got {len(alphabet)}.")
    return np.reshape(alphabet, (-1, inputs)) if alphabet else None


def _save_if_verified(model: Any, is_verified: bool, noun: str, out: str | None) -> None:
    if not is_verified:
        raise Error(f"The {noun} failed its verification, and was not saved.")
    if out is not None:
        save(model, out)


@click.command("embed", cls=Command)
@_shared
@_levels
@click.option("--out", metavar="FILE", help="Save the embedding as a model file.")
def embed_command(
    model: str,
    levels: int,
    alphabet: tuple[float, ...],
    seed: int | None,
    as_json: bool,
    out: str | None,
    **given: Any,
) -> None:
    """Embed a network in a polynomial system, and verify it."""
    source = Source.take(given)
    check_target(out, "--out", (), model, source.table)
    network: Any = load_dynamical(model)
    u = source.input(network)
    if network._inputs and u is None and not alphabet:
        raise InputError(_EITHER)
    system = embed(network, _letters(network, alphabet, u, levels))
    checked = verify(system, seed=seed)
    if as_json:
        sizes = {"dim": system.dim, "degree": system.degree, "alphabet": to_json(system.alphabet)}
        print_json(sizes | checked.to_dict())
    else:
        click.echo(f"{system!r}\n{checked!r}")
    _save_if_verified(system, checked.ok, "embedding", out)


@click.command("analyze", cls=Command)
@_shared
@_levels
@_budget
@click.option("--embedding", is_flag=True, help="Also analyse the polynomial embedding.")
@click.option("--gramians", is_flag=True, help="Also say how nearly a direction is lost.")
@click.option("--out", metavar="FILE", help="Write the result: .json.")
@options.report
def analyze_command(
    model: str,
    levels: int,
    alphabet: tuple[float, ...],
    as_json: bool,
    out: str | None,
    **given: Any,
) -> None:
    """Decide observability, reachability and minimality."""
    source = Source.take(given)
    extras = [name for name in ("gramians", "embedding") if given.pop(name)]
    read, report = list(filter(None, (model, source.table))), given.pop("report")
    check_target(out, "--out", (".json",), *read)
    check_target(report, "--report", REPORTS, *read)
    loaded: Any = load_dynamical(model)
    u = source.input(loaded)
    letters = _letters(loaded, alphabet, u, levels)
    if "embedding" in extras and letters is None and loaded._inputs and loaded._letters is None:
        raise InputError(f"--embedding needs letters. {_EITHER}")
    found = analyze(loaded, letters, u=u if "gramians" in extras else None, **given)
    parts: dict[str, Result | None] = {name: getattr(found, name) for name in extras}
    data = found.to_dict() | to_json(parts)
    if out is not None:
        with replacing(out) as stream:
            dump_json(data, stream)
    if report is not None:
        write_report(found, report, read)
    if as_json:
        print_json(data)
        return
    click.echo(repr(found))
    for name, part in parts.items():
        click.echo(f"{name.capitalize()}: {found.reasons[name] if part is None else repr(part)}")


@click.command("reduce", cls=Command)
@_shared
@_budget
@click.option("--tol", type=float, help="The RMS output error allowed on inputs like the table's.")
@click.option("--out", metavar="FILE", help="Save the smaller model as a model file.")
def reduce_command(
    model: str, alphabet: tuple[float, ...], as_json: bool, out: str | None, **given: Any
) -> None:
    """Shrink a model, exactly or within a tolerance."""
    source = Source.take(given)
    check_target(out, "--out", (), model, source.table)
    loaded: Any = load_dynamical(model)
    # Without a tolerance the result is exact for every input, and so for the table's.
    u = None if given["tol"] is None else source.input(loaded)
    if given["tol"] is not None and loaded._inputs and u is None and not alphabet:
        raise InputError(f"--tol needs to know what the inputs are like. {_EITHER}")
    found = reduce(loaded, _letters(loaded, alphabet), u=u, **given)
    if as_json:
        print_json(found.to_dict())
    else:
        click.echo(repr(found))
    _save_if_verified(
        found.model, not found.verification or found.verification.ok, "reduction", out
    )


COMMANDS = (embed_command, analyze_command, reduce_command)
