"""The workloads' equations for any array library, and SciPy's solution of them."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import expit

import rtsim as rt

from .workloads import Integration, Run

CHECKED_MEMBERS = 32


class Library(NamedTuple):
    array: Callable[..., Any]
    tanh: Callable[..., Any]
    sigmoid: Callable[..., Any]
    concatenate: Callable[..., Any]
    roll: Callable[..., Any]


NUMPY = Library(np.asarray, np.tanh, expit, np.concatenate, np.roll)


def drives(work: Integration) -> Any:
    """For each segment, all that the field needs of the input."""
    model, u = work.model, work.alphabet[list(work.word)]
    if isinstance(model, rt.ODERNN):
        return u @ model.B.T
    if isinstance(model, rt.ODELSTM):
        return (np.einsum("lnm,sm->sln", model.W, u) + model.b).reshape(len(u), -1)
    return np.eye(len(work.alphabet))[list(work.word)]


def make_field(work: Integration, xp: Library) -> Callable[[Any, Any], Any]:
    """``field(x, drive)``, with the state on the last axis."""
    model = work.model
    if isinstance(model, rt.ODERNN):
        A = xp.array(model.A.T.copy())
        return lambda x, drive: xp.tanh(x @ A + drive)
    if isinstance(model, rt.ODELSTM):
        n = len(model.U0)
        U0, U = xp.array(model.U0.T.copy()), xp.array(model.U.reshape(-1, n).T.copy())

        def lstm(state: Any, drive: Any) -> Any:
            x, z = state[..., :n], state[..., n:]
            inner = (z * xp.tanh(x)) @ U + drive
            candidate, gates = xp.tanh(inner[..., :n]), xp.sigmoid(inner[..., n:])
            rate = x @ U0 + gates[..., :n] * x + gates[..., n : 2 * n] * candidate
            return xp.concatenate([rate, gates[..., 2 * n :]], -1)

        return lstm
    if hasattr(model, "network"):
        A, n = xp.array(model.network.A.T.copy()), model.network.dim

        def embedded(state: Any, active: Any) -> Any:
            copies = state[..., :-n].reshape(*state.shape[:-1], n, -1)
            rate = copies @ active
            moved = (1 - copies * copies) * (rate @ A)[..., None]
            return xp.concatenate([moved.reshape(*state.shape[:-1], -1), rate], -1)

        return embedded
    return lambda x, _: (xp.roll(x, -1, -1) - xp.roll(x, 2, -1)) * xp.roll(x, 1, -1) - x + 8


def with_scipy(work: Integration, tolerance: float, method: str = "DOP853") -> Run:
    field, segments = (
        make_field(work, NUMPY),
        list(zip(pairwise(work.times), drives(work), strict=True)),
    )

    def solve(x: Any) -> Any:
        for span, drive in segments:
            options = {"args": (drive,), "rtol": tolerance, "atol": tolerance}
            x = solve_ivp(lambda _, x, d: field(x, d), span, x, method, **options).y[:, -1]
        return x

    return lambda: np.array([solve(x) for x in work.starts])


def first_members(work: Integration, count: int | None = CHECKED_MEMBERS) -> Integration:
    return replace(work, starts=work.starts[:count])


def exact_ends(work: Integration) -> Any:
    return with_scipy(first_members(work), 1e-13)()


def error_of(ends: Any, exact: Any) -> float:
    shared = min(len(ends), len(exact))
    gap = np.abs(np.asarray(ends)[:shared] - exact[:shared])
    return float(np.max(gap / np.maximum(1, np.abs(exact[:shared]))))


def loosest_tolerance(
    prepare: Callable[[Integration, float], Run], work: Integration, exact: Any, accuracy: float
) -> float | None:
    """The largest power of ten at which a solver's first members reach `accuracy`."""
    for power in range(round(-np.log10(accuracy)) - 4, 16):
        if error_of(prepare(first_members(work), 10.0**-power)(), exact) <= accuracy:
            return 10.0**-power
    return None
