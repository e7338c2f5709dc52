"""Newton's method from many starts, with no tolerance that depends on a model's units.

A state is a root if each entry of its residual is within that entry's own rounding error. So a
field that merely decays at infinity has none, unless it rounds to zero, which `classified` detects.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._validation import Floats, Integers
from .residual import Residual

_ITERATIONS, _EXTENSIONS = 60, 4
_STRIDES = np.array([1, 0.5, 0.25, 1 / 16, 1 / 64, 1 / 1024])
_SINGULAR = 1e-13
# Beyond this size, a step of order 1 is lost in the state's rounding.
_FARTHEST = 1e13
# A residual is nearly lost in rounding within this many errors.
_FAINT = 1e4
# A singular root is probed at this share of its size.
_PROBE = 1e-3


class Root(NamedTuple):
    """`radius` is how far rounding leaves each entry of x uncertain."""

    x: Floats
    radius: Floats
    isolated: bool


def size(x: Floats) -> Floats:
    return np.where(np.isnan(x).any(axis=-1), np.inf, np.abs(x).max(axis=-1))


def _balanced(jacobians: Floats) -> tuple[Floats, Floats, Floats]:
    """Rows and columns scaled to the size 1, since time scales and units differ; and the scales."""

    def largest(matrices: Floats, axis: int) -> Floats:
        found = np.abs(matrices).max(axis=axis, keepdims=True)
        return np.where(found > 1e-290, found, 1)

    rows = largest(jacobians, 2)
    columns = largest(jacobians / rows, 1)
    return jacobians / rows / columns, rows, columns


def pseudo_inverses(jacobians: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Pseudo-inverses, and whether each is a true inverse."""
    balanced, rows, columns = _balanced(jacobians)
    is_regular = np.linalg.slogdet(balanced)[0] != 0
    inverses = np.zeros_like(balanced)
    inverses[is_regular] = np.linalg.inv(balanced[is_regular])
    is_regular &= size(size(inverses)) < 1 / _SINGULAR
    inverses[~is_regular] = np.linalg.pinv(balanced[~is_regular], _SINGULAR)
    return inverses / columns.swapaxes(1, 2) / rows.swapaxes(1, 2), is_regular


def _beyond_rounding(residual: Residual, x: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """The residual without the entries that are only rounding, and whether the rest is faint."""
    value, error = residual.with_error(x)
    is_faint = np.asarray((np.abs(value) <= _FAINT * error).all(axis=-1))
    return np.where(np.abs(value) <= error, 0, value), is_faint


def _snapped(residual: Residual, x: Floats, scale: Floats) -> Floats:
    """Small entries are set to zero where that gives a root; iteration alone never gets there."""
    zeroed = np.where(np.abs(x) <= scale, 0, x)
    return np.where(residual.vanishes(zeroed)[:, None], zeroed, x)


def _damped(
    residual: Residual, x: Floats, step: Floats, inverses: Floats, strides: Floats
) -> Floats:
    """Each x after the first of these shares of its step that makes it better, or NaN."""
    trials = x - strides[:, None, None] * step
    # Deuflhard's test: a trial is better if the step from it, by the same Jacobian, is shorter.
    left = (inverses @ _beyond_rounding(residual, trials)[0][..., None])[..., 0]
    shares = np.linalg.norm(left / size(step)[:, None], axis=2)
    whole = np.linalg.norm(step / size(step)[:, None], axis=1)
    is_better = (shares < whole * (1 - strides[:, None] / 8)) & (size(trials) < _FARTHEST)
    best = trials[is_better.argmax(axis=0), np.arange(len(x))]
    return np.where(is_better.any(axis=0)[:, None], best, np.nan)


def _advance(residual: Residual, x: Floats, faded: Floats, moving: Integers) -> Integers:
    """Move those rows of x, and note where each residual fades. It gives the rows that settle."""
    for _ in range(_ITERATIONS):
        value, is_faint = _beyond_rounding(residual, x[moving])
        fading = moving[is_faint & np.isnan(faded[moving, 0])]
        faded[fading] = x[fading]
        moving, value = moving[value.any(axis=1)], value[value.any(axis=1)]
        if not len(moving):
            return moving
        inverses = pseudo_inverses(residual.jacobians(x[moving]))[0]
        step = (inverses @ value[..., None])[..., 0]
        reached = _damped(residual, x[moving], step, inverses, _STRIDES[:1])
        if (is_worse := np.isnan(reached[:, 0])).any():
            failed = x[moving[is_worse]], step[is_worse], inverses[is_worse]
            reached[is_worse] = _damped(residual, *failed, _STRIDES[1:])
        goes_on = ~np.isnan(reached[:, 0])
        moving, step, reached = moving[goes_on], step[goes_on], reached[goes_on]
        x[moving] = _snapped(residual, reached, 1e-12 * size(step)[:, None])
    return moving[size(step) < _PROBE * size(reached)]


def newton(residual: Residual, starts: Floats) -> Floats:
    """The root that each start reaches, or NaN."""
    x, faded = starts.copy(), np.full_like(starts, np.nan)
    moving = np.flatnonzero(np.isfinite(size(residual(x))))
    settling = _advance(residual, x, faded, moving)
    # A multiple root at zero is approached too slowly.
    for share in (1e-9, 1e-6, 1e-3):
        short = ~residual.vanishes(x)
        x[short] = _snapped(residual, x[short], share * np.minimum(1, size(starts[short]))[:, None])
    # One elsewhere needs about 36 steps for each unit of its multiplicity.
    for _ in range(_EXTENSIONS):
        settling = _advance(residual, x, faded, settling)
    # One that went far on a faint residual has followed a decay until that rounded to zero.
    has_crept = size(np.nan_to_num(x - faded)) > 0.02 * (1 + size(x))
    return np.where((residual.vanishes(x) & ~has_crept)[:, None], x, np.nan)


def regular_radii(residual: Residual, x: Floats) -> Floats:
    """The radius of each root whose Jacobian is invertible and the same within it; else NaN."""
    jacobians = residual.jacobians(x)
    inverses, is_regular = pseudo_inverses(jacobians)
    radii = 2 * (np.abs(inverses) @ residual.with_error(x)[1][..., None])[..., 0]
    is_regular &= size(radii) <= _PROBE * (1 + size(x))
    signs = np.random.default_rng(0).choice([-4, 4], x.shape[1])
    for side in (signs, -signs):
        change = inverses @ (residual.jacobians(x + side * radii) - jacobians)
        is_regular &= size(np.diagonal(change, axis1=1, axis2=2)) < 0.1
    return np.where(is_regular[:, None], radii, np.nan)


def _probes(residual: Residual, x: Floats) -> Floats:
    """Directions in which other roots may lie, shaped (count, roots, n), each of the size 1."""
    balanced, _, columns = _balanced(residual.jacobians(x))
    _, singular, directions = np.linalg.svd(balanced)
    is_flat = singular <= np.maximum(1e-6, singular[:, -1:])
    weights = np.random.default_rng(0).standard_normal((3, 1, x.shape[1]))
    mixed = np.einsum("krf,rfn->krn", weights * is_flat, directions) / columns[:, 0]
    # Across a line of multiple roots it is flat too, so the axes that it ignores are tried alone.
    is_ignored = ~balanced.any(axis=1)
    axes = is_ignored & (is_ignored.cumsum(axis=1) == np.arange(1, 4)[:, None, None])
    found = np.concatenate([mixed, axes])
    return np.asarray(found / size(found)[..., None])


def _lie_among_others(residual: Residual, x: Floats) -> NDArray[np.bool_]:
    """Whether Newton's method, from a little way along the flat directions, finds other roots."""
    reach = _PROBE * (1 + size(x))
    offsets = reach[:, None] * _probes(residual, x)
    starts = x + np.concatenate([offsets, -offsets])
    distances = size(newton(residual, starts.reshape(-1, x.shape[1])).reshape(starts.shape) - x)
    return np.asarray(((distances > reach / 2) & (distances < 2 * reach)).any(axis=0))


def _survives_unsaturated(residual: Residual, x: Floats) -> NDArray[np.bool_]:
    return np.asarray(size(newton(residual.unsaturated, x) - x) <= _PROBE * (1 + size(x)))


def _first_of_each(x: Floats, radii: Floats) -> Iterator[Root]:
    while len(x):
        yield Root(x[0], radii[0], True)
        is_other = (np.abs(x - x[0]) > 4 * (radii + radii[0]) + 1e-290).any(axis=1)
        x, radii = x[is_other], radii[is_other]


def classified(residual: Residual, roots: Floats, reach: float) -> list[Root]:
    """The distinct roots, and one of those that are not isolated, if it is within `reach`."""
    roots = roots[np.argsort(size(roots), kind="stable")][: np.isfinite(size(roots)).sum()]
    radii = regular_radii(residual, roots)
    is_regular = ~np.isnan(radii[:, 0])
    found, singular = list(_first_of_each(roots[is_regular], radii[is_regular])), roots[~is_regular]
    if len(singular):
        singular = singular[_survives_unsaturated(residual, singular)]
    radii = np.broadcast_to(_PROBE * (1 + size(singular)[:, None]) / 16, singular.shape)
    distinct = np.array([root.x for root in _first_of_each(singular, radii)])
    are_among_others = _lie_among_others(residual, distinct) if len(distinct) else ()
    for x, is_among_others in zip(distinct, are_among_others, strict=True):
        near = _PROBE * (1 + size(x)) / 2
        if not is_among_others:
            found = [root for root in found if size(root.x - x) > near]
            found.append(Root(x, np.full(len(x), near), True))
        elif size(x) <= reach and all(root.isolated for root in found):
            found.append(Root(x, np.full(len(x), near), False))
    return sorted(found, key=lambda root: float(size(root.x)))
