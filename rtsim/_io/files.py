"""Check paths, and write files whole or not at all."""

import contextlib
import fcntl
import os
import re
import secrets
import zipfile
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from .._context import holding
from .._errors import Error, InputError
from .._validation import describe, require_memory

PathLike = str | os.PathLike[str]
# Those that people save in. Others, such as UTF-7, would claim some valid UTF-8.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (*range(1250, 1259), 437, 850, 866, 874, 932, 949)),
    *("iso8859-1", "iso8859-2", "mac-roman", "koi8-r", "gb18030", "big5hkscs"),
)


_TEMPORARY = re.compile(r"\.rtsim-[0-9a-f]+\.tmp")
_read: ContextVar[list[Path] | None] = ContextVar("read", default=None)


def inputs_protected() -> contextlib.AbstractContextManager[object]:
    """Within it, no file that has been read may be written."""
    return holding(_read, [])


def protect(path: PathLike) -> None:
    if (read := _read.get()) is not None:
        read.append(as_path(path))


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
    protect(file)
    return file


def read_text(file: Path, encoding: str | None = None) -> str:
    import chardet

    data = file.read_bytes()
    name = (
        encoding
        or chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]
        or "utf-8"
    )
    try:
        return data.decode(name).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"it is not text in the encoding {name!r} ({error}).") from error


def natural_order(name: str) -> list[int | str]:
    """A key that puts epoch_9 before epoch_10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,9})", name))]


@contextlib.contextmanager
def failing_as(failure: str) -> Iterator[None]:
    """Begin each refusal with what failed, such as "Cannot read log.csv"."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{failure}: {error}") from error


@contextlib.contextmanager
def damage_reported(otherwise: str) -> Iterator[None]:
    """Around a library's reader: they have no common exception for a damaged file."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        said = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"it is truncated, or {otherwise} ({said}).") from error


def require_room_to_unpack(archive: zipfile.ZipFile, copies: int) -> None:
    require_memory(
        copies * sum(member.file_size for member in archive.infolist()), "It", "split it"
    )


def writable(path: PathLike) -> Path:
    file = Path(os.path.realpath(as_path(path)))
    if not os.path.isdir(file.parent):
        raise InputError(f"Cannot write {path}: there is no folder {file.parent}.")
    if os.path.exists(file) and not os.path.isfile(file):
        raise InputError(f"Cannot write {path}: it exists, and is not a plain file.")
    if not os.access(file.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: permission denied.")
    if os.path.exists(file):
        for source in filter(os.path.exists, set(_read.get() or ())):
            if os.path.samefile(file, source):
                raise InputError(f"That would overwrite {path}, which this command reads.")
    return file


def remove_leftovers(folder: Path) -> None:
    """Of writes that were killed. A live one holds a lock on its file."""
    with contextlib.suppress(OSError):
        for name in filter(_TEMPORARY.fullmatch, os.listdir(folder)):
            with contextlib.suppress(OSError), open(folder / name, "r+b") as stream:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.unlink(folder / name)


@contextlib.contextmanager
def _temporary_beside(file: Path) -> Iterator[BinaryIO]:
    while True:
        name = file.with_name(f".rtsim-{secrets.token_hex(8)}.tmp")
        with name.open("xb") as stream:
            try:
                # Where locks do not work, leftovers are not removed either.
                with contextlib.suppress(OSError):
                    fcntl.flock(stream, fcntl.LOCK_EX)
                # Another writer may have taken it for a leftover before it was locked.
                if name.exists():
                    yield stream
                    return
            finally:
                name.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A stream whose content replaces the file only once all of it has been written."""
    file = writable(path)
    remove_leftovers(file.parent)
    try:
        with _temporary_beside(file) as stream:
            if file.exists():
                os.chmod(stream.name, file.stat().st_mode | 0o200)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            if file.exists():
                os.chmod(stream.name, file.stat().st_mode)
            os.replace(stream.name, file)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror or error}.") from error
