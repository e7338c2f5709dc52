from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._validation import Floats, Integers

STAGE_ROWS: int
RADAU_PAIRS: int

def can_run(isa: str) -> bool: ...
def merge_records(into: Floats, source: Floats) -> None: ...
def quantiles(values: Floats, levels: Floats, found: Floats) -> None: ...
def aligned(memory: NDArray[np.uint8]) -> NDArray[np.uint8]: ...
def fill_slots(values: NDArray[np.uint8], numbers: Floats, slots: Integers) -> bool: ...
def chain_rule(jacobians: Floats, sensitivities: Floats) -> None: ...
def modular_sums(
    prime: int,
    factors: NDArray[np.uint64],
    matrix: NDArray[np.uint64],
    out: NDArray[np.uint64],
    row_step: int,
    term_step: int,
    starts: Integers | None = None,
    places: Integers | None = None,
) -> None: ...

class Target:
    kind: str
    dtype: str
    lanes: int
    width: int
    panel_rows: int
    group: int
    def __init__(self, isa: str, kind: str) -> None: ...
    def philox(self, key: int, counter: Sequence[int]) -> list[int]: ...
    def normal_pair(self, words: Sequence[int]) -> list[float]: ...

class Tape:
    target: Target
    cost: int
    def __init__(
        self,
        target: Target,
        code: Integers,
        indices: NDArray[np.int32],
        values: NDArray[np.uint8],
        *,
        rows: int,
        states: int,
        inputs: int,
        constants: int,
        outputs: int,
        cost: int,
        slide: int,
        angles: int = 0,
    ) -> None: ...
    def evaluate(self, arguments: Floats, results: Floats) -> None: ...

class Sampler:
    def __init__(
        self,
        transition: Tape,
        readout: Tape | None,
        *,
        noises: int,
        seed: int,
        first_step: int,
        steps: int,
        block: int,
        start: Floats,
        start_std: Floats | None,
        input: Floats,
        input_width: Floats | None,
        constants: Floats | None,
        paths: NDArray[Any],
    ) -> None: ...
    def run(
        self, first: int, count: int, poll: Callable[[float], None], records: Floats | None = None
    ) -> int: ...
    def clone(
        self,
        first: int,
        states: Floats,
        growth: Floats,
        poll: Callable[[float], None],
        *,
        power: int,
        floor: float,
        least_radius: float,
        most_radius: float,
        free_steps: int,
    ) -> None: ...
    def split(
        self,
        first: int,
        poll: Callable[[float], None],
        *,
        gains: Floats,
        chains: int,
        moves: int,
        least_probability: float,
        coldest: float,
    ) -> tuple[float, int, int]: ...
    def filter(
        self,
        particles: int,
        poll: Callable[[float], None] | None,
        *,
        measured: Floats,
        precisions: Floats,
        reports: Floats,
        moments: Floats,
    ) -> None: ...

class Integrator:
    def __init__(
        self,
        stepping: tuple[Any, ...],
        control: tuple[float, float, float, int, bool],
        problem: tuple[Any, ...],
        paths: tuple[Floats, Any, Floats | None],
        lift: Tape | None,
        ceilings: Floats | None,
        may_switch: bool,
        resumes: bool,
    ) -> None: ...
    def run(self, first: int, count: int, poll: Callable[[float], None] | None) -> int: ...

class Recursion:
    def __init__(
        self,
        step: Tape,
        across: bool,
        states: NDArray[Any],
        input: NDArray[Any],
        crossings: tuple[NDArray[Any], NDArray[Any]] | None,
        kept: NDArray[np.uint8] | None,
        max_steps: int,
    ) -> None: ...
    def write_to(self, following: NDArray[Any]) -> None: ...
    def pull_back_to(
        self, adjoint: Tape, cotangents: NDArray[Any], by_start: NDArray[Any], by_row: NDArray[Any]
    ) -> None: ...
    def forward(self, first: int, count: int, poll: Callable[[float], None]) -> None: ...
    def backward(
        self, first: int, count: int, poll: Callable[[float], None], sums: Floats
    ) -> None: ...
