"""Choose the instruction set: the widest that the processor has, or the one in RTSIM_ISA."""

import os

from .._errors import InputError
from . import _kernels

AVAILABLE = tuple(name for name in ("baseline", "avx2", "avx512") if _kernels.can_run(name))

isa = os.environ.get("RTSIM_ISA") or AVAILABLE[-1]
if isa not in AVAILABLE:
    raise InputError(
        f"RTSIM_ISA must be one of {', '.join(AVAILABLE)} on this processor, got {isa!r}."
    )


def versions() -> dict[str, str]:
    """All that can change a result's last bits."""
    from importlib.metadata import version

    packages = {name: version(name) for name in ("rtsim", "numpy", "scipy", "clarabel")}
    return packages | {"instruction set": isa}
