"""A model from the tensors of torch's recurrent layers and cells."""

import itertools
import re
from collections.abc import Callable
from functools import partial

import numpy as np

from ..._errors import InputError
from ..._models.base import Dynamical
from ..._validation import Floats
from . import operations as ops
from .assembly import model_of
from .cells import DEFAULT_ACTIVATIONS, TORCH_GATES, Cell, by_gate
from .checkpoints import Tensors
from .trace import Symbols, Trace, call

_FIRST_TENSOR = re.compile(r"(?:(.*)\.)?weight_ih(?:_l0)?")
_KINDS: dict[float, str] = {len(gates): kind for kind, gates in TORCH_GATES.items()}
# The name of a layer that is the whole module.
ROOT = "."


def _prefix(name: str) -> str:
    return "" if name == ROOT else f"{name}."


def recurrent_layers(tensors: Tensors) -> dict[str, str]:
    """The kind of each, by its name."""
    found = {}
    for key, tensor in tensors.items():
        if (match := _FIRST_TENSOR.fullmatch(key)) and tensor.ndim == 2:
            of_state = tensors.get(key.replace("weight_ih", "weight_hh"))
            if key.replace("weight_ih", "weight_hr") in tensors:
                found[match[1] or ROOT] = "LSTM"
            elif of_state is not None and of_state.ndim == 2 and of_state.size:
                kind = _KINDS.get(len(tensor) / of_state.shape[1])
                found |= {match[1] or ROOT: kind} if kind else {}
    return found


def stack_of(
    name: str, activation: str | None, tensors: Tensors, take: Callable[[str], Floats]
) -> Dynamical:
    """The state lists each layer's h, and then each layer's c. `take` gives a tensor by its key."""
    known, prefix = recurrent_layers(tensors), _prefix(name)
    if name not in known:
        listed = ", ".join(known) or "none"
        raise InputError(f"--recurrent names {name!r}, but the recurrent layers are: {listed}.")
    if f"{prefix}weight_ih_l0_reverse" in tensors:
        raise InputError(f"{name} is bidirectional, so its output depends on inputs yet to come.")
    if (activation is None) == ((kind := known[name]) == "RNN"):
        raise InputError(
            f"--recurrent takes an activation after an RNN alone, and {name} is a {kind}."
        )
    names = [activation] if activation else [n.lower() for n in DEFAULT_ACTIVATIONS[kind]]
    numbered = (f"_l{layer}" for layer in itertools.count())
    ends = list(itertools.takewhile(lambda end: f"{prefix}weight_ih{end}" in tensors, numbered))

    cells, projections, order = [], [], TORCH_GATES[kind]
    for end in ends or [""]:
        W, R = (take(f"{prefix}weight_{part}{end}") for part in ("ih", "hh"))
        keys = (f"{prefix}bias_{part}{end}" for part in ("ih", "hh"))
        biases = (take(key) if key in tensors else np.zeros(len(W)) for key in keys)
        W, R, b, c = (by_gate(array, len(order))[order] for array in (W, R, *biases))
        activations = [partial(call, function) for function in names]
        cells.append(Cell(W, R, b, c, activations, linear_before_reset=True))
        projections.append(take(key) if (key := f"{prefix}weight_hr{end}") in tensors else None)

    sizes = [cell.R.shape[2] for cell in cells] + [cell.R.shape[1] for cell in cells] * (
        kind == "LSTM"
    )
    trace = Trace(sum(sizes), cells[0].W.shape[2])
    state = [Symbols(trace, n) for n in np.split(trace.numbers(trace.state), np.cumsum(sizes)[:-1])]
    x = trace.symbols(trace.input)
    for layer, (cell, projection) in enumerate(zip(cells, projections, strict=True)):
        x, *c = cell.step(x, *state[layer :: len(cells)])
        x = x if projection is None else ops.matmul(x, projection.T)
        state[layer :: len(cells)] = x, *c
    return model_of(state, "map", "std")


def top_output(name: str, tensors: Tensors) -> slice:
    """The last layer's h within the state, which is what a head reads."""
    prefix = _prefix(name)
    keys = [key for key in tensors if re.fullmatch(rf"{re.escape(prefix)}weight_hh(_l\d+)?", key)]
    width = tensors[keys[0]].shape[1]
    return slice((len(keys) - 1) * width, len(keys) * width)
