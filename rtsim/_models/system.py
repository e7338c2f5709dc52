"""What every model lowers to: graphs that read its parameters by name, and their values."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from .._engine.tape import apply
from .._graph import nodes
from .._graph.graph import Algebra, Graph
from .._graph.nodes import Node
from .._validation import Floats


@dataclass(frozen=True)
class Parameters:
    """Hands out a model's parameters as flat arguments, each of them made once.

    Those that are `free` go by their public names, and have nodes in place of values.
    """

    values: Mapping[str, Floats]
    prefix: str = ""
    free: Mapping[str, Node] = field(default_factory=dict)
    _made: dict[str, Node] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Node:
        if (key := self.prefix + name) in self.free:
            return self.free[key]
        return self._made.setdefault(key, nodes.argument(self.values[key].size, "parameter", key))

    def get(self, name: str) -> Node | None:
        """None for one that the model was not given."""
        return self[name] if self.prefix + name in self.values else None

    @property
    def taken(self) -> dict[str, Floats]:
        """The values of those that were handed out."""
        return {key: self.values[key] for key in self._made}

    @property
    def free_here(self) -> dict[str, Node]:
        """By their names within this part."""
        own = (key for key in self.free if key.startswith(self.prefix))
        return {key.removeprefix(self.prefix): self.free[key] for key in own}

    def within(self, part: str) -> "Parameters":
        return replace(self, prefix=f"{self.prefix}{part}.")


class _Numbers(Algebra[Floats]):
    def constant(self, node: nodes.Constant) -> Floats:
        return node.values

    def affine(self, node: nodes.Affine, x: Floats) -> Any:
        return node.weight @ x + node.bias

    def matvec(self, node: Node, W: Floats, x: Floats, bias: Floats) -> Floats:
        return W.reshape(node.size, -1) @ x + bias

    def function(self, node: nodes.Map, *operands: Floats) -> Floats:
        return apply(node.function.activation, *operands)


def bound(graph: Graph, values: Mapping[str, Floats]) -> Graph:
    """With numbers for the parameters, and for all that follows from them alone.

    A layer whose weights are being fitted, as arguments of the role "direction", stays a layer.
    """
    folded: set[Node] = set()
    fitted = graph.depending_on(*(n for n in graph.nodes if getattr(n, "role", "") == "direction"))

    def is_switched_off(term: Node) -> bool:
        """As the term of a leak that is zero."""
        factors: Any = folded.intersection(term.sources) if term.name == "multiply" else ()
        return any(not factor.values.any() for factor in factors)

    def rule(node: Node, sources: list[Node]) -> Node:
        known = [source.values for source in sources if isinstance(source, nodes.Constant)]
        if isinstance(node, nodes.Argument) and node.role == "parameter":
            made = nodes.constant(values[node.key].ravel())
        elif len(known) == len(sources) and folded.intersection(sources):
            made = nodes.constant(_Numbers()(node, known))
        elif node.name == "add" and is_switched_off(sources[0]):
            return sources[1]
        elif isinstance(node, nodes.MatVec) and isinstance(sources[0], nodes.Constant):
            W, x, bias = sources
            is_known = isinstance(bias, nodes.Constant)
            return nodes.matvec(W, x, bias) if is_known else nodes.matvec(W, x) + bias
        elif node in fitted:
            return nodes.with_sources(node, sources)
        else:
            node = nodes.with_sources(node, sources)
            return node.decomposed if isinstance(node, nodes.MatVec) else node
        folded.add(made)
        return made

    return graph.rewritten(rule)


@dataclass(frozen=True, eq=False)
class System:
    """`equations` reads the "state" and the "input", whose last entry may be the time.

    It gives an ODE's "velocity", a DMM's "mean" and "std", or a function's "value". A DMM whose
    noise is not additive also reads standard normal "noise", and gives the "next" state. The
    `readout` gives the "output", and is None if that is the state. It has an input only if it reads
    it. All is in the model's own units. A polynomial system's coefficients are part of its graphs,
    and not of `parameters`.
    """

    equations: Graph
    readout: Graph | None
    parameters: Mapping[str, Floats]

    @cached_property
    def bound_equations(self) -> Graph:
        return bound(self.equations, self.parameters)

    @cached_property
    def bound_readout(self) -> Graph | None:
        return self.readout and bound(self.readout, self.parameters)
