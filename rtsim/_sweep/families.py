"""Builds that need no code: variations of one model, of files, or of random DMMs."""

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from .._errors import InputError, quietly
from .._io.files import PathLike, as_path, natural_order, readable
from .._io.importing.checkpoints import CHECKPOINT_SUFFIXES
from .._io.importing.conversion import Conversion
from .._models.base import Dynamical
from .._models.variations import with_activation, with_gain, with_noise
from .._settings import require_known
from .._stability.weights import random_dmm, require_room_for_dmm
from .identity import file_digest

_SUFFIXES = (".safetensors", ".onnx", *CHECKPOINT_SUFFIXES)


class Family:
    AXES: ClassVar[tuple[str, ...]] = ("gain", "noise", "activation", "seed", "u")
    # All that decides its models, for a store to compare.
    identity: Any

    def _base(self, point: dict[str, Any]) -> Any:
        """It removes the axes that it has applied."""
        raise NotImplementedError

    def parameter_names(self) -> list[str]:
        """Each may be an axis too."""
        return list(self._base({}).parameters)

    def require_axes(self, names: Iterable[str], where: str) -> None:
        if set(names) - set(self.AXES):
            require_known(names, (*self.AXES, *self.parameter_names()), where)

    def __call__(self, **point: Any) -> Dynamical:
        # These two come first, while an imported model still knows its source's weights.
        model = self._base(point)
        if values := {k: v for k, v in point.items() if k not in (*self.AXES, "file")}:
            model = model.with_parameters(values)
        model = with_gain(model, point.get("gain", 1))
        if "activation" in point:
            model = with_activation(model, point["activation"])
        return with_noise(model, point.get("noise", 1))


class OfModel(Family):
    def __init__(self, model: Dynamical) -> None:
        self.identity = model

    def _base(self, point: dict[str, Any]) -> Any:
        return self.identity


class OfRandomDMMs(Family):
    AXES = (*Family.AXES, "factorisation")

    def __init__(self, settings: dict[str, Any]) -> None:
        self.identity = {"seed": 0} | settings
        # A narrow model shows a bad setting as well, and sooner.
        narrow = {key: min(settings[key], 2) for key in settings.keys() & {"n", "width"}}
        depth = len(random_dmm(**self.identity | narrow).mean.weights)
        n, inputs = settings["n"], settings.get("inputs", 0)
        require_room_for_dmm(n, settings.get("width", n), depth, inputs)

    def _base(self, point: dict[str, Any]) -> Any:
        varied = {
            key: point.pop(key) for key in ("activation", "factorisation", "seed") if key in point
        }
        return random_dmm(**self.identity | varied)


def _matches(pattern: PathLike) -> list[Path]:
    """A file, a folder's model files, or those of a pattern such as ``runs/*/last.pt``."""
    path = as_path(pattern)
    if os.path.isdir(path):
        if not os.access(path, os.R_OK):
            raise InputError(f"Cannot read {path}: permission denied.")
        found = [file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES]
        found = [file for file in found if not file.name.startswith(".")]
    elif os.path.exists(path) or not re.search(r"[*?[]", str(path)):
        return [readable(path)]
    else:
        found = list(map(Path, glob.glob(str(path), recursive=True)))
    if not (files := list(filter(os.path.isfile, found))):
        raise InputError(f"{path} has no model files, which end in {', '.join(_SUFFIXES)}.")
    return sorted(files, key=lambda file: natural_order(str(file)))


def _content(file: Path) -> str | None:
    return file_digest(file) if os.access(file, os.R_OK) else None


class OfFiles(Family):
    def __init__(self, patterns: Sequence[PathLike], structure: Any) -> None:
        self._convert = Conversion({} if structure is None else structure)
        self.files = list(
            dict.fromkeys(file.absolute() for each in patterns for file in _matches(each))
        )
        self._root = Path(os.path.commonpath([file.parent for file in self.files]))
        self.names = [str(file.relative_to(self._root)) for file in self.files]

    @property
    def files_read(self) -> list[Path]:
        return [*self.files, *self._convert.files.values()]

    @property
    def identity(self) -> Any:
        shared = {key: _content(path) for key, path in self._convert.files.items()}
        return [list(map(_content, self.files)), self._convert.settings | shared]

    def parameter_names(self) -> list[str]:
        """Those of the first file that opens."""
        for name in self.names:
            with contextlib.suppress(InputError), quietly():
                return list(self._base({"file": name}).parameters)
        return []

    def _base(self, point: dict[str, Any]) -> Any:
        try:
            return self._convert(self._root / point["file"])
        except InputError as error:
            # A row does not depend on where the folder lies.
            raise InputError(str(error).replace(f"{self._root}{os.sep}", "")) from error
