import numpy as np
from numpy.typing import NDArray

from .._validation import Floats, Integers

SUM: int
KINK: int
GATE: int
PRODUCT: int
CURVE: int
JUMP: int
KNOTS: int
LAST_KNOT: int

def enclose(
    isa: str,
    states: int,
    kinds: Integers,
    starts: Integers,
    sources: Integers,
    numbers: Floats,
    results: Integers,
    basis: Floats,
    widening: float,
    centre: Floats,
    half: Floats | None,
    forms: Floats,
    needed: NDArray[np.uint8],
) -> None: ...
def carry(
    isa: str,
    kinds: Integers,
    starts: Integers,
    sources: Integers,
    numbers: Floats,
    places: Integers,
    first_step: int,
    last_step: int,
    groups: int,
    spare: int,
    h: float,
    arguments: Floats,
    results: Floats,
) -> None: ...
def bound(
    isa: str,
    profiles: Integers,
    directions: Floats,
    tables: Floats,
    weights: Floats,
    P: Floats,
    slack: Floats,
    rate: float,
    is_noisy: bool,
    forms: Floats,
    out: Floats,
) -> None: ...
def expect(
    isa: str,
    profiles: Integers,
    directions: Floats,
    tables: Floats,
    f: Floats,
    s: Floats | None,
    out: Floats,
) -> None: ...
