"""A function of any shape, which holds only its graph. docs/files.md defines its steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import InputError
from .._graph import nodes
from .._graph.activations import KERNELS, Activation
from .._graph.nodes import Graph, Node
from .._results import counted
from .._validation import as_count, as_list, as_shaped, describe, frozen, require_within
from .function import SHALLOWER, Function

Step = tuple[Any, ...]
MOST_STEPS = 100_000
_PAIRWISE = {"add": nodes.add, "subtract": nodes.subtract, "multiply": nodes.multiply}


def _node_of(step: Step, earlier: list[Node]) -> Node:
    """The kernels trust a graph, so every size and index is checked here."""
    name, numbers, *settings = step
    sources = [earlier[as_count(i, "a step's source", 0, len(earlier) - 1)] for i in numbers]
    match name, sources, settings:
        case "constant", [], [values]:
            return nodes.constant(as_shaped(values, "a constant", "size"))
        case "affine", [x], [weight, bias]:
            weight = as_shaped(weight, "a weight", "out", x.size)
            return nodes.affine(x, weight, as_shaped(bias, "a bias", len(weight)))
        case "activate", [x], [which] if isinstance(
            which, Activation
        ) or which in KERNELS.keys() - {"step"}:
            return nodes.activate(x, which)
        case "gather", _, [indices]:
            places = as_shaped(indices, "a gather's indices", "size")
            if np.isin(places, np.arange(sum(source.size for source in sources))).all():
                return nodes.gather(sources, frozen(places.astype(np.int64)))
        case _, [a, b], [] if name in _PAIRWISE and a.size == b.size:
            return _PAIRWISE[name](a, b)
    raise InputError(f"steps has {describe(name)} with sources or settings that do not fit it.")


def _steps_of(graph: Graph) -> tuple[Step, ...]:
    numbers, steps = {graph.state: 0, graph.input: 1}, []
    for node in graph.nodes:
        step: Step
        match node:
            case nodes.Input():
                continue
            case nodes.Constant():
                step = "constant", node.values
            case nodes.Affine():
                step = "affine", node.weight, node.bias
            case nodes.Activate():
                step = "activate", node.activation
            case nodes.Gather():
                step = "gather", node.indices
            case nodes.Sum():
                step = ("add" if node.sign > 0 else "subtract",)
            case _:
                step = ("multiply",)
        steps.append((step[0], tuple(numbers[source] for source in node.sources), *step[1:]))
        numbers[node] = len(numbers)
    return tuple(steps)


class Formula(Function):
    """It reads two vectors of the given `sizes`, and gives the value of the last of its `steps`."""

    sizes: tuple[int, int]
    steps: tuple[Step, ...]

    def __init__(self, sizes: Sequence[int], steps: Sequence[Step]) -> None:
        first, second = as_list(sizes, "sizes", "the arguments' sizes", 2)
        sizes = as_count(first, "sizes[0]", 1, 2**24), as_count(second, "sizes[1]", 0, 2**24)
        made = list(map(nodes.argument, sizes))
        steps = as_list(steps, "steps", "operations")
        require_within(len(steps), MOST_STEPS, "The graph has {} operations", SHALLOWER)
        for step in steps:
            made.append(_node_of(step, made))
            if not made[-1].size:
                raise InputError("steps has an operation without any value.")
        graph = Graph(made[0], made[1], made[-1])
        self._keep(sizes=sizes, steps=_steps_of(graph))
        self._set(_graph=graph, dim=sum(sizes), _inputs=sum(sizes), _outputs=graph.result.size)

    @staticmethod
    def of(graph: Graph) -> "Formula":
        if isinstance(graph.result, nodes.Input):
            graph = Graph(graph.state, graph.input, nodes.concatenate(graph.result))
        return Formula((graph.state.size, graph.input.size), _steps_of(graph))

    def _details(self) -> list[str]:
        return [
            f"{self.dim} to {counted(self._outputs, 'value')}",
            counted(len(self.steps), "step"),
        ]
