"""Models that hold only a formula, which reads the time or draws noise.

The formula's second argument holds the input, then the time if the model is `timed`, and then the
`noises` standard normal deviates.
"""

from typing import Any

import numpy as np

from .._errors import InputError
from .._graph import nodes
from .._graph.autodiff import jvp, total
from .._graph.graph import Graph
from .._graph.noise import additive_if_possible
from .._validation import ArrayLike, as_choice, as_count, describe
from .base import Discrete, Dynamical, as_start
from .formula import Formula
from .function import Emitting, Function, as_emission
from .network import Network
from .system import Parameters

CALCULI = ("ito", "stratonovich")


class _OfFormula(Emitting):
    formula: Formula

    def _finish(
        self, formula: Formula, parts: int, emission: Function | None, x0: Any, **others: Any
    ) -> None:
        """The formula gives so many `parts`, each as long as the state."""
        hidden = self._reads_time + others.get("noises", 0)
        if not isinstance(formula, Formula) or formula._outputs != parts * formula.sizes[0]:
            raise InputError(f"formula does not fit a {type(self).__name__}: {describe(formula)}.")
        n, inputs = formula.sizes[0], as_count(formula.sizes[1] - hidden, "formula's inputs", 0)
        emission = as_emission(emission, n, inputs)
        self._keep(formula=formula, **others, emission=emission, x0=as_start(x0, n))
        self._set_sizes(n, inputs, n if emission is None else emission._outputs)

    def _drawn(self, p: Parameters, noises: int) -> tuple[list[nodes.Argument], nodes.Node]:
        """The arguments, and the formula's value."""
        (x, u), noise = self._graph_arguments(), nodes.argument(noises, "noise")
        value = self.formula._applied(p.within("formula"), x, nodes.concatenate(u, noise))
        return [x, u, noise], value


class TimeVaryingODE(_OfFormula, Network):
    """``x' = formula(x, u, t)``, where t counts the model's own time."""

    _reads_time = True

    def __init__(
        self, formula: Formula, *, emission: Function | None = None, x0: ArrayLike | None = None
    ) -> None:
        self._finish(formula, 1, emission, x0)

    def _equations(self, p: Parameters) -> Graph:
        x, u = self._graph_arguments()
        return Graph([x, u], velocity=self.formula._applied(p.within("formula"), x, u))


class StochasticMap(_OfFormula, Discrete):
    """``x⁺ = formula(x, u, ε)``, with ``ε ~ N(0, I)``: a DMM whose noise need not be additive."""

    noises: int

    def __init__(
        self,
        formula: Formula,
        noises: int,
        *,
        emission: Function | None = None,
        x0: ArrayLike | None = None,
    ) -> None:
        self._finish(formula, 1, emission, x0, noises=as_count(noises, "noises", 1))

    def _equations(self, p: Parameters) -> Graph:
        arguments, following = self._drawn(p, self.noises)
        return additive_if_possible(Graph(arguments, next=following))


class SDE(_OfFormula, Dynamical):
    """``dx = f dt + g dW``. The formula gives ``concat(f, g ε)``, and `discretize` runs it."""

    noises: int
    calculus: str

    def __init__(
        self,
        formula: Formula,
        noises: int,
        *,
        timed: bool = False,
        calculus: str = "ito",
        emission: Function | None = None,
        x0: ArrayLike | None = None,
    ) -> None:
        self._set(_reads_time=bool(timed))
        noises, calculus = as_count(noises, "noises", 1), as_choice(calculus, "calculus", CALCULI)
        self._finish(formula, 2, emission, x0, noises=noises, timed=bool(timed), calculus=calculus)

    def _equations(self, p: Parameters) -> Graph:
        """Itô's "drift", and the "shock" ``g ε``."""
        arguments, both = self._drawn(p, self.noises)
        drift, shock = nodes.halves(both)
        if self.calculus == "stratonovich":
            graph = Graph(arguments, shock=shock)
            columns = (graph(noise=nodes.constant(unit)) for unit in np.eye(self.noises))
            bends = total([jvp(column, {graph.state: column}) for column in columns])
            drift = drift + 0.5 * bends if bends else drift
        return Graph(arguments, drift=drift, shock=shock)
