"""Draft the command that converts a checkpoint, from the names of its tensors."""

import itertools
import re
import shlex
from pathlib import Path

from .._io.files import natural_order
from .._io.importing.blueprints import PLACEHOLDER
from .._io.importing.checkpoints import Tensors
from .._io.importing.stacks import recurrent_layers, top_output

# The first that matches a layer's name gives its role.
_ROLES = {
    "emission": r"emi[st]|read_?out|decod|observ|^(c|out|output)$",
    "": r"encod|combiner|guide|infer|posterior",
    "gate": r"(^|[._])gate",
    "proposal": r"propos",
    "scale": r"scale|sigma|std|(^|[._]|log)(sig|var|variance)($|[._\d])",
    "linear": r"z_to_loc",
    "mean": r"mean|(^|[._])(mu|loc)($|[._\d])|trans",
    "field": r"",
}
_FIRST = re.compile(r"(^|[._])(in|inp|input|first|stem|embed|encoder)($|[._\d])|to_hidden")
_LAST = re.compile(r"(^|[._])(head|out|output|final|last|decoder)($|[._\d])|hidden_to")
_START = re.compile(r"(.*\.)?[xzh]_?(0|init)")
_UNITS = "--u-mean NUMBER --u-std NUMBER --y-mean NUMBER --y-std NUMBER --time-unit NUMBER"


def _usual_place(name: str) -> tuple[int, list[int | str]]:
    return bool(_LAST.search(name)) - bool(_FIRST.search(name)), natural_order(name)


def _shapes(layers: list[str], tensors: Tensors) -> list[tuple[int, ...]]:
    return [tensors[name if name in tensors else f"{name}.weight"].shape for name in layers]


def _in_order(layers: list[str], tensors: Tensors) -> list[str]:
    """That of the file, unless the file is only sorted by name, or the sizes speak against it."""
    orders = [layers, sorted(layers, key=_usual_place)]
    if list(tensors) == sorted(tensors):
        orders.reverse()

    def is_chain(order: list[str]) -> bool:
        return all(a[:1] == b[1:] for a, b in itertools.pairwise(_shapes(order, tensors)))

    others = itertools.permutations(orders[0]) if len(layers) < 7 else ()
    return next(filter(is_chain, [*orders, *map(list, others)]), orders[0])


def _layers_by_role(tensors: Tensors) -> dict[str, list[str]]:
    roles: dict[str, list[str]] = {}
    for key, tensor in tensors.items():
        name = key.removesuffix(".weight")
        role = next(role for role, pattern in _ROLES.items() if re.search(pattern, name.lower()))
        is_constant = role == "scale" and tensor.ndim < 2 and not key.endswith("bias")
        if (tensor.ndim == 2 or is_constant) and not _START.fullmatch(key):
            roles.setdefault(role, []).append(name)
    # A network that ends wider than it begins lacks its last layer, whatever that is named.
    shapes = _shapes(roles.get("field", []), tensors)
    is_open = not shapes or (len(shapes[0]) == 2 and shapes[-1][0] > shapes[0][1])
    if is_open and roles.keys() <= {"field", "emission", ""}:
        named = {name for layers in roles.values() for name in layers}
        roles = {"field": [n for key in tensors if (n := key.removesuffix(".weight")) in named]}
    roles.pop("", None)
    if "gate" not in roles and "linear" in roles:
        roles.setdefault("mean", []).extend(roles.pop("linear"))
    if "scale" in roles and "field" in roles and not roles.keys() & {"mean", "gate"}:
        roles["mean"] = roles.pop("field")
    if roles.keys() & {"mean", "gate"}:
        # Layers that no name assigns may be a trunk that the heads share.
        trunk = _in_order(roles.pop("field", []), tensors)
        for role in roles.keys() & {"mean", "scale"} if trunk else ():
            head = _shapes(_in_order(roles[role], tensors), tensors)
            if head[0][1:] == _shapes(trunk, tensors)[-1][:1] != head[-1][:1]:
                roles[role] = trunk + roles[role]
    return {role: _in_order(layers, tensors) for role, layers in roles.items()}


def _chain(layers: list[str]) -> str:
    return shlex.quote(" ".join(f"{name} {PLACEHOLDER}" for name in layers))


def suggested_command(path: str, tensors: Tensors) -> list[str]:
    """Its parts, one for each line."""
    if recurrent := recurrent_layers(tensors):
        return _command(path, tensors, _of_recurrent(recurrent, tensors))
    roles, lines = _layers_by_role(tensors), []
    field = roles.get("field", [])
    if set(field) == {"U0", *(letter + gate for letter in "UW" for gate in "1234")}:
        gates = " ".join(_chain([f"U{gate}+W{gate}"]) for gate in "1234")
        lines, roles["field"] = [f"--decay U0 --gates {gates} --squash {PLACEHOLDER}"], []
    elif sorted(name.upper() for name in field) == ["A", "B"]:
        roles["field"] = ["+".join(sorted(field, key=str.upper))]
    elif "mean" in roles and "scale" not in roles:
        lines = ["--kind map"]
    lines += [f"--{role} {_chain(roles[role])}" for role in reversed(_ROLES) if roles.get(role)]
    return _command(path, tensors, lines)


def _of_recurrent(recurrent: dict[str, str], tensors: Tensors) -> list[str]:
    """The layers that follow the first recurrent one, in a chain, are taken for its head."""
    name, kind = next(iter(recurrent.items()))
    lines = [f"--recurrent {shlex.quote(name + f' {PLACEHOLDER}' * (kind == 'RNN'))}"]
    matrices = [k for k, tensor in tensors.items() if tensor.ndim == 2 and k.endswith(".weight")]
    layers = _in_order([key.removesuffix(".weight") for key in matrices], tensors)
    top = top_output(name, tensors)
    if layers and _shapes(layers, tensors)[0][1] == top.stop - top.start:
        lines.append(f"--emission {_chain(layers)}")
    return lines


def _command(path: str, tensors: Tensors, lines: list[str]) -> list[str]:
    if starts := sorted(filter(_START.fullmatch, tensors)):
        lines.append(f"--x0 {shlex.join(starts)}")
    out = f"{Path(path).stem}.rtsim.safetensors"
    return [shlex.join(["rtsim", "convert", path, "--out", out]), *lines, _UNITS]
