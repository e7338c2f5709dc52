"""Check paths, and write files whole or not at all."""

import contextlib
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .._errors import Error, InputError
from .._validation import describe

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"path must be a file name, got {describe(path)}.")
    return Path(os.path.expanduser(path))


def readable(path: PathLike) -> Path:
    file = as_path(path)
    if not os.path.isfile(file):
        found = "it is not a plain file" if os.path.exists(file) else "there is no such file"
        raise InputError(f"Cannot read {file}: {found}.")
    if not os.access(file, os.R_OK):
        raise InputError(f"Cannot read {file}: permission denied.")
    if not file.stat().st_size:
        raise InputError(f"Cannot read {file}: it is empty.")
    return file


def read_text(file: Path, remedy: str) -> str:
    from charset_normalizer import from_path

    if (text := from_path(file).best()) is None:
        raise InputError(f"Cannot read {file}: it is not text; {remedy}.")
    return str(text)


def natural_order(name: str) -> list[int | str]:
    """A key that puts epoch_9 before epoch_10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,9})", name))]


@contextlib.contextmanager
def damage_reported(failure: str, otherwise: str) -> Iterator[None]:
    """Around a library's reader: they have no common exception for a damaged file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{failure}: {error}") from error
    except Error:
        raise
    except Exception as error:
        said = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{failure}: it is truncated, or {otherwise} ({said}).") from error


def writable(path: PathLike) -> Path:
    file = Path(os.path.realpath(as_path(path)))
    if not os.path.isdir(file.parent):
        raise InputError(f"Cannot write {path}: there is no folder {file.parent}.")
    if os.path.exists(file) and not os.path.isfile(file):
        raise InputError(f"Cannot write {path}: it exists, and is not a plain file.")
    if not os.access(file.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: permission denied.")
    return file


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A stream whose content replaces the file only once all of it has been written."""
    file = writable(path)
    temporary = file.with_name(f".rtsim-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if file.exists():
            temporary.chmod(file.stat().st_mode)
        temporary.replace(file)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        temporary.unlink(missing_ok=True)
