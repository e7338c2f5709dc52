"""Follow symbols through an ONNX graph.

The specification's own evaluator supplies every shape and constant, moves values about, and is
the source that the import is checked against.
"""

from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from onnx.reference import ReferenceEvaluator

from ..._errors import InputError
from ..._validation import Floats, require_memory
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


def _require_supported(graph: Any, arguments: set[str]) -> None:
    """Nothing is evaluated before this: a loop might never end."""
    supported = rules_for(Trace(1, 0), False).keys() | MOVES
    varying = set(arguments)
    for index, node in enumerate(graph.node):
        has_body = any(attribute.type == attribute.GRAPH for attribute in node.attribute)
        is_random = node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        is_varying = node.op_type not in ("Shape", "Size") and not varying.isdisjoint(node.input)
        is_unknown = node.domain not in _DOMAINS or (is_varying and node.op_type not in supported)
        if has_body or is_random or is_unknown:
            raise InputError(_refusal(node, index, "is not supported"))
        varying.update(node.output if is_varying else ())


class Source:
    """An ONNX model that takes x, (x, u), or these after a time t."""

    def __init__(self, model: Any) -> None:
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
            model = onnx.version_converter.convert_version(model, _TRUSTED_OPSET)
        self._model, self._opsets = model, {"": max(opset, _TRUSTED_OPSET)}
        self._read_arguments()
        self._evaluator = ReferenceEvaluator(model)

    def _read_arguments(self) -> None:
        types = [argument.type.tensor_type for argument in self._arguments]
        names = [argument.name for argument in self._arguments]
        self._shapes = [
            tuple(max(size.dim_value, 1) for size in tensor.shape.dim) for tensor in types
        ]
        has_time = len(names) > 1 and (names[0] in ("t", "time") or not self._shapes[0])
        order = names[has_time:]
        self._roles = (
            "t" * has_time + ("ux" if order[:1] == ["u"] and order[1:] else "xu")[: len(order)]
        )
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
        shapes = dict(zip(self._roles, self._shapes, strict=True))
        self.widths = shapes["x"][-1], shapes.get("u", (0,))[-1]
        self._rows = int(np.prod(shapes["x"][:-1]))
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
            if node.op_type in ("Shape", "Size") or not values.keys() & set(node.input):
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
        if node.op_type in MOVES:
            data = (0, 2) if node.op_type == "ScatterND" else (0,)
            places = enumerate(zip(node.input, operands, strict=True))
            feeds = {
                name: trace.symbols(operand).numbers if i in data else operand
                for i, (name, operand) in places
            }
            moved: Any = ReferenceEvaluator(node, opsets=self._opsets).run(None, feeds)
            return [Symbols(trace, numbers) for numbers in moved]
        attributes = {
            entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute
        }
        return [rules[node.op_type](*operands, **attributes)]
