"""Subspaces modulo a prime."""

import numpy as np

from ..._algebras.modular import Field, Residues, residues, zeros
from ..._validation import Integers


class Span:
    """A row space that grows. Its `basis` is in reduced echelon form."""

    def __init__(self, field: Field, size: int) -> None:
        self.field, self.size, self.basis = field, size, zeros(0, size)
        self.pivots: Integers = np.empty(0, np.int64)

    @staticmethod
    def of(field: Field, rows: Residues) -> "Span":
        span = Span(field, rows.shape[1])
        span.add(rows)
        return span

    @property
    def rank(self) -> int:
        return len(self.basis)

    @property
    def free(self) -> Integers:
        """The columns that are not pivots."""
        return np.setdiff1d(np.arange(self.size), self.pivots)

    def add(self, rows: Residues) -> int:
        """Returns how much the rank grew."""
        from flint import nmod_mat

        field = self.field
        if self.rank == self.size:
            return 0
        rest = field.subtract(rows, field.matmul(rows[:, self.pivots], self.basis))
        if not len(rest := rest[rest.any(axis=1)]):
            return 0
        echelon, gain = nmod_mat(rest.tolist(), field.prime).rref()
        new = residues(list(map(int, echelon.entries()[: gain * self.size]))).reshape(gain, -1)
        pivots = (new != 0).argmax(axis=1)
        old = field.subtract(self.basis, field.matmul(self.basis[:, pivots], new))
        order = np.argsort(pivots := np.r_[self.pivots, pivots])
        self.basis, self.pivots = np.vstack([old, new])[order], pivots[order]
        return int(gain)

    def kernel(self) -> Residues:
        """Rows that span the vectors which every row here annihilates."""
        free = self.free
        rows = zeros(len(free), self.size)
        rows[np.arange(len(free)), free] = 1
        rows[:, self.pivots] = self.field.subtract(zeros(1), self.basis[:, free].T)
        return rows
