"""Everything that turns a file into a whole model: its structure, read-out, start and units."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from ..._errors import InputError
from ..._models.distributions import box_from_ends
from ..._settings import as_settings
from ..files import PathLike, as_path
from ..loading import load
from .assembly import check_options
from .blueprints import Blueprint, Parts
from .checkpoints import is_checkpoint, read_tensors

_LAYERS = [field.name for field in fields(Blueprint)]
_UNITS = ("u_mean", "u_std", "y_mean", "y_std", "time_unit", "trained_on")
_SETTINGS = {
    **dict.fromkeys((*_LAYERS, "kind", "noise", "emission", "weights"), "text"),
    **dict.fromkeys(_UNITS, "numbers"),
    "gates": "texts",
    "unused": "text or texts",
    "state_argument": "numbers or texts",
    "x0": "numbers or texts",
    "no_units": "true or false",
}


def _units(given: dict[str, Any]) -> dict[str, Any]:
    box = box_from_ends(np.ravel(given.get("trained_on", ())), "--trained-on")
    units = {"time": given.get("time_unit"), "trained_on": box}
    for name in "uy":
        pair = [np.squeeze(given[key]) for key in (f"{name}_mean", f"{name}_std") if key in given]
        if len(pair) == 1:
            raise InputError(f"--{name}-mean and --{name}-std must be given together.")
        units[name] = pair or None
    return {name: value for name, value in units.items() if value is not None}


class Conversion:
    """From the options of ``rtsim convert``, named with underscores."""

    def __init__(self, settings: Any) -> None:
        self.settings = given = as_settings(settings, "structure", _SETTINGS)
        self._blueprint = Blueprint(*(given.get(name) for name in _LAYERS))
        self._kind, self._noise = given.get("kind"), given.get("noise", "std")
        check_options(self._kind, self._noise)
        self._units = _units(given)
        if self._units and given.get("no_units"):
            raise InputError("--no-units contradicts the units that are given.")

    @property
    def files(self) -> dict[str, Path]:
        """The settings that name a file."""
        named = self.settings.keys() & {"weights", "emission"}
        paths = {key: as_path(self.settings[key]) for key in sorted(named)}
        return {key: path for key, path in paths.items() if os.path.isfile(path)}

    def _of_checkpoint(self, parts: Parts) -> Any:
        if "weights" in self.settings:
            raise InputError("--weights has no use where the source is itself a checkpoint.")
        model = self._blueprint.build(parts, self._kind, self._noise)
        if not self._units and not self.settings.get("no_units"):
            raise InputError(
                "A checkpoint holds no units. Give those of its training (--u-mean, --u-std, "
                "--y-mean, --y-std, --time-unit), or --no-units."
            )
        return model

    def __call__(self, path: PathLike) -> Any:
        given = self.settings
        if is_bare := is_checkpoint(path):
            model = self._of_checkpoint(parts := Parts(read_tensors(path)))
        elif layers := self._blueprint.given:
            load(path)  # A damaged file is refused as such.
            raise InputError(f"--{min(layers)} is for checkpoints; {path} has its structure.")
        else:
            parts = Parts(read_tensors(given["weights"]) if "weights" in given else {})
            state = given.get("state_argument")
            model = load(path, kind=self._kind, noise=self._noise, state_argument=state)
        if (emission := given.get("emission")) is not None:
            function = load(emission) if "emission" in self.files else parts.emission(emission)
            model = model.replace(emission=function)
        if "x0" in given:
            words = np.array(given["x0"], object).ravel()
            model = model.replace(x0=np.concatenate([parts.vector(word, "--x0") for word in words]))
        if is_bare:
            parts.check_rest(np.ravel(given.get("unused", ())).tolist())
        return model.with_units(**self._units) if self._units else model
