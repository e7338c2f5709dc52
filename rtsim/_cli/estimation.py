"""The commands that fit a model to a table, and that filter one through it."""

from typing import Any

import click
import numpy as np

from .._estimation.fit import fit
from .._io.model_files import save
from .._simulate.arguments import require_discrete
from .._simulate.particle_filter import particle_filter
from .._simulate.progress_bar import progress_bar
from . import options
from .options import Command, Source, load_dynamical
from .output import Destination, check_model_target


def _noise(given: dict[str, Any]) -> Any:
    """One number serves all outputs."""
    noise = given.pop("measurement_noise")
    return np.squeeze(noise) if noise else None


@click.command("fit", cls=Command)
@options.model
@options.source
@options.measured
@click.option("--free", multiple=True, metavar="NAME...", help="Parameters and x0; all by default.")
@options.numbers("--x0", "The first guess of the start; the model's own by default.")
@options.numbers("--measurement-noise", "The sensors' standard deviations, if they are known.")
@click.option("--iterations", type=int, help="Go on until it converges, or for so many.")
@options.seed
@options.threads
@options.as_json
@click.option("--out", metavar="FILE", help="Save the fitted model as a model file.")
@options.report
def fit_command(
    model: str,
    measured: tuple[str, ...],
    free: tuple[str, ...],
    x0: tuple[float, ...],
    out: str | None,
    **given: Any,
) -> None:
    """Fit a model's parameters and start to measured outputs."""
    source, given["out"] = Source.take(given), None
    check_model_target(out, model, source.table)
    destination, noise = Destination.take(given, model, source.table), _noise(given)
    guess = load_dynamical(model)
    guess = guess.replace(x0=x0) if x0 else guess
    u, y = source.input(guess), source.read(measured, gaps=True)
    found = fit(guess, u, y, free=free or None, measurement_noise=noise, **given)
    if out is not None:
        save(found.model, out)
    destination.deliver(found)


@click.command("filter", cls=Command)
@options.model
@options.source
@options.measured
@click.option(
    "--measurement-noise",
    type=float,
    multiple=True,
    required=True,
    metavar="NUMBER...",
    help="The sensors' standard deviations.",
)
@click.option("--particles", type=int, default=4096, show_default=True)
@options.start
@options.seed
@options.outputs
def filter_command(
    model: str, measured: tuple[str, ...], x0: tuple[float, ...], **given: Any
) -> None:
    """Track a DMM's state through measured outputs, and give their likelihood."""
    source = Source.take(given)
    destination, noise = Destination.take(given, model, source.table), _noise(given)
    dmm = require_discrete(load_dynamical(model), "MODEL")
    u, y = source.input(dmm), source.read(measured, gaps=True)
    with progress_bar():
        found = particle_filter(dmm, u, y, measurement_noise=noise, x0=x0 or None, **given)
    destination.deliver(found)


COMMANDS = (fit_command, filter_command)
