"""The linear model that holds near one state and one input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._engine.tape import evaluate
from .._errors import InputError, import_extra, warn
from .._graph.autodiff import directional
from .._graph.graph import Graph
from .._models.base import Continuous, Discrete, Dynamical
from .._results import Result, brief, counted
from .._simulate.arguments import require_dynamical
from .._validation import ArrayLike, Floats, as_vector, require_memory
from .equilibria import Equilibrium
from .residual import Residual, of_state_and_input
from .steady_input import held_input

_NUDGE, _SAME_SLOPE, _AT_REST = 1e-11, 1e-4, 1e-6


@dataclass(frozen=True, repr=False, eq=False)
class Linearization(Result):
    """``δx' = A δx + B δu`` or ``δx⁺ = A δx + B δu``, with ``δy = C δx + D δu``.

    Inputs, outputs and time are in the user's units, and the states are the model's own.

    Attributes
    ----------
    A, B, C, D : ndarray, shapes (n, n), (n, m), (p, n) and (p, m)
    dt : float
        The length of a step. For an ODE it is 0, as in python-control.
    x, u, y : ndarray
        The point from which δx, δu and δy count.
    drift : ndarray, shape (n,)
        The velocity there, or the change in one step. It is zero at an equilibrium, and elsewhere
        it adds to the first equation.
    """

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    dt: float
    x: Floats
    u: Floats
    y: Floats
    drift: Floats

    @property
    def poles(self) -> NDArray[np.complex128]:
        """The eigenvalues of A, the least stable first."""
        values = np.linalg.eigvals(self.A).astype(complex)
        return values[np.argsort(-(np.abs(values) if self.dt else values.real), kind="stable")]

    def to_control(self) -> Any:
        """A ``control.StateSpace``. It needs python-control."""
        control = import_extra("control")
        if self.B.shape[1]:
            return control.ss(self.A, self.B, self.C, self.D, self.dt)
        # python-control misreads some systems that have no input.
        return control.ss(self.A, 0 * self.A[:, :1], self.C, 0 * self.C[:, :1], self.dt)

    def __repr__(self) -> str:
        sizes = {"state": len(self.A), "input": self.B.shape[1], "output": len(self.C)}
        timing = f"a step of {self.dt:g}" if self.dt else "continuous time"
        poles = [pole if pole.imag else pole.real for pole in self.poles[:7]]
        listed = ", ".join(f"{pole:.4g}" for pole in poles[:6]) + ", ..." * (len(poles) > 6)
        lines = [
            f"Linearization: {', '.join(counted(k, noun) for noun, k in sizes.items())}, {timing}",
            f"  at     x = {brief(self.x)}" + (f", u = {brief(self.u)}" if len(self.u) else ""),
            f"  poles  {listed}",
        ]
        terms = np.abs(self.A) @ np.abs(self.x) + np.abs(self.B) @ np.abs(self.u[: self.B.shape[1]])
        if (np.abs(self.drift) > _AT_REST * terms + 1e-15).any():
            lines.append(f"  This is no equilibrium: its drift is {brief(self.drift)}.")
        return "\n".join(lines)


def _slopes(graph: Graph, x: Floats, u: Floats, inputs: int) -> tuple[Floats, bool]:
    """By the state and by so many inputs; and whether a kink makes them differ close by."""
    point = np.r_[x, u]
    tangent = directional(of_state_and_input(graph, len(u)))
    directions, nothing = np.eye(len(x) + inputs, len(point)), np.empty(0)

    def at(where: Floats) -> Floats:
        return evaluate(tangent, where, nothing, directions).T

    slopes = at(point)
    if (
        not np.isfinite(slopes).all()
        or not np.isfinite(evaluate(graph, x, u[: graph.input.size])).all()
    ):
        raise InputError(
            f"The model or its slope is not finite at x = {brief(x)}, so it has no linearisation "
            "there."
        )
    if not graph.kinks:
        return slopes, False
    signs = np.random.default_rng(0).standard_normal(len(directions)) @ directions
    nudge = signs * (_NUDGE * np.abs(point) + 1e-100)
    sides = np.array([at(point + nudge), at(point - nudge)])
    return slopes, bool(np.abs(sides - slopes).max() > _SAME_SLOPE * np.abs(sides).max())


@np.errstate(all="ignore")
def linearize(
    model: Dynamical, x: ArrayLike | Equilibrium, u: ArrayLike | None = None
) -> Linearization:
    """The exact Jacobians of the model without its noise, as a state-space system.

    Parameters
    ----------
    model : any model with a state
    x : array_like of shape (n,), or one of the results of `equilibria`
        It need not be an equilibrium.
    u : array_like, shape (m,), optional
        By default, that of the equilibrium. A model that takes only the letters of an alphabet has
        no slope by its input, and so B and D have no columns.
    """
    require_dynamical(model)
    model._require_time_invariance("no one linear model holds at all times")
    if isinstance(x, Equilibrium):
        u = x.u if u is None else u
        x = x.x
    x, held, n, units = as_vector(x, "x", model.dim), held_input(model, u), model.dim, model._units
    own, inputs = model._graph_input(held), model._inputs if model._letters is None else 0
    size = 40 * (n + inputs) * (n + model._outputs)
    require_memory(size, f"The Jacobians of {n:,} states", "reduce the model")
    if isinstance(model, Discrete):
        graph, rate, dt = model._noise_free_transition, 1.0, units.time or 1.0
    else:
        assert isinstance(model, Continuous)
        graph, rate, dt = model._field, 1 / (units.time or 1), 0.0
    dynamics, is_kinked = _slopes(graph, x, own, inputs)
    outputs, is_output_kinked = np.eye(n, n + inputs), False
    if model._readout is not None:
        outputs, is_output_kinked = _slopes(model._readout, x, own, inputs)
    if is_kinked or is_output_kinked:
        warn(f"The model has a kink at x = {brief(x)}, so its slopes differ from side to side.")
    per_input = np.r_[np.ones(n), 1 / units.u[1][:inputs] if units.u else np.ones(inputs)]
    A, B = np.split(rate * dynamics * per_input + 0.0, [n], axis=1)
    C, D = np.split((units.y[1][:, None] if units.y else 1) * outputs * per_input + 0.0, [n], 1)
    drift = rate * Residual.of(model, own)(x)
    return Linearization(A, B, C, D, float(dt), x, held, model._output_of(x, own), drift)
