"""A polytope that a map never leaves, proved on simplices that are halved until each fits."""

from typing import NamedTuple

import numpy as np

from ..._algebras.balls import Ball
from ..._algebras.interval import Range
from ..._algebras.zonotopes import boxes, hull
from ..._validation import Floats, Integers, Mask
from .frames import Frame
from .system import Plant

_BATCH, _MOST_HALVINGS, _SPARE_SYMBOLS, _MOST_NEAR = 512, 64, 14, 96
_LOOKS_IN_A_PIECE = 12
# Far above the rounding of so many halvings, and of a product with a facet.
_SLACK = 1e-11
# A piece's depth also blurs its sides, so it counts for more than their length.
_RADIAL = 2


class Outcome(NamedTuple):
    """The outputs' range if it is invariant. Else, images that were found outside, if any."""

    outputs: Range | None
    outside: Floats
    pieces: int


class _Pieces(NamedTuple):
    """Parts of the cones from zero to the facets: the points ``t v``, for v in a simplex."""

    corners: Floats  # (pieces, n, n)
    inputs: Floats  # (pieces, 2, m + 1), with t last

    def forms(self, slack: float) -> Floats:
        """Each corner has a symbol, which is 1 there and -1 at the others."""
        (count, n, _), m = self.corners.shape, self.inputs.shape[2] - 1
        forms, middle = np.zeros((count, n + m, 3 + n + m)), self.corners.mean(axis=1)
        spans = boxes(Range(self.inputs[:, 0], self.inputs[:, 1]), m + 1)
        t, half, offsets = spans[:, m:, 1], spans[:, m:, -1], self.corners - middle[:, None]
        forms[:, :n, 0], forms[:, :n, 1] = half * np.abs(offsets).max(axis=1) + slack, t * middle
        forms[:, :n, 2 : 2 + n], forms[:, :n, -1] = (
            t[..., None] / 2 * offsets.swapaxes(1, 2),
            half * middle,
        )
        forms[:, n:, :2], forms[:, n:, 2 + n :] = spans[:, :m, :2], spans[:, :m, 2:]
        return forms

    def halved(self, metric: Floats) -> "_Pieces":
        """Across the edge or the input that is longest in the `metric`."""
        count, corners, n = self.corners.shape
        first, second = np.triu_indices(corners, 1)
        seen = self.corners @ metric[:n, :n]
        lengths = np.square(seen[:, first] - seen[:, second]).sum(axis=2)
        widths = self.inputs[:, 1] - self.inputs[:, 0]
        widths[:, :-1] *= np.diag(metric)[n:]
        widths[:, -1] *= _RADIAL * np.linalg.norm(seen, axis=2).max(axis=1)
        longest = np.hstack([lengths * self.inputs[:, 1, -1:] ** 2, widths**2]).argmax(axis=1)
        halves = _Pieces(*(np.stack([part, part]) for part in self))
        (rows,) = np.nonzero(longest < len(first))
        a, b = first[longest[rows]], second[longest[rows]]
        middle = (self.corners[rows, a] + self.corners[rows, b]) / 2
        halves.corners[0, rows, a] = halves.corners[1, rows, b] = middle
        (rows,) = np.nonzero(longest >= len(first))
        channel = longest[rows] - len(first)
        middle = self.inputs[rows, :, channel].mean(axis=1)
        halves.inputs[0, rows, 0, channel] = halves.inputs[1, rows, 1, channel] = middle
        return _Pieces(*(part.reshape(2 * count, *part.shape[2:]) for part in halves))


def _highest(forms: Floats, corners: int) -> Floats:
    """Over a simplex, a form is greatest at a corner."""
    of_corners = forms[..., 2 : 2 + corners]
    others = forms[..., 0] + np.abs(forms[..., 2 + corners :]).sum(axis=-1)
    found = forms[..., 1] + 2 * of_corners.max(axis=-1) - of_corners.sum(axis=-1) + others
    return np.asarray(found + _SLACK * np.abs(forms).sum(axis=-1))


def _heights(normals: Floats, images: Floats) -> Floats:
    """The greatest product of each image with its own normal."""
    along = (normals[:, None] @ images)[:, 0]
    along[:, 0] = (np.abs(normals) * (images[..., 0] + _SLACK * np.abs(images).sum(axis=2))).sum(1)
    return _highest(along, images.shape[1])


class Polytope(NamedTuple):
    """The ξ with ``normals ξ <= 1``. Each of the `facets` lists `vertices` on or past its plane."""

    frame: Frame
    vertices: Floats
    facets: Integers
    normals: Floats
    metric: Floats
    # The radius of an output's enclosure that is not worth another halving.
    tolerance: Floats
    most_pieces: int

    def _is_covered(self) -> bool:
        """Whether the cones from zero to the facets cover it.

        If every ridge is shared evenly, almost all rays cross as many facets, modulo 2. One ray is
        shown to cross just one.
        """
        corners, n = self.vertices[self.facets], self.vertices.shape[1]
        slack = _SLACK * np.abs(self.normals).sum(axis=1).max() * np.abs(self.vertices).max()
        least = np.einsum("fkn,fn->fk", corners, self.normals).min(axis=1) - slack
        ridges = [np.delete(np.sort(self.facets), k, axis=1) for k in range(n)]
        counts = (
            np.unique(np.vstack(ridges), axis=0, return_counts=True)[1] if n > 1 else len(least)
        )
        if not (least >= 1).all() or np.any(counts % 2):
            return False
        for own in np.argsort(-np.abs(np.linalg.det(corners)))[:16]:
            heights = self.normals @ corners[own].mean(axis=0)
            highest = np.maximum((corners @ self.normals[own]).max(axis=1) + slack, 0)
            is_missed = (heights + slack) * highest < least * (heights[own] - slack)
            if np.delete(is_missed, own).all() and np.linalg.cond(corners[own]) < 1e8:
                return True
        return False

    def _fit(self, images: Floats) -> tuple[Mask, Mask, int]:
        """Whether each is inside, whether its middle is outside, and the closer looks taken.

        Single precision only picks the facets that need a closer look.
        """
        n, normals = images.shape[1], self.normals.astype(np.float32)
        room = 1 - images[..., 1].astype(np.float32) @ normals.T
        closest = room.argmin(axis=1)
        is_outside = ~(room[np.arange(len(room)), closest] > 0)
        (rows,) = np.nonzero(~is_outside & (_heights(self.normals[closest], images) <= 1))
        # An ellipsoid round each image, with an allowance for single precision.
        sides = np.concatenate([images[rows, :, 2:], images[rows, :, :1] * np.eye(n)], axis=2)
        lengths = np.linalg.norm(sides, axis=1, keepdims=True) + 1e-100
        shapes = lengths.sum(axis=2, keepdims=True) * (sides / lengths) @ sides.swapaxes(1, 2)
        blur = 1e-10 * (1 + np.square(images[rows, :, 1]).sum(axis=1)) + 1e-5 * shapes.trace(
            0, 1, 2
        )
        shapes = 1.05 * shapes + 20 * blur[:, None, None] * np.eye(n)
        squares = (normals[:, :, None] * normals[:, None]).reshape(-1, n * n)
        reaches = shapes.reshape(-1, n * n).astype(np.float32) @ squares.T
        is_near = ~(np.square(room[rows]) > reaches)
        are_few = np.count_nonzero(is_near, axis=1) <= _MOST_NEAR
        rows, (pairs, facets) = rows[are_few], np.nonzero(is_near[are_few])
        fits = np.zeros(len(images), bool)
        fits[rows] = True
        fits[rows[pairs[~(_heights(self.normals[facets], images[rows[pairs]]) <= 1)]]] = False
        return fits, is_outside, len(pairs)

    @np.errstate(all="ignore")
    def verified(self, plant: Plant, x0: Floats) -> Outcome:
        n, failed = plant.dim, Outcome(None, np.empty((0, plant.dim)), 0)
        start = Ball.of(self.normals) @ self.frame.of(x0)
        if plant.is_flow or not self._is_covered() or not (start - Ball.of(1.0)).is_negative():
            return failed
        reach, lengths = np.abs(self.vertices).max(), np.linalg.norm(self.normals, axis=1)
        steps = self.frame.steps(plant, 2 * reach)
        spare = min(plant.lure.count, _SPARE_SYMBOLS)
        doubts = np.r_[0, 3 + n + len(plant.inputs.low) + np.arange(spare)].astype(int)
        cones = self.vertices[self.facets]
        inputs = np.tile(
            [np.r_[plant.inputs.low, 0], np.r_[plant.inputs.high, 1]], (len(cones), 1, 1)
        )
        at_vertices = hull(steps.images(boxes(Range(self.vertices, self.vertices)))[:, n:])
        highest = (
            np.array([-at_vertices.high.min(axis=0), at_vertices.low.max(axis=0)]) + self.tolerance
        )
        waiting, done, outside = [(_Pieces(cones, inputs), 0)], 0, []
        while waiting:
            pieces, depth = waiting.pop()
            if len(pieces.corners) > _BATCH:
                half = len(pieces.corners) // 2
                waiting += [
                    (_Pieces(*(p[own] for p in pieces)), depth) for own in np.s_[:half, half:]
                ]
                continue
            images, y = np.split(steps.images(pieces.forms(_SLACK * reach), spare), [n], axis=1)
            fits, is_outside, looks = self._fit(images)
            both = _highest(np.stack([y * np.r_[1, -np.ones(y.shape[2] - 1)], y]), n)
            is_sharp = np.abs(y[..., doubts]).sum(axis=2) <= self.tolerance
            fits &= (is_sharp | (both <= highest[:, None])).all(axis=(0, 2))
            highest = np.maximum(highest, both[:, fits].max(axis=1, initial=-np.inf))
            done += len(fits) + looks // _LOOKS_IN_A_PIECE
            # Once the radius is small, a middle outside shows that halving cannot help.
            beyond = (images[is_outside, :, 1] @ self.normals.T).max(axis=1, initial=0) - 1
            is_outside[is_outside] = (
                beyond
                > np.abs(images[is_outside][..., doubts]).sum(axis=2).max(axis=1) * lengths.max()
            )
            outside += list(images[is_outside, :, 1])
            if depth > _MOST_HALVINGS or done > self.most_pieces or len(outside) > _BATCH // 2:
                break
            if (is_open := ~fits & ~is_outside).any():
                waiting.append(
                    (_Pieces(*(p[is_open] for p in pieces)).halved(self.metric), depth + 1)
                )
        else:
            if not outside:
                return Outcome(Range(-highest[0], highest[1]), failed.outside, done)
        return Outcome(None, np.reshape(outside, (-1, n)), done)

    def proved(self, plant: Plant, x0: Floats) -> Range | None:
        return self.verified(plant, x0).outputs
