"""A model's field under each letter, and its output, as one graph of few kinds of operation."""

from functools import cached_property

from ..._graph import nodes
from ..._graph.functions import Function
from ..._graph.graph import Graph
from ..._graph.jets import Slopes, expanded, slopes_of, spelt_out, with_slopes
from ..._graph.nodes import Node
from ..._validation import Floats


def _exact_form(node: Node, sources: list[Node]) -> Node:
    """A function that is affine is spelt out too."""
    if not isinstance(node, nodes.Map):
        return expanded(node, sources)
    function = node.function
    if len(function.P) == 1:
        start = node.like(function.at_zero)
        return function.P[0] * sources[0] + start if function.P[0] else start
    return function.exact_form(*sources) if function.exact_form else expanded(node, sources)


def _chosen(node: Node, sources: list[Node]) -> Node:
    match node, sources:
        case nodes.Select(), [nodes.Constant(values=letter), *options]:
            return options[int(letter[0])]
    return nodes.with_sources(node, sources)


class LetterSystem:
    """It has constants, affine maps, which may be sparse, sums, products, gathers and functions.

    With None for `letters`, there is one field, and it reads any `input`. Whatever does not depend
    on the letter is made once.
    """

    def __init__(self, field: Graph, readout: Graph | None, letters: Floats | None) -> None:
        field, self.state, self.dim = field.rewritten(_exact_form), field.state, field.state.size
        self.input = field.input if letters is None else nodes.argument(0, "input")
        inputs: list[Node] = [self.input] if letters is None else [*map(nodes.constant, letters)]
        self.fields = [field.interpret(_chosen, input=input) for input in inputs]
        self.output = readout.rewritten(_exact_form)(state=self.state) if readout else self.state
        self.graph = Graph(
            [self.state, self.input], all=nodes.concatenate(*self.fields, self.output)
        )

    @cached_property
    def slopes(self) -> Slopes:
        """For every function, of the graph or of a slope."""
        return spelt_out(slopes_of(self.graph, self.graph.depending_on(self.state, self.input)))

    @cached_property
    def with_slopes(self) -> Graph:
        return with_slopes(self.graph, self.slopes)

    @cached_property
    def functions(self) -> dict[Node, Function]:
        return {node: node.function for node in self.with_slopes.maps}

    def is_affine(self, result: Node) -> bool:
        """Whether, by its form, a node is affine in the state, with slopes that are constant."""
        graph = self.graph.giving(result=result)
        varying, moving = graph.depending_on(self.state), graph.depending_on(self.state, self.input)
        return not any(
            node in self.functions or (node.name == "multiply" and moving.issuperset(node.sources))
            for node in varying
        )
