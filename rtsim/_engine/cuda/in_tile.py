"""A wide routine: a loop for each instruction, over the rows of a warp's tile."""

import numpy as np

from ..._validation import Integers
from ..instructions import Code, Instruction, Operation
from ..polynomials import Terms
from .writer import Writer

# In a product, a lane has the sums of so many members, and the warp those of so many rows.
_MEMBERS, _TALLEST_PANEL = 4, 64
_PACK_BYTES = 16


class InTile(Writer):
    """Values that are made together are a block, which has consecutive rows until its last use."""

    _array = "numbers"

    def __init__(self, code: Code, itemsize: int) -> None:
        super().__init__(code)
        self._pack, self._index_count = _PACK_BYTES // itemsize, 0
        self._blocks = [code.state, code.input, *(values for values, _ in code.constants)]
        # Arguments and constants get their rows only when they are needed.
        places = (self._place(slots) for _, slots in code.constants)
        self._unloaded = dict(enumerate(["x[i]", "u[i]", *(f"numbers[{at} + i]" for at in places)]))
        self._blocks += [step.writes for step in code.instructions]
        self._block_of, self._row = np.zeros(code.count, np.int64), np.zeros(code.count, np.int64)
        for block, values in enumerate(self._blocks):
            self._block_of[values] = block
        self._is_taken = np.zeros(0, bool)

        last_use = np.full(len(self._blocks), -1)
        for time, reads in enumerate([*(step.reads for step in code.instructions), code.result]):
            last_use[self._block_of[reads]] = time
        for time, step in enumerate(code.instructions):
            self._load(step.reads)
            self._write(step, [self._blocks[i] for i in np.flatnonzero(last_use == time)])
        self._load(code.result)
        self.lines.append(f"EACH(i, RESULTS) results[i] = AT({self._rows(code.result)});")
        self.tile_rows = len(self._is_taken)

    def _take_rows(self, values: Integers) -> int:
        """The first gap that is long enough, or else the end."""
        count = len(values)
        taken = np.append(0, np.cumsum(np.append(self._is_taken, np.zeros(count, bool))))
        first = int(np.argmax(taken[count:] == taken[:-count]))
        self._is_taken = np.pad(self._is_taken, (0, max(first + count - len(self._is_taken), 0)))
        self._row[values] = first + np.arange(count)
        self._is_taken[self._row[values]] = True
        return first

    def _free(self, blocks: list[Integers]) -> None:
        while blocks:
            self._is_taken[self._row[blocks.pop()]] = False

    def _load(self, values: Integers) -> None:
        for block in np.unique(self._block_of[values]).tolist():
            if (source := self._unloaded.pop(block, None)) is not None:
                loaded = self._blocks[block]
                first = self._take_rows(loaded)
                self.lines.append(f"EACH(i, {len(loaded)}) AT({first} + i) = {source};")

    def _table(self, entries: Integers) -> str:
        self.indices.append(entries.ravel())
        self._index_count += entries.size
        return f"(indices + {self._index_count - entries.size})"

    def _rows(self, values: Integers) -> str:
        """The row of value i."""
        rows = self._row[values]
        if len(steps := np.unique(np.diff(rows))) > 1:
            return f"{self._table(rows)}[i]"
        return f"{rows[0]} + {steps[0] if len(steps) else 0} * i"

    def _write(self, step: Instruction, dying: list[Integers]) -> None:
        if step.operation == Operation.AFFINE:
            self._product(step, dying)
        elif step.terms is not None:
            self._loop(step, self._polynomial(step.terms, step.reads))
        elif step.operation == Operation.SELECT:
            options, size = self._table(self._row[step.reads[:-1]]), len(step.writes)
            self._loop(step, f"AT({options}[{self._letter(step.reads)} * {size} + i])")
        else:
            self._elementwise(step, dying)
        self._free(dying)

    def _loop(self, step: Instruction, expression: str, first: int | None = None) -> None:
        first = self._take_rows(step.writes) if first is None else first
        size = len(step.writes)
        self.lines.append(
            f"map_rows<{size}>(tile, {first}, [&](int i) {{ return {expression}; }});"
        )

    def _letter(self, reads: Integers) -> str:
        return f"(int)AT({self._row[reads[-1]]}).value"

    def _polynomial(self, terms: Terms, reads: Integers) -> str:
        order, rows = np.argsort(terms.rows, kind="stable"), np.append(self._row[reads], -1)
        starts = np.searchsorted(terms.rows[order], np.arange(len(terms.constants) + 1))
        factors = np.column_stack([rows[terms.first], rows[terms.second]])[order]
        letter = self._letter(reads) if terms.letters > 1 else 0
        return (
            f"sum_of_terms(tile, {letter} * {terms.size} + i, {self._table(starts)}, "
            f"{self._table(factors)}, numbers + {self._place(terms.constants)}, "
            f"numbers + {self._place(terms.coefficients[order])})"
        )

    def _elementwise(self, step: Instruction, dying: list[Integers]) -> None:
        operands = step.reads.reshape(-1, len(step.writes))
        names = [f"AT({self._rows(operand)})" for operand in operands]
        if step in self._first_guard:
            guard = f"guards[{self._first_guard[step]} + i] = {names[0]};"
            self.lines += ["if (guards)", f"    EACH(i, {len(step.reads)}) {guard}"]
        expression = self._form(step).format(*names)
        for place, block in enumerate(dying):
            # The results may replace a block that every operand reads in its order, or not at all.
            if all(np.array_equal(o, block) or not np.isin(o, block).any() for o in operands):
                self._row[step.writes] = self._row[dying.pop(place)]
                return self._loop(step, expression, int(self._row[block[0]]))
        return self._loop(step, expression)

    def _product(self, step: Instruction, dying: list[Integers]) -> None:
        height, columns = len(step.writes), len(step.reads)
        rows, unit = self._rows(step.reads), _MEMBERS * self._pack
        panels = -(-height // _TALLEST_PANEL)
        chunks = -(-height // (panels * unit))
        if panels == 1:
            self._free(dying)
        padded = np.zeros((panels * chunks * unit, 1 + columns), np.int64)
        padded[:height] = step.values
        self._place(np.zeros(-self.number_count % self._pack, np.int64))
        weights = self._place(padded.reshape(panels, -1, 1 + columns).transpose(0, 2, 1))
        shape = f"{height}, {columns}, {_MEMBERS}, {chunks}, {int(step.parameter > 0)}"
        operands = f"{self._take_rows(step.writes)}, [&](int i) {{ return {rows}; }}"
        self.lines.append(f"product<{shape}>(tile, {operands}, numbers + {weights});")
