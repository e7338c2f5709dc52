"""Recognise a step whose noise is additive and diagonal, which proofs and kernels prefer."""

import numpy as np

from .._validation import Integers
from . import nodes
from .autodiff import Tangent, total
from .entries import pruned
from .graph import Graph, fill_in
from .nodes import Node

# An entry is affine in the one deviate whose index it has, unless it has one of these.
_QUIET, _TANGLED = -1, -2


def _merged(deviates: Integers) -> Integers:
    """Of the terms along the first axis."""
    highest = deviates.max(axis=0, initial=_QUIET)
    is_alone = ((deviates == highest) | (deviates == _QUIET)).all(axis=0)
    return np.where(is_alone, highest, _TANGLED)


def _deviates(node: Node, sources: list[Integers]) -> Integers:
    if all((source == _QUIET).all() for source in sources):
        return np.full(node.size, _QUIET)
    if isinstance(node, nodes.Gather):
        return np.asarray(np.concatenate(sources)[node.indices])
    if isinstance(node, nodes.Affine):
        return _merged(np.where(node.weight.T != 0, sources[0][:, None], _QUIET))
    if isinstance(node, nodes.MatVec) and len(sources[1]) == 1 == node.size:
        is_plain = sources[0][0] == sources[2][0] == _QUIET
        return sources[1] if is_plain else np.full(1, _TANGLED)
    is_quiet = [bool((source == _QUIET).all()) for source in sources]
    is_scaling = any(is_quiet) if node.name == "multiply" else node.name == "divide" and is_quiet[1]
    if is_scaling or node.name in ("add", "subtract"):
        return _merged(np.array(sources))
    return np.full(node.size, _TANGLED)


def _scaled(node: Node, place: int, part: Tangent) -> Tangent:
    """The node, a product or a quotient, with `part` for its noisy source."""
    if part is None:
        return None
    if node.name == "multiply" and isinstance(part, nodes.Constant) and (part.values == 1).all():
        return node.sources[1 - place]
    if node.name == "multiply" and isinstance(part, nodes.Constant):
        return part * node.sources[1 - place]
    return nodes.with_sources(node, [*node.sources[:place], part, *node.sources[place + 1 :]])


def _gathered(node: nodes.Gather, parts: list[Tangent]) -> Tangent:
    if not any(parts):
        return None
    filled = [part or source.like(0) for part, source in zip(parts, node.sources, strict=True)]
    known = [part.values for part in filled if isinstance(part, nodes.Constant)]
    if len(known) == len(filled):
        return nodes.constant(np.concatenate(known)[node.indices])
    return nodes.with_sources(node, filled)


def _mean_and_slope(node: Node, pairs: list[tuple[Tangent, Tangent]]) -> tuple[Tangent, Tangent]:
    """Its value without noise, and what deviates of 1 add. None stands for zero."""
    means, slopes = [mean for mean, _ in pairs], [slope for _, slope in pairs]
    match node:
        case nodes.Gather():
            return _gathered(node, means), _gathered(node, slopes)
        case nodes.Affine(sources=(x,)):
            mean = nodes.with_sources(node, [means[0]]) if means[0] else nodes.constant(node.bias)
            return mean, nodes.affine(slopes[0] or x.like(0), node.weight)
        case nodes.MatVec(sources=(W, x, bias)):
            return nodes.matvec(W, means[1], bias) if means[1] else bias, W * (slopes[1] or 0)
        case nodes.Map(name="add"):
            return total(means), total(slopes)
        case nodes.Map(name="subtract"):
            first, second = (a - b if a and b else a or (b and -b) for a, b in (means, slopes))
            return first, second
    place = 0 if slopes[0] else 1
    return _scaled(node, place, means[place]), _scaled(node, place, slopes[place])


def _if_additive(step: Graph, labels: Integers) -> dict[Node, Integers] | None:
    """Each node's deviates, where the noise has these labels."""
    deviates = fill_in({step.arguments["noise"]: labels}, step.nodes, _deviates)
    own = deviates[step.result][deviates[step.result] != _QUIET]
    is_tangled = any((found == _TANGLED).any() for found in deviates.values())
    return None if is_tangled or len(np.unique(own)) < len(own) else deviates


def additive_deviates(step: Graph) -> Integers:
    """Some that are additive and diagonal together, while the others are held."""
    labels = np.full(step.arguments["noise"].size, _QUIET)
    for deviate in range(len(labels)):
        labels[deviate] = deviate
        labels[deviate] = deviate if _if_additive(step, labels) else _QUIET
    return np.flatnonzero(labels != _QUIET)


def additive_if_possible(step: Graph) -> Graph:
    """From a graph of the state, the input and the "noise" that gives the "next" state.

    If each state has at most one deviate, as a term, and shares it with no other, the result has a
    "mean" and a "std" instead.
    """
    noise = step.arguments["noise"]
    if not (deviates := _if_additive(step, np.arange(noise.size))):
        return step
    known: dict[Node, tuple[Tangent, Tangent]] = {
        noise: (None, noise.like(1) if noise.size else None)
    }

    def rule(node: Node, pairs: list[tuple[Tangent, Tangent]]) -> tuple[Tangent, Tangent]:
        means = [mean or s.like(0) for (mean, _), s in zip(pairs, node.sources, strict=True)]
        at_zero = nodes.with_sources(node, means)
        if (deviates[node] != _QUIET).any():
            return _mean_and_slope(at_zero, pairs)
        return at_zero, None

    mean, std = fill_in(known, step.nodes, rule)[step.result]
    zeros = step.result.like(0)
    return pruned(Graph([step.state, step.input], mean=mean or zeros, std=std or zeros))


def drawing(transition: Graph) -> Graph:
    """The other way round: any transition as a step that reads its "noise"."""
    if "noise" in transition.arguments:
        return transition
    mean, std = transition.results.values()
    noise = nodes.argument(std.size, "noise")
    return Graph([transition.state, transition.input, noise], next=std * noise + mean)


def with_noise_in_input(step: Graph) -> Graph:
    """As a formula and a recursion read it: after the input and any time."""
    x, u, noise = step.arguments.values()
    if not noise.size:
        return Graph([x, u], value=step.result)
    row = nodes.argument(u.size + noise.size, "input")
    return Graph([x, row], value=step(input=row[: u.size], noise=row[u.size :]))


def without_noise(transition: Graph) -> Graph:
    """A "mean" and a "std" of zero. Where noise is not additive, that is the step at zero noise."""
    noise = transition.arguments.get("noise")
    mean = transition.results["mean"] if noise is None else transition(noise=noise.like(0))
    return Graph([transition.state, transition.input], mean=mean, std=mean.like(0))


def is_affine_in(graph: Graph, *arguments: Node) -> bool:
    """Whether its results are, while all else is held."""

    def degree(node: Node, of_sources: list[int]) -> int:
        if isinstance(node, nodes.Affine) and not abs(node.weight).max():
            return 0
        if node.name == "multiply" or (node.name == "divide" and not of_sources[1]):
            return min(sum(of_sources), 2)
        is_linear = node.name in ("affine", "gather", "add", "subtract", "identity")
        return min(max(of_sources, default=0) * (1 if is_linear else 2), 2)

    return fill_in(dict.fromkeys(arguments, 1), graph.nodes, degree)[graph.result] < 2
