"""Keep an imported model's link to the parameters of its source.

Importing folds the source's parameters into the weights of the simplest model that fits. So a
second graph, which reads them by name, is kept beside it, and new values are folded alike.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._graph import nodes
from ..._graph.graph import Graph
from ..._graph.nodes import Node
from ..._models.base import Continuous, Discrete, Dynamical, restore
from ..._models.formula import Formula
from ..._models.function import Function, emitted
from ..._models.general import SDE, StochasticMap, TimeVaryingODE
from ..._models.markov import GeneralDMM
from ..._models.neural_ode import NeuralODE
from ..._models.parameters import Arrays
from ..._models.system import Parameters, bound
from ..._models.variations import hides_skip
from .assembly import continuous_of, discrete_of, function_of
from .simplify import Simplifier


def _of_kind(model: Any, traced: Graph) -> Any:
    graph = traced.rewritten(Simplifier())
    if isinstance(model, Discrete):
        return discrete_of(graph, getattr(model, "noise", "std"), model._inputs)
    if isinstance(model, SDE):
        return model.replace(formula=Formula.of(graph))
    return (
        continuous_of(graph, model._inputs) if isinstance(model, Continuous) else function_of(graph)
    )


def _holding(model: Dynamical, formula: Formula) -> Dynamical:
    """A model of the same kind that is the formula and no more."""
    hidden = formula.sizes[1] - model._inputs
    if isinstance(model, SDE):
        return model.replace(formula=formula)
    if isinstance(model, Continuous):
        return TimeVaryingODE(formula) if hidden else NeuralODE(formula)
    noise = getattr(model, "noise", "std")
    return StochasticMap(formula, hidden) if hidden else GeneralDMM(formula, noise=noise)


class Imported(NamedTuple):
    """`formula` is None for a source without parameters. `keep_skips` may then set `unmerged`.

    With `shares_names`, as from SymPy, the emission's parameters have no prefix, and one name may
    stand in both parts.
    """

    formula: Formula | None
    emission: Function | None = None
    unmerged: Formula | None = None
    has_names: bool = True
    shares_names: bool = False

    def _of_emission(self, named: Mapping[str, Any]) -> dict[str, Any]:
        """Its share of these, by its own names."""
        prefix, own = self._prefix, self.emission.parameters if self.emission else ()
        return {name: named[prefix + name] for name in own if prefix + name in named}

    @property
    def _prefix(self) -> str:
        return "" if self.shares_names else "emission."

    @property
    def parameters(self) -> Arrays:
        own = self.emission.parameters if self.emission else {}
        of_emission = {self._prefix + name: value for name, value in own.items()}
        return {**(self.formula.parameters if self.formula else {}), **of_emission}

    def with_emission(self, emission: Function | None) -> "Imported":
        return self._replace(emission=emission, shares_names=False)

    @property
    def graph(self) -> Graph | None:
        return kept._graph if (kept := self.formula or self.unmerged) else None

    def equations(self, model: Any, free: Mapping[str, Node]) -> Graph | None:
        if not self.formula or not (names := free.keys() & self.formula.parameters.keys()):
            return None
        if isinstance(model, Function):
            p = Parameters(self.formula._arrays(), free={name: free[name] for name in names})
            x, u = nodes.argument(model._sizes[0]), nodes.argument(model._sizes[1], "input")
            graph = Graph([x, u], value=self.formula._applied(p, x, u))
        else:
            holder = _holding(model, self.formula)
            part = "field" if isinstance(holder, NeuralODE) else "formula"
            p = Parameters(holder._arrays(), free={f"{part}.{name}": free[name] for name in names})
            graph = holder._equations(p)
        return bound(graph, p.values).rewritten(Simplifier())

    def readout(self, model: Any, free: Mapping[str, Node]) -> Graph | None:
        if self.emission is None or not (own := self._of_emission(free)):
            return None
        arrays = self.emission._arrays()
        x, u = model._graph_arguments()
        y = emitted(self.emission, Parameters(arrays, free=own), x, u)
        return bound(Graph([x, u], output=y), arrays)

    def recognised(self, model: Any, graph: Graph) -> Any:
        found = _of_kind(model, graph).replace(emission=self.emission, x0=model._arguments["x0"])
        return found._in_units(model._units)

    def rebuilt(self, model: Any, changes: Arrays) -> Any:
        formula, emission, found = self.formula, self.emission, model
        if formula and (names := changes.keys() & formula.parameters.keys()):
            formula = formula.with_parameters({name: changes[name] for name in names})
            found = _of_kind(model, formula._graph)
        if not isinstance(model, Function):
            if emission is not None and (own := self._of_emission(changes)):
                emission = emission.with_parameters(own)
            found = found.replace(emission=emission, x0=model._arguments["x0"])
        origin = self._replace(formula=formula, emission=emission)
        return restore(type(found), found._arguments, model._units, origin)


def keep_skips(model: Dynamical, traced: Graph) -> None:
    """Give a new model the graph that tells its weights from a leak or skip merged into them."""
    if not (model._origin and model._origin.graph) and hides_skip(model, traced):
        has_names = model._origin is not None
        model._set(_origin=Imported(None, None, Formula.of(traced), has_names))
