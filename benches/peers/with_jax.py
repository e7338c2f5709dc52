"""JAX for the Markov models, and Diffrax for the differential equations."""

from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from ..equations import Library, drives, make_field
from ..whole_jobs import END, Stiff
from ..workloads import Integration, Run, Sampling
from .markov import make_transition, pool

jax.config.update("jax_enable_x64", True)
_JAX = Library(jnp.asarray, jnp.tanh, jax.nn.sigmoid, jnp.concatenate, jnp.roll)
_ACTIVATIONS = {name: getattr(jax.nn, name) for name in ("relu", "tanh", "sigmoid", "softplus")}
_SOLVERS: dict[tuple[Any, str], Any] = {}


def sampler(work: Sampling, dtype: str, chunks: int, generator: str) -> Run:
    transition = make_transition(work, lambda array: jnp.asarray(array, dtype), _ACTIVATIONS)
    return _scanned(transition, work.model.dim, work.steps, work.samples, dtype, chunks, generator)


def latent_sde(weights: list[Any], dt: float, *job: Any) -> Run:
    """Euler's steps. The `job` is as `_scanned` takes it, from the steps on."""
    W, b, V, c, S, d = (jnp.asarray(w.reshape(len(w), -1), job[2]) for w in weights)

    def transition(x: Any) -> Any:
        drift = V @ jax.nn.softplus(W @ x + b) + c
        return x + dt * drift, dt**0.5 * jax.nn.sigmoid(S @ x + d)

    return _scanned(transition, len(S), *job)


def _scanned(
    transition: Any, dim: int, steps: int, samples: int, dtype: str, chunks: int, generator: str
) -> Run:
    def step(x: Any, key: Any) -> Any:
        mean, std = transition(x)
        x = mean + std * jax.random.normal(key, x.shape, dtype)
        return x, (x.mean(axis=1), x.var(axis=1))

    @jax.jit
    def chunk(key: Any) -> Any:
        start = jnp.ones((dim, samples // chunks), dtype)
        return jax.lax.scan(step, start, jax.random.split(key, steps))[1]

    keys = list(jax.random.split(jax.random.key(0, impl=generator), chunks))
    return lambda: pool([chunk(key) for key in keys])


def integrator(work: Integration, tolerance: float, solver: str) -> Run:
    if (work.model, solver) not in _SOLVERS:
        _SOLVERS[work.model, solver] = _solver(work, solver)
    return lambda: np.asarray(_SOLVERS[work.model, solver](work.starts, tolerance))


def _solver(work: Integration, solver: str) -> Any:
    field, times = make_field(work, _JAX), jnp.asarray(work.times)
    term = diffrax.ODETerm(lambda _, x, drive: field(x, drive))

    def solve(x: Any, tolerance: float) -> Any:
        def segment(x: Any, row: Any) -> Any:
            begin, end, drive = row
            found = diffrax.diffeqsolve(
                term, getattr(diffrax, solver)(), begin, end, first_step, x, drive,
                stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance),
                adjoint=diffrax.ForwardMode(), throw=False,
            )  # fmt: skip
            return found.ys[0], None

        # Diffrax's own guess is far smaller, and every segment would pay for it.
        order = 8 if solver == "Dopri8" else 5
        first_step = jnp.minimum(3 * tolerance ** (1 / order), times[1])
        return jax.lax.scan(segment, x, (times[:-1], times[1:], jnp.asarray(drives(work))))[0]

    return jax.jit(jax.vmap(solve, (0, None)))


def stiff_integrator(work: Stiff, tolerance: float) -> Run:
    term = diffrax.ODETerm(lambda _, x, __: work.rates * (jnp.tanh(work.A @ x + work.b) - x))

    def solve(x: Any) -> Any:
        found = diffrax.diffeqsolve(
            term, diffrax.Kvaerno5(), 0, END, None, x,
            stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance),
            adjoint=diffrax.ForwardMode(), throw=False,
        )  # fmt: skip
        return found.ys[0]

    batched = jax.jit(jax.vmap(solve))
    return lambda: np.asarray(batched(work.starts))


def pendulums(friction: list[Any], g: Any, starts: Any, end: float, solver: str) -> Any:
    """From a tolerance to the last states."""
    W, b, V, c = map(jnp.asarray, friction)

    def field(_: Any, x: Any, own: Any) -> Any:
        return jnp.concatenate([x[1:], V @ jnp.tanh(W @ x[1:] + b) + c - own * jnp.sin(x[0])])

    def solve(x: Any, own: Any, tolerance: float) -> Any:
        found = diffrax.diffeqsolve(
            diffrax.ODETerm(field), getattr(diffrax, solver)(), 0, end, None, x, own,
            stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance),
            adjoint=diffrax.ForwardMode(), throw=False,
        )  # fmt: skip
        return found.ys[0]

    batched = jax.jit(jax.vmap(solve, (0, 0, None)))
    return lambda tolerance: np.asarray(batched(starts, g, tolerance))
