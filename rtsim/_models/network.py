"""What continuous-time networks share: a linear read-out, and a layout for their embedding."""

from functools import cached_property

import numpy as np

from .._graph import nodes
from .._graph.lifting import Layout
from .._validation import ArrayLike, Floats, as_shaped, frozen, read_array, refuse_shape
from .base import Continuous


def as_square(value: ArrayLike, name: str) -> Floats:
    matrix = as_shaped(value, name, "n", "n")
    if not matrix.size or matrix.shape[0] != matrix.shape[1]:
        refuse_shape(name, "(n, n), with n >= 1", matrix.shape)
    return matrix


def as_readout(value: ArrayLike | None, dim: int) -> Floats | None:
    """The matrix C; a vector is one row."""
    if value is None:
        return None
    if read_array(value, "C").ndim == 1:
        return as_shaped(value, "C", dim)[None]
    matrix = as_shaped(value, "C", "p", dim)
    if not matrix.size:
        refuse_shape("C", f"(p, {dim}), with p >= 1", matrix.shape)
    return matrix


class Network(Continuous):
    """A model whose output is ``C x + offset``, and which `embed` takes."""

    @property
    def C(self) -> Floats:
        given: Floats | None = self._arguments["C"]
        return frozen(np.eye(self.dim)) if given is None else given

    @cached_property
    def _readout(self) -> nodes.Graph | None:
        offset = self._arguments.get("offset")
        if self._arguments["C"] is None and offset is None:
            return None
        x = nodes.argument(self.dim)
        return nodes.Graph(x, nodes.argument(0), nodes.affine(x, self.C, offset))

    def _layout(self, letters: int) -> Layout:
        """Where each activation of `_field` stands in the embedding's state."""
        raise NotImplementedError
