"""Keep an imported model's link to the parameters of its source.

Importing folds the source's parameters into the weights of the simplest model that fits. So a
second graph, which reads them by name, is kept beside it, and new values are folded alike.
"""

from typing import Any, NamedTuple

from ..._models.base import Continuous, Discrete, restore
from ..._models.formula import Formula
from ..._models.function import Function
from ..._models.parameters import Arrays, exchanged, named_arrays
from .assembly import continuous_of, discrete_of, function_of
from .simplify import Simplifier


class Imported(NamedTuple):
    """`formula` is None for a source without parameters."""

    formula: Formula | None
    emission: Function | None = None

    @property
    def parameters(self) -> Arrays:
        of_emission = named_arrays(self.emission, "emission", lambda part: part.parameters)
        return {**(self.formula.parameters if self.formula else {}), **of_emission}

    def with_emission(self, emission: Function | None) -> "Imported":
        return self._replace(emission=emission)

    def rebuilt(self, model: Any, changes: Arrays) -> Any:
        formula, emission, found = *self, model
        if formula and (names := changes.keys() & formula.parameters.keys()):
            formula = formula.with_parameters({name: changes[name] for name in names})
            graph = formula._graph.rewritten(Simplifier())
            if isinstance(model, Discrete):
                found = discrete_of(graph, getattr(model, "noise", "std"))
            else:
                found = (continuous_of if isinstance(model, Continuous) else function_of)(graph)
        if not isinstance(model, Function):
            names = changes.keys() & Imported(None, emission).parameters.keys()
            emission = exchanged(emission, "emission", {name: changes[name] for name in names})
            found = found.replace(emission=emission, x0=model._arguments["x0"])
        return restore(type(found), found._arguments, model._units, Imported(formula, emission))
