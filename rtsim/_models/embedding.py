"""A network's polynomial embedding. It stays a graph until its coefficients are asked for."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from .._algebras import polynomial as expansion
from .._algebras.interval import INTERVALS, Range
from .._engine.tape import evaluate
from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._graph.lifting import Lifting
from .._graph.monomials import to_exponents
from .._validation import ArrayLike, Floats, as_points, describe, frozen, read_array, require_memory
from .base import restore
from .network import NETWORKS, Network
from .polynomial import PolynomialSystem
from .system import Parameters
from .units import Units

MAX_TERMS = 20_000_000
MAX_LETTERS = 4096
_BYTES_PER_TERM = 250


def relative_distance(v: Floats, other: Floats) -> Any:
    """The largest difference in a coordinate, relative to its size or to 1."""
    return (np.abs(v - other) / np.maximum(1, np.abs(v))).max(axis=-1)


class Lifted(PolynomialSystem):
    """A polynomial system whose paths include the images of a network's paths."""

    network: Network

    @property
    def _lift(self) -> Graph:
        """From the network's state to this system's."""
        raise NotImplementedError

    def _network_starts(self, starts: Floats) -> tuple[Floats, Floats]:
        """The network's start for each of these, and how far the two are from matching."""
        raise NotImplementedError


class Embedding(Lifted):
    """The polynomial system that `embed` returns, in the state order of Gonzalez et al."""

    _lifting: Lifting

    def __init__(self, network: Network, alphabet: ArrayLike | None) -> None:
        if not isinstance(network, Network):
            raise InputError(f"net must be {NETWORKS}, got {describe(network)}.")
        letters = network._as_letters(alphabet)
        if len(letters) > MAX_LETTERS:
            raise InputError(
                f"alphabet has {len(letters):,} letters, and the most is {MAX_LETTERS:,}; "
                "signal.quantize(levels).alphabet gives fewer."
            )
        layout, inputs = network._layout(len(letters)), network._units.own_input(letters)
        lifting = Lifting(network._field_and_output, layout, inputs)
        self._keep(network=network, alphabet=letters)
        self._set(_lifting=lifting, _units=network._units, dim=lifting.dim)
        self._set(_inputs=network._inputs, _outputs=network._outputs)
        self._require_no_jump()

    def _require_no_jump(self) -> None:
        """A state would pass smoothly through a branch cut, where the network jumps."""
        graph, letters = self._lifting.network, [letter.values for letter in self._lifting.letters]
        for node in graph.maps:
            if (cut := node.function.cut) is not None:
                x = Range.between(-np.inf, np.inf, self.network.dim)
                u = Range(np.min(letters, axis=0), np.max(letters, axis=0))
                with np.errstate(all="ignore"):
                    ranges = graph.giving(value=node).values(INTERVALS, state=x, input=u)
                if cut(*map(ranges.__getitem__, node.sources)).any():
                    raise InputError(
                        f"The function {node.name!r} is not analytic: it may jump at its branch "
                        "cut. So the network has no polynomial embedding."
                    )

    @cached_property
    def x0(self) -> Floats:  # type: ignore[override]
        self.network._require_analytic_at_start(self.alphabet)
        return frozen(self.lift(self.network.x0))

    def lift(self, x: ArrayLike) -> Floats:
        """The lifted states ``(..., dim)`` of the network's states ``(..., n)``."""
        return evaluate(self._lifting.lift, as_points(x, "x", self.network.dim))

    def _drift_at(self, v: Floats) -> Any:
        """How far each state is from the lift of its own projection."""
        return relative_distance(v, evaluate(self._lifting.relift, v))

    @property
    def _lift(self) -> Graph:
        return self._lifting.lift

    def _network_starts(self, starts: Floats) -> tuple[Floats, Floats]:
        if starts.shape[1] < self.dim:
            return starts, np.zeros(len(starts))
        return starts[:, -self.network.dim :].copy(), self._drift_at(starts)

    def project(self, v: ArrayLike) -> Floats:
        """The network's states ``(..., n)`` within the lifted states ``(..., dim)``."""
        return as_points(v, "v", self.dim)[..., -self.network.dim :].copy()

    def _equations(self, p: Parameters) -> Graph:
        return self._lifting.field

    def _output(self, p: Parameters, x: nodes.Node, u: nodes.Node) -> nodes.Node:
        return self._lifting.readout(state=x)

    @cached_property
    def degree(self) -> int:
        """The highest total degree in any letter's field."""
        return self._size[1]

    @cached_property
    def _size(self) -> tuple[int, int]:
        terms, degree = expansion.measure(self._field)
        return terms * len(self.alphabet), degree

    @cached_property
    def _expanded(self) -> PolynomialSystem:
        terms = self._size[0]
        remedy = "simulate, verify, save and .field all work without expanding"
        if terms > MAX_TERMS:
            raise InputError(
                f"The coefficients would have about {terms:,} terms, and the limit is "
                f"{MAX_TERMS:,}; {remedy}."
            )
        require_memory(terms * _BYTES_PER_TERM, f"Expanding {terms:,} terms", remedy)
        letters = range(len(self.alphabet))
        parts = [expansion.expand(self._field, letter) for letter in letters]
        whole = expansion.stack([*parts, expansion.expand(self._lifting.readout, 0)]).collected()
        matrix, dim = scipy.sparse.csr_array(whole.coefficients), self.dim
        arguments = {
            "coefficients": [matrix[letter * dim : (letter + 1) * dim] for letter in letters],
            "exponents": to_exponents(whole.factors, dim),
            "alphabet": self.alphabet,
            "output": matrix[len(letters) * dim :],
            "x0": self.x0,
        }
        system: PolynomialSystem = restore(PolynomialSystem, arguments, self._units)
        return system

    def replace(self, **changes: Any) -> Any:
        """Embed again with another `network`, `alphabet` or `x0`.

        Changing the coefficients, the exponents or the output gives a plain PolynomialSystem,
        and so does a lifted `x0` that is not the lift of any state.
        """
        x0 = changes.get("x0")
        if x0 is not None and read_array(x0, "x0").shape == (self.dim,):
            if not np.array_equal(self.lift(self.project(x0)), read_array(x0, "x0")):
                return self._expanded.replace(**changes)
            changes["x0"] = self.project(x0)
        if not changes.keys() <= {"network", "alphabet", "x0"}:
            return self._expanded.replace(**changes)
        network = changes.get("network", self.network)
        if "x0" in changes and isinstance(network, Network):
            network = network.replace(x0=changes["x0"])
        return Embedding(network, changes.get("alphabet", self.alphabet))

    def _in_units(self, units: Units) -> Self:
        return type(self)(self.network._in_units(units), self._alphabet_in(units))
