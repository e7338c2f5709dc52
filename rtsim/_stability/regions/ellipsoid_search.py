"""Shape an ellipsoid so that it holds many starts. Nothing here need be exact."""

from typing import NamedTuple

import numpy as np
import scipy

from ..._validation import Floats
from ..proofs.skeleton import Obstacle
from .ellipsoid import BLUR, KNOTS, Ellipsoid, open_loop, operands_near
from .system import Plant

_FEW_KNOTS, _HALVINGS = 24, 60
_RATE, _SOFTNESS = 0.01, 0.08


class _Loop(NamedTuple):
    """In the ellipsoid's coordinates, with the sectors' middles closed."""

    z: Floats
    following: Floats
    slopes: Floats
    radii: Floats
    reach: Floats


class _Shaping:
    """The ellipsoid is ``T ξ`` for ‖ξ‖ <= 1, and departures count in units of d."""

    def __init__(self, plant: Plant, centre: Floats) -> None:
        self.plant, self.n, self.centre = plant, plant.dim, centre
        self.operands, self.results = (rows.mid for rows in open_loop(plant))
        self.base = operands_near(plant, centre, np.zeros(self.n))
        slopes, _ = plant.lure.secants(self.base, 1e-6 * (self.base.size + 1e-3), 1)
        self.jacobian = self._closed(slopes)[1][:, : self.n]
        # A flow is measured in a time in which it moves about as much as a map does.
        rate = np.abs(np.linalg.eigvals(self.jacobian)).max() if plant.is_flow else 1
        self.tick = 0.5 / rate if plant.is_flow and rate else 1

    def _closed(self, slopes: Floats) -> tuple[Floats, Floats]:
        z = self.operands
        for _ in range(self.plant.lure.depth - 1):
            z = self.operands + (self.operands[:, self.n :] * slopes) @ z
        return z, self.results + (self.results[:, self.n :] * slopes) @ z

    def _secants(self, reach: Floats, knots: int) -> tuple[Floats, Floats]:
        slopes, radii = self.plant.lure.secants(self.base, reach, knots)
        return slopes, radii + 1e-9

    def loop(self, T: Floats, knots: int) -> _Loop:
        n, z = self.n, self.operands
        reach = radii = slopes = np.zeros(len(z))
        for layer in range(self.plant.lure.depth):
            z = self._closed(slopes)[0] if layer else z
            reach = np.linalg.norm(z[:, :n] @ T, axis=1) + np.abs(z[:, n:]) @ (radii * reach)
            reach = reach * 1.001 + 1e-9 * self.base.size + 1e-100
            slopes, radii = self._secants(reach, knots)
            radii = radii + (knots < KNOTS) * self._unpadding(reach, knots)
        z, following = self._closed(slopes)
        z, following = (np.hstack([rows[:, :n] @ T, rows[:, n:]]) for rows in (z, following))
        return _Loop(z, self.tick * np.linalg.solve(T, following), slopes, radii, reach)

    def _unpadding(self, reach: Floats, knots: int) -> Floats:
        """Few knots place the sectors well enough, so only the pad of many is kept."""
        found = np.zeros(len(reach))
        for own, _, _, curvature in self.plant.lure.groups:
            found[own] = (curvature if curvature < np.inf else 0) * reach[own] / 2
        return found * (1 / KNOTS - 1 / knots)

    def balanced(self, loop: _Loop) -> Floats:
        """Osborne's iteration: each departure takes in as much as it gives out."""
        d = loop.radii * loop.reach + 1e-100
        for _ in range(3 * self.plant.lure.depth):
            z, x, _ = self._scaled(loop, d)
            given = np.linalg.norm(np.vstack([z, x])[:, self.n :], axis=0)
            d = d * np.sqrt((np.linalg.norm(z, axis=1) + 1e-9) / (given + 1e-9))
        return d

    def _scaled(self, loop: _Loop, d: Floats) -> tuple[Floats, Floats, Floats]:
        """The last is negative definite where the ellipsoid is proved."""
        n, units = self.n, np.r_[np.ones(self.n), d]
        z, x = (loop.radii / d)[:, None] * loop.z * units, loop.following * units
        rise = z.T @ z - np.eye(len(units))
        if self.plant.is_flow:
            rise[:n] += x + np.eye(n, len(units))
            rise[:, :n] += x.T
        else:
            rise += x.T @ x
        return z, x, np.nan_to_num(rise, nan=1e100, posinf=1e100, neginf=-1e100)

    def rise(self, T: Floats, d: Floats) -> float:
        return float(np.linalg.eigvalsh(self._scaled(self.loop(T, KNOTS), d)[2])[-1])

    def gradient(self, T: Floats, d: Floats, softness: float) -> tuple[float, Floats, Floats]:
        """The top eigenvalue, and its slopes by E and η in ``T (I + E)`` and ``d exp η``."""
        loop, n = self.loop(T, _FEW_KNOTS), self.n
        z, x, rise = self._scaled(loop, d)
        values, vectors = np.linalg.eigh(rise)
        weights = np.exp((values - values[-1]) / softness)
        G = (vectors * weights / weights.sum()) @ vectors.T
        by_z, by_x = 2 * z @ G, 2 * (G[:n] if self.plant.is_flow else x @ G)
        by_columns, by_rows = z.T @ by_z + x.T @ by_x, (z * by_z).sum(axis=1)
        by_slopes = (by_columns[n:] * loop.z * np.r_[np.ones(n), d]).sum(axis=1) / d
        slopes, radii = self._secants(1.01 * loop.reach, _FEW_KNOTS)
        radii = radii + self._unpadding(1.01 * loop.reach, _FEW_KNOTS)
        by_reach = by_slopes * (slopes - loop.slopes) + by_rows * (radii / loop.radii - 1)
        rows = loop.z[:, :n] / loop.reach[:, None]
        by_T = by_columns[:n, :n] - by_x @ x.T
        by_T += 100 * (rows.T * by_reach[self.plant.lure.partner]) @ rows
        return float(values[-1]), by_T, np.diag(by_columns)[n:] - by_rows

    def first(self, scale: Floats) -> tuple[Floats, Floats]:
        """From the linearisation's Lyapunov equation, shrunk until the sectors allow it."""
        A = self.tick * self.jacobian * scale / scale[:, None]
        poles = np.linalg.eigvals(A)
        if not (poles.real.max() < 0 if self.plant.is_flow else np.abs(poles).max() < 1):
            raise Obstacle("its linearisation does not attract")
        if self.plant.is_flow:
            P = scipy.linalg.solve_continuous_lyapunov(A.T, -np.eye(self.n))
        else:
            P = scipy.linalg.solve_discrete_lyapunov(A.T, np.eye(self.n))
        T = scale[:, None] * np.linalg.inv(np.linalg.cholesky(P / np.trace(P)).T) * 2 * self.n**0.5
        for halving in range(_HALVINGS):
            d = self.balanced(self.loop(smaller := T * 0.7**halving, KNOTS))
            if self.rise(smaller, d) < 0 and self.proved(smaller, d):
                return smaller, d
        raise Obstacle("no ellipsoid round it contracts, as where it lies on a kink or a jump")

    def proved(self, T: Floats, d: Floats) -> Ellipsoid | None:
        reach = self.loop(T * (1 + 64 * BLUR), KNOTS).reach
        L = np.asarray(np.linalg.inv(T), float)
        found = Ellipsoid(self.centre, L, 1 / (d * self.tick**0.5), reach)
        return found if found.is_proved(self.plant) else None


def _share(T: Floats, offsets: Floats) -> tuple[float, Floats]:
    """The share of the offsets inside, and the slope by E of their mean log norm near the rim."""
    inside = offsets @ np.linalg.inv(T).T
    squares = np.square(inside).sum(axis=1) + 1e-300
    distances = np.abs(np.log(squares)) / (4 * _SOFTNESS)
    weights = np.exp(distances.min() - distances)
    return float(np.mean(squares <= 1)), -(inside.T * (weights / weights.sum() / squares)) @ inside


@np.errstate(all="ignore")
def widest_ellipsoid(
    plant: Plant, centre: Floats, scale: Floats, starts: Floats, iterations: int
) -> Ellipsoid:
    """Adam's method moves its shape and the multipliers, while its size keeps it just proved."""
    shaping, n = _Shaping(plant, centre), plant.dim
    T, d = first = shaping.first(scale)
    margin = -np.linalg.eigvalsh(shaping._scaled(shaping.loop(1e-4 * T, KNOTS), 1e-4 * d)[2])[-1]
    margin = max(margin, -shaping.rise(T, d))
    best, mean, square = (-1.0, -np.inf, T, d), 0.0, 0.0
    for iteration in range(1, iterations + 1):
        left = 1 - (iteration - 1) / iterations
        try:
            rise, by_T, by_d = shaping.gradient(T, d, margin * (0.002 + 0.05 * left))
            share, towards = _share(T, starts - centre)
        except np.linalg.LinAlgError:
            break
        if rise < 0.01 * margin and (found := (share, np.linalg.slogdet(T)[1])) > best[:2]:
            best = (*found, T, d)
        by_size = max(np.trace(by_T) + by_d.sum(), 0.1 * margin)
        slopes = np.r_[(towards + by_T / by_size).ravel(), by_d / by_size]
        if not np.isfinite(slopes).all() or best[0] == 1:
            break
        mean, square = 0.8 * mean + 0.2 * slopes, 0.95 * square + 0.05 * slopes**2
        step = -_RATE * left * mean / np.sqrt(square / (1 - 0.95**iteration) + 1e-12)
        E, growth = step[: n * n].reshape(n, n) / n**0.5, step[n * n :]
        # The size undoes what the step and the earlier ones have done to the eigenvalue.
        foreseen = rise + (by_T * E).sum() + by_d @ growth
        size = np.exp(np.clip(-foreseen / by_size, -0.1, 0.1))
        T, d = size * (T + T @ E), size * d * np.exp(growth)
    for size in 1 - np.r_[0, np.geomspace(0.002, 0.7, 12)]:
        if proved := shaping.proved(size * best[2], size * best[3]):
            return proved
    proved = shaping.proved(*first)
    assert proved is not None
    return proved
