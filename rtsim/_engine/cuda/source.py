"""Join routines and a driver of csrc/cuda into one text, which depends on no weight."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

from .routines import Routine

_SOURCES = Path(__file__).with_name("csrc")
_DIRECTIVE = re.compile(r'^#(?:pragma once|include <.*>|include "(.*)")\n', re.MULTILINE)
WARP = 32
# A larger tile would leave room for too few warps, and more numbers would make a large stack.
MOST_SHARED_BYTES, MOST_STACK_NUMBERS = 32 * 1024, 640
# Operations between two looks at whether the job was cancelled.
_WORK_BETWEEN_POLLS = 2**16


def _expanded(path: Path, seen: set[str]) -> str:
    """With each header in place, once. NVRTC has no standard headers, and needs none."""
    if path.name in seen:
        return ""
    seen.add(path.name)
    return _DIRECTIVE.sub(
        lambda line: _expanded(path.parent / line[1], seen) if line[1] else "",
        path.read_text("utf-8"),
    )


@functools.cache
def _around_routines(driver: str) -> tuple[str, str]:
    seen = {"vector.h"}
    scalar, routine, own = (
        _expanded(_SOURCES / "cuda" / f"{name}.cuh", seen) for name in ("scalar", "routine", driver)
    )
    return scalar + routine, own


def text_of(
    driver: str,
    routines: Mapping[str, Routine | None],
    member_numbers: int,
    settings: Mapping[str, int],
) -> str:
    """`member_numbers` is about how many the driver keeps for each member."""
    present = [routine for routine in routines.values() if routine is not None]
    is_double, rows = present[0].dtype == "float64", max(r.tile_rows for r in present)
    cost = sum(routine.cost for routine in present)
    macros = {
        "RT_DOUBLE": is_double,
        "TILE_ROWS": rows,
        "TILE_IN_SCRATCH": rows * WARP * (8 if is_double else 4) > MOST_SHARED_BYTES,
        "MEMBERS_IN_SCRATCH": member_numbers > MOST_STACK_NUMBERS,
        "STEPS_BETWEEN_POLLS": 1 << (_WORK_BETWEEN_POLLS // cost).bit_length(),
        **settings,
    }
    structs = (
        f"typedef absent {name};\n"
        if routine is None
        else f"struct {name} : routine {{\n{routine.text}}};\n"
        for name, routine in routines.items()
    )
    before, after = _around_routines(driver)
    defined = (f"#define {name} {int(value)}\n" for name, value in macros.items())
    return "".join([*defined, before, *structs, after])
