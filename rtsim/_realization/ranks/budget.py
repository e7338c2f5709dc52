"""The time and the memory that one computation may take."""

import time

from ..._errors import Error

SECONDS = 40.0
_MOST_BYTES = 2 * 10**9
# More products than any processor does in a second, so that only a hopeless step is refused.
_PRODUCTS_PER_SECOND = 1e9


class Overrun(Error):
    """Says which limit was met."""


class Budget:
    def __init__(self, seconds: float) -> None:
        self.seconds, self._end = seconds, time.monotonic() + seconds

    def check(self, products: float = 0, size: float = 0) -> None:
        """Before a step of so many products, which holds `size` bytes."""
        if size > _MOST_BYTES:
            raise Overrun(f"it needs {size / 1e9:,.1f} GB, and the limit is {_MOST_BYTES / 1e9:g}")
        if time.monotonic() + products / _PRODUCTS_PER_SECOND > self._end:
            raise Overrun(f"it needs more than its time budget (budget={self.seconds:g} seconds)")
