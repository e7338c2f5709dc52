"""What networks of cells share: a linear read-out, and gates."""

from typing import Any, Self

import numpy as np

from .._graph import nodes
from .._graph.activations import ActivationLike
from .._validation import ArrayLike, Floats, as_shaped, frozen, read_array, refuse_shape
from .base import as_start, restore
from .formula import Formula
from .function import as_emission
from .mlp import MLP
from .network import Network
from .neural_ode import NeuralODE
from .system import Parameters


def as_square(value: ArrayLike, name: str) -> Floats:
    matrix = as_shaped(value, name, "n", "n")
    if not matrix.size or matrix.shape[0] != matrix.shape[1]:
        refuse_shape(name, "(n, n), with n >= 1", matrix.shape)
    return matrix


def as_readout(value: ArrayLike | None, dim: int) -> Floats | None:
    """The matrix C; a vector is one row."""
    if value is None:
        return None
    if read_array(value, "C").ndim == 1:
        return as_shaped(value, "C", dim)[None]
    matrix = as_shaped(value, "C", "p", dim)
    if not matrix.size:
        refuse_shape("C", f"(p, {dim}), with p >= 1", matrix.shape)
    return matrix


class Recurrent(Network):
    """A network of cells, whose output is ``C x + offset``."""

    def replace(self, **changes: Any) -> Self:
        """As for any model. An `emission` sets C, or gives a NeuralODE if C cannot express it."""
        if "emission" not in changes:
            return super().replace(**changes)
        emission, has_offset = changes.pop("emission"), "offset" in self._arguments
        net, C, offset = super().replace(**changes), None, None
        origin = net._origin and net._origin.with_emission(emission)
        if emission is not None:
            as_emission(emission, net.dim, net._inputs)
            layers = (
                emission._layers if isinstance(emission, MLP) and emission.dim == net.dim else []
            )
            if [activation for _, _, activation in layers] == ["identity"]:
                C, offset = (
                    emission.weights[0],
                    emission.biases[0] if emission.biases[0].any() else None,
                )
            if C is None or (offset is not None and not has_offset):
                parts = {"field": Formula.of(net._field), "emission": emission, "x0": net.x0}
                return restore(NeuralODE, parts, net._units, origin)  # type: ignore[no-any-return]
        arguments = net._arguments | {"C": C} | ({"offset": offset} if has_offset else {})
        return restore(type(net), arguments, net._units, origin)  # type: ignore[no-any-return]

    @property
    def C(self) -> Floats:
        given: Floats | None = self._arguments["C"]
        return frozen(np.eye(self.dim)) if given is None else given

    def _output(self, p: Parameters, x: nodes.Node, u: nodes.Node) -> nodes.Node:
        if (C := p.get("C")) is None and p.get("offset") is None:
            return x
        return nodes.matvec(C or nodes.constant(self.C.ravel()), x, p.get("offset"))


class Gated(Recurrent):
    """Each gate has a square matrix in `U`, and the input's weights and a bias in `W` and `b`."""

    U: Floats
    W: Floats
    b: Floats
    # How many gates and how many states a cell has.
    _GATES: int
    _PARTS: int

    def __init__(
        self,
        U: ArrayLike,
        W: ArrayLike | None = None,
        b: ArrayLike | None = None,
        C: ArrayLike | None = None,
        *,
        x0: ArrayLike | None = None,
    ) -> None:
        n = len(as_square(as_shaped(U, "U", self._GATES, "n", "n")[0], "each matrix of U"))
        self._keep_cells(n, U, W, b, C, x0)

    def _keep_cells(self, n: int, U: Any, W: Any, b: Any, C: Any, x0: Any, **others: Any) -> None:
        gates, dim = self._GATES, self._PARTS * n
        C = as_readout(C, dim)
        self._keep(
            **others,
            U=as_shaped(U, "U", gates, n, n),
            W=as_shaped(np.zeros((gates, n, 0)) if W is None else W, "W", gates, n, "m"),
            b=as_shaped(np.zeros((gates, n)) if b is None else b, "b", gates, n),
            C=C,
            x0=as_start(x0, dim),
        )
        self._set_sizes(dim, self.W.shape[2], dim if C is None else len(C))

    def _layer(
        self,
        p: Parameters,
        gates: list[int],
        h: nodes.Node,
        u: nodes.Node,
        activation: ActivationLike,
    ) -> nodes.Node:
        """Gates in a row that read h, as one layer, which runs faster."""

        def of_gates(name: str) -> nodes.Node:
            size = p[name].size // self._GATES
            return p[name][gates[0] * size : (gates[-1] + 1) * size]

        argument = nodes.matvec(of_gates("U"), h, of_gates("b"))
        if self._inputs:
            argument += nodes.matvec(of_gates("W"), u)
        return argument.map(activation)
