"""Bound a piecewise-quadratic V and its expectation over boxes, by Taylor's formula."""

from typing import NamedTuple

import numpy as np

from ..._algebras.affine import AffineEnclosure
from ..._algebras.balls import TINY
from ..._validation import Floats
from .profiles import Profile
from .ridges import Family, Ridges

# Covers the tables' error and all rounding here, as a share of V in absolute values.
_SLACK = 2.0**-31


class Expansion(NamedTuple):
    """Over each box, a function is within `error` of ``value + slope · e + eᵀ bend e``."""

    value: Floats
    slope: Floats  # (boxes, symbols)
    bend: Floats  # (boxes, symbols, symbols)
    error: Floats


def _outer(a: Floats, b: Floats) -> Floats:
    return (a[:, :, None] * b[:, None]).reshape(len(a), -1)


def _curvature(family: Family, y: Profile, s: Floats) -> Floats:
    """What noise adds to half the Hessian of the family's expectation, in f and s."""
    (_, a, weights), n = family, s.shape[1]
    weighted, squares, (first, second) = weights[:, None] * a, a * a, y.tilts()
    fs = ((first / y.std) @ _outer(weighted, squares)).reshape(-1, n, n) * s[:, None]
    ss = ((second / y.std**2) @ _outer(weighted * a, squares)).reshape(-1, n, n)
    curvature = np.zeros((len(s), 2 * n, 2 * n))
    curvature[:, :n, n:], curvature[:, n:, :n] = fs, fs.swapaxes(1, 2)
    curvature[:, n:, n:] = ss * s[:, None] * s[:, :, None]
    return curvature


def _moves(ridges: Floats, f: AffineEnclosure) -> Floats:
    """How far ``ridge · f`` can be from its centre: ``(Σ|t|)² <= Σw Σ t²/w`` for any w > 0."""
    terms = f.terms[1:].transpose(1, 0, 2)
    lengths = np.sqrt(np.einsum("bki,bki->bk", terms, terms)) + TINY
    gram = (terms * (lengths.sum(axis=1, keepdims=True) / lengths)[..., None]).swapaxes(
        1, 2
    ) @ terms
    squared = np.abs(gram.reshape(len(terms), -1) @ _outer(ridges, ridges).T)
    return np.asarray(np.sqrt(squared) + f.radius @ np.abs(ridges).T)


def _left_out(family: Family, y: Profile, f: AffineEnclosure, s: AffineEnclosure | None) -> Floats:
    """A bound on the remainder after the second order."""
    move, squares = _moves(family.ridges, f), np.square(family.ridges).T
    change = move * move if s is None else move * move + np.square(s.spread) @ squares
    widest = None if s is None else np.square(s.size) @ squares
    return np.asarray(
        (change * y.remainder(move, np.sqrt(change), widest)) @ np.abs(family.weights)
    )


def _expand(V: Ridges, f: AffineEnclosure, s: AffineEnclosure | None = None) -> Expansion:
    """``E V(f + s ⊙ ε)``."""
    centre, n = f.terms[0], len(V.P)
    noise = np.zeros_like(centre) if s is None else s.terms[0]
    value, by_f, error = V.quadratic(centre, noise), 2 * centre @ V.P, np.zeros(len(centre))
    ff, curvature = np.tile(V.P, (len(centre), 1, 1)), np.zeros((len(centre), 2 * n, 2 * n))
    for family in V.families:
        y, weighted = (
            family.profile(family.ridges, centre, noise),
            family.weights[:, None] * family.ridges,
        )
        value += y.value @ family.weights
        by_f += 2 * y.slope @ weighted
        ff += (y.bend @ _outer(weighted, family.ridges)).reshape(-1, n, n)
        error += _left_out(family, y, f, s)
        if y.noisy:
            curvature += _curvature(family, y, noise)
    diagonal = np.einsum("bii->bi", ff)
    curvature[:, :n, :n] = ff
    curvature[:, n:, n:] += diagonal[:, None] * np.eye(n)
    gradient, curvature = (
        (by_f, ff) if s is None else (np.hstack([by_f, 2 * noise * diagonal]), curvature)
    )

    whole, size = (f, f.size) if s is None else (AffineEnclosure.joined([f, s]), f.size + s.size)
    terms, radius = np.ascontiguousarray(whole.terms[1:].transpose(1, 0, 2)), whole.radius
    bent = terms @ curvature
    loose = np.abs(gradient) + 2 * np.einsum("bki->bi", np.abs(bent))
    loose += np.einsum("bij,bj->bi", np.abs(curvature), radius)
    error += np.einsum("bi,bi->b", loose, radius)
    error += _SLACK * np.einsum("bi,bi->b", size @ V.majorant, size) + TINY
    slope = np.einsum("bki,bi->bk", terms, gradient)
    bend = bent @ np.ascontiguousarray(terms.swapaxes(1, 2))
    return Expansion(value, slope, bend, error)


def _effects(slope: Floats, bend: Floats) -> Floats:
    """Each symbol's part in the most that ``slope · e + eᵀ bend e`` can be."""
    rows = np.einsum("bkl->bk", np.abs(bend)) + np.minimum(np.einsum("bkk->bk", bend), 0)
    return np.asarray(np.abs(slope) + rows)


class Bounds(NamedTuple):
    value: Floats  # V at the centre
    excess: Floats  # E V(x⁺) - rate V at the centre
    least_value: Floats
    most_excess: Floats
    effects: Floats  # (boxes, symbols): roughly, what splitting each side would gain


def bounds(V: Ridges, enclosure: AffineEnclosure, rate: float) -> Bounds:
    """From an enclosure of ``concat(f, s, x)``."""
    terms, radii = np.split(enclosure.terms, 3, axis=2), np.hsplit(enclosure.radius, 3)
    f, s, x = map(AffineEnclosure, terms, radii)
    after, before = _expand(V, f, s), _expand(V, x)
    excess, error = after.value - rate * before.value, after.error + rate * before.error
    effects = _effects(after.slope - rate * before.slope, after.bend - rate * before.bend)
    least = before.value - _effects(-before.slope, -before.bend).sum(axis=1) - before.error
    lengths = np.einsum("kbi,kbi->bk", enclosure.terms[1:], enclosure.terms[1:])
    blame = 2 * (error / lengths.sum(axis=1))[:, None] * lengths
    return Bounds(
        before.value, excess, least, excess + effects.sum(axis=1) + error, effects + blame
    )
