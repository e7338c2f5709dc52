"""Graphs with named arguments and results, and the one evaluator that runs them."""

import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, wraps
from typing import Any, Generic, TypeVar

import numpy as np

from .._errors import InputError
from .functions import ACTIVATIONS, FUNCTIONS
from .nodes import Affine, Argument, Map, Node, argument, concatenate, constant, with_sources

T = TypeVar("T")
Rule = Callable[[Node, list[T]], T]


def in_order(results: Iterable[Node], known: Collection[Node] = ()) -> list[Node]:
    """Every node that the results need, each after its sources, but for what is `known`."""
    ordered: dict[Node, None] = {}
    pending = [(result, False) for result in results][::-1]
    while pending:
        node, ready = pending.pop()
        if ready:
            ordered[node] = None
        elif node not in ordered and node not in known:
            pending.append((node, True))
            pending.extend((source, False) for source in reversed(node.sources))
    return list(ordered)


def fill_in(values: dict[Node, T], nodes: Iterable[Node], rule: Rule[T]) -> dict[Node, T]:
    """Give each node that has no value ``rule(node, values of its sources)``."""
    for node in nodes:
        if node not in values:
            values[node] = rule(node, [values[source] for source in node.sources])
    return values


class Graph:
    """A function from named `arguments` to named `results`. It may also read parameters."""

    def __init__(self, arguments: Sequence[Argument], /, **results: Node) -> None:
        self.arguments, self.results = {node.key: node for node in arguments}, results
        self.state = arguments[0]
        self.input = self.arguments.get("input") or argument(0, "input")
        first, *others = results.values()
        # All results side by side, which is what the kernels give.
        self.result = concatenate(first, *others) if others else first

    def giving(self, **results: Node) -> "Graph":
        """Other results of the same arguments."""
        return Graph(list(self.arguments.values()), **results)

    def without_unread_input(self) -> "Graph":
        """For a graph of the state and the input."""
        is_read = self.input.size and self.input in self.nodes
        return self if is_read else Graph([self.state], **self.results)

    @cached_property
    def nodes(self) -> list[Node]:
        return in_order([self.result])

    @cached_property
    def maps(self) -> list[Map]:
        """Its functions, other than sums and products."""
        return [node for node in self.nodes if isinstance(node, Map) and node.rule == "function"]

    @cached_property
    def kinks(self) -> frozenset[str]:
        return frozenset(node.name for node in self.maps if node.function.is_kinked)

    @property
    def weight_count(self) -> int:
        return sum(node.weight.size for node in self.nodes if isinstance(node, Affine))

    def depending_on(self, *arguments: Node) -> set[Node]:
        """The arguments, and every node that reads one of them."""
        found = set(arguments)
        for node in self.nodes:
            if found.intersection(node.sources):
                found.add(node)
        return found

    def values(self, rule: Rule[T], **given: T) -> dict[Node, T]:
        """Every node's value, by a rule or an algebra, from those of arguments by their names."""
        known: dict[Node, T] = {node: given[k] for k, node in self.arguments.items() if k in given}
        return fill_in(known, self.nodes, rule)

    def interpret(self, rule: Rule[T], **given: T) -> T:
        return self.values(rule, **given)[self.result]

    def __call__(self, **given: Node) -> Node:
        """The result, with nodes in place of some arguments."""
        return self.interpret(with_sources, **given)

    def rewritten(self, rule: Rule[Node]) -> "Graph":
        made = self.values(rule)
        return self.giving(**{name: made[node] for name, node in self.results.items()})

    def require_analytic(self, consequence: str) -> None:
        if self.kinks:
            smooth = [name for name in ACTIVATIONS if not FUNCTIONS[name].is_kinked]
            raise InputError(
                f"The function {min(self.kinks)!r} is not analytic, so {consequence}. These "
                f"activations are: {', '.join(smooth)}, and any rt.Activation(P, value_at_zero)."
            )


def once_per_graph(function: Callable[[Graph], T]) -> Callable[[Graph], T]:
    """Keep a function's result as long as the graph lives. The result must not hold the graph."""
    results: weakref.WeakKeyDictionary[Graph, T] = weakref.WeakKeyDictionary()

    @wraps(function)
    def cached(graph: Graph) -> T:
        try:
            return results[graph]
        except KeyError:
            pass
        return results.setdefault(graph, function(graph))

    return cached


class Algebra(Generic[T]):
    """A kind of value. It has a method for each `rule` of node, from the node and its operands.

    A node without one is evaluated by its decomposition, and is refused if it has none. The rules
    here serve any values that act as NumPy's vectors do.
    """

    description = "this computation"

    def __call__(self, node: Node, operands: list[T]) -> T:
        rule: Callable[..., T] | None = getattr(self, node.rule, None)
        return self._by_parts(node, operands) if rule is None else rule(node, *operands)

    def _by_parts(self, node: Node, operands: list[T]) -> T:
        if (parts := node.decomposed) is None:
            raise InputError(f"The operation {node.name!r} is not supported by {self.description}.")
        known = dict(zip(node.sources, operands, strict=True))
        return fill_in(known, in_order([parts], known), self)[parts]

    def argument(self, node: Argument) -> Any:
        if node.size:
            raise InputError(f"{node.key!r} has no value in {self.description}.")
        return self(constant(np.empty(0)), [])

    def add(self, node: Any, a: Any, b: Any) -> Any:
        return a + b

    def subtract(self, node: Any, a: Any, b: Any) -> Any:
        return a - b

    def multiply(self, node: Any, a: Any, b: Any) -> Any:
        return a * b

    def joined(self, parts: Sequence[Any]) -> Any:
        return np.concatenate(parts)

    def gather(self, node: Any, *parts: Any) -> Any:
        return (self.joined(parts) if parts[1:] else parts[0])[node.indices]
