"""A folder that keeps a sweep's rows; docs/sweeps.md defines its format."""

import contextlib
import fcntl
import itertools
import json
import os
import secrets
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._engine.targets import versions
from .._errors import Error, InputError, import_extra, warn
from .._io.files import PathLike, as_path, remove_leftovers, replacing
from .._results import counted
from .._simulate.cluster import Cluster
from .._validation import Integers
from .identity import digest
from .job import Job
from .table import Table

FORMAT = 1
# pandas passes over names that begin with an underscore or a dot.
_MANIFEST, _LOCK, _MERGED, _WHOLE = "_manifest.json", "_lock", "_merged.parquet", "table.parquet"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30
_REBUILT_PER_TASK = 64


@contextlib.contextmanager
def locked(out: PathLike) -> Iterator[Path]:
    """The system frees the lock when its process ends, however that happens."""
    import_extra("pyarrow")
    folder = as_path(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        names = {name for name in os.listdir(folder) if not name.startswith(".")} - {_LOCK}
        if names and _MANIFEST not in names:
            raise InputError(
                f"out={folder} holds other files, such as {min(names)!r}, and no sweep."
            )
        stream = (folder / _LOCK).open("a")
    except OSError as error:
        raise InputError(f"out={folder} cannot be a sweep's folder: {error.strerror}.") from error
    with stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another sweep is writing to {folder}; a second writer is refused."
            ) from None
        except OSError as error:
            raise InputError(f"out={folder} cannot be locked: {error.strerror}.") from error
        yield folder


def read_manifest(folder: Path) -> dict[str, Any] | None:
    if not (file := folder / _MANIFEST).exists():
        return None
    try:
        manifest = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file}: it is damaged ({error}).") from error
    match manifest:
        case {"format": int(found)} if found > FORMAT:
            raise InputError(
                f"{folder} has format {found}, and this release reads format {FORMAT}; "
                "upgrade rtsim."
            )
        case {
            "format": 1,
            "seed": int(),
            "configuration": dict(),
            "versions": dict(),
            "builds": list(),
        }:
            return dict(manifest)
    raise InputError(f"Cannot read {file}: it is damaged, or no sweep's manifest.")


class Store:
    """Within `saving`, a thread writes what `keep` names, so a slow point holds nothing back."""

    def __init__(
        self, folder: Path, job: Job, table: Table, configuration: dict[str, Any], client: Any
    ) -> None:
        self._folder, self._job, self._table = folder, job, table
        self._unsaved: deque[int] = deque()
        self._failure: BaseException | None = None
        self._manifest = (begun := read_manifest(folder)) or {
            "format": FORMAT,
            "versions": versions(),
            "seed": job.seed,
            "points": job.grid.size,
            "hash": digest(configuration),
            "configuration": configuration,
            "builds": [],
        }
        stored = self._manifest["configuration"]
        changed = [k for k in configuration | stored if configuration.get(k) != stored.get(k)]
        # A model file may have changed where its point had failed, so the rows decide.
        if set(changed) - {"models"}:
            self._refuse(f"they differ in {', '.join(changed)}")
        remove_leftovers(folder)
        self._finish_merging()
        self._read_rows()
        failed = np.flatnonzero(table.columns["error"] != None)  # noqa: E711
        table.remove(failed)
        self._require_same_models(client, "they differ in models; " * bool(changed))
        if begun is None:
            with replacing(folder / _MANIFEST) as stream:
                stream.write(json.dumps(self._manifest, indent=1).encode())
        if len(failed):
            self._keep_only_done()
        if self._manifest["versions"] != versions() and not table.is_done.all():
            warn(
                f"{folder} was begun with {self._manifest['versions']}, so new rows may differ "
                "by rounding."
            )

    def _refuse(self, cause: str) -> None:
        raise InputError(
            f"{self._folder} holds a sweep with a different configuration: {cause}. Give another "
            "folder as out."
        )

    def _files(self) -> list[Path]:
        return sorted([*self._folder.glob("part-*.parquet"), *self._folder.glob(_WHOLE)])

    def _read_rows(self) -> None:
        import pyarrow
        import pyarrow.parquet

        for file in self._files():
            try:
                with pyarrow.parquet.ParquetFile(file, page_checksum_verification=True) as stored:
                    self._table.add_frame(stored.read().to_pandas())
            except (pyarrow.ArrowException, OSError, LookupError, ValueError):
                aside = file.replace(file.with_name(f"_damaged-{file.name}"))
                warn(f"{file} is damaged. It is now {aside.name}, and its points are run again.")

    def _hashes_now(self, done: list[int], client: Any) -> Iterator[str]:
        size = _REBUILT_PER_TASK
        tasks = (done[first : first + size] for first in range(0, len(done), size))
        if client is None:
            yield from itertools.chain.from_iterable(map(self._job.model_hashes, tasks))
        elif done:
            with contextlib.closing(Cluster(client, Job.model_hashes, self._job)) as cluster:
                yield from itertools.chain.from_iterable(cluster.in_order(tasks))

    def _require_same_models(self, client: Any, cause: str) -> None:
        done, stored = (
            np.flatnonzero(self._table.is_done).tolist(),
            self._table.columns["model_hash"],
        )
        # Another release may have imported the same module as another graph, with another hash.
        is_other_release = self._manifest["versions"].get("rtsim") != versions()["rtsim"]
        for index, found in zip(done, self._hashes_now(done, client), strict=True):
            if found != stored[index] and not (
                is_other_release and self._gives_same_moments(index)
            ):
                cause += "build or a file that it reads has changed, or it is not seeded"
                if is_other_release and "gain" in self._job.grid.axes:
                    cause += " (or gain scaled a leak or a carried state, as in version 0.1.0)"
                given = "another model" if found.isalnum() else found
                self._refuse(f"{cause}, and it gives {given} at point {index}")

    def _gives_same_moments(self, index: int) -> bool:
        """A seed gives the same noise in every release, so the same model gives the same paths."""
        row, names = self._job.row(index, threads=1), ("second_moment", "y_mean", "y_var")
        stored = [self._table.columns[name][index] for name in names]
        found = [row.get(name, np.nan) for name in names]
        return bool(np.allclose(found, stored, rtol=1e-8, atol=1e-20))

    def _keep_only_done(self) -> None:
        """A failed point's row goes before it is tried again, so that no point has two."""
        if self._table.is_done.any():
            self._write(_MERGED, np.flatnonzero(self._table.is_done))
            self._finish_merging()
            (self._folder / _WHOLE).replace(self._folder / f"part-{0:09}-kept.parquet")
        else:
            for file in self._files():
                file.unlink()

    def _write(self, name: str, indices: Integers) -> None:
        import pyarrow
        import pyarrow.parquet

        columns = {
            key: pyarrow.array(values, pyarrow.string() if values.dtype == object else None)
            for key, values in self._table.arrays(indices).items()
        }
        with replacing(self._folder / name) as stream:
            pyarrow.parquet.write_table(pyarrow.table(columns), stream, write_page_checksum=True)

    def _flush(self) -> None:
        if indices := [self._unsaved.popleft() for _ in range(len(self._unsaved))]:
            self._write(f"part-{min(indices):09}-{secrets.token_hex(4)}.parquet", np.sort(indices))

    def _finish_merging(self) -> None:
        """The merged file stays hidden until the parts are gone, so no row is ever seen twice."""
        if (merged := self._folder / _MERGED).exists():
            for file in self._files():
                file.unlink()
            merged.replace(self._folder / _WHOLE)

    def keep(self, index: int) -> None:
        self._unsaved.append(index)
        if self._failure is not None:
            raise self._failure

    def _save_until(self, ended: threading.Event) -> None:
        began = time.monotonic()
        try:
            while not ended.wait(
                min(_FIRST_PAUSE + (time.monotonic() - began) / 100, _LONGEST_PAUSE)
            ):
                self._flush()
        except Exception as error:
            saved = f"The same call resumes the {counted(len(self._table.is_done), 'point')}."
            self._failure = Error(f"{error} {saved}")

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        ended = threading.Event()
        writer = threading.Thread(target=self._save_until, args=[ended], daemon=True)
        writer.start()
        try:
            yield
        finally:
            ended.set()
            writer.join()
            # What is not saved here is run again, or is in the merged file.
            with contextlib.suppress(Error):
                self._flush()
        if self._files() != [self._folder / _WHOLE]:
            self._write(_MERGED, np.arange(len(self._table.is_done)))
            self._finish_merging()
