"""A model some of whose parameters differ from member to member.

What follows from those parameters alone is worked out once. It joins the end of the graphs' input,
where the kernels keep it for each member.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._engine.tape import evaluate
from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph, fill_in, in_order
from .._validation import Floats, as_array, describe, refuse_shape
from .base import Continuous, Discrete, Dynamical
from .parameters import require_parameter
from .system import Parameters, bound


class _ByMember(Dynamical):
    def __init__(self, model: Dynamical, names: tuple[str, ...]) -> None:
        free = {k: nodes.argument(model.parameters[k].size, "input", f"own {k}") for k in names}
        p = Parameters(model._arrays(), free=free)
        x, u = model._graph_arguments()
        graphs = model._lowered(p), Graph([x, u], output=model._observed(p, x, u))
        equations, readout = (bound(graph, p.values) for graph in graphs)
        if unread := [k for k in names if free[k] not in {*equations.nodes, *readout.nodes}]:
            raise InputError(f"The parameter {unread[0]!r} of {model!r} cannot differ by member.")

        held = list(dict.fromkeys([*_fixed_parts(equations, free), *_fixed_parts(readout, free)]))
        self._set(_constants=Graph(list(free.values()), constants=nodes.concatenate(*held)))
        equations, readout = (_reading(graph, held) for graph in (equations, readout))
        self._set(**{"_transition" if isinstance(model, Discrete) else "_field": equations})
        self._set(_readout=None if readout.result is x else readout.without_unread_input())
        shared = ("dim", "x0", "_inputs", "_outputs", "_units", "_reads_time")
        self._set(_source=(model, names), **{name: getattr(model, name) for name in shared})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), vars(self)["_source"]


class _ODEByMember(_ByMember, Continuous):
    pass


class _DMMByMember(_ByMember, Discrete):
    pass


def _fixed_parts(graph: Graph, free: Mapping[str, nodes.Node]) -> list[nodes.Node]:
    """The last nodes that depend on the members' parameters, and on nothing that moves."""
    moving, own = graph.depending_on(*graph.arguments.values()), graph.depending_on(*free.values())
    read = [source for node in graph.nodes if node in moving for source in node.sources]
    return [node for node in (*read, *graph.results.values()) if node in own - moving]


def _reading(graph: Graph, held: list[nodes.Node]) -> Graph:
    ends = np.cumsum([0, graph.input.size, *(node.size for node in held)])
    longer = nodes.argument(int(ends[-1]), "input")
    known = {node: longer[ends[i] : ends[i + 1]] for i, node in enumerate([graph.input, *held])}
    made = fill_in(known, in_order(graph.results.values(), known), nodes.with_sources)
    arguments = [longer if a is graph.input else a for a in graph.arguments.values()]
    return Graph(arguments, **{name: made[node] for name, node in graph.results.items()})


def _as_rows(value: Any, name: str, shape: tuple[int, ...]) -> Floats:
    """A number for each member fills its array."""
    array = as_array(value, f"parameters[{name!r}]")
    if not array.ndim or not len(array) or array.shape[1:] not in ((), shape):
        wanted = "(batch,)" + f" or (batch, {', '.join(map(str, shape))})" * bool(shape)
        refuse_shape(f"parameters[{name!r}]", f"{wanted}, with a row for each member", array.shape)
    return np.broadcast_to(array.reshape(len(array), -1), (len(array), int(np.prod(shape))))


def by_member(model: Any, parameters: Any) -> tuple[Any, Floats | None]:
    """A model that the kernels can run, and its constants, with a row for each member."""
    if parameters is not None and not isinstance(parameters, Mapping):
        raise InputError(f"parameters must map names to values, got {describe(parameters)}.")
    if not parameters:
        return model, None
    rows = {}
    for name, value in parameters.items():
        require_parameter(name, model.parameters)
        rows[name] = _as_rows(value, name, model.parameters[name].shape)
    if len(batches := {len(array) for array in rows.values()} - {1}) > 1:
        raise InputError(f"parameters must have one batch, got {sorted(batches)}.")
    known, names = model._by_member, tuple(rows)
    if names not in known:
        known[names] = (_DMMByMember if isinstance(model, Discrete) else _ODEByMember)(model, names)
    return known[names], evaluate(known[names]._constants, *rows.values())
