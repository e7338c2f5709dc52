"""The commands that say where a model settles, from which starts, and how far its output goes."""

from typing import Any

import click
import numpy as np

from .._errors import InputError
from .._models.base import Dynamical
from .._models.distributions import Box
from .._models.signal import Signal
from .._results import counted
from .._simulate.progress_bar import progress_bar
from .._stability.regions.attractors import attractors
from .._stability.regions.basin import basin
from .._stability.regions.output_bounds import output_bounds
from .._validation import as_count
from . import options, views
from .options import Command, Source, load_dynamical
from .output import Destination

Pairs = tuple[tuple[float, float], ...]

_from_a_region = options.together(
    options.model,
    click.option(
        "--region",
        type=(float, float),
        multiple=True,
        required=True,
        metavar="LOW HIGH",
        help="The starts. Give it once for all states, or once for each.",
    ),
    options.numbers("--u", "The input, which is held."),
    click.option(
        "--states", type=(int, int), metavar="I J", help="The two that --report draws, from 0."
    ),
    options.outputs,
)


def _as_region(pairs: Pairs, model: Dynamical) -> Box:
    if len(pairs) not in (1, model.dim):
        raise InputError(
            f"--region was given {len(pairs)} times, but the model has "
            f"{counted(model.dim, 'state')}; give it once for all, or once for each."
        )
    for low, high in pairs:
        if not -np.inf < low <= high < np.inf:
            raise InputError(f"--region takes a finite LOW and then HIGH, got {low:g} {high:g}.")
    return Box(*np.broadcast_to(pairs, (model.dim, 2)).T)


def _check_states(states: tuple[int, int] | None, model: Dynamical) -> None:
    """Before the work, which a bad picture would lose."""
    if states and len({as_count(i, "--states", 0, model.dim - 1) for i in states}) < 2:
        raise InputError(f"--states takes two different states, got {states[0]} twice.")


def _require_input(u: object, model: Dynamical, wanted: str) -> None:
    if u is None and model._inputs and model._letters is None:
        raise InputError(f"{wanted} is needed: the model has {counted(model._inputs, 'input')}.")


@click.command("attractors", cls=Command)
@_from_a_region
@click.option("--starts", type=int, help="How many to follow; up to 20,000 by default.")
@click.option("--effort", type=float, help="A factor on the steps before a start is undecided.")
@options.seed
@options.threads
def attractors_command(
    model: str, region: Pairs, u: tuple[float, ...], states: Any, **given: Any
) -> None:
    """Estimate where the starts in a region end, and in what shares."""
    destination, loaded = Destination.take(given, model), load_dynamical(model)
    _check_states(states, loaded)
    _require_input(u or None, loaded, "--u")
    chosen = {name: value for name, value in given.items() if value is not None}
    with progress_bar():
        found = attractors(loaded, _as_region(region, loaded), u or None, **chosen)
    destination.deliver(found, view=views.of_attractors(found, u, states))


@click.command("basin", cls=Command)
@_from_a_region
@options.numbers("--near", "A state; the equilibrium nearest to it is taken.")
def basin_command(
    model: str,
    region: Pairs,
    u: tuple[float, ...],
    states: Any,
    near: tuple[float, ...],
    **given: Any,
) -> None:
    """Prove which starts in a region converge to one equilibrium."""
    destination, loaded = Destination.take(given, model), load_dynamical(model)
    _check_states(states, loaded)
    _require_input(u or None, loaded, "--u")
    with progress_bar():
        found = basin(loaded, _as_region(region, loaded), u or None, near=near or None)
    destination.deliver(found, view=views.of_basin(found, u, states))


@click.command("bounds", cls=Command)
@options.model
@options.box
@options.source
@options.start
@options.outputs
def bounds_command(model: str, box: tuple[float, ...], x0: tuple[float, ...], **given: Any) -> None:
    """Prove limits on the outputs, for any input in a box.

    In place of --box, a table stands for the range of its columns, and --u for a held input.
    """
    source = Source.take(given)
    destination, loaded = Destination.take(given, model, source.table), load_dynamical(model)
    u: Any = source.input_or_box(loaded, box)
    _require_input(u, loaded, "--box LOW HIGH")
    if isinstance(u, Signal):
        u = Box(u.values.min(axis=0), u.values.max(axis=0))
    elif isinstance(u, tuple):
        u = Box(u, u)
    with progress_bar():
        found = output_bounds(loaded, u, x0 or None)
    destination.deliver(found, view=views.of_bounds(found, u))


COMMANDS = (attractors_command, basin_command, bounds_command)
