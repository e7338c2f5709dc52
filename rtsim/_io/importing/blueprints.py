"""Build a model from a checkpoint's tensors, and from words that say how they are arranged."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._errors import InputError, warn
from ..._graph.activations import ActivationLike
from ..._graph.functions import ACTIVATIONS
from ..._models.base import Dynamical
from ..._models.markov import DMM, GatedDMM
from ..._models.mlp import MLP
from ..._models.neural_ode import NeuralODE
from ..._models.odelstm import ODELSTM
from ..._validation import Floats, as_array
from .assembly import continuous_of, warn_if_negative
from .checkpoints import Tensors, plain_name
from .stacks import stack_of, top_output

PLACEHOLDER = "ACT"
_CHOICES = f"one of {', '.join(ACTIVATIONS)}"
_FORMS = (
    "--mean and --scale for a DMM; --gate, --proposal, --linear and --scale for a gated one; "
    "--mean with --kind map; --field for an ODE; --decay, --gates and --squash for an ODE-LSTM; "
    "or --recurrent for torch's RNN, GRU and LSTM"
)


def _as_named_activation(word: str, option: str) -> str:
    if word.lower() not in ACTIVATIONS:
        raise InputError(f"{option} needs an activation in place of {word}: {_CHOICES}.")
    return word.lower()


def _parent(key: str) -> str:
    """The module that holds a tensor's layer."""
    return ".".join(key.split(".")[:-2])


class Parts:
    """A checkpoint's tensors, with a note of those that are used."""

    def __init__(self, tensors: Tensors) -> None:
        self._tensors, self._used = tensors, set[str]()
        # The tensors on either side of each gap in a network, and the number of values there.
        self._gaps: list[tuple[str | None, str | None, int]] = []
        # Where the output of recurrent layers lies in a state of some size.
        self._top: tuple[slice, int] | None = None

    def _key(self, name: str, option: str) -> str:
        for key in (f"{stem}{end}" for stem in (name, plain_name(name)) for end in (".weight", "")):
            if key in self._tensors:
                return key
        if not self._tensors:
            raise InputError(
                f"{option} names {name!r}; give the checkpoint that has it as --weights."
            )
        known = [*(key.removesuffix(".weight") for key in self._tensors), *ACTIVATIONS]
        hints = "".join(
            f"; is {match!r} meant?" for match in difflib.get_close_matches(name, known, 1)
        )
        raise InputError(
            f"{option} names {name!r}, which is missing from the tensors{hints or '.'}"
        )

    def _take(self, key: str) -> Floats:
        self._used.add(key)
        return as_array(self._tensors[key], f"the tensor {key!r}")

    def vector(self, word: str, option: str) -> Floats:
        """A number, or a tensor's values."""
        try:
            return np.array([float(word)])
        except ValueError:
            return self._take(self._key(word, option)).ravel()

    def _layer(self, word: str, option: str) -> tuple[Floats, Floats]:
        """In ``A+B``, each matrix reads its own part of the input, and vectors are biases."""
        matrices, biases = list[Floats](), list[Floats]()
        for key in (self._key(name, option) for name in word.split("+")):
            tensor, bias = self._take(key), "bias".join(key.rsplit("weight", 1))
            if tensor.ndim > 2 or (tensor.ndim < 2 and key.endswith("weight")):
                raise InputError(
                    f"{option} names {key!r}, which is no linear layer; use rt.from_torch."
                )
            (matrices if tensor.ndim == 2 else biases).append(np.atleast_1d(tensor))
            if bias != key and bias in self._tensors:
                biases.append(self._take(bias).ravel())
        if len(rows := {len(array) for array in matrices + biases}) > 1:
            raise InputError(
                f"{option} adds layers with {sorted(rows)} results. Weights are out × in."
            )
        size = rows.pop()
        return np.hstack([np.empty((size, 0)), *matrices]), sum(biases, np.zeros(size))

    def mlp(self, text: str, option: str, like: MLP | None = None) -> MLP:
        """From layers and activations in turn. A lone vector is a constant, sized `like` a net."""
        words = text.split()
        if not words or words[0].lower() in ACTIVATIONS:
            raise InputError(f"{option} must begin with a layer's name, got {text!r}.")
        activations: list[ActivationLike] = [
            _as_named_activation(word, option) for word in words[1::2]
        ]
        weights, biases = map(
            list, zip(*(self._layer(word, option) for word in words[::2]), strict=True)
        )
        if like is not None and not weights[0].size:
            biases[0] = np.resize(biases[0], like._outputs) if len(biases[0]) == 1 else biases[0]
            weights[0] = np.zeros((len(biases[0]), like.dim))
        keys = [self._key(word.split("+")[0], option) for word in words[::2]]
        widths = weights[0].shape[1], *map(len, weights)
        self._gaps += zip([None, *keys], [*keys, None], widths, strict=True)
        *hidden, output = [*activations, "identity"][: len(weights)]
        try:
            return MLP(
                weights, biases, hidden if len(set(hidden)) > 1 else (*hidden, "relu")[0], output
            )
        except InputError as error:
            raise InputError(f"The layers of {option} do not fit each other: {error}") from None

    def stack(self, text: str) -> Dynamical:
        """From a recurrent layer's name, and an RNN's activation."""
        name, *words = text.split() or [""]
        activation = _as_named_activation(" ".join(words), "--recurrent") if words else None
        try:
            model = stack_of(name, activation, self._tensors, self._take)
        except (KeyError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"The tensors of {name} do not fit each other: {error}.") from None
        self._top = top_output(name, self._tensors), model.dim
        return model

    def emission(self, text: str) -> MLP:
        """After recurrent layers, one as wide as their output reads the last layer's h."""
        mlp = self.mlp(text, "--emission")
        if self._top is None or mlp.dim != len(read := np.eye(self._top[1])[self._top[0]]):
            return mlp
        return mlp.replace(weights=[mlp.weights[0] @ read, *mlp.weights[1:]])

    def _left_out(self, unused: list[str]) -> Iterator[str]:
        """Those that fit into a gap of a network, and stand in it or beside it in the file."""
        places = {key: place for place, key in enumerate(self._tensors)}
        layers = {
            k: self._tensors[k].shape for k in unused if k.endswith(("weight", "running_var"))
        }
        for before, after, width in self._gaps:
            is_inner = before is not None and after is not None
            parents = {_parent(key) for key in (before, after) if key}
            between = [
                k for k in layers if before and after and places[before] < places[k] < places[after]
            ]
            beside = [k for k in layers if _parent(k) in parents]
            for key in (*between, *beside):
                is_norm = layers[key] == (width,) or (is_inner and layers[key] == (1,))
                if is_norm or (is_inner and layers[key] == (width, width)):
                    yield key
            if between and layers[between[0]][-1:] == layers[between[-1]][:1] == (width,):
                yield between[0]

    def check_rest(self, excused: list[str]) -> None:
        """A layer left out of a network that is used would change what that computes."""

        def sequence(key: str) -> str | None:
            *path, _ = key.split(".")
            places = [i for i, part in enumerate(path) if part.isdecimal()]
            return ".".join(path[: places[0]]) if places else None

        prefixes = tuple(f"{stem}." for name in excused for stem in (name, plain_name(name)))
        unused = [
            k for k in self._tensors if k not in self._used and not f"{k}.".startswith(prefixes)
        ]
        in_use = set(map(sequence, self._used)) - {None}
        if skipped := [
            *(key for key in unused if sequence(key) in in_use),
            *self._left_out(unused),
        ]:
            raise InputError(
                f"The tensor {skipped[0]!r} belongs to a network that is used, but is left out. "
                "Name every layer; for one that is not linear, use rt.from_torch. If it truly has "
                "no part in the model, name it under --unused."
            )
        if unused:
            listed = ", ".join(unused[:12]) + ", ..." * (len(unused) > 12)
            warn(f"These tensors are not used: {listed}.")


@dataclass(frozen=True)
class Blueprint:
    """The layers of each part of a model, as `Parts.mlp` reads them."""

    mean: str | None
    scale: str | None
    gate: str | None
    proposal: str | None
    linear: str | None
    field: str | None
    decay: str | None
    gates: tuple[str, ...] | None
    squash: str | None
    recurrent: str | None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}

    def _lstm(self, parts: Parts) -> ODELSTM:
        decay = parts.mlp(self.given["decay"], "--decay")
        gates, n = [parts.mlp(words, "--gates") for words in self.given["gates"]], decay.dim
        if decay.biases[0].any() or decay.output != "identity" or len(decay.weights) > 1:
            raise InputError("--decay must be one matrix, without a bias or an activation.")
        shapes = {tuple(weight.shape for weight in gate.weights) for gate in gates}
        if len(gates) != 4 or shapes != {((n, gates[0].dim),)}:
            raise InputError(
                f"--gates must be four single layers of one shape, each with {n} results."
            )
        U, W = np.split(np.array([gate.weights[0] for gate in gates]), [n], axis=2)
        squash = _as_named_activation(self.given["squash"], "--squash")
        activations = [*(gate.output for gate in gates), squash]
        return ODELSTM(
            decay.weights[0], U, W, [gate.biases[0] for gate in gates], activations=activations
        )

    def build(self, parts: Parts, kind: str | None, noise: str) -> Dynamical:
        def mlp(role: str, like: MLP | None = None) -> MLP:
            return parts.mlp(self.given[role], f"--{role}", like)

        model: Dynamical
        match " ".join(self.given), kind, noise:
            case "mean scale", None | "dmm", _:
                mean = mlp("mean")
                model = DMM(mean, mlp("scale", mean), noise=noise)
            case "scale gate proposal linear", None | "dmm", "std":
                model = GatedDMM(*map(mlp, ("gate", "proposal", "linear", "scale")))
            case "mean", "map", _:
                mean = mlp("mean")
                model = DMM(mean, MLP([np.zeros((mean._outputs, mean.dim))]))
            case "field", None | "ode", "std":
                model = continuous_of((net := NeuralODE(mlp("field")))._field, net._inputs)
            case "decay gates squash", None | "ode", "std":
                model = self._lstm(parts)
            case "recurrent", None | "map", "std":
                model = parts.stack(self.given["recurrent"])
            case _:
                raise InputError(f"A checkpoint needs {_FORMS}. 'rtsim info' suggests the command.")
        warn_if_negative(model)
        return model
