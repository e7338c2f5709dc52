"""Fix python-flint's precision, which is one setting for the whole process."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_BITS = 96
_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child has no thread that could release a lock held at the fork.
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


@contextmanager
def fixed_precision() -> Iterator[None]:
    """Set the precision, and restore the user's afterwards. Threads take turns.

    A thread of the user's that changes it meanwhile can widen a ball, but cannot make it false.
    """
    from flint import ctx

    with _LOCK:
        before = ctx.prec
        try:
            ctx.prec = _BITS
            yield
        finally:
            ctx.prec = before
