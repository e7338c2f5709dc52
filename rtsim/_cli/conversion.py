"""The commands that describe a file, and that make a model file of it."""

import textwrap
from typing import Any

import click

from .._graph.functions import ACTIVATIONS
from .._io.importing.assembly import KINDS
from .._io.importing.blueprints import PLACEHOLDER
from .._io.importing.checkpoints import is_checkpoint, read_tensors
from .._io.importing.conversion import Conversion
from .._io.importing.stacks import ROOT, recurrent_layers
from .._io.loading import load
from .._io.model_files import save
from .._models.base import Model
from .._models.distributions import Box
from .._models.markov import NOISES
from .._results import counted, to_json
from . import options
from .output import check_model_target, print_json
from .suggestion import suggested_command

_kind = click.option("--kind", type=click.Choice(KINDS), help="What a single result is.")
_ADVICE = f"""
The file holds no activations and no units, and the roles above follow from names alone.
  {PLACEHOLDER}     the activation after each layer; identity for none. One of:
{textwrap.indent(textwrap.fill(", ".join(ACTIVATIONS), 80), " " * 10)}
  NUMBER  how training scaled u and y, and how long a step or a unit of time is. Leave out
          what does not apply, or give --no-units.
Add --noise variance or --noise logvar if the scale is no standard deviation. For a network that
gives the next state, write --kind map --mean in place of --field."""


def _summary(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_summary, value))
    return f"shape {value.shape}" if hasattr(value, "shape") else str(value)


def _show_model(model: Model, as_json: bool) -> None:
    units = {
        name: to_json([value.low, value.high] if isinstance(value, Box) else value)
        for name, value in model._units.given().items()
    }
    if as_json:
        sizes = {"dim": model.dim, "inputs": model._inputs, "outputs": model._outputs}
        print_json({"kind": type(model).__name__, **sizes, "units": units})
        return
    meanings = {"u": "u (mean, std)", "y": "y (mean, std)", "trained_on": "trained on (low, high)"}
    click.echo(repr(model))
    for name, value in model._arguments.items():
        if value is not None and name != "steps":
            click.echo(f"  {name}: {_summary(value)}")
    for name, value in units.items():
        click.echo(f"  {meanings.get(name, name)}: {value}")


def _show_checkpoint(path: str, as_json: bool) -> None:
    tensors = read_tensors(path)
    command = suggested_command(path, tensors)
    if as_json:
        shapes = {name: list(value.shape) for name, value in tensors.items()}
        print_json({"kind": "checkpoint", "tensors": shapes, "command": " ".join(command)})
        return
    click.echo(f"A checkpoint of {counted(len(tensors), 'tensor')}:")
    width = max(map(len, tensors))
    for name, value in tensors.items():
        click.echo(f"  {name:{width}}  {value.shape}")
    for name, kind in recurrent_layers(tensors).items():
        click.echo(f"{'The module' if name == ROOT else name} is torch's {kind}.")
    click.echo("\nTo make a model of it, complete this command:\n\n  " + " \\\n    ".join(command))
    click.echo(_ADVICE)


@click.command("info")
@options.model
@_kind
@options.as_json
def info_command(model: str, kind: str | None, as_json: bool) -> None:
    """Describe a model, or list a checkpoint's tensors."""
    if is_checkpoint(model):
        _show_checkpoint(model, as_json)
    else:
        _show_model(load(model, kind=kind), as_json)


def _layers(name: str, help: str) -> options.Decorator:
    return click.option(name, metavar="LAYERS", help=help)


@click.command("convert", cls=options.Command)
@click.argument("source")
@click.option("--out", required=True, metavar="FILE", help="The model file to write.")
@_layers("--mean", "A DMM's mean, or with --kind map the next state.")
@_layers("--scale", "A DMM's scale, plain or gated.")
@_layers("--gate", "A gated DMM's gate.")
@_layers("--proposal", "A gated DMM's proposal.")
@_layers("--linear", "A gated DMM's linear part.")
@_layers("--field", "An ODE's derivative; 'A+B tanh' is an ODE-RNN.")
@_layers("--decay", "An ODE-LSTM's U0.")
@click.option("--gates", multiple=True, metavar="LAYERS...", help="Candidate, forget, input, z'.")
@click.option("--squash", metavar=PLACEHOLDER, help="An ODE-LSTM's activation of x.")
@click.option("--recurrent", metavar="NAME", help="A GRU or LSTM; or an RNN, as 'NAME tanh'.")
@_kind
@click.option("--noise", type=click.Choice(NOISES), default="std", help="What the scale is.")
@_layers("--emission", "The read-out; or a file that holds it.")
@click.option("--x0", multiple=True, metavar="NAME...", help="The start: tensors or numbers.")
@click.option("--weights", metavar="FILE", help="The checkpoint for --emission and --x0.")
@click.option(
    "--unused", multiple=True, metavar="NAME...", help="Layers that the model leaves out."
)
@click.option(
    "--state-argument", metavar="NAME", help="Which of an ONNX graph's inputs is the state."
)
@options.numbers("--u-mean", "The model reads (u - mean) / std.")
@options.numbers("--u-std", "See --u-mean.")
@options.numbers("--y-mean", "The output is mean + std * y.")
@options.numbers("--y-std", "See --y-mean.")
@click.option("--time-unit", type=float, help="The length of a step, or of a unit of model time.")
@options.numbers("--trained-on", "The low ends of the inputs in training, then the high ends.")
@click.option("--no-units", is_flag=True, help="A checkpoint was trained on unscaled data.")
@options.as_json
def convert_command(source: str, out: str, as_json: bool, **given: Any) -> None:
    """Make a model file of a checkpoint, an ONNX file or another model file.

    LAYERS lists layers and activations in turn, such as 'net.0 relu net.2 softplus'. 'rtsim info'
    drafts the command for a checkpoint.
    """
    check_model_target(out, source, given["weights"], given["emission"])
    settings = {name: value for name, value in given.items() if value not in (None, ())}
    save(model := Conversion(settings)(source), out)
    _show_model(model, as_json)


COMMANDS = (info_command, convert_command)
