"""Gradients, fits and filters in JAX. It runs as a process, so that two releases can be compared.

It reads pickled ``(name, *arguments)``, prepares that job, and answers with the job's number and
result. For a number it runs that job again.
"""

import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

jax.config.update("jax_enable_x64", True)


def _network(layers, x, by_state):
    for i, (W, b) in enumerate(layers):
        x = jnp.tanh(x) if i else x
        x = W @ x + b[:, None] if by_state else x @ W.T + b
    return x


def _rk4(field, x, h):
    k1 = field(x)
    k2 = field(x + h / 2 * k1)
    k3 = field(x + h / 2 * k2)
    return x + h / 6 * (k1 + 2 * k2 + 2 * k3 + field(x + h * k3))


def _ready(function, *arguments):
    arguments = jax.tree.map(jnp.asarray, arguments)
    return lambda: jax.tree.map(np.asarray, function(*arguments))


def gradient(layers, x0, u, targets, dt, unroll, by_state):
    """With `by_state`, the members lie along the last axis."""
    order = (1, 2, 0) if by_state else (1, 0, 2)
    x0, u, targets = x0.T if by_state else x0, u.transpose(order), targets.transpose(order)

    def loss(layers, x0, u, targets):
        def step(x, row):
            def net(x):
                return _network(layers, jnp.concatenate([x, row], 1 - by_state), by_state)

            x = net(x) if dt is None else _rk4(lambda x: net(x) - x, x, dt)
            return x, x

        path = jax.lax.scan(step, x0, u, unroll=unroll)[1]
        return (((path - targets[1:]) ** 2).sum() + ((x0 - targets[0]) ** 2).sum()) / targets.size

    return _ready(jax.jit(jax.value_and_grad(loss)), layers, x0, u, targets)


def adaptive_gradient(layers, x0, u, targets, dt, tolerance, solver, most_steps):
    """Each row is a solve of its own, since the input jumps there."""
    import diffrax

    def field(_, x, given):
        layers, row = given
        return _network(layers, jnp.concatenate([x, row]), False) - x

    def path(layers, x0, u):
        def step(x, row):
            found = diffrax.diffeqsolve(
                diffrax.ODETerm(field), getattr(diffrax, solver)(), 0, dt, dt, x, (layers, row),
                stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance),
                adjoint=diffrax.RecursiveCheckpointAdjoint(most_steps), max_steps=most_steps,
                throw=False,
            )  # fmt: skip
            return found.ys[0], found.ys[0]

        return jnp.concatenate([x0[None], jax.lax.scan(step, x0, u)[1]])

    def loss(layers, x0, u, targets):
        return ((jax.vmap(path, (None, 0, 0))(layers, x0, u) - targets) ** 2).mean()

    return _ready(jax.jit(jax.value_and_grad(loss)), layers, x0, u, targets)


def fit(parameters, u, y, dt, iterations):
    """A leaky ODE-RNN by L-BFGS-B, as jax-sysid fits it. It gives the RMS error."""
    from jax.flatten_util import ravel_pytree

    start, unflatten = ravel_pytree(parameters)

    def loss(theta):
        p = unflatten(theta)

        def step(x, row):
            def field(x):
                return jnp.tanh(p["A"] @ x + p["B"] @ row + p["bias"]) - p["leak"] * x

            return _rk4(field, x, dt), x

        return ((jax.lax.scan(step, p["x0"], u)[1] @ p["C"].T + p["offset"] - y) ** 2).mean()

    both = jax.jit(jax.value_and_grad(loss))
    options = {"maxiter": iterations, "maxfun": 2 * iterations, "ftol": 0, "gtol": 0}
    return lambda: (
        scipy.optimize.minimize(
            lambda theta: jax.tree.map(np.asarray, both(theta)),
            np.asarray(start),
            jac=True,
            method="L-BFGS-B",
            options=options,
        ).fun
        ** 0.5
    )


def bootstrap_filter(mean, scale, u, y, sensor, particles, generator):
    """The log-likelihood, and the filtered means and variances. It resamples systematically."""
    n = y.shape[1]

    def step(x, given):
        key, row, measured = given
        first, second = jax.random.split(key)
        errors = (x - measured[:, None]) / sensor
        log_weights = -(errors**2).sum(0) / 2 - n * jnp.log(sensor * np.sqrt(2 * np.pi))
        total = jax.nn.logsumexp(log_weights)
        weights = jnp.exp(log_weights - total)
        centre = x @ weights
        spread = (x - centre[:, None]) ** 2 @ weights
        places = (jax.random.uniform(first) + jnp.arange(particles)) / particles
        x = x[:, jnp.minimum(jnp.searchsorted(jnp.cumsum(weights), places), particles - 1)]
        both = jnp.concatenate([x, jnp.broadcast_to(row[:, None], (len(row), particles))])
        std = jax.nn.softplus(_network(scale, both, True))
        x = _network(mean, both, True) + std * jax.random.normal(second, x.shape)
        return x, (total - np.log(particles), centre, spread)

    @jax.jit
    def run(key):
        keys = jax.random.split(key, len(y))
        parts, means, variances = jax.lax.scan(step, jnp.zeros((n, particles)), (keys, u, y))[1]
        return parts.sum(), means, variances

    key = jax.random.key(0, impl=generator)
    return lambda: jax.tree.map(np.asarray, run(key))


def serve():
    jobs = []
    while sys.stdin.buffer.peek(1):
        request, answer = pickle.load(sys.stdin.buffer), None
        if isinstance(request, int):
            jobs[request]()
        else:
            jobs.append(globals()[request[0]](*request[1:]))
            answer = len(jobs) - 1, jobs[-1](), jax.__version__
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    serve()
