"""Draft the command that converts a checkpoint, from the names of its tensors."""

import re
import shlex
from pathlib import Path

from .._io.files import natural_order
from .._io.importing.blueprints import PLACEHOLDER
from .._io.importing.checkpoints import Tensors

# The first that matches a layer's name gives its role.
_ROLES = {
    "emission": r"emi[st]|read_?out|decod|observ|^(c|out|output)$",
    "": r"encod|combiner|guide|infer|posterior",
    "gate": r"gate",
    "proposal": r"propos",
    "scale": r"scale|sig|std|var",
    "linear": r"z_to_loc",
    "mean": r"mean|(^|[._])(mu|loc)($|[._\d])|trans",
    "field": r"",
}
_START = re.compile(r"(.*\.)?[xzh]_?(0|init)")
_UNITS = "--u-mean NUMBER --u-std NUMBER --y-mean NUMBER --y-std NUMBER --time-unit NUMBER"


def _order(name: str) -> tuple[bool, list[int | str]]:
    return "hidden_to" in name, natural_order(name)


def _layers_by_role(tensors: Tensors) -> dict[str, list[str]]:
    roles: dict[str, list[str]] = {}
    for key in sorted(tensors, key=_order):
        name = key.removesuffix(".weight")
        role = next(role for role, pattern in _ROLES.items() if re.search(pattern, name.lower()))
        is_constant = role == "scale" and tensors[key].ndim < 2 and not key.endswith("bias")
        if role and (tensors[key].ndim == 2 or is_constant) and not _START.fullmatch(key):
            roles.setdefault(role, []).append(name)
    if "gate" not in roles and "linear" in roles:
        roles.setdefault("mean", []).extend(roles.pop("linear"))
    if "scale" in roles and "field" in roles and not roles.keys() & {"mean", "gate"}:
        roles["mean"] = roles.pop("field")
    if roles.keys() & {"mean", "gate"}:
        roles.pop("field", None)
    return roles


def _chain(layers: list[str]) -> str:
    return shlex.quote(" ".join(f"{name} {PLACEHOLDER}" for name in layers))


def suggested_command(path: str, tensors: Tensors) -> list[str]:
    """Its parts, one for each line."""
    roles, lines = _layers_by_role(tensors), []
    field = roles.get("field", [])
    if set(field) == {"U0", *(letter + gate for letter in "UW" for gate in "1234")}:
        gates = " ".join(_chain([f"U{gate}+W{gate}"]) for gate in "1234")
        lines, roles["field"] = [f"--decay U0 --gates {gates} --squash {PLACEHOLDER}"], []
    elif [name.upper() for name in field] == ["A", "B"]:
        roles["field"] = ["+".join(field)]
    elif "mean" in roles and "scale" not in roles:
        lines = ["--kind map"]
    lines += [f"--{role} {_chain(roles[role])}" for role in reversed(_ROLES) if roles.get(role)]
    if starts := sorted(filter(_START.fullmatch, tensors)):
        lines.append(f"--x0 {shlex.join(starts)}")
    out = f"{Path(path).stem}.rtsim.safetensors"
    return [shlex.join(["rtsim", "convert", path, "--out", out]), *lines, _UNITS]
