"""Read a study file as the arguments of `sweep`; docs/sweeps.md defines it."""

import glob
import os
import re
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import InputError
from .._graph.functions import ACTIVATIONS
from .._io.files import PathLike, failing_as, read_text, readable
from .._io.tables.dialect import Dialect
from .._io.tables.read_signal import read_signal
from .._models.distributions import Box, Uniform
from .._models.events import Event, Exceeds, Leaves
from .._settings import as_settings, require_known
from .._stability.weights import FACTORISATIONS
from .._validation import as_count, as_number, as_seed, require_within
from .families import OfFiles, OfRandomDMMs
from .grid import MOST_VALUES
from .toml_faults import explained

_WHOLE = "a whole number"
_TOP = {
    **dict.fromkeys(("models", "structure", "input", "axes", "study"), "a table"),
    "escape": "a table or tables",
    "seed": _WHOLE,
    "out": "text",
}
_RANDOM = {
    **dict.fromkeys(("n", "width", "depth", "inputs", "seed"), _WHOLE),
    **dict.fromkeys(("low", "high", "bias", "noise"), "a number"),
    **dict.fromkeys(("factorisation", "activation"), "text"),
}
_INPUT = {
    **dict.fromkeys(("columns", "measured", "time"), "numbers or texts"),
    **dict.fromkeys(("level", "low", "high"), "numbers"),
    "table": "text",
    "dt": "a number",
    **dict.fromkeys(("uniform", "transposed"), "true or false"),
    **dict.fromkeys(("delimiter", "decimal", "comment", "encoding", "time_format"), "text"),
    **dict.fromkeys(("header", "sheet"), "numbers or texts"),
    **dict.fromkeys(("skiprows", "skipfooter"), "numbers"),
}
_OF_TABLE = {"time", "dt", *(field.name for field in fields(Dialect))}
_RANGE = {"from": "a number", "to": "a number", "count": _WHOLE, "log": "true or false"}
_STUDY = {"steps": _WHOLE, "samples": _WHOLE, "x0": "numbers", "floor": "a number"}
_ESCAPE = {
    "level": "a number",
    **dict.fromkeys(("weights", "low", "high"), "numbers"),
    "of": "text",
}
_CHOICES: dict[str, Any] = {"activation": ACTIVATIONS, "factorisation": FACTORISATIONS}
_PATHS = ("out", "files", "table", "weights", "emission")
_LARGEST_FILE = 2**24


@dataclass(frozen=True)
class StudyFile:
    text: str
    arguments: dict[str, Any]
    files_read: list[Path]


def _require(table: dict[str, Any], where: str, *keys: str) -> None:
    if missing := [key for key in keys if key not in table]:
        raise InputError(f"{where} needs the key {missing[0]!r}.")


def _spaced(name: str, given: dict[str, Any]) -> list[Any]:
    where = f"[axes] {name}"
    span = as_settings(given, where, {"count": _WHOLE} if name == "seed" else _RANGE)
    _require(span, where, "count", *(() if name == "seed" else ("from", "to")))
    count = as_count(span["count"], f"{where}'s count", 1, MOST_VALUES)
    if name == "seed":
        return list(range(count))
    ends = float(span["from"]), float(span["to"])
    if not np.isfinite(ends[1] - ends[0]) or (span.get("log") and min(ends) <= 0):
        raise InputError(f"{where} must have finite ends, and with log positive ones; got {ends}.")
    values = (np.geomspace if span.get("log") else np.linspace)(*ends, count)
    return [float(f"{value:.12g}") for value in values]


def _axis(name: str, given: Any) -> list[Any]:
    values = (
        _spaced(name, given)
        if isinstance(given, dict)
        else given
        if isinstance(given, list)
        else [given]
    )
    kind = "text" if name in _CHOICES else {"seed": _WHOLE, "u": "numbers"}.get(name, "a number")
    for value in values:
        as_settings({name: value}, "[axes]", {name: kind})
        if name in _CHOICES:
            require_known([value], _CHOICES[name], f"[axes] {name}")
        elif name in ("gain", "noise"):
            as_number(value, f"[axes] {name}", zero_allowed=True)
        elif name == "seed":
            as_seed(value)
    return values


def _build(top: dict[str, Any], folder: Path) -> OfFiles | OfRandomDMMs:
    models = as_settings(top["models"], "[models]", {"files": "text or texts", "random": "a table"})
    if len(models) != 1 or ("random" in models and "structure" in top):
        raise InputError("[models] needs either files, which may have a [structure], or random.")
    if "random" in models:
        _require(
            settings := as_settings(models["random"], "[models.random]", _RANDOM),
            "[models.random]",
            "n",
        )
        return OfRandomDMMs(settings)
    structure = dict(top.get("structure", {}))
    for key in structure.keys() & {"weights", "emission"}:
        if os.path.isfile(path := folder / os.path.expanduser(str(structure[key]))):
            structure[key] = str(path)
    listed = models["files"] if isinstance(models["files"], list) else [models["files"]]
    patterns = [
        folder / own if os.path.exists(folder / own) else Path(glob.escape(str(folder))) / own
        for own in map(os.path.expanduser, listed)
    ]
    return OfFiles(patterns, structure)


def _input(given: dict[str, Any], folder: Path) -> dict[str, Any]:
    if sum(key in given for key in ("columns", "level")) + bool(given.keys() & {"low", "high"}) > 1:
        raise InputError("[input] takes only one of columns, level, or low with high.")
    found = {"u": given.get("level")}
    if given.keys() & {"low", "high", "uniform"}:
        _require(given, "[input]", "low", "high")
        found["u"] = (Uniform if given.get("uniform") else Box)(given["low"], given["high"])
    if given.keys() & {"table", "columns", "measured", *_OF_TABLE}:
        _require(given, "[input]", "table", "measured" if "measured" in given else "columns")
        table = folder / os.path.expanduser(given["table"])
        for key, name in (("columns", "u"), ("measured", "measured")):
            if key in given:
                options = {option: given[option] for option in given.keys() & _OF_TABLE}
                found[name] = read_signal(table, given[key], gaps=key == "measured", **options)
    return found


def _event(given: Any) -> Event:
    event = as_settings(given, "[escape]", _ESCAPE)
    if event.keys() & {"low", "high"} and not event.keys() & {"level", "weights"}:
        return Leaves(Box(event.pop("low", -np.inf), event.pop("high", np.inf)), **event)
    _require(event, "[escape]", "level")
    if event.keys() & {"low", "high"}:
        raise InputError("[escape] takes either level, or low and high.")
    return Exceeds(**event)


def _require_plain(value: Any, key: str) -> None:
    """TOML allows what is never meant here."""
    if isinstance(value, dict | list):
        for name, part in value.items() if isinstance(value, dict) else ((key, v) for v in value):
            _require_plain(part, name)
    elif isinstance(value, int) and abs(value) >= 2**64:
        raise InputError(f"{key} has a whole number beyond 64 bits.")
    elif isinstance(value, str) and key in _PATHS and re.search("[\0-\x1f]", value):
        raise InputError(
            f"{key} is {value!r}, since a backslash begins an escape. Write / in its place, or "
            "put the path in 'single quotes'."
        )


def _parsed(text: str) -> dict[str, Any]:
    text = re.sub("\r+\n?", "\n", text)
    try:
        top = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(explained(error, text)) from error
    except ValueError as error:
        raise InputError("it has a whole number of thousands of digits.") from error
    _require_plain(top, "")
    return top


def _interpreted(text: str, folder: Path) -> StudyFile:
    _require(top := as_settings(_parsed(text), "the study file", _TOP), "it", "models")
    build, axes = _build(top, folder), top.get("axes", {})
    build.require_axes(axes, "[axes]")
    source = as_settings(top.get("input", {}), "[input]", _INPUT)
    arguments: dict[str, Any] = {
        "build": build,
        "grid": {name: _axis(name, axis) for name, axis in axes.items()},
    }
    arguments |= _input(source, folder) | as_settings(top.get("study", {}), "[study]", _STUDY)
    arguments["seed"] = top.get("seed")
    arguments["out"] = folder / os.path.expanduser(top["out"]) if "out" in top else None
    if "escape" in top:
        listed = top["escape"]
        arguments["escape"] = [*map(_event, listed)] if isinstance(listed, list) else _event(listed)
    tables = [folder / os.path.expanduser(source["table"])] if "table" in source else []
    return StudyFile(
        text, arguments, [*tables, *(build.files_read if isinstance(build, OfFiles) else ())]
    )


def read_study_file(path: PathLike) -> StudyFile:
    """Paths in it start from its own folder."""
    size = (file := readable(path)).stat().st_size
    require_within(size, _LARGEST_FILE, "The study file has {} bytes", "give long axes as ranges")
    with failing_as(f"Cannot read {file}"):
        try:
            return _interpreted(read_text(file), file.parent)
        except RecursionError as error:
            raise InputError("its brackets are nested too deeply.") from error
