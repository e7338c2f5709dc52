"""How the cells of each kind of network are wired, and which of their symmetries hold.

A cell has one state or two, its parts. Sets of parts are bit masks.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._algebras.rational import Rationals, product, rationals
from ..._graph.activations import ActivationLike, is_odd_about
from ..._graph.functions import function_of
from ..._models.gru_ode import GRUODE
from ..._models.lem import LEM
from ..._models.odelstm import ODELSTM
from ..._models.odernn import ODERNN
from ..._models.recurrent import Gated, Recurrent
from ..._validation import Floats

NONE, X, Z = 0, 1, 2


@dataclass(frozen=True)
class Coupling:
    """A square matrix: the constructor's argument `name`, at `index`.

    What it reads of a cell has the sign of the product of the `source` parts. What it gives moves
    the `target` part, or with NONE only sets a rate.
    """

    name: str
    index: tuple[int, ...]
    source: int
    target: int

    def weights(self, arguments: dict[str, Any]) -> Floats:
        return np.asarray(arguments[self.name][self.index])


@dataclass(frozen=True)
class Wiring:
    """`drives` has, for each target, a row for each cell of all that is not a coupling.

    A part that `rests` stays still if all that has it for a target is zero. One that `flips` is
    negated if all of that is. Couplings that are `idle` feed a constant activation.
    """

    parts: tuple[int, ...]
    couplings: list[Coupling]
    idle: list[Coupling]
    drives: dict[int, Rationals]
    rests: int
    flips: int


def _start_of(activation: ActivationLike) -> float | None:
    """σ(0), if it is rational."""
    return None if activation == "softplus" else function_of(activation).at_zero or 0.0


def _is_constant(activation: ActivationLike) -> bool:
    return function_of(activation).P == (0,)


def _is_odd_about_start(activation: ActivationLike) -> bool:
    function = function_of(activation)
    return bool(function.P) and is_odd_about(function.P, function.at_zero or 0)


def _is_odd(activation: ActivationLike) -> bool:
    return _is_odd_about_start(activation) and _start_of(activation) == 0


def _driven(weights: Floats, bias: Rationals, letters: Floats | None) -> Rationals:
    """``weights @ u + bias`` for every letter, or else all that fixes it for any u."""
    if letters is None:
        return np.column_stack([bias, rationals(weights)])
    return product(rationals(weights), rationals(letters.T)) + bias[:, None]


def _of_rnn(net: ODERNN, letters: Floats | None) -> Wiring:
    """Its part is x - x0, so that neurons may also be a constant apart."""
    start, x0, leak = _start_of(net.activation), rationals(net.x0), rationals(net.leak)
    drive = (rationals(np.array([start or 0.0])) - leak * x0)[:, None]
    coupling, is_idle = [Coupling("A", (), X, X)], _is_constant(net.activation)
    if not is_idle:
        at_start = product(rationals(net.A), x0[:, None])[:, 0] + rationals(net.bias)
        drive = np.hstack([drive, _driven(net.B, at_start, letters)])
    symmetry = X * (start is not None), X * _is_odd_about_start(net.activation)
    couplings = ([], coupling) if is_idle else (coupling, [])
    return Wiring((X,), *couplings, {NONE: leak[:, None], X: drive}, *symmetry)


# The architectures whose cells can be merged. Any other is reduced as a general neural ODE.
WIRED = (ODERNN, ODELSTM, GRUODE, LEM)


def _of_gated(net: Gated, letters: Floats | None) -> Wiring:
    parts = (X, Z)[: net._PARTS]
    rests = flips = sum(parts)
    couplings, constant = [], [False] * net._GATES
    match net:
        case ODELSTM():
            roles = [(X | Z, target) for target in (X, NONE, NONE, Z)]
            couplings.append(Coupling("U0", (), X, X))
            candidate, _, _, z_rate, squash = net.activations
            constant = list(map(_is_constant, net.activations))
            rests = X * (_start_of(candidate) == _start_of(squash) == 0)
            rests |= Z * (_start_of(z_rate) == 0)
            flips = X * (_is_odd(candidate) and _is_odd(squash)) | Z * _is_odd(z_rate)
        case GRUODE():
            roles = [(X, NONE), (X, NONE), (X, X)]
        case LEM():
            roles = [(X, NONE), (X, NONE), (X, Z), (Z, X)]
    starts = rationals(net.x0).reshape(len(parts), -1, 1)
    drives = {NONE: starts[0][:, :0], **dict(zip(parts, starts, strict=True))}
    idle: list[Coupling] = []
    for gate, (source, target) in enumerate(roles):
        (idle if constant[gate] else couplings).append(Coupling("U", (gate,), source, target))
        if not constant[gate]:
            drive = _driven(net.W[gate], rationals(net.b[gate]), letters)
            drives[target] = np.hstack([drives[target], drive])
    return Wiring(parts, couplings, idle, drives, rests, flips)


def wiring_of(net: Recurrent, letters: Floats | None) -> Wiring:
    """`letters` are in the network's own units, and None stands for every input."""
    match net:
        case ODERNN():
            return _of_rnn(net, letters)
        case Gated():
            return _of_gated(net, letters)
    raise NotImplementedError(net)


def arguments_of(net: Recurrent) -> dict[str, Any]:
    """The arrays that the network is made of, with the defaults filled in."""
    found = {name: getattr(net, name) for name in net._arguments}
    return {name: value.copy() for name, value in found.items() if isinstance(value, np.ndarray)}


def restricted(net: Recurrent, kept: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """The arguments for some cells alone, with all that they read of the rest dropped.

    Also the numbers of those cells' states.
    """
    arguments, parts = arguments_of(net), getattr(net, "_PARTS", 1)
    states = np.arange(net.dim).reshape(parts, -1)[:, kept].ravel()
    for name, value in arguments.items():
        if name in ("A", "U0", "U"):
            arguments[name] = value[..., kept, :][..., kept]
        elif name in ("B", "W"):
            arguments[name] = value[..., kept, :]
        elif name != "offset":
            arguments[name] = value[..., states if name in ("C", "x0") else kept]
    return arguments, states
