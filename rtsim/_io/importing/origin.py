"""Keep an imported model's link to the parameters of its source.

Importing folds the source's parameters into the weights of the simplest model that fits. So a
second graph, which reads them by name, is kept beside it, and new values are folded alike.
"""

from typing import Any, NamedTuple

from ..._graph.graph import Graph
from ..._models.base import Continuous, Discrete, Dynamical, restore
from ..._models.formula import Formula
from ..._models.function import Function
from ..._models.parameters import Arrays, exchanged, named_arrays
from ..._models.variations import hides_skip
from .assembly import continuous_of, discrete_of, function_of
from .simplify import Simplifier


def _of_kind(model: Any, traced: Graph) -> Any:
    graph = traced.rewritten(Simplifier())
    if isinstance(model, Discrete):
        return discrete_of(graph, getattr(model, "noise", "std"))
    return (continuous_of if isinstance(model, Continuous) else function_of)(graph)


class Imported(NamedTuple):
    """`formula` is None for a source without parameters. `keep_skips` may then set `unmerged`."""

    formula: Formula | None
    emission: Function | None = None
    unmerged: Formula | None = None
    has_names: bool = True

    @property
    def parameters(self) -> Arrays:
        of_emission = named_arrays(self.emission, "emission", lambda part: part.parameters)
        return {**(self.formula.parameters if self.formula else {}), **of_emission}

    def with_emission(self, emission: Function | None) -> "Imported":
        return self._replace(emission=emission)

    @property
    def graph(self) -> Graph | None:
        return kept._graph if (kept := self.formula or self.unmerged) else None

    def recognised(self, model: Any, graph: Graph) -> Any:
        found = _of_kind(model, graph).replace(emission=self.emission, x0=model._arguments["x0"])
        return found._in_units(model._units)

    def rebuilt(self, model: Any, changes: Arrays) -> Any:
        formula, emission, found = self.formula, self.emission, model
        if formula and (names := changes.keys() & formula.parameters.keys()):
            formula = formula.with_parameters({name: changes[name] for name in names})
            found = _of_kind(model, formula._graph)
        if not isinstance(model, Function):
            names = changes.keys() & Imported(None, emission).parameters.keys()
            emission = exchanged(emission, "emission", {name: changes[name] for name in names})
            found = found.replace(emission=emission, x0=model._arguments["x0"])
        origin = self._replace(formula=formula, emission=emission)
        return restore(type(found), found._arguments, model._units, origin)


def keep_skips(model: Dynamical, traced: Graph) -> None:
    """Give a new model the graph that tells its weights from a leak or skip merged into them."""
    if not (model._origin and model._origin.graph) and hides_skip(model, traced):
        has_names = model._origin is not None
        model._set(_origin=Imported(None, None, Formula.of(traced), has_names))
