"""A module's step, repeated in the kernels."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .._errors import InputError
from .._graph import nodes
from .._graph.graph import Graph
from .._graph.noise import drawing, with_noise_in_input
from .._io.files import failing_as
from .._io.importing.argument_roles import is_step
from .._io.importing.assembly import check_options, dynamics_of
from .._io.importing.torch_calling import Call, CallFailed, tensors_of
from .._io.importing.torch_entries import module_behind, step_of
from .._io.importing.torch_modules import MOST_SIZE, as_parts, sized
from .._io.importing.trace import Symbols
from .._models.markov import _std_of
from .._simulate.gradients.runge_kutta import ADAPTIVE_METHODS, FIXED_METHODS, runge_kutta_step
from .._validation import as_choice, as_count, as_number, read_array, refuse_shape
from ._recursions.cache import Attempt, Lowered, Prepared, Traces
from ._recursions.paths import paths_of, require_plain_autograd, require_real, uncompiled
from ._recursions.recording import Step
from ._recursions.tracing import twin_source, with_biases

_KINDS = ("map", "ode", "dmm", "sde")


class _SparingBatchAxis(TorchFunctionMode):
    """A step is traced on one member, whose axis a bare ``squeeze()`` would take away."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.squeeze, Tensor.squeeze) and len(args) == 1 and not kwargs:
            args = args[0], tuple(range(1, args[0].ndim))
        return func(*args, **(kwargs or {}))


class Rollout(nn.Module):
    """Run one step of a torch model over whole paths, with their exact gradient.

    ``rollout(x0, u)`` gives what a loop over the steps would, from rtsim's kernels. Each call reads
    the module's live parameters, so any optimiser trains it. docs/training.md has the details.

    Parameters
    ----------
    module : torch.nn.Module or function
        One step, in any form that `rtsim.from_torch` takes.
    states, inputs : int
        The sizes of x and u. For a state of several tensors, `states` is a tuple of sizes.
    kind : {"map", "ode", "dmm", "sde"}
        Whether it gives the next state, the derivative, or the next state's mean and scale. "sde"
        reads torchsde's f and g, and takes an Euler-Maruyama step for each row.
    dt : float
        How long a row lasts, for an ODE or an SDE. The time starts at 0.
    method : str
        For an ODE. "dopri5", the default, "bosh3" and "adaptive_heun" choose their steps. "rk4",
        "heun3", "heun2", "midpoint" and "euler" take one step for each row.
    rtol, atol : float
        The error that an adaptive step may make.
    noise : {"std", "variance", "logvar"}
        What a DMM's scale is.
    state_argument : name, 0 or 1, optional
        As in `rtsim.from_torch`.
    """

    def __init__(
        self,
        module: Any,
        *,
        states: int | Sequence[int] | Mapping[str, int],
        inputs: int = 0,
        kind: str,
        dt: float | None = None,
        method: str | None = None,
        rtol: float = 1e-6,
        atol: float = 1e-9,
        noise: str = "std",
        state_argument: str | int | None = None,
    ) -> None:
        super().__init__()
        check_options(as_choice(kind, "kind", _KINDS), noise)
        self.module = module_behind(module, "module", kind == "sde")
        self._function = None if module is self.module else [module]
        self._sizes = as_parts(states)
        self._sizes["inputs"] = as_count(inputs, "inputs", 0, MOST_SIZE)
        as_count(self._sizes["states"] or states, "states", 1)
        if (dt is None) == (kind in ("ode", "sde")):
            needs = "needs dt, the length of a row" if dt is None else "has no dt"
            raise InputError(f"kind={kind!r} {needs}.")
        if getattr(dt, "requires_grad", False):
            raise InputError("dt gets no gradient; scale the field by a parameter instead.")
        if method is not None and kind != "ode":
            raise InputError(f"method is for kind='ode', but kind is {kind!r}.")
        if kind == "sde" and getattr(module, "sde_type", "ito") != "ito":
            raise InputError("sde_type must be 'ito', which the Euler-Maruyama step solves.")
        self.dt = None if dt is None else as_number(dt, "dt")
        self._kind, self._noise, self._state_argument = kind, noise, state_argument
        methods = (*ADAPTIVE_METHODS, *FIXED_METHODS)
        self._method = as_choice("dopri5" if method is None else method, "method", methods)
        self._rtol = as_number(rtol, "rtol", zero_allowed=True)
        self._atol = as_number(atol, "atol", zero_allowed=self._rtol > 0)
        self._traces, self._shapes = Traces(repeats=True), dict[str, torch.Size]()
        self._call: Call | None = None

    def extra_repr(self) -> str:
        settings = {key: self._sizes[key] for key in ("states", "inputs")} | {"kind": self._kind}
        settings |= {} if self.dt is None else {"dt": self.dt}
        settings |= {"method": self._method} if self._kind == "ode" else {}
        return ", ".join(f"{key}={value!r}" for key, value in settings.items())

    @uncompiled
    def forward(
        self, x0: Any, u: Any = None, *, steps: int | None = None, deviates: Any = None
    ) -> Tensor:
        """The states, (batch, steps + 1, n), of which the first is `x0`.

        Parameters
        ----------
        x0 : Tensor, shape (batch, n) or (n,)
        u : Tensor, shape (batch, steps, m) or (steps, m)
            Each row is held over its step. A batch of one is shared by all members.
        steps : int
            In place of `u`, where there is no input.
        deviates : Tensor, shape (batch, steps, noises), or 0
            The standard normal numbers behind the noise; 0 switches it off. By default they are
            ``torch.randn`` of that shape.

        Raises
        ------
        FloatingPointError
            If a path diverges; in the backward pass, if the loss or the gradient is not finite.
        """
        require_plain_autograd("A Rollout")
        x0, u, deviates = self._batches(x0, u, steps, deviates)
        count, steps = len(x0), u.shape[1]
        if not count or not steps:
            return x0[:, None].repeat(1, steps + 1, 1)  # type: ignore[no-any-return]
        found = self._prepared(x0, u)
        if found.dtype != x0.dtype:
            x0 = x0.to(torch.promote_types(x0.dtype, found.dtype))
        columns = [u, *found.contexts]
        if found.reads_time:
            columns.append(torch.arange(steps, dtype=torch.float64)[None, :, None] * self._length)
        if found.noises or deviates is not None:
            columns.append(_as_deviates(deviates, (count, steps, found.noises), x0.dtype))
        if self.dt is not None:
            # The inputs are held, and the time has a slope of one.
            is_ramp = found.reads_time and self._kind == "ode"
            slopes = [0] * (sum(part.shape[-1] for part in columns) - 1) + [1] if is_ramp else []
            columns.append(torch.tensor([[[*slopes, self._length]]], dtype=x0.dtype))
        return paths_of(found.recursion, found.weights, x0, columns, steps)

    @property
    def _length(self) -> float:
        return as_number(self.dt or 0, "dt")

    def _as_tensor(self, value: Any, name: str) -> Tensor:
        if not isinstance(value, Tensor):
            dtype = next((own.dtype for own in self.parameters()), torch.get_default_dtype())
            value = torch.tensor(read_array(value, name), dtype=dtype)
        elif name != "x0" and not (value.is_floating_point() or value.is_complex()):
            value = value.double()
        require_real(value, name)
        return value  # type: ignore[no-any-return]

    def _batches(self, x0: Any, u: Any, steps: Any, deviates: Any) -> tuple[Tensor, Tensor, Any]:
        """x0 gets a row for each member."""
        n, m = self._sizes["states"], self._sizes["inputs"]
        if (x0 := self._as_tensor(x0, "x0")).ndim not in (1, 2) or x0.shape[-1] != n:
            refuse_shape("x0", f"(batch, {n}) or ({n},)", tuple(x0.shape))
        if isinstance(u, int) and steps is None and not m:
            u, steps = None, u
        if u is None and (m or steps is None):
            raise InputError(f"Give u, of shape (batch, steps, {m}){'' if m else ', or steps='}.")
        if u is None:
            u = x0.new_empty(1, as_count(steps, "steps", 0, 2**40), 0)
        elif (u := self._as_tensor(u, "u")).ndim not in (2, 3) or u.shape[-1] != m:
            refuse_shape("u", f"(batch, steps, {m}) or (steps, {m})", tuple(u.shape))
        elif steps is not None and steps != u.shape[-2]:
            raise InputError(f"steps is {steps!r}, but u has {u.shape[-2]} rows.")
        x0, u = x0 if x0.ndim == 2 else x0[None], u if u.ndim == 3 else u[None]
        counts = {"x0": len(x0), "u": len(u)}
        if deviates is not None and not (isinstance(deviates, int | float) and deviates == 0):
            if (deviates := self._as_tensor(deviates, "deviates")).ndim != 3:
                refuse_shape("deviates", "(batch, steps, noises)", tuple(deviates.shape))
            counts["deviates"] = len(deviates)
        if len(others := set(counts.values()) - {1}) > 1:
            listed = ", ".join(f"{count} in {name}" for name, count in counts.items())
            raise InputError(f"The batches must have one size, or else 1; got {listed}.")
        count = max(others, default=1)
        return x0 if len(x0) == count else x0.expand(count, -1), u, deviates

    def _prepared(self, x0: Tensor, u: Tensor) -> Prepared:
        source = self.module if self._function is None else self._function[0]
        step = Step(source, "module", self._results, (len(x0),))
        if self._call is None:
            self._call = self._convention(step)
        if not self._call.is_batched:
            step = step._replace(members=())
        if repeated := self._traces.repeated(step, x0):
            return repeated
        steps = [step, step._replace(apply=self._results_with_batch_axis)][: 1 + (len(x0) > 1)]
        attempts = (Attempt(own, x0, u[:, 0].expand(len(x0), -1)) for own in steps)
        found = self._traces.first_to_serve(attempts, 0.0, self._lowered)
        if isinstance(found, list):
            with failing_as("Cannot trace module"):
                self._require_same_shapes()
                raise found[0]
        return found[1]

    def _convention(self, step: Step) -> Call:
        """How to call the module. It holds no part of that."""
        with failing_as("Cannot trace module"), twin_source(step) as (twin, source):
            call = Call(twin, source, "module", **self._sizes)
            call = sized(call, self._kind, self._state_argument)
            # A tensor with a row for each member defeats this search. Any other fault shows again.
            with contextlib.suppress(CallFailed):
                found, sizes = call.workable()
                call = found if is_step(sizes, call.states, self._kind) else call
        if call.inputs != self._sizes["inputs"]:
            raise InputError(f"The module reads {call.inputs} inputs; give inputs={call.inputs}.")
        return replace(call, module=nn.Module(), forward=nn.Identity())

    def _results(self, source: Any, t: Tensor, x: Tensor, u: Tensor) -> list[Tensor]:
        call = self._call
        assert call is not None
        given = call.arguments(t, x, u) if call.is_batched else call.arguments(t, x[0], u[0])
        result = step_of(source, self._kind)(*given)
        if type(result) is Tensor:
            return [result]
        if isinstance(result, torch.distributions.Distribution) and self._noise != "std":
            raise InputError(f"it returns a distribution, so noise={self._noise!r} does not apply.")
        return tensors_of(result, x, call.keys)

    def _results_with_batch_axis(self, source: Any, t: Tensor, x: Tensor, u: Tensor) -> Any:
        with _SparingBatchAxis() if len(x) == 1 else contextlib.nullcontext():
            return self._results(source, t, x, u)

    def _require_same_shapes(self) -> None:
        shapes = {name: parameter.shape for name, parameter in self.module.named_parameters()}
        for name, shape in self._shapes.items():
            if shapes.get(name, shape) != shape:
                raise InputError(
                    f"its parameter {name!r} has changed its shape from {tuple(shape)} to "
                    f"{tuple(shapes[name])} since an earlier call; make a new Rollout."
                )
        self._shapes = shapes

    def _lowered(self, results: list[Symbols]) -> Lowered:
        self._require_same_shapes()
        trace, kind = results[0].trace, self._kind
        try:
            graph = with_biases(dynamics_of(results, kind))
        except InputError as error:
            # A tensor with a row for each member may have given as many results.
            raise CallFailed(str(error)) from None
        hidden = graph.input.size - trace.input.size
        if kind == "ode":
            step = runge_kutta_step(
                graph, self._method, ramps=bool(hidden), rtol=self._rtol, atol=self._atol
            )
            return Lowered(step, reads_time=bool(hidden))
        if kind == "sde":
            return Lowered(_euler_maruyama(graph), hidden > trace.noises, trace.noises)
        if hidden and self._noise != "std":
            raise InputError(f"it draws its own noise, so noise={self._noise!r} does not apply.")
        if hidden:
            return Lowered(graph, noises=hidden)
        if kind == "map":
            return Lowered(graph.giving(next=nodes.halves(graph.result)[0]))
        return Lowered(_drawing(graph, self._noise), noises=graph.state.size)


def _drawing(graph: Graph, noise: str) -> Graph:
    mean, scale = nodes.halves(graph.result)
    return with_noise_in_input(drawing(graph.giving(mean=mean, std=_std_of(scale, noise))))


def _euler_maruyama(graph: Graph) -> Graph:
    """The step's length is the last column of its input."""
    row = nodes.argument(graph.input.size + 1, "input")
    drift, noise = nodes.halves(graph(input=row[:-1]))
    dt = nodes.spread(row[-1], graph.state.size)
    return Graph([graph.state, row], next=graph.state + dt * drift + dt.map("sqrt") * noise)


def _as_deviates(given: Any, shape: tuple[int, int, int], dtype: torch.dtype) -> Tensor:
    if given is None:
        return torch.randn(shape, dtype=dtype)
    if not isinstance(given, Tensor):
        return torch.zeros((1, *shape[1:]), dtype=dtype)
    if given.shape[1:] != shape[1:]:
        refuse_shape("deviates", str(shape), tuple(given.shape))
    return given
