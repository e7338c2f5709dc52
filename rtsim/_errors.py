"""The package's exceptions and warnings."""

import contextlib
import importlib
import os
import sys
import warnings
from contextvars import ContextVar
from types import FrameType, ModuleType

from ._context import holding

_PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)
_PACKAGES = {"distributed": "dask[distributed]", "python_calamine": "python-calamine"}


class Error(Exception):
    """The base of every exception that rtsim raises."""


class InputError(Error, ValueError):
    """An argument or a file is not what was expected."""


class Warning(UserWarning):
    """The base of every warning that rtsim gives."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""


class DeviceError(Error, RuntimeError):
    """The GPU is missing, full or failing."""


class ImmutableError(Error, AttributeError):
    """Something tried to change a model or a signal in place."""


def collected_warnings() -> contextlib.AbstractContextManager[list[str]]:
    """Hold back this thread's warnings; warnings.catch_warnings would take other threads' too."""
    return holding(_collected, list[str]())


quietly = collected_warnings


def warn(message: str) -> None:
    """Warn, pointing at the caller's own line."""
    if (messages := _collected.get()) is not None:
        messages.append(message)
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, Warning, stacklevel=level)


def import_extra(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        command = f"pip install {_PACKAGES.get(name, name)}"
        raise MissingExtraError(f"This needs {name}: run '{command}'.") from error
