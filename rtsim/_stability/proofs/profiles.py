"""The profiles ψ that a Lyapunov function's ridges have, and their Gaussian expectations."""

from enum import IntEnum

import numpy as np

from ..._algebras.affine import shaped
from ..._engine import _enclosures, targets
from ..._validation import Floats
from .tables import tables


class Profile(IntEnum):
    """Numbered as in csrc/enclosures/enclosures.h."""

    # relu(y)², which is a square plus an odd function.
    RECTIFIED = 0
    # y² (log|y| - 3/2), which is even. A sum of them scales as a square only if their ridges'
    # weighted squares cancel.
    LOGARITHMIC = 1

    def expected(self, ridges: Floats, f: Floats, s: Floats | None = None) -> Floats:
        """``E ψ(a · (f + s ⊙ ε))``, with a row for each pair (f, s) and a column for each a."""
        (count, n), found = ridges.shape, np.empty((len(f), len(ridges)))
        _enclosures.expect(
            targets.isa,
            np.full(count, self, np.int64),
            shaped(ridges, count, n),
            tables(),
            shaped(f, len(f), n),
            shaped(s, len(f), n) if s is not None and s.any() else None,
            found,
        )
        return found
