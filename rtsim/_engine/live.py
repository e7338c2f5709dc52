"""Lower graphs whose parameters change from call to call.

The numbers of a call stand in one vector: a zero, the parameters, what follows from those alone,
and then the graph's constants. The graph's weights become slots in that vector.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._graph import nodes
from .._graph.autodiff import directional, vjp
from .._graph.graph import Graph, fill_in, in_order
from .._graph.nodes import Argument, Node
from .._validation import Floats, Integers, is_sparse
from .instructions import Code
from .tape import evaluate
from .weights import Slots


class SlotArray(np.ndarray):
    """Stands in a graph where an array of numbers would."""


class LiveSlots(Slots):
    def __init__(self, live: int) -> None:
        self._size, self.live = 1 + live, live
        self._known: list[tuple[Integers, Floats]] = []
        self._computed: list[tuple[Integers, Callable[..., Any], tuple[Integers, ...]]] = []
        self._template = np.zeros(0)

    def of(self, array: Any) -> Integers:
        if isinstance(array, SlotArray):
            return np.asarray(array)
        dense = array.toarray() if is_sparse(array) else array
        values, places = np.unique(dense, return_inverse=True)
        slots = np.where(values == 0, 0, self._reserve(len(values)) + np.arange(len(values)))
        self._known.append((slots, values + 0.0))
        return slots[places].reshape(dense.shape)

    def derived(self, size: int, function: Callable[..., Any], *operands: Integers) -> Integers:
        if function is np.add and not (operands[0].any() and operands[1].any()):
            return operands[0] + operands[1]
        self._computed.append((self._reserve(size) + np.arange(size), function, operands))
        return self._computed[-1][0]

    def is_live(self, slots: Any) -> Any:
        return (slots > 0) & (slots <= self.live)

    def filled(self, arrays: list[Any]) -> Floats:
        if len(self._template) != self._size:
            template = np.zeros(self._size)
            for slots, known in self._known:
                template[slots] = known
            self._template = template
        values = self._template.copy()
        np.concatenate(arrays, out=values[1 : 1 + self.live])
        for slots, function, operands in self._computed:
            values[slots] = function(*(values[operand] for operand in operands))
        return values


class LiveCode(Code):
    def constant(self, node: nodes.Constant) -> Integers:
        """Equal entries share a row."""
        slots, places = np.unique(self.slots.of(node.values), return_inverse=True)
        return self.pin(slots)[places]


def _elementary(graph: Graph) -> Graph:
    """Without the nodes that only some layouts of a tape have."""

    def rule(node: Node, sources: list[Node]) -> Node:
        node = nodes.with_sources(node, sources)
        if isinstance(node, nodes.Select | nodes.Polynomial):
            order = in_order([node.decomposed], sources)
            return fill_in({source: source for source in sources}, order, rule)[node.decomposed]
        return node

    return graph.rewritten(rule)


def _with_fixed_layers(graph: Graph) -> Graph:
    """Any MatVec that moves then has a weight and a bias that do not."""
    moving: set[Node] = set(graph.arguments.values())

    def rule(node: Node, sources: list[Node]) -> Node:
        if moving.isdisjoint(sources):
            return node
        if isinstance(node, nodes.MatVec) and sources[0] in moving:
            node = nodes.MatVec(node.size, tuple(sources)).decomposed
        elif isinstance(node, nodes.MatVec) and sources[2] in moving:
            node = nodes.matvec(*sources[:2]) + sources[2]
        else:
            node = nodes.with_sources(node, sources)
        for new in in_order([node], {*sources}):
            if not moving.isdisjoint(new.sources):
                moving.add(new)
        return node

    return graph.rewritten(rule)


class LiveGraph:
    """`graph` reads the `slots`, where the graph that was given read its parameters."""

    def __init__(self, graph: Graph, parameters: Sequence[Argument]) -> None:
        graph = _with_fixed_layers(_elementary(graph))
        self._parameters, self.size = parameters, sum(node.size for node in parameters)
        moving = graph.depending_on(*graph.arguments.values())
        read = [source for node in graph.nodes if node in moving for source in node.sources]
        fixed = [node for node in (*read, *graph.results.values()) if node not in moving]
        # Gathers only rearrange slots. Anything else has to be computed.
        computed = {node for node in graph.nodes if not isinstance(node, nodes.Gather)}
        ends = {end: None for node in fixed for end in self._ends(node, computed)}
        self._derived = [
            node for node in ends if node not in parameters and not isinstance(node, nodes.Constant)
        ]
        held = [*parameters, *self._derived]
        firsts = np.cumsum([1, *(node.size for node in held)])
        self.slots = LiveSlots(int(firsts[-1]) - 1)
        places = {node: np.arange(firsts[i], firsts[i + 1]) for i, node in enumerate(held)}
        fill_in(places, in_order(fixed, places), self._slots_of)
        known: dict[Node, Node] = {n: nodes.constant(places[n].view(SlotArray)) for n in fixed}
        made = fill_in(known, in_order(graph.results.values(), known), self._reading_slots)
        self.graph = graph.giving(**{name: made[node] for name, node in graph.results.items()})

    @staticmethod
    def _ends(node: Node, computed: set[Node]) -> list[Node]:
        gathers = in_order([node], computed)
        return [end for end in (node, *(s for g in gathers for s in g.sources)) if end in computed]

    def _slots_of(self, node: Any, sources: list[Integers]) -> Integers:
        if isinstance(node, nodes.Gather):
            return np.concatenate(sources)[node.indices]
        return self.slots.of(node.values)

    @staticmethod
    def _reading_slots(node: Node, sources: list[Any]) -> Node:
        if isinstance(node, nodes.MatVec):
            W, x, bias = sources
            return nodes.affine(x, W.values.reshape(node.size, -1), bias.values)
        return nodes.with_sources(node, sources)

    @cached_property
    def _derivation(self) -> Graph:
        theta = nodes.argument(self.size)
        ends = np.cumsum([0, *(node.size for node in self._parameters)])
        known: dict[Node, Node] = {
            node: theta[ends[i] : ends[i + 1]] for i, node in enumerate(self._parameters)
        }
        derived = nodes.concatenate(*self._derived)
        made = fill_in(known, in_order([derived], known), nodes.with_sources)
        return Graph([theta], derived=made[derived])

    @cached_property
    def _derivation_pulled_back(self) -> Graph:
        theta, derived = self._derivation.state, self._derivation.result
        weights = nodes.argument(derived.size, "direction")
        return Graph([theta, weights], gradient=vjp(derived, weights, [theta])[0])

    @cached_property
    def _derivation_along(self) -> Graph:
        return directional(self._derivation)

    def live_values(self, theta: Floats) -> list[Floats]:
        """What `slots.filled` takes."""
        return [theta, evaluate(self._derivation, theta)] if self._derived else [theta]

    def gradient(self, theta: Floats, by_slot: Floats) -> Floats:
        """By the parameters, from the gradient by the live slots."""
        direct = by_slot[: self.size]
        if not self._derived or not self.size:
            return direct
        return direct + evaluate(self._derivation_pulled_back, theta, by_slot[self.size :])

    def gradients(self, theta: Floats, by_slot: Floats) -> Floats:
        """The same for many rows."""
        direct = by_slot[..., : self.size]
        if not self._derived or not self.size:
            return direct
        slopes = evaluate(self._derivation_along, theta, np.eye(self.size))
        return direct + by_slot[..., self.size :] @ slopes.T
