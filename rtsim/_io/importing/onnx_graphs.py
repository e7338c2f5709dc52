"""Follow symbols through an ONNX graph.

The specification's own evaluator supplies every shape and constant, moves values about, and is
the source that the import is checked against.
"""

import re
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from onnx.reference import ReferenceEvaluator

from ..._errors import InputError
from ..._validation import Floats, require_memory
from .argument_roles import input_among, is_state_name, is_step, order_of
from .onnx_operators import FLOATS, MOVES, rules_for
from .onnx_recurrent import EVALUATED, INITIAL_STATES, OPERATORS, expose_states
from .trace import Symbols, Trace, Unsupported, Value

_DOMAINS = ("", "ai.onnx")
_OLDEST_OPSET = 7
# At which a graph that reads the time is checked.
TIME = 0.5
# The evaluator is wrong on some older operators, such as batch norm, so those are converted.
_TRUSTED_OPSET = 15


def _refusal(node: Any, index: int, cause: str) -> str:
    return (
        f"its operator {node.op_type}, at node {index} ({node.name or node.output[0]!r}), {cause}."
    )


def _values_read(node: Any) -> list[str]:
    """Of other inputs, only the shape or the type counts."""
    return list(node.input)[: {"Shape": 0, "Size": 0, "CastLike": 1}.get(node.op_type)]


def _converted(model: Any) -> Any:
    """The converter would write an old Clip's bounds as float32, whatever it clips."""
    bounds: dict[str, dict[str, float]] = {}
    for node in model.graph.node:
        if node.op_type == "Clip" and node.attribute:
            bounds[node.output[0]] = {entry.name: entry.f for entry in node.attribute}
            node.ClearField("attribute")
    model, nodes = onnx.version_converter.convert_version(model, _TRUSTED_OPSET), []
    for node in model.graph.node:
        if node.op_type == "Clip" and (given := bounds.get(result := node.output[0])):
            node.input[1:] = [f"{result}'s {end}" * (end in given) for end in ("min", "max")]
            for end, value in given.items():
                name, make = f"{result}'s {end}", onnx.helper.make_node
                nodes.append(make("Constant", [], [f"{name}32"], value_float=value))
                nodes.append(make("CastLike", [f"{name}32", node.input[0]], [name]))
        nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model


def _depending_on(graph: Any, arguments: set[str]) -> set[str]:
    varying = set(arguments)
    for node in graph.node:
        varying.update(() if varying.isdisjoint(_values_read(node)) else filter(None, node.output))
    return varying


def _require_supported(graph: Any, varying: set[str]) -> None:
    """Nothing is evaluated before this: a loop might never end."""
    supported = rules_for(Trace(1, 0), False).keys() | MOVES
    for index, node in enumerate(graph.node):
        has_body = any(attribute.type == attribute.GRAPH for attribute in node.attribute)
        is_random = node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        is_varying = not varying.isdisjoint(_values_read(node))
        is_unknown = node.domain not in _DOMAINS or (is_varying and node.op_type not in supported)
        if has_body or is_random or is_unknown:
            raise InputError(_refusal(node, index, "is not supported"))


def _arguments_of(graph: Any) -> list[Any]:
    stored = {tensor.name for tensor in graph.initializer}
    return [argument for argument in graph.input if argument.name not in stored]


class Source:
    """An ONNX model that takes x, x and u, or these after a time t.

    A cell's state may be several tensors. Its results are then the outputs that have their shapes.
    """

    # A letter for each of its arguments.
    _roles: str
    # The places among the outputs of a cell's next state.
    _next: list[int] | None = None
    # The start that a recurrent operator gave itself, if it did.
    x0: Floats | None = None

    def __init__(self, model: Any, kind: str | None, state_argument: Any) -> None:
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        opset = next((entry.version for entry in model.opset_import if entry.domain in _DOMAINS), 0)
        if opset < _OLDEST_OPSET:
            raise InputError(f"it is truncated, or its opset of {opset} is below {_OLDEST_OPSET}.")
        given = {argument.name for argument in _arguments_of(model.graph)}
        _require_supported(model.graph, _depending_on(model.graph, given))
        onnx.checker.check_model(model)
        if opset < _TRUSTED_OPSET:
            model = _converted(model)
        self._model, self._opsets = model, {"": max(opset, _TRUSTED_OPSET)}
        self.is_recurrent = any(node.op_type in OPERATORS for node in model.graph.node)
        starts = expose_states(model.graph, _depending_on(model.graph, given))
        self._read_arguments()
        self._evaluator = ReferenceEvaluator(model, new_ops=EVALUATED)
        if self.is_recurrent:
            self._take_states_of_operators(starts)
        elif kind == "map" and self._is_unrolled_stack():
            self.is_recurrent = True
            self._assign("ux")
            self._match_outputs()
        elif len(self._roles.lstrip("t")) > 2:
            self._take_states_of_cell()
        elif self._roles.endswith("xu"):
            self._tell_state_from_input(kind, state_argument)

    def _assign(self, order: str) -> None:
        self._roles = self._roles[: -len(order)] + order
        self._states = [s for role, s in zip(self._roles, self._shapes, strict=True) if role == "x"]
        inputs = self._shapes[self._roles.index("u")] if "u" in order else None
        self._rows = int(np.prod(((self.is_recurrent and inputs) or self._states[0])[:-1]))
        self._sizes = [int(np.prod(shape)) // self._rows for shape in self._states]
        self.widths = sum(self._sizes), inputs[-1] if inputs else 0

    def _match_outputs(self) -> bool:
        """Whether each of the state's tensors has one of its shape; the last ones are taken."""
        self._next = None
        shapes = list(map(np.shape, self._evaluated(*(np.full(n, 0.5) for n in self.widths))))
        places: list[int] = []
        for shape in reversed(self._states):
            earlier = range(places[0] if places else len(shapes))
            places[:0] = [place for place in earlier if shapes[place] == shape][-1:]
        self._next = places
        return len(places) == len(self._states)

    def _take_states_of_operators(self, starts: list[str]) -> None:
        graph = self._model.graph
        initial = {n.input[i] for n in graph.node for i in INITIAL_STATES.get(n.op_type, ())}
        reach = (_depending_on(graph, {argument.name}) for argument in self._arguments)
        order = "".join("x" if initial & names else "u" for names in reach)
        if order.count("u") > 1:
            raise InputError("it must take one input beside the states of its recurrent operators.")
        self._roles = order
        self._assign(order)
        batches = [shape[:2] if len(shape) == 3 else shape[:1] for shape in self._states]
        if not all(self._rows in batch for batch in batches) or self._has_long_sequences():
            raise InputError("export it for one step: a sequence of length 1, in a batch of 1.")
        if not self._match_outputs():
            raise InputError("it must return the next value of each state that it takes.")
        if len(starts) == len(self._states):
            known = self._evaluated(*map(np.zeros, self.widths), intermediate=True)
            pairs = zip(starts, self._sizes, strict=True)
            self.x0 = np.hstack([np.ravel(known[s]) if s else np.zeros(n) for s, n in pairs])

    def _is_unrolled_stack(self) -> bool:
        """torch's newer exporter writes an `nn.RNN` out. It gives its output, and then its h."""
        if self._roles != "xu" or set(map(len, self._shapes)) != {3}:
            return False
        (u, h), zeros = self._shapes, map(np.zeros, self._shapes, self._dtypes)
        feeds = dict(zip((argument.name for argument in self._arguments), zeros, strict=True))
        shapes = list(map(np.shape, self._evaluator.run(None, feeds)))
        return u[:2] == (1, 1) and shapes == [(1, 1, h[2]), h]

    def _has_long_sequences(self) -> bool:
        known = self._evaluated(*map(np.zeros, self.widths), intermediate=True)
        return any(
            known[node.input[0]].shape[sum(a.i for a in node.attribute if a.name == "layout")] > 1
            for node in self._model.graph.node
            if node.op_type in OPERATORS
        )

    def _take_states_of_cell(self) -> None:
        def fits(order: str) -> bool:
            self._assign(order.replace("s", "x"))
            return self._match_outputs()

        names = [
            a.name for a, role in zip(self._arguments, self._roles, strict=True) if role != "t"
        ]
        if not fits(input_among(names, fits)):
            raise InputError(
                f"it takes {names}, so it must return a tensor like each of them but the input, "
                "which comes first or last."
            )

    def _tell_state_from_input(self, kind: str | None, chosen: Any) -> None:
        def fits(order: str) -> bool:
            self._assign(order)
            return is_step(self.output_sizes(), self.widths[0], kind)

        names = [argument.name for argument in self._arguments[-2:]]
        # torch's older exporter names a tensor "input" once any layer has read it.
        is_made_up = any(name.startswith("onnx::") for name in names) or all(
            re.fullmatch(r"input([._]?\d+)?", name) for name in names
        )
        by_names = not is_made_up or any(map(is_state_name, names))
        self._assign(order_of(names, chosen, fits, by_names))

    def _read_arguments(self) -> None:
        self._arguments = _arguments_of(self._model.graph)
        types = [argument.type.tensor_type for argument in self._arguments]
        names = [argument.name for argument in self._arguments]
        self._shapes = [
            tuple(max(size.dim_value, 1) for size in tensor.shape.dim) for tensor in types
        ]
        has_time = len(names) > 1 and (names[0] in ("t", "time") or not self._shapes[0])
        order = names[has_time:]
        self._roles = "t" * has_time + ("xu" if len(order) == 2 else "x" * len(order))
        if not names or not all(tensor.elem_type in FLOATS for tensor in types):
            raise InputError(f"it must take x, or x and u, as floats; it takes {names}.")
        for name, tensor in zip(order, types[has_time:], strict=True):
            if not tensor.shape.dim or not tensor.shape.dim[-1].dim_value:
                raise InputError(f"the last axis of its input {name!r} must have a fixed size.")
        require_memory(
            1000 * sum(int(np.prod(s, dtype=float)) for s in self._shapes),
            "Its inputs",
            "export it with a small batch",
        )
        self._dtypes = [onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) for tensor in types]
        self._assign(self._roles[has_time:])
        self.tolerance = max(
            1e-6, 3 * max(float(np.spacing(dtype.type(1))) for dtype in self._dtypes) ** 0.5
        )

    def _feeds(self, x: Any, u: Any, t: Any) -> dict[str, Any]:
        """Members fill the leading axes, of which there may be a fixed number."""
        members = np.resize(x, (self._rows, self.widths[0]))
        parts, feeds = iter(np.hsplit(members, np.cumsum(self._sizes)[:-1])), {}
        for argument, role, shape in zip(self._arguments, self._roles, self._shapes, strict=True):
            value = next(parts) if role == "x" else u if role == "u" else t
            if role == "x" and self._has_layers_first(shape):
                value = value.reshape(self._rows, shape[0], -1).swapaxes(0, 1)
            feeds[argument.name] = np.resize(value, shape)
        return feeds

    def _has_layers_first(self, shape: tuple[int, ...]) -> bool:
        """As a recurrent operator's state has, with the members on the second axis."""
        return self.is_recurrent and len(shape) == 3 and shape[1] == self._rows

    def _results(self, outputs: list[Any]) -> list[Any]:
        """Each with a row for each member."""
        if self._next is None:
            return list(map(self._of_members, outputs))
        parts = (outputs[place] for place in self._next)
        in_order = (p.swapaxes(0, 1) if self._has_layers_first(p.shape) else p for p in parts)
        return [part.reshape(self._rows, -1) for part in in_order]

    def _evaluated(self, x: Floats, u: Floats, **options: Any) -> Any:
        feeds = zip(self._feeds(x, u, TIME).items(), self._dtypes, strict=True)
        with np.errstate(all="ignore"):
            return self._evaluator.run(
                None, {k: v.astype(dtype) for (k, v), dtype in feeds}, **options
            )

    def _of_members(self, result: Any) -> Any:
        """A row for each member; a scale may be shared."""
        is_vector = np.shape(result) == (self._rows,) != (self.widths[0],)
        is_batch = is_vector or np.prod(np.shape(result)[:-1]) % self._rows == 0
        rows = self._rows if is_batch else 1
        return np.broadcast_to(
            np.reshape(result, (rows, -1)), (self._rows, np.size(result) // rows)
        )

    def output_sizes(self) -> list[int]:
        results = self._evaluated(np.full(self.widths[0], 0.5), np.full(self.widths[1], 0.5))
        return [result.shape[1] for result in self._results(results)]

    def __call__(self, x: Floats, u: Floats) -> Floats:
        x, u = (np.hstack([x, u]), u[:, :0]) if not self.widths[1] else (x, u)
        found = []
        for first in range(0, len(x), self._rows):
            chunk = slice(first, first + self._rows)
            parts = self._results(self._evaluated(x[chunk], u[chunk]))
            if len(parts) == 2 and parts[1].shape[1] == 1 and self._next is None:
                parts[1] = np.broadcast_to(parts[1], parts[0].shape)
            found.append(np.hstack(parts).astype(float))
        return np.vstack(found)[: len(x)]

    def traced(self, states: int, bounded_norms: bool) -> tuple[list[Symbols], Symbols | None]:
        """Its results, and what else a cell returns that is not simply part of those.

        Where it takes one vector, that is ``concat(x, u)``.
        """
        trace = Trace(states, sum(self.widths) - states)
        x, u = trace.numbers(trace.state), trace.numbers(trace.input)
        feeds = self._feeds(x if self.widths[1] else np.r_[x, u], u, trace.numbers(trace.time))
        known = self._evaluated(
            np.full(self.widths[0], 0.5), np.full(self.widths[1], 0.5), intermediate=True
        )
        values: dict[str, Any] = {name: Symbols(trace, numbers) for name, numbers in feeds.items()}

        def value(name: str) -> Value:
            operand = values[name] if name in values else known.get(name) if name else None
            is_float = isinstance(operand, np.ndarray | np.generic) and operand.dtype.kind in "fV"
            return np.asarray(operand, np.float64) if is_float else operand

        rules = rules_for(trace, bounded_norms)
        for index, node in enumerate(self._model.graph.node):
            if node.op_type == "Dropout" and np.any(known.get((*node.input, "", "")[2] or None)):
                raise InputError(_refusal(node, index, "is in training mode"))
            if not values.keys() & set(_values_read(node)):
                continue
            try:
                found = self._apply(node, list(map(value, node.input)), rules, trace)
            except Unsupported as error:
                raise InputError(_refusal(node, index, str(error))) from None
            for place, name in enumerate(node.output):
                cause = _refusal(node, index, f"is not supported for its output {place}")
                made = (
                    found[place]
                    if place < len(found)
                    else trace.opaque(np.shape(known.get(name)), cause)
                )
                values |= {name: trace.symbols(made)} if name else {}
        outputs = [trace.symbols(value(output.name)).numbers for output in self._model.graph.output]
        results = [Symbols(trace, rows[0]) for rows in self._results(outputs)]
        others = [
            o for i, o in enumerate(outputs) if self._next is not None and i not in self._next
        ]
        taken = np.concatenate([result.numbers for result in results])
        rest = [own for o in others if not np.isin(own := self._of_members(o)[0], taken).all()]
        return results, Symbols(trace, np.concatenate(rest)) if rest else None

    def _apply(self, node: Any, operands: list[Value], rules: Any, trace: Trace) -> list[Value]:
        attributes = {
            entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute
        }
        if node.op_type in MOVES:
            if (reduction := attributes.get("reduction", b"none")) != b"none":
                raise Unsupported(f"is not supported with the reduction {reduction.decode()!r}")
            data = (0, 2) if node.op_type == "ScatterND" else (0,)
            places = enumerate(zip(node.input, operands, strict=True))
            feeds = {
                name: trace.symbols(operand).numbers if i in data else operand
                for i, (name, operand) in places
            }
            moved: Any = ReferenceEvaluator(node, opsets=self._opsets).run(None, feeds)
            return [Symbols(trace, numbers) for numbers in moved]
        found = rules[node.op_type](*operands, **attributes)
        return list(found) if isinstance(found, tuple) else [found]
