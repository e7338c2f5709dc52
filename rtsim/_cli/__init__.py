"""The command line: a thin layer over the verbs."""

import sys
import warnings

import click

from .._errors import Error, InputError
from .._io.files import inputs_protected
from . import commands, conversion, estimation, regions, structure
from .demo import demo
from .sweeping import sweep_command


@click.group(
    commands=[
        demo,
        *conversion.COMMANDS,
        *commands.COMMANDS,
        *estimation.COMMANDS,
        *regions.COMMANDS,
        *structure.COMMANDS,
        sweep_command,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="rtsim")
def rtsim() -> None:
    """Simulate, fit, study, analyse and reduce neural dynamical models.

    MODEL is a file that rtsim.save or 'rtsim convert' wrote, or a DMM in ONNX. The exit status is
    0 when done, 2 for bad input, and 1 for anything else.
    """


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"Warning: {message}", err=True)


def main(arguments: list[str] | None = None) -> None:
    with warnings.catch_warnings(action="default"), inputs_protected():
        warnings.showwarning = _show_warning
        try:
            rtsim(arguments, prog_name="rtsim")
        except (Error, MemoryError, OSError) as error:
            click.echo(f"Error: {str(error) or 'out of memory'}", err=True)
            sys.exit(2 if isinstance(error, InputError) else 1)
