"""A stand-in for torchdiffeq's `odeint`."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import InputError
from .._io.importing.assembly import dynamics_of
from .._io.importing.torch_calling import CallFailed
from .._io.importing.trace import Symbols
from .._simulate.gradients.runge_kutta import ADAPTIVE_METHODS, runge_kutta_step
from .._validation import as_count, as_number, describe, require_memory
from ._recursions.cache import Attempt, Lowered, Prepared, Traces
from ._recursions.paths import MAX_STEPS, paths_of, require_plain_autograd, require_real, uncompiled
from ._recursions.recording import Step
from ._recursions.tracing import with_biases

# By torchdiffeq's names. Its "rk4" is the 3/8 rule.
_METHODS = {name: name for name in (*ADAPTIVE_METHODS, "euler", "midpoint", "heun2", "heun3")} | {
    "rk4": "rk4_3/8"
}
_CALLBACKS = ("callback_step", "callback_accept_step", "callback_reject_step")
MOST_STATES = 1024
# float32's rounding would decide the steps below this relative tolerance.
_NARROW_TOLERANCE = 1e-6
# Over all of t, for a field that reads the time.
_FEWEST_STEPS = 20
_traces = Traces()


class _Layout(NamedTuple):
    """The state's tensors, whose first `axes` count the members."""

    shapes: list[torch.Size]
    axes: int
    is_tuple: bool

    @property
    def members(self) -> tuple[int, ...]:
        return tuple(self.shapes[0][: self.axes])

    @property
    def sizes(self) -> list[int]:
        return [shape[self.axes :].numel() for shape in self.shapes]

    def flat(self, parts: Any, count: int) -> Tensor:
        if not self.is_tuple and (self.axes, len(self.shapes[0])) == (1, 2):
            return parts[0]  # type: ignore[no-any-return]
        return torch.cat([part.reshape(count, -1) for part in parts], 1)

    def parts(self, flat: Tensor, leading: tuple[int, ...]) -> list[Tensor]:
        if not self.is_tuple and (self.axes, len(self.shapes[0])) == (1, 2):
            return [flat]
        pairs = zip(flat.split(self.sizes, -1), self.shapes, strict=True)  # type: ignore[no-untyped-call]
        return [part.reshape((*leading, *shape[self.axes :])) for part, shape in pairs]

    def rates(self, func: Any, t: Tensor, x: Tensor, _: Tensor) -> list[Tensor]:
        count = len(x)
        parts = self.parts(x, self.members if count > 1 else (1,) * self.axes)
        found = func(t, tuple(parts) if self.is_tuple else parts[0])
        rates = list(found) if self.is_tuple and isinstance(found, tuple | list) else [found]
        if len(rates) != len(parts) or not all(isinstance(rate, Tensor) for rate in rates):
            wanted = f"a tuple of {len(parts)} tensors" if self.is_tuple else "a tensor"
            raise InputError(f"it must return {wanted}, as y0 is; got {describe(found)}.")
        return [self.flat(list(map(self._shaped_like, rates, parts)), count)]

    def _shaped_like(self, rate: Tensor, part: Tensor) -> Tensor:
        found, wanted = rate.shape, part.shape
        if found == wanted:
            return rate
        if rate.numel() == part.numel() and (self.is_tuple or rate.numel() == 1):
            return rate.reshape(wanted)
        if len(found) > len(wanted) or any(
            a not in (1, b) for a, b in zip(found[::-1], wanted[::-1], strict=False)
        ):
            raise CallFailed(f"for y of shape {tuple(wanted)} it returns the shape {tuple(found)}.")
        return rate.expand(wanted)


def _layouts(parts: list[Tensor], is_tuple: bool) -> Iterator[_Layout]:
    """From the smallest members up. A last axis stays whole unless it is too long."""
    shapes = [part.shape for part in parts]
    least = min(map(len, shapes))
    order = [*range(least - (max(map(len, shapes)) == least), -1, -1)] or [0]
    for axes in dict.fromkeys([*order, least]):
        layout = _Layout(shapes, axes, is_tuple)
        is_shared = all(shape[:axes] == layout.members for shape in shapes)
        if is_shared and sum(layout.sizes) <= MOST_STATES:
            yield layout


def _lowered(method: str, rtol: float, atol: float, results: list[Symbols]) -> Lowered:
    field = with_biases(dynamics_of(results, "ode"))
    reads_time = field.input.size > results[0].trace.input.size
    step = runge_kutta_step(field, method, ramps=reads_time, rtol=rtol, atol=atol)
    return Lowered(step, reads_time)


def _prepared(
    func: Any, parts: list[Tensor], is_tuple: bool, t: Tensor, settings: tuple[str, float, float]
) -> tuple[_Layout, Tensor, Prepared]:
    layouts: list[_Layout] = []

    def attempts() -> Iterator[Attempt]:
        for layout in _layouts(parts, is_tuple):
            layouts.append(layout)
            x = layout.flat(parts, math.prod(layout.members))
            yield Attempt(
                Step(func, "func", layout.rates, layout.members, t.requires_grad),
                x,
                x.new_empty(len(x), 0),
            )

    # Two functions may act alike on one member, and not on a batch.
    code: Any = getattr(func, "__code__", type(func))
    found = _traces.first_to_serve(
        attempts(), t[0].item(), partial(_lowered, *settings), (code, settings)
    )
    if not isinstance(found, list):
        return layouts[-1], found[0].x, found[1]
    if whole := [error for error, own in zip(found, layouts, strict=True) if not own.axes]:
        raise InputError(f"Cannot trace func: {whole[0]}") from whole[0]
    raise InputError(
        f"y0 has {sum(part.numel() for part in parts):,} values, and a state may have at most "
        f"{MOST_STATES:,}. So its leading axes must be members that func treats independently."
        + (f" On one member, {found[0]}" if found else "")
    )


def _as_times(t: Any) -> Tensor:
    require_real(t, "t")
    if t.ndim != 1 or not len(t):
        raise InputError(f"t must be a vector of times, got the shape {tuple(t.shape)}.")
    times = t.numpy(force=True)
    is_ordered = (times[1:] > times[:-1]).all() or (times[1:] < times[:-1]).all()
    if not is_ordered or not math.isfinite(times[0]) or not math.isfinite(times[-1]):
        raise InputError("t must be finite, and strictly increasing or decreasing.")
    return t  # type: ignore[no-any-return]


def _as_tolerance(value: Any, name: str) -> float:
    if isinstance(value, tuple | list) or (isinstance(value, Tensor) and value.numel() != 1):
        raise InputError(f"{name} must be one number; one for each entry is not supported.")
    return as_number(value.item() if isinstance(value, Tensor) else value, name, zero_allowed=True)


def _as_options(options: Any, method: str) -> dict[str, Any]:
    if options is not None and not isinstance(options, Mapping):
        raise InputError(f"options must be a dictionary, got {describe(options)}.")
    known = "max_num_steps" if method in ADAPTIVE_METHODS else "step_size"
    defaults = {"interp": "linear", "perturb": False}
    given = {key: value for key, value in (options or {}).items() if value is not None}
    for key, value in given.items():
        if key != known and not (key in defaults and value == defaults[key]):
            raise InputError(f"The option {key!r} is not supported; {method} takes {known!r}.")
    return given


def _grid(t: Tensor, step_size: float) -> Tensor:
    """As torchdiffeq lays it: equal steps from the start, and a shorter last one."""
    count = math.ceil(((t[-1] - t[0]).abs() / step_size + 1).item())
    require_memory(64 * count, "The steps", "raise step_size")
    step = step_size if t[-1] > t[0] else -step_size
    grid = torch.arange(max(count - 1, 1), dtype=t.dtype) * step + t[0]
    return torch.cat([grid, t[-1:]])


def _subdivided(t: Tensor) -> Tensor:
    """With further times, so that no step can leap over a pulse where the field is quiet."""
    lengths = t.detach().diff()
    counts = (lengths * (_FEWEST_STEPS / lengths.sum())).ceil().clamp(min=1).long()
    if counts.max() == 1:
        return t
    rows = torch.repeat_interleave(counts)
    shares = (torch.arange(len(rows)) - (counts.cumsum(0) - counts)[rows]) / counts[rows]
    return torch.cat([t[rows] + shares.to(t.dtype) * t.diff()[rows], t[-1:]])


def _interpolated(paths: Tensor, grid: Tensor, t: Tensor) -> Tensor:
    """Linearly. At a point of the grid, the result does not depend on t, as in torchdiffeq."""
    sign = 1 if t[-1] > t[0] else -1
    after = torch.searchsorted(sign * grid.detach(), sign * t.detach()).clamp(1, len(grid) - 1)
    start, end = grid[after - 1], grid[after]
    share = torch.where(t == end, 1, torch.where(t == start, 0, (t - start) / (end - start)))
    return torch.lerp(paths[:, after - 1], paths[:, after], share.to(paths.dtype)[:, None])


@uncompiled
def odeint(
    func: Any,
    y0: Any,
    t: Tensor,
    *,
    rtol: float = 1e-7,
    atol: float = 1e-9,
    method: str | None = None,
    options: Mapping[str, Any] | None = None,
    event_fn: Any = None,
) -> Any:
    """Solve ``y' = func(t, y)`` as torchdiffeq's `odeint` does, but in rtsim's kernels.

    The gradient is that of the computed path, by `y0`, `t` and every tensor that `func` reads.

    Parameters
    ----------
    func : torch.nn.Module or function
    y0 : Tensor or tuple of Tensor
        Of any shape. Leading axes that `func` treats independently are members, each with its own
        steps. The rest is the state, of at most 1,024 values.
    t : Tensor, shape (times,)
        Increasing or decreasing. `y0` holds at the first.
    rtol, atol : float
    method : {"dopri5", "bosh3", "adaptive_heun", "rk4", "heun3", "heun2", "midpoint", "euler"}
        The first three are adaptive. As in torchdiffeq, "rk4" is the 3/8 rule.
    options : dict, optional
        "step_size" for a fixed method, or "max_num_steps" for an adaptive one.
    event_fn : None
        Events are not supported.

    Returns
    -------
    Tensor or tuple of Tensor, shape (times, *y0.shape)

    Raises
    ------
    FloatingPointError
        If a path diverges; in the backward pass, if the loss or the gradient is not finite.
    """
    require_plain_autograd("odeint")
    if event_fn is not None:
        raise InputError("event_fn is not supported; rt.simulate can stop at an event.")
    if isinstance(func, type) or not callable(func):
        raise InputError(f"func must be a torch.nn.Module or a function, got {describe(func)}.")
    if callbacks := [name for name in _CALLBACKS if hasattr(func, name)]:
        raise InputError(f"func's {callbacks[0]} is not supported: the steps run outside Python.")
    method = "dopri5" if method is None else method
    if not isinstance(method, str) or method not in _METHODS:
        raise InputError(
            f"The method {method!r} is not supported; these are: {', '.join(_METHODS)}."
        )
    options, t = _as_options(options, method), _as_times(t)
    rtol, atol = _as_tolerance(rtol, "rtol"), _as_tolerance(atol, "atol")
    is_tuple = isinstance(y0, tuple) and len(y0) > 0
    parts = list(y0) if is_tuple else [y0]
    for part in parts:
        require_real(part, "y0")
    if len(t) == 1 or not any(part.numel() for part in parts):
        parts = [part.expand(len(t), *part.shape).clone() for part in parts]
        return tuple(parts) if is_tuple else parts[0]

    settings = _METHODS[method], rtol, atol
    layout, x0, found = _prepared(func, parts, is_tuple, t, settings)
    grid = (
        t if "step_size" not in options else _grid(t, as_number(options["step_size"], "step_size"))
    )
    if found.reads_time and method in ADAPTIVE_METHODS:
        grid = _subdivided(t)
    columns = list(found.contexts)
    if found.reads_time:
        slopes = [0] * sum(context.shape[-1] for context in columns) + [1]
        columns += [grid[None, :-1, None], torch.tensor([[slopes]])]
    columns.append(grid.diff()[None, :, None])
    is_fine = method in ADAPTIVE_METHODS and rtol < _NARROW_TOLERANCE
    most = as_count(options.get("max_num_steps", MAX_STEPS), "max_num_steps", 1)
    start = x0.double() if is_fine else x0
    paths = paths_of(found.recursion, found.weights, start, columns, len(grid) - 1, most)
    paths = paths if grid is t else _interpolated(paths, grid, t)
    by_time = paths.transpose(0, 1).to(x0.dtype, memory_format=torch.contiguous_format, copy=True)
    parts = layout.parts(by_time, (len(t), *layout.members))
    return tuple(parts) if is_tuple else parts[0]
