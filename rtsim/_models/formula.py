"""A function of any shape, which holds only its graph. docs/files.md defines its steps."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._errors import InputError
from .._graph import nodes
from .._graph.activations import Activation
from .._graph.functions import ACTIVATIONS, FUNCTIONS
from .._graph.graph import Graph
from .._graph.nodes import Node
from .._results import counted
from .._validation import (
    Floats,
    as_array,
    as_count,
    as_list,
    as_shaped,
    describe,
    frozen,
    require_within,
)
from .function import SHALLOWER, Function
from .parameters import Arrays
from .system import Parameters

Step = tuple[Any, ...]
MOST_STEPS = 100_000
_PAIRWISE = ("add", "subtract", "multiply")
# The names that an "activate" step may have, and their rows in the table.
_ACTIVATED = {name: name for name in (*ACTIVATIONS, "normal_cdf")} | {"log": "floored_log"}
_STORED_AS = {row: name for name, row in _ACTIVATED.items()}


def _node_of(step: Step, earlier: list[Node], parameters: dict[str, Floats]) -> Node:
    """The kernels do no bounds checks, so every size and index is checked here."""
    name, numbers, *settings = step
    sources = [earlier[as_count(i, "a step's source", 0, len(earlier) - 1)] for i in numbers]
    is_even = len({source.size for source in sources}) == 1
    match name, sources, settings:
        case "constant", [], [values]:
            values = as_array(values, "a constant", finite=False)
            if values.ndim == 1 and not np.isnan(values).any():
                return nodes.constant(values)
        case "parameter", [], [str(key), values] if key not in parameters:
            parameters[key] = as_array(values, f"the parameter {key!r}")
            return nodes.argument(parameters[key].size, "parameter", key)
        case "affine", [x], [weight, bias]:
            weight = as_shaped(weight, "a weight", "out", x.size)
            return nodes.affine(x, weight, as_shaped(bias, "a bias", len(weight)))
        case "matvec", [W, x, bias], [] if W.size == x.size * bias.size > 0:
            return nodes.MatVec(bias.size, (W, x, bias))
        case "activate", [x], [which] if isinstance(which, Activation) or which in _ACTIVATED:
            return x.map(which if isinstance(which, Activation) else _ACTIVATED[which])
        case "map", [x, *others], [which] if is_even and which in FUNCTIONS:
            if len(sources) == FUNCTIONS[which].arity:
                return x.map(which, *others)
        case "softmax", [x], []:
            return nodes.softmax(x)
        case "gather", _, [indices]:
            places = as_shaped(indices, "a gather's indices", "size")
            if np.isin(places, np.arange(sum(source.size for source in sources))).all():
                return nodes.gather(sources, frozen(places.astype(np.int64)))
        case _, [a, b], [] if name in _PAIRWISE and is_even:
            return a.map(name, b)
    raise InputError(f"steps has {describe(name)} with sources or settings that do not fit it.")


def _step_of(node: Node, parameters: Arrays) -> Step:
    """Its name and its settings."""
    match node:
        case nodes.Constant():
            return "constant", node.values
        case nodes.Argument(role="parameter"):
            return "parameter", node.key, parameters[node.key]
        case nodes.Affine():
            return "affine", node.weight, node.bias
        case nodes.Gather():
            return "gather", node.indices
        case nodes.Map() if node.function.custom or node.name in _STORED_AS:
            return "activate", node.function.custom or _STORED_AS[node.name]
        case nodes.Map() if node.name not in _PAIRWISE:
            return "map", node.name
        case nodes.Map() | nodes.MatVec() | nodes.Softmax():
            return (node.name,)
    raise InputError(f"The operation {node.name!r} cannot be stored in a formula.")


def _without_slopes(node: Node, sources: list[Node]) -> Node:
    node = nodes.with_sources(node, sources)
    return node.decomposed if isinstance(node, nodes.PolynomialSlope) else node


def _steps_of(graph: Graph, parameters: Arrays) -> tuple[Step, ...]:
    numbers, steps = dict[Node, int]({graph.state: 0, graph.input: 1}), []
    for node in graph.nodes:
        if node not in numbers:
            name, *settings = _step_of(node, parameters)
            steps.append((name, tuple(numbers[source] for source in node.sources), *settings))
            numbers[node] = len(numbers)
    return tuple(steps)


class Formula(Function):
    """It reads two vectors of the given `sizes`, and gives the value of the last of its `steps`.

    Its parameters are those that its steps name, or without any, its weights and biases.
    """

    sizes: tuple[int, int]
    steps: tuple[Step, ...]
    _of_steps: Graph

    def __init__(self, sizes: Sequence[int], steps: Sequence[Step]) -> None:
        first, second = as_list(sizes, "sizes", "the arguments' sizes", 2)
        sizes = as_count(first, "sizes[0]", 1, 2**24), as_count(second, "sizes[1]", 0, 2**24)
        arguments = nodes.argument(sizes[0]), nodes.argument(sizes[1], "input")
        made, named = list[Node](arguments), dict[str, Floats]()
        steps = as_list(steps, "steps", "operations")
        require_within(len(steps), MOST_STEPS, "The graph has {} operations", SHALLOWER)
        for step in steps:
            made.append(_node_of(step, made, named))
            if not made[-1].size:
                raise InputError("steps has an operation without any value.")
        graph = Graph(arguments, value=made[-1])
        self._keep(sizes=sizes, steps=_steps_of(graph, named))
        self._set(_of_steps=graph, _sizes=sizes, dim=sum(sizes), _inputs=sum(sizes))
        self._set(_outputs=graph.result.size)

    @staticmethod
    def of(graph: Graph, parameters: Arrays | None = None) -> "Formula":
        if any(isinstance(node, nodes.PolynomialSlope) for node in graph.nodes):
            graph = graph.rewritten(_without_slopes)
        if graph.result in (graph.state, graph.input):
            graph = graph.giving(value=nodes.concatenate(graph.result))
        return Formula((graph.state.size, graph.input.size), _steps_of(graph, parameters or {}))

    @cached_property
    def _places(self) -> dict[str, tuple[int, int]]:
        """The step that holds each parameter, and its place in that."""
        steps = list(enumerate(self.steps))
        layers = enumerate(i for i, step in steps if step[0] == "affine")
        return {step[2]: (i, 3) for i, step in steps if step[0] == "parameter"} or {
            f"{kind}.{k}": (i, j) for k, i in layers for kind, j in (("weights", 2), ("biases", 3))
        }

    def _arrays(self, of_model: Any = None) -> dict[str, Floats]:
        return {name: self.steps[i][j] for name, (i, j) in self._places.items()}

    def _with_arrays(self, changes: Arrays) -> Self:
        steps = list(map(list, self.steps))
        for name, (i, j) in self._places.items():
            steps[i][j] = changes.get(name, steps[i][j])
        return self.replace(steps=steps)

    def _value(self, p: Parameters, x: Node, u: Node) -> Node:
        layers, is_named = itertools.count(), any(step[0] == "parameter" for step in self.steps)

        def rule(node: Node, sources: list[Node]) -> Node:
            if isinstance(node, nodes.Affine) and not is_named:
                k = next(layers)
                return nodes.matvec(p[f"weights.{k}"], sources[0], p[f"biases.{k}"])
            if isinstance(node, nodes.Argument):
                return p[node.key]
            return nodes.with_sources(node, sources)

        return self._of_steps.interpret(rule, state=x, input=u)

    def _details(self) -> list[str]:
        return [
            f"{self.dim} to {counted(self._outputs, 'value')}",
            counted(len(self.steps), "step"),
        ]
