"""The commands that run a model."""

import functools
from collections.abc import Callable
from typing import Any

import click
import numpy as np

from .._errors import InputError
from .._models.base import Dynamical
from .._models.signal import Signal
from .._results import Result
from .._simulate.arguments import (
    DEFAULT_STEPS,
    require_continuous,
    require_discrete,
    steps_or_default,
)
from .._simulate.compare import compare
from .._simulate.progress_bar import progress_bar
from .._simulate.sample import sample
from .._simulate.simulate import CHOICES, simulate
from .._stability.study import DEFAULT_SAMPLES, study
from .._validation import as_count, as_number
from . import clusters, options
from .options import Command, Source
from .output import Destination

_DEFAULT_POINTS = 101


def _running(
    name: str, start: options.Decorator = options.start
) -> Callable[[Callable[..., Result]], click.Command]:
    """Make a command of ``run(model, source, **options)``, and deliver what that returns."""

    def decorate(run: Callable[..., Result]) -> click.Command:
        @functools.wraps(run)
        def command(model: str, x0: tuple[float, ...], **given: Any) -> None:
            source = Source.take(given)
            destination = Destination.take(given, model, source.table)
            with progress_bar():
                result = run(options.load_dynamical(model), source, x0=x0 or None, **given)
            destination.deliver(result)

        shared = options.together(options.model, options.source, start, options.outputs)
        return click.command(name, cls=Command)(shared(command))

    return decorate


_sampling = options.together(
    click.option("--steps", type=int, help=f"The table's rows by default, or {DEFAULT_STEPS}."),
    options.seed,
    options.threads,
    options.device,
)


@_running("simulate")
@click.option("--until", type=float, help="The last time; the table's last by default.")
@click.option("--points", type=int, help="Evenly spaced times to report, in place of the table's.")
@click.option("--rtol", type=float, default=1e-8, show_default=True)
@click.option("--atol", type=float, default=1e-10, show_default=True)
@click.option("--method", type=click.Choice(CHOICES), default="auto")
@click.option("--max-steps", type=int, help="A million by default.")
@click.option("--relift/--no-relift", default=None, help="Whether to keep an embedding from drift.")
@options.threads
@options.device
def simulate_command(
    model: Dynamical, source: Source, until: float | None, points: int | None, **given: Any
) -> Result:
    """Integrate a continuous-time model."""
    continuous, u = require_continuous(model), source.input(model)
    if isinstance(u, Signal) and until is None and points is None:
        return simulate(continuous, u.t, u, **given)
    if not isinstance(u, Signal) and until is None:
        raise InputError("--until TIME is needed where no --input TABLE gives the times.")
    first, last = (u.t[0], u.t[-1]) if isinstance(u, Signal) else (0.0, 0.0)
    if until is not None:
        last = first + as_number(until - first, "--until, counted from the start,")
    count = as_count(_DEFAULT_POINTS if points is None else points, "--points", 2, 10**8)
    return simulate(continuous, np.linspace(first, last, count), u, **given)


@_running("sample")
@_sampling
@click.option("--samples", type=int, default=DEFAULT_SAMPLES, show_default=True)
@click.option("--dtype", type=click.Choice(["float64", "float32"]), default="float64")
@click.option("--keep", type=int, default=0, help="Whole paths to return.")
@options.numbers("--quantiles", "Probabilities, such as 0.05 0.95.")
@clusters.options
def sample_command(model: Dynamical, source: Source, steps: int | None, **given: Any) -> Result:
    """Sample a DMM's paths, for their statistics."""
    dmm, u = require_discrete(model, "MODEL"), source.input(model)
    with clusters.connected(given.pop("scheduler"), given.pop("workers")) as client:
        return sample(dmm, steps_or_default(steps, dmm, u), u=u, client=client, **given)


@_running("study")
@_sampling
@click.option("--samples", type=int, help=f"{DEFAULT_SAMPLES:,} by default; fewer of an ODE.")
@options.box
def study_command(model: Dynamical, source: Source, box: tuple[float, ...], **given: Any) -> Result:
    """Decide whether a model stays bounded, by a proof or an estimate."""
    return study(model, source.input_or_box(model, box), **given)


def _start_or_fit(_: click.Context, option: click.Parameter, words: tuple[str, ...]) -> Any:
    return "fit" if words == ("fit",) else tuple(click.FLOAT(word, option) for word in words)


_fitted_start = click.option(
    "--x0",
    multiple=True,
    metavar="NUMBER...|fit",
    callback=_start_or_fit,
    help="The start; 'fit' estimates it.",
)


@_running("compare", _fitted_start)
@options.measured
@click.option("--level", type=float, default=0.9, show_default=True, help="Of the band.")
@click.option("--fit-rows", type=int, help="How many rows '--x0 fit' reads.")
@options.numbers("--measurement-noise", "The sensors' standard deviations, to widen the band.")
@options.seed
def compare_command(
    model: Dynamical, source: Source, measured: tuple[str, ...], **given: Any
) -> Result:
    """Set a model's free run against measured outputs."""
    noise = given.pop("measurement_noise")
    given["measurement_noise"] = np.squeeze(noise) if noise else None
    return compare(model, source.input(model), source.read(measured, gaps=True), **given)


COMMANDS = (
    simulate_command,
    sample_command,
    compare_command,
    study_command,
)
