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
from .argument_roles import is_state_name, is_step, order_of
from .onnx_operators import FLOATS, MOVES, rules_for
from .trace import Symbols, Trace, Unsupported, Value

_DOMAINS = ("", "ai.onnx")
_OLDEST_OPSET = 7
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


def _require_supported(graph: Any, arguments: set[str]) -> None:
    """Nothing is evaluated before this: a loop might never end."""
    supported = rules_for(Trace(1, 0), False).keys() | MOVES
    varying = set(arguments)
    for index, node in enumerate(graph.node):
        has_body = any(attribute.type == attribute.GRAPH for attribute in node.attribute)
        is_random = node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        is_varying = not varying.isdisjoint(_values_read(node))
        is_unknown = node.domain not in _DOMAINS or (is_varying and node.op_type not in supported)
        if has_body or is_random or is_unknown:
            raise InputError(_refusal(node, index, "is not supported"))
        varying.update(node.output if is_varying else ())


class Source:
    """An ONNX model that takes x, x and u, or these after a time t."""

    # A letter for each of its arguments.
    _roles: str

    def __init__(self, model: Any, kind: str | None, state_argument: Any) -> None:
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        opset = next((entry.version for entry in model.opset_import if entry.domain in _DOMAINS), 0)
        if opset < _OLDEST_OPSET:
            raise InputError(f"it is truncated, or its opset of {opset} is below {_OLDEST_OPSET}.")
        stored = {tensor.name for tensor in model.graph.initializer}
        self._arguments = [
            argument for argument in model.graph.input if argument.name not in stored
        ]
        _require_supported(model.graph, {argument.name for argument in self._arguments})
        onnx.checker.check_model(model)
        if opset < _TRUSTED_OPSET:
            model = _converted(model)
        self._model, self._opsets = model, {"": max(opset, _TRUSTED_OPSET)}
        self._read_arguments()
        self._evaluator = ReferenceEvaluator(model)
        if self._roles.endswith("xu"):
            self._tell_state_from_input(kind, state_argument)

    def _assign(self, order: str) -> None:
        self._roles = self._roles[: -len(order)] + order
        shapes = dict(zip(self._roles, self._shapes, strict=True))
        self.widths = shapes["x"][-1], shapes.get("u", (0,))[-1]
        self._rows = int(np.prod(shapes["x"][:-1]))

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
        types = [argument.type.tensor_type for argument in self._arguments]
        names = [argument.name for argument in self._arguments]
        self._shapes = [
            tuple(max(size.dim_value, 1) for size in tensor.shape.dim) for tensor in types
        ]
        has_time = len(names) > 1 and (names[0] in ("t", "time") or not self._shapes[0])
        order = names[has_time:]
        self._roles = "t" * has_time + "xu"[: len(order)]
        if (
            len(self._roles) != len(names)
            or not names
            or not all(tensor.elem_type in FLOATS for tensor in types)
        ):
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
        given = {"x": x, "u": u, "t": t}
        places = zip(self._arguments, self._roles, self._shapes, strict=True)
        return {argument.name: np.resize(given[role], shape) for argument, role, shape in places}

    def _evaluated(self, x: Floats, u: Floats, **options: Any) -> Any:
        feeds = zip(self._feeds(x, u, 0.5).items(), self._dtypes, strict=True)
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
        return [self._of_members(result).shape[1] for result in results]

    def __call__(self, x: Floats, u: Floats) -> Floats:
        x, u = (np.hstack([x, u]), u[:, :0]) if not self.widths[1] else (x, u)
        found = []
        for first in range(0, len(x), self._rows):
            chunk = slice(first, first + self._rows)
            parts = list(map(self._of_members, self._evaluated(x[chunk], u[chunk])))
            if len(parts) == 2 and parts[1].shape[1] == 1:
                parts[1] = np.broadcast_to(parts[1], parts[0].shape)
            found.append(np.hstack(parts).astype(float))
        return np.vstack(found)[: len(x)]

    def traced(self, states: int, bounded_norms: bool) -> list[Symbols]:
        """Where it takes one vector, that is ``concat(x, u)``."""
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
        results = (trace.symbols(value(output.name)) for output in self._model.graph.output)
        return [result.moved(lambda numbers: self._of_members(numbers)[0]) for result in results]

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
        return [rules[node.op_type](*operands, **attributes)]
